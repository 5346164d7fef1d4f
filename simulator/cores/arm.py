"""Defines the 32-bit Arm cores, each from a decoder, a timing model and a Unicorn model."""

import unicorn
from unicorn import arm_const as uc

from leakbench.simulator.cores import arm_timing
from leakbench.simulator.cores.core import Core
from leakbench.simulator.cores.ports import cortex_m_ports, ports_by_position
from leakbench.simulator.isa.arm.decoder import AFTER_THE_A9, DSP_AND_FPU, ArmDecoder
from leakbench.simulator.isa.arm.syntax import LR, SP

_GENERAL = [*range(uc.UC_ARM_REG_R0, uc.UC_ARM_REG_R12 + 1), uc.UC_ARM_REG_SP, uc.UC_ARM_REG_LR]
_MEASURED = {"M0": "an STM32F0", "M3": "an LPC1313", "M4": "an STM32F303"}


def _core(model: str, decoder: ArmDecoder, doubles: int) -> Core:
    """Return the Cortex core `model`, which has `doubles` 64-bit floating-point registers."""
    is_m = decoder.is_m
    vectors = [(uc.UC_ARM_REG_D0 + i, shift) for i in range(doubles) for shift in (0, 32)]
    # Grant access to the two coprocessors that make up NEON, and enable it.
    neon = [(uc.UC_ARM_REG_C1_C0_2, 0xF << 20), (uc.UC_ARM_REG_FPEXC, 1 << 30)]
    return Core(
        arch=unicorn.UC_ARCH_ARM,
        mode=unicorn.UC_MODE_THUMB if is_m else unicorn.UC_MODE_ARM,
        model=getattr(uc, f"UC_CPU_ARM_CORTEX_{model}"),
        word=4,
        registers=[(number, 0) for number in _GENERAL] + vectors,
        setup=[] if is_m else neon,
        program_counter=uc.UC_ARM_REG_PC,
        stack_pointer=SP,
        link=LR,
        first_argument=0,
        status=uc.UC_ARM_REG_CPSR,
        code_bit=int(is_m),
        trap=0xDF00 if is_m else 0xEF000000,  # svc 0
        aligned_only=model == "M0",
        decode=decoder,
        general=len(_GENERAL),
        ports=cortex_m_ports if is_m else ports_by_position,
        measured_on=_MEASURED.get(model, ""),
    )


CORTEX_M0 = _core("M0", ArmDecoder(arm_timing.cortex_m0, "v6-M", DSP_AND_FPU), doubles=0)
CORTEX_M3 = _core("M3", ArmDecoder(arm_timing.cortex_m3, "v7-M", DSP_AND_FPU), doubles=0)
CORTEX_M4 = _core("M4", ArmDecoder(arm_timing.cortex_m4, "v7-M"), doubles=16)
CORTEX_M33 = _core("M33", ArmDecoder(arm_timing.cortex_m4, "v8-M"), doubles=16)
CORTEX_A9 = _core("A9", ArmDecoder(arm_timing.cortex_a9, "v7-A", AFTER_THE_A9), doubles=32)
