"""What a study works on: calls in the emulator, or a recording."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.correlation import weight
from leakbench.analysis.grouping import Mask
from leakbench.analysis.moments import Counts
from leakbench.errors import InputError
from leakbench.metrics import Metrics
from leakbench.results import Channel, Location
from leakbench.subjects import Secret

Array = NDArray[Any]
Block = tuple[Counts, dict[Channel, Array]]  # the numbers of some calls, and their traces

MOST_CALLS = 10**7
BLOCK_SAMPLES = 1 << 22
OUTPUT = "output"  # stands for the first output

# Whether the calls have the fixed secrets by a coin, never, or always with fresh public values.
Draw = Literal["classes", "fresh", "held"]


@dataclass(frozen=True)
class Site:
    """The instruction behind a sample."""

    stack: list[Location]
    address: int


class Traces(Protocol):
    """Traces of one width, which can be read again and again. Sample 0 is the whole's `start`."""

    width: int
    start: int

    def blocks(self, channels: Sequence[Channel], wanted: Mask | None = None) -> Iterator[Block]:
        """Yield the calls that are wanted, in order."""

    def outline(self, channel: Channel) -> dict[str, Array]:
        """Return what columns cannot show of the calls that were read by visit, such as length."""

    def site(self, sample: int) -> Site | None: ...


@dataclass(frozen=True)
class Key:
    """What an attack is after, and the `inputs` that it may know, with a row for each call."""

    name: str
    inputs: dict[str, Array]
    truth: Array | None  # the same for all calls, or else with a row for each
    parts: int
    guesses: tuple[int, int] | None = None


@dataclass
class Notes:
    metrics: Metrics = field(default_factory=Metrics)
    aside: str = ""  # follows every summary
    blind: str = ""  # why finding nothing would say nothing
    confounded: str = ""  # why a difference may be no leak


class Calls(Protocol):
    count: int
    simulated: bool
    notes: Notes

    def classes(self) -> tuple[NDArray[np.uint8], Mask]:
        """Return each call's class, and the calls among which the two are about equal."""

    def check_order(self, values: Array) -> None:
        """Note it if drift could pass for a dependence on these values."""

    def elements(self, secrets: Sequence[Secret]) -> list[Array]:
        """Return the element that each names, of each call."""

    def observed(self, names: Sequence[str]) -> list[Counts]:
        """Return, for each of `names`, a number for each call."""

    def site_of(self, observed: str) -> Site | None:
        """Return an instruction of the line that is observed, if one is."""

    def traces(self, by_visit: bool, noiseless: bool = False) -> Traces:
        """Where the instructions are known, `by_visit` gives each run of each its own sample."""

    def key(self, name: str | None) -> Key: ...

    def shares(self) -> list[Array]:
        """Return the first element of each share of a secret, if there is one that is shared."""


class Evidence(Protocol):
    tunable: bool  # whether it can make further calls, and traces without noise
    noise: float  # the deviation of what it adds to `power`, in bits

    def calls(self, draw: Draw) -> Sequence[Calls]:
        """Return those of each fixed value, where that matters."""

    def pilot(self, draw: Draw, count: int) -> Calls:
        """Return other calls, with fresh secrets, that may choose the samples to test."""


def values_of(calls: Calls, secrets: Sequence[Secret]) -> list[tuple[Array, Mask]]:
    """Return each one's values, and the calls that have one. A zero has no sign."""
    found = []
    for secret, element in zip(secrets, calls.elements(secrets), strict=True):
        kept = element != 0 if secret.part == "sign" else np.ones(len(element), np.bool_)
        found.append((values := _part(secret, element), kept))
        calls.check_order(values[kept])
    return found


def _part(secret: Secret, element: Array) -> Array:
    kind, part = element.dtype.kind, secret.part
    if kind not in "biuf" or (kind == "f" and not np.isfinite(element).all()):
        raise InputError(f"`{secret.name}` does not hold finite numbers")
    if part in ("zero", "sign"):
        return np.asarray(element == 0 if part == "zero" else element < 0, np.uint8)
    if part == "value":
        return element.astype(np.uint8) if kind == "b" else element
    if part == "magnitude":  # the lowest integer is its own negative
        return np.abs(element).astype(f"u{element.itemsize}" if kind != "f" else element.dtype)
    bits = np.ascontiguousarray(element).view(f"u{element.itemsize}")
    if part == "weight":
        return weight(bits)
    if (bit := int(part.removeprefix("bit"))) >= 8 * element.itemsize:
        raise InputError(f"`{secret.name}` has elements of {8 * element.itemsize} bits: no {part}")
    return np.asarray(bits >> bits.dtype.type(bit) & 1, np.uint8)
