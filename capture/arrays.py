"""Collects simulated traces in NumPy arrays, with their inputs, outputs and source lines."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.paths import Addresses
from leakbench.capture.simulated import SimulatedSource
from leakbench.capture.source_lines import NO_LINE, Lines, LineTable
from leakbench.errors import InputError
from leakbench.locations import Location
from leakbench.targets.inputs import HELD, RETURN, Frames, Numbers
from leakbench.targets.manifests.arguments import Argument

MAX_BYTES = 8 << 30  # of all the arrays together


@dataclass(frozen=True, eq=False)
class SimulatedTraces:
    """Simulated traces, one to a row, and what is known of their calls. See docs/python.md."""

    traces: NDArray[np.signedinteger[Any]]
    lengths: Numbers
    labels: NDArray[np.uint8]
    inputs: Frames
    outputs: Frames
    _locations: list[Location] = field(repr=False)
    _lines: list[Lines] = field(repr=False)  # traces with the same path share one array

    def places_of(self, trace: int) -> list[Location]:
        """Return the source line of each sample of one trace."""
        return [self._locations[index] for index in self._lines[trace].tolist()]

    @cached_property
    def places(self) -> list[Location]:
        """The source line of each column, or an empty place where the traces' lines differ."""
        shared = max(self._lines, key=len).copy()
        for lines in {id(each): each for each in self._lines}.values():
            shared[np.flatnonzero(shared[: len(lines)] != lines)] = NO_LINE
        return [self._locations[index] for index in shared.tolist()]


@dataclass(frozen=True)
class _Part:
    """Some consecutive calls, copied out of the buffers that the simulator reuses."""

    rows: slice
    labels: NDArray[np.bool_]
    before: Frames
    after: Frames
    samples: list[NDArray[Any]]
    paths: list[Addresses]


def collect(
    source: SimulatedSource[Any], reference_calls: Callable[[Numbers], Numbers]
) -> SimulatedTraces:
    """Simulate a source's one channel. `reference_calls` says whose secrets each call has."""
    count, manifest, frame = source.planned, source.build.manifest, source.inputs.dtype
    sample = np.dtype(np.int16 if source.bits < 16 else np.int32)
    given = _fields(frame, [each for each in manifest.args if each.role != "output"])
    left = _fields(frame, [each for each in manifest.args if each.count or each.role == "output"])
    left += [(RETURN, frame[RETURN])] if manifest.returns else []
    beside = np.dtype(given).itemsize + np.dtype(left).itemsize + 32
    table = LineTable(None if source.design else source.build.places)

    def refuse_too_large(width: int) -> None:
        if count * (width * sample.itemsize + beside) + table.bytes > MAX_BYTES:
            raise InputError(
                f"{count:,} traces of {width:,} samples need more than the {MAX_BYTES >> 30} GiB "
                "that simulate may take. Ask for fewer, set the manifest's `window`, or keep them "
                "on disk with `leakbench check --checks tvla --store`"
            )

    refuse_too_large(source.usual_length)
    traces, labels = np.zeros((count, source.usual_length), sample), np.zeros(count, np.uint8)
    inputs, outputs, lines = np.zeros(count, given), np.zeros(count, left), list[Lines]()
    for part in _parts(source, reference_calls):
        lines += map(table.lines_of, part.paths)
        width = max(traces.shape[1], *map(len, part.samples))
        refuse_too_large(width)
        if width > traces.shape[1]:
            traces = np.pad(traces, [(0, 0), (0, width - traces.shape[1])])
        for row, samples in zip(traces[part.rows], part.samples, strict=True):
            row[: len(samples)] = samples
        labels[part.rows] = part.labels
        _copy_fields(part.before, inputs[part.rows])
        _copy_fields(part.after, outputs[part.rows])
    lengths = np.array([len(each) for each in lines], np.int64)
    traces = np.ascontiguousarray(traces[:, : lengths.max()])
    return SimulatedTraces(traces, lengths, labels, inputs, outputs, table.locations, lines)


def _fields(frame: np.dtype[Any], arguments: Sequence[Argument]) -> list[tuple[str, np.dtype[Any]]]:
    """Return a field for each argument: a row for a buffer or for shares, else one number."""
    return [
        (each.name, frame[each.name] if each.count or each.shares > 1 else frame[each.name].base)
        for each in arguments
    ]


def _copy_fields(frames: Frames, to: Frames) -> None:
    for name in to.dtype.names or ():
        to[name] = frames[name].reshape(to[name].shape)


def _parts(
    source: SimulatedSource[Any], reference_calls: Callable[[Numbers], Numbers]
) -> Iterator[_Part]:
    """Yield all calls in order. No more parts are under way than there are cores."""
    (channel,), size = source.channels, source.batch_size

    def part(first: int) -> _Part:
        rows = slice(first, min(first + size, source.planned))
        numbers = np.arange(rows.start, rows.stop, dtype=np.int64)
        calls = numbers, reference_calls(numbers)
        samples, paths, after = list[NDArray[Any]](), list[Addresses](), []
        for batch in source.generate(*calls):
            spans = [slice(*span) for span in pairwise(batch.starts.tolist())]
            samples += (batch.channels[channel][span].copy() for span in spans)
            paths += (batch.fetch[span].copy() for span in spans)
            after.append(batch.after)
        before = source.prepared(source.inputs.frames(*calls))
        return _Part(rows, calls[1] != HELD, before, np.concatenate(after), samples, paths)

    firsts = range(0, source.planned, size)
    with ThreadPoolExecutor(source.cores) as pool:
        for at in range(0, len(firsts), source.cores):
            yield from pool.map(part, firsts[at : at + source.cores])
