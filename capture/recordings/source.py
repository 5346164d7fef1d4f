"""Provides the trace source for traces that were recorded earlier."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from leakbench.analysis.grouping import Mask
from leakbench.analysis.outliers import screen
from leakbench.analysis.sequence import checkpoints
from leakbench.capture.batch import Sink
from leakbench.capture.recordings.blocks import Adder, Plan, add_blocks
from leakbench.capture.recordings.layout import ClassLayout, alternating_halves
from leakbench.capture.recordings.recording import Recording, lengths_of
from leakbench.capture.source import ClassOrder, Facts, Monitor, Screening, TraceSource
from leakbench.results import Channel

_LOWER_GAIN = "record with a lower gain, or choose other samples with --samples FIRST:END"
_ON_ONE_CORE: Adder = partial(add_blocks, 1)


@dataclass
class RecordedSource(TraceSource):
    """Yields some `samples` of a recording's traces: of all, or of those that are `kept`."""

    recording: Recording
    samples: range
    # Returns the classes of all traces, or of those kept. It is lazy, as some studies need none.
    layout_among: Callable[[Mask | None], ClassLayout]
    add: Adder = field(default=_ON_ONE_CORE)
    kept: Mask | None = None
    clipping_advice: str = _LOWER_GAIN

    def __post_init__(self) -> None:
        recording, samples = self.recording, self.samples
        self.channels, self.planned = [recording.channel], recording.samples.rows
        self.simulated = recording.simulated
        self.width, self.first_sample = len(samples), samples.start
        self.lengths = lengths_of(recording)  # of the whole traces
        self._within = (
            None if self.lengths is None else (self.lengths - samples.start).clip(0, len(samples))
        )
        self.lengths_may_vary = any(
            each is not None and np.ptp(each) for each in (self._within, recording.cycles)
        )

    @cached_property
    def layout(self) -> ClassLayout:
        return self.layout_among(self.kept)

    @property
    def groups(self) -> Sequence[str]:
        return [*self.layout.groups]

    @property
    def class_order(self) -> ClassOrder | None:
        return self.layout.order

    def feed(self, sink: Sink, monitor: Monitor) -> bool:
        recording, stops, before = self.recording, checkpoints(self.planned)[:-1], 0
        plan = Plan(
            self.layout.groups,
            recording.channel,
            self.samples,
            self._within,
            recording.cycles,
            stops,
        )
        for done in self.add(recording, plan, sink):
            monitor.taken(done - before)
            before = done
            if done in stops and monitor.look():
                return True
        return False

    def notes(self, use: str) -> list[str]:
        """Return sentences on what was left out. `use` is a participle, such as "tested"."""
        samples, notes = self.samples, list(self.recording.notes)
        if len(samples) < self.recording.samples.width:
            notes.append(f"Only samples {samples[0]:,} to {samples[-1]:,} were {use}.")
        return notes

    def facts(self, channel: Channel) -> Facts:
        doubt = self.recording.doubt or None
        return Facts(notes=self.notes("tested"), doubt=doubt, how_to_get_more="record more")

    @property
    def control(self) -> "RecordedSource | None":
        control = self.recording.control
        return (
            randomly_labelled_source(control, self.samples, self.clipping_advice)
            if control
            else None
        )

    def screening(self) -> Screening | None:
        return self._screening

    @cached_property
    def _screening(self) -> Screening | None:
        """Screen the power samples that every trace has. No other channel is measured."""
        recording, first, end = self.recording, self.samples.start, self.samples.stop
        if self.lengths is not None:
            end = min(end, int(self.lengths.min()))
        if recording.channel != "power" or end <= first:
            return None
        found = screen(partial(recording.blocks, range(first, end)), self.planned, recording.limits)
        return Screening(found, self.clipping_advice, recording.numbers, first)

    def among(self, kept: Mask) -> "RecordedSource":
        return replace(self, kept=kept)


def randomly_labelled_source(
    recording: Recording, samples: range, clipping_advice: str
) -> RecordedSource:
    """Return the source of a recording whose `labels` leakbench itself chose by a fair coin."""
    layout = partial(alternating_halves, recording.field("labels").whole())
    return RecordedSource(recording, samples, layout, clipping_advice=clipping_advice)
