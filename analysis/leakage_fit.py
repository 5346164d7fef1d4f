"""Fits the weights of a leakage model to aligned samples, and scores them on held-out ones.

A sample is modelled as the level of its place in the instruction sequence, plus the data's part:
each term, delayed by a few cycles of its own and weighted, and all of it spread by one pulse. Terms
are taken less their mean at that place, so only what the data changes decides a weight.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from leakbench.analysis.grouping import Mask
from leakbench.analysis.moments import Counts, Floats
from leakbench.analysis.timeline import Singles

WHITENING = 2  # the earlier samples that a whitened one depends on
_DELAYS = range(-3, 4)  # in cycles: the pipeline, and the alignment's own offset
_TAPS = WHITENING + 1  # of the pulse in whitened samples
_LAGS = range(_DELAYS.start, _DELAYS.stop + _TAPS - 1)
_PULSE = range(
    -2, 64
)  # the lags of the pulse in the samples themselves, which AC coupling draws out
MARGIN = len(_PULSE) + len(_LAGS)  # unused samples that must lie before and after each trace
_CHUNK = 1 << 15
_SWEEPS = 4
_LEAST_T = 4  # a weight that is fewer standard errors from 0 is left out
_LEAST_VARIANCE = 0.01  # of a term that is fitted, as a share of the largest
_PARTS = 8


@dataclass(frozen=True)
class Samples:
    """Holds aligned samples of one a cycle, of all traces in a row."""

    raw: Singles
    whitened: Singles
    place: Counts  # numbers the places in the instruction sequence, from 0
    training: Mask
    held_out: Mask
    unit: Counts  # numbers the held-out traces or blocks, whose errors count as independent
    progress: Singles  # how far into its call each sample is, from 0 to 1

    def means(self, values: NDArray[Any]) -> Singles:
        """Return the mean of the training values at each place."""
        from scipy.sparse import csc_array

        sums: Any = 0.0
        for first in range(0, len(values), 32 * _CHUNK):
            span = slice(first, first + 32 * _CHUNK)
            place, counted = self.place[span], self.training[span].astype(np.float32)
            shape, columns = (len(self._visits), len(place)), np.arange(len(place) + 1)
            sums += csc_array((counted, place, columns), shape) @ values[span].astype(np.float32)
        means: Singles = (sums.T / np.maximum(self._visits, 1)).T.astype(np.float32)
        return means

    @cached_property
    def _visits(self) -> Counts:
        return np.bincount(self.place[self.training], minlength=int(self.place.max()) + 1)

    @cached_property
    def baseline(self) -> Singles:
        """Return what the instruction sequence alone predicts of each sample.

        The whitened levels of the places before it carry over what the probe still holds of them.
        """
        level, whitened = (self.means(each)[self.place] for each in (self.raw, self.whitened))
        pulse = self.pulse_of(whitened, self.raw - level, level)
        return level + _spread(whitened, pulse[:-1]) + np.float32(pulse[-1]) * level

    def pulse_of(self, series: Singles, wanted: Singles, *more: Singles) -> Floats:
        """Regress the training samples of `wanted` on the lags of `series`, and on `more`."""

        def design(span: slice) -> Singles:
            around = series[span.start - _PULSE[-1] : span.stop - _PULSE[0]]
            lagged = sliding_window_view(around, len(_PULSE))[:, ::-1]
            return np.column_stack([lagged, *(each[span] for each in more)])

        gram, products = self.normal_equations(design, wanted)
        return np.linalg.lstsq(gram, products, rcond=1e-6)[0].astype(np.float64)

    def normal_equations(
        self, design: Callable[[slice], Singles], wanted: Singles
    ) -> tuple[Floats, Floats]:
        """Return X'X and X'y over the training samples. `design` gives the rows of X."""
        gram: Any = 0.0
        products: Any = 0.0
        for span in _spans(len(wanted)):
            rows = design(span)[self.training[span]]
            gram += (rows.T @ rows).astype(np.float64)
            products += (rows.T @ wanted[span][self.training[span]]).astype(np.float64)
        return gram, products

    def r2(self, predicted: Singles) -> float:
        """Return the share of the held-out samples' variance that a prediction explains."""
        raw = self.raw[self.held_out].astype(np.float64)
        return float(1 - np.mean((raw - predicted[self.held_out]) ** 2) / (raw.var() or 1))

    def data_r2(self, fit: "Fit") -> float:
        """Return the share that a fit explains of what the baseline leaves of that variance."""
        left = 1 - self.r2(self.baseline)
        return 1 - (1 - self.r2(self.baseline + fit.data)) / left if left else 0.0


def _spans(length: int) -> Iterator[slice]:
    for first in range(MARGIN, length - MARGIN, _CHUNK):
        yield slice(first, min(first + _CHUNK, length - MARGIN))


def _spread(series: Singles, pulse: Floats) -> Singles:
    spread = np.convolve(series, pulse.astype(np.float32))[-_PULSE[0] :][: len(series)]
    return spread.astype(np.float32, copy=False)


@dataclass(frozen=True)
class Fit:
    """Holds the weight and the delay of each term, and the data's part of each sample."""

    weights: Floats  # the height of a bit's pulse, in the samples' units; none is negative
    delays: Counts  # in cycles, up to the pulse's peak
    varies: Mask  # whether the data changes the term enough to fit it
    inverted: bool  # whether more leakage gives a lower sample
    data: Singles


def fit_terms(samples: Samples, terms: NDArray[Any]) -> Fit:
    """Fit terms, which have a row for each sample, to the training samples."""
    means = samples.means(terms)
    squares = np.zeros(terms.shape[1])
    for span in _spans(len(terms)):
        squares += samples.training[span] @ np.square(terms[span] - means[samples.place[span]])
    varies = squares > _LEAST_VARIANCE * squares.max()
    weights, delays = np.zeros(len(varies)), np.zeros(len(varies), np.int64)
    if not varies.any():
        return Fit(weights, delays, varies, False, np.zeros_like(samples.raw))
    known, means = samples.training | samples.held_out, means[:, varies]

    def centred(span: slice) -> Singles:
        values = terms[span][:, varies] - means[samples.place[span]]
        return np.asarray(values * known[span, None], np.float32)

    def design(span: slice) -> Singles:
        around = centred(slice(span.start - _LAGS[-1], span.stop - _LAGS[0]))
        return np.hstack([around[_LAGS[-1] - lag :][: span.stop - span.start] for lag in _LAGS])

    wanted = samples.whitened - samples.means(samples.whitened)[samples.place]
    variance = float(wanted[samples.training].var())
    problem = _DelayedWeights(*samples.normal_equations(design, wanted), variance)
    spread = problem.solved()
    summed = np.zeros_like(samples.raw)
    for span in _spans(len(terms)):
        for delay, part in zip(_DELAYS, spread.astype(np.float32) @ centred(span).T, strict=True):
            summed[span.start + delay : span.stop + delay] += part
    pulse = samples.pulse_of(summed, samples.raw - samples.baseline)
    responses = np.abs([np.convolve(each, pulse) for each in spread.T])
    weights[varies] = responses.max(axis=1)
    delays[varies] = responses.argmax(axis=1) + _DELAYS[0] + _PULSE[0]
    inverted = bool(pulse[np.abs(pulse).argmax()] < 0)
    return Fit(weights, delays, varies, inverted, _spread(summed, pulse))


class _DelayedWeights:
    """Finds weights and a short pulse from the normal equations of all terms at all lags.

    It alternates between non-negative least squares for the weights and least squares for the
    pulse. At first each term has one delay, which is sought, since a pulse could otherwise be
    traded for several. Then each may have any: a value can stay in an element for some cycles.
    Weights and masks are by delay and term.
    """

    def __init__(self, gram: Floats, products: Floats, variance: float) -> None:
        self._shape = len(_DELAYS), len(products) // len(_LAGS)
        self._gram, self._products, self._variance = gram, products, variance

    def _columns(self, kept: Mask, pulse: Floats) -> Floats:
        """Return the matrix that takes the kept weights to those of all terms at all lags."""
        at = np.flatnonzero(kept)
        columns = np.zeros((len(self._products), len(at)))
        for tap, height in enumerate(pulse):
            columns[at + tap * self._shape[1], np.arange(len(at))] = height
        return columns

    def _weights(self, kept: Mask, pulse: Floats) -> tuple[float, Floats, Floats]:
        """Return the sum of squares that the best weights explain, those, and their equations."""
        from scipy.optimize import nnls

        columns, weights = self._columns(kept, pulse), np.zeros(self._shape)
        gram, products = columns.T @ self._gram @ columns, columns.T @ self._products
        # Some terms are sums of others, so the equations alone need not have one solution.
        gram += np.diag(1e-5 * gram.diagonal() + 1e-3)
        root = np.linalg.cholesky(gram)
        weights[kept] = nnls(root.T, np.linalg.solve(root, products), maxiter=100 * len(gram))[0]
        return float(weights[kept] @ products), weights, gram

    def _pulse(self, kept: Mask, pulse: Floats) -> Floats:
        """Return the best pulse for the weights that are best for a given one."""
        if not (weights := self._weights(kept, pulse)[1][kept]).any():
            return pulse
        taps = np.column_stack([self._columns(kept, one) @ weights for one in np.eye(_TAPS)])
        best = np.linalg.lstsq(taps.T @ self._gram @ taps, taps.T @ self._products, rcond=None)[0]
        return np.asarray(best / (np.abs(best).max() or 1), np.float64)

    def _one_delay(self, polarity: int) -> tuple[float, Floats]:
        """Return the most that one delay for each term explains, and the pulse of that."""
        pulse, each = polarity * np.eye(_TAPS)[0], np.eye(len(_DELAYS), dtype=np.bool_)
        alone = polarity * self._products / np.sqrt(self._gram.diagonal() + 1e-9)
        kept = each[alone.reshape(-1, self._shape[1])[: len(_DELAYS)].argmax(axis=0)].T
        for _ in range(_SWEEPS):
            pulse = self._pulse(kept, pulse)
            best, before = self._weights(kept, pulse)[0], kept
            for term, delay in product(range(self._shape[1]), each):
                tried = kept.copy()
                tried[:, term] = delay
                if (explained := self._weights(tried, pulse)[0]) > best * (1 + 1e-9):
                    best, kept = explained, tried
            if kept is before:
                break
        return best, pulse

    def solved(self) -> Floats:
        """Return the weights. It drops the weakest until all are significant."""
        _, pulse = max(map(self._one_delay, (1, -1)), key=lambda found: found[0])
        kept = np.ones(self._shape, np.bool_)
        for _ in range(_SWEEPS):
            pulse = self._pulse(kept, pulse)
        while kept.any():
            _, weights, gram = self._weights(kept, pulse)
            used, own = np.flatnonzero(weights), np.flatnonzero(weights[kept])
            errors = np.sqrt(self._variance * np.linalg.inv(gram[np.ix_(own, own)]).diagonal())
            if ((t := weights.flat[used] / errors) >= _LEAST_T).all():
                return weights
            kept.flat[used[t.argmin()]] = False
        return np.zeros(self._shape)


def advantage(samples: Samples, fit: Fit, control: Fit) -> float:
    """Return the t by which a fit's held-out errors are below both a control's and the baseline's.

    It is a paired t over the held-out traces or blocks, of the difference of their squared errors
    as a share of the sum.
    """
    held = samples.held_out
    left, units = (samples.raw - samples.baseline)[held].astype(np.float64), samples.unit[held]
    found = []
    for other in (control.data[held], 0):
        ours, theirs = (np.bincount(units, (left - data) ** 2) for data in (fit.data[held], other))
        scored = ours + theirs > 0
        gains = (theirs - ours)[scored] / (theirs + ours)[scored]
        spread = gains.std(ddof=1) if len(gains) > 1 else 0
        found.append(float(gains.mean() / spread * np.sqrt(len(gains))) if spread else 0.0)
    return min(found)


def unexplained_parts(samples: Samples, fit: Fit) -> list[tuple[float, float]]:
    """Return the parts of a call in which held-out samples clearly have under half of a fit's data.

    An alignment that is lost halfway would else give weights that are too low. A part is given by
    the shares of the call at which it begins and ends.
    """
    held = samples.held_out
    data, left = fit.data[held].astype(np.float64), (samples.raw - samples.baseline)[held]
    part = np.minimum(samples.progress[held] * _PARTS, _PARTS - 1).astype(np.int64)
    energy, shared = (np.bincount(part, data * other, _PARTS) for other in (data, left))
    error = np.sqrt(np.bincount(part, (data * (left - data)) ** 2, _PARTS))
    weak = shared + _LEAST_T * error < energy / 2
    return [(k / _PARTS, (k + 1) / _PARTS) for k in np.flatnonzero(weak).tolist()]
