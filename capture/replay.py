"""Keeps generated traces in a store, and replays those that it already has."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakbench.capture.batch import CallBatch
from leakbench.capture.store import Store
from leakbench.results import Channel
from leakbench.targets.inputs import Frames, Inputs, Numbers, as_bytes


def columns_of(
    batch: CallBatch, before: Frames, channels: Sequence[Channel]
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


class Replay:
    """Reads traces from a store, or makes and appends them. Threads must ask for them in order."""

    def __init__(
        self,
        store: Store,
        inputs: Inputs,
        channels: Sequence[Channel],
        generate: Callable[[Numbers, Numbers], Iterator[CallBatch]],
        prepared: Callable[[Frames], Frames],
    ) -> None:
        self.store, self.inputs, self._channels = store, inputs, channels
        self._generate, self._prepared = generate, prepared
        self._turn, self._abandoned = threading.Condition(), False

    def capture(self, traces: Numbers, reference_calls: Numbers) -> Iterator[CallBatch]:
        stored = int(np.searchsorted(traces, self.store.rows))
        try:
            if stored:
                yield self._replay(traces[:stored])
            if stored < len(traces):
                for batch in self._generate(traces[stored:], reference_calls[stored:]):
                    if not self._keep(batch):
                        return  # another thread has failed, and says why
                    yield batch
        except BaseException:
            with self._turn:
                self._abandoned = True
                self._turn.notify_all()
            raise

    def _replay(self, traces: Numbers) -> CallBatch:
        rows = slice(int(traces[0]), int(traces[-1]) + 1)
        lengths = self.store.read("lengths", rows)

        def joined(column: str) -> NDArray[np.uint16]:
            padded = self.store.read(column, rows)
            return padded[np.arange(padded.shape[1]) < lengths[:, None]]

        return CallBatch(
            traces=traces,
            labels=self.store.read("labels", rows),
            starts=np.concatenate([[0], np.cumsum(lengths)]),
            channels={channel: joined(channel) for channel in self._channels},
            fetch=joined("fetch").astype(np.uint32, copy=False),
            bus=joined("bus").astype(np.uint32, copy=False),
            after=self.store.read("outputs", rows).view(self.inputs.dtype)[:, 0],
        )

    def _keep(self, batch: CallBatch) -> bool:
        frames = self.inputs.frames(batch.traces, self.inputs.reference_calls(batch.traces))
        before = self._prepared(frames) if self.store.keeps_prepared_inputs else frames
        columns = columns_of(batch, before, self._channels)
        with self._turn:
            self._turn.wait_for(lambda: self._abandoned or self.store.rows == batch.traces[0])
            if self.store.rows != batch.traces[0]:
                return False
            self.store.append(columns)
            self._turn.notify_all()
        return True
