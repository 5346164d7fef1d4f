"""Samples a virtual board's simulated power after each rise of its trigger."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Signal = NDArray[np.float64]  # in bits of leakage
_DECAY = 2.4  # a cycle's pulse falls to exp(-_DECAY) of its height by the cycle's end
_RESTING = 20.0  # the level, in bits, that the AC coupling removes


class Probed(Protocol):
    """Describes the board as a probe sees it. `Target` explains the members."""

    on_trigger: Callable[[bool], None]

    @property
    def cycles(self) -> int: ...

    @property
    def core_clock(self) -> float: ...

    def probe(self, first: int, cycles: int) -> None: ...

    def levels(self) -> NDArray[np.generic]: ...


@dataclass
class Sweep:
    """Says what to sample after each trigger, and holds the segments that have been sampled."""

    rate: float  # samples a second
    offset: int
    samples: int
    wanted: int = 1  # segments
    # How late each sample is, as a share of its period. It is None, and so differs from trigger to
    # trigger, if the sampling clock does not follow the board's.
    phase: float | None = 0.0
    segments: list[Signal] = field(default_factory=list)
    overlapped: bool = False  # whether a trigger came, and was lost, during a segment
    surplus: bool = False  # whether one came after the last segment
    trigger_samples: int = 0  # how long the trigger has been high

    @property
    def is_complete(self) -> bool:
        return len(self.segments) >= self.wanted


class _Segment(NamedTuple):
    """Describes a segment whose cycles the board has yet to run."""

    sweep: Sweep
    trace: int
    times: Signal  # of its samples, in cycles from the trigger
    rng: np.random.Generator


class Probe:
    """Fills a `Sweep`. A trace's noise follows from the seed and the trace's number alone."""

    def __init__(self, board: Probed, seed: int, noise: float) -> None:
        self._board, self._seed, self._noise = board, seed, noise
        self.sweep: Sweep | None = None
        self.trace = 0  # the number of the trace that the next trigger begins
        self._rose = self._busy_until = 0
        self._pending: _Segment | None = None
        board.on_trigger = self._edge

    def _edge(self, high: bool) -> None:
        now, sweep = self._board.cycles, self.sweep
        if not sweep:
            return
        per_cycle = sweep.rate / self._board.core_clock
        if not high:
            sweep.trigger_samples += round((now - self._rose) * per_cycle)
            return
        self._rose, self.trace = now, self.trace + 1
        if self._pending and now < self._busy_until:
            sweep.overlapped = True
            return
        self.flush()
        if sweep.is_complete:
            sweep.surplus = True
            return
        rng = np.random.default_rng((self._seed, self.trace - 1, sweep.offset))
        phase = rng.random() if sweep.phase is None else sweep.phase
        # The rounding keeps a sample on a cycle's edge from falling just before it.
        times = ((sweep.offset + phase + np.arange(sweep.samples)) / per_cycle).round(6)
        self._board.probe(now + int(times[0]), int(times[-1]) - int(times[0]) + 1)
        self._pending = _Segment(sweep, self.trace - 1, times, rng)
        self._busy_until = now + int(times[-1])

    def flush(self) -> None:
        """Finish the segment that is under way, now that the board has run."""
        if self._pending:
            (sweep, _, times, rng), self._pending = self._pending, None
            phases, cycles = np.modf(times)
            levels = self._board.levels()[(cycles - cycles[0]).astype(int)].astype(np.float64)
            noise = rng.normal(0, self._noise, len(times))
            sweep.segments.append(levels * np.exp(-_DECAY * phases) + noise)


def digitised(signal: Signal, per_bit: float, bits: int) -> NDArray[np.uint16]:
    """Return ADC codes, where one bit of leakage takes the share `per_bit` of the range.

    The supply sags as the core draws current, so more leakage gives a lower code.
    """
    codes: Signal = np.rint((0.5 - per_bit * (signal - _RESTING)) * 2**bits)
    return codes.clip(0, 2**bits - 1).astype(np.uint16)
