"""Says on which operand port an instruction reads each general register, where that is known."""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from leakbench.simulator.isa.instruction import Instruction

Port = Literal["operand-port-a", "operand-port-b", "operand-port-c"]
A: Port = "operand-port-a"
B: Port = "operand-port-b"
C: Port = "operand-port-c"

# These have their destination as an operand, and no rule says which port it takes.
_INSERTS = re.compile(r"bfi|bfxil")
_MOVES = re.compile(r"mov|mvn|mv$|rev|rbit|clz|[us]xt|ls[lr]|asr|ror|rrx")
_THUMB_ON_B = re.compile(r"(mov|mvns|rsbs|rev|rev16|revsh|[us]xt[bh])$")


class Operand(NamedTuple):
    """Names a register that a beat reads, and its port: the likeliest, unless it is `known`."""

    slot: int
    port: Port
    known: bool


# Returns the operands of one beat of an instruction, given the general registers that it reads.
Ports = Callable[[Instruction, list[int]], list[Operand]]


def _address_and_rest(instruction: Instruction, read: list[int]) -> tuple[list[int], list[int]]:
    """Split the registers of a beat into those that form an address, and the others."""
    accesses, rest = instruction.accesses, list(read)
    behind = instruction.effect.registers_behind(accesses[0].a) if accesses else set()
    address = [slot for slot in dict.fromkeys(read) if slot in behind]
    for slot in address:
        rest.remove(slot)
    return address, rest


def ports_by_position(instruction: Instruction, read: list[int]) -> list[Operand]:
    """Return what holds on any core: two operands take both ports, the first A and the second B."""
    address, rest = _address_and_rest(instruction, read)
    if instruction.accesses:
        own = [
            Operand(slot, port, len(address) == 2)
            for slot, port in zip(address, (A, B), strict=False)
        ]
        return own + [Operand(slot, B, False) for slot in rest]
    if len(read) == 1:
        return [Operand(read[0], B if _MOVES.match(instruction.mnemonic) else A, False)]
    known = len(read) == 2 and not _INSERTS.match(instruction.mnemonic)
    return [Operand(slot, (A, B, C)[min(k, 2)], known) for k, slot in enumerate(read)]


def cortex_m_ports(instruction: Instruction, read: list[int]) -> list[Operand]:
    """Return the ports of a Cortex-M. Those of 16-bit encodings were found on an LPC1313.

    The source is src/Decode.c of sca-research/uELMO. It has no wide encoding, CBZ or CBNZ.
    """
    name, usual = instruction.mnemonic, ports_by_position(instruction, read)
    if instruction.size == 4 or name in ("push", "pop", "cbz", "cbnz"):
        return usual
    if instruction.accesses:
        address, _ = _address_and_rest(instruction, read)
        has_b = len(address) == 1 and name != "stm"
        return [each._replace(known=k < len(address) or has_b) for k, each in enumerate(usual)]
    if name == "movs" and not read:  # with a constant, it reads its destination
        return [Operand(instruction.beats[0][1][0], A, True)]
    if len(read) == 1:
        return [Operand(read[0], B if _THUMB_ON_B.match(name) else A, True)]
    ordered = read[::-1] if name == "muls" else read  # its text names the destination last
    return [Operand(slot, port, True) for slot, port in zip(ordered, (A, B), strict=False)]
