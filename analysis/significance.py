"""Computes thresholds and exact tests that tell a difference between classes from chance.

A "sum of fair signs" is a Rademacher sum: fixed terms, each given its sign by a fair coin.
"""

from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.moments import Counts, Floats, Lengths

Tallies = NDArray[np.signedinteger[Any]]

# With fewer traces than this in a class, finding nothing says nothing.
MIN_PER_CLASS = 40

# A sum of fair signs with unit variance passes x at most this many times as often as a normal
# variable does (Bentkus and Dzindzalieta, Bernoulli 21(2), 2015, theorem 1.1).
_SIGN_SUM_BOUND = 3.18


def sign_sum_limit(alpha: float, tests: int = 1) -> float:
    """Return a bound that any of `tests` sums of fair signs passes with chance at most `alpha`.

    The sums have unit variance. Σd / sqrt(Σd²) is such a sum if each d is as likely as its
    negative, independently.
    """
    return -NormalDist().inv_cdf(alpha / (_SIGN_SUM_BOUND * tests))


def swap_gain(kept: Floats, swapped: Floats) -> float:
    """Return how much better pairs of traces score with their own values than with them swapped.

    `kept` and `swapped` have the two scores of each pair. The scoring must have been learnt from
    other traces. If the traces are independent of the values, the result is a sum of fair signs
    with unit variance, which `sign_sum_limit` bounds.
    """
    gains = kept - swapped
    return float(gains.sum() / np.sqrt(gains @ gains)) if gains.any() else 0.0


def t_threshold(alpha: float, tests: int, counts: Counts) -> Floats:
    """Return the |t| that any of `tests` leak-free tests passes with chance at most `alpha`.

    `counts[c]` is the size of class c. The result is infinite where no t would be enough.

    Student's table assumes normal samples, and simulated ones often have two values. This bound
    assumes only that a fair coin chose each trace's class. With h = n0 n1 / (n0 + n1), a gap d
    between the means and W the sum of squares within classes, S = 2 h d / sqrt(W + h d²) is then a
    sum of fair signs with unit variance, whatever the samples. Welch's variance is at least
    W / (m (m − 1)), m the larger class, which turns a limit on S into one on t. Bonferroni's
    correction covers the tests, however they are correlated.
    """
    limit = sign_sum_limit(alpha / 2, tests) ** 2
    sizes = counts.astype(np.float64)
    h = sizes[0] * sizes[1] / np.maximum(sizes[0] + sizes[1], 1)
    larger = sizes.max(axis=0)
    room = h * (4 * h - limit)
    squared: Floats = np.divide(
        larger * (larger - 1) * limit, room, out=np.full_like(room, np.inf), where=room > 0
    )
    return np.sqrt(squared)


def unequal_rates(events: Tallies, trials: Tallies, alpha: float) -> Counts:
    """Return the columns in which an event is likelier in one class than in the other.

    Both arrays are indexed by class, then column. This is Fisher's exact test, two-sided, with
    Bonferroni's correction over the columns in which the event both did and did not happen.
    """
    total, population = events.sum(axis=0), trials.sum(axis=0)
    testable = np.flatnonzero((total > 0) & (total < population))
    if not testable.size:
        return testable
    from scipy.stats import hypergeom  # takes most of a second to import, and is seldom needed

    table = np.stack([events[0], population, total, trials[0]])[:, testable]
    (drawn, *urn), inverse = np.unique(table, axis=1, return_inverse=True)
    p = 2 * np.minimum(hypergeom.cdf(drawn, *urn), hypergeom.sf(drawn - 1, *urn))
    return np.compress(p[inverse.ravel()] < alpha / testable.size, testable)


def unequal_lengths(lengths: Lengths, alpha: float) -> bool:
    """Return whether the traces of one class are likelier to have some length, or to pass it."""
    distinct = lengths.distinct
    exactly = np.array([[counter[n] for n in distinct] for counter in lengths.classes], np.int64)
    events = np.hstack([exactly, exactly.cumsum(axis=1)])
    trials = np.broadcast_to(lengths.totals[:, None], events.shape)
    return unequal_rates(events, trials, alpha).size > 0
