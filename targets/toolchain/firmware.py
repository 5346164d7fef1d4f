"""Supports targets that are already linked firmware.

The harness is linked separately, and calls into the firmware by address.
"""

from elftools.common.exceptions import ELFError

from leakbench.errors import BuildError
from leakbench.targets.elf.program import Program
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.toolchain.build import Platform
from leakbench.targets.toolchain.harness import Callees
from leakbench.targets.toolchain.symbols import symbol_for

MAX_BYTES = 256 << 20


def relocated_script(script: str) -> str:
    """Return the linker script with its flash and RAM moved to where firmware seldom is."""
    return script.replace("0x08000000", "0x02000000").replace("0x20000000", "0x04000000")


def callees_in(manifest: Manifest, platform: Platform, machine: str | None) -> Callees:
    """Return the symbols and addresses of the manifest's `function` and `prepare` in its firmware.

    Raise BuildError if the firmware does not suit the platform, or they cannot be called.
    """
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
    entry, prepare = (
        name and symbol_for(name, [program], manifest)
        for name in (manifest.function, manifest.prepare)
    )
    addresses = {}
    for name in filter(None, (entry, prepare)):
        if name not in program.symbols:
            raise BuildError(
                f"{path.name} has no symbol {name}: it must not be stripped or inlined"
            )
        if program.is_ambiguous(name):
            raise BuildError(f"{path.name} has several static functions named {name}: rename one")
        addresses[name] = program.value_of(name) or 0
    return Callees(str(entry), prepare, addresses)
