"""Whether paths, addresses and lengths depend on the secret, judged by counting and not by t.

A t-test is poor at this: a branch taken in 3% of 1,000 traces reaches only t = 5.6, and two
addresses can be equally far from the one before.
"""

from dataclasses import dataclass

import numpy as np

from leakbench.analysis.moments import Counts
from leakbench.analysis.significance import Tallies, unequal_rates
from leakbench.campaigns.capture import Capture

_SUSPECTS = 4
_REPLAYS = 256
_FIRST_REPLAY = 1 << 61  # trace numbers that no test reaches


@dataclass(frozen=True)
class Departures:
    """What depends on the secret. The arrays hold samples of the reference execution."""

    branches: Counts
    accesses: Counts
    bus: bool  # the data addresses, sample for sample
    length: bool

    def __or__(self, other: "Departures") -> "Departures":
        return Departures(
            np.union1d(self.branches, other.branches),
            np.union1d(self.accesses, other.accesses),
            self.bus or other.bus,
            self.length or other.length,
        )


def exact_departures(capture: Capture) -> Departures:
    """When only the secret varies, every difference is a leak."""
    paths = capture.paths
    return Departures(
        branches=np.flatnonzero(paths.parted.any(axis=0)),
        accesses=np.flatnonzero(paths.moved.any(axis=0)),
        bus=bool(paths.shifted.any()),
        length=capture.lengths.distinct != [len(capture.source.fetch)],
    )


def significant_departures(capture: Capture, alpha: float, jobs: int) -> Departures:
    """When masks or other random inputs vary too, a difference must be likelier in one class.

    A departure that is too rare for that, yet never seen in the fixed class, is followed up: the
    secret of a trace that had it is tested against the fixed one, on new random inputs.
    """
    found = _unequal(capture, alpha / 2)
    paths = capture.paths
    rare = np.zeros(len(paths.witness), bool)
    for counts, known in ((paths.turned, found.branches), (paths.moved, found.accesses)):
        one_sided = (counts[0] == 0) & (counts[1] > 0)
        one_sided[known] = False
        rare |= one_sided
    for i, suspect in enumerate(np.unique(paths.witness[rare])[:_SUSPECTS].tolist()):
        replay = Capture(capture.source, (), order=1)
        first = _FIRST_REPLAY + i * _REPLAYS
        replay.take(range(first, first + _REPLAYS), jobs, lambda count: None, donor=suspect)
        found |= _unequal(replay, alpha / 2 / _SUSPECTS)
    return found


def _unequal(capture: Capture, alpha: float) -> Departures:
    paths, lengths, share = capture.paths, capture.lengths, alpha / 4

    def among_all(events: Tallies) -> bool:
        return bool(
            unequal_rates(events, np.broadcast_to(paths.traces[:, None], events.shape), share).size
        )

    shorter = lengths.distinct[:-1]
    accesses = unequal_rates(paths.moved, paths.visited, share)
    return Departures(
        branches=unequal_rates(paths.turned, paths.visited, share),
        accesses=accesses,
        bus=bool(accesses.size) or among_all(paths.shifted),
        length=among_all(lengths.reaching(lengths.distinct[-1])[:, shorter]),
    )
