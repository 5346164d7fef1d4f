"""Detects, between controls, that the function's traces have gone flat."""

import numpy as np
from numpy.typing import NDArray

from leakbench.capture.boards.driver import CapturedTraces
from leakbench.capture.boards.scope import Codes

_SIGMAS = 7.5  # the threshold, in standard errors of a mean; that is 6 of a median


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
