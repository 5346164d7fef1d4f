"""Defines the base of the sources that make numbered calls on demand, on several threads."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Generic, TypeVar, cast

import numpy as np

from leakbench.analysis.sequence import checkpoints
from leakbench.capture.batch import HALVES, CallBatch, CallSink, Sink
from leakbench.capture.checkpoint import Acquisition
from leakbench.capture.replay import Replay
from leakbench.capture.source import Monitor, TraceSource
from leakbench.capture.store.group import Store
from leakbench.errors import KernelError
from leakbench.settings import PlatformSettings
from leakbench.simulator.emulator import BATCH_SAMPLES
from leakbench.simulator.lane_sums import LaneSums
from leakbench.simulator.lockstep import BATCH_FRAME_BYTES, MIN_LANES
from leakbench.targets.inputs import HELD, Frames, Numbers

P = TypeVar("P", bound=PlatformSettings)


class GeneratedSource(TraceSource, Generic[P]):
    """Makes the trace of any numbered call. Constructing one vets the set-up."""

    def __init__(self, acquisition: Acquisition[P]) -> None:
        self.acquisition, self.build, self.inputs = (
            acquisition,
            acquisition.build,
            acquisition.inputs,
        )
        self.channels, self.planned = acquisition.settings.channels, acquisition.settings.traces
        self.simulated, self.cores = acquisition.simulated, acquisition.cores
        self.lengths_may_vary = not self.build.manifest.only_secrets_vary
        self.yielded = 0  # the traces that `feed` has come to
        self._replay: Replay | None = None

    @abstractmethod
    def generate(self, traces: Numbers, reference_calls: Numbers) -> Iterator[CallBatch]:
        """Yield these traces, each with the secrets of its reference call, from any thread."""

    @property
    @abstractmethod
    def usual_length(self) -> int:
        """The samples of a call with the fixed secrets."""

    def lane_sums(self) -> LaneSums | None:
        """Return the way to sum its traces without yielding them, if there is one."""
        return None

    def prepared(self, frames: Frames) -> Frames:
        """Let the manifest's `prepare`, if it has one, change the frames, and return them."""
        return frames

    def keep_in(self, store: Store) -> None:
        """From now on, add its traces to a store, and replay those that the store has."""
        self._replay = Replay(store, self.inputs, self.channels, self.generate, self.prepared)

    def capture(self, traces: Numbers, reference_calls: Numbers) -> Iterator[CallBatch]:
        """Yield what `generate` does. With a store, planned traces must be asked for in order."""
        if self._replay and traces[0] < self.planned:
            return self._replay.capture(traces, reference_calls)
        return self.generate(traces, reference_calls)

    @property
    def checkpoints(self) -> Sequence[int]:
        """The numbers of traces after which `feed` lets the monitor look, and then all of them."""
        return checkpoints(self.planned)

    def feed(self, sink: Sink, monitor: Monitor) -> bool:
        def stages() -> Iterator[range]:
            for first, end in pairwise([0, *self.checkpoints]):
                if first and monitor.look():
                    return
                yield range(first, end)
                self.yielded = end

        self.take_stages(stages(), sink, monitor.taken)
        return self.yielded < self.planned

    def take(self, traces: range, sink: CallSink, reference_call: int | None = None) -> None:
        """Add these calls to a sink. Class 1 gets fresh secrets, or those of `reference_call`."""
        self.take_stages([traces], sink, lambda count: None, reference_call)

    def take_stages(
        self,
        stages: Iterable[range],
        sink: CallSink,
        taken: Callable[[int], None],
        reference_call: int | None = None,
    ) -> None:
        """Take each stage in two halves. It is whole before the next stage is asked for."""
        with ThreadPoolExecutor(self.cores) as pool:
            for traces in stages:
                self.take_parts(halves_of(traces), sink, taken, reference_call, pool)

    @property
    def batch_size(self) -> int:
        fitting = BATCH_FRAME_BYTES // self.inputs.dtype.itemsize
        return max(1, min(BATCH_SAMPLES // self.usual_length, fitting, 512))

    def calls_at_once(self, summed: bool) -> int:
        """Return how many calls a thread is given at a time, unless a store takes their traces."""
        return self.batch_size

    def take_parts(
        self,
        parts: Mapping[str, range],
        sink: CallSink,
        taken: Callable[[int], None],
        reference_call: int | None,
        pool: ThreadPoolExecutor,
    ) -> None:
        """Add each range of calls to its group. Threads share the sink, whose sums are exact."""
        # A store, and any sink but the accumulator, needs the traces themselves.
        sums = self.lane_sums() if isinstance(sink, Sink) and not self._replay else None
        size = self.batch_size if self._replay else self.calls_at_once(sums is not None)
        chunks = (
            (group, part[first : first + size])
            for group, part in parts.items()
            for first in range(0, len(part), size)
        )
        dealing, stop = threading.Lock(), threading.Event()
        failures: dict[int, KernelError] = {}

        def work() -> None:
            while not stop.is_set():
                with dealing:
                    group, chunk = next(chunks, ("", range(0)))
                if not chunk:
                    return
                try:
                    self._take_chunk(chunk, sink, group, reference_call, sums)
                except KernelError as error:
                    failures[chunk.start] = error
                    stop.set()
                taken(len(chunk))

        threads = min(self.cores, 2 + sum(map(len, parts.values())) // size)
        try:
            for future in [pool.submit(work) for _ in range(threads)]:
                future.result()
        finally:
            stop.set()
        if failures:
            raise failures[min(failures)]  # the earliest, however many threads there are

    def _take_chunk(
        self,
        chunk: range,
        sink: CallSink,
        group: str,
        reference_call: int | None,
        sums: LaneSums | None,
    ) -> None:
        traces = np.arange(chunk.start, chunk.stop, dtype=np.int64)
        reference_calls = self.inputs.reference_calls(traces)
        if reference_call is not None:
            reference_calls[reference_calls != HELD] = reference_call
        if sums and sums.attempts.worthwhile and len(traces) >= MIN_LANES:
            frames = self.inputs.frames(traces, reference_calls)
            labels = (reference_calls != HELD).astype(np.uint8)
            if cast(Sink, sink).add_lock_step(sums, frames, traces, labels, group):
                return
        for batch in self.capture(traces, reference_calls):
            sink.add_calls(batch, group)


def halves_of(traces: range) -> dict[str, range]:
    middle = len(traces) // 2
    return dict(zip(HALVES, (traces[:middle], traces[middle:]), strict=True))
