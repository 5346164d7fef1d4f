"""Runs the check probing: fixed against random secrets, in each element of a model of the core."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Annotated, get_args

from pydantic import BeforeValidator, Field

from leakbench.campaigns.probing.counting import Counted, compare_with_unicorn, count
from leakbench.campaigns.probing.judge import Evidence, judged
from leakbench.capture.checkpoint import Acquisition, CaptureSettings
from leakbench.capture.emulated import EmulatedSource
from leakbench.ctcheck.check import Check, JobContext, counter_of
from leakbench.ctcheck.sensitivity import Sensitivity
from leakbench.elements import Switch
from leakbench.errors import InputError, KernelError
from leakbench.estimates import Estimate
from leakbench.metrics import ProbingMetrics
from leakbench.results import Outcome, Slot
from leakbench.settings import Order, PlatformSettings, SamplingSettings
from leakbench.simulator.elements import MOST_SAMPLES, conservative
from leakbench.simulator.emulator import Emulator
from leakbench.simulator.memory import Segment
from leakbench.simulator.probes import Choice
from leakbench.targets.inputs import Inputs, cases_of
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.platforms.bare_metal import EmulatorSettings, engine_in
from leakbench.targets.toolchain.build import Build, Capability, Platform
from leakbench.tomlfile import Choices, Many, suggest
from leakbench.verdicts import cut_short, unless_unread

_MEMORY, _MOST_THREADS = 1 << 30, 16  # all threads' counts together take about so many bytes
# The usual bytes of the counts of a sample, for each byte of a word; and of a pair of samples.
_SAMPLE_BYTES, _PAIR_BYTES = 2000, 20_000
_PARALLEL_FROM = 1 << 24  # samples of all calls, below which one thread for a fixed value will do
_MEASURED_CALLS, _TIMED_CALLS, _TIMED_SHARE = 16, 256, 16


def _known(name: object) -> object:
    if name not in get_args(Switch):
        raise ValueError(f"there is no such element: {suggest(str(name), get_args(Switch))}")
    return name


class ProbingSettings(SamplingSettings):
    orders: Choices[Order] = Field(default=[1])
    elements_off: Many[Annotated[Switch, BeforeValidator(_known)]] = Field(default=[])
    pair_window: Annotated[int, Field(ge=1, le=1000)] = 16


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
        job, calls = _Job.of(build, settings, context), min(settings.traces, _TIMED_CALLS)

        def timed(choice: Choice) -> tuple[Counted, float]:
            began = time.perf_counter()
            counted = count(job.emulators[0], choice, calls, settings.alpha, lambda calls: None)
            return counted, (time.perf_counter() - began) / calls

        compare_with_unicorn(job.emulators[0], job.sources[0].length)  # this decodes the code
        singles, seconds = timed(Choice(bit_pairs=True, most_bytes=_MEMORY))
        if 2 in settings.orders:
            pairs = Choice(
                parts=_TIMED_SHARE,
                window=settings.pair_window,
                paired=singles.varying,
                most_bytes=_MEMORY,
            )
            seconds += _TIMED_SHARE * timed(pairs)[1]
        return Estimate.of_simulation(settings.traces * len(job.emulators), seconds, context.cores)

    def run(self, build: Build, settings: ProbingSettings, context: JobContext) -> list[Outcome]:
        job = _Job.of(build, settings, context)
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


@dataclass(frozen=True)
class _Job:
    """Holds a source and a wired emulator for each fixed value of one build."""

    settings: ProbingSettings
    context: JobContext
    sources: list[EmulatedSource]
    emulators: list[Emulator]

    @classmethod
    def of(cls, build: Build, settings: ProbingSettings, context: JobContext) -> "_Job":
        """Open the sources, which check the emulation against Unicorn and the host."""
        capture = CaptureSettings(seed=settings.seed, traces=settings.traces, channels=["data"])
        own = EmulatorSettings(engine=engine_in(context.platform_settings))
        most, whose = MOST_SAMPLES, " in probing"
        if 2 in settings.orders:
            most, whose = (
                most // settings.pair_window,
                f"{whose} at order 2, with this `pair_window`",
            )
        sources = []
        for case in cases_of(build.manifest):
            inputs = Inputs(build.manifest, build.platform.pointer_size, settings.seed, case)
            sources.append(EmulatedSource(Acquisition(build, inputs, capture, own), most, whose))
            # Other calls may be longer than the first, which the source has measured.
            for _ in sources[-1].emulator.record(
                inputs.sample(_MEASURED_CALLS), Segment(0, 2, most)
            ):
                pass
        wiring = sources[0].emulator.wiring_of(conservative, off=settings.elements_off)
        return cls(settings, context, sources, [each.emulator.wired(wiring) for each in sources])

    def evidence(self) -> tuple[list[Evidence], KernelError | None]:
        """Count the probes of the fixed values, up to the first whose calls fail."""
        settings, word = self.settings, self.emulators[0].core.word
        single = Choice(bit_pairs="bit-interaction" not in settings.elements_off)
        counts, failure = self._counts([single] * len(self.sources), _SAMPLE_BYTES * word, 0)
        found = [
            Evidence(*each) for each in zip(self.sources, self.emulators, counts, strict=False)
        ]
        share = settings.alpha / len(self.sources) / 2
        if failure or 2 not in settings.orders or any(c.leaking(share).size for c in counts):
            return found, failure
        window = settings.pair_window
        choices = [Choice(window=window, paired=each.varying) for each in counts]
        pairs, failure = self._counts(choices, _PAIR_BYTES * window, 1)
        return [
            replace(e, pairs=p, window=window) for e, p in zip(found, pairs, strict=True)
        ], failure

    def _counts(
        self, choices: Sequence[Choice], sample_bytes: int, stage: int
    ) -> tuple[list[Counted], KernelError | None]:
        """Count each fixed value's probes in parts, which the threads share."""
        settings, cases = self.settings, len(choices)
        threads, length = min(self.context.cores, _MOST_THREADS), self.sources[0].length
        wanted = -(-threads // cases) if length * settings.traces > _PARALLEL_FROM else 1
        parts = max(wanted, -(-length * sample_bytes * threads // _MEMORY))
        total = settings.traces * cases

        def advance(done: int, _: int) -> None:
            self.context.advance(stage * total + done // parts, total * max(settings.orders))

        add, stop, found = counter_of(advance, total * parts), threading.Event(), []

        def taken(calls: int) -> None:
            if stop.is_set():
                raise CancelledError
            add(calls)

        with ThreadPoolExecutor(threads) as pool:
            futures = [
                [
                    pool.submit(count, emulator, own, settings.traces, settings.alpha, taken)
                    for part in range(parts)
                    for own in [
                        replace(choice, part=part, parts=parts, most_bytes=2 * _MEMORY // threads)
                    ]
                ]
                for emulator, choice in zip(self.emulators, choices, strict=True)
            ]
            try:
                for own_futures in futures:
                    found.append(Counted.joined(future.result() for future in own_futures))
            except KernelError as failure:
                return found, failure
            finally:
                stop.set()
                pool.shutdown(cancel_futures=True)
        return found, None
