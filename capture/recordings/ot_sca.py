"""Reads the SQLite databases of OpenTitan's ot-sca.

The table `traces` has a row for each trace, with its wave and its data as blobs. The table
`metadata` has a pickle, which is never loaded. Each query reads one block, so that a capture that
is still writing does not wait long for its lock.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakbench.capture.recordings.fields import with_fields
from leakbench.capture.recordings.files import on_disk, reading
from leakbench.capture.recordings.pickled import plain_value
from leakbench.capture.recordings.recording import MOST_TRACES, Recording, refuse_array
from leakbench.capture.recordings.sample_type import (
    USUAL,
    named_type,
    refuse_unusual,
    sample_size,
)
from leakbench.capture.recordings.table import Array, Table
from leakbench.errors import InputError
from leakbench.results import counted

MOST_METADATA = 128 << 20  # it may hold the FPGA's bitstream

_FIELDS = "plaintext", "ciphertext", "key"
_POSITIONS = "x_pos", "y_pos"
_BYTE = np.dtype(np.uint8)
_SURVEY_ROWS = 4096
_PROBE_ROWS = 256
_LOWEST_ROWID = -(2**63)

Sizes = NDArray[np.int32]


class _Database:
    """Reads the traces that a database had when it was opened, and never writes to it."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.path = path
        with reading(path), path.open("rb") as file:
            header = file.read(100)
        if not header.startswith(b"SQLite format 3\0"):
            pointer = header.startswith(b"version https://git-lfs")
            problem = "a pointer of Git LFS: run `git lfs pull`" if pointer else "not SQLite's"
            raise InputError(f"{path} is {problem}")
        # In WAL mode even a reader makes files beside the database, unless that is immutable.
        is_closed_wal = header[18:19] == b"\2" and not Path(f"{path.resolve()}-wal").exists()
        uri = f"{path.resolve().as_uri()}?mode=ro&immutable={is_closed_wal:d}"
        with self._translated_errors():
            connection = sqlite3.connect(uri, uri=True, check_same_thread=False)
        self._connection = stack.enter_context(closing(connection))
        self._query("PRAGMA trusted_schema = OFF")
        self.columns = self._columns_of("traces")
        if on_disk(path).size % self._query("PRAGMA page_size")[0][0]:
            raise InputError(f"{path} is truncated: it ends within a page")
        if "wave" not in self.columns:
            raise InputError(f"{path} is not ot-sca's: it has no table `traces` with a `wave`")
        self.rows: int = self._query(
            "SELECT count(*) FROM (SELECT 1 FROM traces LIMIT ?)", MOST_TRACES + 1
        )[0][0]
        if not 0 < self.rows <= MOST_TRACES:
            count = f"over the limit of {MOST_TRACES:,}" if self.rows else "no"
            raise InputError(f"{path} has {count} traces")

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            problem = {
                "SQLITE_CORRUPT": "is truncated or damaged",
                "SQLITE_BUSY": "is locked by a program that writes to it: try again",
                "SQLITE_READONLY_ROLLBACK": "has a write that did not finish: open it once with "
                "ot-sca or sqlite3, which undoes that",
            }.get(getattr(error, "sqlite_errorname", ""), f"cannot be read: {error}")
            raise InputError(f"{self.path} {problem}") from None
        except UnicodeDecodeError:  # SQLite's own message quotes the damaged schema
            raise InputError(f"{self.path} is truncated or damaged") from None

    def _query(self, sql: str, *values: object) -> list[Any]:
        with self._translated_errors():
            return self._connection.execute(sql, values).fetchall()

    def _columns_of(self, table: str) -> list[str]:
        """Return the stored columns of a table. A view has none, as its query may never end."""
        stored = "SELECT 1 FROM sqlite_master WHERE type = 'table' AND rootpage AND name = ?"
        if not self._query(stored, table):
            return []
        return [name for (name,) in self._query("SELECT name FROM pragma_table_info(?)", table)]

    def _blocks(self, terms: str, size: int) -> Iterator[list[Any]]:
        """Yield the rowid and the `terms` of `size` traces at a time, in the order of capture."""
        sql = f"SELECT rowid, {terms} FROM traces WHERE rowid >= ? ORDER BY rowid LIMIT ?"
        start = _LOWEST_ROWID
        for first in range(0, self.rows, size):
            wanted = min(size, self.rows - first)
            block = self._query(sql, start, wanted)
            if len(block) < wanted:
                raise self._changed()
            start = block[-1][0] + 1
            yield block

    def _changed(self) -> InputError:
        return InputError(f"{self.path} is damaged, or has changed while it was read")

    def sizes(self, column: str) -> Sizes:
        """Return the bytes of a column in each trace: 0 for NULL, and -1 for what is no blob."""
        term = f"CASE typeof({column}) WHEN 'blob' THEN length({column}) WHEN 'null' THEN 0 ELSE -1"
        blocks = self._blocks(f"{term} END", _SURVEY_ROWS)
        return np.concatenate([np.array([row[1] for row in block], np.int32) for block in blocks])

    def probe_moved(self) -> bool:
        """Return whether the traces were taken at several positions of a probe."""
        if not set(_POSITIONS) <= set(self.columns):
            return False
        seen = set()
        for block in self._blocks(", ".join(_POSITIONS), _SURVEY_ROWS):
            seen |= {row[1:] for row in block}
            if len(seen) > 1:
                return True
        return False

    def table(self, column: str, sizes: Sizes, dtype: np.dtype[Any]) -> Table:
        """Return the blobs of a column, which have these `sizes`. Shorter ones end in zeros."""
        longest = int(sizes.max())

        def pieces(size: int) -> Iterator[Array]:
            for number, block in enumerate(self._blocks(column, size)):
                blobs = [row[1] for row in block]
                found = [len(blob) if isinstance(blob, bytes) else -1 for blob in blobs]
                if found != sizes[number * size :][:size].tolist():
                    raise self._changed()
                data = b"".join(blob.ljust(longest, b"\0") for blob in blobs)
                yield np.frombuffer(data, dtype).reshape(len(blobs), -1)

        return Table(self.rows, longest // dtype.itemsize, dtype, pieces)

    def stated_samples(self) -> object:
        """Return `num_samples` of the metadata, or None. A capture that was stopped has none."""
        if "data" not in self._columns_of("metadata"):
            return None
        sql = "SELECT data FROM metadata WHERE typeof(data) = 'blob' AND length(data) <= ? LIMIT 1"
        for (blob,) in self._query(sql, MOST_METADATA):
            text = plain_value(blob)  # ot-sca pickles its dictionary, and then that pickle as text
            inner = plain_value(text.encode("latin1", "replace")) if isinstance(text, str) else text
            return inner.get("num_samples") if isinstance(inner, dict) else None
        return None


def _field(database: _Database, column: str, sizes: Sizes) -> Table:
    odd = (sizes != sizes[0]) | (sizes <= 0)
    if odd.any():
        trace = int(odd.argmax())
        found = counted(max(int(sizes[trace]), 0), "byte")
        first = f", and trace 0 has {sizes[0]:,}" if trace else ""
        raise InputError(f"trace {trace:,} of {database.path} has {found} of `{column}`{first}")
    return database.table(column, sizes, _BYTE)


def _sample_type(database: _Database, sizes: Sizes, given: str | None) -> tuple[np.dtype[Any], str]:
    """Return the type of the samples, and a note that says where it comes from."""
    path, size = database.path, sample_size(int(sizes.max()), database.stated_samples())
    if given is None:
        waves, shortest = database.table("wave", sizes, _BYTE), int(sizes.min())
        Recording(path, database.table("wave", sizes, USUAL))  # refuses waves that are too long
        some = next(waves.blocks(min(_PROBE_ROWS, waves.block_rows)))
        refuse_unusual(path, size, some[:, : shortest - shortest % 2], not (sizes % 2).any())
        return USUAL, "The samples were read as uint16, as ot-sca reads them."
    dtype = named_type(given)
    if (odd := sizes % dtype.itemsize).any():
        trace = int(odd.nonzero()[0][0])
        raise InputError(
            f"trace {trace:,} of {path} has {sizes[trace]:,} bytes, which are not a whole number "
            f"of {dtype}"
        )
    note = f"The samples were read as {dtype}"
    if size is not None and size != dtype.itemsize:
        note += f", though the metadata gives each {size * 8} bits"
    return dtype, f"{note}."


def read(
    path: Path, array: str | None, stack: ExitStack, dtype: str | None = None
) -> list[Recording]:
    refuse_array(path, array)
    database = _Database(path, stack)
    sizes = database.sizes("wave")
    if sizes.min() <= 0:
        raise InputError(f"trace {sizes.argmin():,} of {path} has no wave")
    kind, note = _sample_type(database, sizes, dtype)
    notes = [note]
    if database.probe_moved():
        notes.append("The probe was at several positions, whose traces are taken together.")
    lengths = Table.of(sizes // kind.itemsize) if np.ptp(sizes) else None
    recording = Recording(
        path,
        database.table("wave", sizes, kind),
        {"lengths": lengths} if lengths else {},
        lengths=lengths,
        notes=notes,
    )
    openers = {
        column: partial(_field, database, column, own)
        for column in _FIELDS
        if column in database.columns and (own := database.sizes(column)).any()
    }
    return [with_fields(recording, openers)]
