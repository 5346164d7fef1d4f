"""Defines the base class of the studies."""

from abc import abstractmethod
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar, cast

from leakbench.campaigns.studies.calls import CallSource
from leakbench.campaigns.studies.emulated import EmulatedCallSource
from leakbench.campaigns.studies.settings import StudySettings
from leakbench.campaigns.tvla.model_limits import with_model
from leakbench.capture.recordings.recording import Recording
from leakbench.ctcheck.check import Check, JobContext
from leakbench.estimates import Estimate
from leakbench.results import Outcome
from leakbench.simulator.simulators import seconds_of_trace
from leakbench.targets.inputs import Inputs, cases_of
from leakbench.targets.platforms.bare_metal import EmulatorSettings
from leakbench.targets.toolchain.build import Build, Capability
from leakbench.verdicts import unless_unread

S = TypeVar("S", bound=StudySettings)


class StudyCheck(Check[S]):
    """Runs a study as a check of an emulated build. `analyze` calls `study` on a recording."""

    needs = Capability.EMULATION
    exclusive = compares_classes = True

    @abstractmethod
    def study(self, call_source: CallSource, settings: S) -> list[Outcome]:
        """Run the study on calls from a source, and return an outcome for each of its slots."""

    def observed_by_default(self, recording: Recording) -> list[str]:
        """Return what the study observes in a recording if `observe` is not given."""
        return [recording.channel]

    def estimate(self, build: Build, settings: S, context: JobContext) -> Estimate:
        inputs = Inputs(
            build.manifest, build.platform.pointer_size, settings.seed, cases_of(build.manifest)[0]
        )
        traces = settings.traces * len(cases_of(build.manifest))
        seconds = seconds_of_trace(build, inputs, context.platform_settings)
        twice = Estimate.of_simulation(traces, 2 * seconds, context.cores)
        return replace(twice, how=f"{twice.how}; a study's own arithmetic is not counted")

    def run(self, build: Build, settings: S, context: JobContext) -> list[Outcome]:
        emulator_settings = cast(EmulatorSettings, context.platform_settings)
        with ThreadPoolExecutor(context.cores) as pool:
            call_source = EmulatedCallSource(build, settings, emulator_settings, pool, context)
            outcomes = self.study(call_source, settings)
        source = call_source.calls("fresh")[0].source
        reader = build.window if source.window_misses_all_secrets else None
        unread, known = source.unread_secrets(), source.metrics()
        shared = {
            "alpha": settings.alpha,
            "cross_checked": known["cross_checked"],
            "engine": known["engine"],
        }
        noisy = shared | {"noise": call_source.noise}
        return [
            unless_unread(
                outcome.with_metrics(noisy if outcome.channel == "power" else shared),
                unread,
                reader or "The function",
            )
            for outcome in (with_model(o, build.platform, emulator_settings) for o in outcomes)
        ]
