"""Lifts the Thumb and A32 instructions that compute on general registers, and their branches."""

import re

from leakbench.simulator.isa import arm_flags, elements
from leakbench.simulator.isa.arm import dsp
from leakbench.simulator.isa.arm.operands import SHIFTS, Operands, number
from leakbench.simulator.isa.arm.syntax import LR
from leakbench.simulator.isa.arm_flags import Flags
from leakbench.simulator.isa.double_word import DoubleWord
from leakbench.simulator.isa.effect import C, Op
from leakbench.simulator.isa.steps import UnliftableError, Value, Word

_COMPARISONS = {"cmp": "sub", "cmn": "add", "tst": "and", "teq": "eor"}
_SUMS = "add", "adc", "sub", "sbc", "rsb", "rsc"
_DATA = *_SUMS, *SHIFTS, "and", "orr", "eor", "bic", "orn", "mov", "mvn", "mul"
_PRODUCTS_WITH_FLAGS = "mlas", "umulls", "smulls", "umlals", "smlals"
_SWAPS = {"rbit": (1, 2, 4, 8, 16), "rev": (8, 16), "rev16": (8,), "revsh": (8,)}


def lift_branch(given: Operands, condition: str) -> None:
    """Lift a branch. `condition` is that of a conditional B, which the branch tests itself."""
    name, steps, last, thumb = (
        given.operation.name,
        given.steps,
        given.texts[-1],
        given.fetched.thumb,
    )
    if given.operation.calls:
        steps[LR] = given.fetched.address + given.size | thumb
    if name in ("tbb", "tbh"):
        table, index, *_ = given.operation.operands.strip("[]").split(", ")
        size = 1 + (name == "tbh")
        at = (given.read(index) << size - 1) + (given.pc if table == "pc" else given.read(table))
        steps.jump((steps.load(at, size) << 1) + (given.pc | 1))
    elif not last.startswith("#"):
        steps.jump(given.read(last))
    elif name.startswith("cb"):
        zero = given.read(given.texts[0]).equal(0)
        steps.jump(number(last) | 1, zero if name == "cbz" else ~zero)
    else:
        steps.jump(number(last) | (thumb ^ (name == "blx")), arm_flags.holds(steps, condition))


def lift_integer(given: Operands) -> None:
    """Lift an instruction that is no branch, load or store, or raise UnliftableError."""
    name, steps, (target, *texts) = given.operation.name, given.steps, given.texts
    if name in _COMPARISONS or name in _DATA or (name[:-1] in _DATA and name[-1] == "s"):
        return _data_processing(given, name if name in (*_DATA, *_COMPARISONS) else name[:-1])
    if (value := _bit_field(given, name, target, texts)) is not None:
        steps[given.slot(target)] = value
        return None
    if len(texts) not in (2, 3):
        raise UnliftableError
    sets_flags = name in _PRODUCTS_WITH_FLAGS
    name = name[:-1] if sets_flags else name
    old, a, b, c, *_ = *(steps[given.slot(text)] for text in given.texts), steps.word(0)
    result = dsp.long_result(name, DoubleWord(old, a), b, c) or dsp.result(name, a, b, c)
    for text, part in zip(given.texts, result.parts, strict=False):
        given.write(text, part)
    if sets_flags:
        n, z = result.parts[-1].sign, result.equal(0).parts[0]
        arm_flags.set_flags(steps, arm_flags.flags_from(n, z))
    return None


def _data_processing(given: Operands, name: str) -> None:
    texts, compares = given.texts, name in _COMPARISONS
    # In an IT block, a 16-bit instruction that is no comparison leaves the flags alone.
    silenced = given.size == 2 and given.fetched.it != 0
    sets_flags = compares or (name != given.operation.name and not silenced)
    name, flags = _COMPARISONS.get(name, name), None
    if name in SHIFTS:
        source, amount = (texts[-1], "") if name == "rrx" else texts[-2:]
        value, carry = given.shifted(given.read(source), name, amount)
    else:
        cut = -2 if texts[-1][:3] in SHIFTS or texts[-2].startswith("#") else -1
        value, carry = given.flexible(texts[cut:])
        if name in _SUMS:
            value, flags = _sum(name, given.read(texts[cut - 1]), value, sets_flags)
        elif name in ("mov", "mvn"):
            value = elements.result(name, False, value)
        else:
            value = elements.result(name, False, given.read(texts[cut - 1]), value)
    if sets_flags:
        if texts[0] == "pc" and not compares:  # that returns from an exception
            raise UnliftableError
        arm_flags.set_flags(given.steps, flags or arm_flags.of_result(value, carry))
    if compares:
        given.steps.tap("compared", value)
    else:
        given.write(texts[0], value)


def _sum(name: str, a: Word, b: Word, with_flags: bool) -> tuple[Word, Flags | None]:
    """Return a sum or a difference, and its flags if they are wanted."""
    a, b = (b, a) if name in ("rsb", "rsc") else (a, b)
    carry = a.steps[C] if name.endswith("c") else None
    if name in ("add", "adc"):
        value, flags_of = a + b - carry if carry else a + b, arm_flags.of_sum
    else:
        value, flags_of = a - b + ~carry if carry else a - b, arm_flags.of_difference
    return value, flags_of(a, b, value, carry) if with_flags else None


def _bit_field(given: Operands, name: str, target: str, texts: list[str]) -> Value | None:
    """Return the result of a wide move, or of a bit-field, saturating or extending operation.

    That includes byte reversal and CLZ. For any other instruction, return None.
    """
    aligned, read = given.pc & ~3, given.read
    if name == "movw":
        return number(texts[0])
    if name == "movt":
        return read(target) & 0xFFFF | number(texts[0]) << 16
    if name == "adr":
        return aligned + number(texts[0])
    if name in ("addw", "subw"):
        offset = number(texts[1]) * (1 if name == "addw" else -1)
        return aligned + offset if texts[0] == "pc" else read(texts[0]) + offset
    if name in ("ubfx", "sbfx", "bfi", "bfc"):
        first, count = map(number, texts[-2:])
        if not 0 < count <= 32 - first:
            raise UnliftableError
        if name.endswith("x"):
            return read(texts[0]).field(first, count, name == "sbfx")
        if given.fetched.code[2] & 31 != first + count - 1:  # Capstone hides a negative width
            raise UnliftableError
        inserted = read(texts[0]) if name == "bfi" else given.steps.word(0)
        return read(target).with_field(first, count, inserted)
    if found := re.fullmatch(r"([us])sat(16)?", name):
        word = given.flexible(texts[1:])[0].view(16 if found[2] else 32)
        return elements.saturated(word, number(texts[0]), True, found[1] == "s")
    if found := re.fullmatch(r"([us])xt(a?)(b16|b|h)", name):
        word = given.flexible(texts[len(found[2]) :])[0].view(16 if found[3] == "b16" else 32)
        part = word.field(0, 16 if found[3] == "h" else 8, found[1] == "s")
        return part + read(texts[0]) if found[2] else part
    if name in ("pkhbt", "pkhtb"):
        kept = 0xFFFF if name == "pkhbt" else 0xFFFF_0000
        return read(texts[0]) & kept | given.flexible(texts[1:])[0] & ~kept
    if name == "clz":
        return read(texts[0]).apply(Op.LEADING_ZEROS)
    if name in _SWAPS:
        word = read(texts[0]).swapped(*_SWAPS[name])
        return word.field(0, 16, True) if name == "revsh" else word
    return None
