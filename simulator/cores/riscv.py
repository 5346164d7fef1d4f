"""Describes a RISC-V core to Unicorn."""

import unicorn
from unicorn import riscv_const as uc

from leakbench.simulator.cores.core import Core
from leakbench.simulator.isa.riscv.decoder import SLOTS, RiscvDecoder


def riscv_core(decoder: RiscvDecoder, mode: int, model: int) -> Core:
    """Return a core. Only one of 64 bits has the registers of an FPU, which is on."""
    floats = 32 if decoder.bits == 64 else 0
    return Core(
        arch=unicorn.UC_ARCH_RISCV,
        mode=mode,
        model=model,
        word=decoder.bits // 8,
        registers=[
            (number, 0)
            for first, count in ((uc.UC_RISCV_REG_X1, 31), (uc.UC_RISCV_REG_F0, floats))
            for number in range(first, first + count)
        ],
        setup=[(uc.UC_RISCV_REG_MSTATUS, 0x6000)] if floats else [],
        program_counter=uc.UC_RISCV_REG_PC,
        stack_pointer=SLOTS["sp"],
        link=SLOTS["ra"],
        first_argument=SLOTS["a0"],
        status=0,
        code_bit=0,
        trap=0x73,  # ecall
        aligned_only=True,
        decode=decoder,
        general=31,
        symbol_registers={"__global_pointer$": uc.UC_RISCV_REG_GP},
    )
