"""Builds an instruction's micro-operations from Python arithmetic on words."""

from collections.abc import Collection, Iterable

from leakbench.settings import Assumed
from leakbench.simulator import _emulator
from leakbench.simulator.isa.effect import TEMPORARIES, ZERO, Effect, Jump, Leak, Op, Source, Step

_NOTHING = Source(ZERO, 0)
_COMMUTES = {Op.AND, Op.OR, Op.XOR, Op.ADD, Op.MULTIPLY, Op.EQUAL}
_COMMUTES |= {Op.MULTIPLY_HIGH, Op.MULTIPLY_HIGH_SIGNED}
_KEPT_BY_ZERO = {Op.OR, Op.XOR, Op.ADD, Op.SUBTRACT, Op.ROTATE_RIGHT}
_KEPT_BY_ZERO |= {Op.SHIFT_LEFT, Op.SHIFT_RIGHT, Op.SHIFT_RIGHT_SIGNED}
_CLEARED_BY_ZERO = {Op.AND, Op.MULTIPLY, Op.MULTIPLY_HIGH, Op.MULTIPLY_HIGH_SIGNED, Op.LESS}
_CLEARED_BY_ITSELF = {Op.XOR, Op.SUBTRACT, Op.LESS, Op.LESS_SIGNED}


class UnliftableError(Exception):
    """Signals that a lifter does not know what an instruction computes."""


class Word:
    """Stands for a word of the core, as elements of `bits` bits. Its operators add steps.

    A number among the operands stands for that number in every element.
    """

    def __init__(self, steps: "Steps", source: Source, bits: int) -> None:
        self.steps, self.source, self.bits = steps, source, bits

    @property
    def parts(self) -> list["Word"]:
        """Return the words of the core that hold it."""
        return [self]

    def view(self, bits: int) -> "Word":
        """Return the same word, as elements of another size."""
        return Word(self.steps, self.source, bits)

    def like(self, value: "Value") -> "Word":
        """Return a value as a word with elements like this one's."""
        if isinstance(value, Word):
            return value
        ones = (1 << self.bits) - 1
        return Word(self.steps, Source(ZERO, self.steps.ones // ones * (value & ones)), self.bits)

    def apply(self, op: Op, other: "Value" = 0) -> "Word":
        source = self.steps.compute(op, self.bits, self.source, self.like(other).source)
        return Word(self.steps, source, self.bits)

    def select(self, ones: "Value", zeros: "Value") -> "Word":
        """Return the bits of `ones` where this word has ones, and elsewhere those of `zeros`."""
        a, b = self.like(ones).source, self.like(zeros).source
        return Word(self.steps, self.steps.compute(Op.SELECT, 0, a, b, self.source), self.bits)

    def __add__(self, other: "Value") -> "Word":
        return self.apply(Op.ADD, other)

    def __sub__(self, other: "Value") -> "Word":
        return self.apply(Op.SUBTRACT, other)

    def __neg__(self) -> "Word":
        return self.like(0) - self

    def __mul__(self, other: "Value") -> "Word":
        return self.apply(Op.MULTIPLY, other)

    def __and__(self, other: "Value") -> "Word":
        return self.apply(Op.AND, other)

    def __or__(self, other: "Value") -> "Word":
        return self.apply(Op.OR, other)

    def __xor__(self, other: "Value") -> "Word":
        return self.apply(Op.XOR, other)

    def __invert__(self) -> "Word":
        return self ^ -1

    def __lshift__(self, by: "Value") -> "Word":
        return self.apply(Op.SHIFT_LEFT, by)

    def __rshift__(self, by: "Value") -> "Word":
        return self.apply(Op.SHIFT_RIGHT, by)

    def and_not(self, other: "Word") -> "Word":
        same = [part.source for part in self.parts] == [part.source for part in other.parts]
        return self.like(0) if same else self & ~other

    def shift_right(self, by: "Value", signed: bool) -> "Word":
        return self.apply(Op.SHIFT_RIGHT_SIGNED if signed else Op.SHIFT_RIGHT, by)

    def rotate_right(self, by: "Value") -> "Word":
        return self.apply(Op.ROTATE_RIGHT, by)

    def multiply_high(self, other: "Value", signed: bool) -> "Word":
        return self.apply(Op.MULTIPLY_HIGH_SIGNED if signed else Op.MULTIPLY_HIGH, other)

    def divide(self, other: "Value", signed: bool) -> "Word":
        return self.apply(Op.DIVIDE_SIGNED if signed else Op.DIVIDE, other)

    def equal(self, other: "Value") -> "Word":
        return self.apply(Op.EQUAL, other)

    def less(self, other: "Value", signed: bool = False) -> "Word":
        return self.apply(Op.LESS_SIGNED if signed else Op.LESS, other)

    @property
    def sign(self) -> "Word":
        """Return all ones in each element whose top bit is set."""
        return self.shift_right(self.bits - 1, signed=True)

    def field(self, first: int, count: int, signed: bool = False) -> "Word":
        """Return `count` bits of each element from bit `first` up, extended to its size."""
        if first + count >= self.bits:
            return self.shift_right(first, signed)
        low = self >> first
        return low.apply(Op.SIGN_EXTEND, count) if signed else low & (1 << count) - 1

    def with_field(self, first: int, count: int, value: "Word") -> "Word":
        """Return this word with `count` bits of each element taken from `value`, lowest up."""
        mask = (1 << count) - 1 << first
        return self & ~mask | value << first & mask

    def swapped(self, *sizes: int) -> "Word":
        """Return this word with each two neighbouring groups of bits swapped, for each size."""
        word = self
        for size in sizes:
            mask = ((1 << self.bits) - 1) // ((1 << size) + 1)
            whole = 2 * size == self.bits
            word = word.rotate_right(size) if whole else word >> size & mask | (word & mask) << size
        return word


Value = Word | int


class Steps:
    """Collects the effect of one instruction on a core whose words have `bits` bits.

    Registers are written after everything is computed, so each is read as it was before.
    """

    def __init__(self, bits: int, assumed: Collection[Assumed] = ()) -> None:
        self.bits, self.ones, self._assumed = bits, (1 << bits) - 1, assumed
        self.exact = self.understood = True
        self._steps: list[Step] = []
        self._known: dict[tuple[Op, int, Source, Source, Source], Source] = {}
        self._writes: dict[int, Source] = {}
        self._jump: Jump | None = None
        self._taps: list[tuple[str, Source]] = []

    def blank(self) -> "Steps":
        """Return an empty collection for the same core, with which a lifter can start again."""
        return Steps(self.bits, self._assumed)

    @property
    def effect(self) -> Effect:
        writes, written = [], set()
        for slot, source in self._writes.items():
            if source.slot in written:
                source = self._append(Op.COPY, self.bits, _NOTHING, source)
            writes.append((slot, source))
            written.add(slot)
        exact = self.exact and self.understood
        return Effect(self._steps, writes, self._jump, exact, self.understood, self._taps).without()

    def _append(self, op: Op, bits: int, a: Source, b: Source, c: Source = _NOTHING) -> Source:
        first, third = (self.compute(Op.COPY, 0, _NOTHING, s) if s.constant else s for s in (a, c))
        to = TEMPORARIES[len(self._steps)]
        self._steps.append(Step(op, bits, to, first.slot, b.slot, third.slot, b.constant))
        return Source(to, 0)

    def compute(self, op: Op, bits: int, a: Source, b: Source, c: Source = _NOTHING) -> Source:
        """Return the result of an operation, for which a step is added if it needs one.

        Identities such as x ^ x = 0 are applied here. They also keep such a result public.
        """
        bits = self.bits if op <= Op.SELECT or op == Op.MIX else bits
        if a.slot == b.slot == c.slot == ZERO and op != Op.COPY:
            constants = a.constant, b.constant, c.constant
            return Source(ZERO, _emulator.evaluate(op, bits, self.bits // 8, *constants))
        if op in _COMMUTES and a.slot == ZERO:
            a, b = b, a
        if b == _NOTHING and op in _KEPT_BY_ZERO:
            return a
        if (b == _NOTHING and op in _CLEARED_BY_ZERO) or (a == b and op in _CLEARED_BY_ITSELF):
            return _NOTHING
        if a == b and op in (Op.AND, Op.OR, Op.SELECT, Op.EQUAL):
            return Source(ZERO, self.ones) if op == Op.EQUAL else a
        if op == Op.AND and b.constant == self.ones:
            return a
        key = op, bits, a, b, c
        if key not in self._known:
            self._known[key] = self._append(*key)
        return self._known[key]

    def word(self, value: Value) -> Word:
        """Return a value as a word of one element."""
        source = value.source if isinstance(value, Word) else Source(ZERO, value & self.ones)
        return Word(self, source, self.bits)

    def __getitem__(self, slot: int) -> Word:
        """Return a register or flag, as it was before the instruction."""
        return Word(self, Source(slot, 0), self.bits)

    def __setitem__(self, slot: int, value: Value) -> None:
        """Write a register or flag at the end of the instruction."""
        if slot in self._writes:  # Arm leaves two writes of one register unpredictable
            self.exact, value = False, self.mix([Word(self, self._writes[slot], self.bits), value])
        if slot != ZERO:
            self._writes[slot] = self.word(value).source
        else:
            self.tap("compared", self.word(value))

    def mix(self, values: Iterable[Value]) -> Word:
        """Return a word whose value is not computed, and all secret if any bit of these is."""
        left = [*dict.fromkeys(self.word(value).source for value in values)]
        mixed = _NOTHING
        for i in range(0, len(left), 2):
            mixed = self.compute(Op.MIX, 0, mixed, *left[i : i + 2])
        return Word(self, mixed, self.bits)

    def opaque(self, read: Iterable[int], written: Iterable[int]) -> None:
        """Leave the results to Unicorn, and take each to depend on every slot that is read."""
        self.exact, mixed = False, self.mix(self[slot] for slot in read)
        for slot in written:
            self[slot] = mixed

    def load(self, address: Value, size: int) -> Word:
        source = self._append(Op.LOAD, 8 * size, self.word(address).source, _NOTHING)
        return Word(self, source, self.bits)

    def store(self, address: Value, size: int, value: Value) -> None:
        self._append(Op.STORE, 8 * size, self.word(address).source, self.word(value).source)

    def tap(self, name: str, word: Word) -> Word:
        """Keep a value for the leakage model, even if nothing else reads it. Return it."""
        self._taps.append((name, word.source))
        return word

    def observe(self, leak: Leak, words: Iterable[Word]) -> None:
        """Note that the instruction reveals these words, otherwise than by an access or a jump."""
        for word in words:
            self._append(Op.OBSERVE, self.bits, word.source, Source(ZERO, leak))

    def variable(self, kind: Assumed, words: Iterable[Word]) -> None:
        """Note the operands that decide the time, if `--assume` names this kind of instruction."""
        if kind in self._assumed:
            self.observe(Leak.LATENCY, words)

    def jump(self, target: Value, taken: Value = -1) -> None:
        sources = (self.word(value).source for value in (target, taken))
        self._jump = Jump(*sources)
