"""Tabulates the Gaussian noise that is added to simulated power."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from leakbench.simulator import _emulator


@cache
def noise_table(deviation: float) -> NDArray[np.int16]:
    """Return 65,536 evenly spaced quantiles of Gaussian noise, in ADC codes.

    `deviation` is the standard deviation, in units of one bit's leakage.
    """
    from scipy.special import ndtri  # slow to import, and only tvla needs it

    quantiles = ndtri((np.arange(65536) + 0.5) / 65536)
    table: NDArray[np.int16] = np.rint(quantiles * deviation * _emulator.CODES_PER_BIT).astype("i2")
    return table
