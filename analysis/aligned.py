"""Chooses the samples that a fit holds out, and lays terms beside samples along an alignment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.grouping import Mask
from leakbench.analysis.leakage_fit import MARGIN, WHITENING, Samples
from leakbench.analysis.moments import Counts
from leakbench.analysis.timeline import Singles, Timeline, combined, finest, numbered

_HELD_TRACES = 4  # of so many traces that share a timeline, one is held out
_BLOCK, _PERIOD = 32, 160  # of other traces, a block of cycles in each period is
_FEWEST_VISITS = 8  # in training, of a place whose samples are used
_LOST = 2  # times the median error of a period, above which its alignment counts as lost
_NEAR = 4  # periods


@dataclass(frozen=True)
class Split:
    """Says what is held out of traces that share a timeline: whole traces, or blocks of the one."""

    traces: Mask
    cycles: Mask
    shift: int

    @classmethod
    def of(cls, traces: int, cycles: int, number: int) -> "Split":
        """Split group `number`. Each has its blocks elsewhere, so that they cover a call."""
        shift = number * _BLOCK % _PERIOD
        blocks = (np.arange(cycles) + shift) % _PERIOD >= _PERIOD - _BLOCK
        return cls(
            np.arange(traces) % _HELD_TRACES == _HELD_TRACES - 1, blocks & (traces == 1), shift
        )

    @property
    def seen(self) -> Mask:
        """Mark the cycles whose whitened samples owe nothing to a held-out one."""
        seen: Mask = np.convolve(self.cycles, np.ones(WHITENING + 1))[: len(self.cycles)] == 0
        seen[:WHITENING] = False
        return seen


def whitened(traces: Sequence[Singles], splits: Sequence[Split]) -> list[Singles]:
    """Return traces less what their last samples predict, with variance 1 in training.

    That undoes most of the ringing of a probe and its amplifier.
    """
    pairs = [*zip(traces, splits, strict=True)]
    mean = np.concatenate([t[~s.traces][:, s.seen].ravel() for t, s in pairs]).mean()
    lagged = [np.stack([np.roll(t - mean, k, 1) for k in range(WHITENING + 1)], 2) for t in traces]
    rows = np.concatenate(
        [
            each[~s.traces][:, s.seen].reshape(-1, WHITENING + 1)
            for each, s in zip(lagged, splits, strict=True)
        ]
    )
    gram = np.einsum("ij,ik->jk", rows, rows, dtype=np.float64)
    taps = np.r_[1, -np.linalg.lstsq(gram[1:, 1:], gram[0, 1:], rcond=None)[0]]
    taps /= np.sqrt(max(taps @ gram @ taps, 0) / len(rows)) or 1
    return [each @ taps.astype(np.float32) for each in lagged]


def _without_lost_periods(samples: Samples) -> Samples:
    """Leave out each period in or near which the training samples show a poor alignment.

    Code that seldom runs the same way teaches too little of its timing. Its errors are no noise.
    """
    training, size = samples.training, int(samples.unit.max()) + 1
    errors = (samples.whitened - samples.means(samples.whitened)[samples.place])[training]
    counts = np.bincount(samples.unit[training], minlength=size)
    if not counts.any():
        return samples
    variances = np.bincount(samples.unit[training], np.square(errors), size) / np.maximum(counts, 1)
    lost = variances > _LOST * np.median(variances[counts > 0])
    near = np.convolve(lost, np.ones(2 * _NEAR + 1))[_NEAR:-_NEAR] > 0
    kept = (~near & (counts > 0))[samples.unit]
    return replace(samples, training=training & kept, held_out=samples.held_out & kept)


class Layout:
    """Puts the recorded cycles that some paths cover in a row, with margins between the traces."""

    def __init__(
        self, timelines: Sequence[Timeline], paths: Sequence[Counts], splits: Sequence[Split]
    ) -> None:
        self._timelines, self._paths, self._splits = timelines, paths, splits
        self._covered = [
            np.arange(max(path[0], 0), min(path[-1] + 1, len(split.cycles)))
            for path, split in zip(paths, splits, strict=True)
        ]
        # The modelled cycle of each recorded one. A stall counts to the cycle that it delays.
        self._modelled = [np.searchsorted(*each) for each in zip(paths, self._covered, strict=True)]

    def _joined(self, parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """Join an array of each group, by covered cycle and perhaps first by trace."""
        shapes = [
            (len(split.traces), len(covered) + 2 * MARGIN)
            for split, covered in zip(self._splits, self._covered, strict=True)
        ]
        rest = parts[0].shape[2:]
        joined, first = np.zeros((sum(n * m for n, m in shapes), *rest), parts[0].dtype), 0
        for part, (traces, cycles) in zip(parts, shapes, strict=True):
            rows = joined[first : (first := first + traces * cycles)]
            rows.reshape(traces, cycles, *rest)[:, MARGIN:-MARGIN] = part
        return joined

    def recorded(self, values: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """Lay out an array of each group, by trace and recorded cycle."""
        return self._joined([v[:, at] for v, at in zip(values, self._covered, strict=True)])

    def terms(self, values: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """Lay out an array of each group, by trace, modelled cycle and term.

        A stall has no terms, and those of a dropped cycle count to the cycle before.
        """
        parts = []
        for value, path, covered in zip(values, self._paths, self._covered, strict=True):
            part = np.zeros((len(value), len(covered), value.shape[2]), value.dtype)
            at = path - max(path[0], 0)
            inside = (at >= 0) & (at < len(covered))
            own = np.diff(path, prepend=path[0] - 1) > 0
            part[:, at[inside & own]] = value[:, inside & own]
            dropped = np.flatnonzero(inside & ~own)
            dropped = dropped[value[:, dropped].any(axis=(0, 2))]
            np.add.at(part.swapaxes(0, 1), at[dropped], value[:, dropped].swapaxes(0, 1))
            parts.append(part)
        return self._joined(parts)

    def _places(self, training: Mask) -> Counts:
        """Number the places, by the finest key under which most samples have enough like them.

        The emulator's pointers are not the chip's, so they had best be constant at a place.
        """
        if len(self._splits[0].traces) > 1:
            return self._joined([np.arange(len(self._covered[0]))])

        def places(key: str) -> Counts:
            own = zip(self._timelines, self._paths, self._covered, self._modelled, strict=True)
            keys = [combined(getattr(line, key)[at], path[at] - to) for line, path, to, at in own]
            return numbered([self._joined(keys)])[0]

        return finest(places, training, _FEWEST_VISITS)

    def samples(
        self, raw: Sequence[Singles], white: Sequence[Singles], unknown: Sequence[Mask]
    ) -> Samples:
        """Lay out the samples of each group, by trace and recorded cycle, and those whitened.

        Those at and beside a modelled cycle that is `unknown` are not used.
        """
        splits = self._splits
        training = self.recorded([~s.traces[:, None] & s.seen for s in splits])
        held_out = self.recorded([s.traces[:, None] | s.cycles for s in splits])
        place = self._places(training)
        usual = np.bincount(place[training], minlength=place.max() + 1)[place] >= _FEWEST_VISITS
        avoided = self.terms([each[None, :, None] for each in unknown])[:, 0]
        known = usual & ~(avoided | np.roll(avoided, 1) | np.roll(avoided, -1))
        units, first = [], 0
        for split, covered in zip(splits, self._covered, strict=True):
            blocks = (covered + split.shift) // _PERIOD * (len(split.traces) == 1)
            units.append(first + np.arange(len(split.traces))[:, None] + blocks)
            first += len(split.traces) + int(blocks.max(initial=0))
        values, unit = self.recorded(raw), self._joined(units)
        if len(splits[0].traces) == 1:
            # Where in a held-out block the timing departs from the usual cannot be told.
            held_out &= np.bincount(unit, held_out & ~usual)[unit] == 0
        samples = Samples(
            values - (values[training].mean() if training.any() else 0),
            self.recorded(white),
            place,
            training & known,
            held_out & known,
            unit,
            self._joined(
                [np.linspace(0, 1, len(each), dtype=np.float32) for each in self._covered]
            ),
        )
        return samples if len(splits[0].traces) > 1 else _without_lost_periods(samples)
