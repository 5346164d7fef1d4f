"""Where simulated traces come from. Another simulator is one more class with these methods."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.moments import Ragged
from leakbench.analysis.paths import Addresses
from leakbench.campaigns.engines import lock_step
from leakbench.results import Channel, Metrics
from leakbench.settings import Settings
from leakbench.targets._emulator import Recording
from leakbench.targets.build import Build
from leakbench.targets.emulator import RECORDING_SAMPLES, Emulator, noise_table
from leakbench.targets.inputs import HELD, Frames, Inputs, Numbers
from leakbench.targets.lockstep import FEWEST, LANES, LockStep


@dataclass(frozen=True)
class Batch:
    """Some traces, valid until their thread asks for the next batch.

    `fetch` and `bus` are the instruction and the data address behind each sample. A source that
    cannot see them gives zeros, and is judged on t and on lengths alone.
    """

    traces: Numbers
    labels: NDArray[np.uint8]
    starts: Numbers
    channels: Mapping[Channel, NDArray[np.uint16]]
    fetch: Addresses
    bus: Addresses
    after: Frames  # as the calls left them

    def ragged(self, samples: NDArray[np.uint16] | Addresses) -> Ragged:
        return Ragged(samples, self.starts, self.labels)


class TraceSource(Protocol):
    """The traces of one build and one set of inputs. Making one vets the set-up."""

    inputs: Inputs
    engine: LockStep | None  # that may sum traces without yielding them

    def capture(self, traces: Numbers, donors: Numbers) -> Iterator[Batch]:
        """Yield these traces, each with its donor's secrets. Threads may call this at once."""

    def prepared(self, frames: Frames) -> Frames:
        """Let the manifest's `prepare`, if it has one, change the frames, and return them."""

    def unread_secrets(self, whole: bool = True) -> list[str]:
        """Return the secrets that the whole call does not read, or else the part that is traced."""

    def metrics(self) -> Metrics: ...


class EmulatedSource:
    def __init__(self, build: Build, inputs: Inputs, settings: Settings) -> None:
        self.inputs, self._noise = inputs, settings.noise
        self.emulator = Emulator(build, inputs)
        self._cross_checked = self.emulator.cross_check()
        chosen = lock_step(self.emulator, settings)
        self.engine = chosen if isinstance(chosen, LockStep) else None
        self._declined = chosen if isinstance(chosen, str) else None

    def _recordings(self, frames: Frames, traces: Numbers) -> Iterator[tuple[slice, Recording]]:
        fitting = (
            min(LANES, RECORDING_SAMPLES // len(self.engine.fetch)) if self.engine else len(frames)
        )
        size = -(-len(frames) // -(-len(frames) // fitting))
        for first in range(0, len(frames), size):
            some, own = frames[first : first + size], traces[first : first + size]
            if self.engine and len(some) >= FEWEST and (whole := self.engine.record(some, own)):
                yield slice(first, first + size), whole
                continue
            for part, made in self.emulator.record(some):
                made.add_power(noise_table(self._noise), self.inputs.seed, own[part])
                yield slice(first + part.start, first + part.stop), made

    def capture(self, traces: Numbers, donors: Numbers) -> Iterator[Batch]:
        frames = self.inputs.frames(traces, donors)
        for part, made in self._recordings(frames, traces):
            yield Batch(
                traces=traces[part],
                labels=(donors[part] != HELD).astype(np.uint8),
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

    def unread_secrets(self, whole: bool = True) -> list[str]:
        return self.emulator.unread_secrets(whole)

    def metrics(self) -> Metrics:
        return {
            "noise": self._noise,
            "engine": "lock-step" if self.engine else "unicorn",
            "unicorn_because": self._declined,
            "cross_checked": self._cross_checked,
            "stack_bytes": self.emulator.stack_used,
        }


def open_source(build: Build, inputs: Inputs, settings: Settings) -> TraceSource:
    return EmulatedSource(build, inputs, settings)
