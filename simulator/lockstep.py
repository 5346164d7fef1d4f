"""Many calls at once, along the path of a reference call. native/lockstep.hpp is the engine."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import cast, get_args

import numpy as np
from numpy.typing import NDArray

from leakbench.results import Channel
from leakbench.simulator import _emulator
from leakbench.simulator.emulator import Emulator
from leakbench.simulator.isa.lifting import Lifted
from leakbench.targets.inputs import Frames, Numbers, as_bytes

LANES = _emulator.LANES
FEWEST = 4  # calls; fewer are quicker in Unicorn
_TILE = 8192  # samples

Labels = NDArray[np.uint8]
# Told a channel, a first sample, its sums from there as PowerSums has them, and their sign.
Add = Callable[[Channel, int, NDArray[np.int64], NDArray[np.uint64], int], None]


@dataclass(frozen=True)
class Summed:
    """Which calls were `kept`. If their addresses differed from the reference's, by class and
    sample, as in PathTally; else these are empty."""

    kept: NDArray[np.bool_]
    moved: NDArray[np.int32]
    shifted: NDArray[np.int32]
    witness: Numbers


class LockStep:
    """Runs the calls of an emulator whose core has a `lift`. Threads may share it."""

    def __init__(
        self,
        emulator: Emulator,
        fetch: NDArray[np.uint32],
        bus: NDArray[np.uint32],
        noise: NDArray[np.int16],
    ) -> None:
        self._emulator, self.fetch, self.bus, self._noise = emulator, fetch, bus, noise
        self._threads = threading.local()
        layout, decode, lift = emulator.layout, emulator.decode, emulator.core.lift
        assert lift

        @cache
        def lifted(address: int) -> Lifted:
            return lift(decode(address, True), layout.code_at(address), address)

        self._lift = lifted

    @property
    def _engine(self) -> _emulator.LockStep:
        own, emulator = self._threads, self._emulator
        if not hasattr(own, "engine"):
            portable = os.environ.get("LEAKBENCH_PORTABLE") == "1"
            own.engine = _emulator.LockStep(
                emulator.layout,
                emulator.core.aligned_only,
                self._lift,
                self.fetch,
                self.bus,
                self._noise,
                emulator.inputs.seed,
                portable,
            )
        return cast(_emulator.LockStep, own.engine)

    @property
    def refusal(self) -> str:
        """Why this thread's engine last dropped a call."""
        why, where = self._engine.why, self._engine.where
        return f"{why}, at `{self._emulator.decode(where, True).text}`"

    def _finish(self, frames: Frames) -> None:
        self._engine.finish()
        self._emulator.note_stack(self._engine.stack_used)
        self._emulator.inputs.check_returns(frames)

    def record(self, frames: Frames, traces: Numbers) -> _emulator.Recording | None:
        """Call the function on all of `frames`, in place, or on none. They must fit a recording."""
        recording = self._emulator.recording
        self._engine.start(as_bytes(frames), traces, np.zeros(len(traces), np.uint8))
        if not self._engine.record(recording):
            return None
        self._finish(frames)
        return recording

    def survivors(self, frames: Frames, traces: Numbers) -> NDArray[np.bool_]:
        """Return which calls the engine can make."""
        self._engine.start(as_bytes(frames), traces, np.zeros(len(traces), np.uint8))
        self._engine.sum([])
        return np.array(self._engine.alive, np.bool_)

    def sum(
        self,
        frames: Frames,
        traces: Numbers,
        labels: Labels,
        channels: Sequence[Channel],
        order: int,
        add: Add,
    ) -> Summed:
        """Add the traces of the calls that it can make, which never reach memory, to `add`."""
        rows = np.argsort(labels, kind="stable")  # which halves the engine's work on the sums
        while len(rows) >= FEWEST:
            given = as_bytes(frames)[rows].view(frames.dtype)[:, 0], traces[rows], labels[rows]
            added = sum(1 for _ in self._tiles(*given, channels, order, add, 1))
            engine, alive = self._engine, np.array(self._engine.alive, np.bool_)
            if engine.whole:
                self._finish(given[0])
                kept = np.isin(np.arange(len(frames)), rows)
                return Summed(
                    kept, engine.moved.reshape(2, -1), engine.shifted.reshape(2, -1), engine.witness
                )
            # The sums are exact, so the same tiles again take them back.
            undoing = self._tiles(*given, channels, order, add, -1)
            for _ in range(added):
                next(undoing)
            rows = rows[alive]
        none = np.zeros((2, 0), np.int32)
        return Summed(np.zeros(len(frames), np.bool_), none, none, np.zeros(0, np.int64))

    def _tiles(
        self,
        frames: Frames,
        traces: Numbers,
        labels: Labels,
        channels: Sequence[Channel],
        order: int,
        add: Add,
        sign: int,
    ) -> Iterator[None]:
        engine, first, width = self._engine, 0, min(_TILE, len(self.fetch) + 64)
        tiles = [
            (
                get_args(Channel).index(channel),
                np.empty((2, 2, width), np.int64),
                np.empty((2, 2 * order - 2, width, 2), np.uint64),
            )
            for channel in channels
        ]
        engine.start(as_bytes(frames), traces, labels)
        while not engine.ended:
            if made := engine.sum(tiles):
                for channel, (_, low, high) in zip(channels, tiles, strict=True):
                    add(channel, first, low[:, :, :made], high[:, :, :made], sign)
                first += made
                yield
