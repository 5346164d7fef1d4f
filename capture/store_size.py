"""Estimates the disk that a check's stores will take, by laying out a few rows as a store would."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.moments import widen
from leakbench.analysis.sequence import checkpoints
from leakbench.capture.generated import GeneratedSource
from leakbench.capture.replay import columns_of
from leakbench.capture.store import disk_bytes

# Several batches show how well a chunk is compressed, and how often long traces need another.
_BATCHES, _MOST_SAMPLES = 16, 8 << 20


def first_batch(planned: int, fitting: int) -> int:
    """Return the traces of the batch that lays a store out: half of those before the first look."""
    return max(1, min(checkpoints(planned)[0] // 2, fitting))


def simulated_bytes(source: GeneratedSource[Any], traces: int) -> int:
    """Simulate the first traces, and compress them as the store will."""
    batch = first_batch(source.planned, source.batch_size)
    numbers = np.arange(
        max(batch, min(_BATCHES * batch, _MOST_SAMPLES // source.usual_length, traces))
    )
    parts = [
        columns_of(each, each.after, source.channels)
        for each in source.capture(numbers, source.inputs.reference_calls(numbers))
    ]
    sample = {name: _joined([part[name] for part in parts]) for name in parts[0]}
    return disk_bytes(sample, batch, traces)


def _joined(parts: list[NDArray[Any]]) -> NDArray[Any]:
    if parts[0].ndim == 1:
        return np.concatenate(parts)
    return np.concatenate([widen(part, max(p.shape[1] for p in parts)) for part in parts])
