"""Reads the held value of an argument from the raw bytes of its `file`."""

from pathlib import Path
from typing import Any

import numpy as np

from leakbench.targets.manifests.arguments import MAX_ARGUMENT_BYTES, Argument, dtype_of
from leakbench.tomlfile import BadKeyError


def _raw_values(name: str, directory: Path, dtype: np.dtype[Any]) -> list[int | float]:
    """Return the elements in a file of raw bytes."""
    path = directory / name
    if "\0" in name or not path.is_file():
        raise BadKeyError("file", f"{path} is no file: give its path from the manifest's folder")
    size = path.stat().st_size
    if not 0 < size <= MAX_ARGUMENT_BYTES or size % dtype.itemsize:
        raise BadKeyError(
            "file",
            f"{name} has {size:,} bytes: it must hold whole elements, and from 1 byte to "
            f"{MAX_ARGUMENT_BYTES >> 20} MiB",
        )
    return [*np.fromfile(path, dtype).tolist()]


def with_file_read(argument: Argument, directory: Path) -> Argument:
    """Return the argument with the contents of each `file` as its `fixed_values`."""
    if not argument.file:
        return argument
    if argument.type == "usize":
        raise BadKeyError("file", "platforms differ in the size of a usize: use u32 or u64")
    values = [_raw_values(name, directory, dtype_of(argument.type, 8)) for name in argument.file]
    read = argument.model_copy(update={"fixed_values": values})
    if not argument.is_opaque:  # or else the build, which measures the `ctype`, checks it
        check_file(read)
    return read


def check_file(argument: Argument) -> None:
    """Raise an error unless each `file` that has been read holds one value of the argument."""
    each, count = dtype_of(argument.type, 8).itemsize, argument.count or 1
    for name, value in zip(argument.file or (), argument.held_values, strict=False):
        if isinstance(value, list) and len(value) != count:
            raise BadKeyError(
                "file",
                f"{name} has {len(value) * each:,} bytes, and the argument has {count * each:,}: "
                "give raw bytes, and not hex or PEM",
            )
    argument.check_held("file")
