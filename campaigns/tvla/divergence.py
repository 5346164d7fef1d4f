"""Finds whether paths, addresses and lengths depend on the secret, by counting and not by t.

A t-test is poor at this: a branch taken in 3% of 1,000 traces reaches only t = 5.6, and two
addresses can be equally far from the one before.
"""

from dataclasses import dataclass

import numpy as np

from leakbench.analysis.moments import Counts
from leakbench.analysis.paths import PathTally
from leakbench.analysis.significance import Tallies, unequal_rates
from leakbench.campaigns.tvla.accumulator import Accumulator
from leakbench.capture.batch import HALVES
from leakbench.capture.reference import Reference
from leakbench.capture.source import KnownPaths

# Of the secrets that may cause a rare divergence, so many are tried a few times, and of those that
# repeat it most, so many are tested.
_SCREENED, _TRIALS = 512, 4
_SUSPECTS, _REPLAYS = 4, 256
_FIRST_TRIAL, _FIRST_REPLAY = 1 << 60, 1 << 61  # trace numbers that no test reaches


@dataclass(frozen=True)
class Divergence:
    """The parts of a path that depend on the secret. The arrays hold sites of the reference."""

    branches: Counts
    accesses: Counts
    bus: bool  # the data addresses, sample for sample
    length: bool

    def __or__(self, other: "Divergence") -> "Divergence":
        return Divergence(
            np.union1d(self.branches, other.branches),
            np.union1d(self.accesses, other.accesses),
            self.bus or other.bus,
            self.length or other.length,
        )


def exact_divergence(accumulator: Accumulator, reference: Reference) -> Divergence:
    """Return every difference between the calls, given that only the secret varies."""
    paths = accumulator.paths
    return Divergence(
        branches=np.flatnonzero(paths.first_branch.any(axis=0)),
        accesses=np.flatnonzero(paths.other_address.any(axis=0)),
        bus=bool(paths.first_address.any()),
        length=accumulator.lengths.distinct != [reference.sites.length],
    )


def significant_divergence(accumulator: Accumulator, calls: KnownPaths, alpha: float) -> Divergence:
    """Return the differences that are likelier in one class, where random inputs cause some too.

    A divergence that is too rare for that, yet never seen in the fixed class, is followed up: the
    secret of a trace that had it is tested against the fixed one, on new random inputs.
    """
    found = _unequal(accumulator, alpha / 2)
    for i, suspect in enumerate(_suspects(accumulator.paths, calls, found)):
        replay = Accumulator((), 1, HALVES, calls.reference)
        first = _FIRST_REPLAY + i * _REPLAYS
        calls.take(range(first, first + _REPLAYS), replay, reference_call=suspect)
        found |= _unequal(replay, alpha / 2 / _SUSPECTS)
    return found


def _suspects(paths: PathTally, calls: KnownPaths, known: Divergence) -> list[int]:
    """Return the traces whose secrets, on other random inputs, most often repeat a divergence.

    Random inputs cause one-off divergences too, and may cause far more of them.
    """
    one_sided = []
    for counts, explained in (
        (paths.other_branch, known.branches),
        (paths.other_address, known.accesses),
    ):
        one_sided.append(np.where(counts[0] == 0, counts[1], 0))
        one_sided[-1][explained] = 0
    seen = np.maximum(*one_sided)
    sites = np.argsort(-seen, kind="stable")[: np.count_nonzero(seen)]
    trials, repeats = np.arange(_TRIALS) + _FIRST_TRIAL, {}
    for witness in list(dict.fromkeys(paths.witness[sites].tolist()))[:_SCREENED]:
        tally = PathTally(calls.reference.sites)
        for batch in calls.capture(trials, np.full(_TRIALS, witness)):
            tally.add(batch.ragged(batch.fetch), batch.bus, batch.traces)
        own = sites[paths.witness[sites] == witness]
        repeats[witness] = int(
            np.maximum(tally.other_branch[1, own], tally.other_address[1, own]).max()
        )
    return sorted(repeats, key=lambda witness: -repeats[witness])[:_SUSPECTS]


def _unequal(accumulator: Accumulator, alpha: float) -> Divergence:
    paths, lengths, share = accumulator.paths, accumulator.lengths, alpha / 4

    def among_all(events: Tallies) -> bool:
        return bool(
            unequal_rates(events, np.broadcast_to(paths.traces[:, None], events.shape), share).size
        )

    shorter = lengths.distinct[:-1]
    accesses = unequal_rates(paths.other_address, paths.visited, share)
    return Divergence(
        branches=unequal_rates(paths.other_branch, paths.visited, share),
        accesses=accesses,
        bus=bool(accesses.size) or among_all(paths.first_address),
        length=among_all(lengths.reaching(lengths.distinct[-1])[:, shorter]),
    )
