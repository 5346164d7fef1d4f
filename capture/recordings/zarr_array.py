"""Reads an array of Zarr 2 or 3 as a table.

The zarr package would unpickle an array whose metadata names that codec, read a lost chunk as
zeros, and load whole chunks, where ChipWhisperer may keep all of its traces in one.
"""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from leakbench.capture.recordings.files import File, Find, reading
from leakbench.capture.recordings.npy import NpyArray
from leakbench.capture.recordings.table import Array, Table
from leakbench.errors import InputError

MOST_HELD = 512 << 20  # the limit on the bytes of the chunks that are decoded together
MOST_CHUNKS = 1_000_000

_CHECKSUM_BYTES = 4

Json = Mapping[str, Any]
Index = tuple[int, ...]


def _inflated(data: bytes, size: int) -> Any:
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # which takes the headers of gzip and zlib
    plain = stream.decompress(data, size + 1)
    if not stream.eof:
        raise ValueError("it does not end with the chunk")
    return plain


def _from_zstd(data: bytes, size: int) -> Any:
    from numcodecs import Zstd  # slow to import

    # A frame that is too short for the buffer is not an error, so its last bytes are checked.
    plain, codec = bytearray(size), Zstd()
    codec.decode(data, plain)
    if not plain[-1]:
        plain[-1] = 1
        codec.decode(data, plain)
        if plain[-1]:
            raise ValueError("it has fewer bytes than a chunk")
    return plain


def _from_blosc(data: bytes, size: int) -> Any:
    from numcodecs import Blosc  # slow to import

    # Blosc trusts the two sizes in its header.
    if [int.from_bytes(data[at : at + 4], "little") for at in (4, 12)] != [size, len(data)]:
        raise ValueError("its header gives another size")
    return Blosc().decode(data)


def _without_checksum(data: bytes) -> bytes:
    from google_crc32c import value

    body, checksum = data[:-_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:]
    if value(body) != int.from_bytes(checksum, "little"):
        raise ValueError("its checksum is wrong")
    return body


# Each takes a chunk's file and the size that it should expand to, and never expands it much past.
_COMPRESSORS: dict[str, Callable[[bytes, int], Any]] = {
    "blosc": _from_blosc,
    "gzip": _inflated,
    "zlib": _inflated,
    "zstd": _from_zstd,
}


@dataclass(frozen=True)
class _Encoding:
    """Says how the chunks of an array are named and stored."""

    chunk: Index
    dtype: np.dtype[Any]
    fortran: bool
    codecs: list[str]  # those that follow the conversion to bytes
    prefix: list[str]  # what comes before the indices in a chunk's name
    separator: str

    @classmethod
    def of_version_2(cls, metadata: Json) -> "_Encoding":
        codecs = [f"the filter {each['id']}" for each in metadata.get("filters") or []]
        codecs += [str(metadata["compressor"]["id"])] if metadata["compressor"] else []
        return cls(
            tuple(metadata["chunks"]),
            _dtype(metadata["dtype"]),
            {"C": False, "F": True}[metadata["order"]],
            codecs,
            [],
            metadata.get("dimension_separator") or ".",
        )

    @classmethod
    def of_version_3(cls, metadata: Json) -> "_Encoding":
        chunk = tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"])
        dtype, fortran, axes = _dtype(metadata["data_type"]), False, [*range(len(chunk))]
        codecs = [str(each["name"]) for each in metadata.get("storage_transformers") or []]
        for each in metadata["codecs"]:
            name, options = each["name"], each.get("configuration", {})
            if name == "bytes":
                dtype = dtype.newbyteorder(">" if options.get("endian") == "big" else "<")
            elif name == "transpose" and options["order"] in (axes, axes[::-1]):
                fortran ^= options["order"] != axes
            else:
                codecs.append(str(name))
        naming = metadata["chunk_key_encoding"]
        prefix, separator = {"default": (["c"], "/"), "v2": ([], ".")}[naming["name"]]
        separator = naming.get("configuration", {}).get("separator", separator)
        return cls(chunk, dtype, fortran, codecs, prefix, separator)

    @property
    def size(self) -> int:
        return math.prod(self.chunk) * self.dtype.itemsize

    @property
    def compressors(self) -> list[str]:
        return self.codecs[:-1] if self.codecs[-1:] == ["crc32c"] else self.codecs

    def decode(self, file: File) -> Array:
        if file.size > 2 * self.size + 4096:
            raise InputError(f"{file.name} is damaged: it is far larger than a chunk")
        with reading(file.name), file.open() as stream:
            data = stream.read()
        try:
            data = _without_checksum(data) if "crc32c" in self.codecs else data
            for name in self.compressors:
                data = _COMPRESSORS[name](data, self.size)
            return np.frombuffer(data, self.dtype).reshape(
                self.chunk, order="F" if self.fortran else "C"
            )
        except (ValueError, RuntimeError, zlib.error) as error:
            raise InputError(f"{file.name} is truncated or damaged: {error}") from None


def _dtype(name: object) -> np.dtype[Any]:
    """Return the type that Zarr's metadata names, or `object` for any but real numbers."""
    try:
        dtype = np.dtype(name if isinstance(name, str) else object)
        return dtype if dtype.kind in "biuf" else np.dtype(object)
    except (TypeError, ValueError, SyntaxError):
        return np.dtype(object)


@dataclass(frozen=True)
class ZarrArray:
    """Reads the first `shape[0]` rows of an array. `find` gives the files in its folder."""

    name: str  # as messages give it
    find: Find
    shape: Index
    encoding: _Encoding
    fill: Array  # the value of the elements that have no chunk

    @classmethod
    def of(cls, name: str, find: Find, metadata: Json, rows: int | None) -> "ZarrArray":
        """Return up to `rows` rows of an array, or raise InputError if it cannot be read."""
        try:
            parse = {2: _Encoding.of_version_2, 3: _Encoding.of_version_3}[metadata["zarr_format"]]
            encoding, (count, *rest) = parse(metadata), metadata["shape"]
            shape, chunk = (count if rows is None else min(count, rows), *rest), encoding.chunk
            if any(type(n) is not int or n < 0 for n in shape + chunk) or not all(chunk):
                raise ValueError
            if len(chunk) != len(shape) or encoding.separator not in (".", "/"):
                raise ValueError
            given = None if encoding.dtype.hasobject else metadata["fill_value"]
            fill = np.array(given or 0, encoding.dtype).reshape(())
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
            raise InputError(f"{name} has metadata that is damaged, or is not Zarr's") from None
        array = cls(name, find, shape, encoding, fill)
        array._refuse_unknown()
        array._refuse_excess()
        return array

    @property
    def _grid(self) -> Index:
        return tuple(-(-n // each) for n, each in zip(self.shape, self.encoding.chunk, strict=True))

    @property
    def chunks(self) -> int:
        return math.prod(self._grid)

    @property
    def _width(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def _streams(self) -> bool:
        """Return whether each chunk is whole rows without a codec, which need not be loaded."""
        encoding = self.encoding
        return not (encoding.codecs or encoding.fortran) and encoding.chunk[1:] == self.shape[1:]

    def _refuse_unknown(self) -> None:
        if self.encoding.dtype.hasobject:
            raise InputError(f"{self.name} does not hold real numbers")
        for position, codec in enumerate(self.encoding.compressors):
            if position or codec not in _COMPRESSORS:
                raise InputError(
                    f"{self.name} needs {codec}, which leakbench does not read: save it with "
                    "Zarr's default codecs, and no shards"
                )

    def _refuse_excess(self) -> None:
        if self.chunks > MOST_CHUNKS:
            raise InputError(
                f"{self.name} has {self.chunks:,} chunks, past the limit of {MOST_CHUNKS:,}: save "
                "it with larger ones"
            )
        row, size = self._width * self.encoding.dtype.itemsize, self.encoding.size
        held = row if self._streams else size * math.prod(self._grid[1:])
        if held > MOST_HELD:
            raise InputError(
                f"{self.name} needs {held >> 20:,} MiB in memory at once, past the limit of "
                f"{MOST_HELD >> 20} MiB: save it in chunks of fewer traces"
            )

    def _key(self, index: Index) -> str:
        return self.encoding.separator.join([*self.encoding.prefix, *map(str, index)])

    def _file(self, index: Index) -> File | None:
        file, size = self.find(self._key(index)), self.encoding.size
        if file and not self.encoding.codecs and file.size != size:
            raise InputError(
                f"{file.name} is truncated or damaged: it has {file.size:,} bytes, not {size:,}"
            )
        return file

    def _rows(self, band: int) -> range:
        tall = self.encoding.chunk[0]
        return range(band * tall, min((band + 1) * tall, self.shape[0]))

    def missing(self) -> Iterator[tuple[str, range]]:
        """Yield the name and the rows of each chunk that has no file."""
        for index in np.ndindex(self._grid) if self.chunks else []:
            if not self._file(index):
                yield self._key(index), self._rows(index[0])

    def table(self) -> Table:
        """Return the rows, each flattened. Where a chunk is missing, they hold `fill`."""

        def pieces(size: int) -> Iterator[Array]:
            for band in range(self._grid[0]):
                yield from self._streamed(band, size) if self._streams else [self._decoded(band)]

        return Table(self.shape[0], self._width, self.encoding.dtype, pieces)

    def _streamed(self, band: int, size: int) -> Iterator[Array]:
        encoding, rows = self.encoding, len(self._rows(band))
        if file := self._file((band, *[0] * len(self.shape[1:]))):
            table = NpyArray(file, encoding.chunk, False, encoding.dtype, offset=0).table(rows)
        else:
            table = Table.of(np.broadcast_to(self.fill, (rows, self._width)))
        yield from table.pieces(size)

    def _decoded(self, band: int) -> Array:
        """Return the rows that one row of the grid of chunks holds."""
        rows, chunk = len(self._rows(band)), self.encoding.chunk
        whole = np.full((rows, *self.shape[1:]), self.fill)
        for across in np.ndindex(self._grid[1:]):
            if file := self._file((band, *across)):
                spans = (
                    slice(n * at, n * (at + 1)) for n, at in zip(chunk[1:], across, strict=True)
                )
                part = whole[(slice(None), *spans)]
                part[...] = self.encoding.decode(file)[tuple(map(slice, part.shape))]
        return whole.reshape(rows, self._width)
