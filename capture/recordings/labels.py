"""Finds each trace's class, from a label file, from a field, or from the input that repeats."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from leakbench.capture.recordings.files import on_disk
from leakbench.capture.recordings.label_text import read_labels
from leakbench.capture.recordings.npy import NpyArray
from leakbench.capture.recordings.recording import Recording, has_role, selected, split_selection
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
        return _of_file(recording, file, field)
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
    for name, reason in recording.unusable.items():
        # Another field may have two values for other reasons, so it stands in for no lost one.
        lost_input = has_role(name, "input") and not recording.named("labels", "input")
        if lost_input or (has_role(name, "labels") and not recording.named("labels")):
            raise InputError(f"{reason}. Give --labels FILE or --field NAME")
    for other in found[1:]:
        if np.ptp(other.labels ^ found[0].labels):
            raise InputError(
                f"{recording.path}: {found[0].source} and {other.source} give different classes: "
                "choose with --field"
            )
    return found[0]


def _of_file(recording: Recording, file: Path, column: str | None) -> Classes:
    table = label_table(recording, file, column)
    suffix = column if column and _position(column) is not None else ""
    labels = _split(table, f"{file}{suffix}", two=table.width == 1 and not suffix)[0]
    return Classes(labels, file.name + suffix)


def _position(column: str | None) -> range | None:
    """Return the columns that [N] or [FIRST:END] selects, or None for a column's name."""
    name, elements = split_selection(column or "")
    return None if name else elements


def label_table(
    recording: Recording, file: Path, column: str | None, values: bool = False
) -> Table:
    """Read a .npy or text file of labels, as a table that must have a row for each trace."""
    traces, position = recording.samples.rows, _position(column)
    if file.suffix.lower() != ".npy":
        if position is not None and len(position) != 1:
            raise InputError(f"{file} is text, so --field takes one column of it, such as [0]")
        table = Table.of(read_labels(file, position.start if position else column, values))
    elif column is not None and position is None:
        raise InputError(f"{file} has no named columns: give --field '[N]', or leave it out")
    else:
        table = NpyArray.of(on_disk(file)).table()
        if (table.rows, table.width) == (1, traces):
            table = Table.of(next(table.blocks())[0])
        if position is not None and table.rows == traces:
            table = selected(table, position, str(column), str(file))
    if table.rows != traces:
        transposed = table.rows == recording.samples.width
        hint = " Is it saved as (samples, traces)?" if transposed else ""
        counts = f"{file} has {table.rows:,} labels, and {recording.path} {traces:,} traces."
        raise InputError(" ".join([counts + hint, *recording.notes]))
    return table


def _of_field(recording: Recording, field: str) -> Classes:
    """Return the classes that a field gives. A suffix [N] or [FIRST:END] selects elements."""
    two = has_role(split_selection(field)[0], "labels")
    labels, repeats = _split(recording.field(field), f"`{field}`", two)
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
