"""Implements `information`, an estimate of mutual information."""

import numpy as np

from leakbench.analysis.information import CONFIDENCE, mutual_information
from leakbench.analysis.moments import Counts
from leakbench.analysis.significance import MIN_PER_CLASS
from leakbench.campaigns.studies import verdicts
from leakbench.campaigns.studies.calls import Array, Calls, CallSource, values_of
from leakbench.campaigns.studies.grouped import count_finding
from leakbench.campaigns.studies.settings import GroupingSettings
from leakbench.campaigns.studies.study import StudyCheck
from leakbench.capture.recordings.recording import Recording
from leakbench.errors import InputError
from leakbench.figures import Group
from leakbench.metrics import InformationMetrics, Metrics
from leakbench.results import Outcome, Slot
from leakbench.subjects import CHANNELS, COUNTS, Secret

_MOST_GROUPS = 16


class InformationStudy(StudyCheck[GroupingSettings]):
    """Estimates how many bits of a value a call's time, path or addresses reveal."""

    name = "information"
    settings_type = GroupingSettings
    metrics_type = InformationMetrics

    def observed_by_default(self, recording: Recording) -> list[str]:
        return ["cycles", recording.channel]

    def slots(self, settings: GroupingSettings) -> list[Slot]:
        observed, secrets = _plan(settings)
        return [verdicts.slot_of(name, secret) for secret in secrets for name in observed]

    def study(self, call_source: CallSource, settings: GroupingSettings) -> list[Outcome]:
        (calls,), (observed, secrets) = call_source.calls("fresh"), _plan(settings)
        values, counts = values_of(calls, secrets), calls.observed(observed)
        return [
            _outcome(calls, name, secret, seen[kept], known[kept], settings.alpha)
            for secret, (known, kept) in zip(secrets, values, strict=True)
            for name, seen in zip(observed, counts, strict=True)
        ]


def _plan(settings: GroupingSettings) -> tuple[list[str], list[Secret]]:
    """Return the counts to observe and the values to estimate, with the defaults filled in."""
    if not (observed := [name for name in settings.observe or COUNTS if name not in CHANNELS]):
        raise InputError(
            "information needs one number for each call: `observe` cycles, "
            "path or addresses. For traces, use snr or template"
        )
    return observed, verdicts.secrets_of(settings, "magnitude")


def _groups(seen: Counts, values: Array) -> list[Group]:
    """Summarise the calls that have each of the commonest counts, in ascending order of count."""
    kinds, counts = np.unique(seen, return_counts=True)
    usual = values[seen == kinds[counts.argmax()]]
    beyond = (values < usual.min()) | (values > usual.max())
    members = {
        kind: seen == kind for kind in np.sort(kinds[np.argsort(-counts)[:_MOST_GROUPS]]).tolist()
    }
    return [
        Group(
            observed=kind,
            calls=own.sum(),
            lowest=values[own].min(),
            highest=values[own].max(),
            beyond=beyond[own].sum(),
        )
        for kind, own in members.items()
    ]


def _outcome(
    calls: Calls, name: str, secret: Secret, seen: Counts, values: Array, alpha: float
) -> Outcome:
    slot, sizes = verdicts.slot_of(name, secret), np.unique(values, return_counts=True)[1]
    if len(sizes) < 2:
        return verdicts.one_valued(calls, slot, secret)
    found = mutual_information(seen, values, alpha)
    has_size = name == "cycles" or name.startswith("runs")
    binned = found.binned_observed or found.binned_values
    amount = verdicts.counted_calls(calls, len(seen), slot)
    metrics: Metrics = {
        "calls": len(seen),
        "bits": found.bits,
        "bits_low": found.low,
        "bits_high": found.high,
    }
    metrics |= {"entropy": found.entropy, "distinct": len(np.unique(seen)), "lower_bound": binned}
    more = {"groups": _groups(seen, values) if has_size else []}
    interval = f"{CONFIDENCE:.0%} interval {found.low:.4f} to {found.high:.4f}"
    if binned:
        interval = "a lower bound: more calls would tell more values apart"
    if found.dependent:
        summary = (
            f"Leak in {amount}: observing {name} gives {found.bits:.4f} of the {found.entropy:.3g} "
            f"bits of {secret.text} ({interval})."
        )
        return verdicts.leak(
            calls, slot, summary, metrics, findings=[count_finding(calls, name, secret)], **more
        )
    if binned:
        reason = (
            f"Too many of {amount} are alone in their {name} and {secret.text}, so neighbours were "
            "joined, which can hide a leak. Take more, a smaller batch, or a part such as a bit."
        )
        return verdicts.inconclusive(calls, slot, reason, metrics)
    if found.low > 0:
        reason = (
            f"In {amount}, {name} seems to give {found.bits:.4f} bits ({interval}), "
            "which chance may explain: take more."
        )
        return verdicts.inconclusive(calls, slot, reason, metrics, **more)
    if len(seen) - sizes.max() < 4 * MIN_PER_CLASS:
        reason = f"Too few of {amount} differ in {secret.text} for a leak to stand out: take more."
        return verdicts.inconclusive(calls, slot, reason, metrics, **more)
    summary = (
        f"No dependence of {name} on {secret.text} found in {amount}: "
        f"{found.bits:.4f} bits ({interval})."
    )
    metrics["detectable_effect"] = found.detectable
    return verdicts.no_leak_found(
        calls, slot, summary, metrics, f"about {found.detectable:.2g} bits", **more
    )
