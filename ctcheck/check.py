"""Defines the interface of a check: what it needs, what it reports, and how it runs."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from leakbench.ctcheck.sensitivity import Sensitivity
from leakbench.ctcheck.wording import held_sentence
from leakbench.estimates import Estimate
from leakbench.results import Kind, Outcome, Slot
from leakbench.settings import PlatformSettings, ProgressCallback, SeededSettings
from leakbench.targets.inputs import cases_of
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.toolchain.build import Build, Capability, Platform
from leakbench.verdicts import undecided

S = TypeVar("S", bound=SeededSettings)
T = TypeVar("T")

_NOTHING_VARIES = 'No argument differs between the classes: give one vary = "by-class".'


class Workers(Protocol):
    """Runs calls on the machines of a cluster, among which a check may divide its work."""

    @property
    def threads(self) -> int: ...

    def each(self, function: Callable[..., T], calls: Iterable[tuple[object, ...]]) -> Iterator[T]:
        """Yield the result of each call, in order."""


@dataclass(frozen=True)
class JobContext:
    """Holds everything that a check is given beside its build and its own settings."""

    platform_settings: PlatformSettings
    cores: int = 1
    directory: Path = Path()  # the run's output directory
    advance: ProgressCallback = field(default=lambda done, total: None)
    # Receives interim outcomes, which results.json shows until the check has ended.
    publish: Callable[[list[Outcome]], None] = field(default=lambda outcomes: None)
    workers: Workers | None = None


class Check(ABC, Generic[S]):
    """Defines a check, which runs on the platforms that offer what it `needs`.

    Several checks may share a name if no platform suits more than one of them.
    """

    name: str
    needs: Capability
    settings_type: type[S]
    metrics_type: type  # a TypedDict with every key that its outcomes' metrics may have
    # The kinds of finding that it reports on every run. If a baseline's entry of such a kind is not
    # found again, the entry is stale.
    finds: tuple[Kind, ...] = ()
    by_default = False  # whether it runs when no check is named
    tries_other_level = False  # whether it also runs at Oz, for warnings, when no level is named
    exclusive = False  # whether it runs alone, as it needs much memory, a scope or real timing
    compares_classes = False  # whether it needs an argument that differs between calls
    fixed_against_random = False  # whether one class has fixed secrets, and so a fixed seed

    @abstractmethod
    def run(self, build: Build, settings: S, context: JobContext) -> list[Outcome]:
        """Return an outcome for each slot. A LeakbenchError becomes the verdict `error`."""

    def applies_to(self, platform: Platform) -> bool:
        return self.needs in platform.offers

    def slots(self, settings: S) -> list[Slot]:
        """Return a Slot for each result that it gives on one build. With none, it is not run."""
        return [Slot()]

    def adapted(
        self, settings: S, manifest: Manifest, platform: Platform, own: PlatformSettings
    ) -> S:
        """Return the settings adapted to a target and a platform, or raise if they do not suit.

        `own` holds the platform's settings.
        """
        return settings

    def for_other_level(self, settings: S) -> S:
        """Return the settings of the run at Oz, which gives only warnings."""
        return settings

    def keeps_traces(self, settings: S, platform: Platform) -> bool:
        """Return whether the check stores its traces on disk."""
        return False

    def check_stores(self, build: Build, settings: S, context: JobContext) -> None:
        """Raise an InputError if the run's directory holds its traces from a different set-up."""

    def is_portable(self, settings: S, platform: Platform) -> bool:
        """Return whether a cluster's worker may run it."""
        return platform.portable and not self.keeps_traces(settings, platform)

    def divisible_traces(self, settings: S) -> int:
        """Return how many traces it would divide among the context's `workers`, if it can."""
        return 0

    def versions(self) -> dict[str, str]:
        """Return the versions of the programs that it runs."""
        return {}

    def narrowed(self, settings: S, outcome: Outcome) -> dict[str, object]:
        """Return the settings to change so that a rerun gives only this outcome."""
        return {}

    def estimate(self, build: Build, settings: S, context: JobContext) -> Estimate:
        """Return an estimate of the check's cost: by default, a second for each fixed value."""
        return Estimate(seconds=len(cases_of(build.manifest)))

    def sensitivity(self, outcome: Outcome, build: Build) -> Sensitivity | None:
        """Return the smallest leak that the check would have caught, for a clean outcome."""
        return None

    def outcomes(self, build: Build, settings: S, context: JobContext) -> list[Outcome]:
        """Run the check, and add the sensitivity and the standard caveats to its outcomes."""
        if self.compares_classes and not build.manifest.varied:
            return undecided(self.slots(settings), "inconclusive", _NOTHING_VARIES)
        outcomes = []
        for outcome in self.run(build, settings, context):
            if outcome.verdict == "no-leak-found" and (found := self.sensitivity(outcome, build)):
                outcome = found.stated_in(outcome)
            if self.compares_classes:
                outcome = self._with_caveats(outcome, build.manifest)
            self.refuse_undeclared_metrics(outcome)
            outcomes.append(outcome)
        return outcomes

    def refuse_undeclared_metrics(self, outcome: Outcome) -> None:
        """Raise a TypeError for a metric that `metrics_type` lacks.

        The schema of results.json lists each check's metrics, so any other is a bug.
        """
        if unknown := outcome.metrics.keys() - self.metrics_type.__annotations__.keys():
            raise TypeError(f"{self.name} does not declare the metric `{min(unknown)}`")

    def _with_caveats(self, outcome: Outcome, manifest: Manifest) -> Outcome:
        """Add which public inputs were held, and that a leak may come from reused masks."""
        held = held_sentence(manifest)
        changes: dict[str, object] = {
            "assumptions": [*outcome.assumptions, *([held] if held else [])]
        }
        stale_masks = manifest.prepare and not manifest.prepare_masks
        if outcome.verdict == "leak" and self.fixed_against_random and stale_masks:
            changes["summary"] = (
                f"{outcome.summary} If {manifest.prepare} makes masks from its seed or from "
                "randombytes, the fixed class always gets the same ones, which looks like a leak: "
                "set `prepare_masks` for fresh ones."
            )
        return outcome.model_copy(update=changes)


def counter_of(advance: ProgressCallback, total: int) -> Callable[[int], None]:
    """Return a thread-safe function that adds to the work done and reports it to `advance`."""
    lock, done = threading.Lock(), 0

    def add(more: int) -> None:
        nonlocal done
        with lock:
            done += more
            advance(done, total)

    return add
