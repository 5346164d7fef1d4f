"""Estimates the mutual information of two discrete variables from paired observations.

Each entropy is Grassberger's estimate, which replaces the logarithm of a count n by
ψ(n) + (−1)ⁿ (ψ((n + 1) / 2) − ψ(n / 2)) / 2. That removes the bias of all cells but those that are
expected less than about once. The interval allows a nat for each cell that was seen once, beside
the sampling error.
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leakbench.analysis.arrays import as_values, check_alpha
from leakbench.analysis.grouping import grouped_test
from leakbench.analysis.moments import Counts, Floats
from leakbench.analysis.sequence import detectable_snr
from leakbench.analysis.significance import sign_sum_limit, swap_gain

CONFIDENCE = 0.99
_MAX_SINGLETON_SHARE = 0.05  # the share of calls that may be alone in their cell
_COARSE_BINS = 16


@dataclass(frozen=True)
class Information:
    """Holds the estimate, its 99% interval, and the `entropy` of the values, all in bits.

    If there are too few calls for so many different pairs, neighbours are joined into bins. `bits`
    is then that of the bins, and a lower bound. `dependent` is a test at the level `alpha`.
    """

    bits: float
    low: float
    high: float
    entropy: float
    dependent: bool
    detectable: float  # roughly the fewest bits that the test finds 19 times in 20
    binned_observed: bool
    binned_values: bool


def mutual_information(observed: ArrayLike, values: ArrayLike, alpha: float = 1e-5) -> Information:
    """Estimate the mutual information of `observed` and `values`, which have a number per call."""
    check_alpha(alpha)
    seen = _ranks(as_values(observed))
    secret = _ranks(as_values(values, len(seen)))
    n, x, y = len(seen), seen, secret
    while (
        x.any()
        and y.any()
        and _count_singletons(_joint(x, y)) > _MAX_SINGLETON_SHARE * n
        and max(x.max(), y.max()) > 1
    ):
        if x.max() >= y.max():
            x = _binned(x, (x.max() + 2) // 2)
        else:
            y = _binned(y, (y.max() + 2) // 2)
    entropy, bits, margins = max(_entropy(secret), 0) * secret.any(), 0.0, np.zeros(2)
    if x.any() and y.any():
        both = _joint(x, y)
        bits = _entropy(x) + _entropy(y) - _entropy(both)
        pointwise = np.log(np.bincount(both)[both] / np.bincount(x)[x] / np.bincount(y)[y])
        error = np.sqrt(pointwise.var() / n + (both.max() + 1) / n**2)
        margins += NormalDist().inv_cdf((1 + CONFIDENCE) / 2) * error
        margins += _count_singletons(both) / n, min(_count_singletons(x), _count_singletons(y)) / n
    binned = x.max() < seen.max(), y.max() < secret.max()
    high = entropy if any(binned) else bits + margins[1]
    estimate, low, high = (max(float(v), 0) / np.log(2) for v in (bits, bits - margins[0], high))
    tables = (seen, secret), (x, y), (_binned(seen, _COARSE_BINS), _binned(secret, _COARSE_BINS))
    limit = sign_sum_limit(alpha / 2, len(tables))
    dependent = max(_held_out_swap_gain(*table) for table in tables) > limit
    # `swap_gain` misses a dependence that only a few calls show, so run grouped tests too.
    directions = [(seen, secret), (secret, seen)] if seen.any() and secret.any() else []
    for one, other in directions:
        dependent = dependent or any(split.leaks for split in grouped_test(one, other, alpha / 4))
    return Information(
        float(estimate),
        float(low),
        float(max(high, estimate)),
        float(entropy / np.log(2)),
        dependent,
        detectable_snr(limit, n, int(x.max() * y.max())) / 2 / float(np.log(2)),
        bool(binned[0]),
        bool(binned[1]),
    )


def _ranks(values: NDArray[Any]) -> Counts:
    """Return the index of each value among the sorted distinct values."""
    return np.unique(values, return_inverse=True)[1].astype(np.int64)


def _binned(ranks: Counts, bins: int) -> Counts:
    """Return the ranks with neighbours merged into at most `bins` about equally full bins."""
    counts = np.bincount(ranks)
    if len(counts) <= bins:
        return ranks
    return _ranks(((2 * np.cumsum(counts) - counts) * bins // (2 * len(ranks)))[ranks])


def _joint(x: Counts, y: Counts) -> Counts:
    return _ranks(x * (y.max() + 1) + y)


def _count_singletons(ranks: Counts) -> int:
    return int(np.count_nonzero(np.bincount(ranks) == 1))


def _entropy(ranks: Counts) -> float:
    from scipy.special import digamma

    n = np.bincount(ranks)
    logs = digamma(n) + (-1.0) ** n * (digamma((n + 1) / 2) - digamma(n / 2)) / 2
    return float(digamma(len(ranks)) - n @ logs / len(ranks))


def _held_out_swap_gain(x: Counts, y: Counts) -> float:
    """Return `swap_gain` on half of the calls, scored by the joint histogram of the other half."""
    pairs, span = len(x) // 4, y.max() + 1
    if not pairs:
        return 0.0
    a, b, known = slice(pairs), slice(pairs, 2 * pairs), slice(2 * pairs, None)
    cells = np.sort(x[known] * span + y[known])
    rows, columns = (np.bincount(v[known], minlength=v.max() + 1) for v in (x, y))

    def score(observed: Counts, values: Counts) -> Floats:
        cell = observed * span + values
        found = np.searchsorted(cells, cell, "right") - np.searchsorted(cells, cell)
        score: Floats = np.log((found + 1) / (rows[observed] * columns[values] / len(cells) + 1))
        return score

    return swap_gain(score(x[a], y[a]) + score(x[b], y[b]), score(x[a], y[b]) + score(x[b], y[a]))
