"""Judges measured traces with and without their outliers, for recordings and boards alike.

A bad trace can hide a leak, and a rare leak can look like a bad trace. So both sets are judged,
each at half of α, and either can show a leak. `analysis/outliers.py` has the rule.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.grouping import Mask
from leakbench.analysis.moments import Counts
from leakbench.analysis.outliers import Screened, screen
from leakbench.analysis.ttest import TTest
from leakbench.campaigns.store import Store
from leakbench.results import Finding, Metrics, Outcome, counted
from leakbench.targets.faults import in_doubt

# A sample that is clipped in more of the traces than this may hide a leak.
_MOST_CLIPPED = 0.05
_IN_WORDS, _IN_METRICS = 5, 100  # runs of outliers that are named
_FEWEST_KEPT = 4
# The metrics by which the checks say how strong a leak is, the weightiest first.
_STRENGTH = "recovered_parts", "success", "max_t", "snr", "leaking_samples"
_BLOCK_SAMPLES = 1 << 22
_LOWER_GAIN = "set a lower `gain`, with another --out"

# Takes the traces to keep, or None for all, and its share of α. Returns an outcome for each slot.
Judging = Callable[[Mask | None, float], list[Outcome]]


@dataclass(frozen=True)
class Screening:
    """What screening found. `numbers` are what the user calls the traces, if not 0, 1, 2 and on.

    `first_sample` is the number of the first that was screened, and `cure` is what stops clipping.
    """

    found: Screened
    cure: str
    numbers: Counts | None = None
    first_sample: int = 0

    def judged(self, judge: Judging, stopped_early: bool = False) -> list[Outcome]:
        """Return the verdicts. A test that `stopped_early` has shown its leak on all traces."""
        kept = ~self.found.outlying
        if kept.all():
            outcomes = judge(None, 1)
        elif stopped_early:
            outcomes = [_noted(each, f"{self._note}.") for each in judge(None, 1)]
        elif kept.sum() < _FEWEST_KEPT:
            reason = f"{self._note}, and too few are left to judge: record them again."
            outcomes = [in_doubt(each, reason) for each in judge(None, 1)]
        else:
            pairs = zip(judge(None, 1 / 2), judge(kept, 1 / 2), strict=True)
            note, them = self._note, "them" if len(self._outliers) > 1 else "it"
            outcomes = [_combined(whole, without, note, them) for whole, without in pairs]
        return [self._finished(each) if each.channel else each for each in outcomes]

    @property
    def _outliers(self) -> Counts:
        rows = np.flatnonzero(self.found.outlying)
        return rows if self.numbers is None else self.numbers[rows]

    @property
    def _note(self) -> str:
        outliers = self._outliers
        if len(outliers) == 1:
            return f"Trace {outliers[0]} is an outlier"
        return f"{len(outliers):,} traces ({_runs(outliers, _IN_WORDS)}) are outliers"

    def _finished(self, outcome: Outcome) -> Outcome:
        found, outliers = self.found, self._outliers
        metrics: Metrics = {"clipped_samples": found.clipped_in_all, "outliers": len(outliers)}
        if outliers.size:
            metrics["outlier_traces"] = _runs(outliers, _IN_METRICS)
        outcome = outcome.model_copy(update={"metrics": outcome.metrics | metrics})
        clipped = np.flatnonzero(found.clipped > _MOST_CLIPPED * found.unflat) + self.first_sample
        if not clipped.size:
            return outcome
        reason = (
            f"{counted(len(clipped), 'sample')} ({_runs(clipped, _IN_WORDS)}) clipped in over "
            f"{_MOST_CLIPPED:.0%} of the traces, where a leak would not show: {self.cure}."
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


def limits_of(store: Store) -> tuple[int, int] | None:
    """Return the lowest and the highest code of the ADC, if the store says what they are."""
    bits = store.provenance.get("bits")
    return (0, 2**bits - 1) if bits else None


class StoredTraces:
    """The power traces of a board's store, in the rows that are `counted`."""

    def __init__(self, store: Store, counted: Mask) -> None:
        self._store, self._rows = store, np.flatnonzero(counted)

    def _blocks(self, rows: Counts, column: str) -> Iterator[NDArray[Any]]:
        size = max(1, _BLOCK_SAMPLES // self._store.read("power", slice(0)).shape[1])
        for first in range(0, len(rows), size):
            yield self._store.take(column, rows[first : first + size])

    def screening(self) -> Screening:
        rows = self._rows
        if not rows.size:
            return Screening(Screened(np.zeros(0, np.bool_), rows, 0, 0), _LOWER_GAIN)
        found = screen(lambda: self._blocks(rows, "power"), len(rows), limits_of(self._store))
        return Screening(found, _LOWER_GAIN, rows)

    def halves(self, kept: Mask, order: int) -> list[TTest]:
        """Return t-tests of every other one of the traces that are `kept`, and of the rest."""
        halves = [TTest(order), TTest(order)]
        rows, done = self._rows[kept], 0
        blocks = zip(self._blocks(rows, "power"), self._blocks(rows, "labels"), strict=True)
        for power, labels in blocks:
            add_alternately(halves, done, power, labels)
            done += len(power)
        return halves


def add_alternately(
    halves: list[TTest], first: int, traces: NDArray[Any], labels: NDArray[np.uint8]
) -> None:
    """Add traces, which are numbered from `first`, to the tests of the even and the odd ones."""
    for row in range(min(2, len(traces))):
        halves[(first + row) % 2].update(traces[row::2], labels[row::2])
