"""Sums up results by the side channel that they speak of: time, memory access or power.

A check may speak of several, and several checks of one. docs/report.md has the rules.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from leakbench.metrics import METRICS_OF_CHECK
from leakbench.reports.matrix import PROOF_WORDS, WORDS, is_study, order_of, platform_rank
from leakbench.reports.ranking import findings_of
from leakbench.reports.reading import effort
from leakbench.results import Finding, Proof, Result, Verdict, counted
from leakbench.verdicts import worst

SideChannel = Literal["time", "memory access", "power"]
SIDE_CHANNELS: tuple[SideChannel, ...] = get_args(SideChannel)

_OF_CHANNEL: dict[str, SideChannel] = {
    "control": "time",
    "address": "memory access",
    "data": "power",
    "power": "power",
}
# A secret branch chooses which code is fetched, and which of its accesses are made.
_OF_KIND: dict[str, tuple[SideChannel, ...]] = {
    "branch": ("time", "memory access"),
    "address": ("memory access",),
    "latency": ("time",),
    "timing": ("time",),
    "power": ("power",),
}
_FOLLOW_SECRETS = "ctgrind", "taint"
_CAUSES = {
    "branch": "secret branch",
    "address": "secret address",
    "latency": "variable-time instruction",
}
_MOST_NAMED = 3  # levels, platforms or compilers in a phrase
_Build = tuple[str, str, str]  # level, platform and compiler


def _tested_by(result: Result) -> tuple[SideChannel, ...]:
    """Return the side channels that a result speaks of, even if it finds nothing."""
    if result.check in _FOLLOW_SECRETS or result.channel == "control":
        return "time", "memory access"
    if result.channel:
        return (_OF_CHANNEL[result.channel],)
    if (result.subject or "").startswith("address"):
        return ("memory access",)
    return ("time",) if result.check == "dudect" or is_study(result) else ()


def shows_in(finding: Finding, side_channel: SideChannel) -> bool:
    return side_channel in _OF_KIND[finding.kind]


def _leaks(result: Result, side_channel: SideChannel) -> list[Finding]:
    """Return the findings by which a result leaks through a side channel."""
    findings = findings_of(result)
    own = [finding for finding in findings if shows_in(finding, side_channel)]
    if result.channel and _OF_CHANNEL[result.channel] == side_channel:
        return own or findings
    # A design fetches no code, so a secret control signal says nothing of its addresses.
    if result.compiler == "verilator" and side_channel == "memory access":
        return [finding for finding in own if finding.kind == "address"]
    return own


def _build_of(result: Result) -> _Build:
    return result.opt, result.platform, result.compiler


def _listed(words: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(words))


def _checks(results: Iterable[Result]) -> str:
    ordered = sorted(results, key=lambda r: [*METRICS_OF_CHECK, r.check].index(r.check))
    return _listed(f"the study {r.check}" if is_study(r) else r.check for r in ordered)


@dataclass(frozen=True)
class Assessed:
    """Holds one or more results of a target that speak of a side channel, and sums them up."""

    side_channel: SideChannel
    results: list[Result]

    @cached_property
    def leaking(self) -> list[Result]:
        """The results that leak here: unaccepted ones first, then those of the lowest order."""
        found = (result for result in self.results if _leaks(result, self.side_channel))
        return sorted(found, key=lambda r: (r.accepted, order_of(r), r.channel == "data"))

    @cached_property
    def _open(self) -> list[Result]:
        """The results that could have missed a leak: those without a verdict, or incomplete."""
        return [result for result in self.results if not result.decided or result.incomplete]

    @cached_property
    def result(self) -> Result:
        """The result that decides the verdict, or of clean ones the one that covers most."""
        if self.leaking or self._open:
            return self.leaking[0] if self.leaking else worst(self._open)
        return min(
            self.results,
            key=lambda r: (r.check not in _FOLLOW_SECRETS, is_study(r), r.channel == "data"),
        )

    @property
    def verdict(self) -> Verdict:
        if self.leaking or not self._open:
            return "leak" if self.leaking else "no-leak-found"
        return "inconclusive" if self.result.decided else self.result.verdict

    @property
    def accepted(self) -> bool:
        """Whether it leaks, and a baseline accepts every finding behind that."""
        findings = (f for result in self.leaking for f in _leaks(result, self.side_channel))
        return bool(self.leaking) and all(finding.accepted for finding in findings)

    @property
    def unexpected(self) -> bool:
        """Whether the verdict goes against an expectation."""
        clean = [r for r in self.results if r.verdict == "no-leak-found"]
        return not self.accepted and any(result.unexpected for result in self.leaking or clean)

    @property
    def word(self) -> str:
        return "accepted leak" if self.accepted else WORDS[self.verdict]

    @cached_property
    def limit(self) -> str:
        """What a verdict of no leak is limited to, if the checks cover only a part."""
        if self.verdict != "no-leak-found":
            return ""
        addresses = (f.kind == "address" for result in self.results for f in result.findings)
        if self.side_channel == "time" and any(addresses):
            return "but a cache can turn its secret addresses into time"
        if not (checks := [result for result in self.results if not is_study(result)]):
            values = [(r.subject or "").partition(" by ")[2] for r in self.results]
            studied = _listed(filter(None, values))
            return f"only for {studied}" if all(values) else "only by a study"
        if (channels := {result.channel for result in checks}) in ({"control"}, {"address"}):
            return (
                "only control flow was tested"
                if "control" in channels
                else "only data addresses were tested"
            )
        if all("elements_off" in r.metrics for r in checks):
            return "with some elements turned off"
        if all(r.metrics.get("partial") or "window" in r.metrics for r in checks):
            return "only in a part of the call"
        return ""

    @property
    def _proved(self) -> str:
        """A phrase on the weakest of taint's proofs, and on which builds have one."""
        tracked = [result for result in self.results if result.check == "taint"]
        if not (proved := [result for result in tracked if result.proof]):
            return ""
        weakest: Proof = (
            "all-inputs" if all(r.proof == "all-inputs" for r in proved) else "all-secrets"
        )
        where = f"in {counted(len(proved), 'build')}"
        if proved == tracked and len({r.platform for r in proved}) <= _MOST_NAMED:
            where = f"on {_listed(r.platform for r in proved)}"
        return f"; {PROOF_WORDS[weakest]} {where}"

    @cached_property
    def detail(self) -> str:
        """A few words on the evidence: the causes of a leak, or what found none."""
        if self.verdict == "no-leak-found":
            tests = [result for result in self.results if not is_study(result)] or self.results
            if self.side_channel != "power":
                return f"by {_checks(tests)}{self._proved}"
            orders, amount = (
                _listed(map(str, sorted(r.order for r in tests if r.order))),
                effort(tests),
            )
            return " ".join(
                filter(None, [orders and f"at order {orders}", amount and f"in {amount}"])
            )
        if not self.leaking:
            return f"in {_checks(self._open)}"
        if self.side_channel == "power":
            if all(result.check == "probing" for result in self.leaking):
                return f"at order {self.result.order}, by probing"
            noiseless = all(result.channel == "data" for result in self.leaking)
            order = f"at order {self.result.order}" if self.result.order else ""
            how = order or f"by {_checks([self.result])}"
            return f"{how}, only without noise" if noiseless else how
        found = [f for result in self.leaking for f in _leaks(result, self.side_channel)]
        causes = [cause for kind, cause in _CAUSES.items() if any(f.kind == kind for f in found)]
        causes += ["unconfirmed"] if all(f.confirmed is False for f in found) else []
        return (_listed(causes) or f"by {_checks(self.leaking)}") + self._isochrony

    @property
    def _isochrony(self) -> str:
        """A phrase on what isochrony found, since every rejection sampler leaks in other tests."""
        verdicts = {result.verdict for result in self.results if result.check == "isochrony"}
        if "leak" in verdicts:
            return "; not isochronous"
        tracked = any(result.check in _FOLLOW_SECRETS for result in self.leaking)
        clean = verdicts == {"no-leak-found"} and not tracked
        return "; isochrony finds no dependence on its output or parameters" if clean else ""

    @cached_property
    def builds(self) -> str:
        """A sentence on which builds leak, if a check leaks in one and is clean in another.

        Only ctgrind and taint show that the build decides. A statistical test may just miss a leak.
        """
        leaky = {*map(_build_of, self.leaking)}
        clean = {*map(_build_of, self.results)} - leaky - {*map(_build_of, self._open)}
        found_by = {(result.check, result.slot) for result in self.leaking}
        twins = [r for r in self.results if _build_of(r) in clean and (r.check, r.slot) in found_by]
        if not twins:
            return ""
        decides = "The build decides: " if any(r.check in _FOLLOW_SECRETS for r in twins) else ""
        here, there = _told_apart(leaky, clean)
        text = f"{decides}a leak {here}, none found {there}."
        return text[0].upper() + text[1:]


def _told_apart(leaky: set[_Build], clean: set[_Build]) -> tuple[str, str]:
    """Return a phrase for each of two sets of builds, by what parts them if one thing does."""
    for index, preposition in enumerate(("at", "on", "with")):
        here, there = ({build[index] for build in builds} for builds in (leaky, clean))
        if not here & there and len(here) <= _MOST_NAMED:
            first, second = (_listed(sorted(each, key=platform_rank)) for each in (here, there))
            others = f"{preposition} {second}" if len(there) <= _MOST_NAMED else "in other builds"
            return f"{preposition} {first}", others
    return f"in {len(leaky):,} of {len(leaky | clean):,} builds", "in the others"


def assessed(results: Sequence[Result], side_channel: SideChannel) -> Assessed | None:
    """Return what one target's results say of a side channel, or None if none speaks of it."""
    own = [r for r in results if side_channel in _tested_by(r) or _leaks(r, side_channel)]
    return Assessed(side_channel, own) if own else None
