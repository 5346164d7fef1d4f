"""Wraps a ChipWhisperer scope, real or virtual, in the few operations that the driver needs."""

import logging
import time
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from leakbench.capture.boards.models import MODELS, Shot
from leakbench.errors import InputError, LeakbenchError, MissingToolError
from leakbench.targets.platforms.boards import Board
from leakbench.targets.platforms.scope_settings import BoardSettings

Codes = NDArray[np.uint16]  # raw ADC samples
_HARMLESS = ("ADC clipped", "gain too low error")  # clipping is counted from the codes
_RESET_SECONDS = 0.02
_LOCK_TRIES = 10
# chipwhisperer asks for numpy 1, though what leakbench uses of it also works on numpy 2. The second
# command installs what the Makefile does.
INSTALL_ADVICE = (
    "run `pip install chipwhisperer`, which downgrades numpy to 1; or, to keep numpy 2, "
    "`pip install --no-deps chipwhisperer configobj ECPy libusb1 pyserial tqdm`"
)


class NoScopeError(MissingToolError):
    """Reports that there is no scope to capture with, or no package to drive one."""


class BoardError(LeakbenchError):
    """Reports that the set-up does not work, and that trying again has not helped."""


@cache
def library() -> Any:
    """Import and return the chipwhisperer package, or raise NoScopeError."""
    try:
        import chipwhisperer
    except ImportError as error:
        raise NoScopeError(
            f"Boards need the chipwhisperer package ({error}): {INSTALL_ADVICE}"
        ) from None
    # It logs each failed capture and reply. The driver counts them instead.
    chipwhisperer.target_logger.setLevel(logging.CRITICAL)
    chipwhisperer.scope_logger.setLevel(logging.CRITICAL)
    return chipwhisperer


def usb_errors() -> tuple[type[Exception], ...]:
    """Return the exceptions that chipwhisperer raises when USB fails. Warning is one of them."""
    import usb1

    return OSError, usb1.USBError, Warning


class Bench(Protocol):
    """Gives access to a scope with a board attached, either on USB or simulated."""

    def open(self) -> Any:
        """Connect, and return a scope object like that of chipwhisperer.scope()."""

    def programmer(self) -> type: ...

    def close(self) -> None: ...


class UsbBench:
    """Connects to a real scope over USB. Without a `board`, it has nothing to flash."""

    def __init__(self, board: Board | None, serial_number: str | None) -> None:
        self._board, self._serial_number = board, serial_number

    def open(self) -> Any:
        connect = library().scope
        try:
            return connect(sn=self._serial_number)
        except usb_errors() as error:
            which = f" with the serial number {self._serial_number}" if self._serial_number else ""
            raise NoScopeError(
                f"No ChipWhisperer{which} is attached, or it cannot be opened "
                f"({' '.join(str(error).split())}). With several, set `serial_number`. "
                "To try the campaign without a board, use "
                + ("--scope virtual." if self._board else "--platform rtl.")
            ) from None

    def programmer(self) -> type:
        assert self._board
        known = library().programmers
        chosen: type = known.STM32FProgrammer if self._board.is_stm32 else known.SAM4SProgrammer
        return chosen

    def close(self) -> None:
        """Do nothing, since the Scope owns the connection."""


class Scope:
    """Configures, arms and reads a scope, and hides the differences between the models."""

    def __init__(self, bench: Bench, settings: BoardSettings) -> None:
        self._bench, self._settings = bench, settings
        self.device = device = bench.open()
        self._shot: Shot | None = None
        try:
            kinds = {model.kind: model for model in MODELS.values()}
            if (kind := device._getCWType()) not in kinds:
                raise BoardError(f"The scope is a {kind}, which leakbench cannot drive")
            self.model, self.serial_number = kinds[kind], str(device.sn)
            if settings.scope_model not in (None, self.model.name):
                raise InputError(
                    f"`scope_model` is {settings.scope_model}, and the scope is a {self.model.name}"
                )
            self.clock, self.samples_per_cycle = self.model.clocks(settings)
            device.default_setup(**({} if self.model.is_nano else {"verbose": False}))
        except BaseException:
            device.dis()
            raise

    def flash(self, image: Path) -> None:
        try:
            library().program_target(self.device, self._bench.programmer(), str(image))
        except Exception as error:  # its programmers have no common error
            raise BoardError(
                f"Flashing failed ({error}). Check that the board is the platform that was named, "
                "and its cable and jumpers."
            ) from None

    def start_clocks(self) -> None:
        """Set the target's and the ADC's clocks, and note the frequency that the scope achieves."""
        device, each = self.device, self.samples_per_cycle
        if self.model.is_nano:
            device.io.clkout, device.adc.clk_freq = self.clock, self.clock * each
            return
        device.clock.clkgen_freq = self.clock
        if self.model.is_husky:
            device.clock.adc_mul = each
            device.adc.segment_cycle_counter_en, device.adc.errors = False, 0
        else:
            device.clock.adc_src = f"clkgen_x{each}"
        self._await_lock()
        self.clock = float(device.clock.clkgen_freq)

    def follow_clock(self) -> None:
        """Sample on the board's own clock, and send it none."""
        device, each = self.device, self.samples_per_cycle
        if self.model.is_nano:
            raise BoardError("A board with its own clock needs a Lite, a Pro or a Husky")
        device.io.hs2 = "disabled"
        if self.model.is_husky:
            device.clock.clkgen_freq, device.clock.clkgen_src = self.clock, "extclk"
            device.clock.adc_mul = each
            device.adc.segment_cycle_counter_en, device.adc.errors = False, 0
        else:
            device.clock.adc_src = f"extclk_x{each}"
        self._await_lock()

    def _await_lock(self) -> None:
        device, each = self.device, self.samples_per_cycle
        for _ in range(_LOCK_TRIES):
            if device.clock.adc_locked:
                return
            device.clock.reset_adc()
            time.sleep(0.05)
        raise BoardError(f"The scope's sampling clock does not lock at {self.clock * each:,.0f} Hz")

    def set_gain(self, gain: float | None) -> None:
        if gain is not None:
            self.device.gain.db = gain

    def reset_target(self) -> None:
        self.device.io.nrst = "low"
        time.sleep(_RESET_SECONDS)
        self.device.io.nrst = "high_z"
        time.sleep(_RESET_SECONDS)

    def _in_segment_mode(self, shot: Shot) -> bool:
        """Return whether a capture uses a Lite's or Pro's segment mode, which fills the buffer."""
        return shot.calls > 1 and not self.model.is_husky

    def arm(self, shot: Shot, seconds: float) -> None:
        adc, model = self.device.adc, self.model
        if shot != self._shot:
            self._shot = None
            if model.stream_rate:
                adc.stream_mode = shot.streams
            if model.is_husky:
                adc.segments = shot.calls
            elif not model.is_nano:
                adc.fifo_fill_mode = "segment" if self._in_segment_mode(shot) else "normal"
            if not model.is_nano:
                adc.offset = shot.offset
            # In segment mode, a segment is one sample shorter than `adc.samples`.
            adc.samples = shot.samples + self._in_segment_mode(shot)
            self._shot = shot
        if not model.is_nano:
            adc.timeout = seconds
        self.device.arm()

    def collect(self) -> Codes | None:
        """Return a row of codes for each call that is kept, or None if the capture failed."""
        device, shot = self.device, self._shot
        assert shot
        if self._in_segment_mode(shot):
            if device.capture_segmented():
                return None
            # Segmented traces come only as fractions of the range, and not as codes.
            codes = np.rint((device.get_last_trace_segmented() + 0.5) * 2**self.model.bits)
            expected = shot.kept * shot.samples
        else:
            # Without poll_done, a Husky waits as if its segments had no gaps between them.
            failed = device.capture(poll_done=self.model.is_husky)
            if self.model.is_husky and (errors := device.adc.errors):
                device.adc.errors = 0
                named = filter(None, (error.strip() for error in errors.split(",")))
                failed = failed or any(error not in _HARMLESS for error in named)
            if failed:
                return None
            codes, expected = device.get_last_trace(as_int=True), shot.calls * shot.samples
        if codes.size != expected:
            return None
        rows: Codes = codes.astype(np.uint16).reshape(shot.kept, shot.samples)
        return rows

    @property
    def trigger_samples(self) -> int | None:
        """Return for how many samples the trigger was last high, if the scope counts that."""
        count = -1 if self.model.is_nano else int(self.device.adc.trig_count)
        return None if count < 0 else count

    def close(self) -> None:
        self.device.dis()
