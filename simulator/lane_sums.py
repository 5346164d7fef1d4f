"""Sums the traces of calls that take one path, in the lock-step engine, and stores no trace."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import cast, get_args

import numpy as np
from numpy.typing import NDArray

from leakbench.results import Channel
from leakbench.simulator import _emulator
from leakbench.simulator.emulator import Emulator
from leakbench.simulator.lockstep import Attempts
from leakbench.simulator.memory import Segment
from leakbench.targets.inputs import Frames, Numbers, as_bytes

_TILE_SAMPLES = 8192  # samples whose sums the engine returns at a time

Labels = NDArray[np.uint8]
# Receives the power sums of one tile. Its arguments are the channel, the first sample, the sums of
# the low and of the high powers as PowerSums stores them, and 1 to add or -1 to subtract them.
AddSums = Callable[[Channel, int, NDArray[np.int64], NDArray[np.uint64], int], None]


@dataclass(frozen=True)
class OtherAddresses:
    """Says where the data addresses of some calls left the reference's.

    The arrays mean what they do in PathTally of analysis/paths.py. They are empty if every call
    accessed the reference's addresses.
    """

    other_address: NDArray[np.int32]
    first_address: NDArray[np.int32]
    witness: Numbers


class LaneSums:
    """Sums a segment of an emulator's traces in its lock-step engine. Threads may share it.

    `fetch` and `bus` are the reference call's instruction address and data address at each sample
    of the segment.
    """

    def __init__(
        self,
        emulator: Emulator,
        segment: Segment,
        fetch: NDArray[np.uint32],
        bus: NDArray[np.uint32],
        noise: NDArray[np.int16],
    ) -> None:
        assert emulator.lanes
        self._emulator, self._lanes, self._segment = emulator, emulator.lanes, segment
        self._set_up = fetch, bus, segment.first, noise, emulator.inputs.seed, emulator.mix
        self._threads = threading.local()
        self.length, self.attempts = len(fetch), Attempts()

    @property
    def _sums(self) -> _emulator.LaneSums:
        local = self._threads
        if not hasattr(local, "sums"):
            local.sums = _emulator.LaneSums(*self._set_up)
        return cast(_emulator.LaneSums, local.sums)

    def sum(
        self,
        frames: Frames,
        traces: Numbers,
        labels: Labels,
        channels: Sequence[Channel],
        order: int,
        add: AddSums,
    ) -> OtherAddresses | None:
        """Pass `add` the power sums of these calls.

        If they are declined, as when one leaves the path, take the sums back and return None.
        """
        rows = np.argsort(labels, kind="stable")  # sorting by class halves the work on the sums
        self._lanes.max_instructions = self._emulator.patience
        given = (
            as_bytes(self._emulator.ready(frames))[rows].view(frames.dtype)[:, 0],
            traces[rows],
            labels[rows],
        )
        added, engine = (
            sum(1 for _ in self._tiles(*given, channels, order, add, 1)),
            self._lanes.engine,
        )
        if not self.attempts.note(not engine.refusal):
            # The sums are exact, so subtracting the same tiles undoes them.
            for _ in zip(range(added), self._tiles(*given, channels, order, add, -1), strict=False):
                pass
            return None
        if engine.finish():
            self._emulator.note_calls(given[0], engine.stack_used)
        sums = self._sums
        return OtherAddresses(
            sums.other_address.reshape(2, -1), sums.first_address.reshape(2, -1), sums.witness
        )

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
        engine, sums, first = self._lanes.engine, self._sums, 0
        width = min(_TILE_SAMPLES, self.length + 64)
        tiles = [
            (
                get_args(Channel).index(channel),
                np.empty((2, 2, width), np.int64),
                np.empty((2, 2 * order - 2, width, 2), np.uint64),
            )
            for channel in channels
        ]
        engine.start_sums(as_bytes(frames), self._segment, sums, traces, labels)
        while not engine.ended:
            sums.use(tiles)
            engine.resume()
            if (made := sums.in_tiles) and not engine.refusal:
                for channel, (_, low, high) in zip(channels, tiles, strict=True):
                    add(channel, first, low[:, :, :made], high[:, :, :made], sign)
                first += made
                yield
