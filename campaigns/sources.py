"""Where traces come from. A board or a simulator is one more class with these methods."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.moments import Ragged
from leakbench.analysis.paths import Addresses
from leakbench.results import Channel, Location, Metrics
from leakbench.settings import Settings
from leakbench.targets.build import Build
from leakbench.targets.emulator import BATCH_SAMPLES, Emulator, noise_table
from leakbench.targets.inputs import HELD, Inputs, Numbers

# The number of the reference execution, which is no trace of any test.
_REFERENCE = 1 << 62
_BATCH_BYTES = 16 << 20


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

    def ragged(self, samples: NDArray[np.uint16] | Addresses) -> Ragged:
        return Ragged(samples, self.starts, self.labels)


class TraceSource(Protocol):
    """The traces of one build and one set of inputs. Making one vets the set-up."""

    inputs: Inputs
    # The addresses of one call with the fixed secrets, to compare traces with.
    fetch: Addresses
    bus: Addresses
    batch_size: int

    def capture(self, traces: Numbers, donors: Numbers) -> Iterator[Batch]:
        """Yield these traces, each with its donor's secrets. Threads may call this at once."""

    def stack_at(self, sample: int) -> list[Location]:
        """Return the source lines behind a sample of the reference, innermost first."""

    def unread_secrets(self) -> list[str]: ...

    def metrics(self) -> Metrics: ...


class EmulatedSource:
    def __init__(self, build: Build, inputs: Inputs, settings: Settings) -> None:
        self.inputs, self._places, self._noise = inputs, build.places, settings.noise
        self._emulator = Emulator(build, inputs)
        self._cross_checked = self._emulator.cross_check()
        reference = next(self.capture(np.array([_REFERENCE]), np.array([HELD])))
        self.fetch, self.bus = reference.fetch.copy(), reference.bus.copy()
        fitting = min(BATCH_SAMPLES // len(self.fetch), _BATCH_BYTES // inputs.dtype.itemsize)
        self.batch_size = max(1, min(fitting, 512))
        self._stacks: dict[tuple[int, int], list[Location]] = {}
        # For each sample, the last one in the user's code: in a library routine, its call.
        addresses, which = np.unique(self.fetch, return_inverse=True)
        users = np.array([self._places.in_users_code(at) for at in addresses.tolist()])
        self._callers = np.maximum.accumulate(np.where(users[which], np.arange(len(which)), -1))

    def capture(self, traces: Numbers, donors: Numbers) -> Iterator[Batch]:
        for part, made in self._emulator.record(self.inputs.frames(traces, donors)):
            made.add_power(noise_table(self._noise), self.inputs.seed, traces[part])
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
            )

    def stack_at(self, sample: int) -> list[Location]:
        caller = self._callers[sample]
        key = int(self.fetch[sample]), int(self.fetch[caller]) if 0 <= caller < sample else 0
        if key not in self._stacks:
            frames = self._places.frames(key[0]) + self._places.frames(key[1])
            self._stacks[key] = self._places.stack(frames)
        return self._stacks[key]

    def unread_secrets(self) -> list[str]:
        return self._emulator.unread_secrets()

    def metrics(self) -> Metrics:
        return {
            "noise": self._noise,
            "cross_checked": self._cross_checked,
            "stack_bytes": self._emulator.stack_used,
        }


def open_source(build: Build, inputs: Inputs, settings: Settings) -> TraceSource:
    return EmulatedSource(build, inputs, settings)
