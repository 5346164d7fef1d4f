"""Implements `bivariate`, a second-order t-test on the centred products of pairs of samples."""

from typing import Annotated

import numpy as np
from pydantic import Field

from leakbench.analysis.bivariate import MOST_PAIRS, BivariateTest
from leakbench.analysis.correlation import CorrelationSums, weight
from leakbench.analysis.moments import Floats
from leakbench.analysis.sequence import detectable_effect
from leakbench.analysis.significance import MIN_PER_CLASS
from leakbench.campaigns.studies import verdicts
from leakbench.campaigns.studies.calls import Calls, CallSource, Traces
from leakbench.campaigns.studies.settings import StudySettings
from leakbench.campaigns.studies.study import StudyCheck
from leakbench.campaigns.tvla.assessment import Peak
from leakbench.ctcheck.sensitivity import gap
from leakbench.errors import InputError
from leakbench.figures import Chart, HeatMap
from leakbench.metrics import T_CAP, BivariateMetrics, Metrics, capped_t
from leakbench.results import Channel, Finding, Outcome, Slot, counted
from leakbench.subjects import Span, span_of
from leakbench.targets.toolchain.places import blamed
from leakbench.verdicts import worst

_PILOT_CALLS, _WINDOW_SAMPLES = 512, 128
_ALL_PAIRS_WIDTH = 1024  # samples: a trace this short is both windows
_HEAT_MAP_CELLS = 128  # along each axis
_MOST_FINDINGS, _PAIRS_SEARCHED = 16, 4096


class BivariateSettings(StudySettings):
    windows: Annotated[list[Span], Field(min_length=2, max_length=2)] | None = None


class BivariateStudy(StudyCheck[BivariateSettings]):
    """Tests whether the fixed and the random class differ in two samples taken together."""

    name = "bivariate"
    settings_type = BivariateSettings
    metrics_type = BivariateMetrics
    fixed_against_random = True

    def slots(self, settings: BivariateSettings) -> list[Slot]:
        return [Slot(channel, 2) for channel in verdicts.channels_of(settings)]

    def study(self, call_source: CallSource, settings: BivariateSettings) -> list[Outcome]:
        cases, channels = call_source.calls("classes"), verdicts.channels_of(settings)
        by_case = []
        for calls in cases:
            (labels, balanced), traces = calls.classes(), calls.traces(by_visit=True)
            windows = _windows(call_source, traces, settings)
            first, second = (slice(window.start, window.stop) for window in windows)
            tests = {channel: BivariateTest() for channel in channels}
            for rows, block in traces.blocks(channels, balanced):
                for channel, test in tests.items():
                    test.update(block[channel][:, first], block[channel][:, second], labels[rows])
            alpha = settings.alpha / len(cases)
            by_case.append(
                [_outcome(calls, traces, c, test, windows, alpha) for c, test in tests.items()]
            )
        return [worst(each) for each in zip(*by_case, strict=True)]


def _windows(call_source: CallSource, traces: Traces, settings: BivariateSettings) -> list[range]:
    """Return the two ranges of samples to pair: those given, all, or those around two shares."""
    available = range(traces.start, traces.start + traces.width)
    if settings.windows:
        spans = [span_of(text) for text in settings.windows]
        if any(span.start < available.start or span.stop > available.stop for span in spans):
            raise InputError(
                f"`windows` must lie within the samples {available.start}:{available.stop}"
            )
        if (pairs := len(spans[0]) * len(spans[1])) > MOST_PAIRS:
            raise InputError(f"`windows` make {pairs:,} pairs, and the limit is {MOST_PAIRS:,}")
        return [range(span.start - available.start, span.stop - available.start) for span in spans]
    if traces.width <= _ALL_PAIRS_WIDTH:
        return [range(traces.width)] * 2
    pilot = call_source.pilot("classes", _PILOT_CALLS) if call_source.can_acquire else None
    if not pilot or len(shares := pilot.shares()) < 2:
        raise InputError(
            f"the traces have {traces.width:,} samples, too many for every pair: choose two "
            "`windows`, such as 0:500,2000:2500"
        )
    # Where the first two shares of one element show most, in calls that the test does not use.
    weights, own = weight(np.stack(shares[:2])).astype(np.float64), pilot.traces(by_visit=True)
    sums = CorrelationSums(2, np.zeros(own.width))
    for rows, block in own.blocks(["data"]):
        sums.add(block["data"], weights[:, rows].__getitem__)
    peaks = np.abs(sums.r[:, : traces.width]).argmax(axis=1) - _WINDOW_SAMPLES // 2
    return [
        range(at, at + _WINDOW_SAMPLES)
        for at in peaks.clip(0, traces.width - _WINDOW_SAMPLES).tolist()
    ]


def _outcome(
    calls: Calls,
    traces: Traces,
    channel: Channel,
    test: BivariateTest,
    windows: list[range],
    alpha: float,
) -> Outcome:
    slot, total = Slot(channel, 2), sum(test.counts)
    named = [f"{traces.start + w.start}:{traces.start + w.stop}" for w in windows]
    metrics: Metrics = {"traces": total, "windows": ",".join(named)}
    found = test.assess(alpha) if min(test.counts) >= 2 else None
    if not found or not (
        found.leaking.size
        or (min(test.counts) >= MIN_PER_CLASS and np.isfinite(found.threshold[0]))
    ):
        return verdicts.too_few(calls, slot, total, metrics)
    peak, limit = Peak.of(found), float(found.threshold[0])
    t = found.t.reshape(len(windows[0]), -1).clip(-T_CAP, T_CAP)
    metrics = {**metrics, **capped_t(peak.size)}
    metrics["threshold"] = peak.limit
    top = [
        traces.start + w[at] for w, at in zip(windows, divmod(found.peak, t.shape[1]), strict=True)
    ]
    metrics |= {
        "at_sample": top[0],
        "with_sample": top[1],
        "pairs": t.size,
        "leaking_pairs": len(found.leaking),
    }
    charts = [_heat_map(t, windows, traces.start, limit)]
    amount = verdicts.counted_calls(calls, total, slot)
    among = f"{counted(t.size, 'pair')} from the samples {named[0]} and {named[1]}"
    if found.leaking.size:
        summary = f"Leak in {amount}: {len(found.leaking):,} of {among} differ ({peak})."
        findings = _findings(traces, t, windows, limit)
        summary += _both_lines(findings[0])
        return verdicts.leak(calls, slot, summary, metrics, findings=findings, charts=charts)
    metrics["detectable_effect"] = effect = detectable_effect(limit, test.counts)
    summary = f"No leak found in {amount}, in {among} ({peak}). Other pairs were not tested."
    return verdicts.no_leak_found(
        calls, slot, summary, metrics, gap(effect, "a pair's product"), charts=charts
    )


def _both_lines(finding: Finding) -> str:
    """Return a sentence that names the source lines of both samples of a finding."""
    if not finding.partner:
        return ""
    first, second = blamed(finding.stack), blamed(finding.partner.stack)
    if first != second:
        return f" The strongest is of {first} with {second}."
    # Shares often go through the same code, one after the other.
    pairs = zip(finding.stack, finding.partner.stack, strict=False)
    calls = next((f", reached from {a} and from {b}" for a, b in pairs if a != b), "")
    return f" The strongest is of two runs of {first}{calls}."


def _heat_map(t: Floats, windows: list[range], start: int, limit: float) -> Chart:
    """Return a chart of |t| over the two windows, with the largest of its pairs in each cell."""
    edges = [np.arange(0, len(window), -(-len(window) // _HEAT_MAP_CELLS)) for window in windows]
    cells = np.maximum.reduceat(np.maximum.reduceat(np.abs(t), edges[0]), edges[1], axis=1)
    y, x = ((start + w.start + at).tolist() for w, at in zip(windows, edges, strict=True))
    heat = HeatMap(x=x, y=y, z=cells.round(1).tolist(), label="|t|", threshold=limit)
    return Chart(
        title="|t| of each pair of samples",
        x_label="second sample",
        y_label="first sample",
        heat=heat,
    )


def _findings(traces: Traces, t: Floats, windows: list[range], limit: float) -> list[Finding]:
    """Return a finding for each pair of source lines that leaks, the strongest first."""
    sizes = np.abs(t).ravel()
    findings: dict[object, Finding] = {}
    for pair in np.argsort(-sizes, kind="stable")[
        : min(_PAIRS_SEARCHED, (sizes > limit).sum())
    ].tolist():
        samples = [w[at] for w, at in zip(windows, divmod(pair, t.shape[1]), strict=True)]
        first, second = map(traces.site, samples)
        lines = frozenset(site and blamed(site.stack) for site in (first, second))
        if lines not in findings and len(findings) < _MOST_FINDINGS:
            a, b = (traces.start + sample for sample in samples)
            detail = f"Samples {a:,} and {b:,} together depend on the secret."
            partner = verdicts.finding_at(second, "power", detail) if second else None
            findings[lines] = verdicts.finding_at(
                first, "power", detail, partner=partner, max_t=float(sizes[pair])
            )
    return [*findings.values()]
