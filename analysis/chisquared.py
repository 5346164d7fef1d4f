"""Runs Pearson's χ² test on the histograms of two classes, at every sample.

It sees any difference in shape, of whatever order. Pearson's table fails in the far tail when a
bin is nearly empty, so the threshold assumes only that a fair coin chose each trace's class. With
p the share of class 0, 4 p (1 − p) χ² is then the squared length of a vector of fair signs,
projected on d = bins − 1 dimensions. Its moment generating function is at most that of a χ²
variable, so by Chernoff's bound it passes d u with a chance of at most (u e^(1 − u))^(d / 2).
"""

import numpy as np
from numpy.typing import ArrayLike

from leakbench.analysis.arrays import as_labels, as_traces, check_alpha, check_classes, ratio
from leakbench.analysis.moments import Counts, Floats
from leakbench.analysis.ttest import Assessment
from leakbench.errors import InputError

_DEVIATIONS = 3  # standard deviations from the centre to the outer bins
_INTERDECILE_RANGE = 2.563  # of a normal distribution, in standard deviations
_SAMPLES_AT_ONCE = 512


class ChiSquared:
    """Accumulates a histogram per class and sample, for a χ² test of class 0 against class 1.

    The first traces set each sample's `bins`, which are of equal width and open at both ends. For
    integers the width is a whole number, so a sample with few values has a bin for each.
    """

    def __init__(self, bins: int = 16) -> None:
        if not isinstance(bins, int) or not 2 <= bins <= 256:
            raise InputError(f"bins is {bins!r}; it must be 2 to 256")
        self.bins = bins
        self.histograms = np.zeros((0, 2, bins), np.int32)  # by sample, class and bin
        self._start = self._step = np.zeros(0)

    def update(self, traces: ArrayLike, labels: ArrayLike) -> None:
        rows = as_traces(traces, len(self._start) or None)
        classes = as_labels(labels, len(rows)).astype(np.int64)[:, None] * self.bins
        if len(rows) and not len(self._start):
            # Take the spread from the deciles if they differ, so that a glitch cannot widen bins.
            low, high = np.quantile(rows.astype(np.float64), (0.1, 0.9), axis=0)
            centre, step = (low + high) / 2, (high - low) / _INTERDECILE_RANGE
            step = np.where(step > 0, step, rows.std(axis=0, dtype=np.float64))
            step *= 2 * _DEVIATIONS / self.bins
            if rows.dtype.kind == "f":
                step = np.maximum(step, 1e-9 * np.abs(centre) + 1e-30)
            else:
                centre, step = np.rint(centre), np.maximum(np.rint(step), 1)
            self._start, self._step = centre - step * (self.bins // 2), step
            self._start -= step / 2 if rows.dtype.kind == "f" else 0.5
            self.histograms = np.zeros((rows.shape[1], 2, self.bins), np.int32)
        for first in range(0, len(self._start), _SAMPLES_AT_ONCE):
            cut = slice(first, first + _SAMPLES_AT_ONCE)
            found = ((rows[:, cut] - self._start[cut]) / self._step[cut]).clip(0, self.bins - 1)
            cells = found.astype(np.int64) + classes + 2 * self.bins * np.arange(found.shape[1])
            own = self.histograms[cut]
            own += np.bincount(cells.ravel(), minlength=own.size).reshape(own.shape)

    @property
    def counts(self) -> tuple[int, int]:
        first, second = self.histograms[:1].sum(axis=(0, 2)).tolist()
        return first, second

    @property
    def freedom(self) -> Counts:
        """Return each sample's degrees of freedom: one less than its non-empty bins."""
        freedom: Counts = np.count_nonzero(self.histograms.any(axis=1), axis=1) - 1
        return freedom

    @property
    def chi2(self) -> Floats:
        check_classes(self.counts)
        share, totals = self.counts[0] / sum(self.counts), self.histograms.sum(axis=1)
        terms = ratio((self.histograms[:, 0] - share * totals) ** 2, totals)
        chi2: Floats = terms.sum(axis=1) / (share * (1 - share))
        return chi2

    def assess(self, alpha: float = 1e-5) -> Assessment:
        """Test every sample, with a chance `alpha` of any false alarm. `t` then holds χ²."""
        from scipy.special import lambertw

        check_alpha(alpha)
        chi2, share = self.chi2, self.counts[0] / sum(self.counts)
        d = np.arange(self.bins).clip(1)
        limits = -d * lambertw(-np.exp(2 / d * np.log(alpha / len(chi2)) - 1), -1).real
        limits /= 4 * share * (1 - share)
        limits[limits >= sum(self.counts)] = np.inf  # χ² cannot pass the number of traces
        return Assessment(chi2, limits[self.freedom])
