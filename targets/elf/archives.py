"""The members of a static library, in the format of GNU's and LLVM's ar."""

import os
from collections.abc import Iterator
from pathlib import Path

from leakbench.errors import BuildError

_WHOLE, _THIN = b"!<arch>\n", b"!<thin>\n"
_HEADER = 60
_TABLES = b"/", b"//", b"/SYM64/"  # of symbols, and of long names


def members_of(path: Path) -> Iterator[bytes]:
    """Yield the contents of each object of an archive; or of the file, if it is no archive.

    A thin archive only names its members, which are then read from where they lie.
    """
    data = path.read_bytes()
    if not data.startswith((_WHOLE, _THIN)):
        yield data
        return
    at, long_names = len(_WHOLE), b""
    while at + _HEADER <= len(data):
        name, size = data[at : at + 16].rstrip(), data[at + 48 : at + 58].strip()
        if not size.isdigit():
            raise BuildError(f"{path} is damaged at byte {at:,}: build it again")
        stored = int(size) if data.startswith(_WHOLE) or name in _TABLES else 0
        contents = data[at + _HEADER : at + _HEADER + stored]
        at += _HEADER + stored + stored % 2
        if name in _TABLES:
            long_names = contents if name == b"//" else long_names
        elif data.startswith(_WHOLE):
            yield contents
        else:
            if name[1:].isdigit():
                name = long_names[int(name[1:]) :].partition(b"\n")[0]
            yield (path.parent / os.fsdecode(name.removesuffix(b"/"))).read_bytes()
