"""Where executions depart from a reference execution, counted by class (see native/paths.hpp)."""

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis import _statistics
from leakbench.analysis.moments import Counts, Ragged

Addresses = NDArray[np.uint32]


class PathTally:
    """Counts by class and reference sample, as named in native/paths.hpp.

    `witness` is, for each sample, the number of the first class-1 trace that turned or moved there.
    """

    def __init__(self, fetch: Addresses, bus: Addresses) -> None:
        self._comparer = _statistics.PathComparer(fetch, bus)
        self._counts = np.zeros((5, 2, len(fetch)), np.int32)
        self._missed, self.parted, self.turned, self.moved, self.shifted = self._counts
        self.witness = np.full(len(fetch), np.iinfo(np.int64).max)
        self.traces = np.zeros(2, np.int64)

    def add(self, fetch: Ragged, bus: Addresses, numbers: Counts) -> None:
        """Add executions: their fetch addresses, their data addresses, and their trace numbers."""
        self._comparer.add(
            fetch.samples, bus, fetch.starts, fetch.labels, numbers, self._counts, self.witness
        )
        self.traces += np.bincount(fetch.labels, minlength=2)

    @property
    def visited(self) -> Counts:
        """By class and sample, the traces that made the reference's visit."""
        visited: Counts = self.traces[:, None] - self._missed
        return visited

    @property
    def aligned(self) -> int:
        """The number of leading samples at which every trace ran the same instruction."""
        partings = np.flatnonzero(self.parted.any(axis=0))
        return int(partings[0]) + 1 if partings.size else len(self.witness)
