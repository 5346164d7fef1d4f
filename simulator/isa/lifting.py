"""Builds the steps of the lock-step engine from Python arithmetic on words.

simulator/native/lockstep.hpp runs them. A step works on rows: a row holds one register, flag or
temporary for all lanes, and each lane is one call.
"""

from dataclasses import dataclass, field
from enum import IntEnum

from leakbench.simulator.isa.instruction import Beat

# Row numbers. The core's registers come before these.
N, Z, C, V, GE, _FIRST_TEMPORARY = range(47, 53)
_NO_ROW = 255
ONES = 0xFFFF_FFFF

Step = tuple[int, int, int, int, int, int]  # opcode, to, a, b, c, constant


class Opcode(IntEnum):
    """Names a step's operation. The values match `Alu` and `Opcode` in simulator/native/."""

    COPY = 0
    ADD = 1
    SUB = 2
    AND = 3
    OR = 4
    XOR = 5
    SHIFT_LEFT = 6
    SHIFT_RIGHT = 7
    SHIFT_RIGHT_SIGNED = 8
    MULTIPLY = 9
    MULTIPLY_HIGH = 10
    MULTIPLY_HIGH_SIGNED = 11
    DIVIDE = 12
    DIVIDE_SIGNED = 13
    LESS = 14
    LESS_SIGNED = 15
    LEADING_ZEROS = 16
    SELECT = 17
    CONDITION = 32
    LOAD = 33
    STORE = 34
    SET = 35
    SET_OUTSIDE_IT = 36
    JUMP = 37
    EXCHANGE = 38


class UnliftableError(Exception):
    """Signals that the lock-step engine cannot run an instruction, so Unicorn must."""


@dataclass(frozen=True)
class Lifted:
    """Holds an instruction as steps of the engine. The engine declines one with no beats."""

    size: int = 2
    alignment: int = 1
    it: int = 0  # for an IT instruction: its condition and mask
    beats: list[Beat] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Word:
    """Stands for 32 bits in each lane. Operators add steps, and comparisons give all ones or 0."""

    steps: "Steps"
    row: int

    def apply(self, opcode: Opcode, other: "Value" = 0) -> "Word":
        return self.steps.add(opcode, self, other)

    def __add__(self, other: "Value") -> "Word":
        return self.apply(Opcode.ADD, other)

    def __sub__(self, other: "Value") -> "Word":
        return self.apply(Opcode.SUB, other)

    def __and__(self, other: "Value") -> "Word":
        return self.apply(Opcode.AND, other)

    def __or__(self, other: "Value") -> "Word":
        return self.apply(Opcode.OR, other)

    def __xor__(self, other: "Value") -> "Word":
        return self.apply(Opcode.XOR, other)

    def __invert__(self) -> "Word":
        return self ^ ONES

    def __lshift__(self, by: "Value") -> "Word":
        return self.apply(Opcode.SHIFT_LEFT, by) if by else self

    def __rshift__(self, by: "Value") -> "Word":
        return self.apply(Opcode.SHIFT_RIGHT, by) if by else self

    def __mul__(self, other: "Value") -> "Word":
        return self.apply(Opcode.MULTIPLY, other)

    def __lt__(self, other: "Value") -> "Word":
        return self.apply(Opcode.LESS, other)

    def less_signed(self, other: "Value") -> "Word":
        """Return all ones where this word is less than `other`, both taken as signed."""
        return self.apply(Opcode.LESS_SIGNED, other)

    def shift_right_signed(self, by: "Value") -> "Word":
        return self.apply(Opcode.SHIFT_RIGHT_SIGNED, by) if by else self

    def rotated(self, by: int) -> "Word":
        """Return this word rotated right."""
        return self >> by | self << 32 - by if by else self

    def bits(self, first: int, count: int, signed: bool = False) -> "Word":
        """Return `count` bits from bit `first` up, extended to a word."""
        top = self << 32 - first - count
        return top.shift_right_signed(32 - count) if signed else top >> 32 - count

    def select(self, ones: "Value", zeros: "Value") -> "Word":
        """Return the bits of `ones` where this word has ones, and elsewhere those of `zeros`."""
        return self.steps.add(Opcode.SELECT, self.steps.word(ones), zeros, self)


Value = Word | int


class Steps:
    """Collects the steps of one instruction.

    Registers are written after everything is computed, so each is read as it was before.
    """

    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._sets: dict[int, Step] = {}
        self._next_temporary = _FIRST_TEMPORARY

    @property
    def in_order(self) -> list[Step]:
        """Return all steps in the order in which they run, with the register writes last."""
        return [*self._steps, *self._sets.values()]

    def _step(self, opcode: Opcode, to: int, a: Word | None, b: Value, c: Word | None) -> Step:
        first, third = (word.row if word else _NO_ROW for word in (a, c))
        second, constant = (b.row, 0) if isinstance(b, Word) else (_NO_ROW, b & ONES)
        return int(opcode), to, first, second, third, constant

    def add(self, opcode: Opcode, a: Word | None, b: Value, c: Word | None = None) -> Word:
        """Append a step, and return its result, which is in a new temporary row."""
        if self._next_temporary == _NO_ROW:
            raise UnliftableError
        self._steps.append(self._step(opcode, self._next_temporary, a, b, c))
        self._next_temporary += 1
        return Word(self, self._next_temporary - 1)

    def register(self, row: int) -> Word:
        return Word(self, row)

    def word(self, value: Value) -> Word:
        return value if isinstance(value, Word) else self.add(Opcode.COPY, None, value)

    def _in_temporary(self, value: Value) -> Word:
        """Return the value in a row that no later step changes."""
        is_temporary = isinstance(value, Word) and value.row >= _FIRST_TEMPORARY
        return self.word(value) if is_temporary else self.add(Opcode.COPY, None, value)

    def load(self, address: Value, size: int) -> Word:
        return self.add(Opcode.LOAD, self._in_temporary(address), size)

    def store(self, address: Value, size: int, value: Word) -> None:
        at, stored = (
            self._in_temporary(address),
            self._in_temporary(value & 256**size - 1 if size < 4 else value),
        )
        self._steps.append((int(Opcode.STORE), _NO_ROW, at.row, stored.row, _NO_ROW, size))

    def set(self, row: int, value: Value, outside_it: bool = False) -> None:
        """Write a register or flag at the end; with `outside_it`, only outside an IT block."""
        if row in self._sets:  # Arm leaves two writes of one register unpredictable
            raise UnliftableError
        opcode = Opcode.SET_OUTSIDE_IT if outside_it else Opcode.SET
        self._sets[row] = self._step(opcode, row, None, self._in_temporary(value), None)

    def jump(self, to: Value, where: Word | None = None, exchanges: bool = False) -> None:
        """Jump in the lanes that `where` selects. With `exchanges`, `to` needs the Thumb bit."""
        target = self._in_temporary(to) if isinstance(to, Word) or exchanges else to
        self._steps.append(
            self._step(Opcode.EXCHANGE if exchanges else Opcode.JUMP, _NO_ROW, None, target, where)
        )
