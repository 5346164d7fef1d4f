"""Downsamples a long curve for plotting, and keeps its peaks."""

import numpy as np

from leakbench.analysis.moments import Counts, Floats


def thin(values: Floats, buckets: int) -> Counts:
    """Return indices of `values`: both ends, and the lowest and highest of each of `buckets` runs.

    So a peak one sample wide survives, which it would not if every k-th point were taken. Points
    inside a flat stretch are dropped.
    """
    size = -(-len(values) // buckets)
    rows = np.pad(values, (0, -len(values) % size), mode="edge").reshape(-1, size)
    firsts = np.arange(len(rows)) * size
    ends = [0, len(values) - 1]
    kept = np.unique(np.concatenate([firsts + rows.argmin(1), firsts + rows.argmax(1), ends]))
    level = values[kept]
    flat = (level[1:-1] == level[:-2]) & (level[1:-1] == level[2:])
    return np.delete(kept, np.flatnonzero(flat) + 1)
