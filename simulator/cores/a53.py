"""Defines an AArch64 core with the timing of a Cortex-A53 that issues one instruction a cycle."""

import re

import unicorn
from unicorn import arm64_const as uc

from leakbench.simulator.cores.core import Core
from leakbench.simulator.isa.aarch64.decoder import Aarch64Decoder
from leakbench.simulator.isa.aarch64.operands import LR, SP, Operands, number
from leakbench.simulator.isa.aarch64.transfers import TRANSFERS
from leakbench.simulator.isa.effect import ZERO
from leakbench.simulator.isa.instruction import Rule, TimedOperands, Timing

_MISPREDICTED = 9

# By pattern of the mnemonic: the further cycles until the result may be read.
_INTEGER_DELAYS = {r"[us]?m(ul|add|sub|neg)": 2}
_VECTOR_DELAYS = {
    r"(and|orr|eor|bic|orn|bsl|bi[tf]|not|mvn|f?mov|bcax)": 0,
    r"f(n?m(add|sub)|ml[as])": 7,
    r"f|[us]cvtf|.*(mul|ml[as])": 3,
    r"(add|sub|neg|[us]r?h(add|sub))$": 1,
    r"": 2,
}


def _timing(given: Operands) -> Timing:
    name, registers = given.name, given.registers
    written = [slot for _, some in given.beats for slot in some]
    if TRANSFERS.fullmatch(name):  # 128 bits at a time
        loaded = written[:-1] if given.writes_back else written
        return Timing(-(-len(given.beats) // 2), 3, loaded)
    if re.fullmatch(r"b\.\w+|[ct]bn?z", name):
        forward = number(given.texts[-1]) > given.address
        return Timing(taken=_MISPREDICTED * forward, untaken=_MISPREDICTED * (not forward))
    if name in ("udiv", "sdiv"):
        operands = [each.slot for each in registers[1:]]
        return Timing(
            4, operands=TimedOperands(Rule.A53_DIVISION, operands, name == "sdiv", given.bits)
        )
    if name in ("fdiv", "fsqrt"):
        return Timing(29 if given.bits == 64 else 14, 4, written, ends_early=True)
    delays = _INTEGER_DELAYS if all(each.is_general for each in registers) else _VECTOR_DELAYS
    delay = next((found for pattern, found in delays.items() if re.match(pattern, name)), 0)
    return Timing(1, delay, [slot for slot in written if slot != ZERO])


_GENERAL = [*range(uc.UC_ARM64_REG_X0, uc.UC_ARM64_REG_X28 + 1), uc.UC_ARM64_REG_X29]
_GENERAL += [uc.UC_ARM64_REG_X30, uc.UC_ARM64_REG_SP]

AARCH64 = Core(
    arch=unicorn.UC_ARCH_ARM64,
    mode=unicorn.UC_MODE_ARM,
    model=uc.UC_CPU_ARM64_MAX,  # the A53 itself lacks SHA-3
    word=8,
    registers=[(number, 0) for number in _GENERAL]
    + [(uc.UC_ARM64_REG_Q0 + i, shift) for i in range(32) for shift in (0, 64)],
    setup=[],
    program_counter=uc.UC_ARM64_REG_PC,
    stack_pointer=SP,
    link=LR,
    first_argument=0,
    status=uc.UC_ARM64_REG_NZCV,
    code_bit=0,
    trap=0xD4000001,  # svc 0
    aligned_only=False,
    decode=Aarch64Decoder(_timing),
    general=len(_GENERAL),
)
