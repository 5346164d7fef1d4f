"""Expands the globs of a manifest's `sources`, and finds the paths inside compiler flags."""

import glob
import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path

from leakbench.targets.manifests.languages import language_of
from leakbench.tomlfile import BadKeyError

MAX_SOURCES = 10_000
_TAKE_A_PATH = "-I", "-L", "-T", "-iquote", "-isystem", "-idirafter", "-imacros", "-include"
_JOINED_PATH = re.compile(f"(@|{'|'.join(_TAKE_A_PATH)})(.+)", re.DOTALL)


def located(path: Path) -> Path:
    """Return the absolute path of a source. If that is a symbolic link, it stays one.

    A compiler looks for a source's headers beside the link, and projects choose parameters so.
    """
    return path.parent.resolve() / path.name


def _matches(pattern: str, directory: Path) -> list[str]:
    """Return the sources that a glob matches, up to one more than the limit."""
    found = glob.iglob(pattern, root_dir=directory, recursive=True)  # noqa: PTH207
    return sorted(itertools.islice(filter(language_of, found), MAX_SOURCES + 1))


def expanded_sources(names: Iterable[str], directory: Path) -> list[str]:
    """Return the files that `sources` names. An entry that begins with `!` takes files out again.

    A name is a glob only if no file has it.
    """
    files: dict[Path, str] = {}
    for i, entry in enumerate(names):
        leaves_out = entry.startswith("!") and not (directory / entry).is_file()
        name = entry[1:] if leaves_out else entry
        is_glob = name != glob.escape(name) and not (directory / name).is_file()
        found = _matches(name, directory) if is_glob else [name]
        if not (found and all((directory / each).is_file() for each in found[:1])):
            problem = "matches no source" if is_glob else "does not exist"
            raise BadKeyError(
                i,
                f"{(directory / name).resolve()} {problem}: give its path from the manifest's "
                "folder, with forward slashes",
            )
        if not language_of(found[0]):
            raise BadKeyError(
                i,
                f"{name} cannot be built: list .c, .cpp, .cc, .cxx, .S, .s or .rs files, a "
                "Cargo.toml, prebuilt .a, .o or .elf files, or the .v or .sv files of a design",
            )
        for each in found:
            if leaves_out:
                files.pop(located(directory / each), None)
            else:
                files.setdefault(located(directory / each), each)
        if len(files) > MAX_SOURCES:
            raise BadKeyError(i, f"the limit is {MAX_SOURCES:,} files: list fewer")
    return [*files.values()]


def anchored(flags: Iterable[str], directory: Path) -> list[str]:
    """Return flags that were written for use in `directory`, with their paths made absolute."""

    def absolute(flag: str, path: str) -> str:
        # The file of -include may also be one that the compiler finds along its search path.
        is_searched = flag in ("-include", "-imacros") and not (directory / path).exists()
        return path if is_searched else os.path.normpath(directory / path)

    result: list[str] = []
    for before, flag in itertools.pairwise(["", *flags]):
        if before in _TAKE_A_PATH:
            result.append(absolute(before, flag))
        elif flag not in _TAKE_A_PATH and (joined := _JOINED_PATH.fullmatch(flag)):
            result.append(joined[1] + absolute(joined[1], joined[2]))
        elif not flag.startswith("-") and (directory / flag).is_file():
            result.append(absolute("", flag))
        else:
            result.append(flag)
    return result
