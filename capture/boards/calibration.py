"""Measures how long the trigger lasts, and finds a gain that stays short of clipping."""

import math
from collections.abc import Callable

import numpy as np
from pydantic import BaseModel

from leakbench.capture.boards.digitiser import Codes
from leakbench.capture.boards.driver import CALIBRATION, Driver, Duration, Mode, Window
from leakbench.capture.boards.models import MODELS, Model, Shot, captures_for, segmented
from leakbench.capture.boards.read_back import CLOCK_TOLERANCE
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
BRIEF = Window([Shot(0, 16)], 16)  # for a capture whose samples are not wanted


class SetUp(BaseModel):
    """Records how a store's traces are taken. The store keeps it, for a resumed run to reuse."""

    scope_model: str
    serial_number: str
    oscilloscope: Model | None = None  # what it can do, if it is no ChipWhisperer
    clock: float
    samples_per_cycle: int | float
    offset: int
    samples: int
    cycles: int  # of the longest call that was seen, or 0 if calls cannot be timed
    expands: bool  # whether the firmware derives the inputs from the seed, so that none are sent
    segments: bool
    stream: bool
    gain: float | None = None
    has_known_leak: bool = True  # whether the board has the positive control
    limits: list[str] = []  # those of the instrument, a sentence each

    @property
    def model(self) -> Model:
        return self.oscilloscope or MODELS[self.scope_model]

    @property
    def window(self) -> Window:
        """Return the captures that make one trace of the function."""
        rate = self.clock * self.samples_per_cycle
        streams = self.stream and rate <= self.model.stream_rate * (1 + CLOCK_TOLERANCE)
        shots = captures_for(self.model, self.offset, self.samples, streams)
        if self.segments and self.expands:
            shots = [segmented(self.model, shot) for shot in shots]
        return Window(shots, self.samples)

    @property
    def known_leak(self) -> Window:
        """Return the capture of the firmware's known leak, which is the positive control."""
        shot = Shot(
            0, min(math.ceil(_KNOWN_LEAK_CYCLES * self.samples_per_cycle), self.model.samples)
        )
        return Window([segmented(self.model, shot) if self.segments else shot], shot.samples)


def samples_for(settings: BoardSettings, call: Duration | None, samples_per_cycle: float) -> int:
    """Return the samples in a trace, given how long a call lasts if that is known."""
    if not call:
        if not settings.samples:
            raise InputError(
                "Nothing on this bench tells how long the operation lasts: set `samples` to the "
                "length of a trace"
            )
        return settings.samples
    cycles = math.ceil(MARGIN + call.cycles * (_HEADROOM if call.varies else 1))
    whole = math.ceil(cycles * samples_per_cycle)
    if settings.offset >= whole:
        raise InputError(f"`offset` is {settings.offset:,}, and a call lasts {whole:,} samples")
    return settings.samples or max(whole - settings.offset, 8)


def calibrate(driver: Driver, settings: BoardSettings) -> SetUp:
    """Time the longest known call on the board, and choose the trace's length and the gain."""
    call, scope = driver.measure(), driver.digitiser
    found = SetUp(
        scope_model=scope.model.name,
        serial_number=scope.serial_number,
        oscilloscope=scope.model if settings.oscilloscope else None,
        clock=scope.clock,
        samples_per_cycle=scope.samples_per_cycle,
        offset=settings.offset,
        samples=samples_for(settings, call, scope.samples_per_cycle),
        cycles=call.cycles if call else 0,
        expands=driver.expands,
        segments=settings.segments and driver.makes_segments,
        stream=settings.stream,
        gain=settings.gain,
        has_known_leak=driver.has_known_leak,
        limits=scope.limits,
    )

    def take(gain: float) -> Codes:
        driver.set_gain(gain)
        return driver.take(Mode.FIXED_VS_RANDOM, CALIBRATION, _TRACES, found.window).power

    if found.gain is None and scope.model.gains:
        found.gain = find_gain(take, scope.model)
    return found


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
