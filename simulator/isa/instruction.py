"""A decoded instruction, in terms that all instruction sets share."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum

import capstone

from leakbench.simulator.isa.flow import Flow

# The registers that one beat reads, and those that it writes, by place in the core's list.
Beat = tuple[list[int], list[int]]
ALWAYS = 14  # Arm's condition


class Rule(IntEnum):
    """How operands add to an instruction's cycles. native/clock.hpp has the formulas."""

    FIXED = 0
    M_DIVISION = 1
    M3_PRODUCT = 2
    M3_ACCUMULATION = 3
    ROCKET_DIVISION = 4


@dataclass(frozen=True)
class Operands:
    rule: Rule = Rule.FIXED
    registers: list[int] = field(default_factory=list)
    signed: bool = False
    bits: int = 32


@dataclass(frozen=True)
class Timing:
    """An instruction begins when the one before has ended and its own operands are ready."""

    cycles: int = 1
    delay: int = 0  # further cycles until the registers in `late` may be read
    late: list[int] = field(default_factory=list)
    drain: int = 0  # further cycles, unless the next instruction `overlaps`
    overlaps: bool = False
    taken: int = 0  # further cycles if it jumps
    untaken: int = 0  # and if it does not
    selects: bool = False  # it takes as long when its condition fails; others then take one cycle
    operands: Operands = Operands()
    ends_early: bool = False  # the real core may take less time on some operands, and the model not


@dataclass(frozen=True)
class Instruction:
    """A decoded instruction: a beat for each word that it transfers, and at least one.

    One that the real core would refuse has no beats, and a `refusal` that says why.
    """

    text: str
    size: int
    beats: list[Beat]
    timing: Timing = Timing()
    flow: Flow = field(default_factory=Flow)
    conditional: int = 0  # for an IT instruction: how many it governs
    condition: int = ALWAYS  # of an A32 instruction
    alignment: int = 1  # of its first access
    calls: bool = False
    refusal: str = ""


UNKNOWN = "it is no instruction of this core"
NEEDS_FPU = "it needs the FPU: set fpu = true in the manifest, if the device has one"

# Decode the instruction at the start of these bytes: at this address, in Thumb state or not, with
# an FPU or not.
Decode = Callable[[bytes, int, bool, bool], Instruction]


class Disassembler:
    """Capstone's text for an instruction, for any thread.

    Decoders work from the text alone. Capstone 5's own account of what is read and written leaves
    out the accumulator of UMLAL, the source of SSAT and the register list of VLDM, and more.
    """

    def __init__(self, arch: int, mode: int) -> None:
        self._capstone, self._one_at_a_time = capstone.Cs(arch, mode), threading.Lock()

    def __call__(self, code: bytes, address: int) -> tuple[int, str, str] | None:
        """Return the size, the mnemonic and the operands."""
        with self._one_at_a_time:
            found = next(self._capstone.disasm_lite(code, address, 1), None)
        return (found[1], found[2], found[3]) if found else None
