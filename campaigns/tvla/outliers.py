"""Judges measured traces with and without their outliers, whatever their source.

A bad trace can hide a leak, and a rare leak can look like a bad trace. So both sets are judged,
each at half of α, and either can show a leak. `analysis/outliers.py` has the rule.
"""

from collections.abc import Callable

import numpy as np

from leakbench.analysis.grouping import Mask
from leakbench.analysis.moments import Counts
from leakbench.capture.source import Screening
from leakbench.metrics import Metrics
from leakbench.results import Finding, Outcome, counted
from leakbench.verdicts import in_doubt

# A sample that is clipped in more of the traces than this may hide a leak.
_MOST_CLIPPED = 0.05
_IN_WORDS, _IN_METRICS = 5, 100  # runs of outliers that are named
_FEWEST_KEPT = 4
# The metrics by which the checks say how strong a leak is, the weightiest first.
_STRENGTH = "recovered_parts", "success", "max_t", "snr", "leaking_samples"

# Takes the traces to keep, or None for all, and its share of α. Returns an outcome for each slot.
Judging = Callable[[Mask | None, float], list[Outcome]]


def judged_with_and_without(
    screening: Screening | None, judge: Judging, stopped_early: bool = False
) -> list[Outcome]:
    """Return the verdicts. A test that `stopped_early` has shown its leak on all traces."""
    if not screening:
        return judge(None, 1)
    kept = ~screening.found.outlying
    rows = np.flatnonzero(~kept)
    outliers = rows if screening.numbers is None else screening.numbers[rows]
    if kept.all():
        outcomes = judge(None, 1)
    elif stopped_early:
        outcomes = [_noted(each, f"{_named(outliers)}.") for each in judge(None, 1)]
    elif kept.sum() < _FEWEST_KEPT:
        reason = f"{_named(outliers)}, and too few are left to judge: record them again."
        outcomes = [in_doubt(each, reason) for each in judge(None, 1)]
    else:
        pairs = zip(judge(None, 1 / 2), judge(kept, 1 / 2), strict=True)
        note, them = _named(outliers), "them" if len(outliers) > 1 else "it"
        outcomes = [_combined(whole, without, note, them) for whole, without in pairs]
    return [_finished(each, screening, outliers) if each.channel else each for each in outcomes]


def _named(outliers: Counts) -> str:
    if len(outliers) == 1:
        return f"Trace {outliers[0]} is an outlier"
    return f"{len(outliers):,} traces ({_runs(outliers, _IN_WORDS)}) are outliers"


def _finished(outcome: Outcome, screening: Screening, outliers: Counts) -> Outcome:
    """Add the metrics of the screening, and doubt a clean verdict on clipped samples."""
    found = screening.found
    metrics: Metrics = {"clipped_samples": found.clipped_in_all, "outliers": len(outliers)}
    if outliers.size:
        metrics["outlier_traces"] = _runs(outliers, _IN_METRICS)
    outcome = outcome.with_metrics(metrics)
    clipped = np.flatnonzero(found.clipped > _MOST_CLIPPED * found.unflat) + screening.first_sample
    if not clipped.size:
        return outcome
    reason = (
        f"{counted(len(clipped), 'sample')} ({_runs(clipped, _IN_WORDS)}) clipped in over "
        f"{_MOST_CLIPPED:.0%} of the traces, where a leak would not show: {screening.advice}."
    )
    return in_doubt(outcome, reason)


def _runs(numbers: Counts, most: int) -> str:
    """Write ascending numbers as "3, 10 to 19, 25", up to `most` runs of them."""
    ends = np.append(np.flatnonzero(np.diff(numbers) > 1), len(numbers) - 1)[:most]
    starts = np.append(0, ends[:-1] + 1)
    runs = zip(numbers[starts].tolist(), numbers[ends].tolist(), strict=True)
    text = ", ".join(f"{first} to {last}" if last > first else str(first) for first, last in runs)
    left = len(numbers) - 1 - int(ends[-1])
    return f"{text} and {left:,} more" if left else text


def _noted(outcome: Outcome, note: str) -> Outcome:
    key = "reason" if outcome.reason else "summary"
    return outcome.model_copy(update={key: f"{getattr(outcome, key)} {note}"})


def _covers(known: Finding, other: Finding) -> bool:
    """Whether a finding says all that another does. Without a place, its samples tell."""
    alike = (known.kind, known.file, known.line) == (other.kind, other.file, other.line)
    return alike and (bool(known.file) or (known.samples or 0) >= (other.samples or 0))


def _combined(whole: Outcome, without: Outcome, note: str, them: str) -> Outcome:
    """Return the graver outcome, and say what the other was.

    Of two leaks it is the stronger, or else that of all traces. Of other equals it is the one
    without the outliers, which claims less.
    """
    if not whole.channel:
        return whole  # it is of the cycles, and not of the samples

    rank = ["no-leak-found", "inconclusive", "leak"].index
    if whole.verdict == without.verdict == "leak":
        strengths = [[each.metrics.get(key) or 0 for key in _STRENGTH] for each in (whole, without)]
        graver = strengths[0] >= strengths[1]
    else:
        graver = rank(whole.verdict) > rank(without.verdict)
    shown, other = (whole, without) if graver else (without, whole)
    told = {
        "leak": "there is a leak too",
        "no-leak-found": "no leak is found" + (" either" if shown.verdict == other.verdict else ""),
        "inconclusive": "there is no verdict",
    }[other.verdict]
    this, that = ("with", "without") if shown is whole else ("without", "with")
    note = f"{note}. This is the result {this} {them}; {that} {them}, {told}."
    metrics: Metrics = {
        "outliers_left_out": shown is without,
        "verdict_with_outliers": whole.verdict,
        "verdict_without_outliers": without.verdict,
    }
    more = [
        each.model_copy(update={"detail": f"{that.capitalize()} outliers: {each.detail}"})
        for each in other.findings
        if not any(_covers(known, each) for known in shown.findings)
    ]
    update = {"metrics": shown.metrics | metrics, "findings": shown.findings + more}
    return _noted(shown.model_copy(update=update), note)
