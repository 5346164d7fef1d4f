"""Defines a virtual scope's `adc`, `gain`, `clock` and `io`, with a real one's names and limits.

Each class has slots, so an attribute that the real model of scope lacks is an error here too.
"""

from collections.abc import Callable
from dataclasses import dataclass


def _check_range(name: str, value: object, least: int, most: int) -> None:
    if type(value) is not int or not least <= value <= most:
        raise ValueError(f"{name} must be an int from {least} to {most}, not {value!r}")


@dataclass(slots=True)
class NanoAdc:
    samples: int = 5000
    clk_freq: float = 7.5e6


@dataclass(slots=True)
class FpgaAdc:
    samples: int = 5000
    offset: int = 0
    timeout: float = 2
    trig_count: int = 0


@dataclass(slots=True)
class LiteAdc(FpgaAdc):
    fifo_fill_mode: str = "normal"


@dataclass(slots=True)
class ProAdc(LiteAdc):
    stream_mode: bool = False


@dataclass(slots=True)
class HuskyAdc(FpgaAdc):
    stream_mode: bool = False
    segments: int = 1
    segment_cycle_counter_en: bool = True  # as an earlier program may have left it
    errors: str | int = 0


def check_counts(adc: NanoAdc | FpgaAdc) -> None:
    """Raise ValueError if the samples, the offset or the segments are out of the scope's range."""
    _check_range("samples", adc.samples, 2, 2**32 - 1)
    _check_range("offset", getattr(adc, "offset", 0), 0, 2**32 - 1)
    _check_range("segments", getattr(adc, "segments", 1), 1, 2**16 - 1)


@dataclass(slots=True)
class Gain:
    db: float = 25


@dataclass(slots=True)
class Clock:
    clkgen_freq: float = 7.37e6
    adc_locked: bool = True

    def reset_adc(self) -> None:
        self.adc_locked = True


@dataclass(slots=True)
class LiteClock(Clock):
    adc_src: str = "clkgen_x4"


@dataclass(slots=True)
class HuskyClock(Clock):
    adc_mul: int = 4
    clkgen_src: str = "system"


@dataclass(slots=True)
class Io:
    _reset: Callable[[bool], None]

    @property
    def nrst(self) -> str:
        raise AttributeError("the pin is only written")

    @nrst.setter
    def nrst(self, level: str) -> None:
        self._reset({"low": True, "high_z": False}[level])


@dataclass(slots=True)
class NanoIo(Io):
    clkout: float = 7.5e6
