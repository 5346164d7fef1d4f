"""Runs specific t-tests, between the traces in which a value is low and those where it is high."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leakbench.analysis.arrays import as_traces, as_values, check_alpha
from leakbench.analysis.moments import Counts, Lengths
from leakbench.analysis.significance import unequal_lengths
from leakbench.analysis.ttest import Assessment, TTest
from leakbench.errors import InputError

Mask = NDArray[np.bool_]

_QUANTILES = 0.02, 0.1, 0.5, 0.9, 0.98
_MAX_DISTINCT_COUNTS = 512  # with more distinct counts, Fisher's test bins them


def balanced(labels: NDArray[np.uint8] | Mask, seed: int) -> Mask:
    """Return a mask of the whole smaller class, and as many random traces of the larger."""
    smaller, larger = sorted((labels == 0, labels == 1), key=np.count_nonzero)
    drawn = np.zeros(int(larger.sum()), np.bool_)
    drawn[: smaller.sum()] = True
    np.random.default_rng(seed).shuffle(drawn)
    chosen: Mask = smaller.copy()
    chosen[larger] = drawn
    return chosen


@dataclass(frozen=True)
class Split:
    """Holds the test of the values up to `cut` against those above, with `traces` on each side.

    `counts_differ` is whether Fisher's exact test on all calls finds a difference. That test is run
    only when a single count, such as the cycles, is observed of each call.
    """

    cut: float
    traces: int
    assessment: Assessment
    counts_differ: bool = False

    @property
    def leaks(self) -> bool:
        return self.counts_differ or bool(self.assessment.leaking.size)


class GroupedTest:
    """Runs a t-test for each of up to five cuts of `values`, which are known before the traces.

    Each takes as many traces from both sides, which the t-test's threshold needs. So only the
    traces in `wanted` need be given.
    """

    def __init__(self, values: ArrayLike, seed: int = 0) -> None:
        self._values = as_values(values)
        distinct = np.unique(self._values)
        if len(distinct) > len(_QUANTILES) + 1:
            # A cut at the top value would leave nothing above it, so use the next one down.
            cuts = np.quantile(self._values, _QUANTILES, method="lower").clip(max=distinct[-2])
            self.cuts = np.unique(cuts)
        else:
            self.cuts = distinct[:-1]
        self._members = [balanced(self._values > cut, seed) for cut in self.cuts]
        self._tests = [TTest() for _ in self.cuts]
        self.wanted: Mask = np.any([np.zeros(len(self._values), np.bool_), *self._members], axis=0)

    def update(self, traces: ArrayLike, rows: Counts) -> None:
        """Add traces. `rows` has the index of each one's entry in `values`."""
        samples = as_traces(traces)
        for cut, members, test in zip(self.cuts, self._members, self._tests, strict=True):
            if (kept := members[rows]).any():
                test.update(samples[kept], self._values[rows[kept]] > cut)

    def assess(self, alpha: float) -> list[Split]:
        splits = []
        for cut, test in zip(self.cuts.tolist(), self._tests, strict=True):
            found = Assessment(np.zeros(test.width), np.full(test.width, np.inf))
            if min(test.counts) >= 2:
                (found,) = test.assess(alpha / len(self.cuts))
            splits.append(Split(cut, min(test.counts), found))
        return splits


def grouped_test(
    observed: ArrayLike, values: ArrayLike, alpha: float = 1e-5, seed: int = 0
) -> list[Split]:
    """Test traces, or one count for each call, such as its cycles, against a value of each.

    Counts also get Fisher's exact test of each count, and of passing it. That finds a time that
    only a rare value has.
    """
    check_alpha(alpha)
    single = np.ndim(observed) == 1
    traces = as_traces(np.asarray(observed)[:, None] if single else observed)
    known = as_values(values, len(traces))
    test = GroupedTest(known, seed)
    if not test.cuts.size:
        raise InputError(f"every value is {known[0]}, so there are no groups to compare")
    test.update(traces, np.arange(len(traces)))
    splits = test.assess(alpha / (1 + single))
    if not single:
        return splits
    times, ranks, sizes = np.unique(traces[:, 0], return_inverse=True, return_counts=True)
    if len(times) > _MAX_DISTINCT_COUNTS:  # bin neighbours, half by rank and half by frequency
        by_weight = (np.cumsum(sizes) - sizes) * _MAX_DISTINCT_COUNTS // (2 * len(traces))
        ranks = (np.arange(len(times)) * _MAX_DISTINCT_COUNTS // (2 * len(times)) + by_weight)[
            ranks
        ]

    def counts_differ(cut: float) -> bool:
        lengths = Lengths()
        lengths.add(ranks, (known > cut).astype(np.uint8))
        return unequal_lengths(lengths, alpha / 2 / len(splits))

    return [Split(s.cut, s.traces, s.assessment, counts_differ(s.cut)) for s in splits]
