"""Describes how secret bits flow through Arm instructions, for taint tracking.

Moves, logic, shifts and sums are followed bit by bit. For any other instruction, each result
depends on every operand, or only on those in the same word if it works lane by lane.
"""

import re

from leakbench.simulator.isa.arm_syntax import LR, Operation
from leakbench.simulator.isa.flow import (
    FLOAT_FLAGS,
    GE,
    GREATER,
    HIGHER,
    LESS,
    STICKY_FLAGS,
    TARGET,
    ZERO,
    C,
    Flow,
    Leak,
    Move,
    N,
    Op,
    V,
    Z,
)
from leakbench.simulator.isa.instruction import Rule, Timing

# The flags that each pair of conditions tests.
CONDITIONS = [[Z], [C], [N], [V], [HIGHER], [LESS], [GREATER], []]
# Conditions that combine flags have slots of their own, which a comparison can set more exactly.
_COMBINED = {HIGHER: (C, Z), LESS: (N, V), GREATER: (Z, N, V)}
_STATUS = [N, Z, C, V, GE, STICKY_FLAGS]

_SHIFTS = {"lsl": Op.SHIFT_LEFT, "lsr": Op.SHIFT_RIGHT, "asr": Op.SHIFT_SIGNED, "ror": Op.ROTATE}
_LOGIC = {
    "and": Op.AND,
    "tst": Op.AND,
    "bic": Op.AND,
    "orr": Op.OR,
    "orn": Op.OR,
    "eor": Op.XOR,
    "teq": Op.XOR,
}
_SUMS = {"add": Op.ADD, "cmn": Op.ADD, "sub": Op.SUBTRACT, "cmp": Op.SUBTRACT, "rsb": Op.SUBTRACT}
_COMPARES = ("cmp", "cmn", "tst", "teq")
_WITH_CARRY = ("adc", "sbc", "rsc")
_DATA = re.compile(
    f"({'|'.join([*_SHIFTS, *_LOGIC, *_SUMS, *_WITH_CARRY])}|mov|mvn|rrx|mul|ml[as])([sw]?)"
)
_SETS_GE = re.compile(r"[us]((add|sub)(8|16)|asx|sax)")
# The known instructions whose every result bit is taken to depend on every operand bit.
_MIXES = re.compile(
    r"adr|clz|rbit|revsh|sel|[us]div|[us]m\w+|[us]sat(16)?|qd?(add|sub)|usada?8|[us]xta?b16"
    r"|(u?[qh]|sh|[us])((add|sub)(8|16)|asx|sax)|v\w+"
)
_SATURATES = re.compile(r"q|[us]sat|sm[lu]a|smlsd|vq")
_MULTIPLIES = re.compile(r"mul|ml[as]|umaal|[us]m(u[lsa]|l[as]|m)|v(qr?d)?(mul|ml[as])")
_FLOAT_ARITHMETIC = re.compile(r"v(p?add|sub|abd|n?mul|n?ml[as]|fn?m[as]|div|r?sqrt|rec|cvt)")
# These move no data. The last three end the call.
_NO_EFFECT = re.compile(r"nop|dmb|dsb|isb|clrex|cpsi[de]|trap|udf|bkpt")
_BY_LANE = re.compile(
    r"v(q|r?h)?(add|sub)|v(q?r?shl|r?shr|r?sra|s[lr]i|mul|ml[as]|qr?dmulh|m(in|ax)|neg|abs|c(eq|[gl][et])|bsl|bi[tf]|mvn|tst|cnt)"
)


def flow_of(operation: Operation, timing: Timing, narrow: bool, tested: list[int]) -> Flow:
    """Return the taint flow of an instruction.

    `narrow` says that its encoding has 16 bits. `tested` lists the flags that it tests, if it is a
    conditional branch.
    """
    flow, name = Flow(), operation.name
    if operation.transfers:
        _transfer(flow, operation)
    elif name.startswith("cb"):
        flow.report(Leak.BRANCH, flow.op(Op.EQUAL, operation.beats[0][0][0], ZERO))
    elif operation.jumps:
        # An instruction that writes the PC may also read the carry flag.
        carry = [C] if name[:3] in (*_WITH_CARRY, "rrx") or "rrx" in operation.operands else []
        flow.report(Leak.BRANCH, *operation.beats[0][0], *tested, *carry)
        if operation.calls:
            flow.write(LR, ZERO)
    elif name.startswith(("pld", "pli")):
        flow.report(Leak.ADDRESS, *operation.beats[0][0])
    elif name in ("mrs", "msr", "vmrs", "vmsr", "vcmp", "vcmpe"):
        _status_register(flow, operation)
    elif data := _DATA.fullmatch(name):
        _data_processing(flow, operation, data[1], data[2] == "s" or data[1] in _COMPARES)
        flow.flags_outside_it = narrow and data[1] not in _COMPARES
    elif not (_bit_field(flow, operation) or _by_word(flow, operation)):
        _mix(flow, operation)

    for slot, flags in _COMBINED.items():
        if slot not in flow.written and flow.written.keys() & flags:
            flow.write(slot, flow.mix(*(flow.written.get(flag, flag) for flag in flags)))
    if timing.operands.rule != Rule.FIXED:
        flow.report(Leak.LATENCY, *timing.operands.registers)
    elif timing.ends_early:
        flow.report(Leak.LATENCY, *operation.beats[0][0])
    elif timing.cycles + timing.delay > 1 and not timing.selects:
        # It is quicker when its condition fails, so a secret condition leaks.
        flow.report(Leak.LATENCY)
    _note_variable_time(flow, operation)
    return flow


def _note_variable_time(flow: Flow, operation: Operation) -> None:
    """Note the operands that `--assume` can make variable-time. Integer shifts note their own."""
    name, groups = operation.name, operation.groups
    if "f" in operation.types and _FLOAT_ARITHMETIC.match(name):
        flow.variable["variable-float"] = operation.beats[0][0]
    elif _MULTIPLIES.match(name):
        adds_last = len(groups) == 4 and len(operation.results) == 1
        factors = groups[1:3] if adds_last else groups[-2:]
        flow.variable["variable-multiply"] = [word for group in factors for word in group]
    elif re.fullmatch(r"vq?r?shl", name) and "#" not in operation.operands:
        flow.variable["variable-shift"] = groups[-1]


def _transfer(flow: Flow, operation: Operation) -> None:
    """Add the flow of a load or a store."""
    name, loads = operation.name, operation.loads
    if operation.jumps:
        flow.if_conditional = Leak.BRANCH
    words = [
        word for group in operation.transferred for word in group or [TARGET if loads else ZERO]
    ]
    flow.transfer(Move.LOAD if loads else Move.STORE, words, operation.address)
    flow.understood = not name.startswith("strex")
    flow.extends_sign = name.startswith("ldrs")
    flow.merges = loads and operation.merges
    flow.interleaves = operation.interleaves
    if operation.writes_back and len(operation.address) > 1:
        flow.write(
            operation.address[0],
            flow.op(Op.ADD, operation.address[0], flow.mix(*operation.address[1:])),
        )


def _status_register(flow: Flow, operation: Operation) -> None:
    """Add the flow of an instruction that reads or writes a status register."""
    name, text, (read, written) = operation.name, operation.operands.lower(), operation.beats[0]
    if name.startswith("vcmp"):
        flow.write(FLOAT_FLAGS, flow.mix(*read))
        flow.write(STICKY_FLAGS, flow.mix(*read, STICKY_FLAGS))
    elif name == "vmrs" and text == "apsr_nzcv, fpscr":
        for flag in (N, Z, C, V):
            flow.write(flag, FLOAT_FLAGS)
    elif name == "vmrs" and text.endswith("fpscr"):
        flow.write(written[0], flow.mix(FLOAT_FLAGS, STICKY_FLAGS))
    elif name == "mrs" and text.endswith("psr"):
        flow.write(written[0], flow.mix(*_STATUS))
    elif name == "msr" and text.startswith("apsr"):
        which = text.partition(",")[0].partition("_")[2] or "nzcvq"
        for flag in ([N, Z, C, V] if "n" in which else []) + ([GE] if "g" in which else []):
            flow.write(flag, flow.mix(*read))
        flow.write(STICKY_FLAGS, flow.mix(*read, STICKY_FLAGS))
    else:
        flow.understood = False


class _Operands:
    """Parses the operands of an integer instruction into slots, with any shift applied."""

    def __init__(self, flow: Flow, operation: Operation) -> None:
        self._flow, self._registers = flow, iter(operation.groups)
        self.carry: int | None = None  # the slot of the shifter's carry out
        self.numbers: list[int] = []
        self.slots: list[int] = []
        for text in operation.operands.split(", "):
            kind, _, amount = text.partition(" ")
            if kind in (*_SHIFTS, "rrx"):
                self.slots[-1] = self.shift(
                    kind, self.slots[-1], self._slot(amount or "#1"), amount[:1] != "#"
                )
            else:
                self.slots.append(self._slot(text))

    def _slot(self, text: str) -> int:
        if text.startswith("#"):
            self.numbers.append(int(text[1:], 0))
            return self._flow.constant(self.numbers[-1])
        return next(iter(next(self._registers)), ZERO)

    def shift(self, kind: str, value: int, amount: int, by_register: bool) -> int:
        """Return the slot of a shifted value, and set `carry` to that of the bit shifted out."""
        flow = self._flow
        if kind == "rrx":
            self.carry = flow.extract(value, 0, 1)
            return flow.blend(1 << 31, flow.mix(C), flow.with_constant(Op.SHIFT_RIGHT, value, 1))
        if by_register:
            amount = flow.with_constant(Op.AND, amount, 0xFF)
            flow.variable["variable-shift"] = [amount]
            self.carry = flow.mix(value, amount, C)
        elif places := self.numbers[-1]:
            self.carry = flow.extract(value, 32 - places if kind == "lsl" else places - 1, 1)
        return flow.op(_SHIFTS[kind], value, amount)


def _data_processing(flow: Flow, operation: Operation, name: str, sets_flags: bool) -> None:
    """Add the flow of a data-processing instruction: a move, shift, logic, sum or product."""
    operands = _Operands(flow, operation)
    slots, overflow = operands.slots, None
    a, b = slots[-2:]
    is_exact = not re.search(r"pc|#\w+, #", operation.operands)
    if not is_exact:
        # The value of the PC, or of a constant that is written with its rotation, is not known
        # here.
        carry_in = [C] if name in _WITH_CARRY else []
        result = operands.carry = flow.mix(*operation.beats[0][0], *carry_in)
        overflow = result if name in (*_SUMS, *_WITH_CARRY) else None
    elif name in ("mov", "mvn"):
        result = b if name == "mov" else flow.invert(b)
    elif name == "rrx":
        result = operands.shift(name, b, ZERO, False)
    elif name in _SHIFTS:
        result = operands.shift(name, a, b, "#" not in operation.operands)
    elif name in _LOGIC:
        negates = name in ("bic", "orn")
        result = (
            ZERO
            if negates and a == b and name == "bic"
            else flow.op(_LOGIC[name], a, flow.invert(b) if negates else b)
        )
    elif name in _SUMS:
        result = flow.op(_SUMS[name], *((b, a) if name == "rsb" else (a, b)))
        operands.carry = overflow = ZERO if result == ZERO else flow.mix(a, b)
    elif name in _WITH_CARRY:
        result = operands.carry = overflow = flow.mix(
            C, *([] if a == b and name != "adc" else [a, b])
        )
    elif name == "mul":
        result = flow.op(Op.MULTIPLY, a, b)
    else:
        result = flow.op(
            Op.ADD if name == "mla" else Op.SUBTRACT, b, flow.op(Op.MULTIPLY, slots[1], a)
        )
    if name not in _COMPARES:
        flow.write(slots[0], result)
    if sets_flags:
        flags = {
            N: flow.extract(result, 31, 1),
            Z: flow.mix(result),
            C: operands.carry,
            V: overflow,
        }
        if name in ("cmp", "sub") and is_exact and result != ZERO:
            flags |= {Z: flow.op(Op.EQUAL, a, b), C: flow.less(a, b), HIGHER: flow.less(b, a)}
            flags |= {LESS: flow.less(a, b, signed=True), GREATER: flow.less(b, a, signed=True)}
        for flag, source in flags.items():
            if source is not None:
                flow.write(flag, source)


def _bit_field(flow: Flow, operation: Operation) -> bool:
    """Add the flow of an instruction that moves a bit field. Return whether this is one."""
    name = operation.name
    if not re.fullmatch(r"[us]xta?[bh]|[us]bfx|bf[ic]|movt|pkh(bt|tb)|rev(16)?", name):
        return False
    operands = _Operands(flow, operation)
    (to, *sources), numbers = operands.slots, operands.numbers
    if "xt" in name:
        part = flow.extract(sources[-1], 0, 8 if name[-1] == "b" else 16, name[0] == "s")
        result = flow.op(Op.ADD, sources[0], part) if "xta" in name else part
    elif name.endswith("bfx"):
        result = flow.extract(sources[0], numbers[0], numbers[1], name[0] == "s")
    elif name in ("bfi", "bfc", "movt"):
        lowest, width = (16, 16) if name == "movt" else numbers
        moved = ZERO if name == "bfc" else flow.with_constant(Op.SHIFT_LEFT, sources[0], lowest)
        result = flow.blend((2**width - 1) << lowest, moved, to)
    elif name.startswith("pkh"):
        result = flow.blend(0xFFFF if name == "pkhbt" else 0xFFFF0000, *sources)
    else:
        right, left = (flow.with_constant(Op.ROTATE, sources[0], by) for by in (8, 24))
        result = flow.blend(0xFF00FF00 if name == "rev" else 0x00FF00FF, right, left)
    flow.write(to, result)
    return True


def _by_word(flow: Flow, operation: Operation) -> bool:
    """Add the flow of a vector move or operation that works word by word.

    Return whether this instruction is one.
    """
    name, (read, written) = operation.name, operation.beats[0]
    if name == "vswp" or (
        name == "vmov" and len(read) == len(written) and operation.element_bits >= 32
    ):
        for to, source in zip(
            written, read[len(read) // 2 :] + read if name == "vswp" else read, strict=False
        ):
            flow.write(to, source)
        return True
    if not written or len(read) % len(written) or "[" in operation.operands:
        return False
    columns = [read[i :: len(written)] for i in range(len(written))]
    if name[1:] in ("and", "orr", "eor", "bic") and len(columns[0]) == 2:
        for to, (a, b) in zip(written, columns, strict=True):
            flow.write(to, flow.op(_LOGIC[name[1:]], a, flow.invert(b) if name == "vbic" else b))
        return True
    is_float = operation.types.startswith("f") or name.startswith("vq")
    if not _BY_LANE.fullmatch(name) or operation.element_bits > 32 or is_float:
        return False
    for to, column in zip(written, columns, strict=True):
        flow.write(to, ZERO if name == "vsub" and len(set(column)) == 1 else flow.mix(*column))
    return True


def _mix(flow: Flow, operation: Operation) -> None:
    """Add the conservative flow, in which every bit of each result depends on every operand."""
    name, (read, written) = operation.name, operation.beats[0]
    flow.understood = bool(_MIXES.fullmatch(name) or _NO_EFFECT.fullmatch(name))
    mixed = flow.mix(*read, *([GE] if name == "sel" else []))
    sets_flags = re.fullmatch(r"[us]m(ull|lal)s", name)
    flags = ([GE] if _SETS_GE.fullmatch(name) else []) + ([N, Z] if sets_flags else [])
    for slot in written + flags:
        flow.write(slot, mixed)
    if _SATURATES.match(name) or "f" in operation.types:
        flow.write(STICKY_FLAGS, flow.mix(mixed, STICKY_FLAGS))
