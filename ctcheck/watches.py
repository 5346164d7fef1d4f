"""The divisions in a host program, listed for src/harness/host_divide.c to watch."""

import re
from pathlib import Path
from typing import Any

import capstone
import numpy as np
from capstone import x86
from numpy.typing import NDArray

from leakbench.errors import KernelError
from leakbench.targets.host import HostProgram
from leakbench.targets.inputs import RETURN
from leakbench.targets.program import Program

MAX_DIVISIONS = 32768
_DIVISION = re.compile(r"i?div|v?(div|sqrt)[sp][sd]")
# In the order of the harness's stored registers, each with all its names.
_GENERAL = [
    *(f"r{number}[dwb]?" for number in range(8, 16)),
    *("[re]?dil?", "[re]?sil?", "[re]?bpl?", "[re]?bx|b[lh]", "[re]?dx|d[lh]", "[re]?ax|a[lh]"),
    *("[re]?cx|c[lh]", "[re]?spl?"),
]
_NO_REGISTER = len(_GENERAL)
_IN_REGISTER, _IN_MEMORY, _IN_THREAD = 1, 2, 3
_TRIALS = 8


def can_watch(program: Program) -> bool:
    return bool(program.header["e_machine"] == "EM_X86_64")


def _number(name: str | None) -> int:
    return next(
        (i for i, names in enumerate(_GENERAL) if re.fullmatch(names, name or "")), _NO_REGISTER
    )


def _in_register(name: str, size: int) -> list[int]:
    if name[1:3] == "mm":
        return [_IN_REGISTER, size, 0, 0, 0, 8 * len(_GENERAL) + 32 * int(name[3:])]
    return [_IN_REGISTER, size, 0, 0, 0, 8 * _number(name) + name.endswith("h")]


def _site(found: Any) -> list[int]:
    name, last = found.mnemonic, found.operands[-1]
    size = {"ss": 4, "sd": 8}.get(name[-2:], last.size)
    relative = last.type == x86.X86_OP_MEM and last.mem.base == x86.X86_REG_RIP
    if last.type == x86.X86_OP_REG:
        operands = [_in_register(found.reg_name(last.reg), size)]
    else:
        base, index = (_number(found.reg_name(each)) for each in (last.mem.base, last.mem.index))
        offset = last.mem.disp + (found.address + found.size) * relative
        kind = _IN_THREAD if last.mem.segment == x86.X86_REG_FS else _IN_MEMORY
        operands = [[kind, size, base, index, last.mem.scale, offset % 2**64]]
    if name.endswith("div"):
        operands += [_in_register("rax", max(size, 2)), *[_in_register("rdx", size)] * (size > 1)]
    elif "div" in name:
        operands.append(_in_register(found.reg_name(found.operands[-2].reg), size))
    words = [word for operand in operands for word in operand]
    # No division has an immediate, so a displacement comes last.
    return [
        found.address,
        found.size,
        (found.size - 4) * relative,
        *words,
        *[0] * (18 - len(words)),
    ]


def divisions_in(program: Program) -> tuple[NDArray[np.uint64], dict[int, str]]:
    """Return the harness's list, and each division's text by its address."""
    quick, detailed = (capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64) for _ in range(2))
    quick.skipdata = detailed.detail = True
    sites, texts = [], {}
    for start, code in program.code() if can_watch(program) else ():
        for address, size, name, operands in quick.disasm_lite(code, start):
            if _DIVISION.fullmatch(name) and "zmm" not in operands:
                sites.append(_site(next(detailed.disasm(code[address - start :][:size], address))))
                texts[address] = f"{name} {operands}"
    if len(sites) > MAX_DIVISIONS:
        raise KernelError(
            f"The program has {len(sites):,} divisions, and the limit is {MAX_DIVISIONS:,}."
        )
    return np.array(sorted(sites), np.uint64), texts


def disturbs(program: HostProgram, listed: Path) -> bool:
    """Whether watching the listed places changes what calls do, as it does if one is really
    data."""
    inputs = program.inputs
    names = [RETURN, *(slot.name for slot in inputs.manifest.slots if not slot.is_opaque)]

    def results(*more: Path) -> list[bytes]:
        after = program.launch("run", inputs.sample(_TRIALS), more)[1]
        return [after[name].tobytes() for name in names]

    plain = results()
    try:
        return results(listed) != plain and results() == plain  # unless they differ anyway
    except KernelError:
        return True
