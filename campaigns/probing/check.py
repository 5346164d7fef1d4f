"""Runs the check probing: fixed against random secrets, in each element of a model of the core."""

import time

from leakbench.campaigns.probing.counting import Counted, compare_with_unicorn, count
from leakbench.campaigns.probing.job import MEMORY, ProbingJob
from leakbench.campaigns.probing.judge import judged
from leakbench.campaigns.probing.settings import ProbingSettings
from leakbench.ctcheck.check import Check, JobContext
from leakbench.ctcheck.sensitivity import Sensitivity
from leakbench.errors import InputError
from leakbench.estimates import Estimate
from leakbench.metrics import ProbingMetrics
from leakbench.results import Outcome, Slot
from leakbench.settings import PlatformSettings
from leakbench.simulator.probes import Choice
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.toolchain.build import Build, Capability, Platform
from leakbench.verdicts import cut_short, unless_unread

_TIMED_CALLS, _TIMED_SHARE = 256, 16


class Probing(Check[ProbingSettings]):
    name = "probing"
    needs = Capability.EMULATION
    settings_type = ProbingSettings
    metrics_type = ProbingMetrics
    finds = ("power",)
    exclusive = compares_classes = fixed_against_random = True

    def slots(self, settings: ProbingSettings) -> list[Slot]:
        return [Slot("data", order) for order in settings.orders]

    def adapted(
        self,
        settings: ProbingSettings,
        manifest: Manifest,
        platform: Platform,
        own: PlatformSettings,
    ) -> ProbingSettings:
        if max(settings.orders) > 2:
            raise InputError("probing tests orders 1 and 2: run tvla at order 3 apart from it")
        return settings

    def narrowed(self, settings: ProbingSettings, outcome: Outcome) -> dict[str, object]:
        return {"orders": outcome.order}

    def sensitivity(self, outcome: Outcome, build: Build) -> Sensitivity:
        return Sensitivity.of_t_test(outcome.metrics, "a bit or a weight that every call has")

    def estimate(self, build: Build, settings: ProbingSettings, context: JobContext) -> Estimate:
        """Time a few calls, and at order 2 a share of their pairs."""
        job, calls = ProbingJob.of(build, settings, context), min(settings.traces, _TIMED_CALLS)

        def timed(choice: Choice) -> tuple[Counted, float]:
            began = time.perf_counter()
            counted = count(job.emulators[0], choice, calls, settings.alpha, lambda calls: None)
            return counted, (time.perf_counter() - began) / calls

        compare_with_unicorn(job.emulators[0], job.sources[0].length)  # this decodes the code
        singles, seconds = timed(Choice(bit_pairs=True, most_bytes=MEMORY))
        if 2 in settings.orders:
            pairs = Choice(
                parts=_TIMED_SHARE,
                window=settings.pair_window,
                paired=singles.varying,
                most_bytes=MEMORY,
            )
            seconds += _TIMED_SHARE * timed(pairs)[1]
        return Estimate.of_simulation(settings.traces * len(job.emulators), seconds, context.cores)

    def run(self, build: Build, settings: ProbingSettings, context: JobContext) -> list[Outcome]:
        job = ProbingJob.of(build, settings, context)
        compare_with_unicorn(job.emulators[0], job.sources[0].length)
        evidence, failure = job.evidence()
        outcomes = [
            judged(evidence, order, settings.alpha, len(job.sources))
            for order in settings.orders
            if evidence
        ]
        if failure:
            return cut_short([outcomes], failure)
        unread = set(build.manifest.tested).intersection(*(s.unread_secrets() for s in job.sources))
        names = [name for name in build.manifest.tested if name in unread]
        return [
            unless_unread(each, names, build.manifest.window or "The function") for each in outcomes
        ]
