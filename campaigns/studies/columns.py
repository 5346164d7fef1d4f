"""Arranges emulated traces of unequal lengths as the rows of a matrix."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Protocol, TypeVar

import numpy as np

from leakbench.analysis.grouping import Mask
from leakbench.campaigns.studies.calls import Array, Block, Notes, Site
from leakbench.campaigns.studies.observers import addresses_of, path_of
from leakbench.capture.batch import CallBatch
from leakbench.capture.emulated import EmulatedSource
from leakbench.capture.reference import FIRST_REFERENCE, Reference
from leakbench.results import Channel
from leakbench.targets.inputs import HELD, Numbers

T = TypeVar("T")

_MISALIGNED_NOTE = " Paths part, and the traces were left out of step, which can hide much."
_IDLE_POWER = 1024


class _Calls(Protocol):
    """Supplies the emulated calls whose traces are arranged."""

    count: int
    notes: Notes

    @property
    def reference(self) -> Reference: ...

    def draw(self, rows: Numbers) -> tuple[Numbers, Numbers]: ...

    def in_blocks(
        self, work: Callable[[Numbers], T], rows: Numbers, samples: int
    ) -> Iterator[T]: ...


class TraceMatrix:
    """Arranges traces with a column for each time step, or for each visit of an instruction.

    A visit is one execution, such as an instruction's third. By time, a call that has ended is
    padded as idle. By visit, a visit that a call did not make is 0 on `control` and `address`,
    where its absence is the leak, and elsewhere the column's mean, which adds no noise.
    """

    start = 0

    def __init__(self, calls: _Calls, source: EmulatedSource, by_visit: bool) -> None:
        self._calls, self._source, self._by_visit = calls, source, by_visit
        self._reference = calls.reference
        self.width = self._reference.sites.count if by_visit else self._reference.longest
        self._attributable = self.width if by_visit else self._reference.sites.length
        self._features = np.zeros((3, calls.count), np.int64)  # length, path and addresses
        (first,) = source.capture(np.array([FIRST_REFERENCE]), np.array([HELD]))
        self._reference_hashes = path_of(first)[0], addresses_of(first)[0]

    def call_features(self, channel: Channel) -> dict[str, Array]:
        length, path, addresses = self._features
        own = {"control": {"path": path}, "address": {"addresses": addresses}}
        return {"length": length} | own.get(channel, {})

    @cached_property
    def _padding(self) -> dict[Channel, Array | int]:
        """Return, by channel, the values of columns for which a call has no sample, if not 0."""
        if not self._by_visit:
            return {"power": _IDLE_POWER}
        numbers = np.arange(self._reference.calls) + FIRST_REFERENCE
        sums = np.zeros((3, self.width + 1))
        for batch in self._source.capture(numbers, np.append(HELD, numbers[1:])):
            sites = self._reference.sites.locate(batch.fetch, batch.starts)
            for row, values in zip(
                sums, (None, batch.channels["data"], batch.channels["power"]), strict=True
            ):
                row += np.bincount(sites, values, len(row))
        data, power = np.rint(sums[1:] / np.maximum(sums[0], 1)).astype(np.uint16)
        return {"data": data, "power": power}

    def blocks(self, channels: Sequence[Channel], wanted: Mask | None = None) -> Iterator[Block]:
        absent = self._padding

        def work(rows: Numbers) -> Block:
            shape, done = (len(rows), self.width + 1), 0
            made = {c: np.full(shape, absent.get(c, 0), np.uint16) for c in channels}
            for batch in self._source.capture(*self._calls.draw(rows)):
                own = slice(done, done := done + len(batch.traces))
                self._lay_out(
                    batch, rows[own], {channel: each[own] for channel, each in made.items()}
                )
            return rows, {channel: each[:, :-1] for channel, each in made.items()}

        rows = np.arange(self._calls.count) if wanted is None else np.flatnonzero(wanted)
        yield from self._calls.in_blocks(work, rows, self.width)
        if (
            self._attributable < self.width
            and _MISALIGNED_NOTE not in self._calls.notes.summary_suffix
        ):
            self._calls.notes.summary_suffix += _MISALIGNED_NOTE

    def _lay_out(self, batch: CallBatch, calls: Numbers, into: dict[Channel, Array]) -> None:
        """Write a batch's samples to their columns. A spare last one takes those without any."""
        main, lengths = self._reference.main, np.diff(batch.starts)
        same_path = (lengths == len(main)).all() and (
            batch.fetch.reshape(len(calls), -1) == main
        ).all()
        if self._by_visit:
            same_addresses = (
                same_path and (batch.bus.reshape(len(calls), -1) == self._reference.bus).all()
            )
            self._features[0, calls] = lengths
            self._features[1, calls] = self._reference_hashes[0] if same_path else path_of(batch)
            self._features[2, calls] = (
                self._reference_hashes[1] if same_addresses else addresses_of(batch)
            )
        if same_path:
            for channel, rows in into.items():
                rows[:, : len(main)] = batch.channels[channel].reshape(len(lengths), -1)
            return
        columns = self._reference.sites.locate(batch.fetch, batch.starts)
        if not self._by_visit:
            times = np.arange(len(batch.fetch)) - np.repeat(batch.starts[:-1], lengths)
            diverged = int(times[times != columns].min(initial=self.width))
            self._attributable = min(self._attributable, diverged)
            columns = times.clip(max=self.width)
        cells = columns + np.repeat(np.arange(len(lengths)) * (self.width + 1), lengths)
        for channel, rows in into.items():
            rows.reshape(-1)[cells] = batch.channels[channel]

    def site(self, sample: int) -> Site | None:
        if sample >= self._attributable:
            return None
        return Site(self._reference.whole_stack_at(sample), self._reference.address_at(sample))
