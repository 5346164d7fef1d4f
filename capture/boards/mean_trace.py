"""Notice, between controls, that the function's traces have gone flat."""

import numpy as np
from numpy.typing import NDArray

from leakbench.capture.boards.driver import Taken
from leakbench.capture.boards.scope import Codes

_SIGMAS = 7.5  # standard errors of a mean, which are 6 of a median


class Shape:
    """The mean of half of some traces with the fixed secret. The rest show how well it fits."""

    def __init__(self, traces: Codes) -> None:
        mean = traces[::2].mean(axis=0)
        self._shape = (mean - mean.mean()).astype(np.float32)
        fits = self._fits(traces[1::2])
        self._usual, self._spread = float(fits.mean()), float(fits.std(ddof=1))

    def _fits(self, traces: Codes) -> NDArray[np.float32]:
        fits: NDArray[np.float32] = np.einsum("ij,j->i", traces.astype(np.float32), self._shape)
        return fits

    def faded(self, taken: Taken) -> bool:
        """Whether the traces with the fixed secret have lost half of the shape.

        It is their median. If one glitch could have a batch taken again, only the other class would
        keep its glitches, and they would look like a leak.
        """
        fits = self._fits(taken.power[taken.expected.labels[: len(taken.power)] == 0])
        if not fits.size:
            return False
        lost = self._usual - float(np.median(fits))
        return bool(lost > max(self._usual / 2, _SIGMAS * self._spread / np.sqrt(fits.size)))
