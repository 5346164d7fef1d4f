"""Sets up the calls of each fixed value of a build, and shares their counting among threads."""

import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Self

from leakbench.campaigns.probing.counting import Counted, count
from leakbench.campaigns.probing.judge import Evidence
from leakbench.campaigns.probing.settings import ProbingSettings
from leakbench.capture.checkpoint import Acquisition, CaptureSettings
from leakbench.capture.emulated import EmulatedSource
from leakbench.ctcheck.check import JobContext, counter_of
from leakbench.errors import KernelError
from leakbench.simulator.elements import MOST_SAMPLES, conservative
from leakbench.simulator.emulator import Emulator
from leakbench.simulator.memory import Segment
from leakbench.simulator.probes import Choice
from leakbench.targets.inputs import Inputs, cases_of
from leakbench.targets.platforms.bare_metal import EmulatorSettings, engine_in
from leakbench.targets.toolchain.build import Build

MEMORY, _MOST_THREADS = 1 << 30, 16  # all threads' counts together take about so many bytes
# The usual bytes of the counts of a sample, for each byte of a word; and of a pair of samples.
_SAMPLE_BYTES, _PAIR_BYTES = 2000, 20_000
_PARALLEL_FROM = 1 << 24  # samples of all calls, below which one thread for a fixed value will do
_MEASURED_CALLS = 16


@dataclass(frozen=True)
class ProbingJob:
    """Holds a source and a wired emulator for each fixed value of one build."""

    settings: ProbingSettings
    context: JobContext
    sources: list[EmulatedSource]
    emulators: list[Emulator]

    @classmethod
    def of(cls, build: Build, settings: ProbingSettings, context: JobContext) -> Self:
        """Open the sources, which check the emulation against Unicorn and the host."""
        capture = CaptureSettings(seed=settings.seed, traces=settings.traces, channels=["data"])
        own = EmulatorSettings(engine=engine_in(context.platform_settings))
        most, whose, sources = MOST_SAMPLES, " in probing", []
        if 2 in settings.orders:
            most //= settings.pair_window
            whose += " at order 2, with this `pair_window`"
        for case in cases_of(build.manifest):
            inputs = Inputs(build.manifest, build.platform.pointer_size, settings.seed, case)
            sources.append(EmulatedSource(Acquisition(build, inputs, capture, own), most, whose))
            # The source has measured one call. Recording others raises if one is too long.
            list(sources[-1].emulator.record(inputs.sample(_MEASURED_CALLS), Segment(0, 2, most)))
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
        found = [replace(e, pairs=p, window=window) for e, p in zip(found, pairs, strict=False)]
        return found, failure

    def _counts(
        self, choices: Sequence[Choice], sample_bytes: int, stage: int
    ) -> tuple[list[Counted], KernelError | None]:
        """Count each fixed value's probes in parts, which the threads share."""
        settings, cases = self.settings, len(choices)
        threads, length = min(self.context.cores, _MOST_THREADS), self.sources[0].length
        wanted = -(-threads // cases) if length * settings.traces > _PARALLEL_FROM else 1
        parts = max(wanted, -(-length * sample_bytes * threads // MEMORY))
        total = settings.traces * cases

        def advance(done: int, _: int) -> None:
            self.context.advance(stage * total + done // parts, total * max(settings.orders))

        add, stop, found = counter_of(advance, total * parts), threading.Event(), []

        def taken(calls: int) -> None:
            if stop.is_set():
                raise CancelledError
            add(calls)

        def counted(emulator: Emulator, choice: Choice, part: int) -> Counted:
            own = replace(choice, part=part, parts=parts, most_bytes=2 * MEMORY // threads)
            return count(emulator, own, settings.traces, settings.alpha, taken)

        with ThreadPoolExecutor(threads) as pool:
            try:
                futures = [
                    [pool.submit(counted, *case, part) for part in range(parts)]
                    for case in zip(self.emulators, choices, strict=True)
                ]
                for own_futures in futures:
                    found.append(Counted.joined(future.result() for future in own_futures))
            except KernelError as failure:
                return found, failure
            finally:
                stop.set()
                pool.shutdown(cancel_futures=True)
        return found, None
