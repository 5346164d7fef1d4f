"""Defines the estimate of a check's time and disk space, which `--dry-run` prints."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """Holds the expected cost of one check.

    `traces` counts those still to be taken, `how` says how the estimate was made, and `problem` is
    why the check cannot run, if it cannot.
    """

    check: str = ""
    seconds: float = 0
    bytes: int = 0
    traces: int = 0
    how: str = ""
    problem: str | None = None

    @classmethod
    def total(cls, parts: Sequence["Estimate"]) -> "Estimate":
        """Return the sum of `parts`, which are one check's estimates for its fixed values."""
        return cls(
            seconds=sum(part.seconds for part in parts),
            bytes=sum(part.bytes for part in parts),
            traces=sum(part.traces for part in parts),
            how=parts[0].how,
        )

    @classmethod
    def of_simulation(cls, traces: int, seconds_each: float, cores: int) -> "Estimate":
        how = "simulated, at the speed of a few calls here"
        return cls(seconds=traces * seconds_each / cores, traces=traces, how=how)
