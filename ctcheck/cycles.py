"""Implements dudect in simulation: it tests whether a call's cycles depend on the secret.

The model has no noise. So if only the secret varies, two calls of unequal length are a leak. If
masks or other random inputs vary too, the two classes are compared as distributions.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from leakbench.analysis.significance import MIN_PER_CLASS, unequal_rates
from leakbench.analysis.ttest import TTest
from leakbench.ctcheck.check import Check, JobContext, counter_of
from leakbench.ctcheck.sensitivity import Sensitivity
from leakbench.ctcheck.wording import timing_finding
from leakbench.errors import InputError, KernelError
from leakbench.estimates import Estimate
from leakbench.figures import Histogram
from leakbench.metrics import DudectMetrics, Metrics, capped_t
from leakbench.results import Outcome, counted
from leakbench.settings import SamplingSettings
from leakbench.simulator.lockstep import BATCH_FRAME_BYTES, LANES, MIN_LANES
from leakbench.simulator.simulators import Simulator, seconds_of_call, simulator_of
from leakbench.targets.inputs import HELD, Inputs, Numbers, cases_of, describe_case
from leakbench.targets.toolchain.build import Build, Capability
from leakbench.verdicts import cut_short, unless_unread, worst

MAX_CALLS = 10**7
_CHUNK = LANES  # the fewest calls in a thread's batch, unless they exceed BATCH_FRAME_BYTES
_CDF_POINTS, _BARS = 100, 120
_OUTLIERS, _REPLAYS = 4, 256
_FIRST_REPLAY = 1 << 61  # a call's number that no test reaches


@dataclass(frozen=True)
class _Calls:
    """Holds the numbers, classes and cycle counts of timed calls."""

    numbers: Numbers
    is_random: Numbers  # each call's class: 0 for the fixed secret, 1 for a random one
    cycles: Numbers
    failure: KernelError | None = None  # the failure of a later call, which ended the timing

    def of(self, label: int) -> Numbers:
        """Return the cycles of the calls in one class."""
        return np.compress(self.is_random == label, self.cycles)

    @property
    def test(self) -> TTest:
        test = TTest(order=2)
        test.update((self.cycles - self.cycles.min())[:, None].astype(np.float64), self.is_random)
        return test

    @property
    def enough(self) -> bool:
        """Return whether each class has enough calls for a statistical test."""
        return min(len(self.of(0)), len(self.of(1))) >= MIN_PER_CLASS

    def classes_differ(self, alpha: float) -> bool:
        """Return whether the classes differ in mean, variance or cumulative distribution."""
        if not self.enough:
            return False
        if any(order.leaking.size for order in self.test.assess(alpha / 4)):
            return True
        times = np.unique(self.cycles)
        cuts = times[np.unique(np.linspace(0, len(times) - 1, _CDF_POINTS).astype(int))]
        classes = [np.sort(self.of(label)) for label in (0, 1)]
        under = np.stack([np.searchsorted(each, cuts, "right") for each in classes])
        sizes = np.broadcast_to([[len(each)] for each in classes], under.shape)
        return bool(unequal_rates(under, sizes, alpha / 2).size)

    def outliers(self) -> list[int]:
        """Return the numbers of the calls whose time is furthest from any of the fixed class."""
        fixed = np.unique(self.of(0))
        above = np.searchsorted(fixed, self.cycles).clip(max=len(fixed) - 1)
        gaps = np.minimum(*(np.abs(self.cycles - fixed[i]) for i in (above, (above - 1).clip(0))))
        furthest = np.argsort(-gaps, kind="stable")[: min(np.count_nonzero(gaps), _OUTLIERS)]
        return [int(number) for number in self.numbers[furthest]]

    def histogram(self) -> Histogram:
        start, span = int(self.cycles.min()), int(np.ptp(self.cycles))
        width = span // _BARS + 1
        fixed, random = (
            np.bincount((self.of(label) - start) // width, minlength=span // width + 1).tolist()
            for label in (0, 1)
        )
        return Histogram(start=start, width=width, fixed=fixed, random=random, beyond=0)


def batches_of(calls: Numbers, inputs: Inputs) -> list[Numbers]:
    """Split calls into the batches that a thread times at once."""
    size = max(1, min(max(_CHUNK, len(calls) // 256), BATCH_FRAME_BYTES // inputs.dtype.itemsize))
    return [calls[first : first + size] for first in range(0, len(calls), size)]


def estimate_of_timing(build: Build, seed: int, calls: int, context: JobContext) -> Estimate:
    """Return what it costs to time so many calls of a build."""
    inputs = Inputs(build.manifest, build.platform.pointer_size, seed, cases_of(build.manifest)[0])
    seconds = seconds_of_call(inputs, simulator_of(build, inputs, context.platform_settings).time)
    return Estimate.of_simulation(calls, seconds, context.cores)


def _time(
    emulator: Simulator,
    numbers: range,
    pool: ThreadPoolExecutor,
    taken: Callable[[int], None],
    reference_call: int | None = None,
) -> _Calls:
    """Time calls. Class 1 gets fresh secrets, or those of `reference_call` if it is given."""
    inputs, every = emulator.inputs, np.arange(numbers.start, numbers.stop, dtype=np.int64)
    reference_calls = inputs.reference_calls(every)
    if reference_call is not None:
        reference_calls[reference_calls != HELD] = reference_call

    def work(part: Numbers) -> Numbers:
        cycles, _ = emulator.time(inputs.frames(every[part], reference_calls[part]))
        taken(len(cycles))
        return cycles

    parts, failure = [], None
    try:
        for part in pool.map(work, batches_of(np.arange(len(every)), inputs)):
            parts.append(part)
    except KernelError as error:
        if not parts:
            raise
        failure = KernelError(str(error))
    cycles = np.concatenate(parts)
    made = slice(len(cycles))
    return _Calls(every[made], (reference_calls[made] != HELD).astype(np.int64), cycles, failure)


class SimulatedDudect(Check[SamplingSettings]):
    name = "dudect"
    needs = Capability.CYCLE_COUNTS
    settings_type = SamplingSettings
    metrics_type = DudectMetrics
    finds = ("timing",)
    by_default = compares_classes = fixed_against_random = True

    def estimate(self, build: Build, settings: SamplingSettings, context: JobContext) -> Estimate:
        calls = settings.traces * len(cases_of(build.manifest))
        return estimate_of_timing(build, settings.seed, calls, context)

    def sensitivity(self, outcome: Outcome, build: Build) -> Sensitivity:
        if build.manifest.only_secrets_vary:
            leak = "one cycle more or less with {} of the secrets"
            return Sensitivity.of_share(outcome.metrics["class_1"], leak)
        return Sensitivity.of_t_test(outcome.metrics, "the cycles")

    def run(self, build: Build, settings: SamplingSettings, context: JobContext) -> list[Outcome]:
        if settings.traces > MAX_CALLS:
            raise InputError(f"dudect times at most {MAX_CALLS:,} emulated calls: lower `traces`")
        manifest, cases = build.manifest, cases_of(build.manifest)
        taken = counter_of(context.advance, settings.traces * len(cases))
        outcomes: list[Outcome] = []
        unread = manifest.tested
        for case in cases:
            inputs = Inputs(manifest, build.platform.pointer_size, settings.seed, case)
            emulator = simulator_of(build, inputs, context.platform_settings)
            alpha = settings.alpha / len(cases)
            try:
                metrics: Metrics = {
                    "alpha": settings.alpha,
                    "unit": emulator.unit,
                    "fixed": describe_case(manifest, case),
                    "fixed_values": len(cases),
                    "cross_checked": emulator.cross_check(),
                }
                emulator.compare_engines(inputs.sample(MIN_LANES))
                unread = [name for name in emulator.unread_secrets() if name in unread]
                with ThreadPoolExecutor(context.cores) as pool:
                    calls = _time(emulator, range(settings.traces), pool, taken)
                    leaks = _leaks(emulator, calls, alpha, pool)
            except KernelError as failure:
                return cut_short([[each] for each in outcomes], failure)
            outcomes.append(
                _outcome(calls, leaks, build, metrics | _threshold_metric(calls, alpha))
            )
            if calls.failure:
                return cut_short([[each] for each in outcomes], calls.failure)
        return [unless_unread(worst(outcomes), unread)]


def _leaks(emulator: Simulator, calls: _Calls, alpha: float, pool: ThreadPoolExecutor) -> bool:
    """Return whether the cycles of these calls depend on the secret."""
    varies = bool(np.ptp(calls.cycles))
    if not varies or emulator.build.manifest.only_secrets_vary:
        return varies
    if calls.classes_differ(alpha / 2):
        return True
    # A time that is too rare for that test may come from a rare secret, so replay the secret of
    # each outlier with new random inputs.
    for i, outlier in enumerate(calls.outliers() if calls.enough else ()):
        numbers = range(_FIRST_REPLAY + i * _REPLAYS, _FIRST_REPLAY + (i + 1) * _REPLAYS)
        replay = _time(emulator, numbers, pool, lambda count: None, outlier)
        if replay.classes_differ(alpha / 2 / _OUTLIERS):
            return True
        if replay.failure:
            raise replay.failure
    return False


def _threshold_metric(calls: _Calls, alpha: float) -> Metrics:
    """Return the metric `threshold`: the largest |t| of the means that `classes_differ` allows."""
    limit = calls.test.assess(alpha / 8)[0].threshold[0] if calls.enough else np.inf
    return {"threshold": float(limit) if np.isfinite(limit) else None}


def _span(cycles: Numbers) -> str:
    """Return the range of some cycle counts, in words."""
    least, most = int(cycles.min()), int(cycles.max())
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"


def _outcome(calls: _Calls, leaks: bool, build: Build, metrics: Metrics) -> Outcome:
    fixed, random, unit = calls.of(0), calls.of(1), metrics["unit"]
    made = counted(len(calls.cycles), "simulated call")
    metrics = metrics | {
        "measurements": len(calls.cycles),
        "median": int(np.median(calls.cycles)),
        "class_0": len(fixed),
        "class_1": len(random),
    }
    if min(len(fixed), len(random)) >= 2:
        metrics = {**metrics, **capped_t(float(calls.test.t[0, 0]))}
        metrics["effect"] = float(fixed.mean() - random.mean())
    if leaks:
        times = f"calls take {_span(calls.cycles)} {unit}"
        if fixed.size and random.size:
            times = (
                f"a call takes {_span(fixed)} {unit} with the fixed one, "
                f"and {_span(random)} with random ones"
            )
        detail = "The modelled time of the whole call depends on the secret."
        return Outcome(
            verdict="leak",
            summary=f"Time depends on the secret: {times} ({made}).",
            findings=[timing_finding(build, detail)],
            metrics=metrics,
            histogram=calls.histogram(),
        )
    if not calls.enough:
        reason = f"No leak could stand out in {made}: raise `traces`."
        return Outcome(verdict="inconclusive", reason=reason, metrics=metrics)
    return Outcome(
        verdict="no-leak-found",
        summary=f"No leak found in {made} of {_span(calls.cycles)} {unit}.",
        metrics=metrics,
        histogram=calls.histogram() if np.ptp(calls.cycles) else None,
    )
