"""Aligns measured traces with the emulator's cycles of the same calls, and tests that alignment.

`calibrate` fits its weights on this, and a board's findings take their lines from it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.aligned import Layout, Split, whitened
from leakbench.analysis.leakage_fit import Fit, Samples, advantage, fit_terms, unexplained_parts
from leakbench.analysis.moments import Counts
from leakbench.analysis.timeline import Singles, Timeline, TraceGroup, numbered, renumbered
from leakbench.analysis.warping import align_cycles
from leakbench.simulator.terms import CallTerms, TermCounter
from leakbench.targets.inputs import Frames
from leakbench.targets.platforms.boards import TRIGGER_LEAD_CYCLES

FEWEST_TOGETHER = 32  # traces that share an alignment; fewer are aligned one by one
FEWEST_CYCLES = 8  # of a trace
LEAST_T = 5.0  # by which a fit must beat its control
_MOST_APART = 256  # traces that are aligned one by one
_FEWEST_UNITS = 8  # held-out traces or blocks
_MOST_PHASES = 8
_LEAST_FOUND = 0.25
_LONG_STALL, _MOST_EVADED = 6, 0.1  # in cycles, and as a share of all


def after_trigger(offset: int, per_cycle: float) -> tuple[int, int]:
    """Place a board's trace that begins `offset` samples after the trigger.

    Return its samples before the first whole cycle, and the cycle from there at which the call
    begins, which is negative if it already has.
    """
    cycles = math.ceil(offset / per_cycle)
    return round(cycles * per_cycle - offset), TRIGGER_LEAD_CYCLES - cycles


def starts_near(start: int) -> range:
    """Return where to look for a call that should begin at `start`, or if earlier, for its rest."""
    slack = FEWEST_CYCLES + max(-start, 0) // 8
    return range(max(start, 0) - slack, max(start, 0) + slack)


def by_phase(traces: NDArray[Any], per_cycle: float) -> Singles:
    """Return samples by phase, trace and cycle, with up to 8 phases of a cycle."""
    phases = min(int(per_cycle), _MOST_PHASES)
    cycles = np.arange(int(traces.shape[1] / per_cycle))
    at = ((cycles + phase / phases) * per_cycle for phase in range(phases))
    return np.stack([traces[:, each.astype(np.int64)] for each in at]).astype(np.float32)


@dataclass(frozen=True)
class Calls:
    """Holds emulated calls that take one path in the same cycles, and their measured traces."""

    timeline: Timeline
    terms: NDArray[np.uint8]  # by call, modelled cycle and term
    default: NDArray[np.uint16]  # by call and modelled cycle
    unknown: NDArray[np.bool_]  # by modelled cycle: whether a term there is only a guess
    samples: Singles  # by phase, call and recorded cycle

    def head(self, cycles: int) -> "Calls":
        kept = slice(cycles)
        terms, default = self.terms[:, kept], self.default[:, kept]
        return Calls(self.timeline[kept], terms, default, self.unknown[kept], self.samples)


def emulated(
    counter: TermCounter, frames: Frames, cycles: Counts, first: int, samples: Singles
) -> list[Calls]:
    """Emulate each call from modelled cycle `first` to its `cycles`, beside `by_phase`'s samples.

    Return all as one, if they are enough and take one path, and otherwise each by itself.
    """
    made = [counter(frames[i : i + 1], int(end)) for i, end in enumerate(cycles)]

    def calls(some: Sequence[CallTerms], rows: slice) -> Calls:
        terms = np.stack([each.terms[first:] for each in some])
        default = np.stack([each.default[first:] for each in some])
        timeline, unknown = counter.timeline(some[0])[first:], some[0].unknown[first:]
        return Calls(timeline, terms, default, unknown, samples[:, rows])

    if len(made) >= FEWEST_TOGETHER and all(np.array_equal(m.fetch, made[0].fetch) for m in made):
        return [calls(made, slice(None))]
    return [calls([each], slice(i, i + 1)) for i, each in enumerate(made[:_MOST_APART])]


def _default(calls: Calls) -> NDArray[np.uint16]:
    """Return the default model as a single term."""
    return calls.default[..., None]


def _same_visits(ours: Timeline, theirs: Timeline) -> Counts:
    """Return for each of our cycles theirs with the same visit to its context, or -1 for none.

    If they make fewer visits, theirs repeat.
    """
    own, other = numbered([ours.context, theirs.context])
    size = max(own.max(), other.max()) + 1
    made, wanted = np.bincount(other, minlength=size), np.bincount(own, minlength=size)
    visit = np.empty(len(own), np.int64)
    visit[np.argsort(own, kind="stable")] = np.arange(len(own)) - np.repeat(
        wanted.cumsum() - wanted, wanted
    )
    at = (made.cumsum() - made)[own] + visit % np.maximum(made[own], 1)
    return np.where(made[own], np.argsort(other, kind="stable").take(at, mode="clip"), -1)


def _shuffled(
    calls: Sequence[Calls], spare: Calls | None, of: Callable[[Calls], NDArray[Any]]
) -> list[NDArray[Any]]:
    """Give each trace the terms of the next call, or a single one those of a `spare` call.

    Counters, pointers and constants so stay right, and only what the inputs decide is wrong.
    """
    if len(calls[0].terms) > 1:
        return [np.roll(of(calls[0]), 1, axis=0)]
    shuffled = []
    for ours, theirs in zip(calls, [*calls[1:], spare or calls[0]], strict=True):
        at = _same_visits(ours.timeline, theirs.timeline)
        shuffled.append(terms := of(theirs)[:, at])
        terms[:, at < 0] = of(ours)[:, at < 0]
    return shuffled


@dataclass(frozen=True)
class TestedFit:
    """Holds a fit, the same fit to shuffled inputs, and why the first must not be used, if so."""

    fit: Fit
    control: Fit
    t: float
    refusal: str | None


class Alignment:
    """Aligns calls with their traces, and fits terms to them. Neither sees the held-out samples.

    `starts` are the recorded cycles at which the first call may begin. `spare` is a call with other
    inputs, which is needed if there is only one trace.
    """

    def __init__(
        self,
        calls: Sequence[Calls],
        starts: range,
        spare: Calls | None = None,
        advance: Callable[[float], None] = lambda share: None,
    ) -> None:
        self.calls, self._spare = calls, spare
        self._splits = [
            Split.of(len(each.terms), each.samples.shape[2], k) for k, each in enumerate(calls)
        ]
        first, split = calls[0].samples, self._splits[0]
        self._phase = int(first[:, ~split.traces][:, :, split.seen].var(axis=(1, 2)).argmax())
        white = whitened([each.samples[self._phase] for each in calls], self._splits)
        timelines = renumbered([each.timeline for each in calls])
        groups = []
        for each, timeline, observed, split in zip(
            calls, timelines, white, self._splits, strict=True
        ):
            rows = ~split.traces if split.traces.any() else slice(None)
            groups.append(
                TraceGroup(
                    timeline, each.terms[rows], each.default[rows], observed[rows], split.seen
                )
            )
        self.paths = align_cycles(groups, starts, advance)
        self.layout = Layout(timelines, self.paths, self._splits)

    @property
    def start(self) -> range:
        """Return the recorded cycles around that at which the first call was found to begin."""
        return range(int(self.paths[0][0]) - 64, int(self.paths[0][0]) + 64)

    @property
    def _found(self) -> float:
        """Return the share of the first call, or of a shorter trace, that is aligned."""
        path, recorded = self.paths[0], len(self._splits[0].cycles)
        return np.count_nonzero((path >= 0) & (path < recorded)) / min(len(path), recorded)

    @cached_property
    def _evaded(self) -> float:
        """Return the share of cycles that the paths drop or stall over, where no chip would."""
        evaded = total = 0
        for calls, path, split in zip(self.calls, self.paths, self._splits, strict=True):
            inside = (path[:-1] >= 0) & (path[1:] < len(split.cycles))
            steps, sampled = np.diff(path)[inside], ~calls.timeline.empty[1:][inside]
            evaded += int((steps[steps > _LONG_STALL] - 1).sum() + (sampled & (steps == 0)).sum())
            total += len(steps)
        return evaded / max(total, 1)

    def modelled_at(self, recorded: Counts) -> Counts:
        """Return the first call's modelled cycle that is under way at some recorded ones."""
        path = self.paths[0]
        begun = path[np.maximum(np.searchsorted(path, recorded, "right") - 1, 0)]
        return np.asarray(np.searchsorted(path, begun) + np.minimum(recorded - path[0], 0))

    def _samples_at(self, phase: int) -> Samples:
        raw = [each.samples[phase] for each in self.calls]
        return self.layout.samples(
            raw, whitened(raw, self._splits), [c.unknown for c in self.calls]
        )

    @cached_property
    def samples(self) -> Samples:
        """Return the samples of the phase in which the default model explains the most data."""
        phases = len(self.calls[0].samples)
        if phases == 1:
            return self._samples_at(0)
        default = self.layout.terms([*map(_default, self.calls)])

        def explained(samples: Samples) -> float:
            if not samples.training.any():
                return 0
            left = (samples.raw - samples.baseline)[samples.training]
            return float(
                fit_terms(samples, default).data[samples.training].var() / (left.var() or 1)
            )

        return max(map(self._samples_at, range(phases)), key=explained)

    def default_fit(self) -> Fit:
        return fit_terms(self.samples, self.layout.terms([*map(_default, self.calls)]))

    def of_default(self) -> TestedFit:
        return self._tested(_default)

    def of_terms(self) -> TestedFit:
        return self._tested(lambda calls: calls.terms)

    def _tested(self, of: Callable[[Calls], NDArray[Any]]) -> TestedFit:
        samples = self.samples
        fit = fit_terms(samples, self.layout.terms([*map(of, self.calls)]))
        control = fit_terms(samples, self.layout.terms(_shuffled(self.calls, self._spare, of)))
        t = advantage(samples, fit, control) if fit.varies.any() else 0.0
        tested = TestedFit(fit, control, t, None)
        return replace(tested, refusal=self._refusal(tested))

    def _refusal(self, tested: TestedFit) -> str | None:
        samples, fit = self.samples, tested.fit
        if self._found < _LEAST_FOUND:
            return "the call was not found in the traces"
        if len(np.unique(samples.unit[samples.held_out])) < _FEWEST_UNITS:
            return (
                f"too little can be held out: it takes {FEWEST_TOGETHER} traces with different "
                "inputs, or a long call that repeats its instructions"
            )
        if not fit.varies.any():
            return "the inputs change nothing that the model has"
        ours, theirs = map(samples.data_r2, (fit, tested.control))
        # t counts each trace or block alike, so a few large errors can outweigh it.
        if tested.t < LEAST_T or ours <= max(theirs, 0):
            return (
                "the inputs do not predict held-out samples better than shuffled ones do "
                f"(R² of the data {ours:.3f} against {theirs:.3f}; t = {tested.t:.1f}, where "
                f"{LEAST_T:g} is the least)"
            )
        if self._evaded > _MOST_EVADED:
            return f"the alignment drops or passes over {self._evaded:.0%} of the cycles"
        if parts := unexplained_parts(samples, fit):
            return (
                "the inputs predict only a part of the held-out samples, and not those from "
                f"{parts[0][0]:.0%} to {parts[0][1]:.0%} of the call"
            )
        return None
