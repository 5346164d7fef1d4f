"""Measure how long the trigger lasts, and find a gain that stays short of clipping."""

import math
from collections.abc import Callable

import numpy as np
from pydantic import BaseModel

from leakbench.capture.boards.calls import CALIBRATION
from leakbench.capture.boards.driver import Driver, Window
from leakbench.capture.boards.link import Mode
from leakbench.capture.boards.models import MODELS, Model, Shot, segmented, single
from leakbench.capture.boards.scope import BoardError, Codes
from leakbench.errors import InputError
from leakbench.targets.platforms.scope_settings import BoardSettings

_KNOWN_LEAK_CYCLES = 80
_SPARE = 1.25  # of the longest call that was seen, if calls differ in length
_FIRST_GAIN, _BACK_OFF, _ROUNDS = 25.0, 12.0, 8
_PEAK = 0.7  # of the range: rare inputs and noise reach further than the traces that set the gain
_TRACES = 16


MARGIN = 8  # the cycles of the trigger that are not the function's


class SetUp(BaseModel):
    """How a store's traces are taken. It is kept there, so that a resumed run does the same."""

    scope_model: str
    serial_number: str
    clock: float
    samples_per_cycle: int
    offset: int
    samples: int
    cycles: int  # of the longest call that was seen
    expands: bool
    segments: bool
    stream: bool
    gain: float | None = None

    @property
    def model(self) -> Model:
        return MODELS[self.scope_model]

    @property
    def window(self) -> Window:
        streams = self.stream and self.clock * self.samples_per_cycle <= self.model.stream_rate
        shots = single(self.model, self.offset, self.samples, streams)
        if self.segments and self.expands:
            shots = [segmented(self.model, shot) for shot in shots]
        return Window(shots, self.samples)

    @property
    def known_leak(self) -> Window:
        shot = Shot(0, _KNOWN_LEAK_CYCLES * self.samples_per_cycle)
        return Window([segmented(self.model, shot) if self.segments else shot], shot.samples)


def samples_for(settings: BoardSettings, cycles: int, varies: bool, samples_per_cycle: int) -> int:
    """Return the length of a trace, if the longest call that was seen took so many cycles."""
    whole = math.ceil(MARGIN + cycles * (_SPARE if varies else 1)) * samples_per_cycle
    if settings.offset >= whole:
        raise InputError(f"`offset` is {settings.offset:,}, and a call lasts {whole:,} samples")
    return settings.samples or max(whole - settings.offset, 8)


def calibrate(driver: Driver, settings: BoardSettings) -> SetUp:
    probes = driver.calls.probes
    varies, cycles = probes.min() != probes.max(), _time(driver, CALIBRATION + int(probes.argmax()))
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
        return driver.take(Mode.BY_COIN, CALIBRATION, _TRACES, found.window).power

    if found.gain is None and scope.model.gains:
        found.gain = find_gain(take, scope.model)
    return found


def _time(driver: Driver, trace: int) -> int:
    """Return a call's cycles by the board's timer, once the scope has confirmed them."""
    counts = []
    for _ in range(2):
        (cycles,) = driver.take(Mode.BY_COIN, trace, 1, Window([Shot(0, 16)], 16)).cycles.tolist()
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
    """`take` returns some traces, taken with the gain that it is given."""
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
