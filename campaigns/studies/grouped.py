"""Implements `grouped`, a t-test between groups of calls that a value separates."""

import numpy as np

from leakbench.analysis.grouping import GroupedTest, Mask, Split, grouped_test
from leakbench.analysis.sequence import detectable_effect
from leakbench.analysis.significance import MIN_PER_CLASS
from leakbench.campaigns.studies import verdicts
from leakbench.campaigns.studies.calls import Array, Calls, CallSource, Traces, values_of
from leakbench.campaigns.studies.settings import GroupingSettings
from leakbench.campaigns.studies.study import StudyCheck
from leakbench.campaigns.tvla.assessment import Peak
from leakbench.capture.recordings.recording import Recording
from leakbench.ctcheck.sensitivity import gap
from leakbench.metrics import GroupedMetrics, capped_t
from leakbench.results import Channel, Finding, Kind, Outcome, Slot
from leakbench.subjects import CHANNELS, Secret


class GroupedStudy(StudyCheck[GroupingSettings]):
    """Tests whether counts or traces depend on the output, or on a part of an argument."""

    name = "grouped"
    settings_type = GroupingSettings
    metrics_type = GroupedMetrics

    def observed_by_default(self, recording: Recording) -> list[str]:
        return [recording.channel] if recording.cycles is None else ["cycles", recording.channel]

    def slots(self, settings: GroupingSettings) -> list[Slot]:
        observed, secrets = _plan(settings)
        return [verdicts.slot_of(name, secret) for name in observed for secret in secrets]

    def study(self, call_source: CallSource, settings: GroupingSettings) -> list[Outcome]:
        (calls,), (observed, secrets) = call_source.calls("fresh"), _plan(settings)
        outcomes = {
            verdicts.slot_of(n, s): verdicts.one_valued(calls, verdicts.slot_of(n, s), s)
            for n in observed
            for s in secrets
        }
        varied = {
            secret: (values, kept)
            for secret, (values, kept) in zip(secrets, values_of(calls, secrets), strict=True)
            if len(np.unique(values[kept])) > 1
        }
        counted = [name for name in observed if name not in CHANNELS]
        for name, counts in zip(counted, calls.observed(counted) if counted else [], strict=True):
            ordered = (
                counts
                if name == "cycles" or name.startswith("runs")
                else verdicts.by_rarity(counts)
            )
            for secret, (values, kept) in varied.items():
                splits = grouped_test(ordered[kept], values[kept], settings.alpha, settings.seed)
                slot = verdicts.slot_of(name, secret)
                outcomes[slot] = _outcome(calls, slot, secret, splits, int(kept.sum()), None, [])
        if varied and (channels := verdicts.as_channels(observed)):
            outcomes |= _on_traces(calls, channels, varied, settings)
        return [*outcomes.values()]


def _plan(settings: GroupingSettings) -> tuple[list[str], list[Secret]]:
    """Return what to observe and the values to group by, with the defaults filled in."""
    observed = settings.observe or ["cycles", *settings.channels]
    return observed, verdicts.secrets_of(settings, "zero", "sign", "magnitude")


def _on_traces(
    calls: Calls,
    channels: list[Channel],
    varied: dict[Secret, tuple[Array, Mask]],
    settings: GroupingSettings,
) -> dict[Slot, Outcome]:
    traces, wanted = calls.traces(by_visit=True), np.zeros(calls.count, np.bool_)
    tests, places = {}, {}
    for secret, (values, kept) in varied.items():
        tests[secret] = {c: GroupedTest(values[kept], settings.seed) for c in channels}
        places[secret] = np.where(kept, kept.cumsum() - 1, -1)
        wanted[kept] |= tests[secret][channels[0]].wanted
    for rows, block in traces.blocks(channels, wanted):
        for secret, own in tests.items():
            at = places[secret][rows]
            for channel, test in own.items():
                test.update(block[channel][at >= 0], at[at >= 0])
    outcomes = {}
    for secret, own in tests.items():
        for channel, test in own.items():
            slot, used = verdicts.slot_of(channel, secret), int(test.wanted.sum())
            (values, kept), alpha = varied[secret], settings.alpha / 2
            read = kept.copy()
            read[kept] = test.wanted
            others = verdicts.call_feature_leaks(traces, channel, read, values[read], alpha)
            outcomes[slot] = _outcome(calls, slot, secret, test.assess(alpha), used, traces, others)
    return outcomes


def _sides(secret: Secret, cut: float) -> str:
    """Return words for the two groups into which a cut divides the values."""
    named = {"zero": "zeros and other values", "sign": "positive and negative values"}
    return named.get(secret.part, f"values up to {cut:,g} and those above")


def _outcome(
    calls: Calls,
    slot: Slot,
    secret: Secret,
    splits: list[Split],
    used: int,
    traces: Traces | None,
    others: list[Finding],
) -> Outcome:
    judged = [
        s for s in splits if s.traces >= MIN_PER_CLASS and np.isfinite(s.assessment.threshold[0])
    ]
    amount = verdicts.counted_calls(calls, used, slot)
    observed = str(slot.subject).partition(" by ")[0]
    metrics = verdicts.count_metric(slot, used)
    leaking = [split for split in splits if split.leaks]
    if others and not any(split.assessment.leaking.size for split in leaking):
        summary = f"Leak in {amount}, by {secret.text}. {others[0].detail}"
        return verdicts.leak(calls, slot, summary, metrics, findings=others)
    if not (candidates := leaking or judged):
        reason = (
            f"Of {verdicts.counted_calls(calls, calls.count, slot)}, only "
            f"{max(s.traces for s in splits):,} are in the smaller group of {secret.text}, and no "
            "leak could stand out: take more."
        )
        return verdicts.inconclusive(calls, slot, reason, metrics)
    split = max(candidates, key=lambda s: abs(s.assessment.t[s.assessment.peak]))
    found, peak = split.assessment, Peak.of(split.assessment)
    metrics = {**metrics, **capped_t(peak.size)}
    metrics["threshold"] = peak.limit
    metrics |= {"cut": split.cut, "each_group": split.traces}
    more = {"trace": verdicts.t_plot(traces, found)} if traces else {}
    if not split.leaks:
        best = min(judged, key=lambda split: split.traces)
        effect = detectable_effect(best.assessment.threshold[0], [best.traces] * 2)
        summary = f"No dependence of {observed} on {secret.text} found in {amount} ({peak})."
        caught = gap(effect, "a sample that every trace has" if traces else f"the {observed}")
        if small := [f"{s.cut:,g}" for s in splits if s.traces < best.traces]:
            caught += f", but not at the cuts with under {MIN_PER_CLASS} calls on a side "
            caught += f"({', '.join(small)})"
            summary += f" Too few values lie past {' and '.join(small)} to test those cuts."
        return verdicts.no_leak_found(
            calls, slot, summary, metrics | {"detectable_effect": effect}, caught, **more
        )
    how = str(peak) if found.leaking.size else "by Fisher's exact test"
    if traces and slot.channel:
        metrics |= {"leaking_samples": len(found.leaking), "at_sample": traces.start + found.peak}
        detail = f"Whether this runs, or what it handles, depends on {secret.text}."
        sizes = np.zeros(traces.width)
        for each in (split.assessment for split in leaking):
            np.maximum.at(sizes, each.leaking, np.abs(each.t[each.leaking]))
        findings = verdicts.findings_at(
            traces, slot.channel, np.flatnonzero(sizes), sizes, detail, True
        )
    else:
        findings = [count_finding(calls, observed, secret)]
    summary = (
        f"Leak in {amount}: by {secret.text}, {_sides(secret, split.cut)} differ in {observed} "
        f"({how})."
    )
    return verdicts.leak(calls, slot, summary, metrics, findings=findings, **more)


def count_finding(calls: Calls, observed: str, secret: Secret) -> Finding:
    """Return the finding that a count, such as the cycles, depends on a value."""
    kind: Kind = (
        "timing"
        if observed == "cycles"
        else "address"
        if observed.startswith("address")
        else "branch"
    )
    detail = f"What is observed ({observed}) depends on {secret.text}."
    return verdicts.finding_at(calls.site_of(observed) if "@" in observed else None, kind, detail)
