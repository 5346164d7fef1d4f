"""Takes traces of a sampler on a CW305. Each counts only if its result matches the simulation's."""

from pathlib import Path

import numpy as np

from leakbench.capture.boards.bench import Bench, TransientError
from leakbench.capture.boards.digitiser import Codes
from leakbench.capture.boards.driver import (
    CALIBRATION,
    FAILURES,
    Driver,
    Duration,
    Expected,
    Mode,
    Request,
    copy_of,
    drawn,
)
from leakbench.capture.rtl.cw305 import registers
from leakbench.simulator.rtl import DesignSimulator
from leakbench.targets.inputs import Numbers
from leakbench.targets.platforms.scope_settings import BoardSettings

_CLOCK = 10e6
_TIMED_CALLS = 16


def with_clock(settings: BoardSettings) -> BoardSettings:
    return settings.model_copy(update={"clock": settings.clock or _CLOCK})


def duration_of(simulator: DesignSimulator) -> Duration:
    _, frames = drawn(simulator.inputs, Mode.FIXED_VS_RANDOM, CALIBRATION, _TIMED_CALLS)
    return Duration.among(simulator.time(frames)[0])


class Cw305Driver(Driver):
    messages = FAILURES | {
        "no_replies": "The sampler does not finish",
        "bad_replies": "The tape does not read back as it was written",
        "wrong_replies": "The board's samples or cycles are not the simulation's: lower `clock`",
    }

    def __init__(self, bench: Bench, simulator: DesignSimulator, settings: BoardSettings) -> None:
        self._simulator, self._identity = simulator, registers.identity_of(simulator.build.manifest)
        super().__init__(bench, with_clock(settings))

    def _connect(self, flash: bool) -> None:
        bitstream, clock = self._settings.bitstream, self._settings.clock or _CLOCK
        target = registers.connect(Path(bitstream) if bitstream and flash else None)
        self._on_close(target.dis)
        registers.power_up(target, clock)
        self._registers = registers.Registers(target, self._bench, self._identity)
        if oscilloscope := self._open_oscilloscope(clock):
            self.digitiser = oscilloscope
        else:
            self.digitiser = scope = self._open_scope(external_clock=True)
            scope.start_clocks()

    def _synchronise(self, reset: bool) -> None:
        self._registers.reset()

    def _expect(self, mode: Mode, first: int, count: int) -> Expected:
        labels, before = drawn(self._simulator.inputs, mode, first, count)
        after = copy_of(before)
        return Expected(labels, before, before, after, self._simulator.time(after)[0])

    def measure(self) -> Duration:
        return duration_of(self._simulator)

    def _capture(self, request: Request) -> tuple[Codes, Numbers]:
        expected, row, clock = request.expected, request.rows.start, self.digitiser.clock
        frame, cycles = expected.after[row], int(expected.cycles[row])
        leaks = request.mode == Mode.KNOWN_LEAK and bool(expected.labels[row])
        self._registers.load(frame["tape"].tobytes())
        self._arm(request, seconds=2 + cycles / clock)
        with self._registers.running(leaks, self._settings.settle / clock):
            codes = self.digitiser.collect()
        took, samples = self._registers.finish(len(frame["dout"]))
        if took != cycles or not np.array_equal(samples, frame["dout"]):
            raise TransientError("wrong_replies")
        if codes is None or self.digitiser.retriggered:
            raise TransientError("failed_captures")
        return codes, np.array([took])
