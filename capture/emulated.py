"""Simulates the traces of a processor, with a sample for each instruction that it runs."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from leakbench.capture.batch import CallBatch
from leakbench.capture.checkpoint import Acquisition, StoreLocation
from leakbench.capture.engines import checked_choice, lane_sums, reference_frame
from leakbench.capture.reference import FIRST_REFERENCE, OpenCalls, Reference
from leakbench.capture.simulated import SimulatedSource, SimulationFactory
from leakbench.capture.source import Facts, Segments, TraceSource
from leakbench.errors import InputError
from leakbench.metrics import TvlaMetrics
from leakbench.results import Channel
from leakbench.simulator.emulator import BATCH_SAMPLES, Emulator
from leakbench.simulator.faults import too_long
from leakbench.simulator.lane_sums import LaneSums
from leakbench.simulator.lockstep import BATCH_FRAME_BYTES, LANES, MIN_LANES
from leakbench.simulator.memory import MAX_SAMPLES, Segment
from leakbench.simulator.noise import noise_table
from leakbench.targets.inputs import HELD, Frames, Numbers
from leakbench.targets.platforms.bare_metal import EmulatorSettings

_MOST_STORED = 500_000  # samples of a trace; a store is read in one pass
_CACHED_SAMPLES = 1 << 18  # a batch of so many stays in the cache while it is summed


class EmulatedSource(SimulatedSource[EmulatorSettings]):
    bits = 12

    def __init__(
        self, acquisition: Acquisition[EmulatorSettings], most: int = MAX_SAMPLES, whose: str = ""
    ) -> None:
        """Refuse traces of over `most` samples. `whose` says in the message whose limit it is."""
        super().__init__(acquisition)
        self._noise, self.window = acquisition.platform_settings.noise, self.build.manifest.window
        own = acquisition.platform_settings
        self.emulator = Emulator(self.build, self.inputs, engine=own.engine, leakage=own.weights)
        self.length = self.emulator.length_of(reference_frame(self.inputs))
        if self.length > most:
            raise too_long(self.build, self.length, most, whose)
        self.segment = Segment(0, most, most)
        self._cross_checked = self.emulator.cross_check()
        # The secrets on which the window does not depend.
        self._outside_window = self.emulator.unread_secrets(whole=False) if self.window else []
        self._choice = checked_choice(
            self.emulator, noise_table(self._noise), self.channels, max(acquisition.settings.orders)
        )
        if own.weights:
            self._refuse_saturation()

    def _refuse_saturation(self) -> None:
        """Raise an InputError if the weights drive a sample past 12 bits, which would hide it."""
        calls = np.arange(MIN_LANES, dtype=np.int64) + FIRST_REFERENCE
        for batch in self.generate(calls, calls):
            if any(batch.channels[each].max() >= (1 << self.bits) - 1 for each in self.channels):
                raise InputError(
                    "the weights of `leakage` drive a sample past 12 bits: lower them, or test "
                    "only the channel `data`, which has more room than `power`"
                )

    @property
    def in_lock_step(self) -> bool:
        return self._choice.engine == "lock-step"

    def whole_reference(self) -> Reference:
        """Return one call with the fixed secrets, whatever segment this source has."""
        whole = self.cut_to(Segment(0, self.segment.most, self.segment.most))
        return Reference(whole.generate, self.build.places, 1)

    def segments(self, samples: int) -> Segments:
        count = -(-self.length // samples)
        size = (-(-self.length // count) + 1) // 2 * 2
        # The last segment has room for traces that are longer than the first call's.
        most = min((count - 1) * size + 3 * samples // 2, self.segment.most)
        ends = [*range(size, count * size, size), most]

        def sources() -> Iterator[TraceSource]:
            earlier = None
            for first, end in pairwise([0, *ends]):
                yield (source := self.cut_to(Segment(first, end, most), earlier))
                earlier = source.reference.open_calls if end < most else None

        return Segments(count, sources())

    @property
    def checkpoints(self) -> Sequence[int]:
        """A pass takes no looks, since each batch of it runs all that precedes its segment."""
        is_pass = self.segment.first > 0 or self.segment.end < self.segment.most
        return [self.planned] if is_pass else super().checkpoints

    def cut_to(self, segment: Segment, earlier: OpenCalls | None = None) -> Self:
        """Return a source of one segment of the same traces. `earlier` are the calls open there."""
        source = copy(self)
        for cached in ("reference", "looks", "_lane_sums"):
            vars(source).pop(cached, None)
        source.segment, source.first_sample, source.earlier_calls = segment, segment.first, earlier
        return source

    @cached_property
    def _lane_sums(self) -> LaneSums | None:
        if not self.in_lock_step:
            return None
        return lane_sums(self.emulator, self.segment, noise_table(self._noise))

    def lane_sums(self) -> LaneSums | None:
        return self._lane_sums

    @property
    def paths_part(self) -> bool:
        return self.in_lock_step and not self._lane_sums

    def calls_at_once(self, summed: bool) -> int:
        if not self.in_lock_step:
            return self.batch_size
        # Where only the secret varies, the fixed class shares a lane. Its size varies by chance.
        calls = LANES if summed or self.lengths_may_vary else 15 * LANES // 8
        return max(min(calls, BATCH_FRAME_BYTES // self.inputs.dtype.itemsize), MIN_LANES)

    def generate(self, traces: Numbers, reference_calls: Numbers) -> Iterator[CallBatch]:
        frames, noise = self.inputs.frames(traces, reference_calls), noise_table(self._noise)
        samples = BATCH_SAMPLES if self._replay else _CACHED_SAMPLES
        for part, made in self.emulator.record(
            frames, self.segment, samples, reference_calls == HELD
        ):
            made.add_power(
                noise, self.inputs.seed, traces[part], self.segment.first, self.emulator.mix
            )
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
            "engine": self._choice.engine,
            "unicorn_because": self._choice.because,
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
    def store_of(self, acquisition: Acquisition[EmulatorSettings]) -> StoreLocation | None:
        location = super().store_of(acquisition)
        model = acquisition.platform_settings.leakage_identity
        return location and replace(location, identity=location.identity | model)

    def source(self, acquisition: Acquisition[EmulatorSettings]) -> EmulatedSource:
        if acquisition.settings.store:
            return EmulatedSource(acquisition, _MOST_STORED, " for a store")
        return EmulatedSource(acquisition)
