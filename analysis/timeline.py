"""Describes the modelled cycles of a call, and the traces that are to be aligned with them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.grouping import Mask
from leakbench.analysis.moments import Counts

Singles = NDArray[np.float32]
_KEYS = "kind", "pair", "site", "context", "instance"
_MOST = 0.8


def combined(*keys: NDArray[Any]) -> Counts:
    """Return a 64-bit hash of each row of some columns of integers."""
    mixed = np.zeros(len(keys[0]), np.uint64)
    for key in keys:
        mixed = (mixed ^ key.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
    return mixed.view(np.int64)


def numbered(keys: Sequence[Counts]) -> list[Counts]:
    """Replace the keys of several arrays by numbers from 0, with equal numbers for equal keys."""
    joined = np.concatenate(keys)
    numbers = np.searchsorted(np.unique(joined), joined)  # faster than unique's own inverse
    return np.split(numbers, np.cumsum([len(each) for each in keys[:-1]], dtype=np.int64))


def last_where(marked: Mask) -> Counts:
    """Return, for each place, the last marked one up to it, or 0 if there is none."""
    return np.maximum.accumulate(np.where(marked, np.arange(len(marked)), 0))


@dataclass(frozen=True)
class Timeline:
    """Holds what the instruction sequence alone says of each modelled cycle.

    Its keys sort the cycles into ever finer groups, whose level and timing are learnt.
    """

    address: NDArray[np.uint32]  # of the instruction that is under way
    empty: Mask  # whether the model has no sample there
    first: Mask  # whether an instruction begins there
    kind: Counts  # the mnemonic, and which of its cycles this is
    pair: Counts  # that, and the kind of the neighbouring instruction
    site: Counts  # the instruction, its cycle, and the cycle before
    context: Counts  # that, and the call stack
    instance: Counts  # that, and its place in the run of addresses between calls and returns

    @classmethod
    def of(
        cls, fetch: NDArray[np.uint32], mnemonics: Counts, stacks: Counts, accesses: Counts
    ) -> Self:
        """Describe cycles by their addresses, 0 for none, and by keys of their other traits."""
        empty, sampled = fetch == 0, last_where(fetch != 0)
        address = fetch[sampled]
        first = address != np.roll(address, 1)
        first[0] = True
        kind = combined(mnemonics[sampled], empty, first)
        following = np.roll(kind, -1) * (empty & np.roll(first, -1))
        own = combined(address, np.arange(len(fetch)) - last_where(first))
        site = combined(own, np.roll(own, 1))
        pair = combined(kind, np.roll(kind, 1), following)
        stack = stacks[sampled]
        begins = np.flatnonzero(np.r_[True, stack[1:] != stack[:-1]])
        digests = np.add.reduceat(combined(own, accesses), begins)
        context = combined(site, stack)
        lengths = np.diff(begins, append=len(fetch))
        since = np.arange(len(fetch)) - np.repeat(begins, lengths)
        instance = combined(context, np.repeat(digests, lengths), since)
        return cls(address, empty, first, kind, pair, site, context, instance)

    def __len__(self) -> int:
        return len(self.address)

    def __getitem__(self, cycles: slice) -> "Timeline":
        return Timeline(*(getattr(self, each.name)[cycles] for each in fields(self)))


def finest(numbers_of: Callable[[str], Counts], used: Mask | Counts, visits: int) -> Counts:
    """Return the finest key under which most `used` cycles have so many others like them."""
    for key in ("instance", "context", "site"):
        counts = np.bincount((numbers := numbers_of(key))[used])
        if counts[counts >= visits].sum() >= _MOST * counts.sum():
            break
    return numbers


def renumbered(timelines: Sequence[Timeline]) -> list[Timeline]:
    """Return the timelines with keys that count from 0, and so can index a table."""
    keys: dict[str, Any] = {
        key: numbered([getattr(each, key) for each in timelines]) for key in _KEYS
    }
    return [
        replace(each, **{key: numbers[i] for key, numbers in keys.items()})
        for i, each in enumerate(timelines)
    ]


@dataclass(frozen=True)
class TraceGroup:
    """Holds traces of calls that share a timeline, and so one alignment."""

    timeline: Timeline
    terms: NDArray[np.uint8]  # by trace, modelled cycle and term
    default: NDArray[np.uint16]  # by trace and modelled cycle: the default model's power
    observed: Singles  # by trace and recorded cycle, whitened
    seen: Mask  # by recorded cycle: whether the alignment may use it

    def head(self, cycles: int) -> "TraceGroup":
        """Return the same traces, with only the first modelled cycles."""
        kept = slice(cycles)
        return replace(
            self,
            timeline=self.timeline[kept],
            terms=self.terms[:, kept],
            default=self.default[:, kept],
        )
