"""The base of the studies, which work alike on emulated calls and on a recording."""

from abc import abstractmethod
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar, cast

from leakbench.campaigns.studies.emulated import Emulated
from leakbench.campaigns.studies.evidence import Evidence
from leakbench.campaigns.studies.settings import StudySettings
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
    needs = Capability.EMULATION
    exclusive = compares_classes = True

    @abstractmethod
    def study(self, evidence: Evidence, settings: S) -> list[Outcome]:
        """Return an outcome for each slot."""

    def observed_by_default(self, recording: Recording) -> list[str]:
        """Return what it observes of a recording, unless it is told."""
        return [recording.channel]

    def estimate(self, build: Build, settings: S, context: JobContext) -> Estimate:
        inputs = Inputs(
            build.manifest, build.platform.pointer_size, settings.seed, cases_of(build.manifest)[0]
        )
        traces = settings.traces * len(cases_of(build.manifest))
        twice = Estimate.of_simulation(traces, 2 * seconds_of_trace(build, inputs), context.cores)
        return replace(twice, how=f"{twice.how}; a study's own arithmetic is not counted")

    def run(self, build: Build, settings: S, context: JobContext) -> list[Outcome]:
        emulator_settings = cast(EmulatorSettings, context.platform_settings)
        with ThreadPoolExecutor(context.cores) as pool:
            evidence = Emulated(build, settings, emulator_settings, pool, context)
            outcomes = self.study(evidence, settings)
        source = evidence.calls("fresh")[0].source
        reader = build.window if source.window_misses_all_secrets else None
        unread, known = source.unread_secrets(), source.metrics()
        shared = {
            "alpha": settings.alpha,
            "cross_checked": known["cross_checked"],
            "engine": known["engine"],
        }
        noisy = shared | {"noise": evidence.noise}
        return [
            unless_unread(
                outcome.with_metrics(noisy if outcome.channel == "power" else shared),
                unread,
                reader or "The function",
            )
            for outcome in outcomes
        ]
