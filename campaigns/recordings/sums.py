"""One pass over a recording, into the t-tests of a design.

Blocks are summed on several cores and merged in order, so their number changes no bit of a result.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from leakbench.analysis.moments import Counts, Lengths, Ragged
from leakbench.analysis.sequence import checkpoints
from leakbench.analysis.ttest import RaggedTTest
from leakbench.campaigns.growth import Growth
from leakbench.campaigns.recordings.design import Design, Group
from leakbench.campaigns.recordings.recording import Recording
from leakbench.campaigns.recordings.table import Array
from leakbench.errors import InputError
from leakbench.settings import Settings

# Of samples times the order. Memory grows with it, and with the blocks that are under way.
MOST_SUMS = 1_000_000
_MOST_WORKERS = 4


@dataclass(frozen=True)
class Plan:
    """What to sum of some traces. The sums must be whole after each of `stops` of them."""

    groups: dict[str, Group]
    lengths: Counts | None  # within the window
    window: range
    order: int
    stops: list[int]

    def part(self, rows: slice) -> "Plan":
        groups = {name: Group(g.members[rows], g.labels[rows]) for name, g in self.groups.items()}
        lengths = None if self.lengths is None else self.lengths[rows]
        return Plan(groups, lengths, self.window, self.order, [])


@dataclass
class Totals:
    tests: dict[str, RaggedTTest]
    first: Array | None = None  # trace
    identical: bool = True  # whether every trace is the same

    @staticmethod
    def empty(plan: Plan) -> "Totals":
        return Totals({name: RaggedTTest(plan.order) for name in plan.groups})

    def compare(self, traces: Array) -> None:
        self.first = traces[0].copy() if self.first is None else self.first
        self.identical = self.identical and bool((traces == self.first).all())

    def merge(self, other: "Totals") -> None:
        for name, test in other.tests.items():
            self.tests[name].merge(test)
        if other.first is not None:
            self.compare(other.first[None])
        self.identical &= other.identical


@dataclass(kw_only=True)
class Sums(Totals):
    lengths: Lengths
    growth: Growth
    traces: int = 0  # fewer than all, if it stopped early


# Adds a recording to the totals, and yields the number of traces that it has come to.
Adder = Callable[[Recording, Plan, Totals], Iterator[int]]


def lengths_of(recording: Recording) -> Counts | None:
    if recording.lengths is None:
        return None
    lengths, samples = recording.lengths.whole().astype(np.int64), recording.samples
    if len(lengths) != samples.rows or not 0 <= lengths.min() <= lengths.max() <= samples.width:
        raise InputError(f"{recording.path}: `lengths` does not fit its traces")
    return lengths


def _summed(block: Array, group: Group, lengths: Counts | None, order: int) -> RaggedTTest:
    test, members = RaggedTTest(order), group.members
    traces, labels = block if members.all() else block[members], group.labels[members]
    if lengths is None:
        test.update(traces, labels)
    else:
        samples = traces[np.arange(block.shape[1]) < lengths[members, None]]
        if samples.dtype not in (np.int16, np.uint16):
            samples = samples.astype(np.float64)
        test.add(Ragged(samples, np.append(0, lengths[members].cumsum()), labels))
    return test


def _cut(blocks: Iterable[Array], stops: list[int]) -> Iterator[Array]:
    done = 0
    for block in blocks:
        yield from np.split(block, [stop - done for stop in stops if 0 < stop - done < len(block)])
        done += len(block)


def add_blocks(jobs: int, recording: Recording, plan: Plan, totals: Totals) -> Iterator[int]:
    workers = max(1, min(jobs, _MOST_WORKERS, MOST_SUMS // (2 * plan.order * len(plan.window))))
    pending: deque[tuple[str, Future[RaggedTTest]]] = deque()

    def merge_down_to(left: int) -> None:
        while len(pending) > left:
            name, summed = pending.popleft()
            totals.tests[name].merge(summed.result())

    done = 0
    with ThreadPoolExecutor(workers) as pool:
        for block in _cut(recording.blocks(plan.window), plan.stops):
            here, done = plan.part(slice(done, done + len(block))), done + len(block)
            tested = here.groups["first"].members | here.groups["second"].members
            if tested.any():
                totals.compare(block if tested.all() else block[tested])
            for name, group in here.groups.items():
                members = group.members & (True if here.lengths is None else here.lengths > 0)
                if members.any():
                    merge_down_to(workers - 1)
                    work = block, Group(members, group.labels), here.lengths, plan.order
                    pending.append((name, pool.submit(_summed, *work)))
            if done in plan.stops:
                merge_down_to(0)
            yield done
        merge_down_to(0)


def sums_of(
    recording: Recording,
    design: Design,
    window: range,
    settings: Settings,
    add: Adder,
    taken: Callable[[int], None],
) -> Sums:
    lengths, total = lengths_of(recording), len(design.labels)
    if lengths is not None:
        lengths = (lengths - window.start).clip(0, len(window))
    ragged = any(each is not None and np.ptp(each) for each in (lengths, recording.cycles))
    alpha = settings.alpha / (1 + ragged + ("balanced" in design.groups))
    plan = Plan(design.groups, lengths, window, max(settings.orders), checkpoints(total)[:-1])
    sums = Sums(Totals.empty(plan).tests, lengths=Lengths(), growth=Growth(settings, alpha, total))
    watched = ["balanced"] if "balanced" in design.groups else ["first", "second"]
    for done in add(recording, plan, sums):
        sums.traces = done
        taken(done)
        if done in plan.stops:
            sums.growth.look({recording.channel: [sums.tests[name] for name in watched]})
        if sums.growth.stopped:
            break
    if lengths is not None:
        sums.lengths.add(lengths[: sums.traces], design.labels[: sums.traces])
    return sums
