"""Places the leaks of traces whose paths are not known, as closely as their source can."""

from collections import defaultdict

import numpy as np

from leakbench.campaigns.tvla.accumulator import Accumulator
from leakbench.campaigns.tvla.assessment import Assessed
from leakbench.campaigns.tvla.attribution import KINDS, Attribution
from leakbench.campaigns.tvla.durations import lengths_leak
from leakbench.capture.source import TraceSource
from leakbench.locations import Location
from leakbench.metrics import T_CAP
from leakbench.results import Finding

# The channels that are the same in every trace of constant-time code.
_FLOW = "control", "address"
_TIMER = "The board's own timer shows that the length of a call depends on the secret."


class BySample(Attribution):
    """Compares the lengths of the classes, and asks the source where each sample comes from."""

    def __init__(self, source: TraceSource, accumulator: Accumulator, alpha: float) -> None:
        self._source, self._model = source, source.timing_model
        # A board's traces all have one length, and its calls need not.
        self._lengths = accumulator.cycles if accumulator.cycles.distinct else accumulator.lengths
        self._lengths_leak = lengths_leak(self._lengths, self._model, alpha)

    def causes(self, assessed: Assessed) -> list[str]:
        if not self._lengths_leak:
            return []
        if self._model:
            return ["the length of a call depends on the secret"]
        return ["the length of a trace depends on its class"]

    def place_of(self, sample: int) -> Location | None:
        origin = self._source.origin_of(sample)
        return origin.place if origin.stack else None

    def doubt(self, assessed: Assessed, traces: str) -> str | None:
        if assessed.channel in _FLOW and not (
            assessed.constant and len(self._lengths.distinct) < 2
        ):
            return (
                f"The {traces} are not all the same, and t misses what is rare: `leakbench "
                "check` counts paths and addresses exactly."
            )
        if self._lengths_leak is None:
            return (
                f"Of {traces}, those of one class all have one length, and too few of the "
                "other class differ to tell a leak from chance."
            )
        return None

    def findings(self, assessed: Assessed) -> tuple[list[Finding], str | None]:
        by_place: dict[Location, list[int]] = defaultdict(list)
        for sample in assessed.leaking.tolist():
            by_place[self._source.origin_of(sample).place].append(sample)
        findings = [self._finding(assessed, samples) for samples in by_place.values()]
        findings.sort(key=lambda finding: -(finding.max_t or 0))
        if not self._lengths_leak:
            return findings, None
        if self._model:
            return [Finding.at(self._model.function, "timing", detail=_TIMER), *findings], None
        return [Finding(kind="timing", detail="The classes differ in length."), *findings], None

    def _finding(self, assessed: Assessed, samples: list[int]) -> Finding:
        sizes = np.abs(assessed.shown.t[samples])
        peak = samples[int(sizes.argmax())]
        origin = self._source.origin_of(peak)
        first, last, top = (self._source.first_sample + n for n in (samples[0], samples[-1], peak))
        span = f" from sample {first:,} to {last:,}, most" if last > first else ""
        return Finding.at(
            origin.place,
            KINDS[assessed.channel],
            detail=origin.detail or f"The classes differ{span} at sample {top:,}.",
            stack=origin.stack,
            address=origin.address,
            cycle=origin.cycle,
            samples=len(samples),
            max_t=min(float(sizes.max()), T_CAP),
        )
