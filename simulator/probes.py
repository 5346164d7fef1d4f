"""Makes calls under a wiring, and counts their values and transitions in native/probes.hpp."""

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leakbench.simulator import _emulator
from leakbench.simulator.emulator import Emulator
from leakbench.simulator.lockstep import BATCH_FRAME_BYTES, LANES, even_slices
from leakbench.targets.inputs import HELD, Frames, Inputs, Numbers

_DRAWN_AT_ONCE, _SINGLY_AT_ONCE = 1 << 15, 8


class ProbeKey(NamedTuple):
    """Tells probes apart. Each record of native/probes.hpp begins with these fields."""

    address: int
    visit: int
    test: int
    origin: int
    earlier: int
    earlier_form: int
    distance: int


KEY = ProbeKey._fields
_SCORE = np.dtype(
    [(name, "u4") for name in (*KEY, "tests", "low", "high")]
    + [(name, "f8") for name in ("bit", "weight", "pair")],
    align=True,
)
_WORDS = np.dtype([(name, "u4") for name in (*KEY, "call")] + [("value", "u8"), ("old", "u8")])

Records = NDArray[Any]
Site = tuple[int, int]  # an instruction's address, and how often it has run before


@dataclass(frozen=True)
class Choice:
    """Says which probes to count.

    They are those of the `sites`, or without any, of one of `parts` parts of all sites. With a
    `window`, each is a pair of the `paired` tests, at most so many instructions apart.
    """

    part: int = 0
    parts: int = 1
    sites: Sequence[Site] = ()
    bit_pairs: bool = False
    keep_words: bool = False  # keep each call's words, and count nothing
    window: int = 0
    paired: Set[int] = field(default_factory=set)
    most_bytes: int = 1 << 62


class Probes:
    """Holds the counts of some probes over the calls that it has been given."""

    def __init__(self, emulator: Emulator, choice: Choice, in_lanes: bool = True) -> None:
        self._emulator, self._choice = emulator, choice
        self._native, self.in_lanes = _emulator.Probes(choice), in_lanes

    def add(
        self,
        batches: Callable[[], Iterator[tuple[Frames, bool]]],
        made: Callable[[int], None] = lambda calls: None,
    ) -> bool:
        """Count all batches, each of one class. Return false if that takes too much memory.

        If the lock-step engine declines one, all are counted anew, one call at a time. `made`
        is told now and then how many calls are counted so far.
        """
        first = 0
        for frames, label in batches():
            for part in even_slices(len(frames), LANES if self.in_lanes else _SINGLY_AT_ONCE):
                some = frames[part]
                if not self._emulator.observe(some, self._native, label, first, self.in_lanes):
                    self._native, self.in_lanes = _emulator.Probes(self._choice), False
                    return self.add(batches, made)
                if self._native.is_full:
                    return False
                made(first := first + len(some))
        return True

    @property
    def scores(self) -> Records:
        return np.frombuffer(self._native.scores(), _SCORE)

    @property
    def words(self) -> Records:
        return np.frombuffer(self._native.words(), _WORDS)

    @property
    def reached(self) -> NDArray[np.uint32]:
        """The number of calls that have reached each site."""
        return self._native.reached()


def batch_size(inputs: Inputs) -> int:
    return max(1, min(LANES, BATCH_FRAME_BYTES // inputs.dtype.itemsize))


def classes_of(inputs: Inputs, traces: range) -> Iterator[tuple[Numbers, NDArray[np.uint8]]]:
    """Yield the numbers of calls with their classes, some thousands at a time."""
    for first in range(traces.start, traces.stop, _DRAWN_AT_ONCE):
        numbers = np.arange(first, min(first + _DRAWN_AT_ONCE, traces.stop), dtype=np.int64)
        yield numbers, inputs.labels(numbers)


def by_class(inputs: Inputs, traces: range) -> Iterator[tuple[Frames, bool]]:
    """Yield the frames of numbered calls in batches of one class, each with that class."""
    for numbers, labels in classes_of(inputs, traces):
        for label in (False, True):
            own = numbers[labels == label]
            for part in even_slices(len(own), batch_size(inputs)):
                yield (
                    inputs.frames(own[part], own[part] if label else np.full_like(own[part], HELD)),
                    label,
                )
