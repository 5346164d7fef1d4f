"""Implements dudect on the host: it times the build on fixed and on fresh secrets.

The measurement and the t-tests are in targets/src/include/dudect.h.
"""

from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from leakbench.analysis.sequence import POWER
from leakbench.ctcheck.check import Check, JobContext
from leakbench.ctcheck.sensitivity import Sensitivity
from leakbench.ctcheck.wording import timing_finding
from leakbench.errors import InputError, KernelError
from leakbench.estimates import Estimate
from leakbench.figures import Histogram
from leakbench.metrics import DudectMetrics, Metrics, capped_t
from leakbench.results import Outcome, Verdict
from leakbench.settings import StatisticalSettings
from leakbench.targets.host.program import Events, HostProgram
from leakbench.targets.inputs import Inputs, cases_of, describe_case
from leakbench.targets.toolchain.build import Build, Capability, Platform
from leakbench.targets.toolchain.recipe import with_dudect_header
from leakbench.verdicts import cut_short, unless_unread, worst

_TESTS = 102  # all times, 100 crops, and the second order
# A suspicious t extends the run this many times; as in targets/src/harness/host_time.c.
_EXTENSION = 8
_BARS = 120


@dataclass(frozen=True)
class Timing:
    """Holds the times and the t-test's result that the harness measured.

    `bins` has a row for each time: the time, and its counts in the fixed and the random class. It
    is empty with a dudect.h other than ours, which keeps no times. `kept` is the share of the times
    that the test's crop kept, and `enough` the count that a verdict needs of each class.
    """

    t: float
    order: int
    kept: float
    effect: float
    error: float
    unit: str
    threshold: float
    enough: int
    counts: list[int]
    bins: NDArray[np.int64]

    @classmethod
    def of(cls, events: Events) -> "Timing":
        t, order, kept, effect, error, unit = events["result"][0]
        threshold, enough = events["rules"][0]
        bins = np.array(events["bin"], np.int64).reshape(-1, 3)
        numbers = float(t), int(order), float(kept), float(effect), float(error)
        return cls(
            *numbers, unit, float(threshold), int(enough), [*map(int, events["counts"][0])], bins
        )

    @property
    def difference(self) -> str:
        """Return the difference between the classes, in words."""
        size, slower = f"{abs(self.effect):,.2f}", self.effect > 0
        how = f"takes {size} ± {self.error:,.2f} {self.unit} {'longer' if slower else 'less'}"
        if self.order == 2:
            how = f"varies by {size} {self.unit} {'more' if slower else 'less'}"
        among = f", among the fastest {self.kept:.1%}" if self.kept < 1 else ""
        return f"a call with the fixed one {how} than with a random one{among}"

    def quantile(self, share: float) -> int:
        total = self.bins[:, 1:].sum(axis=1).cumsum()
        return int(self.bins[np.searchsorted(total, share * total[-1]), 0])

    @property
    def mean_error(self) -> float | None:
        """Return the standard error of the difference of means, among the fastest 90% of calls."""
        if not len(self.bins):
            return self.error if self.order == 1 else None
        times, *classes = self.bins[self.bins[:, 0] <= self.quantile(0.9)].T
        if not all(calls.any() for calls in classes):
            return None
        pooled = classes[0] + classes[1]
        spread = np.average((times - np.average(times, weights=pooled)) ** 2, weights=pooled)
        # A time is a whole number of ticks, and rounding adds a variance of 1/12.
        return float(np.sqrt((spread + 1 / 12) * sum(1 / calls.sum() for calls in classes)))

    def histogram(self) -> Histogram | None:
        """Return all times but the far tail, in bars no narrower than the clock's step."""
        if not len(self.bins):
            return None
        times, start = self.bins[:, 0], int(self.bins[0, 0])
        end = min(self.quantile(0.999), 3 * self.quantile(0.9) - 2 * start + 100)
        shown = times <= end
        steps = np.diff(times[shown])
        step = int(np.median(steps[steps > 1])) if 2 * (steps > 1).sum() > len(steps) / 2 else 1
        width = step * max(1, -(-(end - start) // (step * _BARS)))
        start -= step // 2
        bars = (times[shown] - start) // width
        fixed, random = (
            np.bincount(bars, self.bins[shown, c]).astype(int).tolist() for c in (1, 2)
        )
        beyond = int(self.bins[~shown, 1:].sum())
        return Histogram(start=start, width=width, fixed=fixed, random=random, beyond=beyond)


class DudectSettings(StatisticalSettings):
    measurements: Annotated[int, Field(ge=1, le=10**12)] = 1_000_000
    seconds: Annotated[float, Field(gt=0, le=10**6)] = 10.0
    dudect_header: str | None = None

    def resolved_paths(self, directory: Path) -> dict[str, str]:
        if not self.dudect_header:
            return {}
        header = directory / self.dudect_header
        if not (header.name == "dudect.h" and header.is_file()):
            raise InputError(f"`dudect_header`: {header} must exist, and be named dudect.h")
        return {"dudect_header": str(header.resolve())}


class Dudect(Check[DudectSettings]):
    name = "dudect"
    needs = Capability.NATIVE_EXECUTION
    settings_type = DudectSettings
    metrics_type = DudectMetrics
    finds = ("timing",)
    by_default = exclusive = compares_classes = fixed_against_random = True

    def is_portable(self, settings: DudectSettings, platform: Platform) -> bool:
        """Return False, since the times must be measured on this machine."""
        return False

    def estimate(self, build: Build, settings: DudectSettings, context: JobContext) -> Estimate:
        seconds = settings.seconds * len(cases_of(build.manifest))
        return Estimate(seconds=seconds, how="at most, unless a leak is in doubt")

    def sensitivity(self, outcome: Outcome, build: Build) -> Sensitivity | None:
        metrics = outcome.metrics
        error, threshold = metrics["mean_error"], metrics["threshold"]
        if error is None or threshold is None:
            return None
        size = (threshold + NormalDist().inv_cdf(POWER)) * error
        rounded = float(f"{size:.2g}")
        leak = f"about {rounded:,.10g} {metrics['unit']} more or less in every call of one class"
        return Sensitivity(leak, {"detectable_effect": size})

    def run(self, build: Build, settings: DudectSettings, context: JobContext) -> list[Outcome]:
        cases = cases_of(build.manifest)
        if settings.dudect_header:
            build = with_dudect_header(build, Path(settings.dudect_header))
        # A |t| above this is unlikely by chance, though still below dudect's threshold.
        suspicious = -NormalDist().inv_cdf(settings.alpha / (2 * _TESTS * len(cases)))
        outcomes: list[Outcome] = []
        unread = [secret.name for secret in build.manifest.secrets]
        for done, case in enumerate(cases, start=1):
            inputs = Inputs(build.manifest, build.platform.pointer_size, settings.seed, case)
            program = HostProgram(build, inputs)
            budget = (settings.measurements, settings.seconds, suspicious)
            limit = 2 * _EXTENSION * settings.seconds
            try:
                program.call(inputs.sample(8))
                unread = [name for name in program.unread_secrets() if name in unread]
                events, _ = program.launch("time", inputs.sample(0), budget, seconds=limit)
            except KernelError as failure:
                return cut_short([[each] for each in outcomes], failure)
            outcome = judge(Timing.of(events), suspicious)
            held = {"fixed": describe_case(build.manifest, case), "fixed_values": len(cases)}
            changes: dict[str, object] = {"metrics": outcome.metrics | held}
            if outcome.verdict == "leak":
                detail = (
                    "The time of the whole call depends on the secret; "
                    "ctgrind or taint can say where."
                )
                changes["findings"] = [timing_finding(build, detail)]
            outcomes.append(outcome.model_copy(update=changes))
            context.advance(done, len(cases))
        return [unless_unread(worst(outcomes), unread)]


def judge(timing: Timing, suspicious: float) -> Outcome:
    """Return the outcome of a timing. A |t| between `suspicious` and the threshold is undecided."""
    total, size, unit = sum(timing.counts), abs(timing.t), timing.unit
    metrics: Metrics = {
        "measurements": total,
        "threshold": timing.threshold,
        "test_order": timing.order or None,
        "crop": timing.kept,
        "effect": timing.effect,
        "effect_error": timing.error if timing.order == 1 else None,
        "mean_error": timing.mean_error,
        "median": timing.quantile(0.5) if len(timing.bins) else None,
        "unit": unit,
    }
    metrics = {**metrics, **capped_t(timing.t)}
    verdict: Verdict = "inconclusive"
    summary = reason = None
    if size > timing.threshold:
        verdict = "leak"
        summary = (
            f"Time depends on the secret: {timing.difference} "
            f"(|t| {size:,.1f} in {total:,} measurements)."
        )
    elif min(timing.counts) < timing.enough:
        reason = (
            f"Only {total:,} measurements were taken, and a verdict needs {timing.enough:,} of "
            "each class: raise `measurements` or `seconds`."
        )
    elif len(timing.bins) == 1 or (len(timing.bins) and timing.quantile(0.99) == 0):
        reason = "The clock is too coarse to time one call: test a function that does more."
    elif size > suspicious:
        reason = (
            f"|t| is {size:.1f} after {total:,} measurements: too much for chance, but under the "
            f"threshold of {timing.threshold:g}. Raise `measurements` and `seconds`."
        )
    else:
        verdict = "no-leak-found"
        each = f" of about {timing.quantile(0.5):,} {unit} each" if len(timing.bins) else ""
        summary = (
            f"No leak found in {total:,} measurements{each} "
            f"(largest |t| {size:.1f}, threshold {timing.threshold:g})."
        )
    return Outcome(
        verdict=verdict,
        summary=summary,
        reason=reason,
        metrics=metrics,
        histogram=timing.histogram(),
    )
