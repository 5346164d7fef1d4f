"""One number for each call, from the instructions that it ran and the addresses that it used."""

from collections.abc import Callable
from functools import partial
from pathlib import PurePath

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.moments import Counts
from leakbench.analysis.paths import Addresses
from leakbench.capture.batch import CallBatch
from leakbench.errors import InputError
from leakbench.subjects import line_of
from leakbench.targets.toolchain.build import Build

Observer = Callable[[CallBatch], Counts]


def observer_of(name: str, build: Build) -> Observer:
    if not (at := line_of(name)):
        return path_of if name == "path" else addresses_of
    return partial(_runs if at[0] == "runs" else _last_address, code_at(name, build))


def code_at(name: str, build: Build) -> Addresses:
    """Return every address in the code of the line that `name` observes, if it names one."""
    if not (at := line_of(name)):
        return np.zeros(0, np.uint32)
    _, file, line = at
    ending = tuple(part for part in PurePath(file).parts if part != "..")
    spans = [
        (path.resolve(), span)
        for span, path, number in build.program.lines()
        if number == line and path.parts[-len(ending) :] == ending
    ]
    if len(files := {path for path, _ in spans}) != 1:
        problem = "is in several files: add its folder" if files else "has no code of its own"
        raise InputError(f"{name}: in this build, that line {problem}")
    return np.concatenate([np.arange(s.start, s.stop, dtype=np.uint32) for _, s in spans])


def _mixed(high: NDArray[np.integer], low: Addresses) -> NDArray[np.uint64]:
    x = (high.astype(np.uint64) << np.uint64(32) | low) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray(x ^ x >> np.uint64(29), np.uint64)


def _sequence(words: Addresses, starts: Counts) -> Counts:
    """Return a hash of each call's words, in their order."""
    places = np.arange(len(words)) - np.repeat(starts[:-1], np.diff(starts))
    sums = np.concatenate([np.zeros(1, np.uint64), _mixed(places, words).cumsum()])
    return np.diff(sums[starts]).view(np.int64)


def path_of(batch: CallBatch) -> Counts:
    return _sequence(batch.fetch, batch.starts)


def addresses_of(batch: CallBatch) -> Counts:
    accesses = np.flatnonzero(batch.bus)
    return _sequence(batch.bus[accesses], np.searchsorted(accesses, batch.starts))


def _runs(code: Addresses, batch: CallBatch) -> Counts:
    return np.diff(np.searchsorted(np.flatnonzero(np.isin(batch.fetch, code)), batch.starts))


def _last_address(code: Addresses, batch: CallBatch) -> Counts:
    """Return a hash of what each instruction of the line accessed when it last ran."""
    accesses = np.flatnonzero(np.isin(batch.fetch, code) & (batch.bus != 0))[::-1]
    calls = np.searchsorted(batch.starts, accesses, "right") - 1
    _, last = np.unique(calls << 32 | batch.fetch[accesses], return_index=True)
    hashes = np.zeros(len(batch.traces), np.uint64)
    np.add.at(hashes, calls[last], _mixed(batch.fetch[accesses[last]], batch.bus[accesses[last]]))
    return hashes.view(np.int64)
