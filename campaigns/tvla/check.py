"""Runs the tvla check: fixed against random secrets, on every sample of every channel."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from typing import Any

from leakbench.campaigns.tvla import passes
from leakbench.campaigns.tvla.evaluation import Evaluation, TvlaSettings
from leakbench.campaigns.tvla.model_limits import with_model
from leakbench.campaigns.tvla.slices import SlicedSource
from leakbench.capture.checkpoint import Acquisition
from leakbench.capture.factories import factory_of
from leakbench.capture.factory import SourceFactory
from leakbench.capture.source import Monitor, TraceSource
from leakbench.capture.store.group import check_store
from leakbench.ctcheck.check import Check, JobContext, counter_of
from leakbench.ctcheck.sensitivity import Sensitivity
from leakbench.errors import KernelError, MissingToolError
from leakbench.estimates import Estimate
from leakbench.metrics import Metrics, TvlaMetrics
from leakbench.results import Outcome, Slot
from leakbench.settings import PlatformSettings
from leakbench.targets.inputs import describe_case
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.toolchain.build import Build, Capability, Platform
from leakbench.verdicts import cut_short, undecided, unless_unread, worst

# Results so far are published this often, or less if that would take over a fiftieth of the time.
PUBLISH_SECONDS, _PUBLISH_SHARE = 10.0, 50
_PARTS = 720_720  # progress is counted in such parts of a trace, since passes share each trace
_STATISTICS = {1: "", 2: "squared ", 3: "cubed "}


class Tvla(Check[TvlaSettings]):
    name = "tvla"
    needs = Capability.TRACES
    settings_type = TvlaSettings
    metrics_type = TvlaMetrics
    finds = ("branch", "address", "power")
    exclusive = compares_classes = fixed_against_random = True
    by_default = False  # all unmasked code fails it

    def slots(self, settings: TvlaSettings) -> list[Slot]:
        return [Slot(channel, order) for channel in settings.channels for order in settings.orders]

    def adapted(
        self, settings: TvlaSettings, manifest: Manifest, platform: Platform, own: PlatformSettings
    ) -> TvlaSettings:
        """Leave out the channels that the target's traces do not have there."""
        factory_of(platform).refuse_impossible(platform, own)
        channels = [each for each in settings.channels if each in platform.channels(manifest)]
        return settings.model_copy(update={"channels": channels})

    def keeps_traces(self, settings: TvlaSettings, platform: Platform) -> bool:
        return settings.store or factory_of(platform).always_stores

    def check_stores(self, build: Build, settings: TvlaSettings, context: JobContext) -> None:
        factory = _factory(build, settings, context)
        for location in filter(None, map(factory.store_of, factory.acquisitions)):
            check_store(location.path, location.identity)

    def divisible_traces(self, settings: TvlaSettings) -> int:
        return settings.traces

    def narrowed(self, settings: TvlaSettings, outcome: Outcome) -> dict[str, object]:
        """Early stopping waits for every channel and order, and so needs them all."""
        return {} if settings.stop_early else {"channels": outcome.channel, "orders": outcome.order}

    def estimate(self, build: Build, settings: TvlaSettings, context: JobContext) -> Estimate:
        factory = _factory(build, settings, context)
        return Estimate.total([factory.estimate(each) for each in factory.acquisitions])

    def sensitivity(self, outcome: Outcome, build: Build | None) -> Sensitivity:
        """There is no `build` behind a recording."""
        exact = build and build.platform.simulated and build.manifest.only_secrets_vary
        if exact and outcome.channel in ("control", "address"):
            what = "path" if outcome.channel == "control" else "address"
            leak = f"another {what} with {{}} of the secrets"
            return Sensitivity.of_share(outcome.metrics["class_1"], leak)
        power = _STATISTICS[outcome.order or 1]
        of = f"a sample's {power}deviation" if power else "a sample that every trace has"
        return Sensitivity.of_t_test(outcome.metrics, of)

    def run(self, build: Build, settings: TvlaSettings, context: JobContext) -> list[Outcome]:
        factory, by_case = _factory(build, settings, context), list[list[Outcome]]()
        unread, reader = build.manifest.tested, "The function"
        progress = _Progress(context, settings.traces, len(factory.acquisitions))
        modelled = partial(with_model, platform=build.platform, settings=context.platform_settings)
        try:
            with closing(factory):
                for acquisition in factory.acquisitions:
                    with _opened(factory, acquisition, context) as source:
                        by_case.append(progress.follow(acquisition, source, settings))
                        missed, reader = source.unread_secrets(), source.window or reader
                    unread = [name for name in unread if name in missed]
                    if by_case[-1][0].metrics.get("stopped_early"):
                        break
        except MissingToolError as error:
            by_case.append(undecided(self.slots(settings), "skipped", str(error)))
            unread = []
        except KernelError as failure:
            return [*map(modelled, cut_short(by_case, failure))]
        outcomes = (modelled(_worst(each)) for each in zip(*by_case, strict=True))
        return [
            _with_advice(unless_unread(each, unread, reader), build.manifest) for each in outcomes
        ]


def _with_advice(outcome: Outcome, manifest: Manifest) -> Outcome:
    """Point a clean verdict on masked code to the stricter test."""
    masked = not manifest.own_platform and any(secret.shares > 1 for secret in manifest.secrets)
    if not (masked and outcome.verdict == "no-leak-found"):
        return outcome
    advice = "For masked code, the check probing is the stricter test."
    return outcome.model_copy(update={"summary": f"{outcome.summary} {advice}"})


def _factory(build: Build, settings: TvlaSettings, context: JobContext) -> SourceFactory[Any]:
    factory = factory_of(build.platform)
    return factory(build, settings, context.platform_settings, context.directory, context.cores)


def _opened(
    factory: SourceFactory[Any], acquisition: Acquisition[Any], context: JobContext
) -> AbstractContextManager[TraceSource]:
    if context.workers:
        return nullcontext(SlicedSource(acquisition, context.workers))
    return factory.open(acquisition)


def _worst(outcomes: Sequence[Outcome]) -> Outcome:
    """Return the worst. Of clean ones that stopped on time, that has the fewest traces."""
    if any(outcome.verdict != "no-leak-found" for outcome in outcomes):
        return worst(outcomes)
    fewest = min(outcome.metrics["traces"] for outcome in outcomes)
    return worst(outcome for outcome in outcomes if outcome.metrics["traces"] == fewest)


class _Progress:
    """Evaluates each fixed value in turn, and reports the traces and the results so far."""

    def __init__(self, context: JobContext, traces: int, cases: int) -> None:
        self._publish, self._cases, self._begun = context.publish, cases, 0
        self._taken = counter_of(
            lambda parts, total: context.advance(parts // _PARTS, total), traces * cases
        )

    def follow(
        self, acquisition: Acquisition[Any], source: TraceSource, settings: TvlaSettings
    ) -> list[Outcome]:
        fixed = describe_case(acquisition.build.manifest, acquisition.inputs.case)
        metrics: Metrics = {"fixed": fixed, "fixed_values": self._cases}
        self._begun += 1
        segments, made = source.segments(passes.samples_of_pass(settings)), []
        for segment in segments.sources:
            made.append(self._one_pass(segment, settings, segments.count, metrics))
            if passes.is_last(made[-1]):
                break
        by_result = zip(*made, strict=True)
        return [passes.joined(parts, segments.count).with_metrics(metrics) for parts in by_result]

    def _one_pass(
        self, source: TraceSource, settings: TvlaSettings, count: int, metrics: Metrics
    ) -> list[Outcome]:
        evaluation = Evaluation(source, settings, self._cases, count)
        due = time.monotonic() + PUBLISH_SECONDS

        def pause() -> None:
            nonlocal due
            if (now := time.monotonic()) >= due:
                so_far = (each.with_metrics(metrics) for each in evaluation.so_far())
                self._publish([self._provisional(each, source.planned) for each in so_far])
                due = now + max(PUBLISH_SECONDS, _PUBLISH_SHARE * (time.monotonic() - now))

        return evaluation.run(
            Monitor(lambda traces: self._taken(traces * _PARTS // count), pause=pause)
        )

    def _provisional(self, outcome: Outcome, planned: int) -> Outcome:
        """Each look would be one more chance of a false alarm, so none is a verdict."""
        which = f" of fixed value {self._begun}" if self._cases > 1 else ""
        reason = (
            f"Under way, at {outcome.metrics['traces']:,} of {planned:,} traces{which}. "
            f"Samples over the threshold so far: {outcome.metrics['leaking_samples']:,}."
        )
        return outcome.model_copy(
            update={"verdict": "inconclusive", "reason": reason, "summary": None}
        )
