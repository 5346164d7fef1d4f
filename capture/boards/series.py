"""Appends a board's traces to a store, and keeps a sink in step with the rows that count.

The sink's sums are saved beside the store from time to time, so that a resumed run reads only the
traces since. That file is a cache: without it, they are all read again.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from leakbench.capture.batch import HALVES, Batch, Sink
from leakbench.capture.boards.driver import CapturedTraces
from leakbench.capture.store import Store
from leakbench.targets.inputs import Numbers, as_bytes

_FORMAT = 2
BATCH_SAMPLES = 16 << 20


def saved_bytes(samples: int, order: int) -> int:
    """Return the size of the file of sums.

    For each half and class, it has two sums of 64 bits, and two of 128 for each further order.
    """
    return 2 * 2 * samples * (2 * 8 + (order - 1) * 2 * 16)


def append(store: Store, taken: CapturedTraces, state: Mapping[str, Any] | None = None) -> None:
    """Add a batch from the board to a store."""
    count, expected = len(taken.power), taken.expected
    inputs = expected.prepared if store.keeps_prepared_inputs else expected.before
    columns: dict[str, NDArray[Any]] = {
        "power": taken.power,
        "labels": expected.labels[:count],
        "cycles": taken.cycles,
        "inputs": as_bytes(inputs)[:count],
        "outputs": as_bytes(expected.after)[:count],
    }
    store.append(columns, state)


def counted_rows(store: Store, samples: int, first: int = 0) -> Iterator[slice]:
    """Yield the rows from `first` on that are not excluded, in runs that fit in memory."""
    step = max(1, BATCH_SAMPLES // samples)
    for start, end in [*store.state.get("excluded", []), [store.rows] * 2]:
        yield from (slice(at, min(at + step, start)) for at in range(first, start, step))
        first = max(first, end)


class Series:
    """Adds traces to a store and to a sink. Even rows form one half, and odd rows the other."""

    def __init__(self, store: Store, samples: int, sink: Sink) -> None:
        self.store, self._samples, self._sink = store, samples, sink
        self._file = Path(f"{store.path.with_suffix('')}.sums.npz")
        self.recount()

    def recount(self) -> None:
        """Rebuild the sink from the store's rows, without the excluded ones."""
        self._sink.clear()
        for rows in counted_rows(self.store, self._samples, self._restore()):
            self._add(
                rows.start, *(self.store.read(c, rows) for c in ("power", "labels", "cycles"))
            )

    @property
    def traces(self) -> int:
        excluded = self.store.state.get("excluded", [])
        return self.store.rows - sum(int(end - first) for first, end in excluded)

    def append(self, taken: CapturedTraces, state: Mapping[str, Any]) -> None:
        first = self.store.rows
        append(self.store, taken, state)
        self._add(first, taken.power, taken.expected.labels[: len(taken.power)], taken.cycles)

    def _add(
        self, first: int, power: NDArray[np.uint16], labels: NDArray[np.uint8], cycles: Numbers
    ) -> None:
        for row in range(min(2, len(power))):
            batch = Batch.of_rows("power", power[row::2], labels[row::2], cycles=cycles[row::2])
            self._sink.add(batch, HALVES[(first + row) % 2])

    def save(self) -> None:
        """Save the sums. Call this only where no earlier row can later be excluded."""
        draft = self._file.with_suffix(".part")
        arrays: dict[str, Any] = self._sink.checkpoint()
        with suppress(OSError):  # the store's next write reports a full disk
            with draft.open("wb") as file:
                np.savez(file, key=self._key, rows=self.store.rows, **arrays)
            draft.replace(self._file)

    @property
    def _key(self) -> str:
        return f"format {_FORMAT}, order {self._sink.order}, store {self.store.provenance['id']}"

    def _restore(self) -> int:
        """Load the saved sums if they match this store, and return how many rows they cover."""
        with (
            suppress(OSError, ValueError, KeyError, EOFError, BadZipFile),
            self._file.open("rb") as file,
        ):
            saved = dict(np.load(file))
            if str(saved["key"]) == self._key and saved["rows"] <= self.store.rows:
                self._sink.restore(saved)
                return int(saved["rows"])
        return 0
