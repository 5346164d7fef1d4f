"""Stream a source's traces into accumulators, on all cores.

Threads share one set of accumulators, so memory grows with neither the traces nor the cores. The
sums are exact, so the order in which batches arrive changes nothing.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from leakbench.analysis.moments import Lengths
from leakbench.analysis.paths import PathTally
from leakbench.analysis.ttest import RaggedTTest
from leakbench.campaigns.reference import Reference
from leakbench.campaigns.sources import Batch, TraceSource
from leakbench.errors import KernelError
from leakbench.results import Channel
from leakbench.targets.emulator import BATCH_SAMPLES
from leakbench.targets.inputs import HELD

_BATCH_BYTES = 16 << 20  # of frames


class Capture:
    """What is kept of the traces: their lengths and paths, and t-tests of their two halves."""

    def __init__(
        self, source: TraceSource, reference: Reference, channels: Sequence[Channel], order: int
    ) -> None:
        self.source, self.reference = source, reference
        self.lengths = Lengths()
        self.paths = PathTally(reference.sites)
        self.halves = {channel: (RaggedTTest(order), RaggedTTest(order)) for channel in channels}
        self._locks = {name: threading.Lock() for name in (*channels, "paths")}

    def _add(self, batch: Batch, half: int) -> None:
        with self._locks["paths"]:
            self.paths.add(batch.ragged(batch.fetch), batch.bus, batch.traces)
            self.lengths.add(np.diff(batch.starts), batch.labels)
        for channel, tests in self.halves.items():
            with self._locks[channel]:
                tests[half].add(batch.ragged(batch.channels[channel]))

    def take(
        self, traces: range, jobs: int, taken: Callable[[int], None], donor: int | None = None
    ) -> None:
        """Capture `traces`. Those of class 1 get fresh secrets, or else all those of `donor`."""
        fitting = _BATCH_BYTES // self.source.inputs.dtype.itemsize
        size = max(1, min(BATCH_SAMPLES // self.reference.sites.length, fitting, 512))
        halves = traces[: len(traces) // 2], traces[len(traces) // 2 :]
        chunks: Iterator[tuple[int, range]] = (
            (half, part[first : first + size])
            for half, part in enumerate(halves)
            for first in range(0, len(part), size)
        )
        dealing, stop = threading.Lock(), threading.Event()
        failures: dict[int, KernelError] = {}

        def work() -> None:
            while not stop.is_set():
                with dealing:
                    half, chunk = next(chunks, (0, range(0)))
                if not chunk:
                    return
                numbers = np.arange(chunk.start, chunk.stop, dtype=np.int64)
                donors = self.source.inputs.donors(numbers)
                if donor is not None:
                    donors[donors != HELD] = donor
                try:
                    for batch in self.source.capture(numbers, donors):
                        self._add(batch, half)
                except KernelError as error:
                    failures[chunk.start] = error
                    stop.set()
                taken(len(chunk))

        workers = min(jobs, 2 + len(traces) // size)
        with ThreadPoolExecutor(workers) as pool:
            try:
                for future in [pool.submit(work) for _ in range(workers)]:
                    future.result()
            finally:
                stop.set()
        if failures:
            raise failures[min(failures)]  # the earliest, however many workers there are
