"""Draws the verdict of probing at one order, from the counts of all fixed values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import cast

import numpy as np

from leakbench.analysis.significance import MIN_PER_CLASS
from leakbench.campaigns.probing.causes import causes_of
from leakbench.campaigns.probing.counting import Counted, threshold
from leakbench.campaigns.probing.findings import Describer
from leakbench.capture.emulated import EmulatedSource
from leakbench.ctcheck.sensitivity import share
from leakbench.ctcheck.wording import listed
from leakbench.metrics import Metrics
from leakbench.results import Finding, Outcome, counted
from leakbench.simulator.emulator import Emulator
from leakbench.simulator.probes import classes_of
from leakbench.simulator.wiring import Wiring
from leakbench.targets.inputs import describe_case
from leakbench.verdicts import in_doubt

# A bit that is fixed in one class and fair in the other scores the root of a third of its calls.
_CALLS_PER_SQUARED_SCORE = 4
_MOST_THIN = 0.5
_NO_PAIRS = "Pairs of probes were not tested, since single ones leak."


@dataclass(frozen=True)
class Evidence:
    """Holds the counts of one fixed value. `pairs` is None unless pairs were tested."""

    source: EmulatedSource
    emulator: Emulator
    singles: Counted
    pairs: Counted | None = None
    window: int = 0


@dataclass(frozen=True)
class _Tested:
    """Holds the single probes or the pairs of one fixed value, with their share of α."""

    evidence: Evidence
    counts: Counted
    alpha: float

    @property
    def limit(self) -> float:
        return threshold(self.alpha, self.counts.tests)

    @cached_property
    def leaking(self) -> int:
        return len(self.counts.leaking(self.alpha))

    @property
    def thin_share(self) -> float:
        """The share of all instructions run that too few calls have in common to show a leak."""
        reached = self.counts.reached.astype(np.int64)
        thin = reached < _CALLS_PER_SQUARED_SCORE * self.limit**2
        return float(reached[thin].sum() / reached.sum())


def _wiring(evidence: Evidence) -> Wiring:
    assert evidence.emulator.wiring
    return evidence.emulator.wiring


def _findings(tested: Sequence[_Tested]) -> list[Finding]:
    """Return the findings of all fixed values, each cause once, and the strongest first."""
    found: dict[object, Finding] = {}
    for each in sorted((t for t in tested if t.leaking), key=lambda t: -t.counts.largest):
        evidence = each.evidence
        describer = Describer(evidence.emulator, evidence.source.whole_reference())
        causes = causes_of(_wiring(evidence), each.counts.leaking(each.alpha), each.limit)
        groups = describer.grouped(causes)
        new = {c: f for c, f in groups.items() if describer.group_of(c, f) not in found}
        for cause, finding in zip(new, describer.worded(new), strict=True):
            found[describer.group_of(cause, finding)] = finding
    return sorted(found.values(), key=lambda finding: -(finding.max_t or 0))


def _assumptions(evidence: Evidence) -> Iterator[str]:
    core, build = evidence.emulator.core, evidence.source.build
    if core.measured_on:
        yield (
            f"The model of {build.platform.name} rests on published measurements of Cortex-M "
            f"chips, among them {core.measured_on}. Your chip may leak in ways that it lacks, "
            "such as by glitches."
        )
    else:
        yield (
            f"No measurement of {build.platform.name} stands behind its model, which is carried "
            "over from Cortex-M0, M3 and M4 chips. A deeper pipeline has elements that it lacks."
        )
    if off := _wiring(evidence).off:
        yield f"These were turned off, and are taken not to leak: {', '.join(off)}."
    if _wiring(evidence).supplied:
        yield (
            "The random-number function that leakbench supplies drives no element. Your own may "
            "clear some, and may put its random words on others."
        )
    yield "The ports and buses hold nothing when the traced function begins, or after it returns."


def _metrics(tested: Sequence[_Tested], worst: _Tested, alpha: float, cases: int) -> Metrics:
    evidence = worst.evidence
    source, off = evidence.source, _wiring(evidence).off
    random = sum(
        int(labels.sum()) for _, labels in classes_of(source.inputs, range(source.planned))
    )
    known = source.facts("data").metrics
    kept = "cross_checked", "unicorn_because", "window", "window_call"
    singly = "unicorn" if known["engine"] == "unicorn" else "interpreter"
    metrics: Metrics = {
        "calls": source.planned,
        "class_0": source.planned - random,
        "class_1": random,
        "samples": source.length,
        "tests": sum(each.counts.tests for each in tested),
        "leaking_probes": sum(each.leaking for each in tested),
        "max_t": worst.counts.largest,
        "threshold": worst.limit,
        "thin_share": max(each.thin_share for each in tested),
        "alpha": alpha,
        "fixed": describe_case(source.build.manifest, source.inputs.case),
        "fixed_values": cases,
        "engine": "lock-step" if worst.counts.in_lanes else singly,
    }
    metrics |= cast(Metrics, {key: value for key, value in known.items() if key in kept})
    if off:
        metrics["elements_off"] = ",".join(off)
    if any(each.counts is each.evidence.pairs for each in tested):
        metrics["pair_window"] = evidence.window
    return metrics


def judged(by_case: Sequence[Evidence], order: int, alpha: float, cases: int) -> Outcome:
    """Return the outcome at an order. The `cases` fixed values, and singles and pairs, share α."""
    outcome, wiring = _verdict(by_case, order, alpha, cases), _wiring(by_case[0])
    if wiring.unknown:
        text = wiring.code[min(wiring.unknown)].text
        return in_doubt(outcome, f"The model does not know what `{text}` does to the elements.")
    if wiring.off and not any(evidence.singles.tests for evidence in by_case):
        return in_doubt(outcome, "No element that is on ever changes, so nothing was tested.")
    return outcome


def _verdict(by_case: Sequence[Evidence], order: int, alpha: float, cases: int) -> Outcome:
    tested = [
        _Tested(evidence, counts, alpha / cases / order)
        for evidence in by_case
        for counts in (evidence.singles, evidence.pairs)[:order]
        if counts
    ]
    worst = max(tested, key=lambda each: each.counts.largest / each.limit)
    first, metrics = by_case[0], _metrics(tested, worst, alpha, cases)
    outcome = partial(
        Outcome, channel="data", order=order, metrics=metrics, assumptions=[*_assumptions(first)]
    )
    calls = counted(first.source.planned, "simulated call") + first.source.facts("data").extent
    sizes = f"largest |t| {worst.counts.largest:.1f}, threshold {worst.limit:.1f}"
    if findings := _findings(tested):
        elements = listed([*dict.fromkeys(str(finding.element) for finding in findings)])
        summary = f"Leak in {calls}: {counted(len(findings), 'cause')}, in {elements} ({sizes})."
        untested = _NO_PAIRS if order == 2 and not first.pairs else None
        return outcome(verdict="leak", summary=summary, findings=findings, incomplete=untested)
    thin = metrics["thin_share"]
    if thin > _MOST_THIN or min(metrics["class_0"], metrics["class_1"]) < MIN_PER_CLASS:
        reason = (
            f"No leak could stand out in {calls}, since too few of them run each instruction: "
            "raise `traces`."
        )
        return outcome(verdict="inconclusive", reason=reason)
    pairs = f", with pairs up to {counted(first.window, 'instruction')} apart" if order == 2 else ""
    summary = f"No leak found in {calls}, in {metrics['tests']:,} tests{pairs} ({sizes})."
    return outcome(
        verdict="no-leak-found", summary=" ".join([summary, *_limits(first, order, thin)])
    )


def _limits(evidence: Evidence, order: int, thin: float) -> Iterator[str]:
    """Yield sentences on what a clean verdict does not cover."""
    yield from evidence.source.facts("data").limits
    if thin:
        yield (
            f"Paths vary, and {share(thin)} of the instructions that ran are in too few calls to "
            "show a leak."
        )
    if off := _wiring(evidence).off:
        yield f"Not tested: {', '.join(off)}."
    two = [
        f"`{secret.name}`"
        for secret in evidence.source.build.manifest.secrets
        if secret.shares == 2
    ]
    if order == 2 and two:
        yield f"With only two shares of {listed(two)}, expect a pair further apart to leak."
