"""Defines the table: an array with a row for each trace, read from start to end in blocks."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

BLOCK_VALUES = 1 << 22


@dataclass(frozen=True)
class Table:
    """Streams a 2-D array. `pieces(n)` yields all rows in order, as 2-D arrays of about n rows."""

    rows: int
    width: int
    dtype: np.dtype[Any]
    pieces: Callable[[int], Iterable[Array]]

    @classmethod
    def of(cls, values: Array) -> "Table":
        """Return a table of an array in memory, with each row flattened."""
        rows = values.reshape(len(values), -1)
        return cls.sliced(len(rows), rows.shape[1], rows.dtype, rows.__getitem__)

    @classmethod
    def sliced(
        cls, rows: int, width: int, dtype: DTypeLike, read: Callable[[slice], Array]
    ) -> "Table":
        """Return a table whose rows come from `read`, which can read them in any order."""

        def pieces(size: int) -> Iterator[Array]:
            for first in range(0, rows, size):
                end = min(first + size, rows)
                yield read(slice(first, end)).reshape(end - first, width)

        return cls(rows, width, np.dtype(dtype), pieces)

    @classmethod
    def joined(cls, parts: Sequence["Table"]) -> "Table":
        """Return the concatenation of tables that have the same width."""
        return cls(
            sum(part.rows for part in parts),
            parts[0].width,
            np.result_type(*{part.dtype for part in parts}),
            lambda size: (piece for part in parts for piece in part.pieces(size)),
        )

    @property
    def block_rows(self) -> int:
        return max(1, BLOCK_VALUES // max(self.width, 1))

    def blocks(self, size: int | None = None) -> Iterator[Array]:
        """Yield `size` rows at a time, and then the rest, in this machine's byte order."""
        size, native = size or self.block_rows, self.dtype.newbyteorder("=")
        held: list[Array] = []
        missing = size
        for piece in self.pieces(size):
            while len(piece):
                held.append(piece[:missing].astype(native, copy=False))
                piece, missing = piece[missing:], missing - len(held[-1])
                if not missing:
                    yield np.concatenate(held) if held[1:] else held[0]
                    held, missing = [], size
        if held:
            yield np.concatenate(held)

    def whole(self) -> Array:
        """Read a table of one column into a 1-D array."""
        return np.concatenate([block[:, 0] for block in self.blocks()])

    def part(self, first: int, end: int, dtype: DTypeLike | None = None) -> "Table":
        """Return columns `first` to `end`, with their bytes taken as `dtype` if it is given."""
        kind = self.dtype if dtype is None else np.dtype(dtype)

        def pieces(size: int) -> Iterator[Array]:
            for piece in self.pieces(min(size, self.block_rows)):
                cut = np.ascontiguousarray(piece[:, first:end])
                yield cut if dtype is None else cut.view(kind)

        return Table(self.rows, (end - first) * self.dtype.itemsize // kind.itemsize, kind, pieces)

    def where(self, kept: NDArray[np.bool_]) -> "Table":
        """Return a table of the rows that are `kept`."""

        def pieces(size: int) -> Iterator[Array]:
            for number, block in enumerate(self.blocks(size)):
                yield block[kept[number * size : (number + 1) * size]]

        return Table(int(kept.sum()), self.width, self.dtype.newbyteorder("="), pieces)


def digest_of(blocks: Iterable[Array]) -> str:
    """Return the SHA-256 of the values in order, little-endian, whatever file they came in."""
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(bytes_of(block).data)
    return digest.hexdigest()


def bytes_of(block: Array) -> NDArray[np.uint8]:
    """Return each row's bytes, little-endian."""
    return np.ascontiguousarray(block, block.dtype.newbyteorder("<")).view(np.uint8)
