"""Compares each run of an instruction with the same run in other traces, whose paths differ."""

import threading
from collections.abc import Callable, Sequence
from functools import partial

from leakbench.analysis.alignment import VisitTest
from leakbench.analysis.moments import Counts
from leakbench.capture.batch import CallBatch
from leakbench.capture.reference import Reference
from leakbench.results import Channel


class VisitSink:
    """Keeps a first-order test for each channel, with a sample for each visit of an instruction."""

    def __init__(self, channels: Sequence[Channel], reference: Reference) -> None:
        self.tests = {channel: VisitTest(reference.sites) for channel in channels}
        self._locks = {channel: threading.Lock() for channel in channels}

    @property
    def blank(self) -> Callable[[Reference], "VisitSink"]:
        return partial(VisitSink, [*self.tests])

    def add_calls(self, batch: CallBatch, group: str) -> None:
        cells = next(iter(self.tests.values())).cells(batch.fetch, batch.ragged(batch.fetch))
        for channel, test in self.tests.items():
            with self._locks[channel]:
                test.add(batch.channels[channel], cells)

    def totals(self) -> dict[Channel, Counts]:
        return {channel: test.sums for channel, test in self.tests.items()}

    def merge(self, totals: dict[Channel, Counts]) -> None:
        for channel, sums in totals.items():
            self.tests[channel].sums += sums
