"""Cortex-M cores: which registers each Thumb instruction reads and writes, word by word.

Capstone gives the operands. Its own account of what is read and written is not used: version 5
leaves out the accumulator of UMLAL, the source of SSAT and the register list of VLDM, and more.
"""

import re
import threading
from typing import Any

import capstone
import unicorn
from capstone import arm as cs
from unicorn import arm_const as uc

from leakbench.targets.cores import Beat, Core, Instruction

_SP, _LR, _FIRST_FPU = 13, 14, 15
_REGISTERS = [
    *range(uc.UC_ARM_REG_R0, uc.UC_ARM_REG_R12 + 1),
    uc.UC_ARM_REG_SP,
    uc.UC_ARM_REG_LR,
    *range(uc.UC_ARM_REG_S0, uc.UC_ARM_REG_S31 + 1),
]
# Capstone's registers as places in that list. The program counter is on `control`, and has none.
_PLACES: dict[int, list[int]] = {
    **{cs.ARM_REG_R0 + i: [i] for i in range(13)},
    cs.ARM_REG_SP: [_SP],
    cs.ARM_REG_LR: [_LR],
    **{cs.ARM_REG_S0 + i: [_FIRST_FPU + i] for i in range(32)},
    **{cs.ARM_REG_D0 + i: [_FIRST_FPU + 2 * i, _FIRST_FPU + 2 * i + 1] for i in range(16)},
}

_TRANSFER = re.compile(r"v?(ldr|str|ldm|stm|push|pop)")
_NO_RESULT = re.compile(r"(cmp|cmn|tst|teq|bx|blx|cbn?z|tb[bh]|pl[di]|msr|vmsr|vcmpe?)$")
_TWO_RESULTS = re.compile(r"[us]mull|[us]mlal|umaal|smlsld")
_ACCUMULATES = re.compile(r"[us]mlal|umaal|smlsld|movt|bf[ic]|vn?ml[as]|vfn?m[as]")
# With two operands, these combine both: `adds r0, #1`.
_COMBINES = re.compile(r"(add|adc|sub|sbc|and|orr|eor|bic|lsl|lsr|asr|ror|mul)s?$")

_disassembler = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
_disassembler.detail = True
_one_at_a_time = threading.Lock()


def _places(operand: Any) -> list[int]:
    if operand.type == cs.ARM_OP_MEM:
        return _PLACES.get(operand.mem.base, []) + _PLACES.get(operand.mem.index, [])
    places = _PLACES.get(operand.reg, []) if operand.type == cs.ARM_OP_REG else []
    return places if operand.vector_index < 0 else places[operand.vector_index :][:1]


def _transfer(name: str, operands: list[Any], writeback: bool) -> list[Beat]:
    """A load or store: the address is read in the first beat, and written back in the last."""
    moved = [operand for operand in operands if operand.type == cs.ARM_OP_REG]
    if name.endswith(("push", "pop")):
        address, writeback = [_SP], True
    elif len(moved) == len(operands):
        address = _places(moved.pop(0))
    else:
        address = _places(operands[len(moved)])
    status = _places(moved.pop(0)) if name.startswith("strex") else []
    words = [word for operand in moved for word in ([[p] for p in _places(operand)] or [[]])]
    loads = "ld" in name or "pop" in name
    beats: list[Beat] = [([], word) if loads else (word, []) for word in words]
    beats[0][0][:0] = address
    beats[-1][1].extend(status + (address[:1] if writeback else []))
    return beats


def _operation(name: str, operands: list[Any]) -> Beat:
    places = [_places(operand) for operand in operands]
    results = 1
    if _NO_RESULT.match(name):
        results = 0
    elif _TWO_RESULTS.match(name):
        results = 2
    elif name == "vmov" and len(places) > 2:
        results = 3 - len(places[0])  # two words: one double register, or two single ones
    written = [place for group in places[:results] for place in group]
    read = [place for group in places[results:] for place in group]
    if _ACCUMULATES.match(name) or (_COMBINES.match(name) and len(places) == 2):
        read = written + read
    return read, written + ([_LR] if name in ("bl", "blx") else [])


def decode(code: bytes, address: int, fpu: bool) -> Instruction:
    # Capstone keeps an IT block's state between calls, so it is never shown an IT instruction.
    if code[1] == 0xBF and code[0] & 0xF:
        return Instruction("it", 2, [([], [])], conditional=5 - (code[0] & -code[0]).bit_length())
    with _one_at_a_time:
        found = next(_disassembler.disasm(code, address, 1), None)
    if found is None:
        return Instruction(code.hex(), 2, [], refusal="it is no instruction of this core")
    text, name = f"{found.mnemonic} {found.op_str}".strip(), found.mnemonic.partition(".")[0]
    if name.startswith("v") and not fpu:
        refusal = "it needs the FPU: set fpu = true in the manifest, if the device has one"
        return Instruction(text, found.size, [], refusal=refusal)
    if _TRANSFER.match(name):
        return Instruction(text, found.size, _transfer(name, found.operands, found.writeback))
    return Instruction(text, found.size, [_operation(name, found.operands)])


def cortex_m(model: str) -> Core:
    """Return a core by its name in Unicorn, such as "M4"."""
    return Core(
        arch=unicorn.UC_ARCH_ARM,
        mode=unicorn.UC_MODE_THUMB,
        model=getattr(uc, f"UC_CPU_ARM_CORTEX_{model}"),
        registers=_REGISTERS,
        program_counter=uc.UC_ARM_REG_PC,
        stack_pointer=uc.UC_ARM_REG_SP,
        link=uc.UC_ARM_REG_LR,
        first_argument=uc.UC_ARM_REG_R0,
        it_register=uc.UC_ARM_REG_CPSR,
        it_bits=0x0600FC00,
        code_bit=1,
        trap=0xDF00,  # svc 0
        decode=decode,
    )
