"""Disassembles a host program and the shared libraries that it loads, on x86-64."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import capstone
import numpy as np
from numpy.typing import NDArray

from leakbench.targets.elf.program import Program
from leakbench.targets.toolchain.build import Build

# One entry of the coverage list, as in targets/src/harness/host_coverage.c.
_COVERED = np.dtype(
    [("address", "<u4"), ("first_byte", "u1"), ("ends_block", "u1"), ("reached", "u1"), ("", "u1")]
)
_ENDS_BLOCK = re.compile(r"(\w+ )?(j\w+|loop\w*|l?call|retf?|ud\d|int\w*|hlt|syscall)")


class Instruction(NamedTuple):
    address: int
    code: bytes
    name: str
    operands: str

    @property
    def text(self) -> str:
        return f"{self.name} {self.operands}".strip()

    def details(self) -> Any:
        """Return Capstone's instruction object, with the details of its operands."""
        decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
        decoder.detail = True
        return next(decoder.disasm(self.code, self.address))


def is_x86(program: Program) -> bool:
    return bool(program.header["e_machine"] == "EM_X86_64")


def decode(functions: Iterable[tuple[int, bytes]]) -> list[Instruction]:
    """Return the instructions of functions that are given by their address and bytes."""
    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    decoder.skipdata = True
    return [
        Instruction(address, code[address - start : address - start + size], name, operands)
        for start, code in functions
        for address, size, name, operands in decoder.disasm_lite(code, start)
    ]


def instructions_under_test(build: Build) -> list[Instruction]:
    """Return the instructions of the program but for its harness; none if it is not x86-64."""
    program = build.program
    harness = program.code_from(build.places.harness[0])
    return decode(
        (start, code)
        for start, code in (program.code() if is_x86(program) else ())
        if not any(start in span for span in harness)
    )


def coverage_list(instructions: list[Instruction]) -> NDArray[np.void]:
    """Return the list in which the harness marks the instructions that a call has reached."""
    listed = np.zeros(len(instructions), _COVERED)
    listed["address"] = [each.address for each in instructions]
    listed["first_byte"] = [each.code[0] for each in instructions]
    ends = np.array([each.address + len(each.code) for each in instructions], np.int64)
    before_gap = ends != np.append(listed["address"][1:], 0)[: len(ends)]
    jumps = np.array([bool(_ENDS_BLOCK.fullmatch(each.name)) for each in instructions], bool)
    listed["ends_block"] = before_gap | jumps
    return listed
