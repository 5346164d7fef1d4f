"""A store of a board's traces, with the sums of those that count.

The sums are saved beside the store from time to time, so that a resumed run reads only the traces
since. That file is a cache: without it, they are all read again.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.ttest import TTest
from leakbench.campaigns.boards.driver import Taken
from leakbench.campaigns.screening import add_alternately
from leakbench.campaigns.store import Store
from leakbench.targets.inputs import Numbers, as_bytes

_FORMAT = 2
BATCH_SAMPLES = 16 << 20
_PARTS = ("low", "high", "counts")


def saved_bytes(samples: int, order: int) -> int:
    """Return the size of the file of sums: for two halves and classes, two sums of 64 bits, and
    two of 128 bits for each further order."""
    return 2 * 2 * samples * (2 * 8 + (order - 1) * 2 * 16)


class Series:
    """`halves` are of the even and the odd rows, so more traces leave them as they are."""

    def __init__(self, store: Store, order: int, samples: int) -> None:
        self.store, self.order, self.samples = store, order, samples
        self._file = Path(f"{store.path.with_suffix('')}.sums.npz")
        self.recount()

    def recount(self) -> None:
        """Make the sums those of the store's rows, but for the excluded ones."""
        self.halves = [TTest(self.order), TTest(self.order)]
        self.cycles: Counter[tuple[int, int]] = Counter()  # calls, by class and length
        for rows in self._counting(self._restore()):
            self._add(
                rows.start, *(self.store.read(c, rows) for c in ("power", "labels", "cycles"))
            )

    @property
    def traces(self) -> int:
        return sum(sum(half.counts) for half in self.halves)

    def counted(self, column: str) -> Iterator[NDArray[Any]]:
        return (self.store.read(column, rows) for rows in self._counting(0))

    def _counting(self, first: int) -> Iterator[slice]:
        step = max(1, BATCH_SAMPLES // self.samples)
        for start, end in [*self.store.state.get("excluded", []), [self.store.rows] * 2]:
            yield from (slice(at, min(at + step, start)) for at in range(first, start, step))
            first = max(first, end)

    def append(self, taken: Taken, state: Mapping[str, Any] | None = None) -> None:
        count, first = len(taken.power), self.store.rows
        expected, labels = taken.expected, taken.expected.labels[:count]
        inputs = expected.prepared if self.store.keeps_prepared_inputs else expected.before
        columns: dict[str, NDArray[Any]] = {
            "power": taken.power,
            "labels": labels,
            "cycles": taken.cycles,
            "inputs": as_bytes(inputs)[:count],
            "outputs": as_bytes(expected.after)[:count],
        }
        self.store.append(columns, state)
        self._add(first, taken.power, labels, taken.cycles)

    def _add(
        self, first: int, power: NDArray[np.uint16], labels: NDArray[np.uint8], cycles: Numbers
    ) -> None:
        add_alternately(self.halves, first, power, labels)
        self.cycles.update(zip(labels.tolist(), cycles.tolist(), strict=True))

    def copies(self) -> list[TTest]:
        return [TTest(self.order).merge(half) for half in self.halves]

    def save(self) -> None:
        """Call this only where no earlier row can later be excluded."""
        arrays: dict[str, Any] = {
            f"{part}{i}": half.exact_state()[part]
            for i, half in enumerate(self.halves)
            for part in _PARTS
        }
        cycles = np.array([[*key, calls] for key, calls in self.cycles.items()], np.int64)
        draft = self._file.with_suffix(".part")
        with suppress(OSError):  # the store's next write reports a full disk
            with draft.open("wb") as file:
                np.savez(
                    file,
                    key=self._key,
                    rows=self.store.rows,
                    cycles=cycles,
                    **arrays,
                )
            draft.replace(self._file)

    @property
    def _key(self) -> str:
        return f"format {_FORMAT}, order {self.order}, store {self.store.provenance['id']}"

    def _restore(self) -> int:
        """Take up the saved sums if they fit, and return the rows that they cover."""
        with (
            suppress(OSError, ValueError, KeyError, EOFError, BadZipFile),
            self._file.open("rb") as file,
        ):
            saved = dict(np.load(file))
            if str(saved["key"]) == self._key and saved["rows"] <= self.store.rows:
                self.halves = [TTest.restore({p: saved[f"{p}{i}"] for p in _PARTS}) for i in (0, 1)]
                self.cycles = Counter({(c, n): calls for c, n, calls in saved["cycles"].tolist()})
                return int(saved["rows"])
        return 0
