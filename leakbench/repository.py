"""Relates the paths of a run to the top of the Git repository that it checked."""

import os
import posixpath
from collections.abc import Iterable
from pathlib import Path

from leakbench.record import Record

# The options whose value may be a file. It is one if `as_argument` wrote it.
PATH_OPTIONS = "--labels", "--model", "--leakage", "--bitstream", "--dudect-header"


def as_argument(path: str | Path) -> str:
    """Return a path from the current directory, as a word of a command.

    The word has a dot, which no built-in name has, and does not start like an option.
    """
    return _unambiguous(os.path.relpath(path))


def _unambiguous(relative: str) -> str:
    return f"./{relative}" if relative.startswith("-") or "." not in relative else relative


class Repository(Record):
    """Holds the paths between the directory in which a run began and its repository's top."""

    top: str = "."  # the top, from that directory
    start: str = "."  # that directory, from the top

    def path_from_top(self, path: str) -> str:
        """Return a path of the run as it reads from the top. No file need exist."""
        if posixpath.isabs(path):
            return path
        # The names of the folders above both directories are not known, and cancel out.
        above = "/_" * (1 + self.start.count("..") + path.count(".."))
        top = posixpath.join(above, *(part for part in self.top.split("/") if part != ".."))
        return posixpath.relpath(posixpath.join(top, self.start, path), top)

    def command_from_top(self, words: list[str]) -> list[str]:
        """Return a command of leakbench as it must be typed at the top."""

        def is_path(index: int, word: str) -> bool:
            if words[index - 1] == "--cc":
                return "/" in word
            return "." in word and (index == 2 or words[index - 1] in PATH_OPTIONS)

        return [
            _unambiguous(self.path_from_top(word)) if is_path(index, word) else word
            for index, word in enumerate(words)
        ]


def _top_above(path: Path) -> Path | None:
    """Return the nearest folder that has a `.git`, which is a file in a submodule or a worktree."""
    return next((at for at in (path, *path.parents) if os.path.lexists(at / ".git")), None)


def repository_of(files: Iterable[Path]) -> Repository | None:
    """Return the repository of a run on these files of the user's, or None if there is none.

    That is the current directory's, unless the first file lies outside it and in another.
    """
    top = _top_above(Path.cwd())
    first = next((file.resolve() for file in files), None)
    if first and not (top and first.is_relative_to(top)):
        top = _top_above(first.parent) or top
    if top is None:
        return None
    return Repository(top=os.path.relpath(top), start=os.path.relpath(Path.cwd(), top))
