"""Matches the fields of a file to its traces, and says why one cannot be used."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from leakbench.capture.recordings.recording import Recording, has_any_role, has_role, left_out
from leakbench.capture.recordings.table import Table
from leakbench.errors import InputError

_LONGEST_KEY = 1 << 16


def with_fields(recording: Recording, openers: Mapping[str, Callable[[], Table]]) -> Recording:
    """Return the recording with these fields. One that cannot be opened becomes `unusable`."""
    fields, unusable = dict(recording.fields), dict(recording.unusable)
    for name, opener in openers.items():
        try:
            fields[name] = opener()
        except InputError as error:
            unusable[name] = str(error)
    return replace(recording, fields=fields, unusable=unusable)


def matched(recording: Recording) -> Recording:
    """Return the recording with a row of every field for each trace.

    A key that is a single row or column is repeated. Any other field of another length is unusable.
    """
    rows, fields, unusable = recording.samples.rows, {}, dict(recording.unusable)
    for name, table in recording.fields.items():
        is_vector = 1 in (table.rows, table.width) and 0 < table.rows * table.width <= _LONGEST_KEY
        if table.rows == rows:
            fields[name] = table
        elif has_role(name, "key") and is_vector:
            key = np.concatenate([*table.blocks()]).ravel()
            fields[name] = Table.of(np.broadcast_to(key, (rows, len(key))))
        else:
            unusable[name] = (
                f"{recording.path} has {rows:,} traces, and {table.rows:,} rows of `{name}`"
            )
    notes = [left_out(name, reason) for name, reason in unusable.items() if has_any_role(name)]
    return replace(recording, fields=fields, unusable=unusable, notes=[*recording.notes, *notes])
