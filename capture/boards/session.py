"""Fills the store of one fixed value from a board, and runs controls between its batches.

A control has two parts. A known leak must show, or the traces since the last control are excluded;
and traces with the fixed secret are compared with the first control's, to detect drift. On a board
without a known leak, the first part asks only that the traces show more than noise.
"""

import math
import shutil
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property

import numpy as np
from pydantic import BaseModel

from leakbench.analysis.grouping import Mask
from leakbench.analysis.outliers import screen
from leakbench.analysis.sequence import Look, checkpoints
from leakbench.analysis.ttest import TTest
from leakbench.capture.batch import Sink
from leakbench.capture.boards.calibration import SetUp, calibrate
from leakbench.capture.boards.digitiser import Codes
from leakbench.capture.boards.driver import (
    FIXED_CONTROL,
    KNOWN_CONTROL,
    CapturedTraces,
    Driver,
    Mode,
    Window,
)
from leakbench.capture.boards.mean_trace import MeanTrace, shows_signal
from leakbench.capture.boards.models import Shot
from leakbench.capture.boards.series import BATCH_SAMPLES, Series, append
from leakbench.capture.checkpoint import Acquisition, StoreLocation
from leakbench.capture.recordings.stored import control_of
from leakbench.capture.source import Monitor
from leakbench.capture.store import existing_store, writing
from leakbench.errors import InputError
from leakbench.metrics import T_CAP
from leakbench.results import Slot
from leakbench.targets.platforms.scope_settings import BoardSettings

_BATCH = 64
_CONTROL_ALPHA = 1e-5  # the chance that a set-up which sees nothing passes the control
_SIGNAL_SAMPLES = 4096
_SAVE_EVERY = 2000  # the traces between saves of the sums, if there are no controls


class State(BaseModel):
    """Holds the progress of a capture, which its store records with each batch."""

    mishaps: dict[str, int] = {}  # the failures of each kind, and the resets
    retried: tuple[int, int] = 0, 0  # the traces of each class that were taken again
    modelled: list[int] = []  # the fewest and the most modelled cycles of any trace
    checked: int = 0  # the rows at the last control that passed
    vouched: bool = False  # a control has passed, and none has failed since
    failed: bool = False  # the last control failed; one must pass, even if controls are turned off
    uncontrolled: int = 0  # the rows taken with controls turned off
    excluded: list[tuple[int, int]] = []  # the ranges of rows that ended in a failed control
    # By order: traces, |t| and threshold, after the batches that pass a checkpoint.
    looks: dict[int, list[tuple[int, float, float]]] = {}
    controls: int = 0
    control_rows: int = 0
    weakest_control: float | None = None  # the known leak's least |t|
    drifted: int = 0  # controls that differ from the first
    drift: float = 0  # in codes: the furthest that the mean of a sample has moved in those


def batch_size(window: Window) -> int:
    """Return how many traces to take between commits: whole captures that fit in memory."""
    kept = window.shots[0].kept
    return kept * max(1, min(-(-_BATCH // kept), BATCH_SAMPLES // (kept * window.samples)))


def _inliers(power: Codes) -> Mask:
    """Return which traces of a control are not outliers."""
    return ~screen(lambda: [power], len(power)).outlying


class Session:
    """Takes a board's traces. It opens the scope only if there are traces to take."""

    def __init__(
        self,
        acquisition: Acquisition[BoardSettings],
        location: StoreLocation,
        connect: Callable[[], Driver],
        closing: ExitStack,
    ) -> None:
        self.acquisition, self.settings = acquisition, acquisition.platform_settings
        self._connect, self._closing = connect, closing
        self.dead = False  # whether the set-up has just missed a known leak
        self.stopped_early = False
        self.set_up: SetUp
        if earlier := existing_store(location.path):
            self.set_up = SetUp.model_validate(earlier.provenance["set_up"])
        else:
            self.set_up = calibrate(self._connected, self.settings)
        provenance = acquisition.provenance(self.set_up.model.bits, set_up=self.set_up.model_dump())
        self.store = closing.enter_context(writing(location.path, location.identity, provenance))
        self.state = State.model_validate(self.store.state)
        self.looks = {
            Slot("power", order): [
                Look(traces, t, limit if limit < T_CAP else math.inf) for traces, t, limit in looks
            ]
            for order, looks in self.state.looks.items()
        }
        beside = control_of(self.store)
        if not self.store.rows and not self.state.controls and existing_store(beside.path):
            shutil.rmtree(beside.path)
        self.control = closing.enter_context(writing(beside.path, beside.identity, provenance))

    @cached_property
    def _connected(self) -> Driver:
        driver = self._connect()
        self._closing.callback(driver.close)
        return driver

    @cached_property
    def _driver(self) -> Driver:
        driver, then = self._connected, self.set_up
        scope, describe = driver.digitiser, "{} {} at {:,.0f} samples a second".format
        now = describe(scope.model.name, scope.serial_number, scope.clock * scope.samples_per_cycle)
        before = describe(then.scope_model, then.serial_number, then.clock * then.samples_per_cycle)
        if now != before:
            raise InputError(
                f"{self.store.path} was taken with the scope {before}, and this is {now}: "
                "attach that one, or choose another --out"
            )
        driver.set_gain(then.gain)
        return driver

    def _updated_state(self) -> dict[str, object]:
        """Bring the state's failure counts and looks up to date, and return it for the store."""
        self.state.mishaps = dict(Counter(self.state.mishaps) + self._driver.failures)
        self._driver.failures.clear()
        self.state.looks = {
            slot.order or 1: [(e.traces, min(e.t, T_CAP), min(e.threshold, T_CAP)) for e in looks]
            for slot, looks in self.looks.items()
        }
        return self.state.model_dump()

    def fill(self, sink: Sink, monitor: Monitor, deadline: float) -> None:
        """Take batches until there are enough, a control fails, time is up or the monitor stops."""
        every, state, store = self.settings.control_every, self.state, self.store
        self._series = Series(store, self.set_up.samples, sink)
        monitor.taken(self._series.traces)
        while (wanted := self.acquisition.settings.traces - self._series.traces) > 0:
            monitor.pause()
            if time.monotonic() >= deadline:
                break
            if self._look_is_due() and monitor.look():
                self.stopped_early = True
                break
            due = not state.vouched or store.rows - state.checked >= (every or _SAVE_EVERY)
            if due and not self._run_controls():
                return
            count = min(wanted, batch_size(self.set_up.window))
            taken = self._take(count)
            if every and self._mean_trace and self._mean_trace.is_attenuated(taken):
                # Run the controls now, as the fault may be gone by the time the next is due.
                if not self._run_controls():
                    return
                taken = self._take(count)
            self._keep(taken)
            monitor.taken(len(taken.power))
        if store.rows > state.checked:
            self._run_controls()

    def _look_is_due(self) -> bool:
        """Return whether a checkpoint has passed since the last look.

        The last look at a store that was stopped is made again, so that it stops there again.
        """
        traces = self._series.traces
        last = max((each[-1].traces for each in self.looks.values() if each), default=0)
        return last == traces > 0 or any(last < n <= traces for n in checkpoints(traces + 1))

    @cached_property
    def _mean_trace(self) -> MeanTrace | None:
        """Return the mean of the first control traces, or None if there are too few."""
        rows = min(self.control.rows, max(4, BATCH_SAMPLES // self.set_up.samples), 64)
        if rows < 4:
            return None
        power = self.control.read("power", slice(rows))
        usual = power[_inliers(power)]
        return MeanTrace(usual if len(usual) >= 4 else power)

    def _take(self, count: int) -> CapturedTraces:
        return self._driver.take(Mode.FIXED_VS_RANDOM, self.store.rows, count, self.set_up.window)

    def _keep(self, taken: CapturedTraces) -> None:
        cycles = [*taken.expected.cycles[: len(taken.power)].tolist(), *self.state.modelled]
        self.state.modelled = [min(cycles), max(cycles)]
        labels = taken.expected.labels[: len(taken.power)][taken.retried]
        fixed, fresh = (np.bincount(labels, minlength=2) + self.state.retried).tolist()
        self.state.retried = fixed, fresh
        self._series.append(taken, self._updated_state())

    def _run_controls(self) -> bool:
        """Run the controls, and return whether the traces since the last ones count."""
        state, store = self.state, self.store
        works = self._sees_known_leak if self.set_up.has_known_leak else self._sees_signal
        if (self.settings.control_every or state.failed) and not works():
            state.excluded += [(state.checked, store.rows)] if store.rows > state.checked else []
            for looks in self.looks.values():
                looks[:] = [look for look in looks if look.traces <= self._checked_traces]
            self.dead, self.stopped_early = True, False
        elif self.settings.control_every:
            self._fixed_against_fixed()
        else:
            state.uncontrolled += store.rows - state.checked
        state.checked, state.vouched, state.failed = store.rows, not self.dead, self.dead
        store.set_state(self._updated_state())
        if self.dead:
            self._series.recount()
        else:
            self._series.save()
        return not self.dead

    @property
    def _checked_traces(self) -> int:
        """Return the number of traces up to the last control that are not excluded."""
        checked = self.state.checked
        return checked - sum(end - first for first, end in self.state.excluded if end <= checked)

    def _sees_known_leak(self) -> bool:
        """Capture the firmware's known leak, and return whether a t-test detects it."""
        state, count = self.state, self.settings.control_traces
        first = KNOWN_CONTROL + state.control_rows
        taken = self._driver.take(Mode.KNOWN_LEAK, first, count, self.set_up.known_leak)
        power, labels, kept = taken.power, taken.expected.labels[:count], _inliers(taken.power)
        tried = [kept] if kept.all() else [kept, np.ones(count, np.bool_)]
        for rows in tried:
            test = TTest()
            test.update(power[rows], labels[rows])
            if min(test.counts) < 2:
                continue
            (assessment,) = test.assess(_CONTROL_ALPHA / len(tried))
            if assessment.leaking.size:
                t = min(float(np.abs(assessment.t).max()), T_CAP)
                state.weakest_control = min(t, state.weakest_control or t)
                return True
        return False

    def _sees_signal(self) -> bool:
        """Capture the start of some calls, and return whether that shows more than noise."""
        set_up, count = self.set_up, self.settings.control_traces
        shot = Shot(set_up.offset, min(set_up.samples, set_up.model.samples, _SIGNAL_SAMPLES))
        first = KNOWN_CONTROL + self.state.control_rows
        taken = self._driver.take(Mode.FIXED, first, count, Window([shot], shot.samples))
        # The driver may have blanked what follows a call, and that step is no signal.
        end = int((taken.cycles.min() - 1) * set_up.samples_per_cycle) - shot.offset
        return shows_signal(
            taken.power[_inliers(taken.power), : max(end, 0) if set_up.cycles else None]
        )

    def _fixed_against_fixed(self) -> None:
        """Take a block with the fixed secrets in both classes, and compare it with the first."""
        state, store, window = self.state, self.control, self.set_up.window
        block = range(state.control_rows, state.control_rows + self.settings.control_traces)
        while store.rows < block.stop:
            count = min(block.stop - store.rows, batch_size(window))
            append(store, self._driver.take(Mode.FIXED, FIXED_CONTROL + store.rows, count, window))
        state.controls, state.control_rows = state.controls + 1, block.stop
        if block.start:
            test, shift = TTest(), np.zeros(window.samples)
            step, count = batch_size(window), min(len(block), block.start)
            for label, first in enumerate((0, block.start)):
                for at in range(first, first + count, step):
                    power = store.read("power", slice(at, min(at + step, first + count)))
                    test.update(power, np.full(len(power), label))
                    shift += (2 * label - 1) * power.sum(axis=0, dtype=np.float64) / count
            # The k-th comparison takes 1 / k(k + 1) of α, so any number of them stay within it.
            share = (state.controls - 1) * state.controls
            if (moved := test.assess(self.acquisition.settings.alpha / share)[0].leaking).size:
                state.drifted += 1
                state.drift = max(state.drift, float(np.abs(shift[moved]).max()))
