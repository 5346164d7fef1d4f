"""Predicts the level and the timing of each modelled cycle, for analysis/warping.py to match.

A group of traces is matched as rows: first its mean trace, which the instructions dominate, and
then, if it has several traces, each less that mean, which only the data decides.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.moments import Counts, Floats
from leakbench.analysis.timeline import Singles, Timeline, TraceGroup

# The chance of each step to a modelled cycle, before any is learnt: 0 drops the cycle, and a step
# over 1 is a stall. Rows are for an empty cycle, an instruction's first, and its further ones.
_STEPS = np.array(
    [
        [0.2, 0.8, 0, 0, 0, 0, 0, 0],
        [0.003, 0.95, 0.04, 0.004, 0.001, 0.001, 0.0005, 0.0005],
        [0.0001, 0.9969, 0.003, 0, 0, 0, 0, 0],
    ],
    np.float32,
)
_LAGS = -1, 0, 1, 2  # a cycle's level is predicted from so many cycles before it
_REGRESSED = 1 << 15  # the most cycles of one regression
_FEW_CYCLES = 2000  # with fewer, the mean trace is predicted without the single terms
_RIDGE = 10.0
_FEWEST_VISITS = 4  # of a site that gets a level of its own
_PAIR_PRIOR, _SITE_PRIOR = 30, 5  # the visits that the coarser estimate counts for
_LEAST_VARIANCE = 0.05  # of a row's error, as a share of the row's variance


@dataclass(frozen=True)
class Prediction:
    """Holds the predicted rows of some modelled cycles, and the cost of each step to each."""

    rows: Singles
    costs: Singles
    errors: Floats  # the deviation of each row's error
    stalls: Singles  # the level of the first row in a stall before each cycle


class Predictor(Protocol):
    def __call__(self, group: TraceGroup, cycles: slice) -> Prediction: ...


def as_rows(traces: NDArray[Any]) -> Singles:
    """Return the mean of some traces, and below it, if there are several, each less that mean."""
    mean = traces.mean(axis=0, keepdims=True, dtype=np.float32)
    return np.concatenate([mean, traces - mean]) if len(traces) > 1 else mean


def _row_of(timeline: Timeline) -> Counts:
    return np.where(timeline.empty, 0, 2 - timeline.first)


def _costs(chances: NDArray[Any]) -> Singles:
    with np.errstate(divide="ignore"):
        return np.asarray(-np.log(chances), np.float32)


def _enters_line(address: NDArray[np.uint32], size: int, ahead: int = 0) -> NDArray[np.bool_]:
    """Mark the cycles at which a fetch `ahead` of the instruction enters a line of flash."""
    line = (address + np.uint32(ahead)) & ~np.uint32(size - 1)
    return np.concatenate([[False], line[1:] != line[:-1]])


def even_costs(timeline: Timeline) -> Singles:
    """Return costs of steps under which a long stall is no cheaper than as many short ones."""
    costs = _costs(_STEPS)
    costs[1, 2:] = costs[1, 2] * np.arange(1, costs.shape[1] - 1)
    return costs[_row_of(timeline)]


def _standard(values: NDArray[Any]) -> Singles:
    centred = values.astype(np.float32) - np.float32(values.mean())
    return centred / np.float32(centred.std() or 1)


@dataclass(frozen=True)
class FirstGuess:
    """Predicts a mean trace by the default model, or else by the reads of a `line` of flash.

    On a real chip, those reads can draw more current than all the data.
    """

    polarity: int
    line: int  # in bytes; 0 for the default model
    deviations: Floats  # of the observed rows

    def __call__(self, group: TraceGroup, cycles: slice) -> Prediction:
        timeline, rows = group.timeline[cycles], as_rows(group.default[:, cycles])
        # It assumes correlations of 0.5 for the mean, and 0.3 for the data.
        rows[0] = 0.5 * _standard(
            _enters_line(timeline.address, self.line) if self.line else rows[0]
        )
        if len(rows) > 1:
            rows[1:] = 0.3 * _standard(rows[1:])
        rows *= self.polarity * self.deviations[:, None].astype(np.float32)
        return Prediction(
            rows, _costs(_STEPS)[_row_of(timeline)], self.deviations, np.zeros_like(rows[0])
        )


def lagged(features: Singles, at: Counts) -> Singles:
    """Return the features around some cycles, side by side. Cycles are the last axis but one."""
    last = features.shape[-2] - 1
    return np.concatenate([features[..., (at - lag).clip(0, last), :] for lag in _LAGS], axis=-1)


def applied(features: Singles, weights: Singles) -> Singles:
    """Return `lagged` of all cycles times the weights, without making that array."""
    parts, cycles = features @ weights.reshape(len(_LAGS), -1).T, features.shape[-2]
    ends = [*[(0, 0)] * (parts.ndim - 2), (_LAGS[-1], -_LAGS[0]), (0, 0)]
    padded = np.pad(parts, ends, "edge")
    shifted = (padded[..., _LAGS[-1] - lag :, k][..., :cycles] for k, lag in enumerate(_LAGS))
    return np.asarray(np.sum([*shifted], axis=0), np.float32)


def ridge(design: Singles, wanted: Singles) -> Singles:
    gram = (design.T @ design).astype(np.float64) + _RIDGE * np.eye(design.shape[1])
    return np.linalg.solve(gram, design.T @ wanted).astype(np.float32)


def _counts_by(keys: Counts, steps: Counts, size: int) -> Singles:
    width = _STEPS.shape[1]
    counts = np.bincount(keys * width + steps, minlength=size * width)
    return counts.reshape(size, width).astype(np.float32)


def _updated(chances: Singles, counts: Singles, prior: int) -> Singles:
    total = counts + np.float32(prior) * chances
    total /= (total @ np.ones(total.shape[1], np.float32))[:, None]  # faster than `sum`
    return np.asarray(total, np.float32)


def matched(group: TraceGroup, path: Counts) -> Counts:
    """Return the modelled cycles that have a recorded one of their own, which may be seen."""
    own = (np.diff(path, prepend=path[0] - 1) > 0) & (path >= 0) & (path < len(group.seen))
    cycles = np.flatnonzero(own)
    return cycles[group.seen[path[cycles]]]


class Learnt:
    """Predicts what some aligned groups have shown.

    Levels come from a regression, and timing from each pair of mnemonics. `by_site` adds a level
    and a timing for each instruction, which would hold a poor alignment in place if used early.
    `sizes` has the number of values of each key.
    """

    def __init__(
        self,
        aligned: Sequence[tuple[TraceGroup, Counts]],
        sizes: Mapping[str, int],
        by_site: bool,
    ) -> None:
        self._by_site, self._sites = by_site, np.zeros(sizes["site"], np.float32)
        self._instances = np.zeros(sizes["instance"], np.float32)
        used = [matched(group, path) for group, path in aligned]
        total = sum(map(len, used))
        self._all_terms = total >= _FEW_CYCLES
        self._regress(aligned, used, total, sizes["kind"])
        steps = np.concatenate([np.diff(path, prepend=path[0] - 1) for _, path in aligned])
        inside = np.concatenate(
            [(p >= 0) & (p < len(g.seen)) & g.seen.take(p, mode="clip") for g, p in aligned]
        )
        steps = steps[inside].clip(0, _STEPS.shape[1] - 1)
        self._steps = {}
        for key in ("pair", "site", "context", "instance") if by_site else ("pair",):
            keys = np.concatenate([getattr(group.timeline, key) for group, _ in aligned])
            self._steps[key] = counts = _counts_by(keys[inside], steps, sizes[key])
            counts[counts.sum(axis=1) < _FEWEST_VISITS] = 0
        self._learn_sites(aligned, used)

    def _of_mean(self, group: TraceGroup, cycles: slice) -> Singles:
        timeline = group.timeline[cycles]
        aheads = range(0, 16, 2 if self._all_terms else 16)
        columns = [
            group.default[:, cycles].mean(axis=0, dtype=np.float32) / 16,
            timeline.empty,
            *(_enters_line(timeline.address, 16, ahead) for ahead in aheads),
        ]
        if self._all_terms:
            terms = group.terms[:, cycles]
            summed = terms.sum(axis=0, dtype=np.float32) if len(terms) > 1 else terms[0]
            columns.extend((summed * np.float32(1 / (8 * len(terms)))).T)
        return np.array(columns, np.float32).T

    @staticmethod
    def _of_data(group: TraceGroup, cycles: slice) -> Singles:
        return as_rows(group.terms[:, cycles])[1:] / np.float32(8)

    def _regress(
        self,
        aligned: Sequence[tuple[TraceGroup, Counts]],
        used: list[Counts],
        total: int,
        kinds: int,
    ) -> None:
        """Fit the weights of the features, on runs of cycles that are spread over all groups."""
        designs, levels = [], []
        stride = -(-total // _REGRESSED) or 1
        run = 512
        number = 0
        for (group, path), cycles in zip(aligned, used, strict=True):
            for first in range(0, len(cycles), run):
                number += 1
                if (number - 1) % stride:
                    continue
                some = cycles[first : first + run]
                span = slice(max(some[0] - 2, 0), some[-1] + 2)
                kind = np.eye(kinds + 1, dtype=np.float32)[group.timeline.kind[some]]
                kind *= self._all_terms
                kind[:, -1] = 1
                features = lagged(self._of_mean(group, span), some - span.start)
                designs.append(np.hstack([features, kind]))
                levels.append(group.observed[:, path[some]].mean(axis=0))
        mean = ridge(np.concatenate(designs), np.concatenate(levels))
        self._weights, self._kinds = mean[: -kinds - 1], mean[-kinds - 1 : -1] + mean[-1]
        (group, path), cycles = aligned[0], used[0]
        self._data_error, self.information = 1.0, 0.0
        if len(group.terms) > 1:
            differs = (group.terms != group.terms[:1]).any(axis=(0, 2))
            near = cycles[np.convolve(differs, np.ones(5))[2:-2][cycles] > 0]
            near = near[:: -(-len(near) * len(group.terms) // _REGRESSED) or 1]
            around = (near[:, None] - np.array(_LAGS)).clip(0, len(differs) - 1)
            design = as_rows(group.terms[:, around])[1:] / np.float32(8)
            design = design.reshape(-1, len(_LAGS) * group.terms.shape[2])
            wanted = as_rows(group.observed[:, path[near]])[1:].ravel()
            self._data = ridge(design, wanted)
            self._data_error = _error(wanted - design @ self._data, wanted)
            self.information = _information(self._data_error, wanted)

    def _mean_of(self, group: TraceGroup, cycles: slice) -> Singles:
        timeline = group.timeline[cycles]
        regressed = applied(self._of_mean(group, cycles), self._weights)
        own = self._sites[timeline.site] + self._instances[timeline.instance]
        return np.asarray(regressed + self._kinds[timeline.kind] + own, np.float32)

    def _learn_sites(
        self, aligned: Sequence[tuple[TraceGroup, Counts]], used: list[Counts]
    ) -> None:
        """Find each site's level beyond the regression's, a stall's level, and the error left."""
        levels, errors, sites, instances, empty = [], [], [], [], []
        for (group, path), cycles in zip(aligned, used, strict=True):
            spans = (slice(c, c + _REGRESSED) for c in range(0, len(path), _REGRESSED))
            predicted = np.concatenate([self._mean_of(group, span) for span in spans])
            levels.append(group.observed.mean(axis=0)[path[cycles]])
            errors.append(levels[-1] - predicted[cycles])
            sites.append(group.timeline.site[cycles])
            instances.append(group.timeline.instance[cycles])
            empty.append(levels[-1][group.timeline.empty[cycles]])
        level, error, idle = map(np.concatenate, (levels, errors, empty))
        for table, parts in (
            ((self._sites, sites), (self._instances, instances)) if self._by_site else ()
        ):
            keys = np.concatenate(parts)
            visits = np.bincount(keys, minlength=len(table))
            sums = np.bincount(keys, error, len(table)) * (visits >= _FEWEST_VISITS)
            table[:] = sums / (visits + _SITE_PRIOR)
            error -= table[keys]
        self._error = _error(error, level)
        # The nats by which the samples are likelier under this prediction than under their mean.
        self.information += _information(self._error, level)
        self._stalls = np.full(len(self._sites), idle.mean() if len(idle) else 0, np.float32)
        if self._by_site:
            self._learn_stalls(aligned)

    def _learn_stalls(self, aligned: Sequence[tuple[TraceGroup, Counts]]) -> None:
        """Give a stall that recurs at a site the level that it has there."""
        levels, sites = [], []
        for group, path in aligned:
            late = (
                np.flatnonzero(
                    (np.diff(path) > 1) & (path[:-1] >= 0) & (path[1:] < len(group.seen))
                )
                + 1
            )
            late = late[group.seen[path[late] - 1]]
            levels.append(group.observed[:, path[late] - 1].mean(axis=0))
            sites.append(group.timeline.site[late])
        site, size = np.concatenate(sites), len(self._stalls)
        visits, sums = (
            np.bincount(site, minlength=size),
            np.bincount(site, np.concatenate(levels), size),
        )
        recurs = visits >= _FEWEST_VISITS
        self._stalls[recurs] = sums[recurs] / visits[recurs]

    def __call__(self, group: TraceGroup, cycles: slice) -> Prediction:
        timeline, rows = group.timeline[cycles], self._mean_of(group, cycles)[None]
        if len(group.terms) > 1:
            rows = np.concatenate([rows, applied(self._of_data(group, cycles), self._data)])
        chances = _STEPS[_row_of(timeline)]
        for key, counts in self._steps.items():
            prior = _PAIR_PRIOR if key == "pair" else _SITE_PRIOR
            chances = _updated(chances, counts.take(getattr(timeline, key), axis=0), prior)
        errors = np.array([self._error, *[self._data_error] * (len(rows) - 1)])
        return Prediction(rows, _costs(chances), errors, self._stalls[timeline.site])


def _information(error: float, values: Singles) -> float:
    return len(values) * math.log(max(float(values.std()) / error, 1)) if len(values) else 0.0


def _error(errors: Singles, values: Singles) -> float:
    """Return the deviation of a prediction's errors, but no less than a share of the values'."""
    if not len(values):
        return 1.0
    return float(np.sqrt(max(errors.var(), _LEAST_VARIANCE * values.var()))) or 1.0
