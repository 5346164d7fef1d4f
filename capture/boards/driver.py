"""Takes traces from a board of any kind, and recovers from failed captures and replies."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.grouping import Mask
from leakbench.capture.boards.bench import (
    Bench,
    BoardError,
    NoScopeError,
    TransientError,
    library,
    usb_errors,
)
from leakbench.capture.boards.digitiser import Codes, Digitiser
from leakbench.capture.boards.interrupts import interruptible
from leakbench.capture.boards.models import Shot
from leakbench.capture.boards.plugin import PluginScope
from leakbench.capture.boards.scope import Scope
from leakbench.targets.inputs import HELD, Frames, Inputs, Numbers, as_bytes
from leakbench.targets.platforms.scope_settings import BoardSettings

T = TypeVar("T")
TRIES = 8
# The first trace numbers of the calibration and of the two controls. No test reaches them.
CALIBRATION, FIXED_CONTROL, KNOWN_CONTROL = 1 << 62, 1 << 61, 1 << 60
_USB_SECONDS = 1.0
# The kinds of failure, by the metric that counts each, and the message if retries do not help.
FAILURES = {
    "failed_captures": "The scope sees no trigger, or loses samples. Check the trigger's wire",
    "no_replies": "The board does not reply. Check that it is the platform that was named, its "
    "clock and serial wires, and that the firmware was flashed",
    "bad_replies": "The board's replies are garbled. Check its clock and serial wires",
    "stale_replies": "The board's replies are those to earlier requests",
    "wrong_replies": "The board's results are not the emulator's",
    "usb_errors": "The connection to an instrument fails",
}


class Mode(IntEnum):
    """Says where a call's inputs come from. leakbench's firmware has the same numbers."""

    FIXED_VS_RANDOM = 0  # a fair coin chooses the class
    FIXED = 1  # both classes have the fixed secrets
    UPLOADED = 2  # they were sent to leakbench's firmware beforehand
    KNOWN_LEAK = 3  # the class switches something that is known to leak


class Recovery(IntEnum):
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
class Expected:
    """Holds the inputs of consecutive calls, with their results and cycles if a model has them.

    Without a model, the cycles are zeros, and the driver fills `after` in from the board's replies.
    """

    labels: NDArray[np.uint8]
    before: Frames  # as they are drawn and sent
    prepared: Frames  # as the function gets them
    after: Frames
    cycles: Numbers
    digests: NDArray[np.uint32] | None = None  # with which leakbench's firmware must reply


@dataclass(frozen=True)
class CapturedTraces:
    """Holds consecutive traces from a board, with their calls."""

    expected: Expected  # of these traces, and perhaps more
    power: Codes
    cycles: Numbers  # of each call, as they were measured; zeros if they cannot be
    retried: Mask  # whether each was taken again, on its own, after a failure


@dataclass(frozen=True)
class Request:
    """Describes one capture, of the calls from trace `first` on, which are `rows` of `expected`."""

    mode: Mode
    first: int
    shot: Shot
    expected: Expected
    rows: slice


@dataclass(frozen=True)
class Duration:
    """Gives the cycles of the longest call that was seen, and whether others were shorter."""

    cycles: int
    varies: bool

    @classmethod
    def among(cls, cycles: Numbers) -> "Duration":
        return cls(int(cycles.max()), bool(cycles.min() != cycles.max()))


def drawn(inputs: Inputs, mode: Mode, first: int, count: int) -> tuple[NDArray[np.uint8], Frames]:
    """Return the classes and the inputs of consecutive traces."""
    traces = np.arange(first, first + count, dtype=np.int64)
    by_class = mode == Mode.FIXED_VS_RANDOM
    reference_calls = inputs.reference_calls(traces) if by_class else np.full(count, HELD)
    return inputs.labels(traces), inputs.frames(traces, reference_calls)


def copy_of(frames: Frames) -> Frames:
    """Return a copy of the frames that includes the padding between their fields."""
    return as_bytes(frames).copy().view(frames.dtype)[:, 0]


class Driver(ABC):
    """Drives a scope and its board, and retries each step that fails.

    `failures` counts each kind of failure, and the resets, for the caller to read and clear.
    """

    messages: ClassVar[dict[str, str]] = FAILURES
    has_known_leak: ClassVar[bool] = True
    makes_segments: ClassVar[bool] = False  # whether one request can make several calls
    expands = False  # whether the board derives the inputs from the seed, so that none are sent
    digitiser: Digitiser

    def __init__(self, bench: Bench, settings: BoardSettings) -> None:
        library()  # it raises if chipwhisperer is missing, before usb_errors() needs its usb1
        self._bench, self._settings = bench, settings
        self.failures: Counter[str] = Counter()
        self._gain: float | None = None
        self._recovery, self._connections = Recovery.RESET, ExitStack()
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            try:
                with interruptible():
                    self._connect(flash=settings.flash)
            except usb_errors() as error:
                raise BoardError(f"The bench could not be set up ({error}).") from None
            on_failure.pop_all()

    @abstractmethod
    def _connect(self, flash: bool) -> None:
        """Open and set up the instruments and the board, and choose the `digitiser`."""

    @abstractmethod
    def _synchronise(self, reset: bool) -> None:
        """Bring the board to where it waits for a request, by way of a reset if that is asked."""

    @abstractmethod
    def _expect(self, mode: Mode, first: int, count: int) -> Expected: ...

    @abstractmethod
    def _capture(self, request: Request) -> tuple[Codes, Numbers]:
        """Make one capture, check the board's reply, and return the codes and the calls' cycles."""

    @abstractmethod
    def measure(self) -> Duration | None:
        """Return how long a call lasts, or None if nothing on the bench can tell."""

    def _open_scope(self, external_clock: bool = False) -> Scope:
        scope = Scope(self._bench, self._settings, external_clock)
        self._on_close(scope.close)
        return scope

    def _open_oscilloscope(self, clock: float) -> PluginScope | None:
        """Open the oscilloscope that takes the samples in the scope's place, if there is one."""
        if not self._settings.oscilloscope:
            return None
        oscilloscope = PluginScope(self._settings, clock)
        self._on_close(oscilloscope.close)
        return oscilloscope

    def _on_close(self, close: Callable[[], object]) -> None:
        self._connections.enter_context(suppress(*usb_errors()))
        self._connections.callback(close)

    def close(self) -> None:
        self._connections.close()

    def set_gain(self, gain: float | None) -> None:
        self._gain = gain
        self._with_retries(lambda: self.digitiser.set_gain(gain))

    def _recover(self) -> None:
        """Carry out the pending recovery: reconnect, reset the board, and handshake."""
        if self._recovery >= Recovery.RECONNECT:
            known = self.digitiser
            self.close()
            self._connect(flash=False)
            now = self.digitiser
            if (now.serial_number, now.samples_per_cycle) != (
                known.serial_number,
                known.samples_per_cycle,
            ):
                raise BoardError(
                    f"The scope {known.serial_number} has gone, and another is in its place"
                )
            now.set_gain(self._gain)
        if self._recovery >= Recovery.HANDSHAKE:
            self._synchronise(reset=self._recovery >= Recovery.RESET)
        self._recovery = Recovery.NONE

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
                kind, last = failure.kind, f"{self.messages[failure.kind]}{failure.detail}"
                hung = kind in ("no_replies", "wrong_replies")
                recovery = Recovery.RESET if hung or tried else Recovery.HANDSHAKE
                if tried > 2 and kind == "failed_captures":
                    recovery = Recovery.RECONNECT
            except unplugged as error:
                kind, recovery = "usb_errors", Recovery.RECONNECT
                last = f"{self.messages[kind]} ({error})"
                self._bench.wait(_USB_SECONDS * tried)  # a scope takes a while to reappear on USB
            self._recovery = max(self._recovery, recovery)
            self.failures.update([kind, "resets"] if self._recovery >= Recovery.RESET else [kind])
        ended = f"{last}. That was after {TRIES} tries; what is stored is kept."
        raise BoardError(f"{ended} {self._bench.trouble}".strip())

    def take(self, mode: Mode, first: int, count: int, window: Window) -> CapturedTraces:
        """Capture `count` consecutive traces."""
        calls, kept = window.shots[0].calls, window.shots[0].kept
        starts = range(0, count, kept)
        expected = self._expect(mode, first, starts[-1] + calls)
        power = np.empty((starts[-1] + kept, sum(s.samples for s in window.shots)), np.uint16)
        cycles, retried = np.empty(len(power), np.int64), np.zeros(len(power), np.bool_)
        for at in starts:
            rows, column, failed = slice(at, at + kept), 0, self.failures.total()
            for shot in window.shots:
                request = Request(mode, first + at, shot, expected, slice(at, at + calls))
                power[rows, column : column + shot.samples], cycles[rows] = self._with_retries(
                    partial(self._capture, request)
                )
                column += shot.samples
            retried[rows] = calls == 1 and self.failures.total() > failed
        return CapturedTraces(
            expected, power[:count, : window.samples], cycles[:count], retried[:count]
        )

    def _arm(self, request: Request, seconds: float) -> None:
        self._bench.announce(request.first)
        self.digitiser.arm(request.shot, seconds)
