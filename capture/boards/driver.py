"""Takes traces from a board, and recovers from failed captures and replies.

A trace counts only with the firmware's reply, whose digest proves which call the trace shows.
"""

import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from leakbench.capture.boards.calls import Calls, Expected
from leakbench.capture.boards.interrupts import interruptible
from leakbench.capture.boards.link import Area, Link, Mode, TransientError
from leakbench.capture.boards.models import Shot
from leakbench.capture.boards.scope import (
    Bench,
    BoardError,
    Codes,
    NoScopeError,
    Scope,
    usb_errors,
)
from leakbench.targets.inputs import Frames, Numbers, as_bytes
from leakbench.targets.platforms.scope_settings import BoardSettings

T = TypeVar("T")
TRIES = 8
_USB_SECONDS = 1.0
# The kinds of failure, by the metric that counts each, and the message if retries do not help.
FAILURES = {
    "failed_captures": "The scope sees no trigger, or loses samples. Check the wire to TIO4",
    "no_replies": "The board does not reply. Check that it is the platform that was named, its "
    "clock and serial wires, and that the firmware was flashed",
    "bad_replies": "The board's replies are garbled. Check its clock and serial wires",
    "stale_replies": "The board's replies are those to earlier requests",
    "wrong_replies": "The board's results are not the emulator's",
    "usb_errors": "USB fails",
}


class _Recovery(IntEnum):
    """Lists the steps of recovery after a failure. Each includes those before it."""

    NONE = 0
    HANDSHAKE = 1
    RESET = 2
    RECONNECT = 3


@dataclass(frozen=True)
class Window:
    """Lists the captures that are stitched into one trace, and gives the trace's length."""

    shots: list[Shot]
    samples: int


@dataclass(frozen=True)
class CapturedTraces:
    """Holds consecutive traces from a board, with the emulator's prediction for their calls."""

    expected: Expected  # of these traces, and perhaps more
    power: Codes
    cycles: Numbers  # of the function, by the board's own timer


def overhead_cycles(calls: Calls) -> int:
    """Estimate the cycles that the firmware spends on a call outside the function under test."""
    drawn = sum(a.elements for a in calls.build.manifest.slots if a.role != "output")
    return 2000 + 220 * drawn + 8 * calls.inputs.dtype.itemsize + calls.image.static_ram


def idle_turns(shot: Shot, samples_per_cycle: int, fewest: int) -> int:
    """Return the turns of the firmware's 3-cycle idle loop that must follow a call.

    The firmware must idle until the scope has its last sample, even after a call of `fewest`
    cycles.
    """
    return max((shot.offset + shot.samples) // samples_per_cycle - fewest, 0) // 3 + 16


class Driver:
    """Drives a scope and its board, and retries each step that fails.

    `failures` counts each kind of failure, and the resets, for the caller to read and clear.
    """

    def __init__(self, bench: Bench, image: Path, calls: Calls, settings: BoardSettings) -> None:
        self._bench, self._settings, self.calls = bench, settings, calls
        self.failures: Counter[str] = Counter()
        self.expands = settings.batch and calls.can_expand
        self._gain: float | None = None
        self._recovery = _Recovery.RESET
        with ExitStack() as on_failure:
            with interruptible():
                self.scope = Scope(bench, settings)
                on_failure.callback(self.close)
                if settings.flash:
                    self.scope.flash(image)
                self._open_link()
            on_failure.pop_all()

    def _open_link(self) -> None:
        self.scope.start_clocks()
        self.scope.set_gain(self._gain)
        self._link = Link(self.scope, self.failures)

    def close(self) -> None:
        with suppress(*usb_errors()):
            self.scope.close()

    def set_gain(self, gain: float | None) -> None:
        self._gain = gain
        self._with_retries(lambda: self.scope.set_gain(gain))

    def _recover(self) -> None:
        """Carry out the pending recovery: reconnect the scope, reset the board, and handshake."""
        if self._recovery >= _Recovery.RECONNECT:
            known = self.scope.serial_number
            self.close()
            self.scope = Scope(self._bench, self._settings)
            if self.scope.serial_number != known:
                raise BoardError(f"The scope {known} has gone, and another is in its place")
            self._open_link()
        if self._recovery >= _Recovery.RESET:
            self.scope.reset_target()
        if (
            self._recovery >= _Recovery.HANDSHAKE
            and (found := self._link.handshake()) != self.calls.image.hash
        ):
            raise BoardError(
                f"The board runs the firmware {found.hex()[:16]}, and this build is "
                f"{self.calls.image.hash.hex()[:16]}: set flash = true"
            )
        if self._recovery >= _Recovery.RESET and self.expands:
            self._link.upload(Area.HELD, 0, self.calls.held)
        self._recovery = _Recovery.NONE

    def _with_retries(self, step: Callable[[], T]) -> T:
        """Run a step up to TRIES times, with a stronger recovery before each further try."""
        last = ""
        unplugged: tuple[type[Exception], ...] = (*usb_errors(), NoScopeError)
        for tried in range(TRIES):
            try:
                with interruptible():
                    self._recover()
                    return step()
            except TransientError as failure:
                kind, last = failure.kind, f"{FAILURES[failure.kind]}{failure.detail}"
                hung = kind in ("no_replies", "wrong_replies")
                recovery = _Recovery.RESET if hung or tried else _Recovery.HANDSHAKE
                if tried > 2 and kind == "failed_captures":
                    recovery = _Recovery.RECONNECT
            except unplugged as error:
                kind, last, recovery = "usb_errors", f"USB fails ({error})", _Recovery.RECONNECT
                time.sleep(_USB_SECONDS * tried)  # a scope takes a while to reappear on USB
            self._recovery = max(self._recovery, recovery)
            self.failures.update([kind, "resets"] if self._recovery >= _Recovery.RESET else [kind])
        raise BoardError(f"{last}. That was after {TRIES} tries; what is stored is kept.")

    def take(self, mode: Mode, first: int, count: int, window: Window) -> CapturedTraces:
        """Capture `count` consecutive traces."""
        calls, kept = window.shots[0].calls, window.shots[0].kept
        starts = range(0, count, kept)
        expected = self.calls.expect(mode, first, starts[-1] + calls)
        power = np.empty((starts[-1] + kept, sum(s.samples for s in window.shots)), np.uint16)
        cycles = np.empty(len(power), np.int64)
        for at in starts:
            rows, column = slice(at, at + kept), 0
            for shot in window.shots:
                run = _Command(mode, first + at, shot, expected, slice(at, at + calls))
                power[rows, column : column + shot.samples], cycles[rows] = self._with_retries(
                    partial(self._capture, run)
                )
                column += shot.samples
        return CapturedTraces(
            expected,
            power[:count, : window.samples],
            cycles[:count] - self.calls.board.timer_overhead,
        )

    def _capture(self, run: "_Command") -> tuple[Codes, Numbers]:
        """Make one capture, check the board's reply, and return the codes and the calls' cycles."""
        shot, mode, calls, scope = run.shot, run.mode, self.calls, self.scope
        if mode != Mode.KNOWN_LEAK and not self.expands:
            self._upload(run.expected.before[run.rows])
            mode = Mode.UPLOADED
        shortest = 0 if mode == Mode.KNOWN_LEAK else calls.fewest_cycles
        idle = idle_turns(shot, scope.samples_per_cycle, shortest)
        each = 2 * int(run.expected.cycles[run.rows].max()) + 5 * idle + overhead_cycles(calls)
        each += calls.emulator.patience if calls.emulator.layout.prepare else 0
        seconds = math.ceil(1 + 2 * shot.calls * each / scope.clock)

        scope.arm(shot, seconds)
        self._link.start(calls.inputs.seed, run.first, calls.wipe_bytes, idle, shot.calls, mode)
        codes = scope.collect()
        # Read even after a failed capture, or the next trace would get this reply.
        digest, fewest, most = self._link.finish(seconds)
        if digest != run.expected.digests[run.rows].sum(dtype=np.uint32):
            raise TransientError("wrong_replies", self._difference(run))
        if codes is None:
            raise TransientError("failed_captures")
        if fewest == most:
            return codes, np.full(shot.kept, most)
        timed = self._link.download(Area.CYCLES, 4 * shot.kept)
        return codes, np.frombuffer(timed, "<u4").astype(np.int64)

    def _upload(self, frame: Frames) -> None:
        inputs = self.calls.inputs
        for argument in inputs.manifest.slots:
            if argument.role != "output":
                data = frame[argument.name].tobytes()
                self._link.upload(Area.FRAME, inputs.offset(argument.name), data)

    def _difference(self, run: "_Command") -> str:
        """Say where the last call's results differ from the emulator's, if they do."""
        if run.mode == Mode.KNOWN_LEAK:
            return ""
        ours = run.expected.after[run.rows][-1:]
        theirs = np.frombuffer(self._link.download(Area.FRAME, as_bytes(ours).size), ours.dtype)
        for name in self.calls.compared:
            here, there = np.ravel(theirs[name]), np.ravel(ours[name])
            if here.tobytes() != there.tobytes():
                at = int((here != there).argmax())
                return f": element {at} of `{name}` is {here[at]}, and not {there[at]}"
        return ""


@dataclass(frozen=True)
class _Command:
    """Describes one command to the firmware, which makes the calls from trace `first` on.

    `rows` are the rows of `expected` that belong to those calls.
    """

    mode: Mode
    first: int
    shot: Shot
    expected: Expected
    rows: slice
