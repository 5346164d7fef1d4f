"""Describes how secret bits flow through an instruction, as steps of the taint tracker.

simulator/native/taint.hpp runs them.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from enum import IntEnum
from functools import reduce

from leakbench.settings import Assumed

# Steps work on numbered slots. Those under 128 are the core's registers. Then come these: Arm's
# flags and combined conditions, the address of an access, and a jump's target that is loaded from
# memory. Higher numbers are temporaries.
N, Z, C, V, HIGHER, LESS, GREATER, GE, FLOAT_FLAGS, STICKY_FLAGS, ADDRESS, TARGET = range(128, 140)
ZERO = 255  # always zero, and public
_DISCARD = 254


class Op(IntEnum):
    """Names the operation of a step. The values match `Op` in simulator/native/taint.hpp."""

    CONSTANT = 0
    COPY = 1
    MIX = 2  # every bit of the result depends on every bit of both operands
    AND = 3
    OR = 4
    XOR = 5
    ADD = 6
    SUBTRACT = 7
    MULTIPLY = 8
    SHIFT_LEFT = 9
    SHIFT_RIGHT = 10
    SHIFT_SIGNED = 11
    ROTATE = 12
    EQUAL = 13
    LESS = 14
    REPORT = 15


class Leak(IntEnum):
    """Names the way in which an instruction leaks a secret."""

    NONE = 0
    BRANCH = 1
    ADDRESS = 2
    LATENCY = 3


class Move(IntEnum):
    """Says whether an instruction loads, stores or does neither."""

    NONE = 0
    LOAD = 1
    STORE = 2


@dataclass
class Flow:
    """Builds the steps by which an instruction propagates secret bits.

    A method that adds a computation returns the slot that holds its result. A step's value is right
    only in its public bits, and that of MIX or of a flag not even there: only MIX may read those,
    or AND with a constant.
    """

    bits: int = 32
    understood: bool = True  # false if the steps may miss a flow
    move: Move = Move.NONE
    words: list[int] = field(default_factory=list)  # the slots that it loads or stores
    extends_sign: bool = False
    interleaves: bool = False  # any byte that it moves may belong to any word
    merges: bool = False  # it loads only a part of each word
    condition: list[int] = field(default_factory=list)  # the flags that its condition tests
    if_conditional: Leak = Leak.NONE  # what it leaks if its condition is secret
    flags_outside_it: bool = False  # it sets flags only outside an IT block
    # The slots that would decide its time, if its class of instructions were variable-time.
    variable: dict[Assumed, list[int]] = field(default_factory=dict)
    _computations: list[tuple[int, int, int, int, int, int]] = field(default_factory=list)
    _writes: list[tuple[int, int, int, int, int, int]] = field(default_factory=list)

    @property
    def steps(self) -> list[tuple[int, int, int, int, int, int]]:
        """Return all steps, with the writes last so that every step reads the old registers."""
        return self._computations + self._writes

    @property
    def written(self) -> dict[int, int]:
        """Return, for each slot that is written, the temporary that it is copied from."""
        return {step[1]: step[2] for step in self._writes}

    def _step(self, op: Op, a: int, b: int, bits: int, constant: int = 0) -> int:
        result = TARGET + 1 + len(self._computations)
        assert result < _DISCARD
        self._computations.append((op, result, a, b, bits, constant))
        return result

    def op(self, op: Op, a: int, b: int, bits: int = 0) -> int:
        if a == b and op in (Op.XOR, Op.SUBTRACT):
            return ZERO
        return self._step(op, a, b, bits or self.bits)

    def constant(self, value: int) -> int:
        return self._step(Op.CONSTANT, ZERO, ZERO, self.bits, value % 2**self.bits)

    def with_constant(self, op: Op, a: int, value: int, bits: int = 0) -> int:
        return self.op(op, a, self.constant(value), bits)

    def mix(self, *slots: int) -> int:
        """Return a slot whose bits are all secret if any bit of these slots is."""
        return reduce(lambda a, b: self.op(Op.MIX, a, b), dict.fromkeys(slots), ZERO)

    def less(self, a: int, b: int, signed: bool = False) -> int:
        if signed:
            a, b = (self.with_constant(Op.XOR, each, 1 << self.bits - 1) for each in (a, b))
        return self.op(Op.LESS, a, b)

    def invert(self, a: int) -> int:
        return self.with_constant(Op.XOR, a, -1)

    def extract(self, a: int, lowest: int, width: int, signed: bool = False) -> int:
        top = self.with_constant(Op.SHIFT_LEFT, a, self.bits - lowest - width)
        return self.with_constant(
            Op.SHIFT_SIGNED if signed else Op.SHIFT_RIGHT, top, self.bits - width
        )

    def blend(self, mask: int, a: int, b: int) -> int:
        """Return the bits of `a` where the constant `mask` has ones, and elsewhere those of `b`."""
        return self.op(
            Op.OR, self.with_constant(Op.AND, a, mask), self.with_constant(Op.AND, b, ~mask)
        )

    def write(self, slot: int, source: int) -> None:
        """Copy `source` to a register or flag, after all other steps have run."""
        if slot != ZERO:
            temporary = source if source > TARGET else self._step(Op.COPY, source, ZERO, self.bits)
            self._writes.append((Op.COPY, slot, temporary, ZERO, self.bits, 0))

    def report(self, leak: Leak, *slots: int) -> None:
        """Add a step that reports `leak` if any of the slots is secret, or if the condition is."""
        self.if_conditional = self.if_conditional or leak
        self._computations.append((Op.REPORT, _DISCARD, self.mix(*slots), ZERO, self.bits, leak))

    def assume(self, assumed: Collection[Assumed]) -> None:
        """Report the operands that decide the time, if the instruction's class is in `assumed`."""
        for name, slots in self.variable.items():
            if name in assumed:
                self.report(Leak.LATENCY, *slots)

    def transfer(self, move: Move, words: list[int], address: list[int]) -> None:
        """Mark the instruction as a load or store of `words`, and report a secret address."""
        self.move, self.words = (
            move,
            [_DISCARD if w == ZERO and move == Move.LOAD else w for w in words],
        )
        self.write(ADDRESS, self.mix(*address))
        self.report(Leak.ADDRESS, *address)
