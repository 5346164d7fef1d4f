"""Chooses the lock-step engine where it applies, and first checks it against Unicorn."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.moments import PowerSums, Ragged
from leakbench.capture.checkpoint import CaptureSettings
from leakbench.capture.reference import FIRST_REFERENCE
from leakbench.errors import KernelError
from leakbench.results import Channel
from leakbench.simulator._emulator import Recording
from leakbench.simulator.emulator import RECORDING_SAMPLES, Emulator
from leakbench.simulator.lockstep import MIN_LANES, LockStep
from leakbench.simulator.noise import noise_table
from leakbench.targets.inputs import HELD, as_bytes
from leakbench.targets.platforms.bare_metal import EmulatorSettings

_FIRST_PROBE = 1 << 57  # a trace number that no test reaches
_PROBES, _MOST_PARTING = 32, 3
_MOST_FRAME_BYTES = 256 << 10
_COLUMNS = "fetch", "bus", "control", "address", "data", "power"


def lock_step(
    emulator: Emulator, settings: EmulatorSettings, wanted: CaptureSettings
) -> LockStep | str:
    """Return the engine, or why Unicorn runs instead."""
    inputs, noise = emulator.inputs, noise_table(settings.noise)
    if settings.engine == "unicorn":
        return "it was asked for"
    if not emulator.core.lift:
        return "the lock-step engine is for Cortex-M cores"
    if inputs.dtype.itemsize > _MOST_FRAME_BYTES:
        return f"the arguments are over {_MOST_FRAME_BYTES >> 10} KiB"
    ((_, first),) = emulator.record(inputs.frames(np.array([FIRST_REFERENCE]), np.array([HELD])))
    engine = LockStep(emulator, first.fetch.copy(), first.bus.copy(), noise)
    traces = np.arange(_PROBES) + _FIRST_PROBE
    alive = engine.survivors(inputs.frames(traces, np.where(traces % 2, traces, HELD)), traces)
    if np.count_nonzero(~alive) > _MOST_PARTING:
        return engine.refusal
    if what := _difference(engine, emulator, traces[alive][:MIN_LANES], settings.noise, wanted):
        raise KernelError(
            f"The lock-step engine and Unicorn disagree on {what}. That is a fault of leakbench: "
            'set engine = "unicorn", and please report it'
        )
    return engine


def _difference(
    engine: LockStep,
    emulator: Emulator,
    traces: NDArray[np.int64],
    noise: float,
    wanted: CaptureSettings,
) -> str | None:
    """Make the same calls in both, as sums and as recordings, and name what differs."""
    inputs, labels = emulator.inputs, (traces % 2).astype(np.uint8)
    theirs, recorded, summed = (
        inputs.frames(traces, np.where(labels, traces, HELD)) for _ in range(3)
    )

    def columns(recordings: Iterable[tuple[slice, Recording]]) -> dict[str, NDArray[Any]]:
        parts = []
        for part, made in recordings:
            made.add_power(noise_table(noise), inputs.seed, traces[part])
            parts.append([getattr(made, name).copy() for name in _COLUMNS])
        return dict(zip(_COLUMNS, map(np.concatenate, zip(*parts, strict=True)), strict=True))

    expected, length = columns(emulator.record(theirs)), len(engine.fetch)
    if len(expected["fetch"]) != len(traces) * length:
        return "the length of a trace"
    if len(traces) * length <= RECORDING_SAMPLES:
        made = engine.record(recorded, traces)
        for name, samples in expected.items():
            if not made or not np.array_equal(getattr(made, name), samples):
                return f"the samples of {name}"
        if not np.array_equal(as_bytes(recorded), as_bytes(theirs)):
            return "what a call returns"
    order, wrong = max(wanted.orders), list[str]()

    def compare(
        channel: Channel, first: int, low: NDArray[np.int64], high: NDArray[np.uint64], sign: int
    ) -> None:
        samples = expected[channel].reshape(len(traces), -1)[:, first : first + low.shape[2]]
        sums = PowerSums(2 * order)
        sums.add(Ragged(samples.ravel(), np.arange(len(traces) + 1) * low.shape[2], labels))
        if not (np.array_equal(sums.low, low) and np.array_equal(sums.high, high)):
            wrong.append(f"the sums of {channel}")

    kept = engine.sum(summed, traces, labels, wanted.channels, order, compare).kept
    return next(iter(wrong), None if kept.all() else "which calls take one path")
