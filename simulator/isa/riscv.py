"""Decodes RV64IMAFDC instructions."""

import re
from collections.abc import Callable

import capstone

from leakbench.simulator.isa.flow import ZERO
from leakbench.simulator.isa.instruction import (
    NEEDS_FPU,
    UNKNOWN,
    Disassembler,
    Instruction,
    Timing,
)
from leakbench.simulator.isa.riscv_flow import flow_of


def _numbered(prefix: str, first: int, last: int) -> list[str]:
    return [f"{prefix}{number}" for number in range(first, last + 1)]


_NAMES = [
    *("ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1"),
    *(_numbered("a", 0, 7) + _numbered("s", 2, 11) + _numbered("t", 3, 6)),
    *(_numbered("ft", 0, 7) + _numbered("fs", 0, 1) + _numbered("fa", 0, 7)),
    *(_numbered("fs", 2, 11) + _numbered("ft", 8, 11)),
]
_INDICES = {name: index for index, name in enumerate(_NAMES)} | {"zero": ZERO}
_RA, _T0 = _INDICES["ra"], _INDICES["t0"]

_NO_RESULT = re.compile(r"f?s[bhwd](sp)?|b(eq|ne|lt|ge|gt|le)[zu]?|jr|ret")
# A compressed instruction's first operand is also a source, unless it is one of these.
_OVERWRITES_FIRST = re.compile(r"mv|li|lui|addi4spn|f?l[wd](sp)?|jalr")

_disassemble = Disassembler(
    capstone.CS_ARCH_RISCV, capstone.CS_MODE_RISCV64 | capstone.CS_MODE_RISCVC
)


# Returns the timing of an instruction from its name, the text of its operands, its registers, and
# those of them that it writes.
TimingOf = Callable[[str, str, list[int], list[int]], Timing]


def decode_riscv(
    timing_of: TimingOf, code: bytes, address: int, thumb: bool, fpu: bool
) -> Instruction:
    found = _disassemble(code, address)
    if found is None:
        return Instruction(code.hex(), 2, [], refusal=UNKNOWN)
    size, mnemonic, operands = found
    text, name = f"{mnemonic} {operands}".strip(), mnemonic.removeprefix("c.")
    if name.startswith("f") and not name.startswith("fence") and not fpu:
        return Instruction(text, size, [], refusal=NEEDS_FPU)
    registers = [_INDICES[word] for word in re.findall(r"\w+", operands) if word in _INDICES]
    if name == "ret" or (name in ("jal", "jalr") and len(registers) == (name == "jalr")):
        registers.insert(0, _RA)
    # With one register, these only write a status register.
    sets_status = re.fullmatch(r"csr[wsc]|fs(csr|rm|flags)", name) and len(registers) == 1
    results = 0 if _NO_RESULT.fullmatch(name) or sets_status else 1
    written, read = registers[:results], registers[results:]
    if mnemonic != name and not _OVERWRITES_FIRST.fullmatch(name):
        read = written + read
    flow = flow_of(name, operands, read, written)
    read, written = ([index for index in some if index != ZERO] for some in (read, written))
    calls = name in ("jal", "jalr") and written in ([_RA], [_T0])
    timing = timing_of(name, operands, registers, written)
    return Instruction(text, size, [(read, written)], timing, flow, calls=calls)
