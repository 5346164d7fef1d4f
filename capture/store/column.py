"""Reads and writes one array of a store, as Zarr chunks.

The chunks are written here and not by zarr, which syncs nothing, writes from a thread that outlives
Ctrl-C, and visits every chunk to resize an array. A chunk is replaced whole, so that its checksum
is right at every moment.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from leakbench.capture.store import disk
from leakbench.capture.store.disk import Parts
from leakbench.errors import InputError

# These columns repeat from row to row. The others are mostly noise, and get only a checksum.
_COMPRESSED = ("control", "address", "data", "fetch", "bus")
_ZSTD: dict[str, Any] = {"level": 3, "checksum": True}
_CHUNK_BYTES = 8 << 20
_SMALL_CHUNK_BYTES = 256 << 10  # writing this much again for each batch costs little
_CHUNK_ROWS = 1024
_WIDTH_STEP = 1024

_DISK_BLOCK = 4096  # a file takes a whole number of these

Json = dict[str, Any]
# The codecs, by Zarr's names. Both have a checksum, and only format 1 has columns with neither.
Codec = Literal["zstd", "crc32c"] | None


def _zstd() -> Any:
    from numcodecs import Zstd  # slow to import, and every command loads this module

    return Zstd(**_ZSTD)


def _checksum(data: NDArray[np.uint8]) -> bytes:
    return int(google_crc32c.value(data)).to_bytes(4, "little")


def _encode(codec: Codec, chunk: NDArray[Any]) -> Parts:
    if codec == "zstd":
        return [_zstd().encode(chunk)]
    data = chunk.reshape(-1).view(np.uint8)
    return [data.data, _checksum(data)] if codec else [data.data]


def _decode(codec: Codec, stored: bytes) -> NDArray[np.uint8]:
    """Return a chunk's bytes, or raise ValueError or RuntimeError if its checksum is wrong."""
    data = np.frombuffer(_zstd().decode(stored) if codec == "zstd" else stored, np.uint8)
    if codec != "crc32c":
        return data
    if _checksum(data[:-4]) != stored[-4:]:
        raise ValueError("the checksum is wrong")
    return data[:-4]


@dataclass(frozen=True)
class Column:
    """Describes one array on disk. A `flat` one has one dimension there, and a width of 1 here."""

    path: Path
    dtype: np.dtype[Any]
    flat: bool
    width: int
    chunk: tuple[int, int]
    codec: Codec

    @classmethod
    def for_batches_like(cls, path: Path, first: NDArray[Any], ragged: bool) -> "Column":
        """Return a new column whose chunks are sized so that batches like `first` seldom span two.

        `ragged` says that the traces may differ in length.
        """
        width = first.shape[1] if first.ndim == 2 else 1
        across = max(width, 1)
        if ragged and first.ndim == 2 and first.itemsize > 1:
            across += -across % _WIDTH_STEP  # room for longer traces
        row, compressed = across * first.itemsize, path.name in _COMPRESSED
        # A batch writes the whole of each chunk that it touches.
        wanted = max(len(first), 16 if compressed else _SMALL_CHUNK_BYTES // row)
        down = max(1, min(wanted, _CHUNK_BYTES // row, _CHUNK_ROWS))
        if down > len(first):
            down -= down % len(first)
        dtype = first.dtype.newbyteorder("<")
        return cls(
            path, dtype, first.ndim == 1, 0, (down, across), "zstd" if compressed else "crc32c"
        )

    @classmethod
    def from_metadata(cls, path: Path, metadata: Json) -> "Column":
        """Return the column that an array's Zarr metadata describes."""
        shape, chunk = metadata["shape"], metadata["chunk_grid"]["configuration"]["chunk_shape"]
        dtype = np.dtype(metadata["data_type"]).newbyteorder("<")
        width, across = [*shape, 1][1], [*chunk, 1][1]
        codec = metadata["codecs"][1]["name"] if metadata["codecs"][1:] else None
        if codec not in ("zstd", "crc32c", None):
            raise ValueError(f"the codec {codec} is unknown")
        return cls(path, dtype, len(shape) == 1, width, (chunk[0], across), codec)

    def metadata(self, rows: int) -> Json:
        dimensions = 1 if self.flat else 2
        codecs: list[Json] = [{"name": "bytes", "configuration": {"endian": "little"}}]
        if self.codec:
            options = {"configuration": _ZSTD} if self.codec == "zstd" else {}
            codecs.append({"name": self.codec, **options})
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": [rows, self.width][:dimensions],
            "data_type": self.dtype.name,
            "chunk_grid": {
                "name": "regular",
                "configuration": {"chunk_shape": self.chunk[:dimensions]},
            },
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": self.dtype.type(0).item(),
            "codecs": codecs,
            "attributes": {},
        }

    def _pieces(self, first: int, end: int) -> Iterator[tuple[Path, int, slice, slice]]:
        """Yield the chunks that hold rows `first` to `end`.

        Each item has the chunk's file, the number of its rows that come before `first`, and the
        rows (counted from `first`) and columns that it holds.
        """
        down, across = self.chunk
        for i in range(first // down, -(-end // down) if end > first else 0):
            low, high = max(first, i * down), min(end, (i + 1) * down)
            for j, left in enumerate(range(0, self.width, across)):
                file = self.path / (f"c.{i}" if self.flat else f"c.{i}.{j}")
                columns = slice(left, min(left + across, self.width))
                yield file, low - i * down, slice(low - first, high - first), columns

    def _load(self, file: Path, skip: int, rows: int, needed: bool) -> NDArray[Any]:
        """Return `rows` rows of a chunk, from row `skip` on.

        A chunk that is not `needed` may be absent, if its rows were too short to reach it. It then
        reads as zeros.
        """
        try:
            whole = _decode(self.codec, file.read_bytes()).view(self.dtype)
            return whole.reshape(self.chunk)[skip : skip + rows]
        except FileNotFoundError:
            if not needed:
                return np.zeros((rows, self.chunk[1]), self.dtype)
            problem = "missing"
        except (ValueError, RuntimeError):
            problem = "cut short or corrupt"
        raise InputError(
            f"{self.path.parent}: the store is damaged: {file} is {problem}. Restore that file "
            "from a copy, or take the traces again with another --out."
        )

    def read(self, first: int, end: int, lengths: NDArray[Any] | None = None) -> NDArray[Any]:
        """Return rows `first` to `end`.

        The `lengths` of these rows, if they are known, tell a lost chunk from an unused one.
        """
        values = np.empty((max(end - first, 0), self.width), self.dtype)
        for file, skip, rows, columns in self._pieces(first, end):
            longest = 1 if lengths is None else max(int(lengths[rows].max()), 1)
            piece = self._load(file, skip, rows.stop - rows.start, needed=columns.start < longest)
            values[rows, columns] = piece[:, : columns.stop - columns.start]
        return values[:, 0] if self.flat else values

    def chunks(
        self, first: int, values: NDArray[Any], lengths: NDArray[Any] | None
    ) -> Iterator[tuple[Path, Parts]]:
        """Yield each file that must change to hold these rows from `first` on, and its bytes."""
        for file, skip, rows, columns in self._pieces(first, first + len(values)):
            unused = lengths is not None and columns.start >= max(lengths[rows].max(), 1)
            if unused and not file.exists():
                continue
            piece = values.reshape(len(values), -1)[rows, columns]
            if piece.shape == self.chunk:
                yield file, _encode(self.codec, np.ascontiguousarray(piece, self.dtype))
                continue
            whole = np.zeros(self.chunk, self.dtype)
            if skip:
                whole[:skip] = self._load(file, 0, skip, needed=columns.start == 0)
            whole[skip : skip + len(piece), : piece.shape[1]] = piece
            yield file, _encode(self.codec, whole)

    def disk_bytes(self, sample: NDArray[Any], lengths: NDArray[Any] | None, rows: int) -> int:
        """Return the bytes on disk that `rows` rows take, if they are like those of `sample`."""
        down = self.chunk[0]
        filled = np.arange(max(len(sample) // down, 1) * down) % len(sample)
        column = replace(self, width=sample[0].size)
        files = column.chunks(0, sample[filled], None if lengths is None else lengths[filled])
        sizes = (sum(map(len, parts)) for _, parts in files)
        size = sum(each + -each % _DISK_BLOCK for each in sizes)
        return -(-rows // down) * size * down // len(filled)

    def trim(self, rows: int) -> None:
        """Delete the chunks that an uncommitted batch left outside the array.

        They would become visible if the array grew. Its rows in committed chunks can stay: each is
        written again, at the chunk's full width.
        """
        limits = -(-rows // self.chunk[0]), -(-self.width // self.chunk[1])
        for file in list(self.path.glob("c.*")):
            place = zip(file.name.split(".")[1:], limits, strict=False)
            if file.suffix == disk.DRAFT or any(
                n.isdecimal() and int(n) >= end for n, end in place
            ):
                file.unlink()
        disk.sync(self.path)
