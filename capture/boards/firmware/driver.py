"""Takes traces from a board that runs leakbench's firmware.

A trace counts only with the firmware's reply, whose digest proves which call the trace shows.
"""

import math
from pathlib import Path

import numpy as np

from leakbench.capture.boards.bench import Bench, BoardError, TransientError
from leakbench.capture.boards.calibration import BRIEF, MARGIN
from leakbench.capture.boards.digitiser import Codes
from leakbench.capture.boards.driver import CALIBRATION, Driver, Duration, Expected, Mode, Request
from leakbench.capture.boards.firmware.calls import Calls
from leakbench.capture.boards.firmware.link import Area, Link
from leakbench.capture.boards.models import Shot
from leakbench.targets.inputs import Frames, Numbers, as_bytes
from leakbench.targets.platforms.scope_settings import BoardSettings

CYCLES_PER_TURN = 3  # of the firmware's idle loop, at the least


def overhead_cycles(calls: Calls, settings: BoardSettings) -> int:
    """Estimate the cycles that the firmware spends on a call outside the function under test."""
    drawn = sum(a.elements for a in calls.build.manifest.slots if a.role != "output")
    copied = 8 * calls.inputs.dtype.itemsize + calls.image.static_ram
    return 2000 + 220 * drawn + copied + settings.settle


def idle_turns(shot: Shot, samples_per_cycle: float, fewest: int) -> int:
    """Return the turns of the firmware's idle loop that must follow a call.

    The firmware must idle until the scope has its last sample, even after a call of `fewest`
    cycles.
    """
    last = int((shot.offset + shot.samples) / samples_per_cycle)
    return max(last - fewest, 0) // CYCLES_PER_TURN + 16


class FirmwareDriver(Driver):
    makes_segments = True

    def __init__(self, bench: Bench, image: Path, calls: Calls, settings: BoardSettings) -> None:
        assert calls.calibration_cycles.size  # a function that fails or is too big is never flashed
        self.calls, self._image = calls, image
        self.expands = settings.batch and calls.can_expand
        self._hash = bench.firmware_hash(calls.image.hash)
        super().__init__(bench, settings)

    def _connect(self, flash: bool) -> None:
        self.scope = scope = self._open_scope()
        if flash:
            self._bench.flash(scope.device, self._image, self.calls.board.chip)
        scope.start_clocks()
        self._link = Link(scope, self.failures)
        self.digitiser = self._open_oscilloscope(scope.clock) or scope

    def _synchronise(self, reset: bool) -> None:
        if reset:
            self.scope.reset_target()
        if (found := self._link.handshake()) != self._hash:
            raise BoardError(
                f"The board runs the firmware {found.hex()[:16]}, and this build is "
                f"{self._hash.hex()[:16]}: set flash = true"
            )
        if reset and self.expands:
            self._link.upload(Area.HELD, 0, self.calls.held)

    def _expect(self, mode: Mode, first: int, count: int) -> Expected:
        return self.calls.expect(mode, first, count)

    def measure(self) -> Duration:
        """Time the longest known call by the board's timer, and check that against the scope."""
        modelled = self.calls.calibration_cycles
        taken = self.take(Mode.FIXED_VS_RANDOM, CALIBRATION + int(modelled.argmax()), 1, BRIEF)
        (cycles,), count = taken.cycles.tolist(), self.digitiser.trigger_samples
        each = self.digitiser.samples_per_cycle
        if count is not None and abs(count / each - cycles) > 2 * MARGIN + cycles / 50:
            raise BoardError(
                f"The trigger lasts {cycles:,} of the board's cycles, and {count:,} of the scope's "
                f"samples, at {each} to a cycle. Check that the board runs on the scope's clock."
            )
        return Duration(cycles, Duration.among(modelled).varies)

    def _capture(self, request: Request) -> tuple[Codes, Numbers]:
        shot, mode, calls, expected = request.shot, request.mode, self.calls, request.expected
        if mode != Mode.KNOWN_LEAK and not self.expands:
            self._upload(expected.before[request.rows])
            mode = Mode.UPLOADED
        shortest = 0 if mode == Mode.KNOWN_LEAK else calls.fewest_cycles
        idle = idle_turns(shot, self.digitiser.samples_per_cycle, shortest)
        settle = 1 + self._settings.settle // CYCLES_PER_TURN
        each = 2 * int(expected.cycles[request.rows].max()) + 5 * idle
        each += overhead_cycles(calls, self._settings)
        each += calls.emulator.patience if calls.emulator.layout.prepare else 0
        seconds = math.ceil(1 + 2 * shot.calls * each / self.digitiser.clock)

        self._arm(request, seconds)
        seed, wipe = calls.inputs.seed, calls.wipe_bytes
        self._link.start(seed, request.first, wipe, settle, idle, shot.calls, mode)
        codes = self.digitiser.collect()
        # Read even after a failed capture, or the next trace would get this reply.
        digest, fewest, most = self._link.finish(seconds)
        assert expected.digests is not None
        if digest != expected.digests[request.rows].sum(dtype=np.uint32):
            raise TransientError("wrong_replies", self._difference(request))
        if codes is None or self.digitiser.retriggered:
            raise TransientError("failed_captures")
        ticks = np.full(shot.kept, most)
        if fewest != most:
            ticks = np.frombuffer(self._link.download(Area.CYCLES, 4 * shot.kept), "<u4")
        return codes, ticks.astype(np.int64) - calls.board.timer_overhead

    def _upload(self, frame: Frames) -> None:
        inputs = self.calls.inputs
        for argument in inputs.manifest.slots:
            if argument.role != "output":
                data = frame[argument.name].tobytes()
                self._link.upload(Area.FRAME, inputs.offset(argument.name), data)

    def _difference(self, request: Request) -> str:
        """Say where the last call's results differ from the emulator's, if they do."""
        if request.mode == Mode.KNOWN_LEAK:
            return ""
        ours = request.expected.after[request.rows][-1:]
        theirs = np.frombuffer(self._link.download(Area.FRAME, as_bytes(ours).size), ours.dtype)
        for name in self.calls.compared:
            here, there = np.ravel(theirs[name]), np.ravel(ours[name])
            if here.tobytes() != there.tobytes():
                at = int((here != there).argmax())
                return f": element {at} of `{name}` is {here[at]}, and not {there[at]}"
        return ""
