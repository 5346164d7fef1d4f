"""Judge a board's traces, in the light of its controls, and give their samples source lines."""

from collections import defaultdict
from functools import cached_property

import numpy as np

from leakbench.analysis.grouping import Mask
from leakbench.analysis.sequence import Look
from leakbench.analysis.significance import FEWEST
from leakbench.analysis.ttest import Assessment, TTest
from leakbench.campaigns.attribution import plot_of
from leakbench.campaigns.boards.calibration import LEAD
from leakbench.campaigns.boards.driver import MISHAPS
from leakbench.campaigns.boards.session import Session
from leakbench.campaigns.boards.timing import time_leaks
from leakbench.campaigns.growth import with_curve
from leakbench.campaigns.screening import StoredTraces
from leakbench.campaigns.tvla import Peak, assess_halves, class_sizes, count_metrics
from leakbench.results import T_CAP, Finding, Location, Metrics, Outcome, counted
from leakbench.targets.faults import in_doubt
from leakbench.targets.inputs import describe_case
from leakbench.targets.places import blamed

_APPROXIMATE = (
    "Approximate: the samples were matched to this line by the emulator's modelled cycles."
)
_UNPLACED = "The path is not the same in every call, so the samples cannot be given a line."
_TIMING = "The board's own timer shows that the length of a call depends on the secret."
_DEAD = (
    "The set-up did not show a known leak, so capture stopped, and the traces since the last good "
    "control do not count. Check the probe and the gain, or raise `control_traces`; the same "
    "command resumes."
)


class Judge:
    """Of the traces so far. `cases` fixed values share α."""

    def __init__(self, session: Session, cases: int) -> None:
        self._session, self._cases = session, cases
        self._series, self._state, self._set_up = session.series, session.state, session.set_up
        self._build, self._settings = session.shelf.build, session.settings
        self._stacks: dict[int, list[Location]] = {}
        self._alpha = session.growth.alpha

    def outcomes(self) -> list[Outcome]:
        """Return the verdicts, for which the stores are read again to find outliers."""
        series, order = self._series, self._series.order
        stored = StoredTraces(series.store, series.store.counted)
        controls = self._screened_controls()

        def judge(kept: Mask | None, share: float) -> list[Outcome]:
            halves = series.copies() if kept is None else stored.halves(kept, order)
            return self._outcomes(halves, share, controls)

        return stored.screening().judged(judge, self._session.growth.stopped)

    def so_far(self) -> list[Outcome]:
        """Return outcomes from the running sums alone, which are quick and are no verdicts."""
        return self._outcomes(
            self._series.copies(), 1, self._controls(self._session.control.copies(), 1)
        )

    def _screened_controls(self) -> dict[int, Peak]:
        """An outlier could also hide that the set-up tells the classes apart."""
        control = self._session.control
        stored = StoredTraces(control.store, control.store.counted)
        kept = ~stored.screening().found.outlying
        if kept.all():
            return self._controls(control.copies(), 1)
        whole = self._controls(control.copies(), 1 / 2)
        without = self._controls(stored.halves(kept, control.order), 1 / 2)
        return {order: whole[order] if whole[order].causes else without[order] for order in whole}

    def _controls(self, halves: list[TTest], share: float) -> dict[int, Peak]:
        return {order: Peak.of(found, None) for order, found, _ in self._assess(halves, share)}

    def _outcomes(
        self, halves: list[TTest], share: float, controls: dict[int, Peak]
    ) -> list[Outcome]:
        counts = class_sizes(halves)
        return [
            with_curve(
                self._outcome(
                    order, assessment, Peak.of(assessment, classic), controls[order], counts
                ),
                [Look(*each) for each in self._state.looks.get(order, []) if each[2] < T_CAP],
                self._session.growth.stopped,
            )
            for order, assessment, classic in self._assess(halves, share)
        ]

    def _assess(
        self, halves: list[TTest], share: float
    ) -> list[tuple[int, Assessment, int | None]]:
        samples, orders = self._series.samples, self._settings.orders
        return [*assess_halves(halves, samples, orders, share * self._alpha)]

    def _outcome(
        self, order: int, assessment: Assessment, peak: Peak, of_control: Peak, counts: list[int]
    ) -> Outcome:
        kind = "simulated trace" if self._settings.scope == "virtual" else "trace"
        traces = counted(sum(counts), kind)
        metrics = count_metrics(counts) | self._metrics | peak.metrics
        if self._state.controls:
            metrics["control_max_t"] = of_control.metrics["max_t"]
        shared = {"channel": "power", "order": order, "metrics": metrics}
        causes = ["the length of a call depends on the secret"] * self._time_leaks + peak.causes
        judged = min(counts) >= FEWEST and np.isfinite(assessment.threshold[0])
        if not (causes or judged):
            few = f"No leak could stand out in {traces}: raise `traces` or `hours`."
            return Outcome(
                verdict="inconclusive", reason=_DEAD if self._session.dead else few, **shared
            )
        shared["trace"] = plot_of(assessment, self._place_at)
        if of_control.causes:
            reason = (
                f"The control with the fixed secret in both classes fails: {of_control.causes[0]}. "
                f"So the set-up itself tells the classes apart, and its {traces} decide nothing."
            )
            return Outcome(verdict="inconclusive", reason=reason, **shared)
        if causes:
            summary = f"Leak in {traces}: {'; '.join(causes)}.{self._asides}"
            outcome = Outcome(
                verdict="leak", summary=summary, findings=self._findings(assessment), **shared
            )
        else:
            each = f" for each of {self._cases} fixed values" if self._cases > 1 else ""
            summary = f"No leak found in {traces}{each} ({peak.largest}).{self._asides}"
            outcome = Outcome(verdict="no-leak-found", summary=summary, **shared)
        return in_doubt(outcome, self._doubt) if self._doubt else outcome

    @cached_property
    def _metrics(self) -> Metrics:
        session, state, set_up = self._session, self._state, self._set_up
        shot, cycles = set_up.window.shots[0], [length for _, length in self._series.cycles]
        return {
            "alpha": self._settings.alpha,
            "fixed": describe_case(self._build.manifest, session.shelf.inputs.case),
            "fixed_values": self._cases,
            "scope": self._settings.scope,
            "noise": self._settings.noise if self._settings.scope == "virtual" else None,
            **set_up.model_dump(exclude={"cycles", "expands", "segments", "stream"}),
            "partial": bool(set_up.offset or self._outrun),
            "batch": set_up.expands,
            "stitched": len(set_up.window.shots),
            "segments": shot.kept,
            "streamed": shot.streams,
            "fewest_cycles": min(cycles, default=None),
            "most_cycles": max(cycles, default=None),
            "firmware": session.calls.image.hash.hex(),
            "cross_checked": session.cross_checked,
            **{kind: state.mishaps.get(kind, 0) for kind in (*MISHAPS, "resets")},
            "controls": state.controls,
            "known_leak_t": state.weakest_control,
            "drifted_controls": state.drifted,
            "excluded_traces": sum(end - first for first, end in state.excluded),
        }

    @cached_property
    def _time_leaks(self) -> bool:
        return time_leaks(self._session, self._session.alpha)

    @cached_property
    def _outrun(self) -> int:
        """The calls that went on after the last sample."""
        set_up = self._set_up
        last = (set_up.offset + set_up.samples) / set_up.samples_per_cycle - LEAD
        return sum(calls for (_, length), calls in self._series.cycles.items() if length > last)

    @cached_property
    def _doubt(self) -> str:
        """Why finding nothing would not mean much."""
        if self._session.dead:
            return _DEAD
        if self._outrun and self._settings.samples is None:
            return (
                f"{counted(self._outrun, 'call')} outlasted the {self._set_up.samples:,} samples "
                "that were measured for a trace: set `samples`, with another --out."
            )
        return ""

    @cached_property
    def _asides(self) -> str:
        set_up, state, traces = self._set_up, self._state, self._series.traces
        tried = sum(state.mishaps.get(kind, 0) for kind in MISHAPS)
        asides = {
            f"They cover only the {set_up.samples:,} samples from {set_up.offset:,}.": (
                set_up.offset or self._outrun
            ),
            f"It stopped on time, short of {self._settings.traces:,}.": (
                traces < self._settings.traces
                and not (self._session.dead or self._session.growth.stopped)
            ),
            "No control has shown that the set-up can see a leak.": not state.controls,
            f"No control covers {state.uncontrolled:,} of them.": (
                state.controls and state.uncontrolled
            ),
            f"The set-up drifted, by up to {state.drift:.1f} codes, in {state.drifted:,} of "
            f"{counted(state.controls, 'control')}; that can hide a faint leak.": state.drifted,
            f"{counted(tried, 'failed exchange')} led to another try.": tried,
        }
        return "".join(f" {aside}" for aside, holds in asides.items() if holds)

    @cached_property
    def _timeline(self) -> list[int]:
        """The instruction of each modelled cycle; none unless the path is fixed."""
        found = self._session.calls.fixed_timeline()
        return [] if found is None or len(set(self._state.modelled)) > 1 else found.tolist()

    def _address_at(self, sample: int) -> int | None:
        set_up, timeline = self._set_up, self._timeline
        if not timeline:
            return None
        # The board's cycles are stretched to the model's.
        cycle = (set_up.offset + sample) // set_up.samples_per_cycle - LEAD
        modelled = cycle * len(timeline) // max(set_up.cycles, 1)
        return timeline[min(max(modelled, 0), len(timeline) - 1)]

    def _stack_at(self, sample: int) -> list[Location] | None:
        if (address := self._address_at(sample)) is None:
            return None
        if address not in self._stacks:
            self._stacks[address] = self._build.places.stack_at(address, [])
        return self._stacks[address]

    def _place_at(self, sample: int) -> Location | None:
        stack = self._stack_at(sample)
        return blamed(stack) if stack else None

    def _findings(self, assessment: Assessment) -> list[Finding]:
        whole = blamed(self._build.places.stack([])).model_copy(
            update={"line": None, "source": None}
        )
        lines: dict[Location, list[int]] = defaultdict(list)
        for sample in assessment.leaking.tolist():
            lines[self._place_at(sample) or whole].append(sample)
        findings = []
        for place, samples in lines.items():
            sizes = np.abs(assessment.t[samples])
            stack = self._stack_at(peak := samples[int(sizes.argmax())])
            findings.append(
                Finding.at(
                    place,
                    "power",
                    detail=_APPROXIMATE if stack else _UNPLACED,
                    stack=stack or [],
                    address=self._address_at(peak),
                    samples=len(samples),
                    max_t=min(float(sizes.max()), T_CAP),
                )
            )
        findings.sort(key=lambda finding: -(finding.max_t or 0))
        return [Finding.at(whole, "timing", detail=_TIMING)] * self._time_leaks + findings
