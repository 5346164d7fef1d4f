"""Names the elements of a core that can leak, and says how to keep shares apart in each.

simulator/elements.py defines what each instruction does to them, and docs/probing.md explains it.
"""

from typing import Literal, NamedTuple

# Where one value shows in several elements, a finding names the first.
Element = Literal[
    "program-counter",
    "address-bus",
    "read-bus",
    "write-bus",
    "data-bus",
    "memory-cell",
    "shifter",
    "result-bus",
    "register",
    "operand-port-a",
    "operand-port-b",
    "operand-port-c",
    "vector-unit",
    "multiplier",
    "alu-inputs",
    "flags",
    "branch-shadow",
]
# What `elements_off` may name: an element, or the test of pairs of bits in all of them.
Switch = Literal[Element, "bit-interaction"]


class Wording(NamedTuple):
    """Holds the words for a value's being in an element, and the remedy for a transition there."""

    place: str
    remedy: str


_CLEAR_PORTS = (
    "Between the two, run an instruction with two public register operands, such as Arm's "
    "`ands r7, r7`, which drives both ports. Or reorder or swap the operands, so that the two "
    "values take different ports."
)

WORDING: dict[Element, Wording] = {
    "program-counter": Wording(
        "in the program counter",
        "Compute both outcomes on the shares, and choose between them with a masked select.",
    ),
    "address-bus": Wording(
        "on the address bus",
        "Between the two, access a public address, or index each table with a mask of its own.",
    ),
    "read-bus": Wording(
        "on the read bus",
        "Between the two, load a public word. A store does not clear this bus, and a load of a "
        "byte or a halfword carries its whole word.",
    ),
    "write-bus": Wording(
        "on the write bus",
        "Between the two, store a public word to a scratch address. A load does not clear this "
        "bus.",
    ),
    "data-bus": Wording(
        "on the bus that loads and stores share",
        "Between the two, load or store a public word.",
    ),
    "memory-cell": Wording(
        "in one word of memory",
        "Store a public word there first, or give each share an address of its own.",
    ),
    "shifter": Wording(
        "on the shifter's output",
        "Between the two, shift a public value, as Arm's `lsls r7, r7, #1` does.",
    ),
    "result-bus": Wording(
        "on the ALU's result bus",
        "Between the two, compute a public result, as Arm's `ands r7, r7` does, or work on "
        "unrelated values there.",
    ),
    "register": Wording(
        "in one register",
        "Overwrite the register with a public value first, or keep each share in registers of "
        "its own.",
    ),
    "operand-port-a": Wording("on operand port A", _CLEAR_PORTS),
    "operand-port-b": Wording("on operand port B", _CLEAR_PORTS),
    "operand-port-c": Wording(
        "on the third operand port",
        "Between the two, run the earlier instruction again on public values.",
    ),
    "vector-unit": Wording(
        "on the wires of the vector or floating-point unit",
        "Between the two, run the earlier instruction again on public values.",
    ),
    "multiplier": Wording(
        "in the multiplier",
        "Between the two, run the earlier multiplication again on public values. Other "
        "instructions may leave the multiplier as it is.",
    ),
    "alu-inputs": Wording(
        "at the ALU's two inputs",
        "Do not give one instruction both values: refresh one of them with a new mask first.",
    ),
    "flags": Wording(
        "in the flags",
        "Use the forms of the instructions that leave the flags alone, or between the two set "
        "all flags from public values, as `cmp r7, r7` does.",
    ),
    "branch-shadow": Wording(
        "among the operands of an instruction that is decoded but not executed",
        "Put two `nop`s after the branch, or drive the ports with public values around it. A "
        "conditional instruction reads its operands even if its condition fails.",
    ),
}
UNMASKED_REMEDY = (
    "The value is not masked, or not by a fresh and uniform mask, so no order of instructions "
    "helps. Look for shares that are combined before a mask is added, for a mask that is used "
    "twice, and for a missing refresh. In C, the compiler may have reordered the sums."
)
BIT_INTERACTION_REMEDY = (
    "Keep the shares of a value in different words, also in memory: a load of a byte or a "
    "halfword carries its whole word."
)
HIGHER_ORDER_REMEDY = (
    "Masking with d shares is expected to leak at order d. If the traces needed are within "
    "an attacker's reach, add a share, or add shuffling and noise, or limit the uses of one key."
)
