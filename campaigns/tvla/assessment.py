"""Turns the accumulated t-tests of a channel into statistics and thresholds for each order."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leakbench.analysis.moments import Counts, Floats, widen
from leakbench.analysis.ttest import Assessment, RaggedTTest, TTest
from leakbench.capture.batch import HALVES
from leakbench.results import Channel, counted

CLASSIC_THRESHOLD = 4.5


@dataclass(frozen=True)
class Peak:
    """The sample of an assessment that matters most: the largest |t|, of leaking ones if any."""

    sample: int
    size: float
    threshold: float

    @classmethod
    def of(cls, assessment: Assessment) -> "Peak":
        sample = assessment.peak
        threshold = float(assessment.threshold[sample])
        return cls(
            sample, abs(float(assessment.t[sample])) if np.isfinite(threshold) else 0.0, threshold
        )

    @property
    def limit(self) -> float | None:
        """The threshold, if enough traces reach the sample for it to have one."""
        return self.threshold if np.isfinite(self.threshold) else None

    def __str__(self) -> str:
        size = f"{self.size:,.1f}" if np.isfinite(self.size) else "infinite"
        return f"largest |t| {size}, threshold {self.threshold:.1f}"


def differing(assessment: Assessment, count: int | None = None, among: str = "") -> str:
    """Say how many samples differ: `count`, or those that the assessment shows."""
    count = len(assessment.leaking) if count is None else count
    samples = counted(len(assessment.t), "sample")
    return f"{count:,} of {samples} differ ({Peak.of(assessment)}{among})"


@dataclass(frozen=True)
class Assessed:
    """Holds the results of one channel's t-tests at one order."""

    channel: Channel
    order: int
    whole: Assessment
    classic: int | None  # the samples that fail classic TVLA, if there are enough traces to tell
    balanced: Assessment | None  # of as many traces of each class, if the classes are unbalanced
    drift: float | None  # the largest |t| within a class, if the classes are not interleaved
    constant: bool  # whether each sample has the same value in all traces that reach it

    @cached_property
    def shown(self) -> Assessment:
        """The assessment in which more samples leak."""
        if self.balanced and self.balanced.leaking.size >= self.whole.leaking.size:
            return self.balanced
        return self.whole

    @cached_property
    def leaking(self) -> Counts:
        leaking = self.whole.leaking
        return np.union1d(leaking, self.balanced.leaking) if self.balanced else leaking


def assess(
    channel: Channel, tests: dict[str, RaggedTTest], width: int, orders: Sequence[int], alpha: float
) -> list[Assessed]:
    """Assess a channel's groups at each order. It uses `tests` up, to make room for the result."""
    first, second = (tests.pop(half) for half in HALVES)
    classic: Sequence[int | None] = [None] * first.order
    if min(*first.counts, *second.counts) >= 2:
        classic = classic_failures(first.t, second.t)
    first.merge(second)
    del second
    whole = _by_order(first, alpha, width)
    constant = min(first.counts) >= 2 and not whole[0].t.any() and not first.has_spread
    del first
    balanced = _by_order(tests.pop("balanced"), alpha, width) if "balanced" in tests else None
    drifts = [_by_order(tests.pop(name), alpha, width) for name in list(tests)]
    return [
        Assessed(
            channel,
            order,
            whole[order - 1],
            classic[order - 1],
            balanced[order - 1] if balanced else None,
            max((_drift(each[order - 1]) for each in drifts), default=None),
            constant,
        )
        for order in orders
    ]


def _by_order(test: TTest, alpha: float, width: int) -> list[Assessment]:
    """Assess `width` samples. Those that too few traces reach get an infinite threshold."""
    if min(test.counts) < 2:
        return [Assessment(np.zeros(width), np.full(width, np.inf))] * test.order
    assessments, missing = test.assess(alpha), width - test.width
    if not missing:
        return assessments
    return [
        Assessment(widen(each.t, width), np.append(each.threshold, np.full(missing, np.inf)))
        for each in assessments
    ]


def _drift(within_class: Assessment) -> float:
    """Return the largest |t|. Too few traces to tell count as any drift."""
    return float(np.abs(within_class.t).max()) if np.isfinite(within_class.threshold[0]) else np.inf


def classic_failures(first: Floats, second: Floats) -> list[int]:
    """Count, by order, the samples at which both halves pass 4.5 with the same sign."""
    width = min(first.shape[1], second.shape[1])
    a, b = first[:, :width], second[:, :width]
    failing = (np.minimum(a, b) > CLASSIC_THRESHOLD) | (np.maximum(a, b) < -CLASSIC_THRESHOLD)
    return [int(count) for count in failing.sum(axis=1)]
