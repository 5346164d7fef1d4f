"""Gives the usual remedy for each kind of finding."""

from leakbench.elements import HIGHER_ORDER_REMEDY
from leakbench.reports.ranking import Ranked

USUAL_REMEDIES = {
    "branch": "Compute both outcomes and choose between them with a mask, and give loops a count "
    "that does not depend on the secret. If the source has no branch here, the compiler made it: "
    "hide the mask behind a value barrier, or use assembly. If the value is public by design, "
    "declassify it.",
    "address": "Read every entry of the table and keep the wanted one with a mask, or compute the "
    "value in place of looking it up. A secret address shows through caches, and on the address "
    "bus of a core that has none.",
    "latency": "Replace a division by a multiplication and a shift, as in Barrett or Montgomery "
    "reduction. Where long multiplications end early, as on the Cortex-M3, build them from 16-bit "
    "halves. Check each compiler and level, since they choose the instruction.",
    "timing": "Remove the branches, table look-ups and variable-time instructions that take the "
    "secret; ctgrind and taint name their lines. Where a loop rejects samples, make the number of "
    "rounds independent of the value that it returns, and test that with the check isochrony.",
    "power": "Constant-time code does not help here. Split the secret into random shares, fresh "
    "for each call, and compute on each apart. Shuffling only raises the number of traces needed. "
    "If the code is masked already, check its randomness, and run the check probing, which shows "
    "where two shares meet in the core.",
}
_IN_HARDWARE = {
    "branch": "Let states, counters and enables follow from public values alone, and let the "
    "secret steer only multiplexers in the data path.",
    "address": "Read every entry, or use a network whose accesses are fixed, as a sort's can be.",
    "timing": "Give every call the same number of cycles. Where a loop rejects samples, make the "
    "number of rounds independent of the value that it returns.",
    "power": "A fixed pattern of accesses does not help here. Split the secret into random shares, "
    "fresh for each call, with registers between the gates that combine them.",
}


def remedy(ranked: Ranked) -> str:
    if ranked.kind in ("power", "timing") and (own := ranked.lines[0].finding.remedy):
        return own
    if ranked.results[0].compiler == "verilator" and ranked.order <= 1:
        return _IN_HARDWARE[ranked.kind]
    return (
        HIGHER_ORDER_REMEDY
        if ranked.kind == "power" and ranked.order > 1
        else USUAL_REMEDIES[ranked.kind]
    )
