"""The time and the disk that a check is expected to take."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """The cost of one check. `traces` are still to take, and `problem` is why it cannot run."""

    check: str = ""
    seconds: float = 0
    bytes: int = 0
    traces: int = 0
    how: str = ""
    problem: str | None = None

    @classmethod
    def total(cls, parts: Sequence["Estimate"]) -> "Estimate":
        """Return the sum of the estimates for each fixed value."""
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
