"""Defines the interfaces through which a study reads calls, whether emulated or recorded."""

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
FIRST_PILOT = 1 << 59  # a call's number that no test reaches
BLOCK_SAMPLES = 1 << 22
OUTPUT = "output"  # stands for the first output

# How inputs are chosen. "classes": fixed against random secrets, by a coin. "fresh": random
# secrets in every call. "held": the fixed secrets in every call, with random public values.
InputMode = Literal["classes", "fresh", "held"]


@dataclass(frozen=True)
class Site:
    """Identifies the instruction that produced a sample, by its call stack and address."""

    stack: list[Location]
    address: int


class Traces(Protocol):
    """Supplies traces of equal width, which can be read any number of times.

    Their first column is sample number `start` of the full trace.
    """

    width: int
    start: int

    def blocks(self, channels: Sequence[Channel], wanted: Mask | None = None) -> Iterator[Block]:
        """Yield the numbers and the traces of the wanted calls, block by block and in order."""

    def call_features(self, channel: Channel) -> dict[str, Array]:
        """Return what the columns cannot show of each call, such as its length or its path.

        The values are valid for the calls that `blocks` has read, aligned by visit.
        """

    def site(self, sample: int) -> Site | None:
        """Return the instruction that produced a sample, if that is known."""


@dataclass(frozen=True)
class Key:
    """Describes the secret that an attack recovers, and the `inputs` known to it in each call."""

    name: str
    inputs: dict[str, Array]
    truth: Array | None  # the secret's value, if known: the same for all calls, or a row for each
    parts: int  # the number of its elements
    guesses: tuple[int, int] | None = None


@dataclass
class Notes:
    """Collects the metrics and caveats that apply to every outcome from one set of calls."""

    metrics: Metrics = field(default_factory=Metrics)
    summary_suffix: str = ""
    undetectable: str = ""  # why a leak could not show in these traces
    confounded: str = ""  # why a difference may have another cause than a leak


class Calls(Protocol):
    """Supplies the arguments, counts and traces of a set of calls of the function under test."""

    count: int
    simulated: bool
    notes: Notes

    def classes(self) -> tuple[NDArray[np.uint8], Mask]:
        """Return each call's class, and a mask of calls in which the classes are about balanced."""

    def check_order(self, values: Array) -> None:
        """Add a caveat to `notes` if drift could be mistaken for a dependence on these values."""

    def elements(self, secrets: Sequence[Secret]) -> list[Array]:
        """Return, for each of `secrets`, the element that it names in every call."""

    def observed(self, names: Sequence[str]) -> list[Counts]:
        """Return, for each of `names`, a number for each call."""

    def site_of(self, observed: str) -> Site | None:
        """Return an instruction of the line that is observed, if one is."""

    def traces(self, by_visit: bool, noiseless: bool = False) -> Traces:
        """Return the calls' traces.

        If the instructions are known, `by_visit` aligns the traces, so that each execution of each
        instruction has its own column.
        """

    def key(self, name: str | None) -> Key:
        """Return the secret of this name, or the default one, as the target of an attack."""

    def shares(self) -> list[Array]:
        """Return the first element of each share of a secret, if there is one that is shared."""


class CallSource(Protocol):
    """Supplies a study with sets of calls, from the emulator or from a recording."""

    can_acquire: bool  # whether it can make further calls, and traces without noise
    noise: float  # the deviation of what it adds to `power`, in bits

    def calls(self, draw: InputMode) -> Sequence[Calls]:
        """Return a set of calls for each fixed value with "classes", and otherwise one set."""

    def pilot(self, draw: InputMode, count: int) -> Calls:
        """Return further calls with fresh secrets, from which to choose the samples to test."""


def values_of(calls: Calls, secrets: Sequence[Secret]) -> list[tuple[Array, Mask]]:
    """Return each secret's values, and a mask of the calls that have one. Zero has no sign."""
    found = []
    for secret, element in zip(secrets, calls.elements(secrets), strict=True):
        kept = element != 0 if secret.part == "sign" else np.ones(len(element), np.bool_)
        found.append((values := _part(secret, element), kept))
        calls.check_order(values[kept])
    return found


def _part(secret: Secret, element: Array) -> Array:
    """Return the part of each element that `secret` names, such as its sign or Hamming weight."""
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
