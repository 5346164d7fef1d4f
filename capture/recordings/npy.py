"""Reads and writes NumPy's .npy files.

Only headers go through NumPy, so nothing is unpickled or mapped into memory.
"""

import math
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import DTypeLike

from leakbench.capture.recordings.fields import with_fields
from leakbench.capture.recordings.files import File, on_disk, read_exactly, reading
from leakbench.capture.recordings.recording import (
    Recording,
    Role,
    has_any_role,
    has_role,
    refuse_array,
)
from leakbench.capture.recordings.table import BLOCK_VALUES, Array, Table
from leakbench.errors import InputError

_HEADERS: dict[int, Any] = {
    1: npy_format.read_array_header_1_0,
    2: npy_format.read_array_header_2_0,
    3: npy_format.read_array_header_2_0,  # 3 differs only in how field names are encoded
}
_TRACES = "_traces.npy"  # how the traces' file ends in a set, such as those of NewAE's courses
_USUAL_FIELDS: dict[str, Role] = {"textin": "input", "key": "key"}
_KEY_LENGTHS = 16, 24, 32, 64


@dataclass(frozen=True)
class NpyArray:
    """Describes the array in a .npy file by its header, and reads its rows in blocks."""

    file: File
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype[Any]
    offset: int

    @classmethod
    def of(cls, file: File) -> "NpyArray":
        with reading(file.name), file.open() as stream:
            try:
                major, _ = npy_format.read_magic(stream)
                shape, fortran, dtype = _HEADERS[major](stream)
                if min(shape, default=0) < 0:
                    raise ValueError
            except (ValueError, KeyError, TypeError, SyntaxError, TokenError):
                raise InputError(f"{file.name} is not a .npy file, or is truncated") from None
            return cls(file, shape, fortran, dtype, stream.tell())

    @property
    def is_plain(self) -> bool:
        """Return whether the array has rows of numbers or strings."""
        return bool(self.shape) and self.dtype.kind in "biufSU" and self.dtype.itemsize > 0

    def traces(self, rows: int | None = None) -> Table:
        """Return the array as a table, which must have the shape (traces, samples)."""
        if len(self.shape) != 2 and not self.dtype.hasobject:
            raise InputError(
                f"{self.file.name} has shape {self.shape}: save it with shape (traces, samples)"
            )
        return self.table(rows)

    def table(self, rows: int | None = None) -> Table:
        """Return the array's first `rows` rows, or all of them, as a table with each flattened."""
        name = self.file.name
        if self.dtype.hasobject:
            raise InputError(
                f"{name} holds pickled objects, which leakbench never loads: save it as an array "
                "of numbers, with rows of one length"
            )
        if not self.is_plain:
            raise InputError(f"{name} holds {self.dtype} of shape {self.shape}, not real numbers")
        needed = self.offset + math.prod(self.shape) * self.dtype.itemsize
        if self.file.size < needed:
            raise InputError(f"{name} is truncated: it has {self.file.size:,} of {needed:,} bytes")
        if self.file.size > needed:
            raise InputError(
                f"{name} has {self.file.size - needed:,} bytes after its array, of shape "
                f"{self.shape}: save all traces as one array"
            )
        count, width = self.shape[0] if rows is None else rows, math.prod(self.shape[1:])
        if count > self.shape[0]:
            raise InputError(f"{name} has {self.shape[0]:,} rows, and should have {count:,}")

        def pieces(size: int) -> Iterator[Array]:
            with reading(name), self.file.open() as stream:
                read_exactly(stream, self.offset)
                if self.fortran and min(self.shape[0], width) > 1:
                    yield from self._transposed(stream, count, width, size)
                else:
                    for first in range(0, count, size):
                        yield self._take(stream, min(size, count - first), width)
                while stream.read(BLOCK_VALUES):
                    pass  # an archive's checksum is verified at the end

        return Table(count, width, self.dtype, pieces)

    def _take(self, stream: IO[bytes], rows: int, width: int) -> Array:
        data = read_exactly(stream, rows * width * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype).reshape(rows, width)

    def _transposed(self, stream: IO[bytes], count: int, width: int, size: int) -> Iterator[Array]:
        """Yield rows of an array that is stored by column, without seeking in it.

        Bands of columns are transposed into a temporary file. A block of rows then takes one read
        from each band.
        """
        rows, step = self.shape[0], max(1, BLOCK_VALUES // self.shape[0])
        bands = [(left, min(step, width - left)) for left in range(0, width, step)]
        with reading(f"a copy in {tempfile.gettempdir()}"), tempfile.TemporaryFile() as copy:
            for _, columns in bands:
                with reading(self.file.name):
                    band = self._take(stream, columns, rows)
                copy.write(np.ascontiguousarray(band.T).view(np.uint8).data)
            for first in range(0, count, size):
                block = np.empty((min(size, count - first), width), self.dtype)
                for left, columns in bands:
                    copy.seek((left * rows + first * columns) * self.dtype.itemsize)
                    block[:, left : left + columns] = self._take(copy, len(block), columns)
                yield block


def save(path: Path, table: Table, dtype: DTypeLike | None = None, flat: bool = False) -> None:
    """Write a table as a .npy file. If `flat`, a single column is saved with one dimension."""
    kind = table.dtype.newbyteorder("=") if dtype is None else np.dtype(dtype)
    shape = (table.rows,) if flat and table.width == 1 else (table.rows, table.width)
    with path.open("xb") as file:
        header = {"descr": kind.str, "fortran_order": False, "shape": shape}
        npy_format.write_array_header_1_0(file, header)
        for block in table.blocks():
            file.write(block.astype(kind, copy=False).tobytes())


def with_arrays(recording: Recording, files: Mapping[str, File]) -> Recording:
    """Return the recording with a field for each of these .npy files."""
    others = {n: partial(_table, f) for n, f in files.items() if not has_role(n, "key")}
    recording = with_fields(recording, others)
    keys = {n: partial(_key, f, recording) for n, f in files.items() if n not in others}
    return with_fields(recording, keys)


def _table(file: File) -> Table:
    return NpyArray.of(file).table()


def _key(file: File, recording: Recording) -> Table:
    """Return a table of keys, unless it could as well be one key as an element for each trace."""
    array, rows = NpyArray.of(file), recording.samples.rows
    likely = {*_KEY_LENGTHS, *(table.width for table in recording.fields.values())} - {1}
    if array.is_plain and array.shape == (rows,) and rows in likely:
        raise InputError(
            f"{file.name} has {rows:,} elements, and there are {rows:,} traces: save it with shape "
            f"(1, {rows}) if it is one key for all, or ({rows}, 1) if each trace has its own"
        )
    is_number = array.dtype.kind in "iu" and not array.shape
    return replace(array, shape=(1,)).table() if is_number else array.table()


def _set_of(path: Path) -> dict[str, File]:
    """Return each NAME_FIELD.npy beside NAME_traces.npy whose FIELD is named like a known one."""
    prefix = f"{path.name[: -len(_TRACES)]}_"
    with reading(path.parent):
        names = {
            each.stem.removeprefix(prefix): each
            for each in sorted(path.parent.iterdir())
            if each.name.startswith(prefix) and each.suffix.lower() == ".npy"
        }
    return {
        name: on_disk(each) for name, each in names.items() if has_any_role(name) and each.is_file()
    }


def read(path: Path, array: str | None, stack: ExitStack) -> list[Recording]:
    refuse_array(path, array)
    recording = Recording(path, NpyArray.of(on_disk(path)).traces())
    if not path.name.lower().endswith(_TRACES):
        return [recording]
    files, name = _set_of(path), path.name[: -len(_TRACES)]
    absent = [
        f"{name}_{field}.npy"
        for field, role in _USUAL_FIELDS.items()
        if not any(has_role(each, role) for each in files)
    ]
    advice = f"There is no {' or '.join(absent)} beside it." if absent else ""
    return [with_arrays(replace(recording, advice=advice), files)]


def write(recording: Recording, path: Path) -> list[str]:
    """Write the traces to `path`, and each field to a file of its own, NAME_FIELD.npy."""
    save(path, recording.samples)
    for name, table in recording.fields.items():
        safe = "".join(c if c.isalnum() else "_" for c in name)
        save(path.with_name(f"{path.stem}_{safe}.npy"), table, flat=True)
    note = "The traces are simulated, which a .npy file cannot record."
    return [note] if recording.simulated else []
