"""Chooses the values that ctgrind and taint try for public arguments that are not fixed."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from leakbench.targets.inputs import Frames, Inputs
from leakbench.targets.manifests.arguments import Argument
from leakbench.targets.manifests.manifest import CLASS, SEED

# The values of one call, by argument: a number for all its elements, or None for a seeded draw.
# An argument that is left out keeps its held value.
Choice = Mapping[str, int | float | None]

SMALL_VALUES = 256
_MOST_MODES = 16
_FIRST_TRACE = 1 << 59  # a call's number that no other check reaches
_SHOWN = 8  # elements of a buffer


def _distinct(choices: Iterable[Choice]) -> list[Choice]:
    return list({tuple(choice.items()): choice for choice in choices}.values())


def _round_robin(lists: Iterable[Sequence[Choice]]) -> Iterator[Choice]:
    """Yield the first of each list, then the second of each, so that they share a budget."""
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*lists)))


def _extremes(argument: Argument) -> list[int | float]:
    low, high = argument.bounds
    return [low, high, 0] if low < 0 < high else [low, high]


def _usual_values(argument: Argument) -> list[int]:
    """Return the values nearest to zero, then those at and just below each power of two."""
    low, high = map(int, argument.bounds)
    first = max(low, min(0, high - SMALL_VALUES + 1))
    powers = (sign * 2**k - less for k in range(64) for sign in (1, -1) for less in (0, 1))
    values = dict.fromkeys([*range(first, first + SMALL_VALUES), *powers])
    return [value for value in values if low <= value <= high]


def value_count(argument: Argument) -> int | None:
    """Return how many values an argument can take if it is a single integer, and else None."""
    low, high = argument.bounds
    return int(high - low) + 1 if argument.elements == 1 and not argument.is_float else None


class PublicValues:
    """Chooses values for one test's public arguments that are not fixed, and makes their frames."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs, self._next = inputs, _FIRST_TRACE
        self.arguments = [
            argument
            for argument in inputs.manifest.slots
            if argument.role == "public" and argument.name not in (CLASS, SEED, *inputs.case)
            if argument.bounds[0] != argument.bounds[1]
        ]
        # Shares and a generator's state are only drawn at random: a constant would not be valid.
        states = {rng.name for rng in inputs.manifest.rngs}
        self._settable = [a for a in self.arguments if a.shares == 1 and a.name not in states]

    def essential(self) -> list[Choice]:
        """Return each argument's extremes, alone and all together, and every value of a mode.

        A mode is a single integer with few values.
        """
        alone = ({a.name: value} for a in self._settable for value in _extremes(a))
        together = ({a.name: a.bounds[end] for a in self._settable} for end in (0, 1))
        modes = [a for a in self._settable if 0 < (value_count(a) or 0) <= _MOST_MODES]
        return (
            _distinct([*alone, *together, *_round_robin(self._sweeps(modes))])
            if self._settable
            else []
        )

    def for_scalars(self) -> list[Choice]:
        """Return the usual values of each single integer, and their combinations if few."""
        numbers = [a for a in self._settable if value_count(a)]
        few = [a for a in numbers if (value_count(a) or 0) <= SMALL_VALUES]
        combined: list[Choice] = []
        if few[1:] and math.prod(value_count(a) or 0 for a in few) <= SMALL_VALUES:
            rows = itertools.product(*map(_usual_values, few))
            combined = [{a.name: v for a, v in zip(few, row, strict=True)} for row in rows]
        known = self.essential()
        return [c for c in _round_robin([combined, *self._sweeps(numbers)]) if c not in known]

    def for_buffers(self) -> list[Choice]:
        """Return the usual values of each buffer of integers, the same in all its elements."""
        buffers = [a for a in self._settable if a.elements > 1 and not a.is_float]
        return list(_round_robin(self._sweeps(buffers)))

    @staticmethod
    def _sweeps(arguments: list[Argument]) -> list[list[Choice]]:
        """Return for each argument the choices that take it through its usual values."""
        return [[{a.name: value} for value in _usual_values(a)] for a in arguments]

    def drawn(self, count: int) -> list[Choice]:
        """Return `count` random choices, alternately of all arguments at once and of one alone."""
        names = [argument.name for argument in self.arguments]
        kinds = _distinct([dict.fromkeys(names), *({name: None} for name in names)])
        cycle = itertools.cycle(_round_robin([kinds[:1] * len(kinds), kinds[1:]]))
        return list(itertools.islice(cycle, count if names else 0))

    def frames(self, choices: Sequence[Choice]) -> Frames:
        """Return a frame for each choice, each with secrets that no other frame has had."""
        inputs = self._inputs
        traces = np.arange(self._next, self._next + len(choices), dtype=np.int64)
        self._next += len(choices)
        frames = inputs.frames(traces, traces)
        for name in {name for choice in choices for name in choice}:
            rows = [i for i, choice in enumerate(choices) if choice.get(name, 0) is None]
            varying = Inputs(inputs.manifest, inputs.pointer_size, inputs.seed, inputs.case, name)
            frames[name][rows] = varying.frames(traces[rows], traces[rows])[name]
        for row, choice in enumerate(choices):
            for name, value in choice.items():
                if value is not None:
                    frames[name][row] = value
        return frames

    def describe(self, frame: np.void) -> dict[str, str]:
        """Return what a frame holds in the arguments that take several values."""
        manifest = self._inputs.manifest
        listed = [a for a in manifest.slots if a.role == "public" and a.held_values[1:]]
        return {a.name: _in_words(frame[a.name].tolist()) for a in (*self.arguments, *listed)}


def _in_words(elements: list[int | float]) -> str:
    if len(set(elements)) == 1:
        return f"{elements[0]} in every element" if elements[1:] else str(elements[0])
    more = ", …" if elements[_SHOWN:] else ""
    return f"[{', '.join(map(str, elements[:_SHOWN]))}{more}]"
