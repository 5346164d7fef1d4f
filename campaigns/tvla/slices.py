"""Divides an emulated source's calls among a cluster's workers, which send back their totals."""

import threading
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache

from leakbench.campaigns.cluster.serialised_build import SerialisedBuild
from leakbench.campaigns.cluster.tasks import cancellation_check
from leakbench.capture.batch import CallSink
from leakbench.capture.checkpoint import Acquisition, CaptureSettings
from leakbench.capture.emulated import EmulatedSource
from leakbench.capture.generated import halves_of
from leakbench.capture.reference import Reference
from leakbench.ctcheck.check import Workers
from leakbench.metrics import TvlaMetrics
from leakbench.simulator.lockstep import even_slices
from leakbench.simulator.memory import Segment
from leakbench.targets.inputs import Case, Inputs
from leakbench.targets.platforms.bare_metal import EmulatorSettings

# Traces in a slice: enough to outweigh the sending of their sums, and few enough to lose.
_FEWEST, _MOST = 2000, 20_000
_ENOUGH_SAMPLES = 1 << 27  # long traces may be fewer
_opening = threading.Lock()


@dataclass(frozen=True)
class _SetUp:
    """Holds all that a worker needs to open the same source."""

    name: str
    serialised: SerialisedBuild = field(compare=False)
    settings: CaptureSettings = field(compare=False)
    platform_settings: EmulatorSettings = field(compare=False)
    case: Case = field(compare=False)


class SlicedSource(EmulatedSource):
    def __init__(self, acquisition: Acquisition[EmulatorSettings], workers: Workers) -> None:
        super().__init__(acquisition)
        self._workers, self._stack_bytes = workers, 0
        self._set_up = _SetUp(
            uuid.uuid4().hex,
            SerialisedBuild.of(self.build),
            acquisition.settings,
            acquisition.platform_settings,
            self.inputs.case,
        )

    def take_stages(
        self,
        stages: Iterable[range],
        sink: CallSink,
        taken: Callable[[int], None],
        reference_call: int | None = None,
    ) -> None:
        if reference_call is not None:  # a suspect's secrets are replayed in only a few calls
            super().take_stages(stages, sink, taken, reference_call)
            return
        for traces in stages:
            size = self._size(traces)
            parts = [
                (group, half[part])
                for group, half in halves_of(traces).items()
                for part in even_slices(len(half), size)
            ]
            calls = ((self._set_up, self.segment, sink.blank, group, part) for group, part in parts)
            answers = self._workers.each(_slice, calls)
            for (_, part), (totals, stack_bytes) in zip(parts, answers, strict=True):
                sink.merge(totals)
                self._stack_bytes = max(self._stack_bytes, stack_bytes)
                taken(len(part))

    def metrics(self) -> TvlaMetrics:
        return super().metrics() | {"stack_bytes": max(self._stack_bytes, self.emulator.stack_used)}

    def _size(self, traces: range) -> int:
        fewest = min(_FEWEST, 1 + _ENOUGH_SAMPLES // self.usual_length)
        return min(max(-(-len(traces) // max(self._workers.threads, 2)), fewest), _MOST)


@lru_cache(maxsize=2)
def _whole(set_up: _SetUp) -> EmulatedSource:
    build, settings = set_up.serialised.restore(), set_up.settings
    inputs = Inputs(build.manifest, build.platform.pointer_size, settings.seed, set_up.case)
    return EmulatedSource(Acquisition(build, inputs, settings, set_up.platform_settings))


@lru_cache(maxsize=2)
def _opened(set_up: _SetUp, segment: Segment) -> tuple[EmulatedSource, Reference]:
    source = _whole(set_up).cut_to(segment)
    return source, source.reference


def _slice(
    set_up: _SetUp,
    segment: Segment,
    blank: Callable[[Reference], CallSink],
    group: str,
    traces: range,
) -> tuple[object, int]:
    """Return the totals of some traces, and the most stack that a call has used."""
    with _opening:
        source, reference = _opened(set_up, segment)
    sink = blank(reference)
    with ThreadPoolExecutor(1) as pool:
        source.take_parts({group: traces}, sink, cancellation_check(), None, pool)
    return sink.totals(), source.emulator.stack_used
