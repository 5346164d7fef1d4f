"""From the sums of a recording to a verdict for each order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leakbench.analysis.moments import Counts, Lengths, widen
from leakbench.analysis.significance import FEWEST, unequal_lengths
from leakbench.analysis.ttest import Assessment, TTest
from leakbench.campaigns.attribution import plot_of
from leakbench.campaigns.recordings.design import Design
from leakbench.campaigns.recordings.recording import Recording
from leakbench.campaigns.recordings.sums import Sums
from leakbench.campaigns.tvla import classic_failures
from leakbench.results import T_CAP, Finding, Kind, Metrics, Outcome, capped_t, counted

# Steady drift gives the classes up to 2√2 times the t that it gives the halves of one class.
_DRIFT_MARGIN = 4
# The channels that are the same in every trace of constant-time code.
_FLOW: dict[str, Kind] = {"control": "branch", "address": "address"}


@dataclass(frozen=True)
class _Peak:
    """The sample of an assessment that matters most: the largest |t|, of leaking ones if any."""

    sample: int
    size: float
    threshold: float

    @classmethod
    def of(cls, assessment: Assessment) -> "_Peak":
        sizes = np.where(np.isfinite(assessment.threshold), np.abs(assessment.t), 0)
        sample = assessment.peak
        return cls(sample, float(sizes[sample]), float(assessment.threshold[sample]))

    def __str__(self) -> str:
        size = f"{self.size:,.1f}" if np.isfinite(self.size) else "infinite"
        return f"largest |t| {size}, threshold {self.threshold:.1f}"


def _assess(test: TTest, alpha: float, width: int) -> list[Assessment]:
    """Assess `width` samples. Those that too few traces reach get an infinite threshold."""
    if min(test.counts) < 2:
        return [Assessment(np.zeros(width), np.full(width, np.inf))] * test.order
    return [
        Assessment(
            widen(each.t, width), np.append(each.threshold, [np.inf] * (width - len(each.t)))
        )
        for each in test.assess(alpha)
    ]


def _lengths(recording: Recording, design: Design, sums: Sums) -> Lengths:
    """A board's traces all have one length, and its calls need not."""
    if recording.cycles is None:
        return sums.lengths
    lengths = Lengths()
    lengths.add(recording.cycles[: sums.traces], design.labels[: sums.traces])
    return lengths


class Judge:
    """It uses the sums up, to make room for the statistics."""

    def __init__(
        self, recording: Recording, design: Design, sums: Sums, window: range, alpha: float
    ) -> None:
        self._recording, self._design, self._sums, self._window = recording, design, sums, window
        tests, width, self._lengths = sums.tests, len(window), _lengths(recording, design, sums)
        ragged = len(self._lengths.distinct) > 1
        self._counts = design.counts(sums.traces)
        kind = "simulated trace" if recording.simulated else "trace"
        self._traces = counted(sum(self._counts), kind)
        self._alpha, share = alpha, sums.growth.alpha
        self._length_leaks = ragged and unequal_lengths(self._lengths, share)

        first, second = tests.pop("first"), tests.pop("second")
        self._classic: Sequence[int | None] = [None] * first.order
        if min(*first.counts, *second.counts) >= 2:
            self._classic = classic_failures(first.t, second.t)
        self._whole = _assess(first.merge(second), share, width)
        del first, second
        self._balanced = _assess(tests.pop("balanced"), share, width) if "balanced" in tests else []
        drifts = [_assess(test, share, width) for test in tests.values()]
        # By order, the largest |t| within a class. Too few traces to tell count as any drift.
        self._drift = [
            max(
                float(np.abs(each.t).max()) if np.isfinite(each.threshold[0]) else np.inf
                for each in both
            )
            for both in zip(*drifts, strict=True)
        ]

    def outcome(self, order: int, given: Metrics) -> Outcome:
        whole = shown = self._whole[order - 1]
        leaking, among = whole.leaking, ""
        if self._balanced:
            balanced = self._balanced[order - 1]
            if balanced.leaking.size >= leaking.size:
                shown, among = balanced, f", on {min(self._counts):,} traces of each class"
            leaking = np.union1d(leaking, balanced.leaking)
        peak, metrics = _Peak.of(shown), given | self._metrics(order, leaking)
        metrics["plotted"] = "balanced" if among else "all"
        causes = ["the length of a trace depends on its class"] * self._length_leaks
        if leaking.size:
            causes.append(
                f"{len(leaking):,} of {counted(len(whole.t), 'sample')} differ ({peak}{among})"
            )
        shared = {
            "channel": self._recording.channel,
            "order": order,
            "metrics": metrics,
            "trace": plot_of(shown, lambda sample: None, self._window.start)
            if np.isfinite(peak.threshold)
            else None,
        }
        notes = "".join(f" {note}" for note in self._notes())
        doubt = self._drift_doubt(order, peak) if causes else self._blindness(shown)
        if doubt:
            return Outcome(verdict="inconclusive", reason=doubt + notes, **shared)
        if not causes:
            summary = f"No leak found in {self._traces} ({peak}{among}).{notes}"
            return Outcome(verdict="no-leak-found", summary=summary, **shared)
        summary = f"Leak in {self._traces}: {'; '.join(causes)}.{notes}"
        return Outcome(
            verdict="leak", summary=summary, findings=self._findings(leaking, peak), **shared
        )

    def _metrics(self, order: int, leaking: Counts) -> Metrics:
        peak, classic = _Peak.of(self._whole[order - 1]), self._classic[order - 1]
        metrics: Metrics = {
            "traces": sum(self._counts),
            "class_0": self._counts[0],
            "class_1": self._counts[1],
            "class_order": self._design.order,
            "samples": len(self._window),
            "shortest": min(self._sums.lengths.distinct, default=len(self._window)),
            "alpha": self._alpha,
            **capped_t(peak.size),
            "at_sample": self._window.start + peak.sample,
            "threshold": peak.threshold if np.isfinite(peak.threshold) else None,
            "leaking_samples": len(leaking),
            "classic_samples": classic,
            "classic_leak": None if classic is None else classic > 0,
        }
        if self._balanced:
            peak = _Peak.of(self._balanced[order - 1])
            metrics["balanced_max_t"] = min(peak.size, T_CAP)
            metrics["balanced_threshold"] = peak.threshold if np.isfinite(peak.threshold) else None
        if self._drift:
            metrics["drift_t"] = min(self._drift[order - 1], T_CAP)
        return metrics

    def _findings(self, leaking: Counts, peak: _Peak) -> list[Finding]:
        findings = []
        if leaking.size:
            first, last, top = (self._window.start + n for n in (*leaking[[0, -1]], peak.sample))
            span = f" from sample {first:,} to {last:,}, most" if last > first else ""
            findings.append(
                Finding(
                    kind=_FLOW.get(self._recording.channel, "power"),
                    detail=f"The classes differ{span} at sample {top:,}.",
                    samples=len(leaking),
                    max_t=min(peak.size, T_CAP),
                )
            )
        if self._length_leaks:
            findings.append(Finding(kind="timing", detail="The classes differ in length."))
        return findings

    def _drift_doubt(self, order: int, peak: _Peak) -> str | None:
        """Return why a difference between the classes may be no leak."""
        if not self._drift or self._length_leaks:
            return None
        drift = self._drift[order - 1]
        if peak.size > _DRIFT_MARGIN * drift:
            return None
        within = (
            f"early and late traces of one class reach |t| {drift:,.1f}"
            if np.isfinite(drift)
            else "it cannot be measured within a class"
        )
        return (
            f"The classes differ in {self._traces} ({peak}), but drift could explain that: "
            f"{within}. Record them in random order; if they were, and have been sorted since, "
            "give --interleaved."
        )

    def _blindness(self, shown: Assessment) -> str | None:
        """Return why finding nothing says nothing."""
        recording, lengths = self._recording, self._lengths
        if min(self._counts) < FEWEST or not np.isfinite(shown.threshold[0]):
            return (
                f"No leak could stand out in {self._traces}, of which {min(self._counts):,} are in "
                "the smaller class: record more."
            )
        if recording.doubt:
            return recording.doubt
        if self._sums.identical and (recording.channel == "power" or not recording.simulated):
            return f"All {self._traces} are the same, so no leak could stand out."
        if recording.channel in _FLOW and not self._sums.identical:
            return (
                f"The {self._traces} are not all the same, and t misses what is rare: `leakbench "
                "check` counts paths and addresses exactly."
            )
        if min(map(len, lengths.classes)) == 1 < len(lengths.distinct):
            return (
                f"Of {self._traces}, those of one class all have one length, and too few of the "
                "other class differ to tell a leak from chance."
            )
        return None

    def _notes(self) -> list[str]:
        recording, window, notes = self._recording, self._window, list(self._recording.notes)
        if len(window) < recording.samples.width:
            notes.append(f"Only samples {window[0]:,} to {window[-1]:,} were tested.")
        if self._balanced:
            notes.append("The classes are unbalanced: {:,} and {:,} traces.".format(*self._counts))
        if self._drift:
            notes.append(
                "The classes are not interleaved, so any change in the set-up between them looks "
                "like a leak."
            )
        if self._design.order == "alternating":
            notes.append("The classes take turns, so anything else that does looks like a leak.")
        return notes
