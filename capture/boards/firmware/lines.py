"""Gives the samples of a board's traces their source lines, by aligning them with the emulator."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from leakbench.capture.boards.calibration import SetUp
from leakbench.capture.fitting import (
    FEWEST_CYCLES,
    Alignment,
    after_trigger,
    by_phase,
    emulated,
    starts_near,
)
from leakbench.capture.known_inputs import distinct
from leakbench.capture.source import SampleOrigin
from leakbench.capture.store import Store
from leakbench.locations import Location
from leakbench.simulator.emulator import Emulator
from leakbench.simulator.terms import TermCounter
from leakbench.targets.inputs import Numbers
from leakbench.targets.platforms.boards import TRIGGER_LEAD_CYCLES
from leakbench.targets.toolchain.places import blamed

ALIGNED = "The samples were matched to this line by aligning the traces with the emulator's cycles."
_STRETCHED = (
    "Approximate: the emulator's cycles were stretched evenly to the board's. The traces could not "
    "be aligned with them, since {}."
)
_READ = 256  # the first traces of a store, of which those with different inputs are aligned
_MOST_TRACES, _MOST_CYCLES = 96, 1 << 21  # that are aligned, the second of all traces together


@dataclass(frozen=True)
class _Mapping:
    cycles: Numbers  # the modelled cycle of each sample
    detail: str


class BoardLines:
    """Places the samples of a store whose calls all have one `timeline` of instruction addresses.

    The lines depend on the store's first traces alone, so a resumed run gives the same.
    """

    def __init__(
        self, emulator: Emulator, store: Store, set_up: SetUp, timeline: NDArray[np.uint32]
    ) -> None:
        self._emulator, self._store = emulator, store
        self._set_up, self._timeline = set_up, timeline
        self._stacks: dict[int, list[Location]] = {}
        self._mapping: _Mapping | None = None
        self._rows, self._stored = np.zeros(0, np.int64), -1

    def origin_of(self, sample: int) -> SampleOrigin:
        if self._stored != self._store.rows:
            self._stored, rows = self._store.rows, np.flatnonzero(self._store.counted)[:_READ]
            if not np.array_equal(rows, self._rows):
                self._rows, self._mapping = rows, None
        mapping = self._mapping = self._mapping or self._mapped()
        cycle = min(max(int(mapping.cycles[sample]), 0), len(self._timeline) - 1)
        if (address := int(self._timeline[cycle])) not in self._stacks:
            self._stacks[address] = self._emulator.build.places.stack_at(address, [])
        stack = self._stacks[address]
        return SampleOrigin(blamed(stack), mapping.detail, stack, address)

    def _cycles_from(self, first: int) -> Numbers:
        """Return the board's cycle of each sample, counted from the sample `first`."""
        since = np.arange(self._set_up.samples) - first
        return np.floor(since / self._set_up.samples_per_cycle).astype(np.int64)

    def _mapped(self) -> _Mapping:
        set_up, aligned = self._set_up, self._aligned()
        if not isinstance(aligned, str):
            return _Mapping(aligned, ALIGNED)
        cycles = self._cycles_from(-set_up.offset)
        stretched = (cycles - TRIGGER_LEAD_CYCLES) * len(self._timeline) // max(set_up.cycles, 1)
        return _Mapping(stretched, _STRETCHED.format(aligned))

    def _aligned(self) -> Numbers | str:
        """Return the modelled cycle of each sample, or else why that cannot be told."""
        set_up, inputs = self._set_up, self._emulator.inputs
        per_cycle = set_up.samples_per_cycle
        late, start = after_trigger(set_up.offset, per_cycle)
        skipped = max(-start, 0) * len(self._timeline) // max(set_up.cycles, 1)
        end = min(len(self._timeline), skipped + int(2 * set_up.samples / per_cycle))
        frames = inputs.frames(self._rows, inputs.reference_calls(self._rows))
        chosen = (
            distinct(frames)[: min(_MOST_TRACES, _MOST_CYCLES // end)]
            if len(frames)
            else self._rows
        )
        if min(end - skipped, (set_up.samples - late) // per_cycle) < FEWEST_CYCLES:
            return "they cover too little of the call"
        if len(chosen) < 2:
            return "the call is too long" if 2 * end > _MOST_CYCLES else "too few inputs differ"
        rows = self._rows[chosen].tolist()
        traces = np.concatenate([self._store.read("power", slice(row, row + 1)) for row in rows])
        calls = emulated(
            TermCounter(self._emulator),
            frames[chosen],
            np.full(len(rows), end),
            skipped,
            by_phase(traces[:, late:], per_cycle),
        )
        alignment = Alignment(calls, starts_near(start))
        tested = alignment.of_default()
        recorded = self._cycles_from(late) - tested.fit.delays[0]
        return tested.refusal or skipped + alignment.modelled_at(recorded)
