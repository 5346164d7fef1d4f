"""Reads a zip archive that holds a ChipWhisperer project, as .cwp files or as a Zarr group."""

from contextlib import ExitStack
from pathlib import Path

from leakbench.capture.recordings import cwp, zarr_group
from leakbench.capture.recordings.files import in_archive
from leakbench.capture.recordings.recording import Recording
from leakbench.errors import InputError


def read(path: Path, array: str | None, stack: ExitStack) -> list[Recording]:
    files = in_archive(path, stack)
    recording = cwp.read_zipped(path, array, files) or zarr_group.read_zipped(path, array, files)
    if recording is None:
        raise InputError(f"{path} holds no ChipWhisperer project: neither a .cwp file nor Zarr")
    return [recording]
