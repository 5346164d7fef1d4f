"""Reads the members of a static library, in the format of GNU's and LLVM's ar."""

import os
from collections.abc import Iterator
from pathlib import Path

from leakbench.errors import BuildError

_REGULAR, _THIN = b"!<arch>\n", b"!<thin>\n"
_HEADER_BYTES = 60
_TABLES = b"/", b"//", b"/SYM64/"  # the members that are tables of symbols or of long names


def members_of(path: Path) -> Iterator[bytes]:
    """Yield the contents of each object in an archive, or of the file if it is not an archive.

    A thin archive only names its members, which are then read from their own files.
    """
    data = path.read_bytes()
    if not data.startswith((_REGULAR, _THIN)):
        yield data
        return
    at, long_names = len(_REGULAR), b""
    while at + _HEADER_BYTES <= len(data):
        name, size = data[at : at + 16].rstrip(), data[at + 48 : at + 58].strip()
        if not size.isdigit():
            raise BuildError(f"{path} is damaged at byte {at:,}: build it again")
        stored = int(size) if data.startswith(_REGULAR) or name in _TABLES else 0
        contents = data[at + _HEADER_BYTES : at + _HEADER_BYTES + stored]
        at += _HEADER_BYTES + stored + stored % 2
        if name in _TABLES:
            long_names = contents if name == b"//" else long_names
        elif data.startswith(_REGULAR):
            yield contents
        else:
            if name[1:].isdigit():
                name = long_names[int(name[1:]) :].partition(b"\n")[0]
            yield (path.parent / os.fsdecode(name.removesuffix(b"/"))).read_bytes()
