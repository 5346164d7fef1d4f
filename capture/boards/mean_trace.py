"""Detects that the function's traces show only noise, or have gone flat between controls."""

import numpy as np
from numpy.typing import NDArray

from leakbench.capture.boards.digitiser import Codes
from leakbench.capture.boards.driver import CapturedTraces

_SIGMAS = 7.5  # the threshold, in standard errors of a mean; that is 6 of a median


def shows_signal(traces: Codes) -> bool:
    """Return whether the mean of some traces of one call varies by more than their noise explains.

    Real noise is correlated from sample to sample, so the ratio of variances must also exceed 2.
    """
    count, samples = traces.shape
    if min(count, samples) < 2:
        return False
    by_noise = traces.var(axis=0, ddof=1).mean() / count
    by_chance = 1 + _SIGMAS * np.sqrt(2 / (samples - 1))
    return bool(traces.mean(axis=0).var(ddof=1) > max(2, by_chance) * by_noise)


class MeanTrace:
    """Holds the mean of some traces with the fixed secret, to compare later ones with.

    The mean is of half of the traces. Projecting the other half onto it gives the usual size and
    spread of a projection.
    """

    def __init__(self, traces: Codes) -> None:
        mean = traces[::2].mean(axis=0)
        self._mean = (mean - mean.mean()).astype(np.float32)
        projections = self._project(traces[1::2])
        self._usual, self._spread = float(projections.mean()), float(projections.std(ddof=1))

    def _project(self, traces: Codes) -> NDArray[np.float32]:
        projections: NDArray[np.float32] = np.einsum(
            "ij,j->i", traces.astype(np.float32), self._mean
        )
        return projections

    def is_attenuated(self, taken: CapturedTraces) -> bool:
        """Return whether the traces with the fixed secret have lost half of their amplitude.

        It goes by their median. If one glitch could have a batch taken again, only the other class
        would keep its glitches, and they would look like a leak.
        """
        projections = self._project(taken.power[taken.expected.labels[: len(taken.power)] == 0])
        if not projections.size:
            return False
        lost = self._usual - float(np.median(projections))
        return bool(lost > max(self._usual / 2, _SIGMAS * self._spread / np.sqrt(projections.size)))
