"""Opens files on disk and in zip archives through one interface, without extracting archives."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from leakbench.errors import InputError

MOST_EXPANDED = 256 << 30  # the limit on an archive's uncompressed bytes
_MOST_TEXT = 16 << 20


@dataclass(frozen=True)
class File:
    name: str  # as messages give it
    size: int
    open: Callable[[], IO[bytes]]


Find = Callable[[str], File | None]  # returns the file of a relative name, if there is one


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turn an error while a file is read into an InputError that names the file."""
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise InputError(f"{name} is truncated or damaged: {error or 'it ends early'}") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}") from None


def on_disk(path: Path) -> File:
    with reading(path):
        return File(str(path), path.stat().st_size, lambda: path.open("rb"))


def in_folder(folder: Path) -> Find:
    def find(name: str) -> File | None:
        with reading(folder / name):
            return on_disk(folder / name) if (folder / name).is_file() else None

    return find


def in_archive(path: Path, stack: ExitStack) -> dict[str, File]:
    """Return the files of a zip archive by name. No file gives more bytes than its `size`.

    Of several members with one name the last counts, since a writer can only append a new version.
    """
    with reading(path):
        try:
            archive = stack.enter_context(zipfile.ZipFile(path))
        except UnicodeDecodeError:
            raise zipfile.BadZipFile("the name of a member is not UTF-8") from None
    named = {e.filename.replace("\\", "/"): e for e in archive.infolist()}
    named = {name: e for name, e in named.items() if not name.startswith("__MACOSX/")}
    entries = named.values()
    if (size := sum(entry.file_size for entry in entries)) > MOST_EXPANDED:
        raise InputError(
            f"{path} expands to {size / 2**30:,.0f} GiB, past the limit of {MOST_EXPANDED >> 30} "
            "GiB for an archive: unpack it first"
        )
    for entry in entries:
        # zipfile bounds its use of memory only for these two compression methods.
        plain = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if entry.flag_bits & 1 or not plain:
            raise InputError(f"{path} is encrypted, or not compressed by deflate: unpack it first")
    return {
        name: File(f"{e.filename} in {path}", e.file_size, partial(archive.open, e))
        for name, e in named.items()
    }


def read_text(file: File) -> str:
    """Return the whole of a small file of settings."""
    if file.size > _MOST_TEXT:
        raise InputError(f"{file.name} is larger than the limit of {_MOST_TEXT >> 20} MiB")
    with reading(file.name), file.open() as stream:
        return stream.read().decode("utf-8-sig", "replace")


def read_exactly(stream: IO[bytes], size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise EOFError("it ends early")
    return data
