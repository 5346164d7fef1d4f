"""Reads leakbench's own trace store, without the rows that it marks as excluded."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np

from leakbench.analysis.grouping import Mask
from leakbench.analysis.moments import Counts
from leakbench.analysis.significance import unequal_rates
from leakbench.capture.checkpoint import StoreLocation
from leakbench.capture.recordings.recording import Recording
from leakbench.capture.recordings.source import RecordedSource, randomly_labelled_source
from leakbench.capture.recordings.table import Table
from leakbench.capture.store import Store, open_store
from leakbench.capture.store.group import existing_store
from leakbench.errors import InputError
from leakbench.leakage import Leakage
from leakbench.results import Channel, counted
from leakbench.targets.manifests.manifest import SEED
from leakbench.targets.platforms.boards import TRIGGER_LEAD_CYCLES
from leakbench.tomlfile import parse

_FIELDS = "labels", "inputs", "outputs", "lengths", "cycles"
_BUILD = "target", "platform", "compiler", "opt"
_LOWER_GAIN = "set a lower `gain`, or widen an oscilloscope's range, with another --out"
NO_CONTROL = "No control has shown that the set-up can see a leak."
_RETRY_ALPHA = 1e-3  # the chance that failures by chance leave a run without a verdict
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
    """Return a recording of each channel, or of those that `array` names with commas between."""
    store = open_store(path)
    kept = store.counted
    dead = store.rows - int(kept.sum())
    notes = [f"Left out: {counted(dead, 'trace')} taken while the set-up was dead."] if dead else []
    if path.name.endswith(".control.zarr"):
        notes.append("These are a control, with the same secret in both classes.")
    if not store.keeps_prepared_inputs and any(f["name"] == SEED for f in _fields(store)):
        notes.append("This store has the inputs as they were drawn, before `prepare` ran.")
    if "set_up" in store.provenance:
        notes.append("The campaign's own result says what part of the call these cover.")
        notes += [] if store.provenance["set_up"].get("has_known_leak", True) else [NO_CONTROL]
    if model := store.identity.get("leakage"):
        notes += parse(Leakage, model, str(path)).assumptions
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
    cycles = store.read("cycles", slice(None))[kept] if "cycles" in tables else None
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
            doubt=_doubt(store, cycles),
            cycles=cycles,
            numbers=np.flatnonzero(kept) if dead else None,
            limits=_limits(store),
            control=_control(store),
        )
        for channel in channels
        if channel in wanted
    ]


def stored_source(store: Store, wanted: Mask, samples: int) -> RecordedSource:
    """Return a source of the `wanted` rows of the power traces that a scope has put in a store."""
    return randomly_labelled_source(_power(store, wanted), range(samples), _LOWER_GAIN)


def _power(store: Store, wanted: Mask) -> Recording:
    power, labels = (_table(store, name) for name in ("power", "labels"))
    if wanted.all():
        return Recording(store.path, power, {"labels": labels}, limits=_limits(store))
    return Recording(
        store.path,
        power.where(wanted),
        {"labels": labels.where(wanted)},
        numbers=np.flatnonzero(wanted),
        limits=_limits(store),
    )


def _limits(store: Store) -> tuple[int, int] | None:
    """Return the lowest and the highest code of the ADC, if the store says what they are."""
    bits = store.provenance.get("bits")
    return (0, 2**bits - 1) if bits else None


def control_of(store: Store) -> StoreLocation:
    """Return where the fixed-against-fixed control traces of a board's store are kept.

    The control's identity includes the store's id, so it is valid for no later store at that path.
    """
    identity = {**store.identity, "control of the store": store.provenance.get("id")}
    return StoreLocation(store.path.with_suffix(".control.zarr"), identity)


def _control(store: Store) -> Recording | None:
    location = control_of(store)
    control = existing_store(location.path)
    if control and control.rows and control.identity == location.identity:
        return _power(control, control.counted)
    return None


def dead_set_up(store: Store) -> str:
    """Return why a board's capture stopped, once its control has failed."""
    has_known_leak = store.provenance["set_up"].get("has_known_leak", True)
    missed = "did not show a known leak" if has_known_leak else "showed only noise"
    return (
        f"The set-up {missed}, so capture stopped, and the traces since the last good control do "
        "not count. Check the probe and the gain, or raise `control_traces`; the same command "
        "resumes."
    )


def outlasting(store: Store, cycles: Counts) -> int:
    """Return how many of a board's calls went on after the last sample."""
    set_up = store.provenance["set_up"]
    window_end = set_up["offset"] + set_up["samples"]
    last = window_end / set_up["samples_per_cycle"] - TRIGGER_LEAD_CYCLES
    return int(np.count_nonzero(cycles > max(last, 0)))


def outlasting_doubt(store: Store, calls: int) -> str:
    """Return a warning if calls outlasted a trace whose length the user did not choose."""
    if not calls or store.identity.get("samples") is not None:
        return ""
    return (
        f"{counted(calls, 'call')} outlasted the {store.provenance['set_up']['samples']:,} samples "
        "that were measured for a trace: set `samples`, with another --out."
    )


def retrying_doubt(store: Store) -> str:
    """Return a warning if the calls of one class have failed more often than those of the other."""
    retried = np.array(store.state.get("retried", (0, 0)))
    if not retried.any():
        return ""
    traces = np.bincount(store.read("labels", slice(None)), minlength=2)
    if not unequal_rates(retried[:, None], traces[:, None], _RETRY_ALPHA).size:
        return ""
    return (
        "Failures depend on the class: {:,} traces of the fixed class and {:,} of the random class "
        "were taken again. That can be a leak in itself, and the calls that failed are not in the "
        "traces: find out why they fail.".format(*retried)
    )


def _doubt(store: Store, cycles: Counts | None) -> str:
    """Return a reason not to trust a verdict of no leak from a board's store, or else ""."""
    if store.state.get("checked", store.rows) < store.rows:
        return _UNCHECKED
    if store.state.get("failed"):
        return dead_set_up(store)
    if cycles is None or "set_up" not in store.provenance:
        return ""
    return outlasting_doubt(store, outlasting(store, cycles)) or retrying_doubt(store)
