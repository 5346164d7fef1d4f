"""Turns a program's addresses and stack frames into the source locations that a user is shown."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from leakbench.results import Location
from leakbench.targets.cache import cache_directory
from leakbench.targets.elf.names import readable
from leakbench.targets.elf.program import Frame, Program
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.sources import BOARDS_DIR, HARNESS_DIR, LIBC_DIR
from leakbench.targets.toolchain.compilers import bundled_directory

_SYSTEM = ("/usr/include/", "/usr/lib/gcc/", "/usr/lib/clang/", "/usr/lib/llvm")
# Rust's standard library: as its debugging information names it, and where rustup puts its source.
_RUST = re.compile(r"^/rustc/|^/rust/deps/|/lib/rustlib/src/")
_LOOK_BACK = 16  # the bytes before a branch that are searched for its comparison
_LONGEST_LINE = 300


class Places:
    """Maps one build's addresses to source lines.

    All code counts as the user's, except the harness and the libraries.
    """

    def __init__(self, manifest: Manifest, program: Program, function: str) -> None:
        self._manifest, self._program, self._function = manifest, program, function
        self.harness = (f"{HARNESS_DIR}/", f"{BOARDS_DIR}/", f"{cache_directory()}/")
        self._others = (*self.harness, f"{LIBC_DIR}/", f"{bundled_directory()}/", *_SYSTEM)
        self._texts: dict[Path, list[bytes]] = {}
        self._frames: dict[int, list[Frame]] = {}

    def frames(self, address: int) -> list[Frame]:
        if address not in self._frames:
            self._frames[address] = self._program.frames(address)
        return self._frames[address]

    def function_at(self, address: int) -> str | None:
        symbol = self._program.symbol_at(address)
        return symbol and readable(symbol)

    def is_users(self, frame: Frame) -> bool:
        path = frame.path
        if path is None or str(path).startswith(self._others) or _RUST.search(str(path)):
            return False
        # The sources of prebuilt code may be elsewhere, as those of the compiler's library are.
        return path.is_file() or (bool(self._manifest.prebuilt) and "/libgcc/" not in str(path))

    def in_users_code(self, address: int) -> bool:
        return any(map(self.is_users, self.frames(address)))

    def location(self, frame: Frame) -> Location:
        if not (frame.path and self.is_users(frame)):
            return Location(function=frame.function)
        return Location(
            function=frame.function,
            file=os.path.relpath(frame.path, self._manifest.directory),
            line=frame.line,
            source=(self.text_of(frame.path, frame.line or 0) or "").strip()[:_LONGEST_LINE]
            or None,
        )

    def text_of(self, path: Path, line: int) -> str | None:
        if path not in self._texts:
            self._texts[path] = path.read_bytes().splitlines() if path.is_file() else []
        lines = self._texts[path]
        return lines[line - 1].decode("utf-8-sig", "replace") if 0 < line <= len(lines) else None

    def stack_at(self, address: int, callers: Sequence[int]) -> list[Location]:
        """Return an instruction's `stack`, given the addresses of its calls, innermost first."""
        return self.stack(frame for each in (address, *callers) for frame in self.frames(each))

    def of_branch(self, address: int, callers: Sequence[int]) -> list[Location]:
        """Return the stack of a branch, at the line of its comparison if its own is of no use.

        A conditional return has the line of the function's closing brace, and a merged branch has
        none. Each is given that of the comparison before it.
        """
        stacks = (self.stack_at(address - back, callers) for back in range(0, _LOOK_BACK, 2))
        stacks = (stack for stack in stacks if blamed(stack).line)
        return next((s for s in stacks if blamed(s).source != "}"), self.stack_at(address, callers))

    def stack(self, frames: Iterable[Frame]) -> list[Location]:
        """Return the frames' locations, innermost first, up to the harness; never an empty list.

        If a macro or a tail call has left none in the user's code, the line that defines the
        function under test is added.
        """
        kept = []
        for frame in frames:
            if str(frame.path).startswith(self.harness):
                break
            kept.append(frame)
        if not any(map(self.is_users, kept)) and not (kept and self._manifest.prebuilt):
            head = self._program.head(self._function)
            header = self._manifest.header_path
            kept.append(head if head.path or not header else Frame(head.function, header))
        return [self.location(frame) for frame in kept]


def blamed(stack: list[Location]) -> Location:
    """Return the location to report for a stack: its innermost one in the user's code.

    One that has a line number is preferred.
    """
    own = [place for place in stack if place.file] or stack[:1]
    return next((place for place in own if place.line), own[0])


def callers_in(stack: list[Location]) -> list[Location]:
    """Return the calls in the user's code that lead to the location that `blamed` returns."""
    return [place for place in stack[stack.index(blamed(stack)) + 1 :] if place.file]
