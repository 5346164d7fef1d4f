"""Foresees the disk that a check's stores will take, by laying out a few rows as a store would."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.moments import widen
from leakbench.analysis.sequence import checkpoints
from leakbench.campaigns.capture import batch_size
from leakbench.campaigns.keeping import Shelf
from leakbench.campaigns.reference import Reference
from leakbench.campaigns.replay import columns_of
from leakbench.campaigns.sources import Batch, TraceSource, open_source
from leakbench.campaigns.store import disk_bytes
from leakbench.results import Channel
from leakbench.targets.emulator import BATCH_SAMPLES
from leakbench.targets.hardware.design import Design

if TYPE_CHECKING:
    from leakbench.campaigns.boards.calibration import SetUp

# Several batches show how well a chunk is compressed, and how often long traces need another.
_BATCHES, _MOST_SAMPLES = 16, 8 << 20


def _first_batch(shelf: Shelf, fitting: int) -> int:
    """Return the traces of the batch that lays a store out: half of those before the first look."""
    return max(1, min(checkpoints(shelf.settings.traces)[0] // 2, fitting))


def simulated_bytes(shelf: Shelf, traces: int) -> int:
    """Simulate the first traces, and compress them as the store will."""
    from leakbench.campaigns.hardware.toggles import ToggleSource

    build, inputs, settings = shelf.build, shelf.inputs, shelf.settings
    source: TraceSource = (
        ToggleSource(build, inputs, settings)
        if isinstance(build, Design)
        else open_source(build, inputs, settings)
    )
    reference = Reference(source, build.places, 1)
    batch = _first_batch(shelf, batch_size(source, reference))
    numbers = np.arange(
        max(batch, min(_BATCHES * batch, _MOST_SAMPLES // reference.sites.length, traces))
    )
    parts = [
        columns_of(each, each.after, settings.channels)
        for each in source.capture(numbers, inputs.donors(numbers))
    ]
    sample = {name: _joined([part[name] for part in parts]) for name in parts[0]}
    return disk_bytes(sample, batch, traces)


def _joined(parts: list[NDArray[Any]]) -> NDArray[Any]:
    if parts[0].ndim == 1:
        return np.concatenate(parts)
    return np.concatenate([widen(part, max(p.shape[1] for p in parts)) for part in parts])


def cw305_bytes(shelf: Shelf, samples: int, traces: int) -> int:
    one, unseen = np.zeros(1, np.int64), np.zeros(samples, np.uint32)
    power: dict[Channel, NDArray[np.uint16]] = {"power": np.zeros(samples, np.uint16)}
    frames, starts = shelf.inputs.sample(1), np.array([0, samples])
    trace = Batch(one, one.astype(np.uint8), starts, power, unseen, unseen, frames)
    batch = _first_batch(shelf, BATCH_SAMPLES // samples)
    return disk_bytes(columns_of(trace, frames, ["power"]), batch, traces)


def board_bytes(shelf: Shelf, set_up: "SetUp", traces: int, resumed: bool) -> int:
    """Count the traces, their controls, and the saved sums of both."""
    from leakbench.campaigns.boards.series import saved_bytes
    from leakbench.campaigns.boards.session import batch_size as board_batch

    settings, batch = shelf.settings, board_batch(set_up.window)
    if not traces:
        return 0
    frame = np.zeros((1, shelf.inputs.dtype.itemsize), np.uint8)
    row: dict[str, NDArray[Any]] = {
        "power": np.zeros((1, set_up.samples), np.uint16),
        "labels": np.zeros(1, np.uint8),
        "cycles": np.zeros(1, np.int64),
        "inputs": frame,
        "outputs": frame,
    }
    size = disk_bytes(row, min(batch, traces), traces)
    sums = 0 if resumed else saved_bytes(set_up.samples, max(settings.orders))
    if not settings.control_every:
        return size + sums
    # A control waits for the end of a batch.
    controls = math.ceil(traces / (batch * math.ceil(settings.control_every / batch)))
    rows = settings.control_traces * (controls + (0 if resumed else 1))
    return size + 2 * sums + disk_bytes(row, min(batch, settings.control_traces), rows)
