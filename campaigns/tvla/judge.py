"""Draws the verdict of tvla from the statistics of a source's traces and from its facts.

The rules are the same for every source. docs/method.md states them.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from leakbench.analysis.moments import Lengths
from leakbench.analysis.significance import MIN_PER_CLASS
from leakbench.analysis.ttest import Assessment
from leakbench.campaigns.tvla.assessment import Assessed, Peak, differing
from leakbench.campaigns.tvla.attribution import Attribution, plot_of
from leakbench.capture.source import ClassOrder, Facts, TraceSource
from leakbench.metrics import T_CAP, TvlaMetrics, capped_t
from leakbench.results import Outcome, counted

# Steady drift gives the classes up to 2√2 times the t that it gives the halves of one class.
_DRIFT_MARGIN = 4


@dataclass(frozen=True)
class Judge:
    """Judges one accumulation of a source's traces."""

    source: TraceSource
    attribution: Attribution
    lengths: Lengths  # of the traces that were accumulated
    class_order: ClassOrder | None
    controls: Mapping[int, Assessment]  # by order: the fixed secret against itself
    cases: int  # the fixed values that are tested, of which this is one

    def outcome(self, assessed: Assessed, facts: Facts) -> Outcome:
        outcome = self._verdict(assessed, facts)
        notes = [*facts.notes, *self._notes(assessed)]
        if outcome.verdict == "no-leak-found":
            notes += facts.limits
        key = "reason" if outcome.reason else "summary"
        return outcome.model_copy(update={key: " ".join([outcome.text, *notes])})

    @property
    def _counts(self) -> list[int]:
        return [int(count) for count in self.lengths.totals]

    def _verdict(self, assessed: Assessed, facts: Facts) -> Outcome:
        kind = "simulated trace" if self.source.simulated else "trace"
        traces = counted(sum(self._counts), kind) + facts.extent
        outcome = partial(
            Outcome,
            channel=assessed.channel,
            order=assessed.order,
            metrics=self._metrics(assessed, facts),
        )
        counted_causes = self.attribution.causes(assessed)
        causes = [*counted_causes, *self._differing_samples(assessed)]
        if not causes and (few := self._too_few(assessed, traces, facts)):
            return outcome(verdict="inconclusive", reason=facts.halted or few)
        plot = plot_of(assessed.shown, self.attribution.place_of, self.source.first_sample)
        drift = self._drift(assessed, traces) if causes and not counted_causes else None
        if confounded := self._failed_control(assessed, traces) or drift:
            return outcome(verdict="inconclusive", reason=confounded, trace=plot)
        if causes:
            findings, gap = self.attribution.findings(assessed)
            return outcome(
                verdict="leak",
                summary=f"Leak in {traces}: {'; '.join(causes)}.",
                findings=findings,
                incomplete=gap or facts.doubt,
                trace=plot,
            )
        doubts = (
            facts.doubt,
            self._all_alike(assessed, traces),
            self.attribution.doubt(assessed, traces),
        )
        if doubt := next(filter(None, doubts), None):
            return outcome(verdict="inconclusive", reason=doubt, trace=plot)
        each = f" for each of {self.cases} fixed values" if self.cases > 1 else ""
        largest = f"{Peak.of(assessed.shown)}{self._among(assessed)}"
        summary = f"No leak found in {traces}{each} ({largest})."
        return outcome(verdict="no-leak-found", summary=summary, trace=plot)

    def _among(self, assessed: Assessed) -> str:
        if assessed.shown is assessed.balanced:
            return f", on {min(self._counts):,} traces of each class"
        return ""

    def _by_visit(self, assessed: Assessed) -> Assessment | None:
        return self.attribution.by_visit(assessed.channel) if assessed.order == 1 else None

    def _differing_samples(self, assessed: Assessed) -> Iterator[str]:
        if assessed.leaking.size:
            yield differing(assessed.shown, len(assessed.leaking), self._among(assessed))
        if (visits := self._by_visit(assessed)) and visits.leaking.size:
            yield f"aligned by instruction, {differing(visits)}"

    def _too_few(self, assessed: Assessed, traces: str, facts: Facts) -> str | None:
        if min(self._counts) >= MIN_PER_CLASS and np.isfinite(assessed.shown.threshold[0]):
            return None
        if self.class_order:  # the classes were given, and one may be rare
            traces += f", of which {min(self._counts):,} are in the smaller class"
        return f"No leak could stand out in {traces}: {facts.how_to_get_more}."

    def _failed_control(self, assessed: Assessed, traces: str) -> str | None:
        control = self.controls.get(assessed.order)
        if not (control and control.leaking.size):
            return None
        return (
            f"The control with the fixed secret in both classes fails: {differing(control)}. "
            f"So the set-up itself tells the classes apart, and its {traces} decide nothing."
        )

    def _drift(self, assessed: Assessed, traces: str) -> str | None:
        """Return why a difference between classes that are not interleaved may be no leak."""
        drift, peak = assessed.drift, Peak.of(assessed.shown)
        if drift is None or peak.size > _DRIFT_MARGIN * drift:
            return None
        within = (
            f"early and late traces of one class reach |t| {drift:,.1f}"
            if np.isfinite(drift)
            else "it cannot be measured within a class"
        )
        return (
            f"The classes differ in {traces} ({peak}), but drift could explain that: "
            f"{within}. Record them in random order; if they were, and have been sorted since, "
            "give --interleaved."
        )

    def _all_alike(self, assessed: Assessed, traces: str) -> str | None:
        """Identical traces are a good sign only on a simulated channel that has no noise."""
        measures_power = assessed.channel == "power" or not self.source.simulated
        if measures_power and assessed.constant and len(self.lengths.distinct) < 2:
            return f"All {traces} are the same, so no leak could stand out."
        return None

    def _notes(self, assessed: Assessed) -> Iterator[str]:
        if assessed.balanced:
            yield "The classes are unbalanced: {:,} and {:,} traces.".format(*self._counts)
        if assessed.drift is not None:
            yield (
                "The classes are not interleaved, so any change in the set-up between them looks "
                "like a leak."
            )
        if self.class_order == "alternating":
            yield "The classes take turns, so anything else that does looks like a leak."

    def _metrics(self, assessed: Assessed, facts: Facts) -> TvlaMetrics:
        peak, counts, width = Peak.of(assessed.whole), self._counts, len(assessed.whole.t)
        metrics: TvlaMetrics = {
            "traces": sum(counts),
            "class_0": counts[0],
            "class_1": counts[1],
            "samples": width,
            "shortest": min(self.lengths.distinct, default=width),
            **self.attribution.metrics(),
            **facts.metrics,
            **capped_t(peak.size),
            "at_sample": self.source.first_sample + peak.sample,
            "threshold": peak.limit,
            "leaking_samples": len(assessed.leaking),
            "classic_samples": assessed.classic,
            "classic_leak": None if assessed.classic is None else assessed.classic > 0,
        }
        if visits := self._by_visit(assessed):
            metrics["aligned_max_t"] = min(Peak.of(visits).size, T_CAP)
            metrics["aligned_leaking_samples"] = len(visits.leaking)
        if self.class_order:
            metrics["class_order"] = self.class_order
            metrics["plotted"] = "balanced" if assessed.shown is assessed.balanced else "all"
        if assessed.balanced:
            peak = Peak.of(assessed.balanced)
            metrics["balanced_max_t"] = min(peak.size, T_CAP)
            metrics["balanced_threshold"] = peak.limit
        if assessed.drift is not None:
            metrics["drift_t"] = min(assessed.drift, T_CAP)
        if control := self.controls.get(assessed.order):
            metrics["control_max_t"] = min(Peak.of(control).size, T_CAP)
        return metrics
