"""What the emulator needs to know of a processor core."""

from collections.abc import Callable
from dataclasses import dataclass

# The registers that one beat reads, and those that it writes, by place in the core's list.
Beat = tuple[list[int], list[int]]


@dataclass(frozen=True)
class Instruction:
    """A decoded instruction: a beat for each word that it transfers, and at least one.

    One that the real core would refuse has no beats, and a `refusal` that says why.
    """

    text: str
    size: int
    beats: list[Beat]
    conditional: int = 0  # for an IT instruction: how many it governs
    refusal: str = ""


# Decode the instruction at the start of these bytes, at this address, with or without an FPU.
Decode = Callable[[bytes, int, bool], Instruction]


@dataclass(frozen=True)
class Core:
    """A core in Unicorn's numbers, as in native/machine.hpp, and its decoder."""

    arch: int
    mode: int
    model: int
    registers: list[int]
    program_counter: int
    stack_pointer: int
    link: int
    first_argument: int
    it_register: int
    it_bits: int
    code_bit: int
    trap: int
    decode: Decode
