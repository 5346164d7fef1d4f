"""Finds each trace's class, from a label file, from a field, or from the input that repeats."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from leakbench.capture.recordings.files import on_disk
from leakbench.capture.recordings.label_text import read_labels
from leakbench.capture.recordings.npy import NpyArray
from leakbench.capture.recordings.recording import Recording, has_role
from leakbench.capture.recordings.table import Table, bytes_of
from leakbench.errors import InputError

Labels = NDArray[np.uint8]


@dataclass(frozen=True)
class Classes:
    labels: Labels
    source: str  # where the labels come from, in words for the report


class _NoClassesError(InputError):
    """Reports values that could be read, but do not split the traces into two classes."""


def classes_of(recording: Recording, file: Path | None, field: str | None) -> Classes:
    """Return the traces' classes: from `file`, from `field`, or else from a field that has them.

    If both are given, `field` is a column of `file`.
    """
    if file is not None:
        return Classes(_of_file(recording, file, field), file.name)
    if field is not None:
        return _of_field(recording, field)
    found, reasons = [], []
    for names in (recording.named("labels"), recording.named("input", "key")):
        for name in names:
            try:
                found.append(_of_field(recording, name))
            except _NoClassesError as error:
                reasons.append(f"{error}. ")
        if found:
            break
    if not found:
        or_field = " or --field NAME" if recording.fields else ""
        raise InputError(
            f"{recording.path} does not say which trace is in which class. {''.join(reasons)}"
            f"Give --labels FILE{or_field}. {recording.listing}"
        )
    for other in found[1:]:
        if np.ptp(other.labels ^ found[0].labels):
            raise InputError(
                f"{recording.path}: {found[0].source} and {other.source} give different classes: "
                "choose with --field"
            )
    return found[0]


def _of_file(recording: Recording, file: Path, column: str | None) -> Labels:
    table = label_table(recording, file, column)
    return _split(table, str(file), two=table.width == 1)[0]


def label_table(
    recording: Recording, file: Path, column: str | None, values: bool = False
) -> Table:
    """Read a .npy or text file of labels, as a table that must have a row for each trace."""
    traces = recording.samples.rows
    if file.suffix.lower() != ".npy":
        table = Table.of(read_labels(file, column, values))
    elif column is not None:
        raise InputError(f"{file} has no named columns: leave out --field")
    else:
        table = NpyArray.of(on_disk(file)).table()
        if (table.rows, table.width) == (1, traces):
            table = Table.of(next(table.blocks())[0])
    if table.rows != traces:
        transposed = table.rows == recording.samples.width
        hint = " Is it saved as (samples, traces)?" if transposed else ""
        counts = f"{file} has {table.rows:,} labels, and {recording.path} {traces:,} traces."
        raise InputError(" ".join([counts + hint, *recording.notes]))
    return table


def _of_field(recording: Recording, field: str) -> Classes:
    """Return the classes that a field gives. A suffix [N] or [FIRST:END] selects elements."""
    name, first, end = field, None, None
    if field not in recording.fields and (cut := re.fullmatch(r"(.+)\[(\d+)(?::(\d+))?\]", field)):
        name, first, end = cut[1], int(cut[2]), int(cut[3] or int(cut[2]) + 1)
    table = recording.field(name)
    if first is not None and end is not None:
        if not first < end <= table.width:
            raise InputError(f"there is no `{field}`: `{name}` has {table.width:,} elements")
        table = table.part(first, end)
    labels, repeats = _split(table, f"`{field}`", two=has_role(name, "labels"))
    return Classes(labels, f"the value of `{field}` that repeats" if repeats else f"`{field}`")


def _keys(table: Table, name: str) -> NDArray[np.generic]:
    """Return a value for each row, which equal rows share: its one element, or else a hash."""
    size = table.width * table.dtype.itemsize
    if not size:
        raise _NoClassesError(f"{name} is empty")
    weights = np.random.default_rng(0).integers(0, 2**64, size, np.uint64)
    keys = []
    for block in table.blocks(max(1, table.block_rows // table.dtype.itemsize)):
        if block.dtype.kind == "f":
            if np.isnan(block).any():
                raise InputError(f"{name} holds NaN")
            block = block + 0  # which turns −0 into 0
        keys.append(block[:, 0] if table.width == 1 and size <= 32 else bytes_of(block) @ weights)
    return np.concatenate(keys)


def _split(table: Table, name: str, two: bool) -> tuple[Labels, bool]:
    """Return each row's class, and whether the split is one repeated value against many others.

    With `two`, that split is refused, and there must be exactly two values.
    """
    keys = _keys(table, name)
    values, counts = np.unique(keys, return_counts=True)
    if len(values) == 1:
        raise _NoClassesError(f"{name} puts every trace in a single class, and a test needs two")
    if len(values) == 2:
        return (keys != values[0]).astype(np.uint8), False
    if two:
        raise _NoClassesError(f"{name} has {len(values):,} different labels, and a test needs two")
    second, most = np.partition(counts, -2)[-2:].tolist()
    # The commonest value must stand well above the next, since a narrow input repeats values by
    # chance. The next must not be most of the rest, or it is a third class and not random input.
    if most < 4 * (second + 1) or 2 * second > len(keys) - most:
        raise _NoClassesError(
            f"{name} has {len(values):,} different values, of which no single one repeats as a "
            "fixed input would"
        )
    return (keys != values[counts.argmax()]).astype(np.uint8), True
