"""Implements `cpa`, correlation power analysis."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from statistics import NormalDist
from typing import Annotated

import numpy as np
from pydantic import Field

from leakbench.analysis.correlation import (
    MIN_ATTACK_TRACES,
    MOST_CELLS,
    Attack,
    CorrelationSums,
    Model,
    Part,
    attack_part,
    predict,
    widened,
)
from leakbench.analysis.grouping import Mask
from leakbench.analysis.moments import Counts, Floats
from leakbench.analysis.sequence import POWER, checkpoints
from leakbench.analysis.significance import sign_sum_limit
from leakbench.campaigns.studies import verdicts
from leakbench.campaigns.studies.calls import Array, Calls, CallSource, Key, Traces
from leakbench.campaigns.studies.models import file_of, load_model
from leakbench.campaigns.studies.settings import StudySettings
from leakbench.campaigns.studies.study import StudyCheck
from leakbench.errors import InputError
from leakbench.figures import Chart, Curve
from leakbench.metrics import CpaMetrics, Metrics
from leakbench.results import Channel, Outcome, Slot, counted
from leakbench.targets.cache import sha256
from leakbench.targets.toolchain.build import Platform
from leakbench.tomlfile import Name

MOST_GUESSES = 1 << 16
_PILOT_CALLS, _BLOCKS_AT_ONCE = 512, 3
_POINTS_OF_INTEREST = 2  # for each element
_WORKERS = 2


_Guess = Annotated[int, Field(gt=-(2**63), lt=2**63 - 1)]


class CpaSettings(StudySettings):
    model: Annotated[str, Field(min_length=1, max_length=4096)] | None = None
    secret: Name | None = None
    guesses: Annotated[list[_Guess], Field(min_length=2, max_length=2)] | None = None

    def resolved_paths(self, directory: Path) -> dict[str, str]:
        named = file_of(self.model, directory)
        return {"model": f"{named[0]}:{named[1]}"} if named else {}


class CpaStudy(StudyCheck[CpaSettings]):
    """Tries to recover a fixed secret by correlating traces with a leakage model."""

    name = "cpa"
    settings_type = CpaSettings
    metrics_type = CpaMetrics

    def is_portable(self, settings: CpaSettings, platform: Platform) -> bool:
        """Return whether a worker may run it. A user's model may need any file of this machine."""
        return platform.portable and ".py:" not in (settings.model or "")

    def slots(self, settings: CpaSettings) -> list[Slot]:
        return [Slot(channel) for channel in verdicts.channels_of(settings)]

    def study(self, call_source: CallSource, settings: CpaSettings) -> list[Outcome]:
        (calls,), model = call_source.calls("held"), load_model(settings.model)
        key = calls.key(settings.secret)
        low, high = settings.guesses or key.guesses or (0, -1)
        if not 1 < high - low + 1 <= MOST_GUESSES:
            raise InputError(
                f"give `guesses`, the lowest and highest value of an element of {key.name}, "
                f"for 2 to {MOST_GUESSES:,} values"
            )
        if key.truth is not None and (key.truth != key.truth[0]).any():
            raise InputError(
                f"`{key.name}` differs between the traces, and cpa needs one that is held"
            )
        calls.notes.metrics |= {"model": str(settings.model).rpartition("/")[2]}
        if named := file_of(settings.model):
            calls.notes.metrics["model_sha256"] = sha256(named[0].read_bytes())
        guesses, outcomes = np.arange(low, high + 1), []
        for channel in verdicts.channels_of(settings):
            if calls.count < MIN_ATTACK_TRACES:
                outcomes.append(verdicts.too_few(calls, Slot(channel), calls.count, {}))
                continue
            traces = calls.traces(by_visit=False)
            profile = (
                _profile(call_source, channel, model, settings) if call_source.can_acquire else None
            )
            attack = _attack(calls, traces, channel, key, model, guesses, profile, settings.alpha)
            tests = (
                max(len(guesses) * _POINTS_OF_INTEREST, traces.width)
                if profile
                else len(guesses) * traces.width
            )
            outcomes.append(
                _outcome(calls, traces, channel, key, attack, guesses, tests, settings.alpha)
            )
        return outcomes


@dataclass(frozen=True)
class _Profile:
    """Holds the points of interest of each element of the secret.

    `r` is the largest |correlation| at those points, and `fits` says whether it is significant.
    """

    points: Counts
    r: Floats
    fits: Mask


def _profile(
    call_source: CallSource, channel: Channel, model: Model, settings: CpaSettings
) -> _Profile:
    """Find the samples that fit the model best, in as many further calls with other keys.

    At other samples, a public input's own leakage makes a guess such as 0 or 1 win.
    """
    pilot = call_source.pilot("held", max(settings.traces, _PILOT_CALLS))
    key, traces = pilot.key(settings.secret), pilot.traces(by_visit=False)
    assert key.truth is not None
    if key.parts * traces.width > MOST_CELLS:
        raise InputError(
            f"{key.parts:,} elements by {traces.width:,} samples are past the limit of "
            f"{MOST_CELLS:,}: trace a part, with the manifest's `window`"
        )
    sums, blocks = CorrelationSums(key.parts, np.zeros(traces.width)), traces.blocks([channel])
    # Every element meets every sample, which is quicker for many traces at once.
    while some := [*islice(blocks, _BLOCKS_AT_ONCE)]:
        rows = np.concatenate([own for own, _ in some])
        known = {name: widened(values[rows]) for name, values in key.inputs.items()}
        truths = enumerate(key.truth[rows].T.astype(np.int64))
        predicted = np.stack([predict(model, known, at, truth, len(rows)) for at, truth in truths])
        sums.add(np.concatenate([block[channel] for _, block in some]), predicted.__getitem__)
    sizes = sums.r
    np.abs(sizes, out=sizes)
    points = np.stack([np.argsort(-row, kind="stable")[:_POINTS_OF_INTEREST] for row in sizes])
    limit = sign_sum_limit(settings.alpha / 2, sizes.size) / np.sqrt(pilot.count)
    return _Profile(points, sizes.max(axis=1), sizes.max(axis=1) > limit)


def _attack(
    calls: Calls,
    traces: Traces,
    channel: Channel,
    key: Key,
    model: Model,
    guesses: Counts,
    profile: _Profile | None,
    alpha: float,
) -> Attack:
    """Attack each element of the secret, at its points of interest or else at every sample."""
    stops = checkpoints(calls.count, MIN_ATTACK_TRACES)

    def attack(part: int, blocks: Iterable[Array], usual: float = 0) -> Part:
        truth = None if key.truth is None else int(key.truth[0, part])
        return attack_part(
            blocks, key.inputs, model, part, guesses, stops, truth, alpha / key.parts, usual
        )

    if not profile:
        all_samples = (
            (block[channel] for _, block in traces.blocks([channel])) for _ in range(key.parts)
        )
        return Attack(stops, [attack(part, blocks) for part, blocks in enumerate(all_samples)])
    own = np.concatenate(
        [block[channel][:, profile.points] for _, block in traces.blocks([channel])]
    )

    def at_its_points(part: int) -> Part:
        found = attack(part, [own[:, part]], profile.r[part])
        # Where not even the true value fits, a guess that stands out follows a public input.
        significant = found.significant and bool(profile.fits[part])
        return replace(
            found, sample=int(profile.points[part, found.sample]), significant=significant
        )

    with ThreadPoolExecutor(_WORKERS) as pool:
        return Attack(stops, [*pool.map(at_its_points, range(key.parts))])


def _rank_chart(attack: Attack, guesses: int) -> Chart:
    """Return a chart of the true value's rank against the number of traces."""
    ranks, x = np.array([part.ranks for part in attack.parts]), [*map(float, attack.traces)]
    curves = [
        Curve(name="worst element", x=x, y=ranks.max(axis=0).tolist()),
        Curve(name="median element", x=x, y=np.median(ranks, axis=0).tolist()),
        Curve(name="median by chance", x=x, y=[(guesses + 1) / 2] * len(x), limit=True),
    ]
    title = "Rank of the true value against the number of traces"
    return Chart(
        title=title, x_label="traces", y_label="rank", log_x=True, log_y=True, curves=curves
    )


def _outcome(
    calls: Calls,
    traces: Traces,
    channel: Channel,
    key: Key,
    attack: Attack,
    guesses: Counts,
    tests: int,
    alpha: float,
) -> Outcome:
    from scipy.special import bdtrc

    slot, amount = Slot(channel), verdicts.counted_calls(calls, calls.count, Slot(channel))
    elements = counted(key.parts, "element")
    significant_parts = sum(part.significant for part in attack.parts)
    metrics: Metrics = {"traces": calls.count, "parts": key.parts, "guesses": len(guesses)}
    metrics |= {
        "significant_parts": significant_parts,
        "max_r": max(abs(part.r) for part in attack.parts),
    }
    if key.truth is None:
        reason = (
            f"In {amount}, the best guess stands out for {significant_parts:,} of {elements}. "
            "The file has no key to score them by: `recovered` has them, to try."
        )
        return verdicts.inconclusive(calls, slot, reason, metrics, recovered=attack.secret)
    right = [part for part in attack.parts if part.ranks[-1] == 1]
    metrics |= {"recovered_parts": len(right), "traces_to_recovery": attack.traces_to_recovery}
    more = {"charts": [_rank_chart(attack, len(guesses))], "recovered": attack.secret}
    statement = f"correlation recovers {len(right):,} of the {elements} of {key.name}"
    # A guess that wins whatever the key is right as often as it fits the other elements.
    same = np.equal.outer(key.truth[0], attack.secret)
    chance_rate = (same.sum() - same.trace()) / max(same.size - key.parts, 1)
    unlikely = (
        bool(right)
        and bdtrc(len(right) - 1, key.parts, max(1 / len(guesses), chance_rate)) < alpha / 2
    )
    if unlikely or (len(right) == significant_parts == key.parts and chance_rate < 1):
        sizes = np.zeros(traces.width)
        np.maximum.at(sizes, [part.sample for part in right], [abs(part.r) for part in right])
        detail = f"What is handled here gives elements of {key.name} away."
        findings = verdicts.findings_at(traces, channel, np.flatnonzero(sizes), sizes, detail)
        enough = (
            f", and all from {attack.traces_to_recovery:,} traces on"
            if attack.traces_to_recovery
            else ""
        )
        return verdicts.leak(
            calls,
            slot,
            f"Leak in {amount}: {statement}{enough}.",
            metrics,
            findings=findings,
            **more,
        )
    if significant_parts:
        reason = (
            f"In {amount}, {statement}, which chance allows. Yet a guess stands out for "
            f"{significant_parts:,}: a public input may leak in those samples, or the model may be "
            "nearly right."
        )
        return verdicts.inconclusive(calls, slot, reason, metrics, **more)
    if key.truth.min() < guesses[0] or key.truth.max() > guesses[-1]:
        return verdicts.inconclusive(
            calls, slot, f"`guesses` leaves out values that {key.name} has.", metrics, **more
        )
    limit = sign_sum_limit(alpha / 2 / key.parts, tests) + NormalDist().inv_cdf(POWER)
    if any(part.flat for part in attack.parts):
        reason = (
            "For some element, the model predicts the same for every trace, "
            "or the traces do not vary: "
            "vary a public input."
        )
        return verdicts.inconclusive(calls, slot, reason, metrics)
    if (effect := float(limit / np.sqrt(calls.count))) >= 1:
        reason = f"In {amount}, {statement}. So few traces cannot rule a leak out: take more."
        return verdicts.inconclusive(calls, slot, reason, metrics, **more)
    summary = f"No leak found in {amount}, with this model: {statement}, which chance allows."
    caught = f"a correlation of {effect:.2g} with the model"
    return verdicts.no_leak_found(
        calls, slot, summary, metrics | {"detectable_effect": effect}, caught, **more
    )
