"""Traces of a sampler on a CW305. Each counts only if the board's reply is the simulation's."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from leakbench.analysis.ttest import Assessment
from leakbench.campaigns import tvla
from leakbench.campaigns.attribution import Attribution
from leakbench.campaigns.boards.calibration import find_gain
from leakbench.campaigns.boards.calls import CALIBRATION
from leakbench.campaigns.boards.driver import MISHAPS, TRIES
from leakbench.campaigns.boards.interrupts import interruptible
from leakbench.campaigns.boards.link import MishapError
from leakbench.campaigns.boards.models import Shot, single
from leakbench.campaigns.boards.scope import (
    BoardError,
    Codes,
    NoScopeError,
    Scope,
    UsbBench,
    usb_errors,
)
from leakbench.campaigns.capture import Capture
from leakbench.campaigns.departures import Departures
from leakbench.campaigns.hardware import registers
from leakbench.campaigns.keeping import Shelf, Work
from leakbench.campaigns.replay import StoredSource
from leakbench.campaigns.screening import StoredTraces
from leakbench.campaigns.sources import Batch, TraceSource
from leakbench.campaigns.store import made_store, writing
from leakbench.errors import InputError
from leakbench.results import T_CAP, Channel, Finding, Location, Metrics, Outcome
from leakbench.settings import Settings
from leakbench.targets.build import Build
from leakbench.targets.hardware.design import Design
from leakbench.targets.hardware.simulator import Simulator
from leakbench.targets.inputs import HELD, Frames, Numbers
from leakbench.targets.lockstep import LockStep

CLOCK = 10e6
MARGIN = 8  # cycles after the last
_CALIBRATION_TRACES = 16
_WHY = MISHAPS | {
    "no_replies": "The sampler does not finish",
    "bad_replies": "The tape does not read back as it was written",
    "wrong_replies": "The board's samples or cycles are not the simulation's: lower `clock`",
}


def run(build: Build, settings: Settings, work: Work) -> list[Outcome]:
    try:
        return tvla.run(build, settings, replace(work, cores=1), _Rig())
    except NoScopeError as error:
        skipped = {"verdict": "skipped", "reason": str(error)}
        return [Outcome(**slot._asdict() | skipped) for slot in tvla.slots(settings)]
    except usb_errors() as error:
        raise BoardError(
            f"{error}. What is stored is kept, and the same command resumes."
        ) from None


class _Rig(tvla.Rig):
    @contextmanager
    def open(self, shelf: Shelf) -> Iterator[TraceSource]:
        settings, identity = shelf.settings, registers.identity_of(shelf.build.manifest)
        settings = settings.model_copy(update={"clock": settings.clock or CLOCK})
        bitstream = Path(settings.bitstream) if settings.bitstream and settings.flash else None
        with ExitStack() as closing:
            with interruptible():
                target = registers.connect(bitstream, settings.clock or CLOCK)
                closing.callback(_close, target.dis)
                scope = Scope(UsbBench(None, settings.serial_number), settings)
                closing.callback(_close, scope.close)
                scope.follow_clock()
                self._source = BoardSource(shelf, registers.Registers(target, identity), scope)
            provenance = shelf.provenance(scope.model.bits, set_up=self._source.set_up)
            store = closing.enter_context(writing(shelf.path, shelf.identity, provenance))
            self._stored = StoredSource(self._source, store, ["power"], settings.traces)
            yield self._stored

    def attribution(self, capture: Capture, build: Build, settings: Settings) -> Attribution:
        return _ByCycle(capture, self._source)

    def measured(self, count: int) -> StoredTraces:
        return StoredTraces(self._stored.store, np.ones(count, np.bool_))


def _close(close: Any) -> None:
    with suppress(*usb_errors()):
        close()


class BoardSource:
    """A store that has been begun gives it its gain, and must be of the same scope."""

    def __init__(self, shelf: Shelf, link: registers.Registers, scope: Scope) -> None:
        assert isinstance(shelf.build, Design)
        self.design, self.inputs, self.scope, self._link = shelf.build, shelf.inputs, scope, link
        self.engine: LockStep | None = None
        self._simulator, self._mishaps = Simulator(self.design, self.inputs), Counter[str]()
        settings, each = shelf.settings, scope.samples_per_cycle
        self._whole = (int(self._simulator.time(self.inputs.sample(1))[0][0]) + MARGIN) * each
        if settings.offset >= self._whole:
            raise InputError(
                f"`offset` is {settings.offset:,}, past a call's {self._whole:,} samples"
            )
        self.offset, self.samples = (
            settings.offset,
            settings.samples or self._whole - settings.offset,
        )
        streams = settings.stream and scope.clock * each <= scope.model.stream_rate
        self._shots = single(scope.model, self.offset, self.samples, streams)
        self.set_up: dict[str, Any] = {
            "scope_model": scope.model.name,
            "serial_number": scope.serial_number,
            "clock": scope.clock,
            "samples_per_cycle": each,
            "offset": self.offset,
        }
        gain = settings.gain
        if earlier := made_store(shelf.path):
            then = earlier.provenance["set_up"]
            if (gain := then["gain"]) is None or then != self.set_up | {"gain": gain}:
                raise InputError(
                    f"{shelf.path} was taken with the scope {then['scope_model']} "
                    f"{then['serial_number']}: attach that one, or choose another --out"
                )
        self.set_up["gain"] = self._calibrate(gain)

    def _calibrate(self, gain: float | None) -> float:
        traces = np.arange(_CALIBRATION_TRACES) + CALIBRATION

        def take(gain: float) -> Codes:
            self.scope.set_gain(gain)
            return self._take(traces, self.inputs.donors(traces))[0]

        gain = find_gain(take, self.scope.model) if gain is None else gain
        codes = take(gain)
        # Noise alone would leave the mean trace this much variance. The clock adds far more.
        if codes.mean(axis=0).var() <= 2 * codes.var(axis=0, ddof=1).mean() / len(codes):
            raise BoardError(
                "The traces show only noise, and not even the clock: check the cable from the "
                "board's amplifier to the scope, and `gain`"
            )
        return gain

    def _take(self, traces: Numbers, donors: Numbers) -> tuple[Codes, Any]:
        frames = self.inputs.frames(traces, donors)
        cycles, _ = self._simulator.time(frames)
        rows = [
            np.concatenate([self._persist(shot, frame, length) for shot in self._shots])
            for frame, length in zip(frames, cycles.tolist(), strict=True)
        ]
        return np.stack(rows)[:, : self.samples], frames

    @interruptible()
    def _persist(self, shot: Shot, frame: np.void, cycles: int) -> Codes:
        for _ in range(TRIES):
            try:
                self._link.load(frame["tape"].tobytes())
                self.scope.arm(shot, seconds=2 + cycles / self.scope.clock)
                self._link.start()
                codes = self.scope.collect()
                took, samples = self._link.finish(len(frame["dout"]))
                if took != cycles or not np.array_equal(samples, frame["dout"]):
                    raise MishapError("wrong_replies")
                if codes is None:
                    raise MishapError("failed_captures")
                return codes.ravel()
            except MishapError as mishap:
                last = mishap.kind
                self._mishaps[last] += 1
                self._link.reset()
        raise BoardError(f"{_WHY[last]}. That was after {TRIES} tries; what is stored is kept.")

    def capture(self, traces: Numbers, donors: Numbers) -> Iterator[Batch]:
        codes, frames = self._take(traces, donors)
        unseen = np.zeros(codes.size, np.uint32)
        yield Batch(
            traces=traces,
            labels=(donors != HELD).astype(np.uint8),
            starts=np.arange(len(traces) + 1) * self.samples,
            channels={"power": codes.ravel()},
            fetch=unseen,
            bus=unseen,
            after=frames,
        )

    def prepared(self, frames: Frames) -> Frames:
        return frames  # a design has no `prepare`

    def unread_secrets(self, whole: bool = True) -> list[str]:
        return self._simulator.unread_secrets()

    @property
    def partial(self) -> bool:
        return bool(self.offset) or self.samples < self._whole

    def metrics(self) -> Metrics:
        counts = {kind: self._mishaps[kind] for kind in _WHY if kind != "usb_errors"}
        return self.set_up | counts | {"stitched": len(self._shots), "partial": self.partial}


class _ByCycle(Attribution):
    """A probe sees no signal apart from the others."""

    def __init__(self, capture: Capture, board: BoardSource) -> None:
        super().__init__(capture)
        self._board = board

    def metrics(self) -> Metrics:
        return {"parted_at": None}

    def place_of(self, sample: int) -> Location | None:
        return None

    def aside(self, channel: Channel) -> str:
        board = self._board
        part = f" They cover only the {board.samples:,} samples from {board.offset:,}."
        return part * board.partial + " No control has shown that the set-up can see a leak."

    def findings(
        self,
        channel: Channel,
        order: int,
        assessment: Assessment,
        departures: Departures,
        visits: Assessment | None,
    ) -> tuple[list[Finding], str | None]:
        board, peak = self._board, assessment.peak
        cycle = (board.offset + peak) // board.scope.samples_per_cycle
        finding = Finding.at(
            board.design.place_of(None),
            "power",
            detail=f"It is strongest at about cycle {cycle:,}. The platform rtl names signals.",
            cycle=cycle,
            samples=len(assessment.leaking),
            max_t=min(abs(float(assessment.t[peak])), T_CAP),
        )
        return [finding], None
