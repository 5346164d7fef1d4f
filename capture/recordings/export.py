"""Writes recorded traces in another format, whole or not at all, and overwrites no file."""

import errno
import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from leakbench.capture.recordings.formats import open_recordings, writer_for
from leakbench.capture.recordings.recording import Recording, left_out
from leakbench.errors import InputError


@dataclass(frozen=True)
class Export:
    """Says how many `traces` went into which `files`. `notes` say what was left out or changed."""

    traces: int
    files: list[Path]
    notes: list[str]


def export_traces(
    path: str | Path, destination: str | Path, *, array: str | None = None, dtype: str | None = None
) -> Export:
    """Write the traces of `path`, and their fields, in the format that `destination` ends in."""
    target = Path(destination)
    write = writer_for(target)
    _refuse_existing(target)
    with open_recordings(Path(path), array, dtype) as recordings:
        recording = _exported(recordings)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(".part", ".leakbench-", target.parent) as draft:
                notes = write(recording, Path(draft, target.name))
                files = _publish(Path(draft), target)
        except OSError as error:
            raise InputError(f"cannot write {target}: {error.strerror}") from None
    return Export(recording.samples.rows, files, [*recording.notes, *notes])


def _exported(recordings: list[Recording]) -> Recording:
    """Return the one channel to write, with its samples checked and its fields matched to them."""
    recording, notes = recordings[-1], list(recordings[-1].notes)
    if recordings[1:]:
        notes.append(f"This is the {recording.channel} channel; --channel chooses another.")
    if recording.lengths and recording.lengths.whole().min() < recording.samples.width:
        notes.append("Shorter traces are padded with zeros; `lengths` says where each ends.")
    reasons = [left_out(name, reason) for name, reason in recording.unusable.items()]
    notes += [reason for reason in reasons if reason not in notes]
    samples = replace(
        recording.samples,
        dtype=recording.samples.dtype.newbyteorder("="),
        pieces=lambda size: recording.blocks(size=size),
    )
    return replace(recording, samples=samples, notes=notes)


def _refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} exists, and export replaces nothing: choose another name")


def _publish(draft: Path, target: Path) -> list[Path]:
    """Move the files in `draft` into place, `target` last. On a failure, move them all back."""
    for file in filter(Path.is_file, draft.rglob("*")):
        with file.open("rb") as written:
            os.fsync(written.fileno())
    names = sorted((entry.name for entry in draft.iterdir()), key=lambda n: (n == target.name, n))
    moved: list[Path] = []
    try:
        for name in names:
            _move(draft / name, target.parent / name)
            moved.append(target.parent / name)
    except BaseException:
        for path in moved:
            path.replace(draft / path.name)
        raise
    return [target, *moved[:-1]]


def _move(source: Path, target: Path) -> None:
    _refuse_existing(target)
    try:
        target.hardlink_to(source)  # unlike a rename, it fails if the name has just been taken
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EOPNOTSUPP):
            raise
        source.rename(target)  # a folder, or a file system without links
    else:
        source.unlink()
