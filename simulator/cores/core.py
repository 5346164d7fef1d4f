"""Defines the description of a processor core that the emulator works from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from leakbench.simulator.cores.ports import Ports, ports_by_position
from leakbench.simulator.isa.instruction import Decode


@dataclass(frozen=True)
class Core:
    """Describes a core by Unicorn's constants and a decoder.

    `Core` in simulator/native/layout.hpp explains the fields.
    """

    arch: int
    mode: int
    model: int
    word: int
    registers: list[tuple[int, int]]
    setup: list[tuple[int, int]]
    program_counter: int
    stack_pointer: int
    link: int
    first_argument: int
    status: int
    code_bit: int
    trap: int
    aligned_only: bool
    decode: Decode
    general: int  # the registers before this one are general, and the others are a vector unit's

    ports: Ports = ports_by_position
    measured_on: str = ""  # the chips from whose measurements its elements are modelled, if any
    # The registers that start-up code sets, by the symbol that gives each its value.
    symbol_registers: Mapping[str, int] = field(default_factory=dict)
