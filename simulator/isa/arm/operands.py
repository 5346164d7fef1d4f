"""Reads the operands of a 32-bit Arm instruction as words, with Arm's shifter."""

from dataclasses import dataclass
from functools import cached_property, partial

from leakbench.simulator.isa.arm.syntax import LR, Operation
from leakbench.simulator.isa.effect import C, Op
from leakbench.simulator.isa.instruction import Fetched
from leakbench.simulator.isa.steps import Steps, UnliftableError, Value, Word

SHIFTS = {
    "lsl": Op.SHIFT_LEFT,
    "lsr": Op.SHIFT_RIGHT,
    "asr": Op.SHIFT_RIGHT_SIGNED,
    "ror": Op.ROTATE_RIGHT,
    "rrx": Op.ROTATE_RIGHT,
}
# A value, and the shifter's carry out. None leaves the flag as it is.
Shifted = tuple[Word, Word | None]


def number(text: str) -> int:
    return int(text.rpartition("#")[2], 0)


@dataclass(frozen=True)
class Operands:
    """Gives a lifter an instruction's operands, and the steps to which it adds."""

    steps: Steps
    operation: Operation
    fetched: Fetched
    size: int

    @cached_property
    def texts(self) -> list[str]:
        return [part.strip() for part in self.operation.operands.split(",")]

    @property
    def pc(self) -> int:
        """Return the value that the instruction reads from the program counter."""
        return self.fetched.address + (4 if self.fetched.thumb else 8)

    @property
    def may_use_pc(self) -> bool:
        """Return whether it may compute with the program counter, which wide Thumb code may not."""
        return self.size == 2 or not self.fetched.thumb

    def slot(self, text: str) -> int:
        """Return the slot of a general register."""
        words = Operation("", "", text).groups
        if len(words) != 1 or len(words[0]) != 1 or words[0][0] > LR:
            raise UnliftableError
        return words[0][0]

    def read(self, text: str) -> Word:
        if text == "pc" and self.may_use_pc:
            return self.steps.word(self.pc)
        return self.steps[self.slot(text)]

    def write(self, text: str, value: Value) -> None:
        if text == "pc" and self.may_use_pc:
            self.steps.jump(self.steps.word(value) | self.fetched.thumb)
        else:
            self.steps[self.slot(text)] = value

    def shifted(self, word: Word, kind: str, amount: str) -> Shifted:
        """Return a word shifted by a constant or a register, and the shifter's carry out."""
        carry, output = self.steps[C], partial(self.steps.tap, "shifted")
        if kind == "rrx":
            return output(word >> 1 | carry << 31), word.field(0, 1, True)
        op = SHIFTS[kind]
        if amount.startswith("#"):
            by = number(amount)
            out = word.field(32 - by if kind == "lsl" else by - 1, 1, True) if by else None
            return output(word.apply(op, by)), out
        count = self.read(amount) & 255
        self.steps.variable("variable-shift", [count])
        last = word.apply(op, count - 1).field(31 if kind == "lsl" else 0, 1, True)
        return output(word.apply(op, count)), count.equal(0).select(carry, last)

    def flexible(self, texts: list[str]) -> Shifted:
        """Return Arm's flexible second operand, a constant or a shifted register, and its carry."""
        if not texts[0].startswith("#"):
            kind, _, amount = "".join(texts[1:]).partition(" ")
            word = self.read(texts[0])
            return self.shifted(word, kind, amount) if kind else (word, None)
        # An A32 constant may be written with its rotation.
        word = self.steps.word(number(texts[0])).rotate_right(number(texts[1]) if texts[1:] else 0)
        value = word.source.constant
        if self.fetched.thumb:
            byte = value & 255 or value >> 8 & 255
            rotated = value > 255 and value not in (
                byte * 0x10001,
                byte * 0x1000100,
                byte * 0x1010101,
            )
        else:
            rotated = bool(self.fetched.code[1] & 0xF)
        return word, word.sign if rotated else None
