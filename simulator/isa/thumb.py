"""Lifts Thumb instructions to steps of the lock-step engine.

It works from the same text as the decoder, and keeps the decoder's beats. It declines any
instruction that it does not know.
"""

import re
import struct
from collections.abc import Callable
from functools import reduce

from leakbench.simulator.isa import thumb_dsp
from leakbench.simulator.isa.arm_syntax import LR, SP, Operation
from leakbench.simulator.isa.instruction import Instruction
from leakbench.simulator.isa.lifting import (
    ONES,
    C,
    Lifted,
    N,
    Opcode,
    Steps,
    UnliftableError,
    V,
    Value,
    Word,
    Z,
)

_CONDITIONS = ["eq", "ne", "hs", "lo", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le"]
_PC = -1  # the program counter has no row
_SHIFTS = "lsl", "lsr", "asr", "ror", "rrx"
_LOGIC: dict[str, Callable[[Word, Value], Word]] = {
    "and": lambda a, b: a & b,
    "orr": lambda a, b: a | b,
    "eor": lambda a, b: a ^ b,
    "bic": lambda a, b: a & ~b,
    "orn": lambda a, b: a | ~b,
}
_COMPARISONS = {"cmp": "sub", "cmn": "add", "tst": "and", "teq": "eor"}
_SUMS = "add", "adc", "sub", "sbc", "rsb"
_MAY_SET_FLAGS = *_LOGIC, *_SUMS, *_SHIFTS, "mov", "mvn", "mul"

# Adds the carry's steps on demand; None leaves the flag as it is.
Carry = Callable[[], Value] | None


def lift(instruction: Instruction, code: bytes, address: int) -> Lifted:
    """Return an instruction's steps, or a `Lifted` with no beats if the engine must decline it."""
    if instruction.it_length:
        return Lifted(it=code[0], beats=instruction.beats) if code[0] < 0xE0 else Lifted()
    mnemonic, _, operands = instruction.text.partition(" ")
    name, _, types = mnemonic.partition(".")
    lifter = _Lifter(Operation(name, types, operands), address, instruction.size)
    try:
        if instruction.beats:
            lifter.run()
    except UnliftableError:
        return Lifted()
    return Lifted(
        instruction.size, instruction.alignment, 0, instruction.beats, lifter.steps.in_order
    )


def _number(text: str) -> int:
    return int(text.rpartition("#")[2], 0)


class _Lifter:
    """Translates one instruction into `steps`, or raises UnliftableError."""

    def __init__(self, operation: Operation, address: int, size: int) -> None:
        self.steps, self._operation, self._name = Steps(), operation, operation.name
        self._pc, self._next, self._narrow = address + 4, address + size, size == 2
        self._operands = [part.strip() for part in operation.operands.split(",")]

    def run(self) -> None:
        name = self._name
        base = name.removesuffix("s") if name[:-1] in _MAY_SET_FLAGS else name
        if self._operation.transfers:
            self._transfer()
        elif re.fullmatch(f"b({'|'.join(_CONDITIONS)})?|bl|bl?x|cbn?z|tb[bh]", name):
            self._branch()
        elif base in (*_MAY_SET_FLAGS, *_COMPARISONS):
            self._arithmetic(base, flags=base != name or base in _COMPARISONS)
        elif name == "vmov":
            self._move_vector()
        elif name not in ("nop", "pld"):
            self._other()

    def _row(self, text: str) -> int:
        words = Operation("", "", text).groups
        if len(words) != 1 or len(words[0]) != 1 or words[0][0] > LR:
            raise UnliftableError
        return words[0][0]

    def _read(self, text: str) -> Word:
        return self.steps.register(self._row(text))

    def _branch(self) -> None:
        name, steps, last = self._name, self.steps, self._operands[-1]
        if name in ("bl", "blx"):
            steps.set(LR, self._next | 1)
        if name in ("bx", "blx"):
            steps.jump(self._read(last), exchanges=True)
        elif name in ("tbb", "tbh"):
            table, index, *_ = self._operation.operands.strip("[]").split(", ")
            size = 1 + (name == "tbh")
            at = (self._read(index) << size - 1) + (
                self._pc if table == "pc" else self._read(table)
            )
            steps.jump((steps.load(at, size) << 1) + self._pc)
        elif name.startswith("cb"):
            zero = self._read(self._operands[0]) < 1
            steps.jump(_number(last), zero if name == "cbz" else ~zero)
        else:
            code = _CONDITIONS.index(name[1:]) if name[1:] in _CONDITIONS else None
            steps.jump(
                _number(last), None if code is None else steps.add(Opcode.CONDITION, None, code)
            )

    def _shifted(self, word: Word, kind: str, by: Value) -> tuple[Word, Carry]:
        """Return a shifted word, and the shifter's carry out."""
        carry = self.steps.register(C)
        if kind == "rrx":
            return word >> 1 | carry << 31, lambda: word.bits(0, 1, True)
        if isinstance(by, int):
            if not by:
                return word, None
            value = {
                "lsl": word.__lshift__,
                "lsr": word.__rshift__,
                "asr": word.shift_right_signed,
                "ror": word.rotated,
            }[kind](by)
            return value, lambda: word.bits(32 - by if kind == "lsl" else by - 1, 1, True)
        count = by & 255
        if kind == "ror":
            rotated = word >> (count & 31) | word << (self.steps.word(32) - (count & 31))
            return rotated, lambda: (count < 1).select(carry, rotated.shift_right_signed(31))
        shift = {"lsl": word.__lshift__, "lsr": word.__rshift__, "asr": word.shift_right_signed}[
            kind
        ]
        return shift(count), lambda: (count < 1).select(
            carry, shift(count - 1).bits(31 * (kind == "lsl"), 1, True)
        )

    def _second_operand(self, texts: list[str]) -> tuple[Value, Carry]:
        """Return Arm's flexible second operand, a constant or a shifted register, and its carry."""
        if texts[0].startswith("#"):
            value = _number(texts[0]) & ONES
            byte = value & 255 or value >> 8 & 255
            plain = value < 256 or value in (byte * 0x10001, byte * 0x1000100, byte * 0x1010101)
            return value, None if plain else lambda: ONES * (value >> 31)
        if texts[1:]:
            by = 0 if texts[1] == "rrx" else _number(texts[1])
            return self._shifted(self._read(texts[0]), texts[1][:3], by)
        return (self._pc if texts[0] == "pc" and self._narrow else self._read(texts[0])), None

    def _arithmetic(self, name: str, flags: bool) -> None:
        steps, texts = self.steps, self._operands
        compares, name = name in _COMPARISONS, _COMPARISONS.get(name, name)
        cut = -2 if texts[-1][:3] in _SHIFTS else -1
        first, flagged = texts[cut - 1], dict[int, Value]()
        value: Value
        if name in _SHIFTS:
            by = (
                0
                if name == "rrx"
                else _number(texts[-1])
                if "#" in texts[-1]
                else self._read(texts[-1])
            )
            value, carry = self._shifted(
                self._read(texts[-1] if name == "rrx" else first), name, by
            )
        else:
            second, carry = self._second_operand(texts[cut:])
            if name in ("mov", "mvn"):
                value = second if name == "mov" else ~second
            elif name in _SUMS:
                word = steps.word(self._pc) if first == "pc" and self._narrow else self._read(first)
                (value, flagged), carry = self._sum(name, word, second, flags), None
            else:
                value = _LOGIC.get(name, Word.__mul__)(self._read(first), second)
        if flags:
            value = steps.word(value)
            for row, flag in (
                {N: value, Z: value} | flagged | ({C: carry()} if carry else {})
            ).items():
                steps.set(row, flag, outside_it=self._narrow and not compares)
        if texts[0] == "pc" and self._narrow and not flags:
            steps.jump(steps.word(value))
        elif not compares:
            steps.set(self._row(texts[0]), value)

    def _sum(self, name: str, a: Word, b: Value, flags: bool) -> tuple[Word, dict[int, Value]]:
        """Return a sum or a difference, and with `flags` the values of C and V."""
        if name == "rsb":
            a, b = self.steps.word(b), a
        subtracts, carry = name in ("sub", "sbc", "rsb"), self.steps.register(C)
        chained = name in ("adc", "sbc")
        value = a + (~b if subtracts else b) - carry if chained else a - b if subtracts else a + b
        if not flags:
            return value, {}
        if chained:
            out = carry.select(~(a < value), value < a)
        else:
            out = ~(a < b) if subtracts else value < a
        return value, {C: out, V: (a ^ value) & (a ^ b if subtracts else value ^ b)}

    def _move_vector(self) -> None:
        ((read, written),), last = self._operation.beats, self._operands[-1]
        if last.startswith("#") and self._operation.types == "f32":
            self.steps.set(written[0], int.from_bytes(struct.pack(">f", float(last[1:]))))
        elif len(read) == len(written) and self._operation.types in ("", "f32", "32"):
            for source, target in zip(read, written, strict=True):
                self.steps.set(target, self.steps.register(source))
        else:
            raise UnliftableError

    def _other(self) -> None:
        name, (target, *texts) = self._name, self._operands
        row, value = self._row(target), self._bit_field_result(self._name, target, texts)
        if value is None and len(texts) in (2, 3):
            a, b, c, *_ = *map(self._read, texts), None
            if c and (long := thumb_dsp.long_result(name, (self._read(target), a), b, c)):
                value = long[0]
                self.steps.set(a.row, long[1])
            else:
                value = thumb_dsp.result(name, a, b, c) if a and b else None
        if value is None:
            raise UnliftableError
        self.steps.set(row, value)

    def _bit_field_result(self, name: str, target: str, texts: list[str]) -> Value | None:
        """Return the result of a wide move, or of a bit-field, saturating or extending operation.

        That includes byte reversal and CLZ. For any other instruction, return None.
        """
        aligned, read = self._pc & ~3, self._read
        if name == "movw":
            return _number(texts[0])
        if name == "movt":
            return read(target) & 0xFFFF | _number(texts[0]) << 16
        if name == "adr":
            return aligned + _number(texts[0])
        if name in ("addw", "subw"):
            offset = _number(texts[1]) * (1 if name == "addw" else -1)
            return aligned + offset if texts[0] == "pc" else read(texts[0]) + offset
        if name in ("ubfx", "sbfx", "bfi", "bfc"):
            first, count = map(_number, texts[-2:])
            if first + count > 32:
                raise UnliftableError
            if name.endswith("x"):
                return read(texts[0]).bits(first, count, name == "sbfx")
            mask = (1 << count) - 1 << first
            return read(target) & ~mask | (read(texts[0]) << first & mask if name == "bfi" else 0)
        if found := re.fullmatch(r"([us])sat(16)?", name):
            word = self.steps.word(self._second_operand(texts[1:])[0])
            parts = [word.bits(at, 16, True) for at in (0, 16)] if found[2] else [word]
            return thumb_dsp.packed(
                [thumb_dsp.saturated(p, _number(texts[0]), found[1] == "s") for p in parts]
            )
        if found := re.fullmatch(r"([us])xt(a?)(b16|b|h)", name):
            word = self.steps.word(self._second_operand(texts[len(found[2]) :])[0])
            places, bits = [0, 16] if found[3] == "b16" else [0], 16 if found[3] == "h" else 8
            parts = [word.bits(at, bits, found[1] == "s") for at in places]
            if found[2]:
                parts = [p + (read(texts[0]) >> at) for p, at in zip(parts, places, strict=True)]
            return thumb_dsp.packed(parts) if places[1:] else parts[0]
        if name in ("pkhbt", "pkhtb"):
            kept = self.steps.word(0xFFFF if name == "pkhbt" else 0xFFFF_0000)
            return kept.select(read(texts[0]), self._second_operand(texts[1:])[0])
        if name == "clz":
            return read(texts[0]).apply(Opcode.LEADING_ZEROS)
        if swaps := {"rbit": (1, 2, 4, 8, 16), "rev": (8, 16), "rev16": (8,), "revsh": (8,)}.get(
            name
        ):
            word = reduce(_swapped, swaps, read(texts[0]))
            return word.bits(0, 16, True) if name == "revsh" else word
        return None

    def _transfer(self) -> None:
        operation, steps, name = self._operation, self.steps, self._name
        single = re.fullmatch(r"v?(?:ldr|str)(s?)([bhd]?)", name)
        if not (single or re.fullmatch(r"v?((ldm|stm)(ia|db)?|push|pop)", name)):
            raise UnliftableError
        rows = [row for group in operation.transferred for row in group or [_PC]]
        size = {"b": 1, "h": 2}.get(single[2], 4) if single else 4
        first, after = self._single_addresses() if single else self._block_addresses(4 * len(rows))
        for i, row in enumerate(rows):
            at = first + 4 * i if i else first
            if row == _PC and operation.loads and size == 4:
                steps.jump(steps.load(at, 4), exchanges=True)
            elif row == _PC:
                raise UnliftableError
            elif operation.loads:
                loaded = steps.load(at, size)
                steps.set(row, loaded.bits(0, 8 * size, True) if single and single[1] else loaded)
            else:
                steps.store(at, size, steps.register(row))
        if operation.writes_back:
            if not operation.address:
                raise UnliftableError
            steps.set(operation.address[0], after)

    def _single_addresses(self) -> tuple[Value, Value]:
        """Return the address of a single load or store, and the base's value after write-back."""
        inside, _, post = self._operation.operands.partition("[")[2].partition("]")
        name, *offset = inside.split(", ")
        constant = bool(offset) and offset[0].startswith("#")
        if name == "pc" and (constant or not offset):
            at = (self._pc & ~3) + (_number(offset[0]) if offset else 0)
            return at, at
        base = self._read(name)
        moved = base + self._second_operand(offset)[0] if offset else base
        return moved, base + _number(post) if "#" in post else moved

    def _block_addresses(self, size: int) -> tuple[Value, Value]:
        """Return the lowest address of a multiple load or store, and the base after write-back."""
        base = (
            self.steps.register(SP)
            if self._name.endswith(("push", "pop"))
            else self._read(self._operands[0].rstrip("!"))
        )
        if self._name.endswith(("db", "push")):
            return (lowest := base - size), lowest
        return base, base + size


def _swapped(word: Word, bits: int) -> Word:
    """Return the word with each two neighbouring groups of `bits` bits swapped."""
    mask = ONES // ((1 << bits) + 1)
    return word >> bits & mask | (word & mask) << bits
