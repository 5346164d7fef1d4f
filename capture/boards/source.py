"""Provides the trace source of a board, with what its controls and its timer have shown."""

import math
import time
from functools import cached_property
from typing import cast

import numpy as np

from leakbench.analysis.grouping import Mask
from leakbench.analysis.sequence import Look
from leakbench.capture.batch import Sink
from leakbench.capture.boards.driver import FAILURES
from leakbench.capture.boards.series import counted_rows
from leakbench.capture.boards.session import Session
from leakbench.capture.recordings.stored import (
    NO_CONTROL,
    dead_set_up,
    outlasting,
    outlasting_doubt,
    retrying_doubt,
    stored_source,
)
from leakbench.capture.recordings.table import digest_of
from leakbench.capture.source import Facts, Monitor, Screening, TraceSource
from leakbench.metrics import TvlaMetrics
from leakbench.results import Channel, Slot, counted
from leakbench.targets.inputs import Numbers, cases_of

_UNREPORTED = {
    "cycles",
    "expands",
    "segments",
    "stream",
    "oscilloscope",
    "has_known_leak",
    "limits",
}


class BoardSource(TraceSource):
    channels = ("power",)
    lengths_may_vary = True  # a timer can glitch

    def __init__(self, session: Session) -> None:
        self._session, self._state, self._set_up = session, session.state, session.set_up
        self._build, self._store = session.acquisition.build, session.store
        self.planned = session.acquisition.settings.traces
        self.simulated, self.width = session.acquisition.simulated, session.set_up.samples

    def feed(self, sink: Sink, monitor: Monitor) -> bool:
        """Capture traces into the sink. Each fixed value gets an equal share of `hours`."""
        hours = (self._session.settings.hours or math.inf) / len(cases_of(self._build.manifest))
        self._session.fill(sink, monitor, time.monotonic() + 3600 * hours)
        return self._session.stopped_early

    @cached_property
    def looks(self) -> dict[Slot, list[Look]]:
        return self._session.looks

    def _all_cycles(self) -> Numbers:
        return (
            self._store.read("cycles", slice(None)) if self._store.rows else np.zeros(0, np.int64)
        )

    def facts(self, channel: Channel) -> Facts:
        cycles = self._all_cycles()[self._store.counted]
        outlasted, halted = (
            outlasting(self._store, cycles),
            dead_set_up(self._store) if self._session.dead else None,
        )
        partial = bool(self._set_up.offset or outlasted or not self._set_up.cycles)
        return Facts(
            self._metrics(cycles, partial),
            notes=self._notes(len(cycles), partial),
            doubt=halted
            or outlasting_doubt(self._store, outlasted)
            or retrying_doubt(self._store)
            or None,
            halted=halted,
            how_to_get_more="raise `traces` or `hours`",
        )

    def _own_metrics(self) -> TvlaMetrics:
        """Return the metrics that only this kind of board has."""
        return {}

    def _metrics(self, cycles: Numbers, partial: bool) -> TvlaMetrics:
        session, state, set_up = self._session, self._state, self._set_up
        shot = set_up.window.shots[0]
        metrics = {
            "scope": session.settings.scope,
            "noise": session.settings.noise if self.simulated else None,
            **set_up.model_dump(exclude=_UNREPORTED),
            "partial": partial,
            "batch": set_up.expands,
            "stitched": len(set_up.window.shots),
            "segments": shot.kept,
            "streamed": shot.streams,
            "fewest_cycles": int(cycles.min()) if cycles.any() else None,
            "most_cycles": int(cycles.max()) if cycles.any() else None,
            "settle": session.settings.settle,
            **self._own_metrics(),
            **{kind: state.mishaps.get(kind, 0) for kind in (*FAILURES, "resets")},
            "controls": state.controls,
            "known_leak_t": state.weakest_control,
            "drifted_controls": state.drifted,
            "excluded_traces": sum(end - first for first, end in state.excluded),
        }
        return cast(TvlaMetrics, metrics)

    def _notes(self, traces: int, partial: bool) -> list[str]:
        session, state, set_up = self._session, self._state, self._set_up
        tried = sum(state.mishaps.get(kind, 0) for kind in FAILURES)
        notes = {
            f"They cover only the {set_up.samples:,} samples from {set_up.offset:,}.": partial,
            f"It stopped on time, short of {self.planned:,}.": (
                traces < self.planned and not (session.dead or session.stopped_early)
            ),
            NO_CONTROL: set_up.has_known_leak and not state.controls,
            f"No control covers {state.uncontrolled:,} of them.": (
                state.controls and state.uncontrolled
            ),
            f"The set-up drifted, by up to {state.drift:.1f} codes, in {state.drifted:,} of "
            f"{counted(state.controls, 'control')}; that can hide a faint leak.": state.drifted,
            f"{counted(tried, 'failed exchange')} led to another try.": tried,
            "Of the traces, {:,} fixed and {:,} random ones were taken again.".format(
                *state.retried
            ): any(state.retried),
        }
        return [*(note for note, holds in notes.items() if holds), *set_up.limits]

    @property
    def control(self) -> TraceSource | None:
        control = self._session.control
        return stored_source(control, control.counted, self.width) if control.rows else None

    def screening(self) -> Screening | None:
        rows = self._store.counted
        return stored_source(self._store, rows, self.width).screening() if rows.any() else None

    def among(self, kept: Mask) -> TraceSource:
        return stored_source(self._store, self._store.counted, self.width).among(kept)

    def digest(self) -> str:
        store = self._store
        return digest_of(store.read("power", rows) for rows in counted_rows(store, self.width))

    def cycle_of(self, sample: int) -> int:
        """Return the cycle of the board's clock, counted from the trigger, that a sample is in."""
        return int((self._set_up.offset + sample) / self._set_up.samples_per_cycle)
