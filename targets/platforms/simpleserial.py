"""Defines the platform `simpleserial`: any board that runs a user's own firmware."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from io import StringIO
from pathlib import Path

from intelhex import IntelHex, IntelHexError

from leakbench.errors import BuildError
from leakbench.results import Channel
from leakbench.settings import PlatformSettings
from leakbench.targets.cache import sha256, stored
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.manifests.simpleserial import SimpleSerial
from leakbench.targets.platforms.scope_settings import MicrocontrollerSettings
from leakbench.targets.toolchain.build import Build, Builder, Capability, Platform
from leakbench.targets.toolchain.compilers import PREBUILT, Compiler

_NO_COMPILER = Compiler("external", (), "none", "", "")
_DECIDES_TRACES = {"version", "commands", "trigger_brackets"}
_MOST_HEX_BYTES = 16 << 20


@dataclass(frozen=True)
class UserFirmware(Build):
    """Stands for firmware that leakbench has not built, and so has no `program`.

    `path` is its HEX file as the programmers will read it, or is empty if the board holds it.
    """

    table: SimpleSerial

    @property
    def image(self) -> Path | None:
        return self.path if self.table.hex else None

    @cached_property
    def code_hash(self) -> str:
        return sha256(self.path.read_bytes())

    @property
    def contents_hash(self) -> str:
        return self.code_hash

    @property
    def other_input_hashes(self) -> dict[str, str]:
        sent = self.table.model_dump_json(include=_DECIDES_TRACES, exclude_defaults=True)
        return {"[simpleserial] table": sha256(sent.encode())[:16]}


def _normalised(path: Path) -> bytes:
    """Return an Intel HEX file's contents in one spelling, or raise BuildError if it is none."""
    if path.stat().st_size > _MOST_HEX_BYTES:
        raise BuildError(f"{path.name} is over the limit of {_MOST_HEX_BYTES >> 20} MiB")
    try:
        lines = path.read_text(encoding="utf-8-sig").split()
        if lines[-1:] and lines[-1].upper() != ":00000001FF":
            raise IntelHexError("it does not end with an end-of-file record")
        image, text = IntelHex(StringIO("\n".join(lines))), StringIO()
    except (IntelHexError, UnicodeError) as error:
        raise BuildError(
            f"{path.name} is no Intel HEX file ({error}). `objcopy -O ihex` makes one from an ELF."
        ) from None
    if not len(image):
        raise BuildError(f"{path.name} holds no firmware")
    image.write_hex_file(text)
    return text.getvalue().encode()


@dataclass(frozen=True, kw_only=True)
class SimpleSerialBoard(Platform):
    offers: frozenset[Capability] = frozenset({Capability.TRACES})
    pointer_size: int = 4
    simulated: bool = False
    trace_source: str | None = "simpleserial"
    settings_type: type[PlatformSettings] = MicrocontrollerSettings
    packages: tuple[str, ...] = ("chipwhisperer",)

    def runs(self, manifest: Manifest) -> bool:
        return bool(manifest.simpleserial) and manifest.allows(self.name)

    def toolchains(
        self, manifest: Manifest, compilers: Sequence[Compiler], levels: Sequence[str]
    ) -> list[tuple[Compiler, str]]:
        return [(_NO_COMPILER, PREBUILT)]

    def channels(self, manifest: Manifest) -> Collection[Channel]:
        return ["power"]

    def make(self, builder: Builder, manifest: Manifest, compiler: Compiler, opt: str) -> Build:
        table = manifest.simpleserial
        assert table
        path = stored(_normalised(manifest.resolve(table.hex)) if table.hex else b"", ".hex")
        made = self, compiler, opt, list[str](), manifest.function, None, path, builder
        return UserFirmware(manifest, manifest, *made, table)


SIMPLESERIAL = SimpleSerialBoard(name="simpleserial")
