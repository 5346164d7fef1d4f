"""Turn frames of a program into the places that a user is shown."""

import os
from collections.abc import Iterable
from pathlib import Path

from leakbench.results import Location
from leakbench.targets.cache import cache_directory
from leakbench.targets.compilers import bundled_directory
from leakbench.targets.manifest import Manifest
from leakbench.targets.program import Frame, Program
from leakbench.targets.sources import HARNESS_DIR, LIBC_DIR

_SYSTEM = ("/usr/include/", "/usr/lib/gcc/", "/usr/lib/clang/", "/usr/lib/llvm")
_LONGEST_LINE = 300


class Places:
    """Source lines of one build. The user's code is all but the harness and the libraries."""

    def __init__(self, manifest: Manifest, program: Program, function: str) -> None:
        self._manifest, self._program, self._function = manifest, program, function
        self._harness = (f"{HARNESS_DIR}/", f"{cache_directory()}/")
        self._others = (*self._harness, f"{LIBC_DIR}/", f"{bundled_directory()}/", *_SYSTEM)
        self._texts: dict[Path, list[bytes]] = {}
        self._frames: dict[int, list[Frame]] = {}

    def frames(self, address: int) -> list[Frame]:
        if address not in self._frames:
            self._frames[address] = self._program.frames(address)
        return self._frames[address]

    def is_users(self, frame: Frame) -> bool:
        path = frame.path
        return path is not None and not str(path).startswith(self._others) and path.is_file()

    def in_users_code(self, address: int) -> bool:
        return any(map(self.is_users, self.frames(address)))

    def location(self, frame: Frame) -> Location:
        if not (frame.path and self.is_users(frame)):
            return Location(function=frame.function)
        if frame.path not in self._texts:
            self._texts[frame.path] = frame.path.read_bytes().splitlines()
        lines = self._texts[frame.path]
        text = lines[frame.line - 1] if frame.line and frame.line <= len(lines) else b""
        return Location(
            function=frame.function,
            file=os.path.relpath(frame.path, self._manifest.directory),
            line=frame.line,
            source=text.decode("utf-8-sig", "replace").strip()[:_LONGEST_LINE] or None,
        )

    def stack(self, frames: Iterable[Frame]) -> list[Location]:
        """Return frames, innermost first, as far out as the harness; never an empty list.

        If a macro or a tail call has left none in the user's code, the function's head is added.
        """
        kept = []
        for frame in frames:
            if str(frame.path).startswith(self._harness):
                break
            kept.append(frame)
        if not any(map(self.is_users, kept)):
            head = self._program.head(self._function)
            header = self._manifest.header_path
            kept.append(head if head.path or not header else Frame(head.function, header))
        return [self.location(frame) for frame in kept]


def blamed(stack: list[Location]) -> Location:
    """Return the innermost place of a stack that is in the user's code, with a line if any has."""
    own = [place for place in stack if place.file] or stack[-1:]
    return next((place for place in own if place.line), own[0])
