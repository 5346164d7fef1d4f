"""Runs Welch's t-test between two classes of traces, at orders 1 to 3."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leakbench.analysis.arrays import as_labels, as_traces, check_alpha, check_classes
from leakbench.analysis.moments import (
    Counts,
    Floats,
    Lengths,
    Moments,
    PowerSums,
    Ragged,
    moments_about,
)
from leakbench.analysis.significance import t_threshold
from leakbench.errors import InputError

MAX_TRACES = 2**31

# Higher moments within this relative tolerance are equal: the rest is rounding, which a variance
# of zero would otherwise turn into an infinite t.
_ROUNDING = 1e-12

# Samples that are not 16-bit integers are converted this many at a time.
_VALUES_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Assessment:
    """Holds each sample's test statistic, and the threshold past which its size is a leak."""

    t: Floats
    threshold: Floats

    @property
    def leaking(self) -> Counts:
        """Return the indices of the samples whose |t| is past the threshold."""
        return np.flatnonzero(np.abs(self.t) > self.threshold)

    @property
    def peak(self) -> int:
        """Return the index of the largest |t|, among the leaking samples if there are any.

        Samples with an infinite threshold are not tested, and count as 0.
        """
        leaking, sizes = self.leaking, np.where(np.isfinite(self.threshold), np.abs(self.t), 0)
        return int(leaking[sizes[leaking].argmax()] if leaking.size else sizes.argmax())


class TTest:
    """Accumulates a t-test of class 0 against class 1, at every sample and order up to `order`.

    >>> test = TTest(order=1)
    >>> test.update([[1, 5], [3, 5], [6, 5], [8, 5]], [0, 0, 1, 1])
    >>> test.t.round(2).tolist()
    [[-3.54, 0.0]]
    """

    def __init__(self, order: int = 1) -> None:
        if not isinstance(order, int | np.integer) or not 1 <= order <= 3:
            raise InputError(f"order is {order!r}; it must be 1, 2 or 3")
        self.order = int(order)
        self._lengths = Lengths()
        self._integers = PowerSums(2 * self.order)
        self._floats: Moments | None = None

    def update(self, traces: ArrayLike, labels: ArrayLike) -> None:
        """Add `traces`, of shape (traces, samples), whose classes are `labels`, each 0 or 1."""
        rows = as_traces(traces)
        classes = as_labels(labels, len(rows))
        self._check_fit(rows.shape[1], len(rows))
        step = (
            len(rows) if rows.dtype in (np.int16, np.uint16) else _VALUES_AT_ONCE // rows.shape[1]
        )
        for first in range(0, len(rows), max(step, 1)):
            block = slice(first, first + max(step, 1))
            starts = np.arange(len(classes[block]) + 1, dtype=np.int64) * rows.shape[1]
            self._add(Ragged(narrowed(rows[block]).ravel(), starts, classes[block]))

    def merge(self, other: "TTest") -> Self:
        """Add the traces that `other` has seen, and return this test."""
        if other.order != self.order:
            raise InputError(f"cannot merge a test of order {other.order} into order {self.order}")
        for width in other._lengths.distinct:
            self._check_fit(width, sum(other.counts))
        self._merge_unchecked(other)
        return self

    @property
    def counts(self) -> tuple[int, int]:
        """Return the numbers of traces seen in class 0 and in class 1."""
        first, second = self._lengths.totals.tolist()
        return first, second

    @property
    def t(self) -> Floats:
        """Return the usual t of means, variances and skewnesses, of shape (order, samples).

        A sample that is constant in both classes gives 0 if the two agree, and ±inf otherwise.
        """
        moments = self._moments()
        statistics = (_first_order, _second_order, _skewness)[: self.order]
        return np.stack([statistic(moments) for statistic in statistics])

    def assess(self, alpha: float = 1e-5) -> list[Assessment]:
        """Judge every sample, at each order, with a chance `alpha` per order of any false alarm.

        At order 1 the statistic is `t`. Above, the usual one cannot hold `alpha`: on two-valued
        samples its third order has twice the spread that it should. See `_higher_order`.
        """
        check_alpha(alpha)
        moments = self._moments()
        statistics, assessments = [_first_order(moments)], []
        for order in range(1, self.order + 1):
            # A false alarm at a lower order can cause one at this order, so they share alpha.
            threshold = t_threshold(alpha / order, moments.counts.shape[1], moments.counts)
            if order > 1:
                below = np.abs(statistics).max(axis=0) > threshold
                statistics.append(_higher_order(moments, order, apart=below))
            assessments.append(Assessment(statistics[-1], threshold))
        return assessments

    @property
    def width(self) -> int:
        return max(self._lengths.distinct, default=0)

    def part(self, samples: range) -> "RaggedTTest":
        """Return a copy of the test that is cropped to these samples."""
        test = RaggedTTest(self.order)
        test._lengths, test._integers = self._lengths.part(samples), self._integers.part(samples)
        if self._floats and len(self._floats.origin) > samples.start:
            test._floats = self._floats.part(samples)
        return test

    def exact_state(self) -> dict[str, NDArray[Any]]:
        """Return the test's state, for `restore`. All its samples must be 16-bit integers."""
        assert not self._floats
        return {
            "low": self._integers.low,
            "high": self._integers.high,
            "counts": np.array(self.counts),
        }

    @classmethod
    def restore(cls, state: Mapping[str, NDArray[Any]]) -> Self:
        test = cls(1 + state["high"].shape[1] // 2)
        sums = test._integers
        sums.low, sums.high = state["low"].copy(), state["high"].copy()
        for lengths in (test._lengths, sums.lengths):
            for counter, count in zip(lengths.classes, state["counts"].tolist(), strict=True):
                counter += Counter({sums.width: count})
        return test

    def _check_fit(self, width: int, traces: int) -> None:
        if any(known != width for known in self._lengths.distinct):
            raise InputError(
                f"these traces have {width} samples, and earlier ones {self._lengths.distinct[-1]}"
            )
        if sum(self.counts) + traces > MAX_TRACES:
            raise InputError(f"a test holds at most {MAX_TRACES:,} traces")

    def _add(self, traces: Ragged) -> None:
        if traces.samples.dtype == np.float64:
            self._add_moments(Moments.of_floats(traces, 2 * self.order))
        else:
            self._integers.add(traces)
        self._lengths.add(traces.lengths, traces.labels)

    def _merge_unchecked(self, other: "TTest") -> None:
        self._integers.merge(other._integers)
        if other._floats:
            self._add_moments(other._floats)
        self._lengths.merge(other._lengths)

    def _add_moments(self, moments: Moments) -> None:
        self._floats = self._floats.merged(moments) if self._floats else moments

    def _moments(self) -> Moments:
        check_classes(self.counts)
        if not self._floats:
            return self._integers.moments()
        exact = self._integers
        return self._floats.merged(exact.moments()) if exact.width else self._floats


class RaggedTTest(TTest):
    """Runs a t-test on traces of unequal length, at each sample on the traces that reach it."""

    def add(self, traces: Ragged) -> None:
        """Add traces of int16, uint16 or float64 samples, without validating them."""
        self._add(traces)

    def add_sums(
        self, width: int, first: int, low: Counts, high: NDArray[np.uint64], sign: int
    ) -> None:
        """Add precomputed power sums, or subtract them if `sign` is negative.

        They cover the samples from `first` on, of traces that have `width` samples.
        """
        self._integers.add_columns(width, first, low, high, sign)

    def add_lengths(self, lengths: Counts, labels: NDArray[np.uint8]) -> None:
        """Record the lengths and classes of the traces whose sums `add_sums` was given."""
        self._lengths.add(lengths, labels)
        self._integers.lengths.add(lengths, labels)

    @property
    def has_spread(self) -> bool:
        """Return whether some sample takes two values within a class."""
        return bool(self._moments().central(2).any())

    def _check_fit(self, width: int, traces: int) -> None:
        """Accept traces of any length. A campaign's settings bound their number."""


def narrowed(rows: NDArray[Any]) -> NDArray[Any]:
    """Return `rows` as 16-bit integers if that loses nothing, and otherwise as float64."""
    if rows.dtype in (np.int16, np.uint16):
        return np.ascontiguousarray(rows)
    if rows.dtype.kind != "f":
        low, high = int(rows.min()), int(rows.max())
        for narrow in (np.int16, np.uint16):
            if np.iinfo(narrow).min <= low and high <= np.iinfo(narrow).max:
                return np.ascontiguousarray(rows, narrow)
    return np.ascontiguousarray(rows, np.float64)


def _welch(value: Floats, variance: Floats, counts: Counts, scale: Floats | float) -> Floats:
    """Return the gap between the classes' `value` over its standard error."""
    gap = value[0] - value[1]
    error = np.sqrt((np.maximum(variance, 0) / np.maximum(counts, 1)).sum(axis=0))
    real = (np.abs(gap) > _ROUNDING * scale) & (counts.min(axis=0) >= 2)
    with np.errstate(divide="ignore"):
        t: Floats = np.divide(gap, error, out=np.zeros_like(gap), where=real)
    return t


def _first_order(m: Moments) -> Floats:
    unbiased = m.central(2) * m.counts / np.maximum(m.counts - 1, 1)
    return _welch(m.rows[:, 0], unbiased, m.counts, 0.0)


def _second_order(m: Moments) -> Floats:
    m2 = m.central(2)
    return _welch(m2, m.central(4) - m2**2, m.counts, m2.max(axis=0))


def _skewness(m: Moments) -> Floats:
    """Return the usual third-order t. A constant sample counts as having no skew."""
    cubed = np.where(m.central(2) > 0, m.central(2) ** 3, np.inf)
    skew = m.central(3) / np.sqrt(cubed)
    return _welch(skew, m.central(6) / cubed - skew**2, m.counts, 1.0)


def _higher_order(m: Moments, order: int, apart: NDArray[np.bool_]) -> Floats:
    """Return Welch's t of (x − μ)² at order 2, or of (x − μ)³ − 3σ²(x − μ) at order 3.

    The last term allows for estimating μ.

    μ and σ are those of both classes together. The transformed samples then do not depend on the
    labels, so the first order's threshold holds for them too. Samples that are `apart` already
    differ at a lower order, which would show through: there each class is centred on its own.
    """
    share, mean = m.counts / np.maximum(m.counts.sum(axis=0), 1), m.rows[:, 0]
    m1 = np.where(apart, 0, (mean - mean[::-1]) * share[::-1])
    m2, m3, m4, *higher = np.moveaxis(moments_about(m.rows[:, : 2 * order], m1)[:, 1:], 1, 0)
    if order == 2:
        value, square = m2, m4
    else:
        spread = np.where(apart, m2, (share * m2).sum(axis=0))
        value, square = m3 - 3 * spread * m1, higher[1] - 6 * spread * m4 + 9 * spread**2 * m2
    scale = np.abs(m2).max(axis=0) ** (order / 2)
    variance = np.maximum(square - value**2, _ROUNDING * scale**2)
    return _welch(value, variance * m.counts / np.maximum(m.counts - 1, 1), m.counts, scale)
