"""Reads traces from a Zarr group that another program wrote, as a folder or in a zip archive.

A ChipWhisperer project is such a group. Its arrays grow by doubling, so its attribute `len` says
how many rows are traces, and the attribute of each array's name says whether that `exists`.
"""

import json
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from leakbench.capture.recordings.fields import with_fields
from leakbench.capture.recordings.files import File, Find, in_folder, read_text, reading
from leakbench.capture.recordings.recording import Recording, choose_array
from leakbench.capture.recordings.table import Table
from leakbench.capture.recordings.zarr_array import Json, ZarrArray
from leakbench.errors import InputError
from leakbench.results import counted

_METADATA = "zarr.json", ".zarray", ".zgroup"
_STORE = "leakbench"  # the attribute that marks a trace store
_MOST_NODES = 10_000
# Under this many traces in a row may all have the fixed input by chance, at the end of a capture.
_UNLIKELY_RUN = 32
_MAY_BE_LOST = (
    "Zarr leaves out a chunk that holds only the fill value, but a missing one may also have been "
    "lost. If the fields are right, export the traces and test the copy."
)


@dataclass(frozen=True)
class _Node:
    metadata: Json
    attributes: Json

    @property
    def dimensions(self) -> int:
        """Return those of an array, or 0 for a group."""
        return len(self.metadata.get("shape", []))


def _json(file: File) -> Json:
    text = read_text(file)
    try:
        found = json.loads(text)
        if isinstance(found.get("attributes", {}), dict):
            return dict(found)
    except (ValueError, AttributeError, RecursionError):
        pass
    raise InputError(f"{file.name} is truncated or damaged: it is not Zarr's metadata")


def _node(find: Find, folder: str) -> _Node | None:
    """Return the array or group in a folder, if there is one."""
    file = next(filter(None, (find(posixpath.join(folder, name)) for name in _METADATA)), None)
    if file is None:
        return None
    metadata = _json(file)
    if not isinstance(metadata.get("shape", []), list):
        raise InputError(f"{file.name} is damaged: its shape is not a list")
    beside = metadata.get("zarr_format") == 2 and find(posixpath.join(folder, ".zattrs"))
    return _Node(metadata, _json(beside) if beside else metadata.get("attributes", {}))


def is_foreign(folder: Path) -> bool:
    """Return whether a folder is Zarr, but not one of leakbench's stores."""
    root = _node(in_folder(folder), "")
    return root is not None and _STORE not in root.attributes


def _refuse_many(path: Path, nodes: int) -> None:
    if nodes > _MOST_NODES:
        raise InputError(f"{path} is past the limit of {_MOST_NODES:,} arrays and groups")


def read(path: Path, array: str | None, stack: ExitStack) -> list[Recording]:
    find, nodes, folders = in_folder(path), dict[str, _Node](), [""]
    for folder in folders:
        if node := _node(find, folder):
            nodes[folder] = node
            _refuse_many(path, len(nodes))
            if "shape" not in node.metadata:
                with reading(path / folder):
                    inner = sorted(each.name for each in (path / folder).iterdir() if each.is_dir())
                folders += [posixpath.join(folder, name) for name in inner]
    return [_recording(path, array, find, nodes)]


def read_zipped(path: Path, array: str | None, files: Mapping[str, File]) -> Recording | None:
    """Read the group in an archive's files, at any depth. Return None if they hold no Zarr."""
    folders = {posixpath.dirname(name) for name in files if posixpath.basename(name) in _METADATA}
    _refuse_many(path, len(folders))
    nodes = {folder: node for folder in sorted(folders) if (node := _node(files.get, folder))}
    return _recording(path, array, files.get, nodes) if nodes else None


def _recording(path: Path, array: str | None, find: Find, nodes: dict[str, _Node]) -> Recording:
    if "" in nodes and nodes[""].dimensions:
        raise InputError(f"{path} is a single Zarr array: give the group that holds it")
    arrays = dict(_arrays(path, nodes))
    chosen = choose_array(path, array, [name for name in arrays if arrays[name].dimensions > 1])
    home = posixpath.dirname(chosen)
    if home not in nodes:
        raise InputError(f"{path} is damaged: the group that holds `{chosen}` has no metadata")
    rows = _rows(path, nodes[home].attributes)

    def opened(name: str) -> ZarrArray:
        metadata = arrays[name].metadata
        return ZarrArray.of(
            f"`{name}` in {path}", lambda key: find(f"{name}/{key}"), metadata, rows
        )

    filled: dict[str, int] = {}

    def field(name: str) -> Table:
        each = opened(name)
        filled[posixpath.basename(name)] = _filled_rows(each)
        return each.table()

    recording = _traces(path, opened(chosen), rows)
    beside = [name for name in arrays if posixpath.dirname(name) == home and name != chosen]
    recording = with_fields(recording, {posixpath.basename(n): partial(field, n) for n in beside})
    notes = [
        f"`{name}` lacks the chunks of {counted(count, 'trace')}, and has its fill value there."
        for name, count in filled.items()
        if count
    ]
    doubted = any(filled[n] >= _UNLIKELY_RUN for n in recording.named("labels", "input", "key"))
    return replace(recording, array=chosen, notes=notes, doubt=_MAY_BE_LOST if doubted else "")


def _traces(path: Path, samples: ZarrArray, rows: int | None) -> Recording:
    """Return a recording of the samples alone, which must have each of their chunks."""
    if len(samples.shape) != 2:
        raise InputError(f"{samples.name} has {len(samples.shape)} axes, not (traces, samples)")
    if rows is not None and samples.shape[0] < rows:
        raise InputError(f"{samples.name} has {samples.shape[0]:,} rows, and `len` is {rows:,}")
    recording = Recording(path, samples.table())
    if missing := next(samples.missing(), None):
        key, lost = missing
        raise InputError(
            f"{samples.name} lacks the chunk {key}, of traces {lost[0]:,} to {lost[-1]:,}: that "
            f"file was lost or never written, or each of its samples is {samples.fill}"
        )
    return recording


def _filled_rows(field: ZarrArray) -> int:
    """Return how many rows of a field lack a chunk. One without any chunk is refused."""
    missing = [rows for _, rows in field.missing()]
    if len(missing) == field.chunks:
        raise InputError(f"{field.name} has no chunks: they were lost, or it is all {field.fill}")
    return sum(map(len, set(missing)))


def _arrays(path: Path, nodes: dict[str, _Node]) -> Iterator[tuple[str, _Node]]:
    """Yield the arrays that are in use, and refuse a project that has lost one."""
    unused = set()
    for folder, node in nodes.items():
        if _STORE in node.attributes:
            raise InputError(
                f"{path} holds a trace store{folder and f' in {folder}'}: give the store's own "
                "folder, unpacked"
            )
        for last, about in node.attributes.items():
            if isinstance(about, dict) and "exists" in about:
                name = posixpath.join(folder, last)
                if not about["exists"]:
                    unused.add(name)
                elif name not in nodes:
                    raise InputError(f"{path} is damaged: its array `{name}` is missing")
    return ((name, node) for name, node in nodes.items() if node.dimensions and name not in unused)


def _rows(path: Path, attributes: Json) -> int | None:
    """Return how many rows of a group's arrays are traces, or None if all are."""
    rows = attributes.get("len")
    if rows is not None and (type(rows) is not int or rows < 0):
        raise InputError(f"{path} is damaged: its attribute `len` is not a number of traces")
    return rows
