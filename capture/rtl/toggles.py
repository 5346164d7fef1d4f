"""Simulates power traces of a design, as the number of bits that toggle in each clock cycle."""

from collections.abc import Iterator

import numpy as np

from leakbench.capture.batch import CallBatch
from leakbench.capture.checkpoint import Acquisition
from leakbench.capture.simulated import SimulatedSource, SimulationFactory
from leakbench.capture.source import Facts
from leakbench.metrics import TvlaMetrics
from leakbench.results import Channel, counted
from leakbench.settings import SimulationSettings
from leakbench.simulator import _emulator
from leakbench.simulator.noise import noise_table
from leakbench.simulator.rtl import DesignSimulator
from leakbench.targets.inputs import HELD, Numbers
from leakbench.targets.verilog.design import Design

_LISTED = 3  # the most signals that a message names
_OFFSET, _ROOM = 2048, 60_000  # in 16-bit codes of `power`: the baseline, and the range for toggles


class ToggleSource(SimulatedSource[SimulationSettings]):
    bits = 16

    def __init__(self, acquisition: Acquisition[SimulationSettings]) -> None:
        super().__init__(acquisition)
        design = self.build
        assert isinstance(design, Design)
        self.simulator = DesignSimulator(design, self.inputs)
        self._design, self._noise = design, acquisition.platform_settings.noise
        # A toggle is worth as many codes as a bit of an emulated core, or fewer if that could clip.
        self._scale = min(_emulator.CODES_PER_BIT, _ROOM // max(design.most_toggles, 1))

    def generate(self, traces: Numbers, reference_calls: Numbers) -> Iterator[CallBatch]:
        frames = self.inputs.frames(traces, reference_calls)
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
            yield CallBatch(
                traces=own,
                labels=(reference_calls[calls.rows] != HELD).astype(np.uint8),
                starts=starts,
                channels={"control": control, "address": address, "data": data, "power": power},
                fetch=samples["fetch"].copy(),
                bus=samples["bus"].copy(),
                after=frames[calls.rows],
            )

    @property
    def design(self) -> Design:
        return self._design

    def unread_secrets(self) -> list[str]:
        return self.simulator.unread_secrets()

    def metrics(self) -> TvlaMetrics:
        return {
            "noise": self._noise,
            "engine": "verilator",
            "control_signals": len(self._design.watched["control"]),
            "address_signals": len(self._design.watched["address"]),
            "data_signals": len(self._design.watched["data"]),
            "unwatched_signals": len(self._design.unwatched),
            "most_toggles": self._design.most_toggles,
        }

    def facts(self, channel: Channel) -> Facts:
        design = self._design
        if channel in ("control", "address"):
            seen = self.reference.main if channel == "control" else self.reference.bus
            idle = f"No signal of `rtl.{channel}` changes during a call: name those that do."
            size = f"The channel has {counted(len(design.watched[channel]), 'signal')}."
            return Facts(self.metrics(), limits=[size], doubt=None if np.ptp(seen) else idle)
        if not design.unwatched:
            return Facts(self.metrics())
        names = ", ".join(design.unwatched[:_LISTED])
        if (more := len(design.unwatched) - _LISTED) > 0:
            names += f" and {counted(more, 'more signal')}"
        doubt = (
            f"The simulation cannot watch {names}, as too large or not packed. List "
            "in `rtl.data` the signals that carry what they hold."
        )
        assert design.manifest.rtl
        return Facts(
            self.metrics(),
            limits=[f"It does not watch {names}."],
            doubt=doubt if design.manifest.rtl.data is None else None,
        )


class ToggleFactory(SimulationFactory[SimulationSettings]):
    def source(self, acquisition: Acquisition[SimulationSettings]) -> ToggleSource:
        return ToggleSource(acquisition)
