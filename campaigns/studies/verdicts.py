"""Builds the outcomes and findings of the studies, and applies their default settings."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from leakbench.analysis.grouping import Mask, grouped_test
from leakbench.analysis.moments import Counts, Floats
from leakbench.analysis.ttest import Assessment
from leakbench.campaigns.studies.calls import OUTPUT, Array, Calls, Site, Traces
from leakbench.campaigns.studies.settings import GroupingSettings, StudySettings
from leakbench.campaigns.tvla.attribution import KINDS, plot_of
from leakbench.ctcheck.sensitivity import would_catch
from leakbench.errors import InputError
from leakbench.figures import TracePlot
from leakbench.metrics import T_CAP, Metrics
from leakbench.results import Channel, Finding, Kind, Location, Outcome, Slot, counted
from leakbench.subjects import CHANNELS, Secret
from leakbench.targets.toolchain.places import blamed
from leakbench.verdicts import in_doubt


def secrets_of(settings: GroupingSettings, *parts: str) -> list[Secret]:
    """Return the values that `by` names, or by default these `parts` of the first output."""
    return [Secret.of(text) for text in settings.by or [f"{OUTPUT}:{part}" for part in parts]]


def as_channels(observed: Sequence[str]) -> list[Channel]:
    """Return those items of `observed` that are channels."""
    return [channel for name in observed for channel in CHANNELS if channel == name]


def channels_of(settings: StudySettings, every: bool = False) -> list[Channel]:
    """Return the channels that `observe` names.

    Without `observe`, return power alone, or all of `channels` if `every` is true or power is not
    among them.
    """
    if not settings.observe:
        return settings.channels if every or "power" not in settings.channels else ["power"]
    if not (channels := as_channels(settings.observe)):
        raise InputError(f"`observe` must name a channel for this check: {', '.join(CHANNELS)}")
    return channels


def slot_of(observed: str, secret: Secret) -> Slot:
    """Return the identity of the result for one observed thing against one value."""
    return Slot(next(iter(as_channels([observed])), None), None, f"{observed} by {secret.text}")


def slots_by_value(settings: GroupingSettings) -> list[Slot]:
    """Return a slot for each channel against each value, which is by default the first output."""
    return [
        slot_of(c, secret)
        for secret in secrets_of(settings, "value")
        for c in channels_of(settings)
    ]


def counted_calls(calls: Calls, count: int, slot: Slot) -> str:
    """Return a count with its noun, such as "2,000 simulated traces"."""
    what = "trace" if slot.channel else "call"
    return counted(count, f"simulated {what}" if calls.simulated else what)


def count_metric(slot: Slot, count: int) -> Metrics:
    return {"traces": count} if slot.channel else {"calls": count}


def leak(calls: Calls, slot: Slot, summary: str, metrics: Metrics, **more: Any) -> Outcome:
    """Return a `leak` outcome, or an `inconclusive` one if drift could explain the difference."""
    if doubt := calls.notes.confounded:
        reason = f"{summary.replace('Leak', 'A difference', 1)} {doubt}"
        return inconclusive(calls, slot, reason, metrics, charts=more.get("charts", []))
    return _outcome(
        calls, slot, metrics, verdict="leak", summary=summary + calls.notes.summary_suffix, **more
    )


def no_leak_found(
    calls: Calls, slot: Slot, summary: str, metrics: Metrics, caught: str, **more: Any
) -> Outcome:
    """Return a `no-leak-found` outcome, or an `inconclusive` one if no leak could have shown.

    `caught` describes the smallest leak that the test would have detected.
    """
    more |= {"summary": summary + calls.notes.summary_suffix, "detectable": would_catch(caught)}
    outcome = _outcome(calls, slot, metrics, verdict="no-leak-found", **more)
    return in_doubt(outcome, calls.notes.undetectable) if calls.notes.undetectable else outcome


def inconclusive(calls: Calls, slot: Slot, reason: str, metrics: Metrics, **more: Any) -> Outcome:
    return _outcome(
        calls,
        slot,
        metrics,
        verdict="inconclusive",
        reason=reason + calls.notes.summary_suffix,
        **more,
    )


def too_few(calls: Calls, slot: Slot, count: int, metrics: Metrics) -> Outcome:
    reason = f"No leak could stand out in {counted_calls(calls, count, slot)}: take more."
    return inconclusive(calls, slot, reason, metrics)


def one_valued(calls: Calls, slot: Slot, secret: Secret) -> Outcome:
    """Return the `inconclusive` outcome for a value that is the same in every call."""
    reason = (
        f"{secret.text} is the same in all of {counted_calls(calls, calls.count, slot)}, so "
        "there is nothing to compare: take more, or choose another `by`."
    )
    return inconclusive(calls, slot, reason, count_metric(slot, calls.count))


def _outcome(calls: Calls, slot: Slot, metrics: Metrics, **more: Any) -> Outcome:
    return Outcome(**slot._asdict(), metrics=metrics | calls.notes.metrics, **more)


def finding_at(site: Site | None, kind: Kind, detail: str, **more: Any) -> Finding:
    if not site:
        return Finding(kind=kind, detail=detail, **more)
    place = blamed(site.stack)
    return Finding.at(place, kind, detail=detail, stack=site.stack, address=site.address, **more)


def findings_at(
    traces: Traces,
    channel: Channel,
    samples: Counts,
    sizes: Floats,
    detail: str,
    is_t: bool = False,
) -> list[Finding]:
    """Return a finding for each line of these samples, those with the largest `sizes` first."""
    lines: dict[Location | None, list[int]] = defaultdict(list)
    for sample in samples[np.argsort(-sizes[samples], kind="stable")].tolist():
        site = traces.site(sample)
        lines[blamed(site.stack) if site else None].append(sample)
    return [
        finding_at(
            traces.site(own[0]),
            KINDS[channel],
            detail if place else f"{detail} It is strongest at sample {traces.start + own[0]:,}.",
            samples=len(own),
            max_t=min(float(sizes[own[0]]), T_CAP) if is_t else None,
        )
        for place, own in lines.items()
    ]


def t_plot(traces: Traces, assessment: Assessment) -> TracePlot:
    """Return the plot of t against the samples, with their source lines."""

    def place_at(sample: int) -> Location | None:
        site = traces.site(sample)
        return blamed(site.stack) if site else None

    return plot_of(assessment, place_at, traces.start)


def by_rarity(hashes: Array) -> Array:
    """Replace each hash by its rank in frequency, since hashes have no meaningful order."""
    _, kinds, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return np.argsort(np.argsort(-counts, kind="stable"))[kinds]


def call_feature_leaks(
    traces: Traces, channel: Channel, read: Mask, values: Array, alpha: float
) -> list[Finding]:
    """Return a finding for each of length, path and addresses that depends on `values`.

    Aligned columns cannot show these. `read` is a mask of the calls whose traces were read.
    """
    features = traces.call_features(channel)
    kinds: dict[str, Kind] = {"length": "timing", "path": "branch"}
    return [
        Finding(kind=kinds.get(name, "address"), detail=f"The calls differ in their {name}.")
        for name, counts in features.items()
        if np.ptp(counts[read]) and len(np.unique(values)) > 1
        for seen in [counts[read] if name == "length" else by_rarity(counts[read])]
        if any(split.leaks for split in grouped_test(seen, values, alpha / len(features)))
    ]


def format_ratio(size: float) -> str:
    """Format a ratio for a summary."""
    return "infinite" if size >= T_CAP else f"{size:,.1f}" if size >= 1 else f"{size:.2g}"
