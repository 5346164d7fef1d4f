"""The tvla check: fixed against random secrets, on every sample of every channel."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from leakbench.analysis.grouping import Mask
from leakbench.analysis.moments import Floats
from leakbench.analysis.sequence import checkpoints
from leakbench.analysis.significance import FEWEST
from leakbench.analysis.ttest import Assessment, TTest
from leakbench.campaigns.attribution import VALUES, Attribution, plot_of
from leakbench.campaigns.capture import Capture
from leakbench.campaigns.departures import Departures, exact_departures, significant_departures
from leakbench.campaigns.growth import Growth
from leakbench.campaigns.keeping import Shelf, Work, shelves
from leakbench.campaigns.reference import Reference
from leakbench.campaigns.replay import StoredSource
from leakbench.campaigns.screening import StoredTraces
from leakbench.campaigns.sources import TraceSource, open_source
from leakbench.campaigns.store import writing
from leakbench.errors import KernelError
from leakbench.results import Channel, Metrics, Outcome, Slot, capped_t, counted, worst
from leakbench.settings import Settings
from leakbench.targets.build import Build
from leakbench.targets.faults import cut_short, in_doubt, unless_unread
from leakbench.targets.inputs import describe_case

CLASSIC_THRESHOLD = 4.5
_MOST_REFERENCES = 400


class Rig:
    """Where the traces come from, and how their leaks are placed. This one emulates a core."""

    def open(self, shelf: Shelf) -> AbstractContextManager[TraceSource]:
        return kept(shelf, open_source(shelf.build, shelf.inputs, shelf.settings), bits=12)

    def attribution(self, capture: Capture, build: Build, settings: Settings) -> Attribution:
        return Attribution(capture)

    def measured(self, count: int) -> StoredTraces | None:
        """Return the first `count` traces if a scope took them, so that some may be bad."""
        return None


def slots(settings: Settings) -> list[Slot]:
    return [Slot(channel, order) for channel in settings.channels for order in settings.orders]


def run(build: Build, settings: Settings, work: Work, rig: Rig | None = None) -> list[Outcome]:
    rig, places = rig or Rig(), shelves(build, settings, work.directory)
    counting, done = threading.Lock(), 0

    def taken(traces: int) -> None:
        nonlocal done
        with counting:
            done += traces
            work.advance(done, settings.traces * len(places))

    tests = []
    for shelf in places:
        try:
            with rig.open(shelf) as source:
                tests.append(_test(build, settings, source, len(places), work, taken, rig))
        except KernelError as failure:
            return cut_short([outcomes for outcomes, _ in tests], failure)
        if tests[-1][0][0].metrics.get("stopped_early"):
            break
    unread = [name for name in tests[0][1] if all(name in missed for _, missed in tests)]
    by_slot = zip(*(outcomes for outcomes, _ in tests), strict=True)
    reader = build.manifest.window or "The function"
    return [unless_unread(worst(outcomes), unread, reader) for outcomes in by_slot]


@contextmanager
def kept(shelf: Shelf, source: TraceSource, bits: int) -> Iterator[TraceSource]:
    """Yield `source`, behind the shelf's store if its settings ask for one."""
    settings = shelf.settings
    if not settings.store:
        yield source
        return
    with writing(shelf.path, shelf.identity, shelf.provenance(bits)) as store:
        yield StoredSource(source, store, settings.channels, settings.traces)


def reference_of(build: Build, settings: Settings, source: TraceSource) -> Reference:
    exact = build.manifest.only_secrets_vary
    calls = 1 if exact else min(1 + settings.traces // 8, _MOST_REFERENCES)
    return Reference(source, build.places, calls)


def _test(
    build: Build,
    settings: Settings,
    source: TraceSource,
    cases: int,
    work: Work,
    taken: Callable[[int], None],
    rig: Rig,
) -> tuple[list[Outcome], list[str]]:
    """Test one fixed value. Return an outcome for each slot, and the secrets never read."""
    exact, jobs = build.manifest.only_secrets_vary, work.cores
    reference = reference_of(build, settings, source)
    capture = work.capture(source, reference, settings.channels, max(settings.orders))
    # Each result's chance of a false alarm is shared among the fixed values and the tests.
    alpha = settings.alpha / cases / (1 if exact else 2)
    growth = Growth(settings, alpha, settings.traces)

    def stages() -> Iterator[range]:
        for first, end in pairwise([0, *checkpoints(settings.traces)]):
            if first:
                growth.look(capture.halves)
            if growth.stopped:
                return
            yield range(first, end)

    capture.take_stages(stages(), jobs, taken)
    count = int(capture.paths.traces.sum())
    departures = (
        exact_departures(capture) if exact else significant_departures(capture, alpha, jobs)
    )
    where = rig.attribution(capture, build, settings)
    parted = where.follows_instructions and capture.paths.parted.any() and 1 in settings.orders
    values = [channel for channel in settings.channels if parted and channel in VALUES]
    visits = {
        channel: test.assess(growth.alpha / 2)
        for channel, test in (capture.by_visit(values, jobs) if values else {}).items()
    }
    metrics: Metrics = {
        "samples": capture.lengths.distinct[-1],
        "shortest": capture.lengths.distinct[0],
        **where.metrics(),
        "alpha": settings.alpha,
        "fixed": describe_case(build.manifest, source.inputs.case),
        "fixed_values": cases,
        **capture.metrics(),
    }
    unread, aside, part = source.unread_secrets(), "", ""
    if window := build.manifest.window:
        part = f" of call {build.manifest.window_call} of {window}"
        metrics |= {"window": window, "window_call": build.manifest.window_call}
        outside = source.unread_secrets(whole=False)
        if outside == build.manifest.tested:
            unread = outside
        elif outside:
            aside = f" The window does not depend on {', '.join(f'`{name}`' for name in outside)}."
    kind = "simulated trace" if build.platform.simulated else "trace"
    measured = rig.measured(count)

    def judged(kept: Mask | None, share: float) -> list[Outcome]:
        outcomes = []
        for channel in settings.channels:
            halves: list[TTest] = (
                measured.halves(kept, max(settings.orders))
                if measured and kept is not None
                else [*capture.halves.pop(channel)]
            )
            counts = class_sizes(halves)
            traces = counted(sum(counts), kind) + part
            judge = _Judge(
                capture, where, departures, visits, metrics, counts, traces, cases, aside
            )
            level = share * growth.alpha / (1 + (channel in visits and not growth.stopped))
            assessed = assess_halves(halves, capture.lengths.distinct[-1], settings.orders, level)
            outcomes += [growth.drawn_on(judge.outcome(channel, *each)) for each in assessed]
        return outcomes

    if measured:
        return measured.screening().judged(judged, growth.stopped), unread
    return judged(None, 1), unread


def class_sizes(halves: list[TTest]) -> list[int]:
    return [sum(half.counts[label] for half in halves) for label in (0, 1)]


def count_metrics(counts: list[int]) -> Metrics:
    return {"traces": sum(counts), "class_0": counts[0], "class_1": counts[1]}


def assess_halves(
    halves: list[TTest], width: int, orders: list[int], alpha: float
) -> Iterator[tuple[int, Assessment, int | None]]:
    """Yield each order, its assessment, and the number of samples that fail classic TVLA.

    The two `halves` are used up, to make room for the statistics.
    """
    second, first = halves.pop(), halves.pop()
    failing: list[int | None] = [None] * first.order
    if min(*first.counts, *second.counts) >= 2:
        failing = list(classic_failures(first.t, second.t))
    whole = first.merge(second)
    del second
    nothing = Assessment(np.zeros(width), np.full(width, np.inf))
    assessments = whole.assess(alpha) if min(whole.counts) >= 2 else [nothing] * whole.order
    for order in orders:
        yield order, assessments[order - 1], failing[order - 1]


def classic_failures(first: Floats, second: Floats) -> list[int]:
    """Count, by order, the samples at which both halves pass 4.5 with the same sign."""
    width = min(first.shape[1], second.shape[1])
    a, b = first[:, :width], second[:, :width]
    both = (np.minimum(a, b) > CLASSIC_THRESHOLD) | (np.maximum(a, b) < -CLASSIC_THRESHOLD)
    return [int(count) for count in both.sum(axis=1)]


@dataclass(frozen=True)
class Peak:
    """The largest t of an assessment: as metrics, in words, and as a cause of a leak if it is
    one."""

    metrics: Metrics
    largest: str
    causes: list[str]

    @classmethod
    def of(cls, assessment: Assessment, classic: int | None) -> "Peak":
        leaking, judged = assessment.leaking, np.isfinite(assessment.threshold)
        sizes, peak = np.where(judged, np.abs(assessment.t), 0), assessment.peak
        metrics: Metrics = {
            **capped_t(float(sizes[peak])),
            "at_sample": peak,
            "threshold": float(assessment.threshold[peak]) if judged[peak] else None,
            "leaking_samples": len(leaking),
            "classic_samples": classic,
            "classic_leak": None if classic is None else classic > 0,
        }
        size = f"{sizes[peak]:,.1f}" if np.isfinite(sizes[peak]) else "infinite"
        largest = f"largest |t| {size}, threshold {assessment.threshold[peak]:.1f}"
        cause = f"{len(leaking):,} of {counted(len(sizes), 'sample')} differ ({largest})"
        return cls(metrics, largest, [cause] * bool(leaking.size))


@dataclass(frozen=True)
class _Judge:
    capture: Capture
    where: Attribution
    departures: Departures
    visits: dict[Channel, Assessment]  # at order 1, by instruction and visit
    metrics: Metrics
    counts: list[int]  # by class
    traces: str  # how many, in words
    cases: int
    aside: str  # what was not tested

    def outcome(
        self, channel: Channel, order: int, assessment: Assessment, classic: int | None
    ) -> Outcome:
        traces, causes = self.traces, self._causes(channel)
        peak = Peak.of(assessment, classic)
        causes += peak.causes
        metrics = count_metrics(self.counts) | self.metrics | peak.metrics
        if visits := self.visits.get(channel) if order == 1 else None:
            alike = Peak.of(visits, None)
            causes += [f"aligned by instruction, {cause}" for cause in alike.causes]
            metrics |= {
                f"aligned_{key}": alike.metrics[key] for key in ("max_t", "leaking_samples")
            }
        shared = {"channel": channel, "order": order, "metrics": metrics}
        plot = plot_of(assessment, self.where.place_of)
        doubt = self.where.doubt(channel)
        if causes:
            findings, gap = self.where.findings(channel, order, assessment, self.departures, visits)
            return Outcome(
                verdict="leak",
                summary=f"Leak in {traces}: {'; '.join(causes)}.",
                findings=findings,
                incomplete=gap or doubt,
                trace=plot,
                **shared,
            )
        if min(self.counts) < FEWEST or not np.isfinite(assessment.threshold[0]):
            reason = f"No leak could stand out in {traces}: raise `traces`."
            return Outcome(verdict="inconclusive", reason=reason, **shared)
        each = f" for each of {self.cases} fixed values" if self.cases > 1 else ""
        summary = f"No leak found in {traces}{each} ({peak.largest}).{self.aside}"
        summary += self.where.aside(channel)
        clean = Outcome(verdict="no-leak-found", summary=summary, trace=plot, **shared)
        return in_doubt(clean, doubt) if doubt else clean

    def _causes(self, channel: Channel) -> list[str]:
        """Return what counting has shown to depend on the secret, as seen on this channel."""
        found = self.departures
        causes = {
            "the path": channel == "control" and found.branches.size > 0,
            "the sequence of addresses": channel == "address" and found.bus,
            "the length of a trace": found.length,
        }
        return [f"{what} depends on the secret" for what, shown in causes.items() if shown]
