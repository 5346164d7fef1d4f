"""Describes what each model of scope can do, and splits a window of samples into captures."""

from dataclasses import dataclass, replace

from leakbench.errors import InputError
from leakbench.targets.platforms.scope_settings import MAX_BOARD_SAMPLES, BoardSettings

MOST_CALLS = 64  # the most calls that the firmware makes for one command
# In segment mode, chipwhisperer leaves this much of a Lite's or a Pro's buffer unread.
UNREAD = 256
_TRIMMED = 45  # chipwhisperer also takes this much off the buffer size that the scope reports


@dataclass(frozen=True)
class Model:
    name: str
    kind: str  # as chipwhisperer names it
    bits: int
    rate: float  # the most samples a second
    samples: int  # the most in one capture
    gains: tuple[float, float] | None = None  # in dB
    stream_rate: float = 0
    segment_samples: int = 0  # the most in all segments together; on a Lite or Pro, its buffer
    slowest_clock: float = 0  # in Hz, of those that it generates

    @property
    def is_nano(self) -> bool:
        return self.kind == "cwnano"

    @property
    def is_husky(self) -> bool:
        return self.kind.startswith("cwhusky")

    def clocks(self, settings: BoardSettings, external: bool = False) -> tuple[float, int]:
        """Return the board's clock and the samples in each cycle, or refuse the settings.

        An `external` clock is the board's own. A Husky passes that through its generator too.
        """
        if settings.oscilloscope:  # this scope then takes no samples
            unused = {"samples_per_cycle": 1, "gain": None, "offset": 0}
            settings = settings.model_copy(update=unused)
        clock = settings.clock or (7.5e6 if self.is_nano else 7.37e6)
        each = settings.samples_per_cycle or (1 if self.is_nano else 4)
        if self.is_nano and external:
            problem = "samples cannot follow a board's own clock: use a Lite, a Pro or a Husky"
        elif self.is_nano and not {clock, clock * each} <= {3.75e6, 7.5e6, 15e6}:
            problem = "`clock`, and it times `samples_per_cycle`, must be 3.75e6, 7.5e6 or 15e6"
        elif clock < self.slowest_clock and (self.is_husky or not external):
            problem = f"`clock` must be at least {self.slowest_clock:,.0f}"
        elif self.name in ("lite", "pro") and each not in (1, 4):
            problem = "`samples_per_cycle` must be 1 or 4"
        elif clock * each > self.rate:
            problem = f"`clock` times `samples_per_cycle` must be at most {self.rate:,.0f}"
        elif self.is_nano and (settings.gain is not None or settings.offset):
            problem = "`gain` and `offset` cannot be set"
        elif self.gains and not self.gains[0] <= (settings.gain or 0) <= self.gains[1]:
            problem = "`gain` must be from {} to {} dB".format(*self.gains)
        else:
            return clock, each
        raise InputError(f"On the scope {self.name}, {problem}")


_FPGA, _HUSKY = (-6.5, 56.0), (-15.0, 65.0)
# A Husky may stream up to 16 million samples a second, but only this many on any host.
_STREAM_RATE = 10e6
MODELS = {
    model.name: model
    for model in (
        Model("nano", "cwnano", 8, 20e6, 50_000),
        Model("lite", "cwlite", 10, 105e6, 24_400, _FPGA, 0, 24_573, 3.2e6),
        Model("pro", "cw1200", 10, 105e6, 96_000, _FPGA, _STREAM_RATE, 98_119, 3.2e6),
        Model("husky", "cwhusky", 12, 200e6, 131_070, _HUSKY, _STREAM_RATE, 98_352, 5e6),
        Model("husky-plus", "cwhuskyplus", 12, 250e6, 327_828, _HUSKY, _STREAM_RATE, 295_056, 5e6),
    )
}


@dataclass(frozen=True)
class Shot:
    """Describes one capture, for which the scope is armed once.

    The firmware makes `calls` calls, each with a trigger. For each of the first `kept`, the capture
    has `samples` samples from `offset` on.
    """

    offset: int
    samples: int
    calls: int = 1
    kept: int = 1
    streams: bool = False


def captures_for(model: Model, offset: int, samples: int, streams: bool) -> list[Shot]:
    """Return the captures that cover a window. If there are several, each repeats the same call."""
    if samples > MAX_BOARD_SAMPLES:
        raise InputError(
            f"A call lasts {samples:,} samples, and the limit is {MAX_BOARD_SAMPLES:,}: choose a "
            "part with `offset` and `samples`, or lower `samples_per_cycle`"
        )
    if samples <= model.samples:
        return [Shot(offset, samples)]
    if streams:
        return [Shot(offset, samples, streams=True)]
    if model.is_nano:
        raise InputError(
            f"The window has {samples:,} samples. A Nano holds {model.samples:,} and has no "
            "offset: "
            f"set samples = {model.samples} to test the start alone, or use another scope"
        )
    size = -(-samples // -(-samples // model.samples))  # equal parts, so that none is tiny
    return [Shot(offset + at, size) for at in range(0, samples, size)]


def segmented(model: Model, shot: Shot) -> Shot:
    """Return a segmented capture of as many calls as the scope can hold, or else `shot` itself."""
    room = model.segment_samples
    if shot.offset or shot.samples > room // 4:
        return shot
    if model.is_husky:
        calls = min(room // shot.samples, MOST_CALLS)
        return replace(shot, calls=calls, kept=calls)
    # These scopes record until their buffer is full. If the calls only just fill it, a missed
    # trigger ends in a time-out, and cannot match each later segment with the wrong call.
    least = max(shot.samples, room // (MOST_CALLS - 16))
    for length in range(least + -least % 3, room, 3):
        calls = -(-(room + UNREAD // 8) // length)
        if (calls - 1) * (length + 1) < room - UNREAD - _TRIMMED:
            return Shot(0, length, calls, calls - 1)
    return shot
