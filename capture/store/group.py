"""Implements the trace store: a Zarr 3 group that grows by whole batches, and survives any kill.

The group's zarr.json is the only record of what is committed: the rows, the state and, as
consolidated metadata, each array's shape. A batch is committed by replacing that file, once its
chunks are on disk. Committed rows never change, so readers need no lock.
"""

import errno
import fcntl
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakbench.capture.store import disk
from leakbench.capture.store.column import Column, Json
from leakbench.errors import InputError, LeakbenchError

FORMAT = 2
# Defaults for keys that an older store's identity lacks. A store of simulated traces that names no
# leakage model was made when there was only one.
_IDENTITY_DEFAULTS = {"model": 1}

_METADATA = "zarr.json"
_MOST_SKIPPED = 4  # a gap of up to this many rows is read through


class Store:
    """Gives access to the committed rows of a store. Only one from `writing` can be changed."""

    path: Path
    format: int
    rows: int
    identity: Json
    provenance: Json
    state: Json

    def __init__(self, path: Path) -> None:
        self.path = path
        self._writable = self._is_clean = False
        self._load()

    @property
    def keeps_prepared_inputs(self) -> bool:
        """Return whether `inputs` are as `prepare` left them. Format 1 has them as drawn."""
        return self.format > 1

    @property
    def columns(self) -> list[str]:
        return list(self._columns)

    def read(self, column: str, rows: slice) -> NDArray[Any]:
        """Return consecutive rows of a column. Narrower rows end in zeros."""
        if column not in self._columns:
            raise InputError(f"{self.path}: the store has no column `{column}`")
        first, end, step = rows.indices(self.rows)
        if step != 1:
            raise ValueError("rows are read in steps of 1")
        array, lengths = self._columns[column], self._columns.get("lengths")
        if lengths and array.width > array.chunk[1]:
            return array.read(first, end, lengths.read(first, end))
        return array.read(first, end)

    def take(self, column: str, rows: NDArray[np.int64]) -> NDArray[Any]:
        """Return the rows of a column that have these ascending numbers."""
        gaps = np.flatnonzero(np.diff(rows) > _MOST_SKIPPED) + 1
        pieces = []
        for run in np.split(rows, gaps):
            piece = self.read(column, slice(run[0], run[-1] + 1))
            pieces.append(piece if len(piece) == len(run) else piece[run - run[0]])
        return np.concatenate(pieces) if pieces[1:] else pieces[0]

    @property
    def counted(self) -> NDArray[np.bool_]:
        """Return a mask of the rows that count: all but those that the state has as `excluded`."""
        counted = np.ones(self.rows, np.bool_)
        for first, end in self.state.get("excluded", []):
            counted[first:end] = False
        return counted

    def append(
        self, columns: Mapping[str, NDArray[Any]], state: Mapping[str, Any] | None = None
    ) -> None:
        """Commit a batch of rows, together with `state` if it is given."""
        with self._changing():
            count = self._check_batch(columns)
            grown, unsynced, drafts = {}, set(), list[Path]()
            for name, values in columns.items():
                column = self._columns.get(name)
                if column is None:
                    column = Column.for_batches_like(self.path / name, values, "lengths" in columns)
                    column.path.mkdir()
                    disk.swap(column.path / _METADATA, _encoded(column.metadata(0)))
                    unsynced.add(self.path)
                grown[name] = replace(column, width=max(column.width, values[0].size))
                chunks = grown[name].chunks(self.rows, values, columns.get("lengths"))
                drafts += [disk.draft(*each) for each in chunks]
                unsynced.add(column.path)
            disk.publish(drafts)
            self._commit(self.rows + count, grown, self.state if state is None else state, unsynced)

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Commit a new state, without adding rows."""
        with self._changing():
            self._commit(self.rows, self._columns, state, set())

    def _check_batch(self, columns: Mapping[str, NDArray[Any]]) -> int:
        """Return a batch's number of rows, or raise ValueError if it does not fit the store."""
        if self._columns and set(columns) != set(self._columns):
            raise ValueError(f"the store's columns are {self.columns}, not {list(columns)}")
        for name, values in columns.items():
            if not name.isidentifier() or values.ndim > 2 or values.dtype.kind not in "biuf":
                raise ValueError(f"`{name}`, of {values.dtype} {values.shape}, is not a column")
            known, kind = self._columns.get(name), values.dtype.newbyteorder("<")
            if known and (known.dtype, known.flat) != (kind, values.ndim == 1):
                raise ValueError(f"`{name}` has changed to {values.dtype} {values.shape}")
        counts = {len(values) for values in columns.values()}
        if len(counts) != 1 or 0 in counts:
            raise ValueError(f"a batch has one positive number of rows, not {sorted(counts)}")
        return counts.pop()

    def _load(self) -> None:
        try:
            group = json.loads((self.path / _METADATA).read_bytes())
            ours = group["attributes"]["leakbench"]
            found = ours["format"]
            if found in (1, FORMAT):
                arrays = group["consolidated_metadata"]["metadata"]
                self._columns = {
                    name: Column.from_metadata(self.path / name, arrays[name])
                    for name in ours["columns"]
                    if name.isidentifier()
                }
                # One without traces has nothing of the old format yet.
                self.format = found if self._columns else FORMAT
                self.rows, self.state = int(ours["rows"]), dict(ours["state"])
                self.identity, self.provenance = dict(ours["identity"]), dict(ours["provenance"])
                return
        except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError):
            problem = "is not a leakbench trace store" if self.path.exists() else "does not exist"
            raise InputError(f"{self.path} {problem}") from None
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}") from None
        raise InputError(
            f"{self.path}: its format is {found}, and this leakbench reads stores of formats "
            f"1 to {FORMAT}"
        )

    def _commit(
        self, rows: int, columns: dict[str, Column], state: Mapping[str, Any], unsynced: set[Path]
    ) -> None:
        state = _as_json(state)
        head = {"format": self.format, "identity": self.identity, "provenance": self.provenance}
        _write_group(self.path, head, rows, columns, state, unsynced)
        self.rows, self._columns, self.state = rows, columns, state

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Guard a change to the store, after cleaning up what any interrupted change has left."""
        if not self._writable:
            raise ValueError(f"{self.path} is not open for writing")
        with _translated_errors(self.path):
            if not self._is_clean:
                self._clean_up()
            self._is_clean = False
            yield
            self._is_clean = True

    def _clean_up(self) -> None:
        """Delete uncommitted files, and bring each array's own zarr.json up to date."""
        self._load()
        (self.path / (_METADATA + disk.DRAFT)).unlink(missing_ok=True)
        if not self._columns:
            for folder in filter(Path.is_dir, list(self.path.iterdir())):
                shutil.rmtree(folder)
        for column in self._columns.values():
            column.trim(self.rows)
        for column in self._columns.values():
            disk.swap(column.path / _METADATA, _encoded(column.metadata(self.rows)))
        self._is_clean = True


def _encoded(document: Mapping[str, Any]) -> bytes:
    return json.dumps(dict(document), allow_nan=False).encode()


def _as_json(values: Mapping[str, Any]) -> Json:
    """Return `values` as they will read back: a copy, with lists for tuples."""
    return dict(json.loads(_encoded(values)))


def _write_group(
    path: Path,
    head: Json,
    rows: int,
    columns: dict[str, Column],
    state: Json,
    unsynced: Iterable[Path] = (),
) -> None:
    """Replace the group's zarr.json, once the `unsynced` paths are on disk. This is the commit.

    `head` has what never changes: the format, the identity and the provenance.
    """
    ours = {**head, "rows": rows, "columns": list(columns), "state": state}
    arrays = {name: column.metadata(rows) for name, column in columns.items()}
    group = {
        "zarr_format": 3,
        "node_type": "group",
        "attributes": {"leakbench": ours},
        "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": arrays},
    }
    disk.swap(path / _METADATA, _encoded(group), after=unsynced)
    disk.sync(path)


@contextmanager
def _translated_errors(path: Path) -> Iterator[None]:
    """Turn an OSError from writing the store into a LeakbenchError that names the store."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise LeakbenchError(
                f"{path}: the disk is full. Free some space, and the same command resumes."
            ) from None
        raise LeakbenchError(f"cannot write the store {path}: {error.strerror}") from None


@contextmanager
def _locked(path: Path, kind: int) -> Iterator[None]:
    """Lock the store's folder with flock, which the kernel releases however the process ends."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    except NotADirectoryError:
        raise InputError(f"{path} is not a leakbench trace store") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    try:
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"{path}: another writer holds this store. Wait for it, or choose another --out."
            ) from None
        yield
    finally:
        os.close(descriptor)


def _is_empty(path: Path) -> bool:
    """Return whether a folder is empty, apart from what a kill during a store's creation leaves."""
    return all(entry.name == _METADATA + disk.DRAFT for entry in path.iterdir())


def _changes(old: Json, new: Json, prefix: str = "") -> Iterator[str]:
    """Yield a phrase for each key, at any depth, whose value differs between two identities."""
    for key in {**old, **new}:
        if isinstance(old.get(key), dict) and isinstance(new.get(key), dict):
            yield from _changes(old[key], new[key], f"{prefix}{key}.")
        elif key not in old or key not in new or old[key] != new[key]:
            was, now = (json.dumps(side[key]) if key in side else "unset" for side in (old, new))
            yield f"`{prefix}{key}` was {was} and is now {now}"


def _open_matching(path: Path, identity: Mapping[str, Any]) -> Store:
    """Open a store, or raise InputError if it was made with another identity."""
    store = Store(path)
    implied = {key: v for key, v in _IDENTITY_DEFAULTS.items() if key in identity}
    if changes := "; ".join(_changes(implied | store.identity, _as_json(identity))):
        raise InputError(
            f"{path} holds the traces of another set-up: {changes}. Choose another --out, or "
            "delete the store. `leakbench analyze` still reads it."
        )
    return store


def disk_bytes(sample: Mapping[str, NDArray[Any]], batch: int, rows: int) -> int:
    """Return the bytes on disk of `rows` rows like those of `sample`, added `batch` at a time."""
    total, lengths = 0, sample.get("lengths")
    for name, values in sample.items():
        shape = values.shape[1:]
        if lengths is not None and shape and values.itemsize > 1:
            shape = (int(lengths[:batch].max()),)
        first = np.broadcast_to(np.zeros((), values.dtype), (batch, *shape))
        column = Column.for_batches_like(Path(os.devnull, name), first, lengths is not None)
        total += column.disk_bytes(values, lengths, rows)
    return total


def open_store(path: str | Path) -> Store:
    """Return what a store has committed so far. A writer may be at work on it."""
    return Store(Path(path))


def existing_store(path: Path) -> Store | None:
    """Open a store for reading, or return None if `writing` would begin a new one there."""
    return Store(path) if path.exists() and not _is_empty(path) else None


def check_store(path: str | Path, identity: Mapping[str, Any]) -> None:
    """Raise the `InputError` that `writing` would raise for this store, and change nothing."""
    folder = Path(path)
    if folder.exists():
        with _locked(folder, fcntl.LOCK_SH):
            if not _is_empty(folder):
                _open_matching(folder, identity)


@contextmanager
def writing(
    path: str | Path, identity: Mapping[str, Any], provenance: Mapping[str, Any]
) -> Iterator[Store]:
    """Make a store, or reopen the one of this `identity`, as its only writer."""
    folder = Path(path)
    with _translated_errors(folder), suppress(FileExistsError):
        folder.mkdir(parents=True)
    with _locked(folder, fcntl.LOCK_EX):
        with _translated_errors(folder):
            if _is_empty(folder):
                head = {
                    "format": FORMAT,
                    "identity": dict(identity),
                    "provenance": dict(provenance),
                }
                _write_group(folder, _as_json(head), 0, {}, {})
                disk.sync(folder.parent)
        store = _open_matching(folder, identity)
        store._writable = True
        try:
            yield store
        finally:
            store._writable = False
            with suppress(OSError):  # the next writer does it, and nothing committed depends on it
                store._clean_up()
