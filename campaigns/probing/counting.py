"""Counts all probes of one fixed value's calls, in parts that fit in memory."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.significance import sign_sum_limit
from leakbench.simulator.emulator import Emulator
from leakbench.simulator.faults import disagreement
from leakbench.simulator.probes import KEY, Choice, Probes, Records, by_class

_COMPARED_CALLS = range(1 << 57, (1 << 57) + 4)  # numbers that no test reaches
_COMPARED_SITES = 2000


def strength(scores: Records) -> NDArray[np.float64]:
    """Return the largest score of each probe."""
    return np.asarray(np.max([scores[name] for name in ("bit", "weight", "pair")], axis=0))


def threshold(alpha: float, tests: int) -> float:
    """Return the score that any of so many tests passes by chance with probability `alpha`."""
    return sign_sum_limit(alpha / 2, max(tests, 1))


@dataclass(frozen=True)
class Counted:
    """Holds what is kept of the probes of some sites."""

    suspects: Records  # the scores of all probes that may pass the threshold
    tests: int
    largest: float
    varying: frozenset[int]  # the tests of the wiring whose words are not constant
    reached: NDArray[np.uint32]  # the number of calls at each site
    in_lanes: bool

    @classmethod
    def joined(cls, parts: Iterable["Counted"]) -> "Counted":
        each = [*parts]
        return cls(
            np.concatenate([part.suspects for part in each]),
            sum(part.tests for part in each),
            max(part.largest for part in each),
            frozenset().union(*(part.varying for part in each)),
            np.concatenate([part.reached for part in each]),
            all(part.in_lanes for part in each),
        )

    def leaking(self, alpha: float) -> Records:
        return self.suspects[strength(self.suspects) > threshold(alpha, self.tests)]


def count(
    emulator: Emulator, choice: Choice, calls: int, alpha: float, taken: Callable[[int], None]
) -> Counted:
    """Count one part of the sites over all calls. A part that outgrows its memory is halved."""
    done = 0

    def made(so_far: int) -> None:
        nonlocal done
        taken(max(so_far - done, 0))  # calls that are made again count once
        done = max(done, so_far)

    def counted(choice: Choice) -> Counted:
        probes = Probes(emulator, choice)
        if not probes.add(partial(by_class, emulator.inputs, range(calls)), made):
            del probes
            parts = choice.part, choice.part + choice.parts
            return Counted.joined(
                counted(replace(choice, part=part, parts=2 * choice.parts)) for part in parts
            )
        scores = probes.scores
        sizes, tests = strength(scores), int(scores["tests"].sum(dtype=np.int64))
        return Counted(
            scores[sizes > threshold(alpha, tests)],  # that of all parts is no lower
            tests,
            float(sizes.max(initial=0)),
            frozenset(np.unique(scores["test"]).tolist()),
            probes.reached,
            probes.in_lanes,
        )

    return counted(choice)


def compare_with_unicorn(emulator: Emulator, samples: int) -> None:
    """Raise unless Unicorn puts the same words on the wires in a few calls, at some sites."""
    if emulator.in_unicorn or not emulator.wiring:
        return
    reference, made = emulator.wired(emulator.wiring), []
    reference.in_unicorn = True
    for each in (emulator, reference):
        probes = Probes(each, Choice(parts=1 + samples // _COMPARED_SITES, keep_words=True))
        probes.add(lambda: by_class(emulator.inputs, _COMPARED_CALLS))
        words = probes.words
        made.append(words[np.lexsort([words[name] for name in (*KEY, "call")])])
    if not np.array_equal(made[0], made[1]):
        raise disagreement("the values in the core's elements")
