"""Measures how long the trigger lasts, and finds a gain that stays short of clipping."""

import math
from collections.abc import Callable

import numpy as np
from pydantic import BaseModel

from leakbench.capture.boards.calls import CALIBRATION
from leakbench.capture.boards.driver import Driver, Window
from leakbench.capture.boards.link import Mode
from leakbench.capture.boards.models import MODELS, Model, Shot, captures_for, segmented
from leakbench.capture.boards.scope import BoardError, Codes
from leakbench.errors import InputError
from leakbench.targets.platforms.scope_settings import BoardSettings

_KNOWN_LEAK_CYCLES = 80
_HEADROOM = 1.25  # if calls differ in length, a trace is this multiple of the longest one seen
_FIRST_GAIN, _BACK_OFF, _ROUNDS = 25.0, 12.0, 8  # the first two are in dB
# The share of the ADC's range that the peak should reach. Rare inputs and noise reach further than
# the traces that set the gain.
_PEAK = 0.7
_TRACES = 16


MARGIN = 8  # the cycles of the trigger that are not the function's


class SetUp(BaseModel):
    """Records how a store's traces are taken. The store keeps it, for a resumed run to reuse."""

    scope_model: str
    serial_number: str
    clock: float
    samples_per_cycle: int
    offset: int
    samples: int
    cycles: int  # of the longest call that was seen
    expands: bool  # whether the firmware derives the inputs from the seed, so that none are sent
    segments: bool
    stream: bool
    gain: float | None = None

    @property
    def model(self) -> Model:
        return MODELS[self.scope_model]

    @property
    def window(self) -> Window:
        """Return the captures that make one trace of the function."""
        streams = self.stream and self.clock * self.samples_per_cycle <= self.model.stream_rate
        shots = captures_for(self.model, self.offset, self.samples, streams)
        if self.segments and self.expands:
            shots = [segmented(self.model, shot) for shot in shots]
        return Window(shots, self.samples)

    @property
    def known_leak(self) -> Window:
        """Return the capture of the firmware's known leak, which is the positive control."""
        shot = Shot(0, _KNOWN_LEAK_CYCLES * self.samples_per_cycle)
        return Window([segmented(self.model, shot) if self.segments else shot], shot.samples)


def samples_for(settings: BoardSettings, cycles: int, varies: bool, samples_per_cycle: int) -> int:
    """Return the samples in a trace, given the `cycles` of the longest call that was seen."""
    whole = math.ceil(MARGIN + cycles * (_HEADROOM if varies else 1)) * samples_per_cycle
    if settings.offset >= whole:
        raise InputError(f"`offset` is {settings.offset:,}, and a call lasts {whole:,} samples")
    return settings.samples or max(whole - settings.offset, 8)


def calibrate(driver: Driver, settings: BoardSettings) -> SetUp:
    """Time the longest known call on the board, and choose the trace's length and the gain."""
    calibration_cycles = driver.calls.calibration_cycles
    varies, cycles = (
        calibration_cycles.min() != calibration_cycles.max(),
        _measure_cycles(driver, CALIBRATION + int(calibration_cycles.argmax())),
    )
    scope = driver.scope
    found = SetUp(
        scope_model=scope.model.name,
        serial_number=scope.serial_number,
        clock=scope.clock,
        samples_per_cycle=scope.samples_per_cycle,
        offset=settings.offset,
        samples=samples_for(settings, cycles, varies, scope.samples_per_cycle),
        cycles=cycles,
        expands=driver.expands,
        segments=settings.segments,
        stream=settings.stream,
        gain=settings.gain,
    )

    def take(gain: float) -> Codes:
        driver.set_gain(gain)
        return driver.take(Mode.FIXED_VS_RANDOM, CALIBRATION, _TRACES, found.window).power

    if found.gain is None and scope.model.gains:
        found.gain = find_gain(take, scope.model)
    return found


def _measure_cycles(driver: Driver, trace: int) -> int:
    """Return a call's cycles by the board's timer, checked against the scope's trigger count."""
    counts = []
    for _ in range(2):
        taken = driver.take(Mode.FIXED_VS_RANDOM, trace, 1, Window([Shot(0, 16)], 16))
        (cycles,) = taken.cycles.tolist()
        counts.append(driver.scope.trigger_samples)
    earlier, count = counts
    each = driver.scope.samples_per_cycle
    # Some scopes are reported not to clear their count between captures.
    if count is not None and earlier is not None:
        seen = min(count, count - earlier, key=lambda samples: abs(samples / each - cycles))
        if abs(seen / each - cycles) > 2 * MARGIN + cycles / 50:
            raise BoardError(
                f"The trigger lasts {cycles:,} of the board's cycles, and {count:,} of the scope's "
                f"samples, at {each} to a cycle. Check that the board runs on the scope's clock."
            )
    return int(cycles)


def find_gain(take: Callable[[float], Codes], model: Model) -> float:
    """Return a gain in dB at which the traces use most of the ADC's range, and do not clip.

    `take` returns some traces, taken with the gain that it is given.
    """
    assert model.gains
    gain, middle, (lowest, highest) = _FIRST_GAIN, 2 ** (model.bits - 1), model.gains
    for _ in range(_ROUNDS):
        codes = take(gain)
        peak = max(np.abs(codes.astype(int) - middle).max(), 1) / middle
        step = -_BACK_OFF if peak >= 1 - 1 / middle else 20 * math.log10(_PEAK / peak)
        before, gain = gain, min(max(round(gain + step, 1), lowest), highest)
        if abs(gain - before) < 1:
            break
    return gain
