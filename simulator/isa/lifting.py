"""The steps of the lock-step engine, written as arithmetic on words. See native/lockstep.hpp."""

from dataclasses import dataclass, field
from enum import IntEnum

from leakbench.simulator.isa.instruction import Beat

N, Z, C, V, GE, _FIRST_TEMPORARY = range(47, 53)
_NO_ROW = 255
ONES = 0xFFFF_FFFF

Step = tuple[int, int, int, int, int, int]  # act, to, a, b, c, constant


class Act(IntEnum):
    COPY = 0
    ADD = 1
    SUB = 2
    AND = 3
    OR = 4
    XOR = 5
    LEFT = 6
    RIGHT = 7
    RIGHT_SIGNED = 8
    TIMES = 9
    HIGH = 10
    HIGH_SIGNED = 11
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
    """The instruction is left to Unicorn."""


@dataclass(frozen=True)
class Lifted:
    """One with no beats is declined."""

    size: int = 2
    alignment: int = 1
    it: int = 0
    beats: list[Beat] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Word:
    """32 bits in each lane. A comparison gives all ones or zero."""

    steps: "Steps"
    row: int

    def apply(self, act: Act, other: "Value" = 0) -> "Word":
        return self.steps.add(act, self, other)

    def __add__(self, other: "Value") -> "Word":
        return self.apply(Act.ADD, other)

    def __sub__(self, other: "Value") -> "Word":
        return self.apply(Act.SUB, other)

    def __and__(self, other: "Value") -> "Word":
        return self.apply(Act.AND, other)

    def __or__(self, other: "Value") -> "Word":
        return self.apply(Act.OR, other)

    def __xor__(self, other: "Value") -> "Word":
        return self.apply(Act.XOR, other)

    def __invert__(self) -> "Word":
        return self ^ ONES

    def __lshift__(self, by: "Value") -> "Word":
        return self.apply(Act.LEFT, by) if by else self

    def __rshift__(self, by: "Value") -> "Word":
        return self.apply(Act.RIGHT, by) if by else self

    def __mul__(self, other: "Value") -> "Word":
        return self.apply(Act.TIMES, other)

    def __lt__(self, other: "Value") -> "Word":
        return self.apply(Act.LESS, other)

    def below(self, other: "Value") -> "Word":
        """Less, with signs."""
        return self.apply(Act.LESS_SIGNED, other)

    def right_signed(self, by: "Value") -> "Word":
        return self.apply(Act.RIGHT_SIGNED, by) if by else self

    def rotated(self, by: int) -> "Word":
        return self >> by | self << 32 - by if by else self

    def bits(self, first: int, count: int, signed: bool = False) -> "Word":
        top = self << 32 - first - count
        return top.right_signed(32 - count) if signed else top >> 32 - count

    def choose(self, ones: "Value", zeros: "Value") -> "Word":
        return self.steps.add(Act.SELECT, self.steps.word(ones), zeros, self)


Value = Word | int


class Steps:
    """Registers are written after all is computed, so each is read as it was before."""

    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._sets: dict[int, Step] = {}
        self._free = _FIRST_TEMPORARY

    @property
    def whole(self) -> list[Step]:
        return [*self._steps, *self._sets.values()]

    def _step(self, act: Act, to: int, a: Word | None, b: Value, c: Word | None) -> Step:
        first, third = (word.row if word else _NO_ROW for word in (a, c))
        second, constant = (b.row, 0) if isinstance(b, Word) else (_NO_ROW, b & ONES)
        return int(act), to, first, second, third, constant

    def add(self, act: Act, a: Word | None, b: Value, c: Word | None = None) -> Word:
        if self._free == _NO_ROW:
            raise UnliftableError
        self._steps.append(self._step(act, self._free, a, b, c))
        self._free += 1
        return Word(self, self._free - 1)

    def register(self, row: int) -> Word:
        return Word(self, row)

    def word(self, value: Value) -> Word:
        return value if isinstance(value, Word) else self.add(Act.COPY, None, value)

    def _kept(self, value: Value) -> Word:
        """Return the value in a row that no later step changes."""
        lasts = isinstance(value, Word) and value.row >= _FIRST_TEMPORARY
        return self.word(value) if lasts else self.add(Act.COPY, None, value)

    def load(self, address: Value, size: int) -> Word:
        return self.add(Act.LOAD, self._kept(address), size)

    def store(self, address: Value, size: int, value: Word) -> None:
        at, stored = self._kept(address), self._kept(value & 256**size - 1 if size < 4 else value)
        self._steps.append((int(Act.STORE), _NO_ROW, at.row, stored.row, _NO_ROW, size))

    def set(self, row: int, value: Value, outside_it: bool = False) -> None:
        if row in self._sets:  # which Arm leaves unpredictable
            raise UnliftableError
        act = Act.SET_OUTSIDE_IT if outside_it else Act.SET
        self._sets[row] = self._step(act, row, None, self._kept(value), None)

    def jump(self, to: Value, where: Word | None = None, exchanges: bool = False) -> None:
        target = self._kept(to) if isinstance(to, Word) or exchanges else to
        self._steps.append(
            self._step(Act.EXCHANGE if exchanges else Act.JUMP, _NO_ROW, None, target, where)
        )
