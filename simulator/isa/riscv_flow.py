"""Describes how secret bits flow through RISC-V instructions, for taint tracking.

The core has no flags.
"""

import re

from leakbench.simulator.isa.flow import ZERO, Flow, Leak, Move, Op

# The operations that are followed bit by bit.
_EXACT = {
    "add": Op.ADD,
    "sub": Op.SUBTRACT,
    "and": Op.AND,
    "or": Op.OR,
    "xor": Op.XOR,
    "mul": Op.MULTIPLY,
    "sll": Op.SHIFT_LEFT,
    "srl": Op.SHIFT_RIGHT,
    "sra": Op.SHIFT_SIGNED,
}
_BINARY = re.compile(f"({'|'.join(_EXACT)})(i?)(w?)")
# Pseudo-instructions and compressed forms, and the instruction that each stands for.
_ALIASES = {"mv": "addi", "sext.w": "addiw", "not": "xori", "addi4spn": "addi", "addi16sp": "addi"}
# The known instructions whose every result bit is taken to depend on every operand bit.
_MIXES = re.compile(r"li|lui|auipc|nop|unimp|ebreak|fence(\.\w+)?|mulh\w*|f\w+(\.\w+)+")


def flow_of(name: str, operands: str, read: list[int], written: list[int]) -> Flow:
    """Return the taint flow of an instruction.

    `read` and `written` are its registers in the order of the operands, and may hold ZERO.
    """
    flow = Flow(bits=64)
    result = ZERO
    if re.fullmatch(r"f?l[bhwd](u|sp)?", name):
        flow.transfer(Move.LOAD, written, read)
        flow.extends_sign = not name.endswith("u") and name[0] != "f"
        return flow
    if re.fullmatch(r"f?s[bhwd](sp)?", name):
        flow.transfer(Move.STORE, read[:1], read[1:])
    elif test := re.fullmatch(r"[bs](eq|ne|lt|ge|gt|le)(z|i?u?)", name):
        a, b = [*read, flow.constant(int(operands.split()[-1], 0)) if "i" in test[2] else ZERO][:2]
        a, b = (b, a) if test[1] in ("gt", "le") else (a, b)
        result = (
            flow.op(Op.EQUAL, a, b)
            if test[1] in ("eq", "ne")
            else flow.less(a, b, "u" not in test[2])
        )
        if name[0] == "b":
            flow.report(Leak.BRANCH, result)
    elif re.fullmatch(r"j|jr|jalr?|ret", name):
        flow.report(Leak.BRANCH, *read)
    elif binary := _BINARY.fullmatch(_ALIASES.get(name, name.replace("neg", "sub"))):
        result = _binary(flow, name, binary, operands, read)
    elif re.fullmatch(r"(div|rem)u?w?|f(div|sqrt)\..", name):
        flow.report(Leak.LATENCY, *read)
        result = flow.mix(*read)
    elif re.fullmatch(r"fmv\.(d|x\.d|d\.x)", name):
        result = read[0]
    else:
        flow.understood = bool(_MIXES.fullmatch(name))
        result = flow.mix(*read)
    if name.startswith("mul"):
        flow.variable["variable-multiply"] = read
    elif re.match(r"f(n?m)?(add|sub)|fmul|fcvt", name):
        flow.variable["variable-float"] = read
    for slot in written:
        flow.write(slot, result)
    return flow


def _binary(flow: Flow, name: str, parts: re.Match[str], operands: str, read: list[int]) -> int:
    """Add the steps of an operation in _EXACT, and return the slot of its result."""
    op, bits = _EXACT[parts[1]], 32 if parts[3] else 64
    if parts[2]:
        implied = {"mv": 0, "sext.w": 0, "not": -1}.get(name)
        a, b = read[0], flow.constant(int(operands.split()[-1], 0) if implied is None else implied)
    else:
        a, b = [ZERO, *read][-2:]
    if op >= Op.SHIFT_LEFT:
        b = flow.with_constant(Op.AND, b, bits - 1)
        if not parts[2]:
            flow.variable["variable-shift"] = [b]
    result = flow.op(op, a, b, bits)
    return flow.extract(result, 0, 32, signed=True) if bits == 32 else result
