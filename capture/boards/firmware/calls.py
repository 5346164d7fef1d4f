"""Predicts the inputs, results and cycles of a board's calls, by emulating the same firmware."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from leakbench.capture.boards.driver import CALIBRATION, Expected, Mode, copy_of, drawn
from leakbench.errors import InputError
from leakbench.simulator.emulator import Emulator
from leakbench.targets.inputs import HELD, Inputs, Numbers, as_bytes
from leakbench.targets.platforms.boards import Board
from leakbench.targets.platforms.image import OWN_STACK, is_held
from leakbench.targets.toolchain.build import Build

Words = NDArray[np.uint32]
# The firmware's timer has 24 bits, and the model may fall short of a real core.
MOST_CYCLES = 8_000_000
# Limits on the calls that are emulated for calibration: their number, cycles and bytes of frames.
_CALIBRATION_CALLS, _CALIBRATION_CYCLES, _CALIBRATION_BYTES = 256, 20_000_000, 8 << 20


def _mix(x: Words) -> Words:
    """Hash each word, as `mix` in targets/src/boards/commands.c does."""
    x = (x ^ x >> 16) * np.uint32(0x7FEB352D)
    x = (x ^ x >> 15) * np.uint32(0x846CA68B)
    return (x ^ x >> 16).astype(np.uint32)


class Calls:
    """Emulates the calls that a board is to make, and derives the firmware's limits from them."""

    def __init__(self, build: Build, inputs: Inputs) -> None:
        assert isinstance(build.platform, Board)
        self.build, self.inputs, self.board = build, inputs, build.platform
        self.image, self.emulator = self.board.image(build.path), Emulator(build, inputs)
        opaque = {argument.name for argument in build.manifest.args if argument.is_opaque}
        self.compared = [name for name in inputs.dtype.names or () if name not in opaque]
        ends = ((inputs.offset(name), inputs.dtype[name].itemsize) for name in self.compared)
        self._words = np.concatenate([np.arange(at, at + size, 4) // 4 for at, size in ends])

    def expect(self, mode: Mode, first: int, count: int) -> Expected:
        """Emulate `count` calls from trace `first` on, and return what the board must give.

        A call that fails or does not fit the board raises its error here, before it runs there.
        """
        labels, before = drawn(self.inputs, mode, first, count)
        low = np.arange(first, first + count, dtype=np.int64).astype(np.uint32)
        if mode == Mode.KNOWN_LEAK:
            return Expected(
                labels, before, before, before, np.zeros(count, np.int64), _mix(low - labels)
            )
        self.emulator.ready(before)
        after = copy_of(before)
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
        prepared = (
            self.emulator.prepared(copy_of(before)) if self.build.manifest.prepare else before
        )
        return Expected(labels, before, prepared, after, cycles, digests)

    @property
    def stack(self) -> int:
        """Return the most bytes of stack that any emulated call has used so far."""
        return max(self.emulator.stack_used, self.emulator.prepare_stack_used)

    @cached_property
    def calibration_cycles(self) -> Numbers:
        """Return the modelled cycles of a sample of calls, from trace number CALIBRATION on."""
        one = int(self.expect(Mode.FIXED_VS_RANDOM, CALIBRATION, 1).cycles[0])
        fitting = min(_CALIBRATION_CYCLES // one, _CALIBRATION_BYTES // self.inputs.dtype.itemsize)
        return self.expect(
            Mode.FIXED_VS_RANDOM, CALIBRATION, max(8, min(fitting, _CALIBRATION_CALLS))
        ).cycles

    @property
    def fewest_cycles(self) -> int:
        """Return a lower bound on a call's cycles on the board, which is 0 if calls vary."""
        return (
            int(self.calibration_cycles[0]) // 2
            if self.calibration_cycles.min() == self.calibration_cycles.max()
            else 0
        )

    @cached_property
    def _stack_and_free_ram(self) -> tuple[int, int]:
        """Return the bytes of stack that the calibration calls used, and the bytes of RAM left.

        They are cached, since later calls must not change them.
        """
        assert self.calibration_cycles.size
        return self.stack, self.image.check_fit(self.build.manifest.name, self.stack)

    @property
    def wipe_bytes(self) -> int:
        """Return the bytes of stack to clear before a call: its own, and the firmware's."""
        stack, spare = self._stack_and_free_ram
        held = len(self.held) if self.can_expand else 0
        return (stack + min(spare - held, OWN_STACK) + 64) // 4 * 4

    @cached_property
    def held(self) -> bytes:
        """Return the fixed values as the firmware keeps them: not split into shares."""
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
        """Return whether the firmware can derive the inputs from the seed, so that none are sent.

        It cannot draw floats or unusual shares, nor run a `prepare` that is for the host, and it
        needs enough RAM for the fixed values.
        """
        varying = (
            a for a in self.build.manifest.args if a.role != "output" and a.variation != "never"
        )
        return (
            not any(argument.is_float for argument in varying)
            and all(argument.has_plain_shares for argument in self.build.manifest.args)
            and self.build.manifest.prepare_on != "host"
            and len(self.held) <= self._stack_and_free_ram[1]
        )

    def fixed_timeline(self) -> NDArray[np.uint32] | None:
        """Return each modelled cycle's instruction address, or None if 8 sample calls disagree."""
        frames = self.inputs.sample(8)
        first, *rest = (self.emulator.timeline(frames[i : i + 1]) for i in range(len(frames)))
        return first if all(np.array_equal(first, other) for other in rest) else None
