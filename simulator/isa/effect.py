"""Defines the one form to which every instruction is lifted: a few typed micro-operations.

Traces, cycles and taint all interpret this form, in simulator/native/. Steps compute temporaries,
each of which is assigned once. Then the instruction writes its registers and flags, and may jump.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

# Steps work on numbered slots, each of which holds a word of the core. Those under 128 are its
# registers. Arm's flags follow, as masks of all ones or zero: one for each pair of conditions, in
# the order of their codes, and then the four GE bits as masks of bytes. The floating-point and
# sticky flags have no value, but can be secret. ZERO is always zero, and the rest are temporaries.
Z, C, N, V, HIGHER, AT_LEAST, GREATER, GE_BYTES, FLOAT_FLAGS, STICKY_FLAGS, ZERO = range(128, 139)
FLAGS = range(Z, ZERO)
TEMPORARIES = range(ZERO + 1, 2048)


class Op(IntEnum):
    """Names what a step computes from `a`, `b` and `c`. native/operations.hpp defines the values.

    From ADD to COUNT_ONES, it works on each element of `bits` bits in the word. A comparison gives
    all ones or zero, a shift by `bits` or more shifts everything out, and a division by zero gives
    zero.
    """

    COPY = 0  # b
    AND = 1
    OR = 2
    XOR = 3
    SELECT = 4  # a where c has ones, and b elsewhere
    ADD = 5
    SUBTRACT = 6
    MULTIPLY = 7
    MULTIPLY_HIGH = 8
    MULTIPLY_HIGH_SIGNED = 9
    DIVIDE = 10
    DIVIDE_SIGNED = 11
    SHIFT_LEFT = 12
    SHIFT_RIGHT = 13
    SHIFT_RIGHT_SIGNED = 14
    ROTATE_RIGHT = 15
    SIGN_EXTEND = 16  # the low b bits of a
    EQUAL = 17
    LESS = 18
    LESS_SIGNED = 19
    LEADING_ZEROS = 20
    COUNT_ONES = 21
    # A value that is not computed, and every bit of which depends on all of a, b and c. No rule of
    # taint that looks at values may be given it, except to move or mask it by a constant.
    MIX = 22
    LOAD = 23  # `bits` bits at the address a
    STORE = 24  # the low `bits` bits of b, at the address a
    OBSERVE = 25  # the instruction reveals a, by the Leak in `constant`


class Leak(IntEnum):
    """Names the way in which an instruction leaks a secret."""

    NONE = 0
    BRANCH = 1
    ADDRESS = 2
    LATENCY = 3


class Step(NamedTuple):
    """Holds a micro-operation. Its second operand is `constant` if `b` is ZERO."""

    op: Op
    bits: int
    to: int
    a: int
    b: int
    c: int
    constant: int


class Source(NamedTuple):
    """Names a slot, or gives a constant if that slot is ZERO."""

    slot: int
    constant: int


class Jump(NamedTuple):
    """Says where an instruction jumps if `taken` is not zero. Bit 0 of `target` selects Thumb."""

    target: Source
    taken: Source


@dataclass(frozen=True)
class Effect:
    """Holds what an instruction does if its condition holds. No write changes a later's source."""

    steps: list[Step] = field(default_factory=list)
    writes: list[tuple[int, Source]] = field(default_factory=list)
    jump: Jump | None = None
    exact: bool = False  # false if only Unicorn can compute its results
    understood: bool = False  # false if the steps may also miss a way in which secrets flow
    # Values within the instruction that no register gets, by name. Only a wiring reads them.
    taps: list[tuple[str, Source]] = field(default_factory=list)

    def _needed(self, sources: Collection[Source], effects: bool) -> tuple[list[Step], set[int]]:
        """Return the steps behind some sources, and every slot that they and the sources read.

        With `effects`, also return those behind the accesses, the observations and the jump.
        """
        slots = {source.slot for source in (*sources, *((effects and self.jump) or ()))}
        steps = []
        for step in reversed(self.steps):
            if step.to in slots or (effects and step.op >= Op.LOAD):
                steps.append(step)
                slots |= {step.a, step.b, step.c}
        return steps[::-1], slots

    def without(self, flags: Collection[int] = ()) -> "Effect":
        """Return the effect without its writes of some flags, and without any unused step."""
        writes = [write for write in self.writes if write[0] not in flags]
        steps, _ = self._needed([source for _, source in (*writes, *self.taps)], effects=True)
        return replace(self, steps=steps, writes=writes)

    def registers_behind(self, slot: int) -> set[int]:
        """Return the registers from which a slot is computed."""
        return {each for each in self._needed([Source(slot, 0)], effects=False)[1] if each < Z}

    @property
    def inputs(self) -> list[int]:
        """Return the registers and flags that it reads."""
        _, slots = self._needed([source for _, source in self.writes], effects=True)
        return sorted(slot for slot in slots if slot < ZERO)

    @cached_property
    def flags_read(self) -> frozenset[int]:
        """Return the flags that it reads for anything but other flags."""
        _, slots = self._needed([s for to, s in self.writes if to not in FLAGS], effects=True)
        return frozenset(slot for slot in slots if slot in FLAGS)

    @cached_property
    def flags_written(self) -> dict[int, frozenset[int]]:
        """Return each flag that it writes, with the flags from which that one is computed."""
        return {
            to: frozenset(s for s in self._needed([source], effects=False)[1] if s in FLAGS)
            for to, source in self.writes
            if to in FLAGS
        }
