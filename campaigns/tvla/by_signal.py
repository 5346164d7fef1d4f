"""Attributes the leaking cycles of a design to its signals.

A channel is a sum over signals. So the same traces are simulated again, and each signal is tested
alone. A few traces and cycles are enough to name most leaking signals. The other signals are then
tested on all of them, since a baseline accepts a leak whose every finding it knows.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.moments import Counts
from leakbench.analysis.ttest import Assessment, TTest
from leakbench.campaigns.tvla.accumulator import Accumulator
from leakbench.campaigns.tvla.assessment import Assessed
from leakbench.campaigns.tvla.attribution import KINDS, VALUES
from leakbench.campaigns.tvla.by_line import ByPath
from leakbench.campaigns.tvla.divergence import Divergence
from leakbench.capture.reference import FIRST_REFERENCE
from leakbench.capture.source import KnownPaths
from leakbench.metrics import T_CAP, TvlaMetrics
from leakbench.results import Channel, Finding
from leakbench.simulator.rtl import DesignSimulator
from leakbench.targets.inputs import HELD
from leakbench.targets.verilog.channels import Signal

_CYCLES = 96  # of each kind: the earliest, the strongest, and evenly spaced ones
_FIRST_TRACES = 400
_READINGS = 1 << 22  # at once
_MOST_COLUMNS = 1 << 20  # signals times cycles


class BySignal(ByPath):
    """Names the signals of a design's leaks."""

    def __init__(
        self, calls: KnownPaths, accumulator: Accumulator, alpha: float | None, signal_alpha: float
    ) -> None:
        super().__init__(calls, accumulator, alpha)
        assert calls.design
        self._design, self._alpha = calls.design, signal_alpha
        self._simulator = DesignSimulator(calls.design, calls.inputs)
        # `power` takes in the signals of `data`, so what is learnt on one serves the other.
        self._named = defaultdict[int, dict[str | None, Finding]](dict)  # by order
        self._steady = set[Signal]()

    def metrics(self) -> TvlaMetrics:
        """Report no divergence: a cycle is the same in every trace, whatever the control does."""
        return {"parted_at": None}

    def findings(self, assessed: Assessed) -> tuple[list[Finding], str | None]:
        channel, order, assessment = assessed.channel, assessed.order, assessed.whole
        design, divergence = self._design, self.divergence
        signals, cycles = self._suspects(channel), self._cycles(channel, assessment, divergence)
        total, gap = int(self.paths.traces.sum()), None
        named = self._named[order] if channel in VALUES else {}

        def unnamed() -> list[Signal]:
            return [each for each in signals if not (each.name in named or each in self._steady)]

        def name(suspects: list[Signal], at: Counts, traces: int) -> None:
            new = self._by_signal(channel, order, suspects, at, traces)
            named.update((finding.function, finding) for finding in new)

        name(unnamed(), cycles, min(_FIRST_TRACES, total))
        if unnamed() and self._never_vary(unnamed(), total):
            self._steady.update(unnamed())
        rest = unnamed()
        every = assessment.leaking if channel in VALUES else np.arange(len(assessment.t))
        if len(rest) * len(every) > _MOST_COLUMNS:
            every, gap = cycles, f"Signals were tested alone at only {len(cycles):,} of the cycles."
        name(rest, every, total)
        found = [named[signal.name] for signal in signals if signal.name in named]
        if channel not in VALUES and not design.manifest.only_secrets_vary:
            gap = "With random inputs, a signal is named only if its toggles show the leak."
        found.sort(key=lambda finding: (-(finding.max_t or 0), finding.cycle))
        module = design.place_of(None)
        if (cycles.size and not found) or (order > 1 and assessment.leaking.size):
            cycle = assessment.peak if assessment.leaking.size else int(cycles[0])
            what = "The sum leaks most" if found else "No one signal accounts for the leak"
            detail = (
                f"{what} at cycle {cycle:,}. Signals may leak together, as a value's shares do."
            )
            found.append(Finding.at(module, KINDS[channel], detail=detail, cycle=cycle))
        if divergence.length or not found:
            detail = "The length of a call depends on the secret."
            found.append(Finding.at(module, "timing", detail=detail))
        return found, gap

    def _suspects(self, channel: Channel) -> list[Signal]:
        """Return the signals that may leak, which are not the same in every trace."""
        paths = self.paths
        varied = {
            "control": paths.first_branch.any(),
            "address": paths.first_address.any(),
            "data": True,
        }
        chosen = (
            own
            for name, own in self._design.watched.items()
            if channel in (name, "power") and varied[name]
        )
        return [signal for own in chosen for signal in own]

    def _never_vary(self, signals: list[Signal], total: int) -> bool:
        inputs, first = self._simulator.inputs, None
        for start in range(0, total, _FIRST_TRACES):
            traces = np.arange(start, min(start + _FIRST_TRACES, total), dtype=np.int64)
            frames = inputs.frames(traces, inputs.reference_calls(traces))
            for digests in self._simulator.digests(frames, signals):
                first = digests if first is None else first
                if not np.array_equal(first, digests):
                    return False
        return True

    def _cycles(self, channel: Channel, assessment: Assessment, divergence: Divergence) -> Counts:
        """Choose among the cycles that leak, and those at which a trace first diverges."""
        paths, leaking = self.paths, assessment.leaking
        diverged = np.zeros(0, np.int64)
        if channel == "control" and divergence.branches.size:
            # A difference in the first cycle counts as a divergence there too.
            diverged = np.union1d([0], np.flatnonzero(paths.first_branch.any(axis=0)) + 1)
        elif channel == "address" and divergence.bus:
            diverged = np.union1d(
                np.flatnonzero(paths.first_address.any(axis=0)), divergence.accesses
            )
        strongest = leaking[np.argsort(-np.abs(assessment.t[leaking]), kind="stable")]
        every = np.union1d(leaking, diverged)
        spaced = every[:: len(every) // _CYCLES + 1]
        return np.unique(np.concatenate([every[:_CYCLES], strongest[:_CYCLES], spaced]))

    def _by_signal(
        self, channel: Channel, order: int, signals: list[Signal], cycles: Counts, taken: int
    ) -> Iterator[Finding]:
        inputs, shape = self._simulator.inputs, (len(cycles), len(signals))
        if not all(shape):
            return

        def probe(traces: Counts, reference_calls: Counts) -> NDArray[np.void]:
            return self._simulator.probe(
                inputs.frames(traces, reference_calls), signals, cycles.tolist()
            )

        # If only the secret varies, any other value than the reference's depends on it.
        exact = self._design.manifest.only_secrets_vary and channel not in VALUES
        reference = probe(np.array([FIRST_REFERENCE]), np.array([HELD]))["digest"]
        test, differs, sizes = TTest(order), np.zeros(shape, bool), np.zeros(shape)
        step = max(1, _READINGS // differs.size)
        for first in range(0, taken, step):
            traces = np.arange(first, min(first + step, taken), dtype=np.int64)
            readings = probe(traces, inputs.reference_calls(traces))
            toggles = readings["toggles"].reshape(len(traces), -1).astype(np.uint16)
            test.update(toggles, inputs.labels(traces))
            differs |= exact & (readings["digest"] != reference).any(axis=0)
        if min(test.counts) >= 2:
            found = test.assess(self._alpha / 2)[order - 1]
            sizes = np.abs(found.t).clip(max=T_CAP).reshape(shape)
            differs.flat[found.leaking] = True
        for column in np.flatnonzero(differs.any(axis=0)).tolist():
            rows = np.flatnonzero(differs[:, column])
            peak = rows[sizes[rows, column].argmax()]
            what = "Its value depends" if exact else "Its toggles depend"
            yield Finding.at(
                self._design.place_of(signals[column]),
                KINDS[channel],
                detail=f"{what} on the secret: first seen at cycle {cycles[rows[0]]:,}, and most "
                f"strongly at cycle {cycles[peak]:,}, in {taken:,} traces without noise.",
                cycle=int(cycles[peak]),
                max_t=float(sizes[peak, column]),
            )
