"""Whether paths, addresses and lengths depend on the secret, judged by counting and not by t.

A t-test is poor at this: a branch taken in 3% of 1,000 traces reaches only t = 5.6, and two
addresses can be equally far from the one before.
"""

from dataclasses import dataclass

import numpy as np

from leakbench.analysis.moments import Counts
from leakbench.analysis.paths import PathTally
from leakbench.analysis.significance import Tallies, unequal_rates
from leakbench.campaigns.capture import Capture

# Of the secrets that may cause a rare departure, so many are tried a few times, and of those that
# repeat it most, so many are tested.
_SCREENED, _TRIALS = 512, 4
_SUSPECTS, _REPLAYS = 4, 256
_FIRST_TRIAL, _FIRST_REPLAY = 1 << 60, 1 << 61  # trace numbers that no test reaches


@dataclass(frozen=True)
class Departures:
    """What depends on the secret. The arrays hold sites of the reference."""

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
        length=capture.lengths.distinct != [capture.reference.sites.length],
    )


def significant_departures(capture: Capture, alpha: float, jobs: int) -> Departures:
    """When masks or other random inputs vary too, a difference must be likelier in one class.

    A departure that is too rare for that, yet never seen in the fixed class, is followed up: the
    secret of a trace that had it is tested against the fixed one, on new random inputs.
    """
    found = _unequal(capture, alpha / 2)
    for i, suspect in enumerate(_suspects(capture, found)):
        replay = Capture(capture.source, capture.reference, (), order=1)
        first = _FIRST_REPLAY + i * _REPLAYS
        replay.take(range(first, first + _REPLAYS), jobs, lambda count: None, donor=suspect)
        found |= _unequal(replay, alpha / 2 / _SUSPECTS)
    return found


def _suspects(capture: Capture, known: Departures) -> list[int]:
    """Return the traces whose secrets, on other random inputs, most often repeat a departure.

    Random inputs cause one-off departures too, and may cause far more of them.
    """
    paths = capture.paths
    one_sided = []
    for counts, explained in ((paths.turned, known.branches), (paths.moved, known.accesses)):
        one_sided.append(np.where(counts[0] == 0, counts[1], 0))
        one_sided[-1][explained] = 0
    seen = np.maximum(*one_sided)
    sites = np.argsort(-seen, kind="stable")[: np.count_nonzero(seen)]
    trials, repeats = np.arange(_TRIALS) + _FIRST_TRIAL, {}
    for witness in list(dict.fromkeys(paths.witness[sites].tolist()))[:_SCREENED]:
        tally = PathTally(capture.reference.sites)
        for batch in capture.source.capture(trials, np.full(_TRIALS, witness)):
            tally.add(batch.ragged(batch.fetch), batch.bus, batch.traces)
        own = sites[paths.witness[sites] == witness]
        repeats[witness] = int(np.maximum(tally.turned[1, own], tally.moved[1, own]).max())
    return sorted(repeats, key=lambda witness: -repeats[witness])[:_SUSPECTS]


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
