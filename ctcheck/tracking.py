"""Defines the base class of ctgrind and taint, which track the secret through a few calls."""

from abc import abstractmethod
from typing import TypeVar

from pydantic import Field

from leakbench.ctcheck.check import Check, JobContext
from leakbench.ctcheck.evidence import Evidence
from leakbench.ctcheck.sensitivity import Sensitivity
from leakbench.ctcheck.witnesses import frames_of
from leakbench.results import Finding, Outcome, Witness
from leakbench.settings import Assumed, SeededSettings
from leakbench.targets.inputs import Frames, Inputs, cases_of
from leakbench.targets.toolchain.build import Build
from leakbench.tomlfile import Many


class TrackingSettings(SeededSettings):
    assume: Many[Assumed] = Field(default=[])


S = TypeVar("S", bound=TrackingSettings)


class TrackingCheck(Check[S]):
    finds = ("branch", "address", "latency")
    by_default = True
    tries_other_level = True

    @abstractmethod
    def compare(
        self,
        inputs: Inputs,
        frames: Frames,
        calls: int,
        evidence: Evidence,
        settings: S,
        context: JobContext,
    ) -> None:
        """Follow a series of calls on each of two frames, and confirm where they differ."""

    def replay(
        self, build: Build, witness: Witness, calls: int, settings: S, context: JobContext
    ) -> list[Finding]:
        """Run a witness's two inputs, and return the findings that they show."""
        manifest, evidence = build.manifest, Evidence(build)
        inputs = Inputs(manifest, build.platform.pointer_size, 0, cases_of(manifest)[0])
        self.compare(inputs, frames_of(inputs, witness), calls, evidence, settings, context)
        return evidence.findings

    def sensitivity(self, outcome: Outcome, build: Build) -> Sensitivity:
        return Sensitivity.of_share(
            max(outcome.metrics["held_calls"] - 1, 1),
            "a leak of any size on a path that {} of the secret and random values take while "
            "every public input keeps its first value",
        )
