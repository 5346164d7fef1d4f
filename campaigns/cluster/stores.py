"""Sums a trace store on workers, each of which reads its own rows of it."""

import json
import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from leakbench.analysis.alignment import align
from leakbench.analysis.moments import Counts
from leakbench.campaigns.cluster.connection import Cluster
from leakbench.campaigns.cluster.tasks import watch
from leakbench.capture.batch import Sink
from leakbench.capture.recordings.blocks import Plan, add_blocks
from leakbench.capture.recordings.recording import Recording
from leakbench.capture.recordings.table import Array, Table
from leakbench.capture.store import Store, open_store
from leakbench.errors import ClusterError, InputError
from leakbench.results import Channel

_FEWEST_VALUES, _MOST_VALUES = 1 << 24, 1 << 28  # in a slice


@dataclass(frozen=True)
class _Known:
    """Identifies a store, so that a worker can tell that it sees the same. It may have grown."""

    path: Path
    origin: str
    rows: int

    @classmethod
    def of(cls, store: Store) -> "_Known":
        origin = json.dumps([store.identity, store.provenance], sort_keys=True)
        return cls(store.path.resolve(), origin, store.rows)


@dataclass(frozen=True)
class _Reading:
    store: _Known
    channel: Channel
    width: int
    first: int  # the row that the others are aligned with
    window: range | None  # on which they are
    shift: int | None


class SpreadStore:
    def __init__(self, cluster: Cluster, path: Path, window: range | None, shift: int | None):
        store = open_store(path)
        self._cluster, self._known, self._alignment = cluster, _Known.of(store), (window, shift)
        self._rows = np.flatnonzero(store.counted)
        cluster.everywhere(_find, self._known)

    def add(self, recording: Recording, plan: Plan, sink: Sink) -> Iterator[int]:
        """Add the recording to a sink, and yield the number of traces that it has come to."""
        total, width = recording.samples.rows, recording.samples.width
        if len(self._rows) < total:
            raise InputError(f"{recording.path} has changed while it was read: try again")
        share = total * width // max(self._cluster.threads, 1)
        size = 1 + min(max(share, _FEWEST_VALUES), _MOST_VALUES) // width
        ends = sorted({*range(size, total, size), *plan.stops, total})
        reference = self._rows[recording.aligned_with]
        reading = _Reading(self._known, recording.channel, width, reference, *self._alignment)
        parts = (slice(first, end) for first, end in pairwise([0, *ends]))
        calls = ((reading, self._rows[part], plan.part(part), sink.blank) for part in parts)
        for end, made in zip(ends, self._cluster.each(_sum, calls), strict=True):
            sink.merge(made)
            yield end


def _opened(known: _Known) -> Store:
    try:
        store = open_store(known.path)
        found = _Known.of(store)
        if found.origin == known.origin and found.rows >= known.rows:
            return store
        problem = f"{known.path} is another store there, or an older copy"
    except InputError as error:
        problem = str(error)
    raise ClusterError(
        f"a worker on {platform.node()} cannot read the store ({problem}): keep it where every "
        "worker has it under the same path, or leave out --scheduler"
    )


def _find(known: _Known) -> None:
    _opened(known)


def _sum(reading: _Reading, rows: Counts, plan: Plan, blank: Callable[[None], Sink]) -> object:
    store, check = _opened(reading.store), watch()

    def read(wanted: Counts) -> Array:
        return store.take(reading.channel, wanted).reshape(len(wanted), -1)[:, : reading.width]

    reference, window = read(np.array([reading.first]))[0], reading.window

    def shifted(part: slice) -> Array:
        block = read(rows[part])
        if window:
            return align(block, (window.start, window.stop), reading.shift, reference)[0]
        return block

    table = Table.sliced(len(rows), reading.width, reference.dtype, shifted)
    sink = blank(None)
    for _ in add_blocks(1, Recording(store.path, table), plan, sink):
        check()
    return sink.totals()
