"""Fill the store of one fixed value, with controls in between."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from leakbench.analysis.grouping import Mask
from leakbench.analysis.outliers import screen
from leakbench.analysis.sequence import checkpoints
from leakbench.analysis.ttest import TTest
from leakbench.campaigns.boards.calibration import SetUp, calibrate
from leakbench.campaigns.boards.calls import FIXED_CONTROL, KNOWN_CONTROL, Calls
from leakbench.campaigns.boards.driver import Driver, Taken, Window
from leakbench.campaigns.boards.link import Mode
from leakbench.campaigns.boards.scope import Bench, Codes
from leakbench.campaigns.boards.series import BATCH_SAMPLES, Series
from leakbench.campaigns.boards.shape import Shape
from leakbench.campaigns.growth import Growth
from leakbench.campaigns.keeping import Shelf
from leakbench.campaigns.store import made_store, writing
from leakbench.errors import InputError
from leakbench.results import T_CAP
from leakbench.targets.inputs import cases_of

_BATCH = 64
_CONTROL_ALPHA = 1e-5  # that a dead set-up passes for a live one
_SAVE_EVERY = 2000  # traces, if there are no controls


class State(BaseModel):
    """What a store records with each batch."""

    mishaps: dict[str, int] = {}
    modelled: list[int] = []  # the fewest and the most modelled cycles of any trace
    checked: int = 0  # the rows at the last control that passed
    vouched: bool = False  # one has passed, and none has failed since
    failed: bool = False  # the last one did; it must pass, even if controls are turned off
    uncontrolled: int = 0  # the rows taken with controls turned off
    excluded: list[tuple[int, int]] = []
    # By order: traces, |t| and threshold, after the batches that pass a checkpoint.
    looks: dict[int, list[tuple[int, float, float]]] = {}
    controls: int = 0
    control_rows: int = 0
    weakest_control: float | None = None  # the known leak's least |t|
    drifted: int = 0  # controls that differ from the first
    drift: float = 0  # in codes: the furthest that the mean of a sample has moved in those


def batch_size(window: Window) -> int:
    kept = window.shots[0].kept
    return kept * max(1, min(-(-_BATCH // kept), BATCH_SAMPLES // (kept * window.samples)))


def _usual(power: Codes) -> Mask:
    """Return which traces of a control are not outliers."""
    return ~screen(lambda: [power], len(power)).outlying


def fixed_control_path(shelf: Shelf) -> Path:
    return Path(f"{shelf.stem}.control.zarr")


class Session:
    """The scope is opened only if there are traces to take. `dead` is a known leak that was
    missed."""

    def __init__(self, shelf: Shelf, bench: Bench, image: Path, closing: ExitStack) -> None:
        self.shelf, self.settings = shelf, shelf.settings
        self._bench, self._image, self._closing = bench, image, closing
        self.calls = Calls(shelf.build, shelf.inputs)
        self.cross_checked = self.calls.emulator.cross_check()
        self.dead = False
        # Half of α is for the samples, and half for the lengths of calls.
        self.alpha = self.settings.alpha / len(cases_of(shelf.build.manifest)) / 2
        self.growth = Growth(self.settings, self.alpha, self.settings.traces)
        self.set_up: SetUp
        if earlier := made_store(shelf.path):
            self.set_up = SetUp.model_validate(earlier.provenance["set_up"])
        else:
            self.set_up = calibrate(self._connected, self.settings)
        provenance = shelf.provenance(self.set_up.model.bits, set_up=self.set_up.model_dump())
        order, samples = max(self.settings.orders), self.set_up.samples
        store = closing.enter_context(writing(shelf.path, shelf.identity, provenance))
        self.series, self.state = Series(store, order, samples), State.model_validate(store.state)
        # Its identity names the main store, so that it cannot outlive that.
        beside = shelf.identity | {"control of the store": store.provenance["id"]}
        path = fixed_control_path(shelf)
        if not store.rows and not self.state.controls and made_store(path):
            shutil.rmtree(path)
        self.control = Series(
            closing.enter_context(writing(path, beside, provenance)), order, samples
        )

    @cached_property
    def _connected(self) -> Driver:
        assert self.calls.probes.size  # a function that fails or does not fit is never flashed
        driver = Driver(self._bench, self._image, self.calls, self.settings)
        self._closing.callback(driver.close)
        return driver

    @cached_property
    def _driver(self) -> Driver:
        driver, then = self._connected, self.set_up
        now = f"{driver.scope.model.name} {driver.scope.serial_number}"
        if now != (before := f"{then.scope_model} {then.serial_number}"):
            raise InputError(
                f"{self.shelf.path} was taken with the scope {before}, and this is {now}: "
                "attach that one, or choose another --out"
            )
        driver.set_gain(then.gain)
        return driver

    def _stated(self) -> dict[str, object]:
        self.state.mishaps = dict(Counter(self.state.mishaps) + self._driver.mishaps)
        self._driver.mishaps.clear()
        return self.state.model_dump()

    def fill(self, go_on: Callable[[], bool]) -> None:
        """Take batches until there are enough traces, a control fails, or `go_on` says to stop."""
        every, state, store = self.settings.control_every, self.state, self.series.store
        while (wanted := self.settings.traces - self.series.traces) > 0 and go_on():
            if self._has_shown_a_leak():
                break
            due = not state.vouched or store.rows - state.checked >= (every or _SAVE_EVERY)
            if due and not self._check():
                return
            count = min(wanted, batch_size(self.set_up.window))
            taken = self._take(count)
            if every and self._shape and self._shape.faded(taken):
                # By the next control, the set-up may have been mended.
                if not self._check():
                    return
                taken = self._take(count)
            self._keep(taken)
        if store.rows > state.checked:
            self._check()

    def _has_shown_a_leak(self) -> bool:
        """Look at the traces if a checkpoint has passed since the last look. A look at a store
        that was stopped is made again, so that the same command gives the same result."""
        traces, looks = self.series.traces, self.state.looks
        last = max((each[-1][0] for each in looks.values() if each), default=0)
        if last == traces > 0 or any(last < n <= traces for n in checkpoints(traces + 1)):
            self.growth.look({"power": self.series.halves})
            for slot, found in self.growth.looks.items():
                t, limit = (min(size, T_CAP) for size in (found[-1].t, found[-1].threshold))
                earlier = [each for each in looks.get(slot.order or 1, []) if each[0] < traces]
                looks[slot.order or 1] = [*earlier, (traces, t, limit)]
        return self.growth.stopped

    @cached_property
    def _shape(self) -> Shape | None:
        rows = min(self.control.store.rows, max(4, BATCH_SAMPLES // self.set_up.samples), 64)
        if rows < 4:
            return None
        power = self.control.store.read("power", slice(rows))
        usual = power[_usual(power)]
        return Shape(usual if len(usual) >= 4 else power)

    def _take(self, count: int) -> Taken:
        return self._driver.take(Mode.BY_COIN, self.series.store.rows, count, self.set_up.window)

    def _keep(self, taken: Taken) -> None:
        cycles = [*taken.expected.cycles[: len(taken.power)].tolist(), *self.state.modelled]
        self.state.modelled = [min(cycles), max(cycles)]
        self.series.append(taken, self._stated())

    def _check(self) -> bool:
        """Run the controls, and return whether the traces since the last ones count."""
        state, store = self.state, self.series.store
        if (self.settings.control_every or state.failed) and not self._sees_known_leak():
            state.excluded += [(state.checked, store.rows)] * (store.rows > state.checked)
            state.looks = {
                order: [look for look in looks if look[0] <= self._vouched_traces]
                for order, looks in state.looks.items()
            }
            self.dead, self.growth.stopped = True, False
        elif self.settings.control_every:
            self._fixed_against_fixed()
        else:
            state.uncontrolled += store.rows - state.checked
        state.checked, state.vouched, state.failed = store.rows, not self.dead, self.dead
        store.set_state(self._stated())
        if self.dead:
            self.series.recount()
        else:
            self.series.save()
            self.control.save()
        return not self.dead

    @property
    def _vouched_traces(self) -> int:
        checked = self.state.checked
        return checked - sum(end - first for first, end in self.state.excluded if end <= checked)

    def _sees_known_leak(self) -> bool:
        state, count = self.state, self.settings.control_traces
        first = KNOWN_CONTROL + state.control_rows
        taken = self._driver.take(Mode.KNOWN_LEAK, first, count, self.set_up.known_leak)
        power, labels, kept = taken.power, taken.expected.labels[:count], _usual(taken.power)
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

    def _fixed_against_fixed(self) -> None:
        """Take a block with the fixed secrets in both classes, and compare it with the first."""
        state, store, window = self.state, self.control.store, self.set_up.window
        block = range(state.control_rows, state.control_rows + self.settings.control_traces)
        while store.rows < block.stop:
            count = min(block.stop - store.rows, batch_size(window))
            self.control.append(
                self._driver.take(Mode.FIXED, FIXED_CONTROL + store.rows, count, window)
            )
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
            if (moved := test.assess(self.settings.alpha / share)[0].leaking).size:
                state.drifted += 1
                state.drift = max(state.drift, float(np.abs(shift[moved]).max()))


@contextmanager
def session_of(shelf: Shelf, bench: Bench, image: Path) -> Iterator[Session]:
    with ExitStack() as closing:
        yield Session(shelf, bench, image, closing)
