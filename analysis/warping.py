"""Aligns recorded traces with the modelled cycles of their calls, by dynamic time warping.

A *path* has the recorded cycle of each modelled one. A beam search finds where the call begins.
Then paths and predictions are improved in turn, on ever more of the call: this is Viterbi training
of a hidden Markov model whose states are the modelled cycles. No step reads a cycle that is not
`seen`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from leakbench.analysis import _statistics
from leakbench.analysis.moments import Counts
from leakbench.analysis.prediction import (
    FirstGuess,
    Learnt,
    Prediction,
    Predictor,
    as_rows,
    matched,
)
from leakbench.analysis.registration import better_lag, registered
from leakbench.analysis.timeline import Singles, TraceGroup

_SPAN, _OVERLAP = 16_384, 2048  # the modelled cycles that are matched at once, and those left open
_PIECE = 2048  # the modelled cycles of one step of the search
_BAND, _NARROW_BAND = 1024, 64  # the recorded cycles that one may take: at first, and around a path
_SEARCHED = 4096  # the starts that are scored at once
_STRETCH = 512  # of the starts that lie so close together, only the best is followed
_FINALISTS = 2
_FIRST_CYCLES, _GROWTH = 16_384, 8
_REGISTERED, _REGISTRATIONS = 1 << 20, 2  # the cycles whose data corrects the paths, and how often
_ROUNDS_BY_KIND, _ROUNDS_BY_SITE, _LATER_ROUNDS = 8, 4, 2
_SHIFTS = 3
_LINES = 0, 16  # the default model, and reads of flash in lines of so many bytes
_UNREACHED = -1e30


@dataclass(frozen=True)
class _Match:
    score: float
    path: Counts


def _scores(
    group: TraceGroup, predicted: Prediction, low: Counts, scores: Singles, path: Counts
) -> Singles:
    """Match within the band that begins at `low`, and overwrite `scores` and `path`."""
    first = int(np.clip(low[0] - predicted.costs.shape[1], 0, len(group.seen)))
    span = slice(first, max(int(low[-1]) + len(scores), first))
    scale = (1 / predicted.errors[:, None]).astype(np.float32)
    observed, seen = as_rows(group.observed[:, span]) * scale, group.seen[span].astype(np.float32)
    stalled = predicted.stalls * scale[0, 0]
    rows, observed = np.ascontiguousarray(predicted.rows * scale), np.ascontiguousarray(observed)
    # Outside the call, a row has the variance of its prediction too.
    spread = 1 + np.square(rows).mean(axis=1)
    outside = ((1 - 1 / spread) @ np.square(observed) - np.log(spread).sum()) / 2
    # It may also be idle there. A call would otherwise be stretched over a wait, by stalls.
    idle = np.median(stalled)
    outside = np.maximum(outside, (observed[0] - idle / 2) * idle) if idle else outside
    arrays = rows, observed, seen, outside.astype(np.float32), stalled, predicted.costs
    _statistics.warp(*arrays, low - first, scores, path)
    path += first
    return scores


def _piece(
    group: TraceGroup, predicted: Prediction, guide: Counts, band: int, slack: int
) -> _Match:
    """Return the best path in a band around `guide`, which begins within `slack` of it."""
    scores = np.full(band, _UNREACHED, np.float32)
    scores[max(band // 2 - slack, 0) : band // 2 + slack + 1] = 0
    path = np.empty(len(guide), np.int64)
    return _Match(float(_scores(group, predicted, guide - band // 2, scores, path).max()), path)


def _follow(
    group: TraceGroup, predictor: Predictor, known: Counts, band: int, slack: int
) -> Counts:
    """Match a whole group, a span at a time. `known` is an earlier path, or its beginning.

    The new one begins within `slack` of it.
    """
    cycles = len(group.timeline)
    path, first = np.empty(cycles, np.int64), 0
    while True:
        span = slice(first, min(first + _SPAN, cycles))
        start, length = path[first] if first else known[0], span.stop - first
        if span.stop <= len(known):
            guide, width = known[span] - known[first] + start, band
        else:  # until a rate is known, the band admits those from 0.85 to 1.35
            rate = (start - path[0]) / first if first else 1.1
            guide = start + (np.arange(length) * rate).astype(np.int64)
            width = _BAND if first else max(length // 2, _BAND)
        width = min(width, 2 * length + _NARROW_BAND)
        path[span] = _piece(group, predictor(group, span), guide, width, 0 if first else slack).path
        if span.stop == cycles:
            return path
        first = span.stop - _OVERLAP


@dataclass(frozen=True)
class _Candidate:
    guess: FirstGuess
    score: float
    start: int  # roughly
    end: int  # the recorded cycle of the last modelled one so far


def _searching(group: TraceGroup, guess: FirstGuess, cycles: slice) -> Prediction:
    """Return a guess without its long stalls, which would double the time of a search."""
    predicted = guess(group, cycles)
    return replace(predicted, costs=np.ascontiguousarray(predicted.costs[:, :3]))


def _ends(group: TraceGroup, guess: FirstGuess, starts: range) -> Iterator[_Candidate]:
    """Score the beginning of a call at every start, and yield the best end in each stretch."""
    predicted = _searching(group, guess, slice(2 * _PIECE))
    cycles = np.arange(len(predicted.costs))
    margin = min(_STRETCH, len(cycles))
    for first in range(starts.start, starts.stop, _SEARCHED):
        count = min(_SEARCHED, starts.stop - first)
        scores = np.full(count + 2 * margin, _UNREACHED, np.float32)
        scores[margin : margin + count] = 0
        _scores(group, predicted, first - margin + cycles, scores, cycles[:0].copy())
        for at in range(0, len(scores), _STRETCH):
            best = at + int(scores[at : at + _STRETCH].argmax())
            start = first - margin + best
            yield _Candidate(guess, float(scores[best]), start, start + len(cycles) - 1)


def _best(candidates: Iterable[_Candidate], count: int) -> list[_Candidate]:
    """Return the best candidates. Of those that have come to the same place, it keeps one."""
    distinct: dict[tuple[int, int], _Candidate] = {}
    for each in sorted(candidates, key=lambda each: -each.score):
        distinct.setdefault((id(each.guess), each.end), each)
    return [*distinct.values()][:count]


def _search(group: TraceGroup, guess: FirstGuess, starts: range) -> list[_Candidate]:
    """Return the likeliest starts of a call under one guess.

    A loop matches at many starts, so the better of them are followed one piece further, until few
    are left.
    """
    beam, cycles = [*_ends(group, guess, starts)], np.arange(_PIECE)
    for first in range(2 * _PIECE - 1, len(group.timeline) - _PIECE, _PIECE - 1):
        if len(beam := _best(beam, len(beam) * 2 // 3 or 1)) <= _FINALISTS:
            break
        predicted = _searching(group, guess, slice(first, first + _PIECE))
        matches = [_piece(group, predicted, each.end + cycles, _STRETCH, 0) for each in beam]
        beam = [
            _Candidate(guess, each.score + match.score, each.start, int(match.path[-1]))
            for each, match in zip(beam, matches, strict=True)
        ]
    return _best(beam, _FINALISTS)


def _starts(group: TraceGroup, starts: range) -> list[tuple[FirstGuess, int]]:
    """Return the starts that are worth training from, each with the guess that found it."""
    deviations = as_rows(group.observed[:, group.seen]).std(axis=1, dtype=np.float64)
    deviations[1:] = deviations[1:].mean() if len(deviations) > 1 else 1
    deviations[deviations == 0] = 1
    guesses = [FirstGuess(sign, line, deviations) for line in _LINES for sign in (-1, 1)]
    found = [_search(group, guess, starts) for guess in guesses]
    # In a wide search, a poor guess can score best on other code, such as a loop that waits.
    if len(starts) > _STRETCH:
        chosen = [each for own in found for each in own]
    else:
        chosen = _best((own[0] for own in found), _FINALISTS)
    return [(each.guess, int(np.clip(each.start, starts.start, starts.stop))) for each in chosen]


class _Training:
    """Holds the paths of the first cycles of some groups, and what has been learnt from them."""

    def __init__(
        self, groups: Sequence[TraceGroup], guess: Predictor, start: int, slack: int
    ) -> None:
        self._groups, self._predictor, self._start, self._slack = groups, guess, start, slack
        self._sizes = {
            key: 1 + max(int(getattr(group.timeline, key).max()) for group in groups)
            for key in ("kind", "pair", "site", "context", "instance")
        }
        self._heads: list[TraceGroup] = []
        self.paths: list[Counts] = []
        self.score = 0.0

    def _learn(self, by_site: bool) -> None:
        aligned = [*zip(self._heads, self.paths, strict=True)]
        self.score = 0.0
        if any(len(matched(*each)) for each in aligned):  # paths may have left the traces
            self._predictor = learnt = Learnt(aligned, self._sizes, by_site)
            self.score = learnt.information

    def begin(self) -> None:
        """Train on the first cycles, and again if the data of a single trace lies elsewhere."""
        for _ in range(_SHIFTS):
            self.improve(_FIRST_CYCLES, _ROUNDS_BY_KIND, False, _BAND)
            self.improve(_FIRST_CYCLES, _ROUNDS_BY_SITE, True, _NARROW_BAND)
            head = self._heads[0]
            if len(head.terms) > 1 or not (lag := better_lag(head, self.paths[0])):
                return
            self.paths[0] = self.paths[0] + lag
            self._learn(by_site=False)

    def register(self) -> None:
        """Move the paths of single traces to where their data fits, and learn from that."""
        self.paths = registered(self._heads, self.paths)
        self._learn(by_site=True)

    def improve(self, cycles: int, rounds: int, by_site: bool, band: int) -> None:
        """Match the first `cycles` of all groups, and learn from that, until the paths settle."""
        self._heads = heads = []
        for group in self._groups:
            if cycles > 0:
                heads.append(group.head(cycles))
                cycles -= len(group.timeline)
        for done in range(rounds):
            start = self.paths[0][:1] if self.paths else np.array([self._start])
            known = [*self.paths, *[start] * (len(heads) - len(self.paths))]
            self.paths = [
                _follow(group, self._predictor, path, band, self._slack)
                for group, path in zip(heads, known, strict=True)
            ]
            self._learn(by_site)
            if done and all(map(np.array_equal, known, self.paths)):
                return


def align_cycles(
    groups: Sequence[TraceGroup], starts: range, advance: Callable[[float], None] = lambda _: None
) -> list[Counts]:
    """Return a path for each group, whose timelines must have been `renumbered` together.

    The first call begins at one of the recorded cycles `starts`, and the others near it. A path may
    run past either end of its traces. There is always a path, so the caller must test it. `advance`
    is told the share of the work that is done.
    """
    total = sum(len(group.timeline) for group in groups)
    finalists = [_Training(groups, *found, len(starts)) for found in _starts(groups[0], starts)]
    advance(0.3)
    for training in finalists:
        training.begin()
    best, cycles = max(finalists, key=lambda training: training.score), _FIRST_CYCLES
    while cycles < min(total, _REGISTERED):
        cycles = min(_GROWTH * cycles, _REGISTERED)
        best.improve(cycles, _LATER_ROUNDS, True, _NARROW_BAND)
    for done in range(_REGISTRATIONS if len(groups[0].terms) == 1 else 0):
        advance(0.4 + 0.1 * done)
        best.register()
        best.improve(cycles, _ROUNDS_BY_SITE, True, _NARROW_BAND)
    if cycles < total:
        advance(0.7)
        best.improve(total, _ROUNDS_BY_SITE, True, _NARROW_BAND)
    return best.paths
