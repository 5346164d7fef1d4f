"""Turns a site at which the emulator's tracker saw a secret into a finding at the user's line."""

import re

from leakbench.ctcheck.evidence import MARKED, origin_name
from leakbench.results import Finding, Kind
from leakbench.simulator.emulator import Emulator
from leakbench.simulator.isa.effect import Leak
from leakbench.simulator.symbolic import Site
from leakbench.targets.toolchain.build import Build
from leakbench.targets.toolchain.places import blamed

# The run-time routines that stand in for an instruction, by what they compute. All but division
# count only on a core whose extensions can be chosen; elsewhere their findings are ordinary ones.
_ROUTINES = {
    "division": re.compile(
        r"__aeabi_(u?[il]div(mod)?|[fd]div)|__(hidden___)?u?(div|mod|divmod)[sdt][if][34]"
    ),
    "multiplication": re.compile(r"__mul[sdt]i3"),
    "shift": re.compile(r"__(ashl|ashr|lshr)[dt]i3"),
}
# A finding's detail, by its kind and by whether it leaks through the instruction's condition.
_DETAILS: dict[tuple[Kind, bool], str] = {
    ("branch", False): "A jump, or its target, depends on the secret.",
    ("branch", True): "A jump, or its target, depends on the secret.",
    ("address", False): "A memory address depends on the secret.",
    ("address", True): "Whether this access is made depends on the secret.",
    ("latency", False): (
        "This takes the secret, and its time on this core can depend on its operands."
    ),
    ("latency", True): "This takes several cycles, and whether it runs depends on the secret.",
}
KINDS: dict[int, Kind] = {Leak.BRANCH: "branch", Leak.ADDRESS: "address", Leak.LATENCY: "latency"}


def secrets_named(build: Build, origins: int) -> list[str]:
    """Return the names of the secrets whose bits are set in `origins`."""
    names = [*(origin_name(slot.name) for slot in build.manifest.slots), MARKED]
    return [name for k, name in enumerate(names) if origins >> k & 1]


def finding_at(emulator: Emulator, site: Site) -> Finding:
    address, leak, conditional, outermost_first = site
    callers = [*outermost_first[::-1]]
    build, kind = emulator.build, KINDS[leak]
    detail = _DETAILS[kind, conditional]
    # Whatever such a routine does inside, it is one slow operation to its caller.
    chain = [address, *callers]
    routines = [
        (i, name, what)
        for i, name in enumerate(build.program.symbol_at(at) or "" for at in chain)
        for what, names in _ROUTINES.items()
        if names.fullmatch(name) and (what == "division" or build.platform.extensions)
    ]
    if routines and chain[routines[-1][0] + 1 :]:
        outermost, routine, what = routines[-1]
        address, *callers = chain[outermost + 1 :]
        kind, detail = "latency", f"The library's {what} {routine} takes the secret."
    stack = (build.places.of_branch if kind == "branch" else build.places.stack_at)(
        address, callers
    )
    text = emulator.code[address].text
    return Finding.at(
        blamed(stack),
        kind,
        detail=detail,
        stack=stack,
        instruction=text,
        address=address,
    )
