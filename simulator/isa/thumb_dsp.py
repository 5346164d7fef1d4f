"""Lifts Thumb's multiplications, saturation and packed arithmetic for the lock-step engine.

The sticky flag Q is not kept: only MRS reads it, and the engine declines that.
"""

import re
from collections.abc import Sequence
from functools import reduce
from operator import add, or_

from leakbench.simulator.isa.lifting import GE, ONES, Opcode, Steps, Word

Long = tuple[Word, Word]  # low, high


def _add_long(a: Long, b: Long) -> Long:
    low = a[0] + b[0]
    return low, a[1] + b[1] - (low < b[0])


def _sign_extended(word: Word) -> Long:
    return word, word.shift_right_signed(31)


def _product(a: Word, b: Word, signed: bool) -> Long:
    return a * b, a.apply(Opcode.MULTIPLY_HIGH_SIGNED if signed else Opcode.MULTIPLY_HIGH, b)


def _half(word: Word, which: str) -> Word:
    """Return the top ("t") or the bottom ("b") half of a word, sign-extended."""
    return word.bits(16 * (which == "t"), 16, signed=True)


def saturated(word: Word, bits: int, signed: bool) -> Word:
    """Return `word`, which is always taken as signed, clamped to a signed or unsigned range."""
    low, high = (-(1 << bits - 1), (1 << bits - 1) - 1) if signed else (0, (1 << bits) - 1)
    return word.less_signed(low).select(low, word.less_signed(high).select(word, high))


def _saturated_sum(a: Word, b: Word, subtracts: bool) -> Word:
    result = a - b if subtracts else a + b
    overflows = ((a ^ result) & (a ^ b if subtracts else b ^ result)).shift_right_signed(31)
    return overflows.select(a.shift_right_signed(31) ^ ONES >> 1, result)


def packed(parts: Sequence[Word]) -> Word:
    """Return the low bits of each part packed into one word, the first part lowest."""
    bits = 32 // len(parts)
    return reduce(or_, ((part & (1 << bits) - 1) << bits * i for i, part in enumerate(parts)))


def _parallel_sum(steps: Steps, prefix: str, kind: str, a: Word, b: Word) -> Word:
    """Return the result of a parallel addition or subtraction, such as UADD8 or QSAX."""
    bits, signed = 8 if kind.endswith("8") else 16, prefix[0] != "u"
    if kind in ("asx", "sax"):
        b, adds = b.rotated(16), [kind == "sax", kind == "asx"]
    else:
        adds = [kind.startswith("add")] * (32 // bits)
    parts = []
    for i, plus in enumerate(adds):
        x, y = (word.bits(i * bits, bits, signed) for word in (a, b))
        parts.append(x + y if plus else x - y)
    if prefix in ("s", "u"):
        least = (1 << bits if plus and not signed else 0 for plus in adds)
        steps.set(GE, ~packed([part.less_signed(n) for part, n in zip(parts, least, strict=True)]))
        return packed(parts)
    return packed([part >> 1 if "h" in prefix else saturated(part, bits, signed) for part in parts])


def long_result(name: str, sum_: Long, a: Word, b: Word) -> Long | None:
    """Return both words of a 64-bit multiplication, or None for another instruction.

    `sum_` is what the two destination registers held before.
    """
    if name in ("umull", "smull", "umlal", "smlal"):
        product = _product(a, b, name[0] == "s")
        return product if name.endswith("ull") else _add_long(product, sum_)
    if name == "umaal":
        zero = a.steps.word(0)
        return _add_long(_add_long(_product(a, b, False), (sum_[0], zero)), (sum_[1], zero))
    if found := re.fullmatch(r"smlal([bt])([bt])", name):
        return _add_long(_sign_extended(_half(a, found[1]) * _half(b, found[2])), sum_)
    if found := re.fullmatch(r"sml([as])ld(x?)", name):
        low, high = _dual_products(a, b, bool(found[2]))
        second = high if found[1] == "a" else a.steps.word(0) - high
        return _add_long(_add_long(_sign_extended(low), _sign_extended(second)), sum_)
    return None


def _dual_products(a: Word, b: Word, crossed: bool) -> Long:
    """Return the two products of halves that SMUAD and its relatives combine."""
    return _half(a, "b") * _half(b, "bt"[crossed]), _half(a, "t") * _half(b, "tb"[crossed])


def result(name: str, a: Word, b: Word, c: Word | None) -> Word | None:
    """Return the result of an instruction on two registers, and perhaps a third that is added."""
    steps, addend = a.steps, c or 0
    if name in ("mla", "mls") and c:
        return c + a * b if name == "mla" else c - a * b
    if name in ("udiv", "sdiv"):
        return a.apply(Opcode.DIVIDE if name == "udiv" else Opcode.DIVIDE_SIGNED, b)
    if found := re.fullmatch(r"sm(?:ul|la)([btw])([bt])", name):
        if found[1] != "w":
            return _half(a, found[1]) * _half(b, found[2]) + addend
        low, high = _product(a, _half(b, found[2]), True)
        return (low >> 16 | high << 16) + addend
    if found := re.fullmatch(r"sm[ul]([as])d(x?)", name):
        low, high = _dual_products(a, b, bool(found[2]))
        return (low + high if found[1] == "a" else low - high) + addend
    if found := re.fullmatch(r"smm(ul|la|ls)(r?)", name):
        low, high = _product(a, b, True)
        if found[1] == "ls":
            low, high = steps.word(0) - low, ~high - (low < 1)
        return high + addend + (low >> 31 if found[2] else 0)
    if found := re.fullmatch(r"q(d?)(add|sub)", name):
        return _saturated_sum(a, _saturated_sum(b, b, False) if found[1] else b, found[2] == "sub")
    if found := re.fullmatch(r"(s|u|q|uq|sh|uh)((?:add|sub)(?:8|16)|asx|sax)", name):
        return _parallel_sum(steps, found[1], found[2], a, b)
    if name in ("usad8", "usada8"):
        gaps = (a.bits(at, 8) - b.bits(at, 8) for at in range(0, 32, 8))
        total: Word = reduce(
            add, (gap.less_signed(0).select(steps.word(0) - gap, gap) for gap in gaps)
        )
        return total + addend
    return steps.register(GE).select(a, b) if name == "sel" else None
