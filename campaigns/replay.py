"""A source of simulated traces that keeps them in a store, and replays those that it has."""

import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakbench.campaigns.sources import Batch, TraceSource
from leakbench.campaigns.store import Store
from leakbench.results import Channel, Metrics
from leakbench.targets.inputs import Frames, Numbers, as_bytes
from leakbench.targets.lockstep import LockStep


def columns_of(
    batch: Batch, before: Frames, channels: Sequence[Channel]
) -> dict[str, NDArray[Any]]:
    """Return the rows that a store keeps of a batch, whose calls began with the frames `before`."""
    lengths = np.diff(batch.starts)
    filled = np.arange(lengths.max()) < lengths[:, None]
    sampled: dict[str, NDArray[Any]] = {name: batch.channels[name] for name in channels}
    columns = {
        "lengths": lengths,
        "labels": batch.labels,
        "inputs": as_bytes(before),
        "outputs": as_bytes(batch.after),
    }
    for name, samples in {**sampled, "fetch": batch.fetch, "bus": batch.bus}.items():
        columns[name] = np.zeros(filled.shape, samples.dtype)
        columns[name][filled] = samples
    return columns


class StoredSource:
    """Traces 0 to `traces` must be asked for in order. Any others are passed through."""

    def __init__(
        self, source: TraceSource, store: Store, channels: Sequence[Channel], traces: int
    ) -> None:
        self.inputs, self._source, self.store = source.inputs, source, store
        self.engine: LockStep | None = None  # a store needs the traces themselves
        self._channels, self._traces = channels, traces
        self._turn, self._abandoned = threading.Condition(), False

    def capture(self, traces: Numbers, donors: Numbers) -> Iterator[Batch]:
        if traces[0] >= self._traces:
            yield from self._source.capture(traces, donors)
            return
        stored = int(np.searchsorted(traces, self.store.rows))
        try:
            if stored:
                yield self._replay(traces[:stored])
            if stored < len(traces):
                for batch in self._source.capture(traces[stored:], donors[stored:]):
                    if not self._keep(batch):
                        return  # another thread has failed, and says why
                    yield batch
        except BaseException:
            with self._turn:
                self._abandoned = True
                self._turn.notify_all()
            raise

    def _replay(self, traces: Numbers) -> Batch:
        rows = slice(int(traces[0]), int(traces[-1]) + 1)
        lengths = self.store.read("lengths", rows)

        def joined(column: str) -> NDArray[np.uint16]:
            padded = self.store.read(column, rows)
            return padded[np.arange(padded.shape[1]) < lengths[:, None]]

        return Batch(
            traces=traces,
            labels=self.store.read("labels", rows),
            starts=np.concatenate([[0], np.cumsum(lengths)]),
            channels={channel: joined(channel) for channel in self._channels},
            fetch=joined("fetch").astype(np.uint32, copy=False),
            bus=joined("bus").astype(np.uint32, copy=False),
            after=self.store.read("outputs", rows).view(self.inputs.dtype)[:, 0],
        )

    def _keep(self, batch: Batch) -> bool:
        frames = self.inputs.frames(batch.traces, self.inputs.donors(batch.traces))
        before = self.prepared(frames) if self.store.keeps_prepared_inputs else frames
        columns = columns_of(batch, before, self._channels)
        with self._turn:
            self._turn.wait_for(lambda: self._abandoned or self.store.rows == batch.traces[0])
            if self.store.rows != batch.traces[0]:
                return False
            self.store.append(columns)
            self._turn.notify_all()
        return True

    def prepared(self, frames: Frames) -> Frames:
        return self._source.prepared(frames)

    def unread_secrets(self, whole: bool = True) -> list[str]:
        return self._source.unread_secrets(whole)

    def metrics(self) -> Metrics:
        return self._source.metrics()
