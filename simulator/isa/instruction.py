"""Defines a decoded instruction, in terms that all instruction sets share."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum

import capstone

from leakbench.simulator.isa.flow import Flow

# A beat is the part of an instruction that gives one sample. It lists the registers that it reads
# and those that it writes, by their index in `Core.registers`.
Beat = tuple[list[int], list[int]]
ALWAYS = 14  # Arm's condition code AL


class Rule(IntEnum):
    """Names the formula, in simulator/native/clock.hpp, by which operands add to the cycles."""

    FIXED = 0
    M_DIVISION = 1
    M3_PRODUCT = 2
    M3_ACCUMULATION = 3
    ROCKET_DIVISION = 4


@dataclass(frozen=True)
class Operands:
    """Names the registers whose values decide an instruction's time, and how to read them."""

    rule: Rule = Rule.FIXED
    registers: list[int] = field(default_factory=list)
    signed: bool = False
    bits: int = 32


@dataclass(frozen=True)
class Timing:
    """Holds an instruction's cycles in an in-order pipeline.

    An instruction begins when the one before has ended and its own operands are ready.
    """

    cycles: int = 1
    delay: int = 0  # further cycles until the registers in `late` may be read
    late: list[int] = field(default_factory=list)
    drain: int = 0  # further cycles, unless the next instruction `overlaps`
    overlaps: bool = False
    taken: int = 0  # further cycles if it jumps
    untaken: int = 0  # further cycles if it does not jump
    selects: bool = False  # it takes as long when its condition fails; others then take one cycle
    operands: Operands = Operands()
    ends_early: bool = False  # the real core may be quicker on some operands, unlike the model


@dataclass(frozen=True)
class Instruction:
    """Holds a decoded instruction. It has a beat for each word transferred, and at least one.

    One that the real core would refuse has no beats, and a `refusal` that says why.
    """

    text: str
    size: int
    beats: list[Beat]
    timing: Timing = Timing()
    flow: Flow = field(default_factory=Flow)
    it_length: int = 0  # for an IT instruction: the instructions in its block
    condition: int = ALWAYS  # the condition code of an A32 instruction
    alignment: int = 1  # in bytes, required of its first access
    calls: bool = False
    refusal: str = ""


UNKNOWN = "it is no instruction of this core"
NEEDS_FPU = "it needs the FPU: set fpu = true in the manifest, if the device has one"

# Decodes the instruction at the start of some bytes. The further arguments are its address, whether
# the core is in Thumb state, and whether it has an FPU.
Decode = Callable[[bytes, int, bool, bool], Instruction]


class Disassembler:
    """Disassembles an instruction to text with Capstone. Threads may share it.

    Decoders work from the text alone. Capstone 5's own account of what is read and written leaves
    out the accumulator of UMLAL, the source of SSAT and the register list of VLDM, and more.
    """

    def __init__(self, arch: int, mode: int) -> None:
        self._capstone, self._lock = capstone.Cs(arch, mode), threading.Lock()

    def __call__(self, code: bytes, address: int) -> tuple[int, str, str] | None:
        """Return the size, the mnemonic and the operands, or None if Capstone cannot decode it."""
        with self._lock:
            found = next(self._capstone.disasm_lite(code, address, 1), None)
        return (found[1], found[2], found[3]) if found else None
