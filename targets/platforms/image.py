"""Generates the manifest's part of a board's firmware, and checks and hashes the linked image."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.elffile import ELFFile

from leakbench.errors import BuildError
from leakbench.targets.cache import stored
from leakbench.targets.inputs import RETURN, Inputs
from leakbench.targets.manifests.arguments import Argument
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.toolchain import harness

RAM = 0x2000_0000  # the address at which every chip's RAM starts
# The bytes of stack that the command loop and the expansion of inputs add to the function's own.
OWN_STACK = 384
_NEVER = 2**32 - 1
_VARIES = {"never": "LB_NEVER", "by-class": "LB_BY_CLASS", "always": "LB_ALWAYS"}


def is_held(argument: Argument) -> bool:
    """Return whether the board must store a fixed value for all or part of the argument."""
    return argument.role != "output" and (argument.variation != "always" or bool(argument.spans))


def _entry(argument: Argument, inputs: Inputs, held: int) -> str:
    """Return the C initialiser of an argument's lb_argument."""
    low, high = (0, 0) if argument.is_float else map(int, argument.bounds)
    spans = [*(argument.spans or [(0, _NEVER)]), (_NEVER, _NEVER)]
    shares = argument.shares if argument.has_plain_shares else 1  # or else they are uploaded
    fields = {
        "low": f"{low % 2**64}u",
        "span": f"{high - low}u",
        "bits": f"{2 ** (high - low).bit_length() - 1}u",
        "modulus": f"{(argument.modulus or 0) % 2**64}u",
        "offset": inputs.offset(argument.name),
        "count": argument.elements // shares,
        "held": held if is_held(argument) else _NEVER,
        "spans": f"(const uint32_t[]){{{', '.join(f'{a}u, {b}u' for a, b in spans)}}}",
        "size": inputs.dtype[argument.name].base.itemsize,
        "shares": shares,
        "varies": "LB_ZERO" if argument.role == "output" else _VARIES[argument.variation],
        "zero_masks": int(argument.zero_masks),
        "compared": int(not argument.is_opaque),
    }
    return f"{{{', '.join(f'.{name} = {value}' for name, value in fields.items())}}}"


def firmware_source(manifest: Manifest, callees: harness.Callees, pointer_size: int) -> str:
    """Return the C source that targets/src/boards/lb_firmware.h expects for a manifest."""
    inputs, held = Inputs(manifest, pointer_size, 0, {}), 0
    size = inputs.dtype[RETURN].itemsize
    entries = [f"{{.count = 1, .size = {size}, .shares = 1, .compared = 1}}"]
    for argument in manifest.slots:
        entries.append(_entry(argument, inputs, held))
        held += is_held(argument) * inputs.dtype[argument.name].itemsize // argument.shares
    slots = ", ".join(f"lb_frame + {inputs.offset(name)}" for name in inputs.dtype.names or ())
    table, frame = ",\n    ".join(entries), inputs.dtype.itemsize
    return (
        f'#include "lb_firmware.h"\n{harness.triggered_call(manifest, callees)}\n'
        f"const lb_argument lb_arguments[] = {{\n    {table}\n}};\n"
        f"const uint32_t lb_argument_count = {len(entries)}, lb_frame_size = {frame};\n"
        f"const uint32_t lb_held_size = {held};\n"
        f"uint8_t lb_frame[{frame}] LB_KEPT __attribute__((aligned(64)));\n"
        f"void *const lb_slots[] = {{{slots}}};\n"
    )


@dataclass(frozen=True)
class MemoryMap:
    """Holds the address of a chip's flash, and the sizes in bytes of its flash and its RAM."""

    flash_start: int
    flash: int
    ram: int


class Image:
    """Holds a linked ELF file, and the flash contents that it gives."""

    def __init__(self, path: Path, board: str, memory: MemoryMap) -> None:
        self.elf, self._board, self._memory = path.read_bytes(), board, memory
        file = ELFFile(io.BytesIO(self.elf))
        loaded = [s for s in file.iter_segments("PT_LOAD") if s["p_filesz"]]
        flash = bytearray()
        for section in file.iter_sections():
            for segment in loaded:
                if section["sh_type"] != "SHT_NOBITS" and segment.section_in_segment(section):
                    at = section["sh_addr"] - segment["p_vaddr"] + segment["p_paddr"]
                    flash = flash.ljust(at - memory.flash_start, b"\xff") + section.data()
        self.flash = bytes(flash)
        stamp = file.get_section_by_name(".lb_hash")
        assert stamp
        self._stamp, self.hash = stamp["sh_offset"], stamp.data()
        ends = [s["p_vaddr"] + s["p_memsz"] for s in file.iter_segments("PT_LOAD")]
        self.static_ram = max(ends) - RAM

    def check_fit(self, name: str, stack: int = 0) -> int:
        """Return the RAM left with `stack` bytes of stack, or raise if the image does not fit."""
        memory, stack = self._memory, stack + OWN_STACK
        if len(self.flash) > memory.flash:
            raise BuildError(
                f"{name} needs {len(self.flash):,} bytes of flash with the firmware, and "
                f"{self._board} has {memory.flash:,}: try --opt Os, or a larger board"
            )
        if self.static_ram + stack > memory.ram:
            raise BuildError(
                f"{name} needs {self.static_ram + stack:,} bytes of RAM with the firmware "
                f"({self.static_ram:,} for arguments and static data, and {stack:,} of stack), "
                f"and {self._board} has {memory.ram:,}"
            )
        return memory.ram - self.static_ram - stack

    def stamped(self) -> Path:
        """Return a copy of the ELF file whose .lb_hash holds the SHA-256 of the unstamped flash."""
        before, after = self.elf[: self._stamp], self.elf[self._stamp + len(self.hash) :]
        return stored(before + hashlib.sha256(self.flash).digest() + after, ".elf")

    def save(self, stem: Path) -> Path:
        """Write the image as ELF and as Intel HEX, and return the path of the HEX file."""
        from intelhex import IntelHex

        stem.parent.mkdir(parents=True, exist_ok=True)
        Path(f"{stem}.elf").write_bytes(self.elf)
        text = IntelHex()
        text.frombytes(self.flash, self._memory.flash_start)
        text.write_hex_file(f"{stem}.hex")
        return Path(f"{stem}.hex")
