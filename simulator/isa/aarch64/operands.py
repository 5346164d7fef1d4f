"""Parses the operands of an AArch64 instruction, and notes the registers that it reads and writes.

Registers are counted in words of 64 bits: x0 to x30 are 0 to 30, sp is 31, and each vector register
then has two.
"""

import re
from dataclasses import dataclass
from functools import cached_property

from leakbench.simulator.isa.effect import ZERO, Op
from leakbench.simulator.isa.instruction import Beat
from leakbench.simulator.isa.steps import Steps, UnliftableError, Value, Word
from leakbench.simulator.isa.vectors import Vector

LR, SP, FIRST_VECTOR = 30, 31, 32
SHIFTS = {
    "lsl": Op.SHIFT_LEFT,
    "lsr": Op.SHIFT_RIGHT,
    "asr": Op.SHIFT_RIGHT_SIGNED,
    "ror": Op.ROTATE_RIGHT,
}
SIZES = {"b": 8, "h": 16, "w": 32, "s": 32, "x": 64, "d": 64, "q": 128}

_OPERAND = re.compile(r"\{[^}]*\}(?:\[\w+\])?|\[[^\]]*\]!?|[^,\s][^,]*")
_GENERAL = re.compile(r"([xw])(\d+|zr)|(w?)sp|(fp|lr)")
_VECTOR = re.compile(r"v(\d+)\.(\d*)([bhsdq])(?:\[(\w+)\])?|([bhsdq])(\d+)")


@dataclass(frozen=True)
class Register:
    """Holds what an operand says of a register."""

    slot: int  # of its first word
    bits: int  # of an element, or of the whole if it is no vector
    size: int  # in bits
    lane: int | None = None

    @property
    def is_general(self) -> bool:
        return self.slot < FIRST_VECTOR or self.slot == ZERO

    @property
    def slots(self) -> range:
        """Return the words that hold it, or hold its lane."""
        first = self.slot + (self.lane or 0) * self.bits // 64
        return range(first, first + (2 if self.size == 128 else 1))


def parse_register(text: str) -> Register | None:
    if found := _GENERAL.fullmatch(text):
        bits = 32 if "w" in (found[1], found[3]) else 64
        named = {"zr": ZERO, "fp": 29, "lr": LR, None: SP}.get(found[2] or found[4])
        return Register(int(found[2]) if named is None else named, bits, bits)
    if found := _VECTOR.fullmatch(text):
        bits, slot = SIZES[found[3] or found[5]], FIRST_VECTOR + 2 * int(found[1] or found[6])
        if found[4]:
            size = bits * int(found[2] or 1)
            return Register(slot, size, size, int(found[4], 0))
        return Register(slot, bits, bits * int(found[2] or 1))
    return None


def register(text: str) -> Register:
    if not (found := parse_register(text)):
        raise UnliftableError
    return found


def listed(text: str) -> list[Register]:
    """Return the registers of a list such as `{v0.4s, v1.4s}` or `{v0.s, v1.s}[2]`."""
    names, _, lane = text[1:].partition("}")
    return [register(name.strip() + lane) for name in names.split(",")]


def number(text: str) -> int:
    digits = text.rpartition("#")[2]
    return int(digits, 0) if digits.strip("0") else 0  # Capstone pads one kind of zero


class Operands:
    """Gives a lifter an instruction's operands, and the steps to which it adds.

    What is read and written through it makes up the instruction's beats.
    """

    def __init__(self, steps: Steps, name: str, operands: str, address: int) -> None:
        self.steps, self.name, self.address = steps, name, address
        self.texts: list[str] = _OPERAND.findall(operands)
        self.beats: list[Beat] = [([], [])]
        self.alignment = 1  # in bytes, required of its first access

    @cached_property
    def registers(self) -> list[Register]:
        """Return the registers that are operands of their own, in order."""
        return [found for text in self.texts if (found := parse_register(text))]

    @property
    def bits(self) -> int:
        """Return the size of the first register, which for most instructions is that of all."""
        return self.registers[0].bits

    @property
    def writes_back(self) -> bool:
        """Return whether it is a load or store that updates its base register."""
        return any(text.endswith("!") for text in self.texts) or any(
            text.startswith("[") for text in self.texts[:-1]
        )

    def next_beat(self) -> None:
        self.beats.append(([], []))

    def take(self, slot: int) -> Word:
        """Return a word of a register, which the current beat then reads."""
        if slot != ZERO:
            self.beats[-1][0].append(slot)
        return self.steps[slot]

    def put(self, slot: int, value: Value) -> None:
        """Write a word of a register in the current beat."""
        if slot != ZERO:
            self.beats[-1][1].append(slot)
        self.steps[slot] = value

    def read(self, text: str) -> Word:
        """Return a general register or a constant. Only the low element of a W register counts."""
        if text.startswith("#"):
            return self.steps.word(0).view(self.bits).like(number(text))
        found = register(text)
        return self.take(found.slot).view(found.bits)

    def write(self, text: str, value: Value) -> None:
        """Write a general register, and clear the bits above a W register."""
        found = register(text)
        self.put(found.slot, self.steps.word(value).field(0, found.bits))

    def modified(self, texts: list[str], bits: int) -> Word:
        """Return a register or a constant of `bits` bits, shifted or extended if a text says so."""
        word = self.steps.word(number(texts[0])) if "#" in texts[0] else self.read(texts[0])
        kind, _, amount = "".join(texts[1:]).partition(" ")
        word, by = word.view(bits), number(amount or "0")
        if extension := re.fullmatch(r"([us])xt([bhwx])", kind):
            word = word.field(0, SIZES[extension[2]], extension[1] == "s") << by
        elif kind:
            word = word.apply(SHIFTS[kind], by)
        return self.steps.tap("shifted", word) if kind and "#" not in texts[0] else word

    def read_vector(self, source: Register) -> Vector:
        """Return the words of a register. A lane or a narrow scalar is in the low bits, alone."""
        words = [self.take(slot) for slot in source.slots]
        if source.size < 64:
            return [words[0].field((source.lane or 0) * source.bits % 64, source.size)]
        return words

    def write_vector(self, target: Register, vector: Vector) -> None:
        """Write a register, and clear the rest of it; or write a lane, and keep the rest."""
        low = self.steps.word(vector[0])
        if target.lane is not None:
            (slot,), at = target.slots, target.lane * target.bits % 64
            self.put(
                slot, self.take(slot).with_field(at, target.bits, low) if target.bits < 64 else low
            )
            return
        self.put(target.slot, low.field(0, target.size))
        if not target.is_general:
            self.put(target.slot + 1, vector[1] if target.size == 128 else 0)
