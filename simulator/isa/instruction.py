"""Defines a decoded instruction, in terms that all instruction sets share."""

import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from enum import IntEnum

import capstone

from leakbench.settings import Assumed
from leakbench.simulator.isa.effect import Effect, Leak, Op, Step
from leakbench.simulator.isa.steps import Steps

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
    IBEX_DIVISION = 5
    A53_DIVISION = 6


@dataclass(frozen=True)
class TimedOperands:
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
    operands: TimedOperands = TimedOperands()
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
    effect: Effect = field(default_factory=Effect)
    thumb: bool = False
    it: int = 0  # Arm's IT state for the next instruction
    condition: int = ALWAYS  # its code, if it is in an IT block or is conditional A32
    alignment: int = 1  # in bytes, required of its first access
    calls: bool = False
    unicorn_lacks: bool = False  # its steps run in Unicorn's place; they only write registers
    refusal: str = ""

    @property
    def mnemonic(self) -> str:
        return self.text.partition(" ")[0]

    @property
    def accesses(self) -> list[Step]:
        """Return the steps that load or store."""
        return [step for step in self.effect.steps if step.op in (Op.LOAD, Op.STORE)]

    @property
    def if_conditional(self) -> Leak:
        """Return what the instruction leaks if its condition is secret."""
        if self.effect.jump:
            return Leak.BRANCH
        for step in self.effect.steps:
            if step.op >= Op.LOAD:
                return Leak(step.constant) if step.op == Op.OBSERVE else Leak.ADDRESS
        quicker_if_skipped = self.timing.cycles + self.timing.delay > 1 and not self.timing.selects
        return Leak.LATENCY if quicker_if_skipped else Leak.NONE


def timed_effect(steps: Steps, timing: Timing, beats: list[Beat]) -> Effect:
    """Return the effect of an instruction, which reveals any operands that decide its time."""
    deciding = beats[0][0] if timing.ends_early else timing.operands.registers
    bits = steps.bits if timing.ends_early else timing.operands.bits
    steps.observe(Leak.LATENCY, (steps[slot].field(0, bits) for slot in deciding))
    return steps.effect


UNKNOWN = "it is no instruction of this core"
NEEDS_FPU = "it needs the FPU: set fpu = true in the manifest, if the device has one"


@dataclass(frozen=True)
class Fetched:
    """Holds the four bytes at an address, and the state in which the core comes to them."""

    code: bytes
    address: int
    thumb: bool = False
    it: int = 0


@dataclass(frozen=True)
class Features:
    """Says which optional parts a core has, and what `--assume` takes to be variable-time."""

    fpu: bool = False
    extensions: frozenset[str] = frozenset()  # those of a RISC-V core, if they can be chosen
    assumed: Collection[Assumed] = ()


Decode = Callable[[Fetched, Features], Instruction]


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
