"""Runs Welch's t-test on the centred product of two samples, for all pairs from two windows."""

import numpy as np
from numpy.typing import ArrayLike

from leakbench.analysis.arrays import as_labels, as_traces, check_alpha, check_classes, ratio
from leakbench.analysis.moments import Floats
from leakbench.analysis.significance import t_threshold
from leakbench.analysis.ttest import Assessment
from leakbench.errors import InputError

MOST_PAIRS = 1 << 22
_ROUNDING = 1e-10


class BivariateTest:
    """Accumulates a bivariate second-order t-test of class 0 against class 1."""

    def __init__(self) -> None:
        self._counts = [0, 0]
        self._origins: list[Floats] = []
        # [class][i][j] is the sum of a^i b^j, for i and j up to 2. a is a sample of the first
        # window and b one of the second, each less its value in the first trace (`_origins`).
        self._sums: list[list[list[Floats]]] = [
            [[np.zeros((1, 1))] * 3 for _ in range(3)] for _ in range(2)
        ]

    def update(self, first: ArrayLike, second: ArrayLike, labels: ArrayLike) -> None:
        """Add the same traces' samples in the two windows, each of shape (traces, samples)."""
        widths = [*map(len, self._origins), None, None]
        windows = as_traces(first, widths[0]), as_traces(second, widths[1])
        classes = [as_labels(labels, len(window)) for window in windows][-1]
        if (pairs := windows[0].shape[1] * windows[1].shape[1]) > MOST_PAIRS:
            raise InputError(f"the windows make {pairs:,} pairs, and the limit is {MOST_PAIRS:,}")
        if len(classes):
            self._origins = self._origins or [window[0].astype(np.float64) for window in windows]
        for label in np.unique(classes).tolist():
            a, b = (w[classes == label] - o for w, o in zip(windows, self._origins, strict=True))
            ones, sums = np.ones((len(a), 1)), self._sums[label]
            for i, left in enumerate((ones, a, a * a)):
                for j, right in enumerate((ones, b, b * b)):
                    sums[i][j] = sums[i][j] + left.T @ right
            self._counts[label] += len(a)

    @property
    def counts(self) -> tuple[int, int]:
        return self._counts[0], self._counts[1]

    @property
    def t(self) -> Floats:
        """Return t, of shape (first, second), with each class centred on its own means."""
        return self._welch(pooled=False)

    def assess(self, alpha: float = 1e-5) -> Assessment:
        """Test every pair, in row-major order, with a chance `alpha` of any false alarm.

        Samples are centred on the means of both classes together. The products then do not depend
        on the labels, and the threshold of the first-order test holds for them.
        """
        check_alpha(alpha)
        t = self._welch(pooled=True).ravel()
        limit = t_threshold(alpha, t.size, np.array(self._counts)[:, None])
        return Assessment(t, np.broadcast_to(limit, t.shape))

    def _welch(self, pooled: bool) -> Floats:
        """Return each pair's t, centred on both classes' means if `pooled`, else on each's."""
        check_classes(self.counts)
        means, errors, scale = [], [], []
        for sums, n in zip(self._sums, self._counts, strict=True):
            over, total = (self._sums, sum(self._counts)) if pooled else ([sums], n)
            p, q = (sum(s[i][j] for s in over) / total for i, j in ((1, 0), (0, 1)))
            mean = (sums[1][1] - p * sums[0][1] - q * sums[1][0]) / n + p * q
            terms = [
                left * right * sums[i][j] / n
                for i, left in enumerate((p * p, -2 * p, 1))
                for j, right in enumerate((q * q, -2 * q, 1))
            ]
            scale.append(sum(map(np.abs, terms)))
            means.append(mean)
            errors.append(np.maximum(sum(terms) - mean**2, 0) / (n - 1))
        gap = means[0] - means[1]
        gap[gap**2 <= _ROUNDING**2 * (scale[0] + scale[1])] = 0
        return ratio(gap, np.sqrt(errors[0] + errors[1]))
