"""Reads the traces of a recording together with the arguments of their calls."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakbench.capture.recordings.recording import Recording, lengths_of
from leakbench.capture.recordings.table import Table, bytes_of
from leakbench.errors import InputError
from leakbench.simulator.emulator import Emulator
from leakbench.targets.inputs import HELD, RETURN, Frames, Inputs, as_bytes
from leakbench.tomlfile import suggest

_MOST_READ = 8192  # traces, of which those that repeat an earlier one's inputs are left out
_MOST_BYTES = 64 << 20  # of their frames


@dataclass(frozen=True)
class KnownCalls:
    """Holds calls with different inputs: their rows in a recording, and any recorded results."""

    rows: NDArray[np.int64]
    frames: Frames
    results: dict[str, NDArray[Any]]  # by argument


def first_rows(table: Table, count: int) -> NDArray[Any]:
    """Return the first `count` rows of a table, and read no more of it."""
    return next(table.blocks(min(count, table.rows)))


def _to_read(recording: Recording, inputs: Inputs) -> int:
    return min(recording.samples.rows, _MOST_READ, max(_MOST_BYTES // inputs.dtype.itemsize, 1))


def distinct(frames: Frames) -> NDArray[np.int64]:
    """Return the frames that repeat no earlier one. A fit would learn the others by heart."""
    rows = np.hstack(
        [bytes_of(frames[name].reshape(len(frames), -1)) for name in frames.dtype.names or ()]
    )
    return np.sort(np.unique(rows.view(f"V{rows.shape[1]}"), return_index=True)[1])


def _values(recording: Recording, field: str, name: str, like: NDArray[Any]) -> NDArray[Any]:
    """Return a field as an argument: element by element, or else as its bytes in memory."""
    values = first_rows(recording.field(field), len(like))
    count, size = like[0].size, like[0].nbytes
    if values.dtype.kind in "biuf" and values.shape[1] == count:
        with np.errstate(invalid="ignore"):
            converted = values.astype(like.dtype)
        same_bits = values.dtype.kind in "iu" and values.itemsize == like.itemsize
        if not (same_bits or like.dtype.kind == "f" or np.array_equal(converted, values)):
            raise InputError(f"the field `{field}` has values that do not fit the type of `{name}`")
        return converted.reshape(like.shape)
    is_whole = values.shape[1] == size and values.dtype.kind in "iu"
    if is_whole and (values.itemsize == 1 or 0 <= values.min() <= values.max() < 256):
        return np.ascontiguousarray(values, np.uint8).view(like.dtype).reshape(like.shape)
    raise InputError(
        f"the field `{field}` has {values.shape[1]:,} values of {values.dtype} for each trace, and "
        f"`{name}` takes {count:,} of {like.dtype}, or their {size:,} bytes"
    )


def _fields(recording: Recording, inputs: Inputs, given: Mapping[str, str]) -> dict[str, str]:
    """Return the field of each argument that has one. Only a fixed value can stand in for it."""
    manifest = inputs.manifest
    names = [each.name for each in manifest.slots] + ([RETURN] if manifest.returns else [])
    for name in given.keys() - {*names}:
        raise InputError(
            f"--input: {manifest.name} has no argument `{name}`: {suggest(name, names)}"
        )
    # A store's parts are the arguments before the call, so they hold no results.
    before = [each.name for each in manifest.slots if each.role != "output"]
    fields = {
        n: n for n in names if n in recording.fields or (n in recording.parts and n in before)
    }
    fields |= given
    for argument in manifest.args:
        name, is_fixed = argument.name, argument.name in inputs.case and argument.shares == 1
        if argument.role != "output" and name not in fields and not is_fixed:
            raise InputError(
                f"{recording.path} does not say what `{name}` was: name its field with --input "
                f"{name}=FIELD, or give it a `fixed` value. {recording.listing}"
            )
    return fields


def known_calls(recording: Recording, inputs: Inputs, given: Mapping[str, str]) -> KnownCalls:
    """Take each argument from its `given` field, or the one of its name, or its fixed value."""
    count = _to_read(recording, inputs)
    frames = inputs.frames(np.zeros(count, np.int64), np.full(count, HELD))
    outputs = {RETURN, *(each.name for each in inputs.manifest.args if each.role == "output")}
    results = {}
    for name, field in _fields(recording, inputs, given).items():
        values = _values(recording, field, name, frames[name])
        if name in outputs:
            results[name] = values
        else:
            frames[name] = values
    rows = distinct(frames)
    return KnownCalls(rows, frames[rows], {name: each[rows] for name, each in results.items()})


def drawn_calls(recording: Recording, emulator: Emulator) -> KnownCalls | None:
    """Draw the calls of a store again, or return None if it has others.

    A store has them as `prepare` left them, and an emulated call must run that itself.
    """
    inputs, stored = emulator.inputs, recording.field("inputs")
    count = _to_read(recording, inputs)
    numbers = np.arange(count) if recording.numbers is None else recording.numbers[:count]
    frames = inputs.frames(numbers, inputs.reference_calls(numbers))
    checked = numbers[:16]
    prepared = emulator.prepared(inputs.frames(checked, inputs.reference_calls(checked)))
    if not np.array_equal(as_bytes(prepared), first_rows(stored, len(checked))):
        return None
    rows = distinct(frames)
    return KnownCalls(rows, frames[rows], {})


def traces_of(recording: Recording, rows: NDArray[np.int64], window: range) -> NDArray[Any]:
    """Return a window of some traces, whose `rows` rise, as far as all of them reach."""
    lengths, parts, first = lengths_of(recording), [], 0
    end = window.stop if lengths is None else min(window.stop, int(lengths[rows].min()))
    if end <= window.start:
        raise InputError(f"a trace of {recording.path} ends before sample {window.start:,}")
    for block in recording.blocks(range(window.start, end)):
        parts.append(block[rows[(rows >= first) & (rows < first + len(block))] - first])
        if (first := first + len(block)) > rows[-1]:
            break
    return np.concatenate(parts)
