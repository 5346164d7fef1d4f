"""Corrects an alignment of single traces by their data, pooled over the visits of each instruction.

A level that is learnt for each instruction fits as well if it is learnt a few cycles early or late,
and so holds a path there. What the data adds to a sample is faint, but tells the right cycle.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis import _statistics
from leakbench.analysis.moments import Counts
from leakbench.analysis.prediction import applied, even_costs, lagged, matched, ridge
from leakbench.analysis.timeline import Singles, TraceGroup, finest

_REACH = 10  # the cycles by which one round may move a path
# The evidence of more visits counts as that of so many: by round, as the prediction gets better.
_MOST_VISITS = 20, 60, 120
_FEWEST_VISITS = 4
_LEAST_PEAK = 5  # of a correlation, in its standard deviations over all lags
_CLIP = 4  # in standard deviations
_REGRESSED = 1 << 18
_SPAN = 1 << 18


def _deviation(values: Singles) -> float:
    """Return the root mean square of the values that are not 0, or 1 if all are."""
    return (
        float(np.sqrt(np.square(values).sum(dtype=np.float64) / max(np.count_nonzero(values), 1)))
        or 1.0
    )


def _less_means(values: NDArray[Any], keys: Counts, used: Counts | slice) -> Singles:
    """Return values less the mean of the `used` ones with their key, or 0 if there are few.

    Outliers are clipped.
    """
    size = int(keys.max()) + 1
    visits = np.bincount(keys[used], minlength=size)
    means = np.bincount(keys[used], values[used], size) / np.maximum(visits, 1)
    centred: Singles = ((values - means[keys]) * (visits >= _FEWEST_VISITS)[keys]).astype(
        np.float32
    )
    limit = _CLIP * _deviation(centred)
    return centred.clip(-limit, limit)


class _Evidence:
    """Holds the cycles of all groups in a row, and what their levels leave of each sample."""

    def __init__(self, groups: Sequence[TraceGroup], paths: Sequence[Counts]) -> None:
        self._groups = groups

        def keys(name: str) -> Counts:
            return np.concatenate([getattr(group.timeline, name) for group in groups])

        cycles = np.cumsum([0, *map(len, paths)])
        self._samples = np.cumsum([0, *(len(group.seen) for group in groups)])
        at = self.joined(paths)
        own = zip(groups, paths, cycles, strict=False)
        used = np.concatenate([matched(group, path) + first for group, path, first in own])
        self.site, self.place = keys("site"), finest(keys, used, _FEWEST_VISITS)
        observed = np.concatenate([group.observed[0] for group in groups]).take(at, mode="clip")
        self.left = np.zeros(self._samples[-1], np.float32)
        self.left[at[used]] = _less_means(observed, self.place, used)[used]

    def joined(self, paths: Sequence[Counts]) -> Counts:
        own = zip(paths, self._samples, strict=False)
        return np.concatenate([path + first for path, first in own])

    def left_at(self, at: Counts) -> Singles:
        return self.left.take(at, mode="clip")

    def centred(self, values: NDArray[Any]) -> Singles:
        return _less_means(values, self.place, slice(None))

    def moved(
        self, paths: Sequence[Counts], predicted: Singles, most: int
    ) -> tuple[float, list[Counts]]:
        """Return the paths under which a prediction of the data fits best, and their score."""
        at, size = self.joined(paths), int(self.site.max()) + 1
        shifts = range(-_REACH, _REACH + 1)
        table = np.column_stack(
            [np.bincount(self.site, predicted * self.left_at(at + k), size) for k in shifts]
        )
        visits = np.maximum(np.bincount(self.site, minlength=size), 1)
        pooled = table * (np.minimum(most / visits, 1) / _deviation(self.left) ** 2)[:, None]
        scores, total, found = pooled.astype(np.float32), 0.0, []
        for group, path in zip(self._groups, paths, strict=True):
            found.append(new := np.empty_like(path))
            ends = np.zeros(len(shifts), np.float32)
            for first in range(0, len(path), _SPAN):
                span = slice(max(first - 1, 0), first + _SPAN)
                timeline, low = group.timeline[span], path[span] - _REACH
                if first:  # it goes on from where the last span ended
                    ends = np.where(np.arange(len(ends)) == new[first - 1] - low[0], 0, -1e30)
                    ends = ends.astype(np.float32)
                _statistics.warp_given(
                    scores[timeline.site], even_costs(timeline), low, ends, new[span]
                )
                total += float(ends.max())
        return total, found


def better_lag(group: TraceGroup, path: Counts) -> int:
    """Return by how many cycles the data is clearly later than a whole path, or else 0.

    A loop's instructions match as well some turns early or late, and its data does not.
    """
    from scipy.signal import correlate

    evidence, first = _Evidence([group], [path]), max(int(path[0]), 0)
    left = evidence.left[first : max(path[-1], 0)]
    if not left.any():
        return 0
    data, inside = evidence.centred(group.default[0]), (path >= first) & (path < first + len(left))
    sizes = np.abs(correlate(left, np.bincount(path[inside] - first, data[inside], len(left))))
    lag = int(sizes.argmax()) - len(left) + 1
    near = sizes[len(left) // 2 : 3 * len(left) // 2]
    return lag if sizes.max() > _LEAST_PEAK * np.sqrt(np.mean(near**2)) and abs(lag) > _REACH else 0


def registered(groups: Sequence[TraceGroup], paths: Sequence[Counts]) -> list[Counts]:
    """Return better paths: first by the default model's data, and then by a regression's."""
    evidence = _Evidence(groups, paths)
    default = evidence.centred(np.concatenate([group.default[0] for group in groups]))
    default *= np.float32(0.2 * _deviation(evidence.left) / _deviation(default))
    _, found = max(
        (evidence.moved(paths, sign * default, _MOST_VISITS[0]) for sign in (1, -1)),
        key=lambda each: each[0],
    )
    terms = np.concatenate([group.terms[0] for group in groups])
    some = np.arange(min(len(terms), _REGRESSED))
    features = np.column_stack(
        [_less_means(column, evidence.place[some], some) for column in terms[some].T]
    )
    for most in _MOST_VISITS[1:]:
        weights = ridge(lagged(features, some), evidence.left_at(evidence.joined(found)[some]))
        spans = (terms[first : first + _SPAN] for first in range(0, len(terms), _SPAN))
        predicted = np.concatenate([applied(span.astype(np.float32), weights) for span in spans])
        _, found = evidence.moved(paths, evidence.centred(predicted), most)
    return found
