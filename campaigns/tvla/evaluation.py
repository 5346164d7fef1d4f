"""Takes one source's traces through the accumulator and the judge, and shares α among the tests."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from leakbench.analysis.grouping import Mask
from leakbench.analysis.ttest import Assessment
from leakbench.campaigns.probing.samples import SampleCauses
from leakbench.campaigns.tvla.accumulator import Accumulator
from leakbench.campaigns.tvla.assessment import assess
from leakbench.campaigns.tvla.attribution import Attribution
from leakbench.campaigns.tvla.by_line import ByLine
from leakbench.campaigns.tvla.by_sample import BySample
from leakbench.campaigns.tvla.by_signal import BySignal
from leakbench.campaigns.tvla.convergence import Convergence
from leakbench.campaigns.tvla.judge import Judge
from leakbench.campaigns.tvla.outliers import judged_with_and_without
from leakbench.capture.checkpoint import CaptureSettings
from leakbench.capture.emulated import EmulatedSource
from leakbench.capture.source import Monitor, TraceSource
from leakbench.errors import InputError
from leakbench.results import Outcome


class TvlaSettings(CaptureSettings):
    stop_early: bool = False


class Evaluation:
    """The fixed-against-random test of one source.

    Such tests share each result's α: one for each of `cases` fixed values, in each of `passes`.
    """

    def __init__(
        self, source: TraceSource, settings: TvlaSettings, cases: int = 1, passes: int = 1
    ) -> None:
        # Whether drift explains a difference can be told only from all traces.
        if settings.stop_early and source.class_order in ("runs", "sorted"):
            raise InputError("--stop-early needs classes in random order, and these are not")
        self._source, self._settings, self._cases = source, settings, cases
        self._passes = passes
        self._accumulator = Accumulator.for_source(source, max(settings.orders))
        self._convergence = Convergence(
            source, settings.orders, self._alpha(source), settings.stop_early
        )

    def _alpha(self, source: TraceSource) -> float:
        """Return the share of each test: of samples, of lengths, and of balanced classes."""
        tests = 1 + self._source.lengths_may_vary + ("balanced" in source.groups)
        return self._settings.alpha / self._cases / (tests * self._passes)

    def run(self, monitor: Monitor) -> list[Outcome]:
        """Take the traces, and return an outcome for each channel and order."""
        source, convergence = self._source, self._convergence
        look = partial(convergence.look, self._accumulator)
        convergence.stopped = source.feed(self._accumulator, replace(monitor, look=look))
        attribution = self._attribution(with_causes=True)
        controls = self._controls(control) if (control := source.control) else {}

        def judged(kept: Mask | None, share: float) -> list[Outcome]:
            if kept is None:
                return self._judged(
                    source, self._accumulator, convergence, share, attribution, controls
                )
            fewer = source.among(kept)
            accumulator = Accumulator.for_source(fewer, self._accumulator.order)
            # This pass never stops early, but the first may have spent half of α on that.
            alpha = convergence.alpha * self._alpha(fewer) / self._alpha(source)
            own = Convergence(fewer, self._settings.orders, alpha, may_stop=False)
            fewer.feed(accumulator, Monitor(look=partial(own.look, accumulator)))
            return self._judged(fewer, accumulator, own, share, attribution, controls)

        outcomes = judged_with_and_without(source.screening(), judged, convergence.stopped)
        digest = source.digest()
        return [each.with_metrics({"traces_sha256": digest} if digest else {}) for each in outcomes]

    def so_far(self) -> list[Outcome]:
        """Return outcomes from the running sums alone, which are quick and are no verdicts."""
        copy = self._accumulator.copy()
        return self._judged(self._source, copy, self._convergence, 1, self._attribution(), {})

    def _attribution(self, with_causes: bool = False) -> Attribution:
        source, accumulator, settings = self._source, self._accumulator, self._settings
        calls = source.known_paths
        if not calls:
            return BySample(source, accumulator, self._alpha(source))
        alpha = self._alpha(source) if source.lengths_may_vary else None
        if calls.design:
            return BySignal(calls, accumulator, alpha, settings.alpha)
        by_line = ByLine(calls, accumulator, alpha)
        if with_causes and isinstance(calls, EmulatedSource):
            by_line.sample_causes = SampleCauses(calls)
        if 1 in settings.orders:
            by_line.align_by_visit(source.channels, self._convergence.alpha / 2)
        return by_line

    def _controls(self, control: TraceSource) -> dict[int, Assessment]:
        """Assess a control at each order. An outlier could hide that it fails."""
        screening, sources = control.screening(), [control]
        if screening and screening.found.outlying.any():
            sources.append(control.among(~screening.found.outlying))
        alpha, found = self._convergence.alpha / len(sources), dict[int, Assessment]()
        for source in sources:
            accumulator = Accumulator.for_source(source, self._accumulator.order)
            source.feed(accumulator, Monitor())
            tests, width = accumulator.tests["power"], _width(source, accumulator)
            for each in assess("power", tests, width, self._settings.orders, alpha):
                if each.order not in found or not found[each.order].leaking.size:
                    found[each.order] = each.whole
        return found

    def _judged(
        self,
        fed: TraceSource,
        accumulator: Accumulator,
        convergence: Convergence,
        share: float,
        attribution: Attribution,
        controls: Mapping[int, Assessment],
    ) -> list[Outcome]:
        """Judge, at a `share` of α, what `fed` has added to an accumulator. That is used up."""
        source, lengths, outcomes = self._source, accumulator.lengths, []
        judge = Judge(source, attribution, lengths, fed.class_order, controls, self._cases)
        width = _width(source, accumulator)
        for channel in source.channels:
            alpha, facts = share * convergence.alpha, source.facts(channel)
            if attribution.by_visit(channel) and not convergence.stopped:
                alpha /= 2  # the other half is for the test by visit
            tests = accumulator.tests.pop(channel)
            for assessed in assess(channel, tests, width, self._settings.orders, alpha):
                outcome = judge.outcome(assessed, facts).with_metrics(
                    {"alpha": self._settings.alpha}
                )
                outcomes.append(convergence.drawn_on(outcome))
        return outcomes


def _width(source: TraceSource, accumulator: Accumulator) -> int:
    """Return the samples to test: those that the source names, or all of the longest trace."""
    return source.width or accumulator.lengths.distinct[-1]
