"""Runs correlation power analysis (CPA) on each element of a secret.

It ranks the guesses at an element by how well a leakage model correlates with the traces.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leakbench.analysis.arrays import as_traces, as_values, check_alpha, ratio
from leakbench.analysis.moments import Counts, Floats
from leakbench.analysis.sequence import checkpoints
from leakbench.analysis.significance import sign_sum_limit
from leakbench.errors import InputError

# The inputs that the attacker knows, by name, with a row for each trace.
Known = Mapping[str, NDArray[Any]]
# model(inputs, part, guess) predicts what each trace leaks if that element of the secret is
# `guess`.
Model = Callable[[Known, int, Counts], ArrayLike]

MOST_CELLS = 1 << 25  # guesses times samples
MIN_ATTACK_TRACES = 10  # the fewest traces for an attack
_PREDICTIONS_AT_ONCE = 1 << 17
_ROUNDING = 1e-12
_WEIGHTS_8_BIT = np.array([n.bit_count() for n in range(256)], np.uint8)
_WEIGHTS_16_BIT = np.add.outer(_WEIGHTS_8_BIT, _WEIGHTS_8_BIT).ravel()


def weight(values: ArrayLike) -> NDArray[np.uint8]:
    """Return the Hamming weight of integers. A negative one counts in the width of its type."""
    words = np.asarray(values)
    if words.dtype.kind not in "iu":
        raise InputError(f"only integers have a weight, not {words.dtype}")
    words = words.astype(f"u{words.itemsize}")
    total = np.zeros(words.shape, np.uint8)
    for shift in range(0, int(words.max(initial=0)).bit_length(), 16):
        total += _WEIGHTS_16_BIT[
            (words >> words.dtype.type(shift) if shift else words).astype(np.uint16)
        ]
    return total


def predict(model: Model, inputs: Known, part: int, guess: Counts, traces: int) -> Floats:
    """Return the leakage that `model` predicts in each trace, for element `part` of the secret.

    `guess` is a column of guesses, or a row with one guess for each trace.
    """
    shape = np.broadcast_shapes(guess.shape, (traces,))
    try:
        predicted = np.broadcast_to(np.asarray(model(inputs, part, guess), np.float64), shape)
    except Exception as error:
        raise InputError(
            f"the model fails on element {part}, for which it must give numbers of shape {shape} "
            f"from the inputs {', '.join(inputs) or '(none)'}: {error!r}"
        ) from error
    if not np.isfinite(predicted.sum()):
        raise InputError(f"the model gives NaN or infinity for element {part}")
    return predicted


@dataclass(frozen=True)
class Part:
    """Holds the best `guess` at one element, its correlation `r`, and the `sample` that has it.

    It is `significant` if chance would hardly give any guess that r. `ranks` has the rank of the
    true value, from 1, after each number of traces in `Attack.traces`; a tie counts against it.
    """

    guess: int
    r: float
    sample: int
    significant: bool
    ranks: list[int]
    flat: bool = False  # no guess's prediction varies, or no sample does


@dataclass(frozen=True)
class Attack:
    """Holds a CPA result for each element, and the trace counts at which ranks were taken."""

    traces: list[int]
    parts: list[Part]

    @property
    def secret(self) -> list[int]:
        return [part.guess for part in self.parts]

    @property
    def traces_to_recovery(self) -> int | None:
        """Return the trace count from which all true values rank first, or None.

        None means that the true values are unknown, or that they do not all end up first.
        """
        if not all(part.ranks[-1:] == [1] for part in self.parts):
            return None
        unsettled = np.flatnonzero(np.max([part.ranks for part in self.parts], axis=0) > 1)
        return self.traces[unsettled[-1] + 1 if unsettled.size else 0]


class CorrelationSums:
    """Accumulates the sums for Pearson's correlation of each guess's prediction with each sample.

    In the names of the sums, h is a prediction and x a sample.
    """

    def __init__(self, guesses: int, origin: NDArray[Any]) -> None:
        if guesses * len(origin) > MOST_CELLS:
            raise InputError(
                f"{guesses:,} guesses by {len(origin):,} samples are past the limit of "
                f"{MOST_CELLS:,}: choose the samples"
            )
        self.n, self._origin = 0, origin.astype(np.float64)
        self._x, self._xx = np.zeros((2, len(origin)))
        self._h, self._hh, self._first = np.zeros((3, guesses))
        self._hx = np.zeros((guesses, len(origin)))

    def add(self, traces: NDArray[Any], predicted: Callable[[slice], Floats]) -> None:
        x, step = traces - self._origin, max(1, _PREDICTIONS_AT_ONCE // len(traces))
        for first in range(0, len(self._h), step):
            h = predicted(some := slice(first, first + step))
            if not self.n:
                self._first[some] = h[:, 0]
            h = h - self._first[some, None]
            self._h[some] += h.sum(axis=1)
            self._hh[some] += np.einsum("ij,ij->i", h, h)
            self._hx[some] += h @ x
        self.n += len(x)
        self._x += x.sum(axis=0)
        self._xx += np.einsum("ij,ij->j", x, x)

    @property
    def constant(self) -> NDArray[np.bool_]:
        """Return a mask of the guesses that predict the same value for every trace."""
        return np.equal(self._hh, 0)

    @property
    def r(self) -> Floats:
        h, x = (np.sqrt(np.maximum(b - a * a / self.n, 0)) for a, b in self._powers)
        r = np.outer(self._h, -self._x / self.n)
        r += self._hx
        r *= ratio(h > 0, h)[:, None]
        r *= ratio(x > 0, x)
        return r

    @property
    def _powers(self) -> list[tuple[Floats, Floats]]:
        return [(self._h, self._hh), (self._x, self._xx)]


def attack_part(
    blocks: Iterable[NDArray[Any]],
    inputs: Known,
    model: Model,
    part: int,
    guesses: Counts,
    stops: Sequence[int],
    truth: int | None,
    alpha: float,
    usual: float = 0,
) -> Part:
    """Run CPA on element `part` of the secret, and rank `truth` at each trace count in `stops`.

    `blocks` yields the traces in order, as many in all as the last of `stops`. `usual` is the |r|
    that true values are known to have in these samples.
    """
    sums, ranks, own = None, [], guesses == truth
    for block in blocks:
        sums = sums or CorrelationSums(len(guesses), block[0])
        ends = [stop - sums.n for stop in stops if 0 < stop - sums.n < len(block)]
        for traces in np.split(block, ends):
            known = {name: widened(v[sums.n : sums.n + len(traces)]) for name, v in inputs.items()}

            def predicted(some: slice, known: Known = known, count: int = len(traces)) -> Floats:
                return predict(model, known, part, guesses[some, None], count)

            sums.add(traces, predicted)
            if sums.n in stops:
                r = sums.r
                # sqrt(n) r is nearly a sum of fair signs, unless a few traces outweigh the rest.
                limit = sign_sum_limit(alpha / 2, r.size) / np.sqrt(sums.n)
                scores = np.abs(r).max(axis=1)
                # A guess such as 0 may predict no change at all. It wins if no other stands out.
                if sums.constant.sum() == 1:
                    scores[sums.constant] = min(max(limit, usual / 2), 1 - 2 * _ROUNDING)
                if truth is not None:
                    level = scores[own].max(initial=-1) - _ROUNDING
                    ranks.append(int(np.count_nonzero(scores >= level)) + (not own.any()))
    best = int(scores.argmax())
    sample = int(np.abs(r[best]).argmax())
    found = float(r[best, sample])
    return Part(int(guesses[best]), found, sample, bool(abs(found) > limit), ranks, not r.any())


def correlation_attack(
    traces: ArrayLike,
    inputs: Mapping[str, ArrayLike],
    model: Model,
    guesses: ArrayLike,
    parts: int,
    *,
    samples: Sequence[ArrayLike] | None = None,
    secret: ArrayLike | None = None,
    alpha: float = 1e-5,
) -> Attack:
    """Run CPA on each of the `parts` elements of a secret.

    Each element is attacked at its own `samples` if they are given, and otherwise at all samples.

    `inputs` has a row for each trace. The true `secret`, if it is given, only yields the ranks.
    """
    check_alpha(alpha)
    rows, tried = as_traces(traces), np.unique(as_values(guesses)).astype(np.int64)
    known = {name: np.asarray(values) for name, values in inputs.items()}
    if len(rows) < MIN_ATTACK_TRACES or any(
        values.shape[:1] != (len(rows),) for values in known.values()
    ):
        raise InputError(
            f"give at least {MIN_ATTACK_TRACES} traces, and a row of each input for each"
        )
    truths = [None] * parts if secret is None else as_values(secret).tolist()
    if parts < 1 or len(truths) != parts or (samples is not None and len(samples) != parts):
        raise InputError(f"`secret` and `samples` must have an entry for each of {parts} parts")
    stops, found = checkpoints(len(rows), MIN_ATTACK_TRACES), []
    for part, truth in enumerate(truths):
        own = np.arange(rows.shape[1]) if samples is None else np.ravel(samples[part])
        if (
            own.dtype.kind not in "iu"
            or not own.size
            or not 0 <= own.min() <= own.max() < rows.shape[1]
        ):
            raise InputError(f"the samples of part {part} must be some of the {rows.shape[1]:,}")
        each = attack_part([rows[:, own]], known, model, part, tried, stops, truth, alpha / parts)
        found.append(replace(each, sample=int(own[each.sample])))
    return Attack(stops, found)


def widened(values: NDArray[Any]) -> NDArray[Any]:
    """Return narrow integers as int64, so that a model's arithmetic does not wrap."""
    return values.astype(np.int64) if values.dtype.kind in "biu" and values.itemsize < 8 else values
