"""Chooses how a source's calls are emulated, and first checks that engine against Unicorn."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.moments import PowerSums, Ragged
from leakbench.capture.reference import FIRST_REFERENCE
from leakbench.results import Channel
from leakbench.simulator._emulator import Recording
from leakbench.simulator.emulator import Emulator
from leakbench.simulator.faults import disagreement
from leakbench.simulator.lane_sums import LaneSums
from leakbench.simulator.lockstep import MIN_LANES, MOST_FRAME_BYTES
from leakbench.simulator.memory import Segment
from leakbench.targets.inputs import HELD, Frames, Inputs, Numbers, as_bytes

_FIRST_PROBE = 1 << 57  # a trace number that no test reaches
_PROBES = 32
_COMPARED_SAMPLES = 500_000  # of each trace; the results of the whole calls are compared too
_COLUMNS = "fetch", "bus", "control", "address", "data", "power"

Noise = NDArray[np.int16]


@dataclass(frozen=True)
class Choice:
    """Names the engine that makes a source's calls, and says why if that is not the fastest."""

    engine: str
    because: str | None = None


def reference_frame(inputs: Inputs) -> Frames:
    return inputs.frames(np.array([FIRST_REFERENCE]), np.array([HELD]))


def _probes(inputs: Inputs, count: int) -> tuple[Frames, Numbers, NDArray[np.uint8]]:
    """Return the frames, the numbers and the classes of some calls, of each class in turn."""
    traces = np.arange(count) + _FIRST_PROBE
    labels = (traces % 2).astype(np.uint8)
    return inputs.frames(traces, np.where(labels, traces, HELD)), traces, labels


def _columns(
    recordings: Iterable[tuple[slice, Recording]], noise: Noise, emulator: Emulator, traces: Numbers
) -> dict[str, NDArray[Any]]:
    parts = []
    for part, made in recordings:
        made.add_power(noise, emulator.inputs.seed, traces[part], 0, emulator.mix)
        parts.append([np.diff(made.starts), *(getattr(made, name).copy() for name in _COLUMNS)])
    columns = map(np.concatenate, zip(*parts, strict=True))
    return dict(zip(("length", *_COLUMNS), columns, strict=True))


def checked_choice(
    emulator: Emulator, noise: Noise, channels: Sequence[Channel], order: int
) -> Choice:
    """Make the same calls in the fastest engine and in Unicorn, and raise if anything differs."""
    if emulator.in_unicorn:
        return Choice("unicorn", "it was asked for")
    inputs, segment = emulator.inputs, Segment(end=_COMPARED_SAMPLES)
    (ours, traces, labels), (theirs, *_) = (_probes(inputs, MIN_LANES) for _ in range(2))
    made = _columns(emulator.record(ours, segment), noise, emulator, traces)
    if text := emulator.unlifted:
        return Choice("unicorn", f"the engine lacks the instruction, at `{text}`")
    if not emulator.lanes:
        choice = Choice("interpreter", f"the arguments are over {MOST_FRAME_BYTES >> 10} KiB")
    elif emulator.lanes.engine.refusal:
        choice = Choice("interpreter", emulator.lanes.refusal)
    else:
        choice = Choice("lock-step")
    expected = _columns(emulator.record_in_unicorn(theirs, segment), noise, emulator, traces)
    for name, samples in expected.items():
        if not np.array_equal(made[name], samples):
            raise disagreement(f"the {name} of a trace")
    if not np.array_equal(as_bytes(ours), as_bytes(theirs)):
        raise disagreement("what a call returns")
    if choice.engine == "lock-step" and (sums := lane_sums(emulator, segment, noise, MIN_LANES)):

        def compare(
            channel: Channel, first: int, low: Numbers, high: NDArray[np.uint64], sign: int
        ) -> None:
            samples = expected[channel].reshape(len(traces), -1)[:, first : first + low.shape[2]]
            known = PowerSums(2 * order)
            known.add(Ragged(samples.ravel(), np.arange(len(traces) + 1) * low.shape[2], labels))
            if not (np.array_equal(known.low, low) and np.array_equal(known.high, high)):
                raise disagreement(f"the sums of {channel}")

        sums.sum(*_probes(inputs, MIN_LANES), channels, order, compare)
    return choice


def lane_sums(
    emulator: Emulator, segment: Segment, noise: Noise, probes: int = _PROBES
) -> LaneSums | None:
    """Return the way to sum a segment without storing traces, if some trial calls take one path."""
    if not emulator.lanes:
        return None
    ((_, first),) = emulator.record(reference_frame(emulator.inputs), segment)
    sums = LaneSums(emulator, segment, first.fetch.copy(), first.bus.copy(), noise)
    return sums if sums.sum(*_probes(emulator.inputs, probes), [], 1, lambda *tile: None) else None
