"""Finds outlying traces and clipped samples, from the samples alone.

One trace of zeros, or one glitch, can add so much variance that a t-test sees no leak. The rule
here never looks at a class. If nothing leaks, the classes of the traces that it keeps are therefore
still fair coins, and every threshold holds for them as it does for all.

A random subset of the traces, the pilot, gives each sample a pair of fences, as in Tukey's rule but
from the first and last decile. A trace is an outlier if a sample of it lies outside them, or if it
is flat while others are not.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.grouping import Mask
from leakbench.analysis.moments import Counts, Floats

Array = NDArray[Any]
Blocks = Callable[[], Iterable[Array]]  # each call yields all traces, in order

_PILOT_BYTES, _MIN_PILOT_TRACES, _MAX_PILOT_TRACES = 16 << 20, 32, 1024
_FEWEST_TRACES = 10  # fewer have no deciles
_VALUES_AT_ONCE = 1 << 20
# A fence lies this many interdecile ranges past its decile: 6.4 standard deviations from the mean
# of normal noise. The deciles of a pilot of n traces are rough, so _FENCE_SLACK / n is added.
_FENCE_DISTANCE, _FENCE_SLACK = 2, 64
# A sample that lies further out than this is a glitch, however many traces have one.
_MAX_FENCE_DISTANCE = 16
# This share of the traces is taken to be good. It is over a half, so that it spans both classes.
_GOOD_SHARE = 2 / 3
# A trace that is this many times as far from the median trace as the good ones sets no fence.
_FAR_FACTOR = 3
# A trace of this many samples is not flat by chance.
_FLAT_WIDTH = 16
# A recording that spans fewer steps than this is not the output of an ADC.
_FEWEST_STEPS = 16


@dataclass(frozen=True)
class Screened:
    """Records which traces are outliers, and which samples are at a limit of the ADC's range."""

    outlying: Mask  # by trace
    clipped: Counts  # by sample, how many traces are at a limit there, not counting flat ones
    unflat: int  # how many traces are not flat
    clipped_in_all: int  # how many samples are at a limit, over all traces


def screen(blocks: Blocks, traces: int, limits: tuple[int, int] | None = None) -> Screened:
    """Find the outlying traces and the clipped samples, in two passes over the traces.

    If the ADC's `limits` are not given, they are inferred from where samples pile up.

    The result does not depend on how the traces are split into blocks.
    """
    pilot = _pilot(blocks(), traces)
    width, flat = pilot.shape[1], _is_flat(pilot)
    pilot = pilot[:1] if flat.all() else _without_far_traces(pilot[~flat] if flat.any() else pilot)
    step = _resolution(pilot)
    low, high = _fences(pilot, step)
    ends = _inferred_limits(pilot, step) if limits is None else [*limits]
    del pilot
    outlying, flats = np.zeros(traces, np.bool_), np.zeros(traces, np.bool_)
    clipped, in_all, done = np.zeros(width, np.int64), 0, 0
    for block in blocks():
        rows, done = slice(done, done + len(block)), done + len(block)
        flats[rows] = _is_flat(block)
        lowest, highest = block.min(axis=0), block.max(axis=0)
        if (past := np.flatnonzero((lowest < low) | (highest > high))).size:
            some = block[:, past]
            outlying[rows] = ((some < low[past]) | (some > high[past])).any(axis=1)
        for end in ends:
            reaching = np.flatnonzero((lowest <= end) & (end <= highest))
            at_end = block[:, reaching] == end
            in_all += int(np.count_nonzero(at_end))
            clipped[reaching] += at_end[~flats[rows]].sum(axis=0)
    if not flats.all():
        outlying |= flats
    return Screened(outlying, clipped, traces - int(flats.sum()), in_all)


def first_typical(blocks: Blocks, traces: int) -> int:
    """Return the index of the first trace with a typical standard deviation, or else 0.

    Unlike the fences, this does not change with a shift, so it suits traces that are not aligned.
    """
    spreads = _pilot(blocks(), traces).std(axis=1, dtype=np.float64)
    usual, done = np.median(spreads[spreads > 0]) if spreads.any() else 0.0, 0
    for block in blocks():
        own = block.std(axis=1, dtype=np.float64)
        if (typical := (usual / _FAR_FACTOR < own) & (own < usual * _FAR_FACTOR)).any():
            return done + int(typical.argmax())
        done += len(block)
    return 0


def _pilot(blocks: Iterable[Array], traces: int) -> Array:
    """Return traces from all over the recording, drawn at random so as to follow no period."""
    pilot, chosen, done = None, np.zeros(0, np.int64), 0
    for block in blocks:
        if pilot is None:
            fitting = min(
                max(_PILOT_BYTES // block[0].nbytes, _MIN_PILOT_TRACES), _MAX_PILOT_TRACES
            )
            size = min(fitting, traces)
            chosen = np.sort(np.random.default_rng(0).choice(traces, size, replace=False))
            pilot = np.empty((size, block.shape[1]), block.dtype)
        first, end = np.searchsorted(chosen, [done, done + len(block)])
        pilot[first:end] = block[chosen[first:end] - done]
        done += len(block)
    assert pilot is not None
    return pilot


def _is_flat(traces: Array) -> Mask:
    if traces.shape[1] < _FLAT_WIDTH:
        return np.zeros(len(traces), np.bool_)
    flat: Mask = (traces[:, :_FLAT_WIDTH] == traces[:, :1]).all(axis=1)
    candidates = traces[flat]
    flat[flat] = (candidates == candidates[:, :1]).all(axis=1)
    return flat


def _column_blocks(pilot: Array) -> Iterator[Floats]:
    """Yield the pilot's columns a block at a time, as floats with a row for each sample."""
    size = max(_VALUES_AT_ONCE // len(pilot), 1)
    for first in range(0, pilot.shape[1], size):
        yield pilot[:, first : first + size].T.astype(np.float64, order="C")


def _without_far_traces(pilot: Array) -> Array:
    """Drop the traces far from the median trace, as over a tenth of them would move a decile."""
    squares = np.zeros(len(pilot))
    for columns in _column_blocks(pilot):
        squares += np.square(columns - np.sort(columns)[:, len(pilot) // 2, None]).sum(axis=0)
    usual = np.quantile(squares, _GOOD_SHARE)
    near = squares <= _FAR_FACTOR**2 * usual
    return pilot[near] if usual and not near.all() else pilot


def _resolution(pilot: Array) -> float:
    """Return the resolution of the samples. Floats are often an ADC's codes, scaled."""
    if pilot.dtype.kind != "f":
        return 1.0
    gaps = (np.diff(np.sort(columns)) for columns in _column_blocks(pilot))
    step = min(float(each.min(initial=np.inf, where=each > 0)) for each in gaps)
    return step if np.isfinite(step) else 0.0


def _fences(pilot: Array, step: float) -> tuple[Floats, Floats]:
    """Return the lowest and the highest value of each sample that is not outlying."""
    count, width = pilot.shape
    if count < _FEWEST_TRACES:
        return np.full(width, -np.inf), np.full(width, np.inf)
    parts, furthest = [], np.zeros(count)
    for columns in _column_blocks(pilot):
        low, high = np.sort(columns)[:, [count // 10, -1 - count // 10]].T
        spread = np.maximum(high - low, step)
        past = np.maximum(low[:, None] - columns, columns - high[:, None])
        past /= np.where(spread > 0, spread, np.inf)[:, None]
        furthest = np.maximum(furthest, past.max(axis=0))
        parts.append((low, high, spread))
    low, high, spread = map(np.concatenate, zip(*parts, strict=True))
    # Where good traces too have a sample far out, as with jitter, an outlier must go twice as far.
    widened = min(2 * float(np.quantile(furthest, _GOOD_SHARE)), _MAX_FENCE_DISTANCE)
    distance = max(_FENCE_DISTANCE + _FENCE_SLACK / count, widened)
    return low - distance * spread, high + distance * spread


def _inferred_limits(pilot: Array, step: float) -> list[float]:
    """Return the pilot's lowest and highest value, each only if some sample piles up there.

    Noise thins out towards its extremes. A clipped sample instead has its extreme value far more
    often than the next one.
    """
    lowest, highest = float(pilot.min()), float(pilot.max())
    if highest - lowest <= _FEWEST_STEPS * step:
        return []
    fewest = max(4, len(pilot) // 50)  # an excess that chance alone could give

    def piles_up(columns: Floats, end: float) -> bool:
        gaps = np.abs(columns[(columns == end).any(axis=1)] - end)
        nearest = gaps.min(axis=1, initial=np.inf, where=gaps > 0, keepdims=True)
        at_end, beside = (gaps == 0).sum(axis=1), (gaps == nearest).sum(axis=1)
        return bool((at_end > 2 * beside + fewest).any())

    return [
        end for end in (lowest, highest) if any(piles_up(b, end) for b in _column_blocks(pilot))
    ]
