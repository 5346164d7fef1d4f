"""A program that is already linked. The harness is linked apart, and calls into it by address."""

from elftools.common.exceptions import ELFError

from leakbench.errors import BuildError
from leakbench.targets.elf.program import Program
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.toolchain.build import Platform

MAX_BYTES = 256 << 20
_HARD_FLOAT = {"EM_ARM": 0x400, "EM_RISCV": 0x6}  # in the header's flags


def moved_aside(script: str) -> str:
    """Move a linker script's memory to where firmware seldom is."""
    return script.replace("0x08000000", "0x02000000").replace("0x20000000", "0x04000000")


def addresses_in(manifest: Manifest, platform: Platform, machine: str | None) -> dict[str, int]:
    """Return what to call for the manifest's functions, once the firmware is known to fit."""
    path = manifest.firmware
    assert path
    if path.stat().st_size > MAX_BYTES:
        raise BuildError(f"{path.name} is larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        program = Program(path)
    except ELFError as error:
        raise BuildError(f"{path.name} is no ELF file: {error}") from None
    header = program.header
    if (header["e_machine"], header["e_type"], program.word) != (
        machine,
        "ET_EXEC",
        platform.pointer_size,
    ):
        raise BuildError(f"{path.name} is no linked program for {platform.name}: set `platforms`")
    passes_floats = (
        any(a.is_float and not a.count for a in manifest.args) or str(manifest.returns)[0] == "f"
    )
    if passes_floats and header["e_flags"] & _HARD_FLOAT[header["e_machine"]]:
        raise BuildError(f"{path.name} passes floats in FPU registers, and leakbench cannot")
    addresses = {}
    for name in filter(None, (manifest.function, manifest.prepare)):
        if name not in program.symbols:
            raise BuildError(
                f"{path.name} has no symbol {name}: it must not be stripped or inlined"
            )
        if program.is_ambiguous(name):
            raise BuildError(f"{path.name} has several static functions named {name}: rename one")
        addresses[name] = program.value_of(name) or 0
    return addresses
