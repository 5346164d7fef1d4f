"""Chooses a file's reader or writer by its suffix, and imports that module only when needed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

from leakbench.capture.recordings.fields import matched
from leakbench.capture.recordings.recording import Reader, Recording, Writer
from leakbench.errors import InputError

_READERS = {
    ".cwp": ("cwp", "read"),
    ".zip": ("cwp", "read_zip"),
    ".trs": ("trs", "read"),
    ".h5": ("hdf5", "read"),
    ".hdf5": ("hdf5", "read"),
    ".ets": ("hdf5", "read"),
    ".npy": ("npy", "read"),
    ".npz": ("npz", "read"),
}
_WRITERS = {".cwp": "cwp", ".trs": "trs", ".npy": "npy"}


@contextmanager
def open_recordings(path: Path, array: str | None = None) -> Iterator[list[Recording]]:
    """Open a file of traces as one recording, or a store as one recording for each channel."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    found = ("stored", "read") if path.is_dir() else _READERS.get(path.suffix.lower())
    if not found or not (path.is_dir() or path.is_file()):
        raise InputError(f"{path}: give a trace store, or a file of {', '.join(_READERS)}")
    read: Reader = getattr(import_module(f"{__package__}.{found[0]}"), found[1])
    with ExitStack() as stack:
        yield [matched(recording) for recording in read(path, array, stack)]


def writer_for(path: Path) -> Writer:
    if path.suffix.lower() not in _WRITERS:
        raise InputError(f"{path}: the destination must end in one of {', '.join(_WRITERS)}")
    write: Writer = import_module(f"{__package__}.{_WRITERS[path.suffix.lower()]}").write
    return write
