"""Reduces each emulated call to one number, from its instructions or its data addresses."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePath

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.moments import Counts
from leakbench.analysis.paths import Addresses
from leakbench.capture.batch import CallBatch
from leakbench.errors import InputError
from leakbench.subjects import line_of
from leakbench.targets.elf.program import Frame
from leakbench.targets.toolchain.build import Build
from leakbench.tomlfile import suggest

Observer = Callable[[CallBatch], Counts]

# A comment that holds nothing but a mark: `// @name` or `/* @name */`.
_MARK = re.compile(r"(?://|/\*)\s*@([\w-]+)\s*(?:\*/|$)")


def observer_of(name: str, build: Build) -> Observer:
    """Return the function that computes an item of `observe` for each call of a batch."""
    if not (at := line_of(name)):
        return path_of if name == "path" else addresses_of
    return partial(
        _instruction_counts if at.kind == "runs" else _last_address, code_at(name, build)
    )


def code_at(name: str, build: Build) -> Addresses:
    """Return the code addresses of the source line that `name` observes, if it names one."""
    if not (at := line_of(name)):
        return np.zeros(0, np.uint32)
    ending = tuple(part for part in PurePath(at.file).parts if part != "..")
    paths = sorted(path for path in build.program.files if path.parts[-len(ending) :] == ending)
    if isinstance(at.line, str):
        lines = {_marked_line(name, at.line, paths, build)}
    else:
        lines = {(path, at.line) for path in paths}
    spans = [
        (path.resolve(), span)
        for span, path, number in build.program.lines()
        if (path, number) in lines
    ]
    if len(files := {path for path, _ in spans}) != 1:
        problem = "is in several files: add its folder" if files else "has no code of its own"
        raise InputError(f"{name}: in this build, that line {problem}")
    return np.concatenate([np.arange(s.start, s.stop, dtype=np.uint32) for _, s in spans])


def _marked_line(name: str, mark: str, paths: list[Path], build: Build) -> tuple[Path, int]:
    """Return the file and number of the one line in `paths` with a mark. Errors cite `name`."""
    # A worker of a cluster is sent the user's sources, and no others.
    sources = [path for path in paths if build.places.is_users(Frame(None, path))]
    if not any(build.places.text_of(path, 1) is not None for path in sources):
        raise InputError(
            f"{name}: no source of that name has code in this build and can be read: check the "
            "file's name, and give a line's number for prebuilt code without its sources"
        )
    marks = [(each, path, line) for path in sources for each, line in _marks_in(path, build)]
    found = [(path, line) for each, path, line in marks if each == mark]
    if not found:
        others = dict.fromkeys(each for each, _, _ in marks)
        raise InputError(
            f"{name}: {sources[0].name} has no mark `{mark}`: end a line with /* @{mark} */"
            + (f", or {suggest(mark, others)}" if others else "")
        )
    if len({path for path, _ in found}) > 1:
        raise InputError(f"{name}: that mark is in several files of that name: add its folder")
    if found[1:]:
        numbers = " and ".join(str(line) for _, line in found)
        raise InputError(f"{name}: that mark stands more than once, for lines {numbers}: keep one")
    return found[0]


def _marks_in(path: Path, build: Build) -> Iterator[tuple[str, int]]:
    """Yield each mark's name and line. A mark that is alone on its line marks the next."""
    number = 1
    while (text := build.places.text_of(path, number)) is not None:
        for mark in _MARK.finditer(text):
            yield mark[1], number + 1 if mark[0].strip() == text.strip() else number
        number += 1


def _hash_pairs(high: NDArray[np.integer], low: Addresses) -> NDArray[np.uint64]:
    """Return a 64-bit hash of each pair of 32-bit numbers."""
    x = (high.astype(np.uint64) << np.uint64(32) | low) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray(x ^ x >> np.uint64(29), np.uint64)


def _hash_sequences(words: Addresses, starts: Counts) -> Counts:
    """Return a hash of each call's words, in their order."""
    places = np.arange(len(words)) - np.repeat(starts[:-1], np.diff(starts))
    sums = np.concatenate([np.zeros(1, np.uint64), _hash_pairs(places, words).cumsum()])
    return np.diff(sums[starts]).view(np.int64)


def path_of(batch: CallBatch) -> Counts:
    """Return a hash of the sequence of instructions that each call ran."""
    return _hash_sequences(batch.fetch, batch.starts)


def addresses_of(batch: CallBatch) -> Counts:
    """Return a hash of the sequence of data addresses that each call accessed."""
    accesses = np.flatnonzero(batch.bus)
    return _hash_sequences(batch.bus[accesses], np.searchsorted(accesses, batch.starts))


def _instruction_counts(code: Addresses, batch: CallBatch) -> Counts:
    """Return how many instructions at the addresses `code` each call ran."""
    return np.diff(np.searchsorted(np.flatnonzero(np.isin(batch.fetch, code)), batch.starts))


def _last_address(code: Addresses, batch: CallBatch) -> Counts:
    """Return a hash of what each instruction of the line accessed when it last ran."""
    accesses = np.flatnonzero(np.isin(batch.fetch, code) & (batch.bus != 0))[::-1]
    calls = np.searchsorted(batch.starts, accesses, "right") - 1
    _, last = np.unique(calls << 32 | batch.fetch[accesses], return_index=True)
    hashes = np.zeros(len(batch.traces), np.uint64)
    np.add.at(
        hashes, calls[last], _hash_pairs(batch.fetch[accesses[last]], batch.bus[accesses[last]])
    )
    return hashes.view(np.int64)
