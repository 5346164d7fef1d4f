"""What a board's calls must take and give, from the emulator running that same image."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from leakbench.capture.boards.link import Mode
from leakbench.errors import InputError
from leakbench.simulator.emulator import Emulator
from leakbench.targets.inputs import HELD, Frames, Inputs, Numbers, as_bytes
from leakbench.targets.platforms.boards import Board
from leakbench.targets.platforms.image import OWN_STACK, is_held
from leakbench.targets.toolchain.build import Build

Words = NDArray[np.uint32]
# The firmware's timer has 24 bits, and the model may fall short of a real core.
MOST_CYCLES = 8_000_000
# Trace numbers that no test reaches.
CALIBRATION, FIXED_CONTROL, KNOWN_CONTROL = 1 << 62, 1 << 61, 1 << 60
_PROBES, _PROBED_CYCLES, _PROBED_BYTES = 256, 20_000_000, 8 << 20


def _mix(x: Words) -> Words:
    x = (x ^ x >> 16) * np.uint32(0x7FEB352D)
    x = (x ^ x >> 15) * np.uint32(0x846CA68B)
    return (x ^ x >> 16).astype(np.uint32)


def _copy(frames: Frames) -> Frames:
    """Return a copy that has the padding too."""
    return as_bytes(frames).copy().view(frames.dtype)[:, 0]


@dataclass(frozen=True)
class Expected:
    """Of consecutive traces. `digests` are the firmware's, and `cycles` are modelled."""

    labels: NDArray[np.uint8]
    before: Frames  # as they are drawn and sent
    prepared: Frames  # as the function gets them
    after: Frames
    digests: Words
    cycles: Numbers


class Calls:
    def __init__(self, build: Build, inputs: Inputs) -> None:
        assert isinstance(build.platform, Board)
        self.build, self.inputs, self.board = build, inputs, build.platform
        self.image, self.emulator = self.board.image(build.path), Emulator(build, inputs)
        opaque = {argument.name for argument in build.manifest.args if argument.is_opaque}
        self.compared = [name for name in inputs.dtype.names or () if name not in opaque]
        ends = ((inputs.offset(name), inputs.dtype[name].itemsize) for name in self.compared)
        self._words = np.concatenate([np.arange(at, at + size, 4) // 4 for at, size in ends])

    def expect(self, mode: Mode, first: int, count: int) -> Expected:
        """Raise the error of a call that fails or does not fit the board, before it runs there."""
        traces = np.arange(first, first + count, dtype=np.int64)
        labels, low = self.inputs.labels(traces), traces.astype(np.uint32)
        if mode == Mode.KNOWN_LEAK:
            none = np.zeros(count, self.inputs.dtype)
            return Expected(labels, none, none, none, _mix(low - labels), np.zeros(count, np.int64))
        reference_calls = (
            np.full(count, HELD) if mode == Mode.FIXED else self.inputs.reference_calls(traces)
        )
        before = self.inputs.frames(traces, reference_calls)
        after = _copy(before)
        cycles, _ = self.emulator.time(after)
        self.image.check_fit(self.build.manifest.name, self.stack)
        if cycles.max() > MOST_CYCLES:
            raise InputError(
                f"A call takes {cycles.max():,} modelled cycles, and the limit on a board is "
                f"{MOST_CYCLES:,}: test an inner function"
            )
        given, left = (as_bytes(frames).view("<u4") for frames in (before, after))
        words = np.concatenate([given, left[:, self._words]], axis=1)
        salts = np.arange(1, words.shape[1] + 1, dtype=np.uint32) * np.uint32(0x9E3779B9)
        digests = _mix(low + _mix(words + salts).sum(axis=1, dtype=np.uint32))
        prepared = self.emulator.prepared(_copy(before)) if self.build.manifest.prepare else before
        return Expected(labels, before, prepared, after, digests, cycles)

    @property
    def stack(self) -> int:
        """The most that any call so far has used."""
        return max(self.emulator.stack_used, self.emulator.prepare_stack_used)

    @cached_property
    def probes(self) -> Numbers:
        """The modelled cycles of some calls, from CALIBRATION on."""
        one = int(self.expect(Mode.BY_COIN, CALIBRATION, 1).cycles[0])
        fitting = min(_PROBED_CYCLES // one, _PROBED_BYTES // self.inputs.dtype.itemsize)
        return self.expect(Mode.BY_COIN, CALIBRATION, max(8, min(fitting, _PROBES))).cycles

    @property
    def fewest(self) -> int:
        """Cycles that no call on the board should fall short of."""
        return int(self.probes[0]) // 2 if self.probes.min() == self.probes.max() else 0

    @cached_property
    def _probed(self) -> tuple[int, int]:
        """The stack that the probes used, and the RAM left. Later calls must not change these."""
        assert self.probes.size
        return self.stack, self.image.check_fit(self.build.manifest.name, self.stack)

    @property
    def wipe(self) -> int:
        """The bytes of stack to clear before a call: its own, and what the firmware has used."""
        stack, spare = self._probed
        return (stack + min(spare - len(self.held) * self.can_expand, OWN_STACK) + 64) // 4 * 4

    @cached_property
    def held(self) -> bytes:
        """The fixed values, unshared, as the firmware keeps them."""
        manifest = self.build.manifest
        plain = [argument.model_copy(update={"zero_masks": True}) for argument in manifest.args]
        inputs = Inputs(
            manifest.model_copy(update={"args": plain}), 4, self.inputs.seed, self.inputs.case
        )
        (frame,) = inputs.frames(np.zeros(1, np.int64), np.array([HELD]))
        held = filter(is_held, manifest.slots)
        return b"".join(frame[a.name][-(a.count or 1) :].tobytes() for a in held)

    @cached_property
    def can_expand(self) -> bool:
        """Whether the board can make its own inputs: it draws no floats, and needs the RAM."""
        drawn = (
            a for a in self.build.manifest.args if a.role != "output" and a.variation != "never"
        )
        return (
            not any(argument.is_float for argument in drawn) and len(self.held) <= self._probed[1]
        )

    def fixed_timeline(self) -> NDArray[np.uint32] | None:
        """Return the instruction of each modelled cycle, if some calls all have the same."""
        frames = self.inputs.sample(8)
        first, *rest = (self.emulator.timeline(frames[i : i + 1]) for i in range(len(frames)))
        return first if all(np.array_equal(first, other) for other in rest) else None
