"""Computes the statistics of a trace store on Dask workers, each of which reads its own rows."""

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
from leakbench.campaigns.cluster.tasks import cancellation_check
from leakbench.capture.batch import Sink
from leakbench.capture.recordings.blocks import Plan, add_blocks
from leakbench.capture.recordings.recording import Recording
from leakbench.capture.recordings.table import Array, Table
from leakbench.capture.store import Store, open_store
from leakbench.errors import ClusterError, InputError
from leakbench.results import Channel

_FEWEST_VALUES, _MOST_VALUES = 1 << 24, 1 << 28  # in a slice


@dataclass(frozen=True)
class _StoreIdentity:
    """Identifies a store, so that a worker can tell that it sees the same one, perhaps longer."""

    path: Path
    origin: str
    rows: int

    @classmethod
    def of(cls, store: Store) -> "_StoreIdentity":
        origin = json.dumps([store.identity, store.provenance], sort_keys=True)
        return cls(store.path.resolve(), origin, store.rows)


@dataclass(frozen=True)
class _ReadRequest:
    """Tells a worker which channel of which store to read, and how to align its traces."""

    store: _StoreIdentity
    channel: Channel
    width: int
    first: int  # the row that the others are aligned with
    window: range | None  # the samples on which they are aligned
    shift: int | None


class DistributedStore:
    """Divides a store's traces among the workers, and merges the sums that they return."""

    def __init__(self, cluster: Cluster, path: Path, window: range | None, shift: int | None):
        store = open_store(path)
        self._cluster = cluster
        self._identity = _StoreIdentity.of(store)
        self._alignment = (window, shift)
        self._rows = np.flatnonzero(store.counted)
        cluster.everywhere(_check_readable, self._identity)

    def add(self, recording: Recording, plan: Plan, sink: Sink) -> Iterator[int]:
        """Add the recording's traces to a sink, and yield how many are done after each slice."""
        total, width = recording.samples.rows, recording.samples.width
        if len(self._rows) < total:
            raise InputError(f"{recording.path} has changed while it was read: try again")
        share = total * width // max(self._cluster.threads, 1)
        size = 1 + min(max(share, _FEWEST_VALUES), _MOST_VALUES) // width
        ends = sorted({*range(size, total, size), *plan.stops, total})
        reference = self._rows[recording.aligned_with]
        request = _ReadRequest(
            self._identity, recording.channel, width, reference, *self._alignment
        )
        parts = (slice(first, end) for first, end in pairwise([0, *ends]))
        calls = ((request, self._rows[part], plan.part(part), sink.blank) for part in parts)
        for end, sums in zip(ends, self._cluster.each(_sum, calls), strict=True):
            sink.merge(sums)
            yield end


def _open_same_store(identity: _StoreIdentity) -> Store:
    """Open the store on a worker, or raise ClusterError if it is not the client's."""
    try:
        store = open_store(identity.path)
        found = _StoreIdentity.of(store)
        if found.origin == identity.origin and found.rows >= identity.rows:
            return store
        problem = f"{identity.path} is another store there, or an older copy"
    except InputError as error:
        problem = str(error)
    raise ClusterError(
        f"a worker on {platform.node()} cannot read the store ({problem}): keep it where every "
        "worker has it under the same path, or leave out --scheduler"
    )


def _check_readable(identity: _StoreIdentity) -> None:
    _open_same_store(identity)


def _sum(request: _ReadRequest, rows: Counts, plan: Plan, blank: Callable[[None], Sink]) -> object:
    """Return the sums of these rows of the store. This runs on a worker."""
    store, check = _open_same_store(request.store), cancellation_check()

    def read(wanted: Counts) -> Array:
        return store.take(request.channel, wanted).reshape(len(wanted), -1)[:, : request.width]

    reference, window = read(np.array([request.first]))[0], request.window

    def shifted(part: slice) -> Array:
        block = read(rows[part])
        if window:
            return align(block, (window.start, window.stop), request.shift, reference)[0]
        return block

    table = Table.sliced(len(rows), request.width, reference.dtype, shifted)
    sink = blank(None)
    for _ in add_blocks(1, Recording(store.path, table), plan, sink):
        check()
    return sink.totals()
