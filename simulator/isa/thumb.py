"""What a Thumb instruction does, as steps of the lock-step engine. It works from the same text as
the decoder, whose beats it keeps. What it does not know, it declines."""

import re
import struct
from collections.abc import Callable
from functools import reduce

from leakbench.simulator.isa import thumb_dsp
from leakbench.simulator.isa.arm_syntax import LR, SP, Operation
from leakbench.simulator.isa.instruction import Instruction
from leakbench.simulator.isa.lifting import (
    ONES,
    Act,
    C,
    Lifted,
    N,
    Steps,
    UnliftableError,
    V,
    Value,
    Word,
    Z,
)

_CONDITIONS = ["eq", "ne", "hs", "lo", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le"]
_PC = -1  # it has no row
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
_FLAGGED = *_LOGIC, *_SUMS, *_SHIFTS, "mov", "mvn", "mul"

Carry = Callable[[], Value] | None  # None leaves the flag as it is


def lift(instruction: Instruction, code: bytes, address: int) -> Lifted:
    if instruction.conditional:
        return Lifted(it=code[0], beats=instruction.beats) if code[0] < 0xE0 else Lifted()
    mnemonic, _, operands = instruction.text.partition(" ")
    name, _, types = mnemonic.partition(".")
    lifter = _Lifter(Operation(name, types, operands), address, instruction.size)
    try:
        if instruction.beats:
            lifter.run()
    except UnliftableError:
        return Lifted()
    return Lifted(instruction.size, instruction.alignment, 0, instruction.beats, lifter.steps.whole)


def _number(text: str) -> int:
    return int(text.rpartition("#")[2], 0)


class _Lifter:
    def __init__(self, operation: Operation, address: int, size: int) -> None:
        self.steps, self._operation, self._name = Steps(), operation, operation.name
        self._pc, self._next, self._narrow = address + 4, address + size, size == 2
        self._operands = [part.strip() for part in operation.operands.split(",")]

    def run(self) -> None:
        name = self._name
        base = name.removesuffix("s") if name[:-1] in _FLAGGED else name
        if self._operation.transfers:
            self._transfer()
        elif re.fullmatch(f"b({'|'.join(_CONDITIONS)})?|bl|bl?x|cbn?z|tb[bh]", name):
            self._branch()
        elif base in (*_FLAGGED, *_COMPARISONS):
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
                _number(last), None if code is None else steps.add(Act.CONDITION, None, code)
            )

    def _shifted(self, word: Word, kind: str, by: Value) -> tuple[Word, Carry]:
        carry = self.steps.register(C)
        if kind == "rrx":
            return word >> 1 | carry << 31, lambda: word.bits(0, 1, True)
        if isinstance(by, int):
            if not by:
                return word, None
            value = {
                "lsl": word.__lshift__,
                "lsr": word.__rshift__,
                "asr": word.right_signed,
                "ror": word.rotated,
            }[kind](by)
            return value, lambda: word.bits(32 - by if kind == "lsl" else by - 1, 1, True)
        count = by & 255
        if kind == "ror":
            rotated = word >> (count & 31) | word << (self.steps.word(32) - (count & 31))
            return rotated, lambda: (count < 1).choose(carry, rotated.right_signed(31))
        shift = {"lsl": word.__lshift__, "lsr": word.__rshift__, "asr": word.right_signed}[kind]
        return shift(count), lambda: (count < 1).choose(
            carry, shift(count - 1).bits(31 * (kind == "lsl"), 1, True)
        )

    def _flexible(self, texts: list[str]) -> tuple[Value, Carry]:
        """Return a last operand, which is a constant or a register that may be shifted."""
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
            second, carry = self._flexible(texts[cut:])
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
        if name == "rsb":
            a, b = self.steps.word(b), a
        subtracts, carry = name in ("sub", "sbc", "rsb"), self.steps.register(C)
        chained = name in ("adc", "sbc")
        value = a + (~b if subtracts else b) - carry if chained else a - b if subtracts else a + b
        if not flags:
            return value, {}
        if chained:
            out = carry.choose(~(a < value), value < a)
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
        row, value = self._row(target), self._on_fields(self._name, target, texts)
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

    def _on_fields(self, name: str, target: str, texts: list[str]) -> Value | None:
        """Return the result of an instruction that has constants, or moves bits about."""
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
            word = self.steps.word(self._flexible(texts[1:])[0])
            parts = [word.bits(at, 16, True) for at in (0, 16)] if found[2] else [word]
            return thumb_dsp.joined(
                [thumb_dsp.saturated(p, _number(texts[0]), found[1] == "s") for p in parts]
            )
        if found := re.fullmatch(r"([us])xt(a?)(b16|b|h)", name):
            word = self.steps.word(self._flexible(texts[len(found[2]) :])[0])
            places, bits = [0, 16] if found[3] == "b16" else [0], 16 if found[3] == "h" else 8
            parts = [word.bits(at, bits, found[1] == "s") for at in places]
            if found[2]:
                parts = [p + (read(texts[0]) >> at) for p, at in zip(parts, places, strict=True)]
            return thumb_dsp.joined(parts) if places[1:] else parts[0]
        if name in ("pkhbt", "pkhtb"):
            kept = self.steps.word(0xFFFF if name == "pkhbt" else 0xFFFF_0000)
            return kept.choose(read(texts[0]), self._flexible(texts[1:])[0])
        if name == "clz":
            return read(texts[0]).apply(Act.LEADING_ZEROS)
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
        rows = [row for group in operation.moved for row in group or [_PC]]
        size = {"b": 1, "h": 2}.get(single[2], 4) if single else 4
        first, after = self._addresses() if single else self._block(4 * len(rows))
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

    def _addresses(self) -> tuple[Value, Value]:
        """Return a single transfer's address, and what its base becomes."""
        inside, _, post = self._operation.operands.partition("[")[2].partition("]")
        name, *offset = inside.split(", ")
        constant = bool(offset) and offset[0].startswith("#")
        if name == "pc" and (constant or not offset):
            at = (self._pc & ~3) + (_number(offset[0]) if offset else 0)
            return at, at
        base = self._read(name)
        moved = base + self._flexible(offset)[0] if offset else base
        return moved, base + _number(post) if "#" in post else moved

    def _block(self, size: int) -> tuple[Value, Value]:
        base = (
            self.steps.register(SP)
            if self._name.endswith(("push", "pop"))
            else self._read(self._operands[0].rstrip("!"))
        )
        if self._name.endswith(("db", "push")):
            return (lowest := base - size), lowest
        return base, base + size


def _swapped(word: Word, bits: int) -> Word:
    """Swap each two neighbouring runs of `bits`."""
    mask = ONES // ((1 << bits) + 1)
    return word >> bits & mask | (word & mask) << bits
