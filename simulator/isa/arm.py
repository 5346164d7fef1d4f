"""Decodes Thumb, A32, VFP and NEON instructions."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import capstone

from leakbench.simulator.isa.arm_flow import CONDITIONS, flow_of
from leakbench.simulator.isa.arm_syntax import Operation
from leakbench.simulator.isa.flow import Flow
from leakbench.simulator.isa.instruction import (
    ALWAYS,
    NEEDS_FPU,
    UNKNOWN,
    Disassembler,
    Instruction,
    Timing,
)

_BRANCHES = [
    f"b{name}"
    for name in ["eq", "ne", "hs", "lo", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le"]
]

# Matches the mnemonics of the DSP extension and the FPU, which the Cortex-M0 and M3 lack.
DSP_AND_FPU = (
    r"v|pkh|sel$|umaal|usad|[us]sat16|[us]xt(a|b16)|q|u[qh]|sh|[us](add|sub|asx|sax)"
    r"|sm(?!ull$|lal$)"
)

_A32 = Disassembler(capstone.CS_ARCH_ARM, capstone.CS_MODE_ARM)
_THUMB = Disassembler(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB)
_THUMB_M = Disassembler(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)


@dataclass(frozen=True)
class ArmDecoder:
    """Decodes the instructions of one core, and gives each the cycles that `timing` says."""

    timing: Callable[[Operation, bool | None], Timing]
    profile: str  # "M" or "A"
    lacks: str = ""  # matches the mnemonics that the core lacks, but Unicorn may run

    def __call__(self, code: bytes, address: int, thumb: bool, fpu: bool) -> Instruction:
        thumb |= self.profile == "M"
        # Capstone keeps an IT block's state between calls, so it is never shown an IT instruction.
        if thumb and code[1] == 0xBF and code[0] & 0xF:
            governed = 5 - (code[0] & -code[0]).bit_length()
            flow = Flow(condition=CONDITIONS[code[0] >> 5])
            return Instruction("it", 2, [([], [])], flow=flow, it_length=governed)
        found = (_THUMB_M if self.profile == "M" else _THUMB if thumb else _A32)(code, address)
        if found is None:
            return Instruction(code.hex(), 2, [], refusal=UNKNOWN)
        size, mnemonic, operands = found
        text, (name, _, types) = f"{mnemonic} {operands}".strip(), mnemonic.partition(".")
        if self.lacks and re.match(self.lacks, name):
            return Instruction(text, size, [], refusal=UNKNOWN)
        if name.startswith("v") and self.profile == "M" and not fpu:
            return Instruction(text, size, [], refusal=NEEDS_FPU)

        condition = ALWAYS if thumb else min(code[3] >> 4, ALWAYS)
        branches = name in _BRANCHES
        tested = CONDITIONS[_BRANCHES.index(name) // 2] if branches else []
        if branches or condition != ALWAYS:
            name = name[:-2]
        operation, forward = Operation(name, types, operands), None
        if branches:  # the next address shows whether its condition held
            condition, forward = ALWAYS, int(operands.lstrip("#"), 0) > address
        elif operation.jumps and (condition != ALWAYS or name.startswith("cb")):
            forward = True
        timing = self.timing(operation, forward)
        flow = flow_of(operation, timing, size == 2, tested)
        flow.condition = CONDITIONS[condition // 2]
        return Instruction(
            text,
            size,
            operation.beats,
            timing,
            flow,
            condition=condition,
            alignment=operation.alignment,
            calls=operation.calls,
        )
