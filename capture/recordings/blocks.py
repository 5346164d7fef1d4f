"""Adds the blocks of a recording to a sink.

Blocks are summed on several cores and merged in order, so the number of cores changes no bit of a
result.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from leakbench.analysis.moments import Counts
from leakbench.capture.batch import Batch, Sink
from leakbench.capture.recordings.layout import Group
from leakbench.capture.recordings.recording import Recording
from leakbench.capture.recordings.table import Array
from leakbench.results import Channel

# The limit on samples × order. Memory grows with that product, and with the blocks under way.
MOST_SUMS = 1_000_000
_MOST_WORKERS = 4


@dataclass(frozen=True)
class Plan:
    """Says which traces go into which group, and which of their samples.

    `stops` are the trace counts at which the sink must hold every trace so far, so it can be
    tested.
    """

    groups: dict[str, Group]
    channel: Channel
    window: range
    lengths: Counts | None  # of each trace, within the window
    cycles: Counts | None
    stops: list[int]

    def part(self, rows: slice) -> "Plan":
        """Return the plan for a block of consecutive traces."""
        return replace(
            self,
            groups={
                name: Group(g.members[rows], g.labels[rows]) for name, g in self.groups.items()
            },
            lengths=None if self.lengths is None else self.lengths[rows],
            cycles=None if self.cycles is None else self.cycles[rows],
            stops=[],
        )

    def batch(self, block: Array, group: str) -> Batch:
        """Return the traces of a group, from the block that this plan is for."""
        members = self.groups[group].members
        return Batch.of_rows(
            self.channel,
            block if members.all() else block[members],
            self.groups[group].labels[members],
            None if self.lengths is None else self.lengths[members],
            None if self.cycles is None else self.cycles[members],
        )


# Adds a recording to a sink, and yields the number of traces read so far, as it goes.
Adder = Callable[[Recording, Plan, Sink], Iterator[int]]


def add_blocks(jobs: int, recording: Recording, plan: Plan, sink: Sink) -> Iterator[int]:
    """Add a recording to a sink on up to `jobs` threads, and yield the traces read so far."""
    workers = max(1, min(jobs, _MOST_WORKERS, MOST_SUMS // (2 * sink.order * len(plan.window))))
    pending: deque[Future[object]] = deque()

    def summed(block: Array, here: Plan, group: str) -> object:
        own = sink.blank(None)
        own.add(here.batch(block, group), group)
        return own.totals()

    def merge_down_to(left: int) -> None:
        while len(pending) > left:
            sink.merge(pending.popleft().result())

    done = 0
    with ThreadPoolExecutor(workers) as pool:
        for block in _split_at(recording.blocks(plan.window), plan.stops):
            here, done = plan.part(slice(done, done + len(block))), done + len(block)
            for name, group in here.groups.items():
                if group.members.any():
                    merge_down_to(workers - 1)
                    pending.append(pool.submit(summed, block, here, name))
            if done in plan.stops:
                merge_down_to(0)
            yield done
        merge_down_to(0)


def _split_at(blocks: Iterable[Array], stops: list[int]) -> Iterator[Array]:
    """Split the blocks so that one ends at each of the trace counts in `stops`."""
    done = 0
    for block in blocks:
        yield from np.split(block, [stop - done for stop in stops if 0 < stop - done < len(block)])
        done += len(block)
