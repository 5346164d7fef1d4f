"""leakbench's own trace store, without the rows that it marks as excluded."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np

from leakbench.campaigns.recordings.recording import Recording
from leakbench.campaigns.recordings.table import Table
from leakbench.campaigns.screening import limits_of
from leakbench.campaigns.store import Store, open_store
from leakbench.errors import InputError
from leakbench.results import Channel, counted
from leakbench.targets.manifest import SEED

_FIELDS = "labels", "inputs", "outputs", "lengths", "cycles"
_BUILD = "target", "platform", "compiler", "opt"
_UNCHECKED = "The capture stopped before a control could vouch for its last traces: resume it."


def _table(store: Store, column: str) -> Table:
    empty = store.read(column, slice(0))
    return Table.sliced(store.rows, [*empty.shape, 1][1], empty.dtype, partial(store.read, column))


def _fields(store: Store) -> list[dict[str, Any]]:
    return list(store.provenance.get("fields", []))


def _arguments(store: Store, inputs: Table) -> dict[str, Table]:
    """Return each argument as it was before the call."""
    return {
        each["name"]: inputs.part(
            each["offset"],
            each["offset"] + each["count"] * np.dtype(each["dtype"]).itemsize,
            each["dtype"],
        )
        for each in _fields(store)
    }


def read(path: Path, array: str | None, stack: ExitStack) -> list[Recording]:
    """`array` names channels, with commas between. By default all are read."""
    store = open_store(path)
    kept = store.counted
    dead = store.rows - int(kept.sum())
    notes = [f"Left out: {counted(dead, 'trace')} taken while the set-up was dead."] * bool(dead)
    if path.name.endswith(".control.zarr"):
        notes.append("These are a control, with the same secret in both classes.")
    if not store.keeps_prepared_inputs and any(f["name"] == SEED for f in _fields(store)):
        notes.append("This store has the inputs as they were drawn, before `prepare` ran.")
    if "set_up" in store.provenance:
        notes.append("The campaign's own result says what part of the call these cover.")
    channels: list[Channel] = [name for name in get_args(Channel) if name in store.columns]
    if not channels or not kept.any():
        raise InputError(" ".join([f"{path} has no traces.", *notes]))
    wanted = {name.strip() for name in array.split(",")} if array else set(channels)
    if unknown := wanted.difference(channels):
        raise InputError(f"{path} has no channel `{min(unknown)}`, only {', '.join(channels)}")
    tables = {name: _table(store, name) for name in store.columns}
    if dead:
        tables = {name: table.where(kept) for name, table in tables.items()}
    fields = {name: tables[name] for name in _FIELDS if name in tables and tables[name].width}
    return [
        Recording(
            path,
            tables[channel],
            fields,
            parts=_arguments(store, fields["inputs"]) if "inputs" in fields else {},
            lengths=fields.get("lengths"),
            channel=channel,
            simulated=bool(store.provenance.get("simulated")),
            build={key: str(store.provenance[key]) for key in _BUILD if key in store.provenance},
            notes=notes,
            doubt=_UNCHECKED * (store.state.get("checked", store.rows) < store.rows),
            cycles=store.read("cycles", slice(None))[kept] if "cycles" in tables else None,
            numbers=np.flatnonzero(kept) if dead else None,
            limits=limits_of(store),
        )
        for channel in channels
        if channel in wanted
    ]
