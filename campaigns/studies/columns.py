"""Emulated traces, of any lengths, laid out in columns."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Protocol, TypeVar

import numpy as np

from leakbench.analysis.grouping import Mask
from leakbench.campaigns.studies.evidence import Array, Block, Notes, Site
from leakbench.campaigns.studies.observers import addresses_of, path_of
from leakbench.capture.batch import CallBatch
from leakbench.capture.emulated import EmulatedSource
from leakbench.capture.reference import FIRST_REFERENCE, Reference
from leakbench.results import Channel
from leakbench.targets.inputs import HELD, Numbers

T = TypeVar("T")

_OUT_OF_STEP = " Paths part, and the traces were left out of step, which can hide much."
_IDLE_POWER = 1024


class _Calls(Protocol):
    """The numbered calls whose traces are laid out."""

    count: int
    notes: Notes

    @property
    def reference(self) -> Reference: ...

    def draw(self, rows: Numbers) -> tuple[Numbers, Numbers]: ...

    def in_blocks(
        self, work: Callable[[Numbers], T], rows: Numbers, samples: int
    ) -> Iterator[T]: ...


class Columns:
    """Lays traces out with a column for each time, or for each visit of an instruction.

    By time, a call that has ended is idle. By visit, a run that a call did not make is 0 on
    `control` and `address`, where that is the leak, and elsewhere its mean, which adds no noise.
    """

    start = 0

    def __init__(self, calls: _Calls, source: EmulatedSource, by_visit: bool) -> None:
        self._calls, self._source, self._by_visit = calls, source, by_visit
        self._reference = calls.reference
        self.width = self._reference.sites.count if by_visit else self._reference.longest
        self._placed = self.width if by_visit else self._reference.sites.length
        self._outlines = np.zeros((3, calls.count), np.int64)  # length, path and addresses
        (first,) = source.capture(np.array([FIRST_REFERENCE]), np.array([HELD]))
        self._usual = path_of(first)[0], addresses_of(first)[0]

    def outline(self, channel: Channel) -> dict[str, Array]:
        length, path, addresses = self._outlines
        own = {"control": {"path": path}, "address": {"addresses": addresses}}
        return {"length": length} | own.get(channel, {})

    @cached_property
    def _absent(self) -> dict[Channel, Array | int]:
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
        absent = self._absent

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
        if self._placed < self.width and _OUT_OF_STEP not in self._calls.notes.aside:
            self._calls.notes.aside += _OUT_OF_STEP

    def _lay_out(self, batch: CallBatch, calls: Numbers, into: dict[Channel, Array]) -> None:
        """The last column takes the samples that have no other."""
        main, lengths = self._reference.main, np.diff(batch.starts)
        alike = (lengths == len(main)).all() and (batch.fetch.reshape(len(calls), -1) == main).all()
        if self._by_visit:
            still = alike and (batch.bus.reshape(len(calls), -1) == self._reference.bus).all()
            self._outlines[0, calls] = lengths
            self._outlines[1, calls] = self._usual[0] if alike else path_of(batch)
            self._outlines[2, calls] = self._usual[1] if still else addresses_of(batch)
        if alike:
            for channel, rows in into.items():
                rows[:, : len(main)] = batch.channels[channel].reshape(len(lengths), -1)
            return
        columns = self._reference.sites.locate(batch.fetch, batch.starts)
        if not self._by_visit:
            times = np.arange(len(batch.fetch)) - np.repeat(batch.starts[:-1], lengths)
            parted = int(times[times != columns].min(initial=self.width))
            self._placed, columns = min(self._placed, parted), times.clip(max=self.width)
        cells = columns + np.repeat(np.arange(len(lengths)) * (self.width + 1), lengths)
        for channel, rows in into.items():
            rows.reshape(-1)[cells] = batch.channels[channel]

    def site(self, sample: int) -> Site | None:
        if sample >= self._placed:
            return None
        return Site(self._reference.whole_stack_at(sample), self._reference.address_at(sample))
