"""Follows a t-test as traces accumulate: its curve, early stopping, and its statistical power.

A look is an interim analysis, as in sequential testing: the test on the traces so far.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise, takewhile
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from leakbench.analysis.arrays import as_labels, as_traces, check_alpha
from leakbench.analysis.ttest import TTest

POWER = 0.95
_FIRST_LOOK = 100
_SAMPLES_AT_ONCE = 1 << 16


def checkpoints(traces: int, first: int = _FIRST_LOOK) -> list[int]:
    """Return the trace counts at which to look: two per doubling from `first`, and `traces`."""
    earlier = takewhile(lambda n: n < traces, (round(first * 2 ** (k / 2)) for k in count()))
    return [*earlier, traces]


def early_alpha(alpha: float, traces: int) -> float:
    """Return the significance level of each look before the last. They share half of `alpha`."""
    return alpha / 2 / max(len(checkpoints(traces)) - 1, 1)


@dataclass(frozen=True)
class Look:
    """Holds the peak |t| after `traces` traces, and the threshold at that sample.

    If any samples leak, the peak is taken among them.
    """

    traces: int
    t: float
    threshold: float

    @property
    def leaks(self) -> bool:
        return self.t > self.threshold


def look(tests: Sequence[TTest], alpha: float) -> list[Look]:
    """Return a `Look` for each order, over the traces of all `tests`, which are not modified."""
    counts, width = np.sum([test.counts for test in tests], axis=0), max(t.width for t in tests)
    peaks = [Look(int(counts.sum()), 0.0, np.inf)] * tests[0].order
    for first in range(0, width * int(counts.min() >= 2), _SAMPLES_AT_ONCE):
        samples = range(first, min(first + _SAMPLES_AT_ONCE, width))
        whole, *rest = (test.part(samples) for test in tests)
        for test in rest:
            whole.merge(test)
        for i, found in enumerate(whole.assess(alpha * len(samples) / width)):
            at = found.peak
            if np.isfinite(found.threshold[at]):
                here = Look(peaks[i].traces, abs(float(found.t[at])), float(found.threshold[at]))
                peaks[i] = max(here, peaks[i], key=lambda each: (each.leaks, each.t))
    return peaks


def traces_to_detection(looks: Sequence[Look]) -> int | None:
    """Return the trace count from which every look shows a leak, or None if the last does not."""
    showing = [*takewhile(lambda each: each.leaks, reversed(looks))]
    return showing[-1].traces if showing else None


def detection_curve(
    traces: ArrayLike, labels: ArrayLike, order: int = 1, alpha: float = 1e-5, stop: bool = False
) -> list[Look]:
    """Return the largest |t| against the number of traces. Only the last look is a verdict.

    With `stop`, it ends at the first leak, and the looks share `alpha`.
    """
    rows = as_traces(traces)
    classes, test = as_labels(labels, len(rows)), TTest(order)
    check_alpha(alpha)

    def looks() -> Iterator[Look]:
        for first, end in pairwise([0, *checkpoints(len(rows))]):
            test.update(rows[first:end], classes[first:end])
            level = alpha / 2 if end == len(rows) else early_alpha(alpha, len(rows))
            yield (found := look([test], level if stop else alpha)[-1])
            if stop and found.leaks:
                return

    return [*looks()]


def detectable_effect(threshold: float, counts: Sequence[int], power: float = POWER) -> float:
    """Return the gap between class means that takes |t| past `threshold` with chance `power`.

    The gap is in standard deviations. t is taken as normal, with the spread that a gap adds.
    """
    z = NormalDist().inv_cdf(power)
    spread = np.sqrt(1 + threshold**2 / (2 * max(sum(counts) - 2, 1)))
    return float((threshold + z * spread) * np.sqrt(1 / counts[0] + 1 / counts[1]))


def detectable_snr(limit: float, traces: int, freedom: int) -> float:
    """Return the SNR at which `swap_gain` passes `limit` 19 times in 20, for normal noise.

    Half of the traces learn `freedom` means, with errors of variance f = freedom / (traces / 2) in
    all. The other half make traces / 4 pairs, which give SNR × sqrt(pairs / (SNR + f)).
    """
    needed, error = (limit + NormalDist().inv_cdf(POWER)) ** 2 * 4 / traces, 2 * freedom / traces
    return float((needed + np.sqrt(needed**2 + 4 * needed * error)) / 2)


def detectable_share(trials: int, power: float = POWER) -> float:
    """Return how likely an event must be to occur at all in `trials`, with chance `power`."""
    return float(1 - (1 - power) ** (1 / trials))
