"""A build as it is sent to a worker, which has none of the client's files."""

import os
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import PrivateAttr

from leakbench.results import BuildRecord
from leakbench.targets.cache import cached, sha256
from leakbench.targets.elf.program import Frame, Program
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.platforms import PLATFORMS
from leakbench.targets.platforms.host import HOST
from leakbench.targets.toolchain.build import Build, Builder, Platform
from leakbench.targets.toolchain.places import Places

_PLAIN = {field.name for field in fields(Build)} - {"platform", "path", "builder"}


@dataclass(frozen=True)
class Parcel:
    """Holds a build and its sources. Every path in it is the client's."""

    plain: dict[str, Any]
    platform: str
    record: BuildRecord
    binary: bytes
    firmware: bytes | None
    header: Path | None
    links: dict[str, Path]  # where each path in the debugging information leads
    sources: dict[Path, bytes]  # those that are the user's
    harness: tuple[str, str, str]
    host: "Parcel | None"

    @classmethod
    def of(cls, build: Build, with_host: bool = False) -> "Parcel":
        manifest, links = build.manifest, {}

        def follow(path: Path) -> Path:
            links[str(path)] = path.resolve()
            return links[str(path)]

        named = Program(manifest.firmware or build.path, follow).files | {manifest.header_path}
        users = [path for path in named if path and build.places.is_users(Frame(None, path))]
        host = build.for_platform(HOST) if with_host else None
        return cls(
            plain={name: getattr(build, name) for name in _PLAIN},
            platform=build.platform.name,
            record=build.record,
            binary=build.path.read_bytes(),
            firmware=manifest.firmware.read_bytes() if manifest.firmware else None,
            header=manifest.header_path,
            links=links,
            sources={path: path.read_bytes() if path.is_file() else b"" for path in users},
            harness=build.places.harness,
            host=cls.of(host) if host else None,
        )

    def follow(self, path: Path) -> Path:
        return self.links.get(str(path)) or Path(os.path.normpath(path))

    def opened(self) -> Build:
        original: Manifest = self.plain["manifest"]
        manifest = _Manifest.model_construct(original.model_fields_set, **dict(original))
        manifest._path, manifest._parcel = original.path, self
        plain: dict[str, Any] = self.plain | {"manifest": manifest}
        return _Build(
            **plain,
            platform=PLATFORMS[self.platform],
            path=_executable(self.binary),
            builder=Builder(),
            parcel=self,
        )


def _executable(contents: bytes) -> Path:
    def write(path: Path) -> None:
        path.write_bytes(contents)
        path.chmod(0o700)

    return cached(["sent", sha256(contents)], ".elf", write)


class _Manifest(Manifest):
    _parcel: Parcel = PrivateAttr()

    def resolve(self, path: str) -> Path:
        return self._parcel.follow(self.directory / path)

    @property
    def header_path(self) -> Path | None:
        return self._parcel.header


class _Places(Places):
    def __init__(self, build: "_Build") -> None:
        super().__init__(build.manifest, build.program, build.function)
        self.harness = build.parcel.harness
        self._texts = {path: text.splitlines() for path, text in build.parcel.sources.items()}

    def is_users(self, frame: Frame) -> bool:
        return frame.path in self._texts


@dataclass(frozen=True)
class _Build(Build):
    parcel: Parcel

    @cached_property
    def harness(self) -> Program:
        return Program(self.path, self.parcel.follow)

    @cached_property
    def program(self) -> Program:
        firmware = self.parcel.firmware
        return Program(_executable(firmware), self.parcel.follow) if firmware else self.harness

    @cached_property
    def places(self) -> Places:
        return _Places(self)

    @cached_property
    def record(self) -> BuildRecord:
        return self.parcel.record

    def for_platform(self, platform: Platform) -> Build | None:
        """A worker has no sources to build from, so it has only what was sent."""
        sent = self.parcel.host
        return sent.opened() if sent and sent.platform == platform.name else None
