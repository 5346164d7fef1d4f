"""Runs many calls at once, one in each SIMD lane. The engine itself is in native/lockstep.hpp.

It declines any calls that it cannot run exactly as Unicorn would, and the caller then makes those
one at a time.
"""

import os
import threading
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import cast

import numpy as np

from leakbench.analysis.grouping import Mask
from leakbench.simulator import _emulator
from leakbench.simulator.code import Code
from leakbench.simulator.cores.core import Core
from leakbench.simulator.memory import PATIENCE, Layout, Segment
from leakbench.simulator.wiring import Wiring
from leakbench.targets.inputs import Frames, Numbers, as_bytes

LANES = _emulator.LANES
MIN_LANES = 4  # calls; fewer are quicker one at a time
MOST_FRAME_BYTES = 256 << 10
BATCH_FRAME_BYTES = 16 << 20  # of all the calls that a thread is given at a time


def runs_of_lanes(alike: Mask, lanes: int) -> Iterator[slice]:
    """Cut calls into the fewest even slices that fit `lanes`. The `alike` ones share a lane."""
    own = np.flatnonzero(~alike)
    ends = [int(own[part.start]) for part in even_slices(len(own), lanes - bool(alike.any()))][1:]
    return (slice(*bounds) for bounds in pairwise([0, *ends, len(alike)]))


def even_slices(count: int, most: int) -> Iterator[slice]:
    """Yield as few slices of nearly one size as cover `count` items, with `most` in each."""
    parts = -(-count // most)
    return (slice(count * i // parts, count * (i + 1) // parts) for i in range(parts))


class Attempts:
    """Counts how a shortcut has fared, so that one which mostly fails is no longer tried."""

    def __init__(self) -> None:
        self._credit = 2

    def note(self, succeeded: bool) -> bool:
        self._credit += 1 if succeeded else -1
        return succeeded

    @property
    def worthwhile(self) -> bool:
        return self._credit > 0


class LockStep:
    """Runs the calls of one program in lock step. Threads may share it."""

    def __init__(
        self,
        core: Core,
        layout: Layout,
        code: Code,
        wiring: Wiring | None,
        initial_slots: list[int],
    ) -> None:
        decode = partial(code, all_flags=wiring is not None)
        self._set_up, self._code = (core, layout, decode, wiring, initial_slots), code
        self._threads = threading.local()
        self.attempts = Attempts()
        # A call that hangs is far quicker to stop alone, so long calls are declined.
        self.max_instructions = min(layout.max_instructions, PATIENCE)

    @property
    def engine(self) -> _emulator.LockStep:
        """Return the calling thread's native engine."""
        local = self._threads
        if not hasattr(local, "engine"):
            portable = os.environ.get("LEAKBENCH_PORTABLE") == "1"
            local.engine = _emulator.LockStep(*self._set_up, portable)
        local.engine.max_instructions = self.max_instructions
        return cast(_emulator.LockStep, local.engine)

    @property
    def refusal(self) -> str:
        """Return why, and at which instruction, this thread's last calls were declined."""
        return f"{self.engine.refusal}, at `{self._code[self.engine.refused_at].text}`"

    def time(self, frames: Frames) -> Numbers | None:
        """Call the function on `frames`, in place. Return a row of cycles and one of instructions.

        If the calls are declined, return None and change no frame.
        """
        counts = np.empty((2, len(frames)), np.int64)
        if not self.attempts.note(self.engine.time(as_bytes(frames), counts)):
            return None
        self.engine.finish()
        return counts

    def record(self, frames: Frames, segment: Segment, alike: Mask) -> Numbers | None:
        """Call the function on `frames`, in place, and return the lane that has each one's trace.

        The frames that are `alike` are equal, and share a lane. If the calls are declined, return
        None and change no frame.
        """
        rows, equal = as_bytes(frames), np.where(alike, alike.argmax(), np.arange(len(frames)))
        firsts, lanes = np.unique(equal, return_inverse=True)
        distinct = rows[firsts]
        if not self.attempts.note(self.engine.record(distinct, segment)):
            return None
        self.engine.finish()
        rows[:] = distinct[lanes]
        return lanes
