"""Wraps a ChipWhisperer scope, real or virtual, in the few operations that the driver needs."""

import numpy as np

from leakbench.capture.boards import clocks
from leakbench.capture.boards.bench import Bench, BoardError, library, not_attached, usb_errors
from leakbench.capture.boards.digitiser import Codes
from leakbench.capture.boards.models import MODELS, Shot
from leakbench.capture.boards.read_back import apply, expect_setting
from leakbench.errors import InputError
from leakbench.targets.platforms.scope_settings import BoardSettings

_HARMLESS = ("ADC clipped", "gain too low error")  # clipping is counted from the codes
_RETRIGGERED = ("segmenting error", "trigger too soon error")  # during a segment, or after the last
_RESET_SECONDS = 0.02
_GAIN_STEP = 0.65  # in dB: the coarsest of any model
# What `default_setup` must leave on a scope with an FPGA.
_DEFAULTS = {
    "io.tio1": "serial_rx",
    "io.tio2": "serial_tx",
    "io.tio4": "high_z",
    "io.hs2": "clkgen",
    "trigger.triggers": "tio4",
    "adc.basic_mode": "rising_edge",
    "adc.decimate": 1,
    "adc.presamples": 0,
}
_HUSKY_DEFAULTS = {"clock.clkgen_src": "system", "adc.segment_cycle_counter_en": False}
_OLD_NANO = (
    "This Nano's firmware cannot reset its sampling phase, which may differ from one connection to "
    "the next: upgrade it to 0.64 or later."
)


class Scope:
    """Configures, arms and reads a scope, and hides the differences between the models."""

    def __init__(self, bench: Bench, settings: BoardSettings, external_clock: bool = False) -> None:
        """Connect. With an `external_clock`, the board has its own, and the scope follows it."""
        self._bench, self._external_clock, connect = bench, external_clock, library().scope
        try:
            self.device = device = connect(sn=settings.serial_number)
        except usb_errors() as error:
            which = f" with the serial number {sn}" if (sn := settings.serial_number) else ""
            advice = "With several, set `serial_number`. "
            raise not_attached(f"ChipWhisperer{which}", error, advice) from None
        self._shot: Shot | None = None
        self.retriggered, self._count_when_armed = False, 0
        try:
            kinds = {model.kind: model for model in MODELS.values()}
            if (kind := device._getCWType()) not in kinds:
                raise BoardError(f"The scope is a {kind}, which leakbench cannot drive")
            self.model, self.serial_number = kinds[kind], str(device.sn)
            if settings.scope_model not in (None, self.model.name):
                raise InputError(
                    f"`scope_model` is {settings.scope_model}, and the scope is a {self.model.name}"
                )
            self.clock, self._each = self.model.clocks(settings, external_clock)
            self.samples_per_cycle: float = self._each
            old_nano = self.model.is_nano and not device.check_feature("NANO_CLOCK_RESET")
            self.limits = [_OLD_NANO] if old_nano else []
            self._set_defaults()
        except BaseException:
            device.dis()
            raise

    def _set_defaults(self) -> None:
        if self.model.is_nano:
            self.device.default_setup()
            expect_setting(self.device, "glitch.repeat", 0)
            return
        self.device.default_setup(verbose=False)
        for path, value in (_DEFAULTS | (_HUSKY_DEFAULTS if self.model.is_husky else {})).items():
            expect_setting(self.device, path, value)

    def start_clocks(self) -> None:
        """Set the board's and the ADC's clocks, and note the frequency that the scope achieves."""
        device, external = self.device, self._external_clock
        if external:
            apply(device, "io.hs2", None)
        if self.model.is_nano:
            clocks.set_nano_clocks(device, self.clock, self._each)
        else:
            set_clocks = clocks.set_husky_clocks if self.model.is_husky else clocks.set_lite_clocks
            self.clock = set_clocks(device, self._bench, self.clock, self._each, external)

    def set_gain(self, gain: float | None) -> None:
        if gain is not None:
            apply(self.device, "gain.db", gain, _GAIN_STEP)

    def reset_target(self, pin: str = "nrst") -> None:
        """Pulse the board's reset. The pin is not read back, since a Nano cannot do that."""
        setattr(self.device.io, pin, "low")
        self._bench.wait(_RESET_SECONDS)
        setattr(self.device.io, pin, "high_z")
        self._bench.wait(_RESET_SECONDS)

    def _in_segment_mode(self, shot: Shot) -> bool:
        """Return whether a capture uses a Lite's or Pro's segment mode, which fills the buffer."""
        return shot.calls > 1 and not self.model.is_husky

    def arm(self, shot: Shot, seconds: float) -> None:
        device, model = self.device, self.model
        if shot != self._shot:
            self._shot = None
            if model.stream_rate:
                apply(device, "adc.stream_mode", shot.streams)
            if model.is_husky:
                apply(device, "adc.segments", shot.calls)
            elif not model.is_nano:
                mode = "segment" if self._in_segment_mode(shot) else "normal"
                apply(device, "adc.fifo_fill_mode", mode)
            if not model.is_nano:
                apply(device, "adc.offset", shot.offset)
            # In segment mode, a segment is one sample shorter than `adc.samples`.
            apply(device, "adc.samples", shot.samples + self._in_segment_mode(shot))
            self._shot = shot
        if not model.is_nano:
            device.adc.timeout = seconds
        device.arm()
        # Some scopes are reported not to clear this count. It cannot be read during a stream.
        is_timed = shot.calls == 1 and not (model.is_nano or shot.streams)
        self._count_when_armed = int(device.adc.trig_count) if is_timed else 0

    def collect(self) -> Codes | None:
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
            errors = self.model.is_husky and device.adc.errors  # arming clears them
            named = {error.strip() for error in (errors or "").split(",")} - {"", *_HARMLESS}
            self.retriggered = not named.isdisjoint(_RETRIGGERED)
            if failed or named.difference(_RETRIGGERED if shot.calls == 1 else ()):
                return None
            codes, expected = device.get_last_trace(as_int=True), shot.calls * shot.samples
        if codes.size != expected:
            return None
        rows: Codes = codes.astype(np.uint16).reshape(shot.kept, shot.samples)
        return rows

    @property
    def trigger_samples(self) -> int | None:
        if self.model.is_nano:
            return None
        return (int(self.device.adc.trig_count) - self._count_when_armed) % 2**32

    def close(self) -> None:
        if self.device.connectStatus:  # chipwhisperer disconnects by itself if arming fails
            self.device.dis()
