"""Reads the terms and observations that native/symbolic.hpp records of one call."""

from collections.abc import Collection, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leakbench.simulator import _emulator

# An instruction's address, its Leak, whether it leaks through its condition, and the calls that
# led there, outermost first.
Site = tuple[int, int, bool, tuple[int, ...]]
Range = tuple[int, int]  # the start and the size of some bytes

# The origins of a value: the kinds of input that it may depend on, a bit for each.
SECRET, PUBLIC, DECLASSIFIED = 1, 2, 4
# The roles of an observation, a bit for each. An instruction reveals the value; the rest of the
# trace holds only for inputs that give the same value; the value is declassified.
REVEALS, STEERS, DECLASSIFIES = 1, 2, 4


class Leaf(IntEnum):
    """Names a term that is no micro-operation. Its `number` says which one it is."""

    CONSTANT = 32  # the number itself
    INPUT = 33  # the byte that the call found at that address
    FRESH = 34  # a byte that no argument decides, as one of a random register


# A term applies `op`, an Op or a Leaf, to the terms `a`, `b` and `c`. Only leaves have `origins`.
_TERM = np.dtype(
    [("number", "u8"), *((name, "u4") for name in "abc")]
    + [(name, "u1") for name in ("op", "bits", "origins", "unused")]
)
# `public_hash` covers the public inputs, and all that was declassified before the observation. A
# jump reveals its target, or zero if it is not taken. A condition is zero if it fails.
_OBSERVATION = np.dtype(
    [
        *[("value", "u8"), ("public_hash", "u8"), ("term", "u4"), ("site", "u2")],
        *[("roles", "u1"), ("origins", "u1")],
    ]
)


class Unknowns(NamedTuple):
    """Names the bytes that are variables, beside those that a tracker marks as secret."""

    public: Sequence[Range] = ()
    secret: Sequence[Range] = ()


def new_trace(
    public: Sequence[Range], watched: Collection[int], unknowns: Unknowns | None = None
) -> _emulator.SymbolicTrace:
    """Return a trace that observes the instructions at `watched`, whatever they depend on.

    Only with `unknowns` does it have variables and terms.
    """
    trace = _emulator.SymbolicTrace()
    trace.public_inputs, trace.watched = [*public], {*watched}
    if unknowns is not None:
        trace.has_variables = True
        trace.free_inputs, trace.secret_inputs = [*unknowns.public], [*unknowns.secret]
    return trace


def _site(native: tuple[int, int, bool, list[int]]) -> Site:
    return *native[:3], tuple(native[3])


def origins_by_site(tracker: _emulator.Tracker) -> dict[Site, int]:
    """Return the sites at which a tracker has seen marked bits, with the origins of each."""
    return {_site(site): origins for site, origins in tracker.findings}


def sites_of(trace: _emulator.SymbolicTrace) -> list[Site]:
    """Return the sites that the trace's observations refer to by their index."""
    return [*map(_site, trace.sites)]


def observations_of(trace: _emulator.SymbolicTrace) -> NDArray[np.void]:
    return np.frombuffer(trace.observations, _OBSERVATION)


def by_site(observations: NDArray[np.void], role: int) -> dict[int, NDArray[np.intp]]:
    """Return the indices of the observations that have a role, by the index of their site."""
    chosen = np.flatnonzero(observations["roles"] & role)
    chosen = chosen[np.argsort(observations["site"][chosen], kind="stable")]
    sites, starts = np.unique(observations["site"][chosen], return_index=True)
    return dict(zip(sites.tolist(), np.split(chosen, starts[1:]), strict=False))


def cone_of(
    trace: _emulator.SymbolicTrace, roots: list[int]
) -> tuple[NDArray[np.uint32], NDArray[np.void]]:
    """Return the numbers of all terms behind some roots, each after its operands, and the terms."""
    numbers, terms = trace.cone(roots)
    return np.frombuffer(numbers, np.uint32), np.frombuffer(terms, _TERM)
