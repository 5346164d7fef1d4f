"""Defines an RV64 core with Rocket's timing: RV64IMAC, plus F and D if the manifest has an FPU."""

import re
from functools import partial

import unicorn
from unicorn import riscv_const as uc

from leakbench.simulator.cores.core import Core
from leakbench.simulator.isa.instruction import Operands, Rule, Timing
from leakbench.simulator.isa.riscv import decode_riscv

# By pattern of the mnemonic: the further cycles until the result may be read.
_DELAYS = {
    r"l[bh]u?": 2,
    r"f?l[wd](u|sp)?|lr\..*|amo.*|fcvt.*|fmv\.[xwd]\..|f(eq|l[te]|g[te]|class)\..": 1,
    r"mul.*": 3,
    r"f(n?madd|n?msub|mul)\.s": 4,
    r"f(n?madd|n?msub|mul)\.d": 6,
    r"f(div|sqrt)\..": 19,
    r"f.*\.s": 3,
    r"f.*\.d": 5,
}

_MISPREDICTED = 3


def _timing(name: str, operands: str, registers: list[int], written: list[int]) -> Timing:
    if re.fullmatch(r"(div|rem)u?w?", name):
        bits = 32 if name.endswith("w") else 64
        return Timing(
            3, operands=Operands(Rule.ROCKET_DIVISION, registers[1:], "u" not in name, bits)
        )
    if name.startswith("b"):
        backward = "-" in operands  # Capstone prints the target as a signed offset
        return Timing(taken=_MISPREDICTED * (not backward), untaken=_MISPREDICTED * backward)
    delay = next((found for text, found in _DELAYS.items() if re.fullmatch(text, name)), 0)
    return Timing(delay=delay, late=written)


RV64 = Core(
    arch=unicorn.UC_ARCH_RISCV,
    mode=unicorn.UC_MODE_RISCV64,
    model=uc.UC_CPU_RISCV64_SIFIVE_U54,
    word=8,
    registers=[
        (number, 0)
        for first, count in ((uc.UC_RISCV_REG_X1, 31), (uc.UC_RISCV_REG_F0, 32))
        for number in range(first, first + count)
    ],
    setup=[(uc.UC_RISCV_REG_MSTATUS, 0x6000)],  # the FPU is on
    program_counter=uc.UC_RISCV_REG_PC,
    stack_pointer=uc.UC_RISCV_REG_SP,
    link=uc.UC_RISCV_REG_RA,
    first_argument=uc.UC_RISCV_REG_A0,
    status=0,
    code_bit=0,
    trap=0x73,  # ecall
    aligned_only=True,
    decode=partial(decode_riscv, _timing),
    symbol_registers={"__global_pointer$": uc.UC_RISCV_REG_GP},
)
