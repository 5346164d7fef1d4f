"""Serialises a build for a Dask worker, which has none of the client's files."""

import os
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import PrivateAttr

from leakbench.errors import BuildError
from leakbench.results import BuildRecord
from leakbench.targets.cache import cached, sha256
from leakbench.targets.elf.program import Frame, Program
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.platforms import PLATFORMS
from leakbench.targets.platforms.host import HOST
from leakbench.targets.toolchain.build import Build, Builder, Platform
from leakbench.targets.toolchain.places import Places

_COPIED_FIELDS = {field.name for field in fields(Build)} - {"platform", "path", "builder"}


@dataclass(frozen=True)
class SerialisedBuild:
    """Holds a build's binary, sources and settings, to be pickled. Its paths are the client's."""

    build_fields: dict[str, Any]
    platform: str
    extensions: frozenset[str]  # those that the manifest has chosen for its core
    record: BuildRecord
    binary: bytes
    firmware: bytes | None
    header: Path | None
    resolved_paths: dict[str, Path]  # for each path in the debugging information
    sources: dict[Path, bytes]  # those that are the user's
    harness: tuple[str, str, str]
    host: "SerialisedBuild | None"

    @classmethod
    def of(cls, build: Build, with_host: bool = False) -> "SerialisedBuild":
        """Serialise a build, and with `with_host` also the same target's build for the host."""
        manifest, resolved_paths = build.manifest, {}

        def resolve_path(path: Path) -> Path:
            resolved_paths[str(path)] = path.resolve()
            return resolved_paths[str(path)]

        named = Program(manifest.firmware or build.path, resolve_path).files | {
            manifest.header_path
        }
        user_files = [path for path in named if path and build.places.is_users(Frame(None, path))]
        host = None
        if (with_host or manifest.prepare_on == "host") and build.platform.name != HOST.name:
            with suppress(BuildError):
                host = build.for_platform(HOST)
        return cls(
            build_fields={name: getattr(build, name) for name in _COPIED_FIELDS},
            platform=build.platform.name,
            extensions=build.platform.extensions,
            record=build.record,
            binary=build.path.read_bytes(),
            firmware=manifest.firmware.read_bytes() if manifest.firmware else None,
            header=manifest.header_path,
            resolved_paths=resolved_paths,
            sources={path: path.read_bytes() if path.is_file() else b"" for path in user_files},
            harness=build.places.harness,
            host=cls.of(host) if host else None,
        )

    def resolve_path(self, path: Path) -> Path:
        """Resolve a path as the client did, without touching the worker's file system."""
        return self.resolved_paths.get(str(path)) or Path(os.path.normpath(path))

    def restore(self) -> Build:
        """Return a Build that works on the worker, from the serialised contents alone."""
        original: Manifest = self.build_fields["manifest"]
        manifest = _WorkerManifest.model_construct(original.model_fields_set, **dict(original))
        manifest._path, manifest._serialised = original.path, self
        build_fields: dict[str, Any] = self.build_fields | {"manifest": manifest}
        return _WorkerBuild(
            **build_fields,
            platform=replace(PLATFORMS[self.platform], extensions=self.extensions),
            path=_executable(self.binary),
            builder=Builder(),
            serialised=self,
        )


def _executable(contents: bytes) -> Path:
    """Write a binary to the worker's cache, and return its path."""

    def write(path: Path) -> None:
        path.write_bytes(contents)
        path.chmod(0o700)

    return cached(["sent", sha256(contents)], ".elf", write)


class _WorkerManifest(Manifest):
    """Stands for the manifest on a worker, and resolves paths as the client did."""

    _serialised: SerialisedBuild = PrivateAttr()

    def resolve(self, path: str) -> Path:
        return self._serialised.resolve_path(self.directory / path)

    @property
    def header_path(self) -> Path | None:
        return self._serialised.header


class _WorkerPlaces(Places):
    """Looks source lines up in the files that were sent, rather than on the worker's disk."""

    def __init__(self, build: "_WorkerBuild") -> None:
        super().__init__(build.manifest, build.program, build.function)
        self.harness = build.serialised.harness
        self._texts = {path: text.splitlines() for path, text in build.serialised.sources.items()}

    def is_users(self, frame: Frame) -> bool:
        return frame.path in self._texts


@dataclass(frozen=True)
class _WorkerBuild(Build):
    """Stands for the client's build on a worker."""

    serialised: SerialisedBuild

    @cached_property
    def harness(self) -> Program:
        return Program(self.path, self.serialised.resolve_path)

    @cached_property
    def program(self) -> Program:
        firmware = self.serialised.firmware
        return (
            Program(_executable(firmware), self.serialised.resolve_path)
            if firmware
            else self.harness
        )

    @cached_property
    def places(self) -> Places:
        return _WorkerPlaces(self)

    @cached_property
    def record(self) -> BuildRecord:
        return self.serialised.record

    def for_platform(self, platform: Platform) -> Build | None:
        """Return the build for another platform if it was sent. A worker cannot make one."""
        sent = self.serialised.host
        return sent.restore() if sent and sent.platform == platform.name else None
