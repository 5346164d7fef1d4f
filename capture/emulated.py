"""Simulates the traces of a processor, with a sample for each instruction that it runs."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from leakbench.capture.batch import CallBatch
from leakbench.capture.checkpoint import Acquisition
from leakbench.capture.engines import lock_step
from leakbench.capture.simulated import SimulatedSource, SimulationFactory
from leakbench.capture.source import Facts
from leakbench.metrics import TvlaMetrics
from leakbench.results import Channel
from leakbench.simulator._emulator import Recording
from leakbench.simulator.emulator import RECORDING_SAMPLES, Emulator
from leakbench.simulator.lockstep import LANES, MIN_LANES, LockStep
from leakbench.simulator.noise import noise_table
from leakbench.targets.inputs import HELD, Frames, Numbers
from leakbench.targets.platforms.bare_metal import EmulatorSettings


class EmulatedSource(SimulatedSource[EmulatorSettings]):
    bits = 12

    def __init__(self, acquisition: Acquisition[EmulatorSettings]) -> None:
        super().__init__(acquisition)
        self._noise, self.window = acquisition.platform_settings.noise, self.build.manifest.window
        self.emulator = Emulator(self.build, self.inputs)
        self._cross_checked = self.emulator.cross_check()
        chosen = lock_step(self.emulator, acquisition.platform_settings, acquisition.settings)
        self.engine = chosen if isinstance(chosen, LockStep) else None
        self._declined = chosen if isinstance(chosen, str) else None

    def _recordings(self, frames: Frames, traces: Numbers) -> Iterator[tuple[slice, Recording]]:
        fitting = (
            min(LANES, RECORDING_SAMPLES // len(self.engine.fetch)) if self.engine else len(frames)
        )
        size = -(-len(frames) // -(-len(frames) // fitting))
        for first in range(0, len(frames), size):
            some, own = frames[first : first + size], traces[first : first + size]
            if self.engine and len(some) >= MIN_LANES and (whole := self.engine.record(some, own)):
                yield slice(first, first + size), whole
                continue
            for part, made in self.emulator.record(some):
                made.add_power(noise_table(self._noise), self.inputs.seed, own[part])
                yield slice(first + part.start, first + part.stop), made

    def generate(self, traces: Numbers, reference_calls: Numbers) -> Iterator[CallBatch]:
        frames = self.inputs.frames(traces, reference_calls)
        for part, made in self._recordings(frames, traces):
            yield CallBatch(
                traces=traces[part],
                labels=(reference_calls[part] != HELD).astype(np.uint8),
                starts=np.array(made.starts, np.int64),
                channels={
                    "control": made.control,
                    "address": made.address,
                    "data": made.data,
                    "power": made.power,
                },
                fetch=made.fetch,
                bus=made.bus,
                after=frames[part],
            )

    def prepared(self, frames: Frames) -> Frames:
        return self.emulator.prepared(frames)

    @cached_property
    def _outside_window(self) -> list[str]:
        """The secrets on which the window does not depend."""
        return self.emulator.unread_secrets(whole=False) if self.window else []

    @property
    def window_misses_all_secrets(self) -> bool:
        return bool(self.window) and self._outside_window == self.build.manifest.tested

    def unread_secrets(self) -> list[str]:
        if self.window_misses_all_secrets:
            return self._outside_window
        return self.emulator.unread_secrets()

    def metrics(self) -> TvlaMetrics:
        return {
            "noise": self._noise,
            "engine": "lock-step" if self.engine else "unicorn",
            "unicorn_because": self._declined,
            "cross_checked": self._cross_checked,
            "stack_bytes": self.emulator.stack_used,
        }

    def facts(self, channel: Channel) -> Facts:
        if not self.window:
            return Facts(self.metrics())
        call, limits = self.build.manifest.window_call, []
        if self._outside_window and not self.window_misses_all_secrets:
            names = ", ".join(f"`{name}`" for name in self._outside_window)
            limits.append(f"The window does not depend on {names}.")
        return Facts(
            self.metrics() | {"window": self.window, "window_call": call},
            limits=limits,
            extent=f" of call {call} of {self.window}",
        )


class EmulatorFactory(SimulationFactory[EmulatorSettings]):
    def source(self, acquisition: Acquisition[EmulatorSettings]) -> EmulatedSource:
        return EmulatedSource(acquisition)
