"""Reads and writes ChipWhisperer projects.

NAME.cwp lists the project's segments, and each segment is a .cfg file beside its .npy arrays.
"""

import configparser
import posixpath
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from leakbench.capture.recordings.files import File, Find, in_folder, on_disk, read_text
from leakbench.capture.recordings.npy import NpyArray, save
from leakbench.capture.recordings.recording import SIMULATOR, Recording, Role, refuse_array
from leakbench.capture.recordings.table import Table
from leakbench.errors import InputError
from leakbench.results import counted

# Each field's file. ChipWhisperer ignores the last two, which are leakbench's own.
_FILES = {
    "textin": "textin.npy",
    "textout": "textout.npy",
    "key": "keylist.npy",
    "labels": "labels.npy",
    "lengths": "lengths.npy",
}
_ROLES: dict[str, Role] = {"textin": "input", "textout": "output", "key": "key"}


@dataclass(frozen=True)
class _Segment:
    samples: Table
    fields: dict[str, Table]
    simulated: bool


def _section(file: File, name: str) -> dict[str, str]:
    """Return the keys and values of one section of a .cwp or .cfg file."""
    parser = configparser.RawConfigParser(strict=False, allow_no_value=True)
    try:
        parser.read_file(line.strip() for line in read_text(file).splitlines())
        return {key: (value or "").strip("\"'") for key, value in parser.items(name)}
    except configparser.Error:
        raise InputError(f"{file.name} is not ChipWhisperer's: it lacks a valid [{name}]") from None


def _segment(path: Path, find: Find, name: str) -> _Segment | None:
    """Read the segment whose .cfg file is `name`. Return None if it has no traces."""

    def needed(part: str) -> File:
        if file := find(part):
            return file
        raise InputError(f"{path} needs {part}, which is missing")

    config = _section(needed(name), "Trace Config")
    if not config.get("numtraces", "").isdecimal() or "prefix" not in config:
        raise InputError(f"{needed(name).name} lacks a valid numTraces or prefix")
    rows = int(config["numtraces"])
    if not rows:
        return None
    prefix = posixpath.join(posixpath.dirname(name), config["prefix"])
    samples = NpyArray.of(needed(f"{prefix}traces.npy")).traces(rows)  # the file has spare rows
    arrays = {
        field: NpyArray.of(file) for field, end in _FILES.items() if (file := find(prefix + end))
    }
    fields = {
        field: each.table(min(rows, each.shape[0]))
        for field, each in arrays.items()
        if each.is_plain and all(each.shape)
    }
    return _Segment(samples, fields, config.get("scopename") == SIMULATOR)


def _project(path: Path, project: File, find: Find) -> Recording:
    listing = _section(project, "Trace Management")
    files = {key: value for key, value in listing.items() if key.startswith("tracefile")}
    enabled = [
        name.replace("\\", "/")
        for key, name in files.items()
        if listing.get(key.replace("tracefile", "enabled"), "True").lower() == "true"
    ]
    segments = [segment for name in enabled if (segment := _segment(path, find, name))]
    if not segments:
        raise InputError(f"{path} has no traces in an enabled segment")
    if len(widths := sorted({segment.samples.width for segment in segments})) > 1:
        raise InputError(
            f"{path} has segments of {widths[0]:,} and of {widths[-1]:,} samples: disable those "
            "that do not belong"
        )
    fields = {}
    for name in _FILES:
        parts = [segment.fields[name] for segment in segments if name in segment.fields]
        if len({(part.width, part.dtype.kind in "SU") for part in parts}) == 1:
            fields[name] = Table.joined(parts)
    disabled = len(files) - len(enabled)
    return Recording(
        path,
        Table.joined([segment.samples for segment in segments]),
        fields,
        lengths=fields.get("lengths"),
        simulated=any(segment.simulated for segment in segments),
        notes=[f"Left out: {counted(disabled, 'disabled segment')}."] if disabled else [],
    )


def read(path: Path, array: str | None, stack: ExitStack) -> list[Recording]:
    refuse_array(path, array)
    return [_project(path, on_disk(path), in_folder(path.parent))]


def read_zipped(path: Path, array: str | None, files: Mapping[str, File]) -> Recording | None:
    """Read the project in an archive's files, if any. If there are several, `array` names one."""
    projects = [name for name in files if name.lower().endswith(".cwp")]
    if not projects:
        return None
    chosen = [name for name in projects if array in (None, "power", name, Path(name).stem)]
    if len(chosen) != 1:
        raise InputError(f"{path}: name a project with --array, of {', '.join(projects[:20])}")

    def find(name: str) -> File | None:
        return files.get(posixpath.normpath(posixpath.join(posixpath.dirname(chosen[0]), name)))

    return _project(path, files[chosen[0]], find)


def _write_section(path: Path, name: str, **values: object) -> None:
    lines = [f"[{name}]", *(f"{key} = {value}" for key, value in values.items())]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def write(recording: Recording, path: Path) -> list[str]:
    """Write a project of one segment, and return notes on the fields that are left out.

    Samples become float64, as in ChipWhisperer's own projects, because its attacks square them.
    """
    rows, folder = recording.samples.rows, Path(f"{path.stem}_data/traces")
    home = path.parent / folder
    home.mkdir(parents=True)
    save(home / "0_traces.npy", recording.samples, np.float64)
    left = dict(recording.fields)
    for field, end in _FILES.items():
        names = recording.named(_ROLES[field]) if field in _ROLES else [field]
        if names and names[0] in left:
            save(home / f"0_{end}", left.pop(names[0]), flat=field not in _ROLES)
        elif field in _ROLES:
            np.save(home / f"0_{end}", np.zeros((rows, 0), np.uint8))
    keys = NpyArray.of(on_disk(home / "0_keylist.npy"))
    np.save(home / "0_knownkey.npy", next(keys.table(1).blocks())[0])
    _write_section(
        home / "config_0_.cfg",
        "Trace Config",
        format="native",
        numTraces=rows,
        numPoints=recording.samples.width,
        prefix="0_",
        scopeName=SIMULATOR if recording.simulated else "unknown",
    )
    _write_section(path, "Trace Management", tracefile0=folder / "config_0_.cfg", enabled0=True)
    return [f"A project has no place for `{name}`, which is left out." for name in left]
