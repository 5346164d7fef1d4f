"""Implements `isochrony`, which asks what the time of a rejection sampler depends on.

Such a sampler's time varies with its randomness. It is isochronous if that time is independent of
its output and of its secret parameters. docs/isochrony.md describes the test.
"""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self, cast

import numpy as np

from leakbench.analysis.correlation import weight
from leakbench.analysis.grouping import Split, grouped_test
from leakbench.analysis.sequence import detectable_effect
from leakbench.analysis.significance import MIN_PER_CLASS
from leakbench.campaigns.studies.arguments import unshared
from leakbench.campaigns.studies.calls import FIRST_PILOT, Array
from leakbench.campaigns.tvla.assessment import Peak
from leakbench.ctcheck.check import Check, JobContext, counter_of
from leakbench.ctcheck.cycles import batches_of, estimate_of_timing
from leakbench.ctcheck.sensitivity import gap, would_catch
from leakbench.ctcheck.wording import listed
from leakbench.errors import InputError
from leakbench.estimates import Estimate
from leakbench.metrics import IsochronyMetrics, Metrics, capped_t
from leakbench.results import Finding, Outcome, Slot, counted
from leakbench.settings import SamplingSettings
from leakbench.simulator.emulator import Emulator
from leakbench.simulator.lockstep import MIN_LANES
from leakbench.simulator.simulators import simulator_of
from leakbench.targets.inputs import RETURN, Inputs, Numbers, cases_of
from leakbench.targets.manifests.arguments import Argument
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.toolchain.build import Build, Capability
from leakbench.tomlfile import Table
from leakbench.verdicts import unless_unread

DEFAULT_CALLS, MOST_CALLS = 100_000, 1_000_000
_PILOT_CALLS = 33
_REMEDY = (
    "Let every round take the same time, and be as likely to be accepted, whatever it returns and "
    "whatever the secret parameters are."
)
_SLOT = Slot(subject="cycles by output and parameters")


class IsochronySettings(SamplingSettings):
    @classmethod
    def taken_from(cls, table: Table) -> Self:
        """Take more calls by default than other checks do, since a rare output must show."""
        taken = super().taken_from(table)
        given = "traces" in table.model_fields_set
        return taken if given else taken.model_copy(update={"traces": DEFAULT_CALLS})


@dataclass(frozen=True)
class _Roles:
    """Sorts a sampler's arguments by whether its time may depend on them."""

    randomness: list[str]
    parameters: list[Argument]
    outputs: list[Argument | None]  # None stands for the return value

    @classmethod
    def of(cls, manifest: Manifest) -> "_Roles":
        secrets = [a for a in manifest.args if a.role == "secret"]
        sources = [a.name for a in secrets if a.randomness] + [r.name for r in manifest.rngs]
        if not sources and not any(a.role == "random" for a in manifest.args):
            sources = [a.name for a in secrets if a.count and not (a.range or a.inout)]
            if sources[1:]:
                raise InputError(
                    f"{_named(sources)} could each be the sampler's randomness, on which time may "
                    "depend: add randomness = true to the argument that is"
                )
        others = [a for a in manifest.args if not a.randomness and a.name not in sources]
        outputs: list[Argument | None] = [a for a in others if a.role == "output" or a.inout]
        return cls(
            sources,
            [a for a in others if a.role == "secret"],
            outputs or ([None] if manifest.returns else []),
        )


@dataclass(frozen=True)
class _Test:
    """Holds the test of the cycles against one statistic of an output or a parameter."""

    name: str
    is_output: bool
    statistic: str
    split: Split

    @property
    def peak(self) -> Peak:
        return Peak.of(self.split.assessment)

    @property
    def subject(self) -> str:
        if self.name == RETURN:
            return "the return value"
        return f"the {'output' if self.is_output else 'secret parameter'} `{self.name}`"


class Isochrony(Check[IsochronySettings]):
    name = "isochrony"
    needs = Capability.EMULATION
    settings_type = IsochronySettings
    metrics_type = IsochronyMetrics
    exclusive = compares_classes = True

    def slots(self, settings: IsochronySettings) -> list[Slot]:
        return [_SLOT]

    def narrowed(self, settings: IsochronySettings, outcome: Outcome) -> dict[str, object]:
        return {"traces": settings.traces}

    def estimate(self, build: Build, settings: IsochronySettings, context: JobContext) -> Estimate:
        series = 2 if _Roles.of(build.manifest).parameters else 1
        return estimate_of_timing(build, settings.seed, series * settings.traces, context)

    def run(self, build: Build, settings: IsochronySettings, context: JobContext) -> list[Outcome]:
        if settings.traces > MOST_CALLS:
            raise InputError(f"isochrony times at most {MOST_CALLS:,} calls: lower `traces`")
        manifest, roles = build.manifest, _Roles.of(build.manifest)
        varied = [a for a in roles.parameters if a.variation != "never"]
        held = [a.model_copy(update={"vary": "never"}) if a in varied else a for a in manifest.args]
        # An output is mostly its centre if that varies, so it is tested with held parameters too.
        manifests = [manifest, *([manifest.model_copy(update={"args": held})] if varied else [])]
        series = [
            Inputs(each, build.platform.pointer_size, settings.seed, cases_of(manifest)[0])
            for each in manifests
        ]
        emulator = cast(Emulator, simulator_of(build, series[0], context.platform_settings))
        metrics: Metrics = {"alpha": settings.alpha, "cross_checked": emulator.cross_check()}
        emulator.compare_engines(series[0].sample(MIN_LANES))
        taken, tests = counter_of(context.advance, len(series) * settings.traces), []
        with ThreadPoolExecutor(context.cores) as pool:
            for inputs in series:
                timer = _Timer(emulator, inputs, varied, roles.outputs)
                blocks = []
                for block in pool.map(timer.time, batches_of(np.arange(settings.traces), inputs)):
                    blocks.append(block)
                    taken(len(block[0]))
                tests += _tests(blocks, settings.alpha / len(series), settings.seed)
        metrics["calls"] = len(series) * settings.traces
        outcome = _outcome(tests, roles, manifest.function, metrics)
        return [unless_unread(outcome, emulator.unread_secrets())]


_Key = tuple[str, bool, str]  # the first three fields of a _Test
_Statistics = dict[_Key, Array]


class _Timer:
    """Times calls with fresh inputs, and takes the statistics of their parameters and outputs."""

    def __init__(
        self,
        emulator: Emulator,
        inputs: Inputs,
        parameters: list[Argument],
        outputs: list[Argument | None],
    ) -> None:
        self._emulator, self._inputs = emulator, inputs
        self._parameters, self._outputs = parameters, outputs
        _, pilot = self._call(np.arange(_PILOT_CALLS) + FIRST_PILOT)
        self._medians = {key: np.median(values, axis=0) for key, values in pilot.items()}

    def _call(self, numbers: Numbers) -> tuple[Numbers, dict[tuple[str, bool], Array]]:
        frames = before = self._inputs.frames(numbers, numbers)
        if self._parameters:  # the call may overwrite them
            before = self._emulator.prepared(self._inputs.frames(numbers, numbers))
        cycles, _ = self._emulator.time(frames)
        values = {(a.name, False): unshared(a, before) for a in self._parameters}
        values |= {(a.name if a else RETURN, True): unshared(a, frames) for a in self._outputs}
        return cycles, {key: each.reshape(len(numbers), -1) for key, each in values.items()}

    def time(self, numbers: Numbers) -> tuple[Numbers, _Statistics]:
        cycles, values = self._call(numbers)
        with np.errstate(all="ignore"):  # a float's sum may overflow, and then only ranks highest
            return cycles, {
                (*key, statistic): np.nan_to_num(found)
                for key, elements in values.items()
                for statistic, found in _statistics(elements, self._medians[key])
            }


def _statistics(elements: Array, medians: Array) -> Iterator[tuple[str, Array]]:
    """Yield numbers that describe each call's row of elements, with their names.

    The times of a batch's samples add up, so most of these are sums over the row.
    """
    values = elements.astype(np.float64)
    distances = np.abs(values - medians)
    yield "its value", values.sum(axis=1)
    yield "its distance from its median", distances.sum(axis=1)
    yield "whether it is zero", (elements == 0).sum(axis=1)
    yield "whether it equals its median", (distances == 0).sum(axis=1)
    yield "its sign", (elements < 0).sum(axis=1)
    if elements.shape[1] > 1:
        yield "its first element", values[:, 0]
        yield "its last element", values[:, -1]
        yield "its largest distance from its median", distances.max(axis=1)
    if elements.dtype.kind == "f":
        yield "its fractional part", (values % 1).sum(axis=1)
    bits = np.ascontiguousarray(elements).view(f"u{elements.itemsize}")
    yield "its Hamming weight", weight(bits).sum(axis=1)
    for bit in range(8 * elements.itemsize):
        ones = np.count_nonzero(bits & bits.dtype.type(1 << bit), axis=1)
        yield f"its bit {bit}", ones.astype(np.min_scalar_type(elements.shape[1]))


def _tests(blocks: list[tuple[Numbers, _Statistics]], alpha: float, seed: int) -> list[_Test]:
    """Test the cycles against each statistic that varies, and that no earlier one repeats."""
    cycles = np.concatenate([block[0] for block in blocks])
    distinct: dict[object, tuple[_Key, Array]] = {}
    for key in [*blocks[0][1]]:
        values = np.concatenate([block[1].pop(key) for block in blocks])
        if (values != values[0]).any():
            distinct.setdefault((key[:2], hashlib.sha256(values.data).digest()), (key, values))
    return [
        _Test(*key, split)
        for key, values in distinct.values()
        for split in grouped_test(cycles, values, alpha / len(distinct), seed)
    ]


def _named(names: list[str]) -> str:
    return listed([f"`{name}`" for name in names])


def _outcome(tests: list[_Test], roles: _Roles, function: str, metrics: Metrics) -> Outcome:
    made, slot = counted(metrics["calls"], "simulated call"), _SLOT._asdict()
    judged = [test for test in tests if test.split.traces >= MIN_PER_CLASS and test.peak.limit]
    leaking = sorted((test for test in tests if test.split.leaks), key=lambda test: test.peak.size)
    if leaking or judged:
        peak = max((test.peak for test in leaking or judged), key=lambda peak: peak.size)
        metrics = {**metrics, **capped_t(peak.size), "tests": len(tests)}
        metrics["threshold"] = peak.limit
    if leaking:
        strongest = {test.subject: test for test in leaking}.values()
        details = (
            f"Time depends on {test.subject}, most plainly on {test.statistic} "
            f"({test.peak if test.split.assessment.leaking.size else 'an exact test'})."
            for test in strongest
        )
        finding = Finding(
            kind="timing", function=function, detail=" ".join(details), remedy=_REMEDY
        )
        return Outcome(
            **slot,
            verdict="leak",
            summary=f"Time depends on {listed([t.subject for t in strongest])} ({made}).",
            findings=[finding],
            metrics=metrics,
        )
    wanted = [(a.name, False) for a in roles.parameters]
    wanted += [(a.name if a else RETURN, True) for a in roles.outputs]
    subjects = {(test.name, test.is_output): test.subject for test in judged}
    if missing := [name for name, is_output in wanted if (name, is_output) not in subjects]:
        reason = (
            f"In {made}, {_named(missing)} varied too little to be tested: raise `traces`, or let "
            "it vary."
        )
        return Outcome(**slot, verdict="inconclusive", reason=reason, metrics=metrics)
    if not judged:
        reason = "The function has no output and no secret parameter to test its time against."
        return Outcome(**slot, verdict="inconclusive", reason=reason, metrics=metrics)
    largest = max(judged, key=lambda test: test.split.traces)
    effect = detectable_effect(largest.split.assessment.threshold[0], [largest.split.traces] * 2)
    summary = f"No dependence of time on {listed([*subjects.values()])} found in {made} ({peak})."
    if roles.randomness:
        summary += f" Time may depend on {_named(roles.randomness)}, as the sampler's randomness."
    return Outcome(
        **slot,
        verdict="no-leak-found",
        summary=summary,
        detectable=would_catch(
            f"{gap(effect, 'the cycles')}, between two halves of the calls; a rare value needs more"
        ),
        metrics=metrics | {"detectable_effect": effect},
    )
