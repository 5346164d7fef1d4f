"""Reads and writes Riscure's .trs files: a header, then each trace's title, data and samples.

The trsfile package reads and writes the header. It would map the traces into memory and make an
object of each, so those are streamed here.
"""

import struct
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import trsfile
from trsfile import Header, SampleCoding
from trsfile.parametermap import TraceParameterDefinitionMap
from trsfile.traceparameter import ParameterType

from leakbench.capture.recordings.files import read_exactly, reading
from leakbench.capture.recordings.recording import SIMULATOR, Recording, Role, refuse_array
from leakbench.capture.recordings.table import Array, Table, bytes_of
from leakbench.errors import InputError

_TYPES = {
    "BYTE": "u1",
    "SHORT": "<i2",
    "INT": "<i4",
    "LONG": "<i8",
    "FLOAT": "<f4",
    "DOUBLE": "<f8",
}
_STANDARD: dict[Role, str] = {"input": "INPUT", "output": "OUTPUT", "key": "KEY"}
_MOST_DATA = 2**15 - 1  # trsfile writes lengths and offsets as signed 16-bit numbers


def _headers(path: Path) -> dict[Any, Any]:
    try:
        with trsfile.open(str(path), "r", engine="TrsEngine", ignore_unknown_tags=True) as traces:
            return dict(traces.get_headers())
    except (OSError, ValueError, LookupError, TypeError, OverflowError, struct.error) as error:
        raise InputError(f"{path} is truncated, or is not a .trs file: {error}") from None


def _layout(headers: dict[Any, Any]) -> Iterator[tuple[str, int, int, str]]:
    """Yield each field's name, its offset and size in a trace's data, and its type."""
    if definitions := headers.get(Header.TRACE_PARAMETER_DEFINITIONS):
        for name, each in definitions.items():
            kind = each.param_type
            yield name, each.offset, each.length * kind.byte_size, _TYPES.get(kind.name, "u1")
        return
    named = [name for name in _STANDARD.values() if headers.get(Header[f"{name}_LENGTH"])]
    for name in named:
        offset = headers.get(Header[f"{name}_OFFSET"], 0)
        yield name, offset, headers[Header[f"{name}_LENGTH"]], "u1"
    yield "DATA" if named else "LEGACY_DATA", 0, headers.get(Header.LENGTH_DATA, 0), "u1"


def read(path: Path, array: str | None, stack: ExitStack) -> list[Recording]:
    refuse_array(path, array)
    headers = _headers(path)
    rows, coding = headers[Header.NUMBER_TRACES], headers[Header.SAMPLE_CODING]
    title, data = headers.get(Header.TITLE_SPACE, 0), headers.get(Header.LENGTH_DATA, 0)
    stride = title + data + headers[Header.NUMBER_SAMPLES] * coding.size
    start = path.stat().st_size - rows * stride  # trsfile has checked the size
    file = stack.enter_context(path.open("rb"))

    def records(span: slice) -> Array:
        with reading(path):
            file.seek(start + span.start * stride)
            return np.frombuffer(read_exactly(file, (span.stop - span.start) * stride), np.uint8)

    raw = Table.sliced(rows, stride, np.uint8, records)
    fields = {
        name: raw.part(title + offset, title + offset + size, kind)
        for name, offset, size, kind in _layout(headers)
        if size and 0 <= offset < offset + size <= data
    }
    return [
        Recording(
            path,
            raw.part(title + data, stride, np.dtype(coding.format).newbyteorder("<")),
            fields,
            parts={"title": raw.part(0, title, f"S{title}")} if title else {},
            lengths=fields.get("lengths"),
            simulated=headers.get(Header.ACQUISITION_DEVICE_ID) == SIMULATOR,
        )
    ]


def _coding(recording: Recording) -> Any:
    """Return the narrowest coding that holds every sample. The integer codings are all signed."""
    if recording.samples.dtype.kind == "f":
        return SampleCoding.FLOAT
    ends = [end for block in recording.samples.blocks() for end in (block.min(), block.max())]
    low, high = int(min(ends)), int(max(ends))
    for coding in (SampleCoding.BYTE, SampleCoding.SHORT, SampleCoding.INT):
        if np.iinfo(coding.format).min <= low and high <= np.iinfo(coding.format).max:
            return coding
    raise InputError(f"{recording.path} has samples from {low} to {high}, too wide for a .trs file")


def _parameters(recording: Recording) -> tuple[Any, list[Table], list[str]]:
    """Return the definitions of the fields that fit, their tables, and notes on the others."""
    standard = {names[0]: to for role, to in _STANDARD.items() if (names := recording.named(role))}
    types = {np.dtype(kind): ParameterType[name] for name, kind in _TYPES.items()}
    definitions, tables, notes = TraceParameterDefinitionMap(), [], []
    sizes = {name: table.width * table.dtype.itemsize for name, table in recording.fields.items()}
    for name in sorted(sizes, key=sizes.__getitem__):
        if definitions.get_total_size() + sizes[name] > _MOST_DATA:
            notes.append(
                f"`{name}` is left out: a trace has room for {_MOST_DATA:,} bytes of data."
            )
            continue
        table = recording.fields[name]
        kind = types.get(table.dtype.newbyteorder("<"), ParameterType.BYTE)
        definitions.append(standard.get(name, name), kind, sizes[name] // kind.byte_size)
        tables.append(table)
    return definitions, tables, notes


def write(recording: Recording, path: Path) -> list[str]:
    samples, coding = recording.samples, _coding(recording)
    definitions, tables, notes = _parameters(recording)
    headers = {
        Header.NUMBER_TRACES: samples.rows,
        Header.NUMBER_SAMPLES: samples.width,
        Header.SAMPLE_CODING: coding,
        Header.LENGTH_DATA: definitions.get_total_size(),
        Header.TITLE_SPACE: 0,
        Header.TRACE_PARAMETER_DEFINITIONS: definitions,
    }
    if recording.simulated:
        headers[Header.ACQUISITION_DEVICE_ID] = SIMULATOR
    trsfile.open(str(path), "x", engine="TrsEngine", headers=headers).close()
    size, rounded = min(table.block_rows for table in (samples, *tables)), False
    with path.open("ab") as file:
        for block, *data in zip(*(t.blocks(size) for t in (samples, *tables)), strict=True):
            with np.errstate(over="ignore"):
                coded = block.astype(coding.format)
            if not np.isfinite(coded).all():
                raise InputError(f"{recording.path} has samples too large for a .trs file")
            rounded |= not np.array_equal(coded, block)
            file.write(np.hstack([bytes_of(part) for part in (*data, coded)]).tobytes())
    if rounded:
        notes.append("Samples were rounded to float32, the widest float of .trs.")
    return notes
