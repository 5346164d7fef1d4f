"""Runs many calls at once, one in each SIMD lane, along the path of a reference call.

The engine itself is in native/lockstep.hpp. It drops any call that it cannot run exactly as Unicorn
would, and the caller runs that one in Unicorn.
"""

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
MIN_LANES = 4  # calls; fewer are quicker in Unicorn
_TILE_SAMPLES = 8192  # samples whose sums the engine returns at a time

Labels = NDArray[np.uint8]
# Receives the power sums of one tile. Its arguments are the channel, the first sample, the sums of
# the low and of the high powers as PowerSums stores them, and 1 to add or -1 to subtract them.
AddSums = Callable[[Channel, int, NDArray[np.int64], NDArray[np.uint64], int], None]


@dataclass(frozen=True)
class Summed:
    """Says which calls were summed (`kept`), and where their addresses left the reference's.

    `other_address`, `first_address` and `witness` mean what they do in PathTally of
    analysis/paths.py. They are empty if every call accessed the reference's addresses.
    """

    kept: NDArray[np.bool_]
    other_address: NDArray[np.int32]
    first_address: NDArray[np.int32]
    witness: Numbers


class LockStep:
    """Runs an emulator's calls in lock step, if its core has a `lift`. Threads may share it.

    `fetch` and `bus` are the reference call's instruction address and data address at each sample.
    """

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
        local, emulator = self._threads, self._emulator
        if not hasattr(local, "engine"):
            portable = os.environ.get("LEAKBENCH_PORTABLE") == "1"
            local.engine = _emulator.LockStep(
                emulator.layout,
                emulator.core.aligned_only,
                self._lift,
                self.fetch,
                self.bus,
                self._noise,
                emulator.inputs.seed,
                portable,
            )
        return cast(_emulator.LockStep, local.engine)

    @property
    def refusal(self) -> str:
        """Return why, and at which instruction, this thread's engine last dropped a call."""
        reason, pc = self._engine.drop_reason, self._engine.drop_pc
        return f"{reason}, at `{self._emulator.decode(pc, True).text}`"

    def _finish(self, frames: Frames) -> None:
        """Write the results back to the frames, note the stack used and check return values."""
        self._engine.finish()
        self._emulator.note_stack(self._engine.stack_used)
        self._emulator.inputs.check_returns(frames)

    def record(self, frames: Frames, traces: Numbers) -> _emulator.Recording | None:
        """Call the function on `frames`, in place, and return their traces.

        If any call is dropped, return None and change no frame. The traces must fit one recording.
        """
        recording = self._emulator.recording
        self._engine.start(as_bytes(frames), traces, np.zeros(len(traces), np.uint8))
        if not self._engine.record(recording):
            return None
        self._finish(frames)
        return recording

    def survivors(self, frames: Frames, traces: Numbers) -> NDArray[np.bool_]:
        """Return a mask of the calls that the engine runs to the end without dropping them."""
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
        add: AddSums,
    ) -> Summed:
        """Pass `add` the power sums of the calls that are not dropped, storing no trace."""
        rows = np.argsort(labels, kind="stable")  # sorting by class halves the work on the sums
        while len(rows) >= MIN_LANES:
            given = as_bytes(frames)[rows].view(frames.dtype)[:, 0], traces[rows], labels[rows]
            added = sum(1 for _ in self._tiles(*given, channels, order, add, 1))
            engine, alive = self._engine, np.array(self._engine.alive, np.bool_)
            if engine.all_alive:
                self._finish(given[0])
                kept = np.isin(np.arange(len(frames)), rows)
                return Summed(
                    kept,
                    engine.other_address.reshape(2, -1),
                    engine.first_address.reshape(2, -1),
                    engine.witness,
                )
            # A call was dropped. The sums are exact, so subtracting the same tiles undoes them.
            # Then try again without the dropped calls.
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
        add: AddSums,
        sign: int,
    ) -> Iterator[None]:
        """Run the calls, and yield each time that a tile's sums have been passed to `add`."""
        engine, first, width = self._engine, 0, min(_TILE_SAMPLES, len(self.fetch) + 64)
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
