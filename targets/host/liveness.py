"""Disassembles host code to see whether it reads a register argument, and how wide a load is."""

import platform
import re
from dataclasses import dataclass
from typing import Any

import capstone

from leakbench.targets.manifests.arguments import Argument
from leakbench.targets.toolchain.build import Build

_LONGEST_INSTRUCTION = 15


@dataclass(frozen=True)
class _Convention:
    """Describes a calling convention's argument registers, each as a regex of its names.

    `whole` matches the names through which a write replaces the whole register.
    """

    arch: int
    mode: int
    integers: list[str]
    floats: list[str]
    whole: str


_CONVENTIONS = {
    "x86_64": _Convention(
        capstone.CS_ARCH_X86,
        capstone.CS_MODE_64,
        ["[re]?dil?", "[re]?sil?", "[re]?dx|d[lh]", "[re]?cx|c[lh]", "r8[dwb]?", "r9[dwb]?"],
        [f"[xyz]mm{i}" for i in range(8)],
        "[re][a-z]{2}|r[89]d?",
    ),
    "aarch64": _Convention(
        capstone.CS_ARCH_ARM64,
        capstone.CS_MODE_ARM,
        [f"[wx]{i}" for i in range(8)],
        [f"[bhsdqv]{i}" for i in range(8)],
        r"[wx]\d",
    ),
}


def bytes_read(build: Build, address: int) -> int:
    """Return how many bytes of memory the program's x86-64 instruction at `address` reads."""
    disassembler = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    disassembler.detail = True
    for found in disassembler.disasm(build.program.read(address, _LONGEST_INSTRUCTION), address, 1):
        moves = "mov" in found.mnemonic  # whose first operand is only written
        sources = found.operands[1:] if moves else found.operands
        return max((each.size for each in sources if each.type == capstone.CS_OP_MEM), default=0)
    return 0


def never_read(build: Build, argument: Argument) -> bool:
    """Return whether the function certainly never reads an argument that is passed by value.

    A call, or a jump that cannot be followed, counts as a possible read.
    """
    convention = _CONVENTIONS.get(platform.machine())
    if not convention:
        return False
    peers = [
        other
        for other in build.manifest.args
        if (other.is_float and not other.count) == argument.is_float
    ]
    registers = convention.floats if argument.is_float else convention.integers
    if peers.index(argument) >= len(registers):
        return False  # it is passed on the stack
    register = re.compile(registers[peers.index(argument)])
    disassembler = capstone.Cs(convention.arch, convention.mode)
    disassembler.detail = True
    # Start at the function itself, or at its wrapper if it was inlined there.
    pending, seen = [build.program.symbols.get(build.function, build.entry)], set()
    while pending:
        address = pending.pop()
        if address not in seen:
            seen.add(address)
            code = build.program.read(address, _LONGEST_INSTRUCTION)
            found = next(disassembler.disasm(code, address, 1), None)
            successors = _live_successors(found, register, convention) if found else None
            if successors is None:
                return False
            pending += successors
    return True


def _live_successors(
    found: Any, register: re.Pattern[str], convention: _Convention
) -> list[int] | None:
    """Return the next addresses at which `register` keeps its value, or None if it may be read."""
    read, written = (
        [name for name in map(found.reg_name, group) if register.fullmatch(name)]
        for group in found.regs_access()
    )
    clears = found.mnemonic == "xor" and len(set(found.op_str.split(", "))) == 1
    if (read and not clears) or found.group(capstone.CS_GRP_CALL) or found.mnemonic[:2] == "bl":
        return None
    # Capstone leaves some reads out, so only a move or a clearing is trusted to be a pure write.
    if written or any(map(register.fullmatch, re.findall(r"\w+", found.op_str))):
        replaces = clears or found.mnemonic in ("mov", "movabs", "movzx", "movsx", "lea")
        return [] if replaces and written and re.fullmatch(convention.whole, written[0]) else None
    if found.group(capstone.CS_GRP_RET):
        # If the argument's register also carries the result, returning counts as a read.
        return None if any(map(register.fullmatch, ("x0", "d0", "xmm0"))) else []
    after = [found.address + found.size]
    if not found.group(capstone.CS_GRP_JUMP):
        return after
    if found.operands[-1].type != capstone.CS_OP_IMM:
        return None
    return [found.operands[-1].imm, *([] if found.mnemonic in ("jmp", "b") else after)]
