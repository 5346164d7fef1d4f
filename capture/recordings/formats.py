"""Chooses a file's reader or writer by its suffix, and imports that module only when needed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

from leakbench.capture.recordings import zarr_group
from leakbench.capture.recordings.fields import matched
from leakbench.capture.recordings.recording import Reader, Recording, Writer
from leakbench.errors import InputError

_READERS = {
    ".cwp": "cwp",
    ".zip": "zipped",
    ".db": "ot_sca",
    ".trs": "trs",
    ".h5": "hdf5",
    ".hdf5": "hdf5",
    ".ets": "hdf5",
    ".npy": "npy",
    ".npz": "npz",
}
_WRITERS = {".cwp": "cwp", ".trs": "trs", ".npy": "npy"}


def format_of(path: Path) -> str:
    """Return the name of the module that reads `path`."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_dir():
        return "zarr_group" if zarr_group.is_foreign(path) else "stored"
    if not path.is_file() or path.suffix.lower() not in _READERS:
        raise InputError(
            f"{path}: give a trace store, a Zarr folder, or a file of {', '.join(_READERS)}"
        )
    return _READERS[path.suffix.lower()]


@contextmanager
def open_recordings(
    path: Path, array: str | None = None, dtype: str | None = None
) -> Iterator[list[Recording]]:
    """Open a file of traces as one recording, or a store as one recording for each channel.

    `dtype` is the type of the samples, for the one format that does not record it.
    """
    name = format_of(path)
    if dtype is not None and name != "ot_sca":
        raise InputError(f"{path} records the type of its samples: leave out --dtype")
    read: Reader = import_module(f"{__package__}.{name}").read
    given = {} if dtype is None else {"dtype": dtype}
    with ExitStack() as stack:
        yield [matched(recording) for recording in read(path, array, stack, **given)]


def writer_for(path: Path) -> Writer:
    if path.suffix.lower() not in _WRITERS:
        raise InputError(f"{path}: the destination must end in one of {', '.join(_WRITERS)}")
    write: Writer = import_module(f"{__package__}.{_WRITERS[path.suffix.lower()]}").write
    return write
