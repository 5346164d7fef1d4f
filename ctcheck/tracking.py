"""Defines the base class of ctgrind and taint, which track the secret through a few calls."""

from pydantic import Field

from leakbench.ctcheck.check import Check
from leakbench.ctcheck.sensitivity import Sensitivity
from leakbench.results import Outcome
from leakbench.settings import Assumed, SeededSettings
from leakbench.targets.toolchain.build import Build
from leakbench.tomlfile import Many


class TrackingSettings(SeededSettings):
    assume: Many[Assumed] = Field(default=[])


class TrackingCheck(Check[TrackingSettings]):
    settings_type = TrackingSettings
    finds = ("branch", "address", "latency")
    by_default = True
    tries_other_level = True

    def sensitivity(self, outcome: Outcome, build: Build) -> Sensitivity:
        return Sensitivity.of_share(
            max(outcome.metrics["held_calls"] - 1, 1),
            "a leak of any size on a path that {} of the secret and random values take while "
            "every public input keeps its first value",
        )
