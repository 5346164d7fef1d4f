"""Reads NumPy's .npz archives, in which one array holds the traces and the others are fields."""

from contextlib import ExitStack
from pathlib import Path

from leakbench.capture.recordings.files import in_archive
from leakbench.capture.recordings.npy import NpyArray, with_arrays
from leakbench.capture.recordings.recording import Recording, choose_array


def read(path: Path, array: str | None, stack: ExitStack) -> list[Recording]:
    arrays = {
        name.removesuffix(".npy"): NpyArray.of(file)
        for name, file in in_archive(path, stack).items()
        if name.endswith(".npy")
    }
    # A pickled array is a candidate, so that it is refused and no other is taken for the traces.
    tables = [name for name, each in arrays.items() if each.shape[1:] or each.dtype.hasobject]
    chosen = choose_array(path, array, tables)
    samples = arrays.pop(chosen).traces()
    others = {name: each.file for name, each in arrays.items()}
    return [with_arrays(Recording(path, samples, array=chosen), others)]
