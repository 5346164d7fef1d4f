"""Simulated traces of a design: the bits that change in each clock cycle."""

from collections.abc import Iterator
from contextlib import AbstractContextManager

import numpy as np

from leakbench.campaigns.attribution import Attribution
from leakbench.campaigns.capture import Capture
from leakbench.campaigns.hardware.signals import BySignal
from leakbench.campaigns.keeping import Shelf
from leakbench.campaigns.sources import Batch, TraceSource
from leakbench.campaigns.tvla import Rig, kept
from leakbench.results import Metrics
from leakbench.settings import Settings
from leakbench.targets import _emulator
from leakbench.targets.build import Build
from leakbench.targets.emulator import noise_table
from leakbench.targets.hardware.design import Design
from leakbench.targets.hardware.simulator import Simulator
from leakbench.targets.inputs import HELD, Frames, Inputs, Numbers
from leakbench.targets.lockstep import LockStep

_OFFSET, _ROOM = 2048, 60_000  # of the 16-bit code of `power`


class SimulatedRig(Rig):
    def open(self, shelf: Shelf) -> AbstractContextManager[TraceSource]:
        assert isinstance(shelf.build, Design)
        return kept(shelf, ToggleSource(shelf.build, shelf.inputs, shelf.settings), bits=16)

    def attribution(self, capture: Capture, build: Build, settings: Settings) -> Attribution:
        assert isinstance(build, Design)
        return BySignal(capture, build, settings)


class ToggleSource:
    def __init__(self, design: Design, inputs: Inputs, settings: Settings) -> None:
        self.inputs, self.simulator = inputs, Simulator(design, inputs)
        self.engine: LockStep | None = None
        self._design, self._noise = design, settings.noise
        # As many codes for a toggle as a core's bit has, unless those could clip.
        self._scale = min(_emulator.CODES_PER_BIT, _ROOM // max(design.most_toggles, 1))

    def capture(self, traces: Numbers, donors: Numbers) -> Iterator[Batch]:
        frames = self.inputs.frames(traces, donors)
        table = noise_table(self._noise * self._scale / _emulator.CODES_PER_BIT)
        for calls in self.simulator.record(frames):
            own, samples = traces[calls.rows], calls.records
            starts = np.concatenate([[0], np.cumsum(calls.cycles + 1)])
            control, address, data = (
                samples[name].astype(np.uint16) for name in self._design.watched
            )
            noise = np.empty(len(samples), np.int16)
            _emulator.draw_noise(table, self.inputs.seed, own, starts, noise)
            power = (noise + _OFFSET).view(np.uint16) + self._scale * (control + address + data)
            yield Batch(
                traces=own,
                labels=(donors[calls.rows] != HELD).astype(np.uint8),
                starts=starts,
                channels={"control": control, "address": address, "data": data, "power": power},
                fetch=samples["fetch"].copy(),
                bus=samples["bus"].copy(),
                after=frames[calls.rows],
            )

    def prepared(self, frames: Frames) -> Frames:
        return frames  # a design has no `prepare`

    def unread_secrets(self, whole: bool = True) -> list[str]:
        return self.simulator.unread_secrets()

    def metrics(self) -> Metrics:
        return {
            "noise": self._noise,
            "engine": "verilator",
            **{f"{name}_signals": len(signals) for name, signals in self._design.watched.items()},
            "unwatched_signals": len(self._design.unwatched),
            "most_toggles": self._design.most_toggles,
        }
