"""Reads traces from HDF5 files.

The fields are the datasets beside the traces, and those under `metadata`, which is a dataset of
records in ASCAD's layout and a group in that of ETS.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from leakbench.capture.recordings.files import reading
from leakbench.capture.recordings.recording import Recording, choose_array
from leakbench.capture.recordings.table import Array, Table
from leakbench.errors import InputError

_SLAB_BYTES = 128 << 20
_STRING = "S256"  # the dtype that variable-length strings are read as


def _table(path: Path, dataset: Any, member: str | None = None) -> Table | None:
    """Return a dataset, or one member of its records, if that is numbers or strings."""
    kind = dataset.dtype[member] if member else dataset.dtype
    width = math.prod(dataset.shape[1:] + kind.shape)
    dtype = np.dtype(_STRING) if kind.hasobject and h5py.check_string_dtype(kind) else kind.base
    if dtype.kind not in "biufS" or not width:
        return None

    def rows(span: slice) -> Array:
        with reading(f"{dataset.name} in {path}"):
            return np.asarray((dataset.fields(member) if member else dataset)[span], dtype)

    table = Table.sliced(dataset.shape[0], width, dtype, rows)
    # A chunk is decompressed whole for any row of it, so whole chunks are read where they fit.
    tall, fitting = (dataset.chunks or [1])[0], max(1, _SLAB_BYTES // (width * dtype.itemsize))
    return replace(table, pieces=lambda size: table.pieces(min(size + -size % tall, fitting)))


def _fields(path: Path, datasets: dict[str, Any], group: str) -> Iterator[tuple[str, Table]]:
    for name, dataset in datasets.items():
        home, _, last = name.rpartition("/")
        if home in (group, f"{group}/metadata".lstrip("/")):
            for member in dataset.dtype.names or [None]:
                if table := _table(path, dataset, member):
                    yield member or last, table


def read(path: Path, array: str | None, stack: ExitStack) -> list[Recording]:
    datasets: dict[str, Any] = {}

    def visit(name: str | bytes, node: Any) -> None:
        if isinstance(name, str) and isinstance(node, h5py.Dataset) and node.shape:
            datasets[name] = node

    try:
        stack.enter_context(h5py.File(path, "r")).visititems(visit)
    except (OSError, RuntimeError, KeyError) as error:
        raise InputError(f"{path} cannot be read as HDF5: {error}") from None
    tables = [name for name, each in datasets.items() if each.ndim == 2]
    chosen = choose_array(path, array, tables)
    samples = _table(path, datasets.pop(chosen))
    if samples is None:
        raise InputError(f"{path}: `{chosen}` does not hold real numbers")
    fields = dict(_fields(path, datasets, chosen.rpartition("/")[0]))
    return [Recording(path, samples, fields, array=chosen)]
