"""Defines the recording, which every format is read into and written from."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

import numpy as np

from leakbench.analysis.moments import Counts
from leakbench.capture.recordings.table import Array, Table
from leakbench.errors import InputError
from leakbench.results import Channel, counted

MOST_TRACES = 100_000_000
MOST_SAMPLES = 20_000_000
# Exported files name this as their instrument, so that they are still called simulated.
SIMULATOR = "leakbench simulation"

# Past these, the sixth power of a float overflows, and an integer is not exact as a float.
_LARGEST = {"f": 1e40, "i": 2**53, "u": 2**53}

Role = Literal["labels", "input", "output", "key"]
_ROLES: dict[Role, str] = {
    "labels": r"labels?|class(es)?|groups?|(is_?)?fixed|tvla:set_index",
    "input": r"inputs?|text_?ins?|plain(_?texts?)?|pts?|messages?|legacy_data",
    "output": r"outputs?|text_?outs?|cipher(_?texts?)?|cts?",
    "key": r"keys?|key_?list|known_?key",
}


def has_role(name: str, role: Role) -> bool:
    return re.fullmatch(f"({_ROLES[role]})(_array)?", name, re.IGNORECASE) is not None


def has_any_role(name: str) -> bool:
    return any(has_role(name, role) for role in _ROLES)


def split_selection(field: str) -> tuple[str, range | None]:
    """Split NAME[N] or NAME[FIRST:END] into the name, which may be empty, and the elements."""
    cut = re.fullmatch(r"(.*)\[([0-9]{1,18})(?::([0-9]{1,18}))?\]", field)
    return (cut[1], range(int(cut[2]), int(cut[3] or int(cut[2]) + 1))) if cut else (field, None)


def selected(table: Table, elements: range, field: str, name: str) -> Table:
    """Return the elements that `field` selects from each row of the table called `name`."""
    if not elements or elements.stop > table.width:
        raise InputError(
            f"there is no `{field}`: {name} has {counted(table.width, 'element')} for each trace, "
            "counted from 0"
        )
    return table.part(elements.start, elements.stop)


def left_out(name: str, reason: str) -> str:
    """Return the note on an unusable field. It is UTF-8, which a file's name need not be."""
    return os.fsencode(f"`{name}` is left out: {reason}.").decode(errors="replace")


@dataclass(frozen=True)
class Recording:
    """Holds the traces of one channel, and the `fields` that were recorded with each.

    `parts` are further names for pieces of those fields. A trace ends at its entry of `lengths`, if
    there are any. `notes` are sentences on what was left out, and `doubt` is a reason not to trust
    a verdict of no leak. `cycles` are those of each call, by a board's timer. `numbers` are the
    rows of the traces in the file, if some were left out, and `limits` the ADC's range, if it is
    known. `unusable` has the reason for each field that the file has, but that is left out, and
    `advice` is a sentence on where else fields would be found.
    """

    path: Path
    samples: Table
    fields: Mapping[str, Table] = field(default_factory=dict)
    parts: Mapping[str, Table] = field(default_factory=dict)
    unusable: Mapping[str, str] = field(default_factory=dict)
    advice: str = ""
    lengths: Table | None = None
    array: str | None = None
    channel: Channel = "power"
    simulated: bool = False
    build: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    doubt: str = ""
    cycles: Array | None = None
    numbers: Array | None = None
    limits: tuple[int, int] | None = None
    control: "Recording | None" = None  # has the fixed secret in both classes
    aligned_with: int = 0  # the trace that the others are shifted to match, if they are

    def __post_init__(self) -> None:
        rows, width, dtype = self.samples.rows, self.samples.width, self.samples.dtype
        if dtype.kind not in "biuf":
            raise InputError(f"{self.path}: samples must be integers or floats, not {dtype}")
        if not (0 < rows <= MOST_TRACES and 0 < width <= MOST_SAMPLES):
            raise InputError(
                f"{self.path} has {rows:,} traces of {width:,} samples: leakbench reads 1 to "
                f"{MOST_TRACES:,} traces of 1 to {MOST_SAMPLES:,}"
            )

    def named(self, *roles: Role) -> list[str]:
        """Return the fields whose names suggest one of `roles`."""
        return [name for role in roles for name in self.fields if has_role(name, role)]

    def field(self, name: str) -> Table:
        """Return a field, or the elements of it that a suffix [N] or [FIRST:END] selects."""
        if table := self.fields.get(name) or self.parts.get(name):
            return table
        if name in self.unusable:
            raise InputError(self.unusable[name])
        whole, elements = split_selection(name)
        if elements is None:
            raise InputError(f"{self.path} has no field `{name}`. {self.listing}")
        if not whole:
            raise InputError(
                f"`{name}` is a column of --labels: give that file, or a field's name before the "
                f"brackets. {self.listing}"
            )
        return selected(self.field(whole), elements, name, f"`{whole}`")

    @property
    def listing(self) -> str:
        """Return sentences that list the fields, for error messages."""
        names = ", ".join(f"`{name}`" for name in {**self.fields, **self.parts})
        listed = f"Its fields are {names}." if names else "It has no fields that can be read."
        reasons = [left_out(*each) for each in self.unusable.items() if has_any_role(each[0])]
        return " ".join(filter(None, [listed, *reasons, self.advice]))

    def blocks(self, window: range | None = None, size: int | None = None) -> Iterator[Array]:
        """Yield blocks of the samples in `window`, and refuse any that is huge or not finite."""
        window, first = window or range(self.samples.width), 0
        for whole in self.samples.blocks(size):
            block = whole[:, window.start : window.stop]
            if block.dtype.kind == "f" or block.itemsize == 8:
                largest = _LARGEST[block.dtype.kind]
                if not -largest <= block.min().item() <= block.max().item() <= largest:
                    raise self._out_of_range(block, largest, first, window.start)
            first += len(block)
            yield block

    def _out_of_range(self, block: Array, largest: float, first: int, start: int) -> InputError:
        sizes = np.nan_to_num(np.abs(block.astype(np.longdouble)), nan=np.inf)
        trace, sample = np.argwhere(sizes > largest)[0]
        return InputError(
            f"{self.path}: sample {start + sample} of trace {first + trace} is "
            f"{block[trace, sample]}; samples must be finite, and within ±{largest:.3g}"
        )


class Reader(Protocol):
    def __call__(self, path: Path, array: str | None, stack: ExitStack) -> list[Recording]:
        """Return a recording for each channel. What they keep open is closed with `stack`."""


class Writer(Protocol):
    def __call__(self, recording: Recording, path: Path) -> list[str]:
        """Write `path`, and other files into its empty folder. Return notes on what changed."""


def choose_array(path: Path, array: str | None, tables: Sequence[str]) -> str:
    """Return which of a file's 2-D arrays holds the traces: `array`, or the only likely one."""
    names = {name: name.rpartition("/")[2] for name in tables}
    likely = [
        name
        for name, last in names.items()
        if re.fullmatch(r"traces?|samples|waves?|power", last, re.IGNORECASE)
    ] or [name for name, last in names.items() if not has_any_role(last)]
    if array is not None:
        wanted = array.strip("/")
        likely = [wanted] if wanted in names else [n for n in likely if n.startswith(f"{wanted}/")]
    if len(likely) == 1:
        return likely[0]
    if not tables:
        raise InputError(f"{path} has no array of numbers of shape (traces, samples)")
    choices = ", ".join(f"`{name}`" for name in (likely or tables)[:20])
    problem = f"has no traces in `{array}`" if array and not likely else "has several arrays"
    raise InputError(f"{path} {problem}: name one with --array, of {choices}")


def refuse_array(path: Path, array: str | None) -> None:
    """Raise InputError if --array was given for a format that has only one array of traces."""
    if array not in (None, "power"):
        raise InputError(f"{path} holds one array of traces: leave out --array")


def lengths_of(recording: Recording) -> Counts | None:
    """Return the length of each trace, checked against the samples, or None if none is recorded."""
    if recording.lengths is None:
        return None
    lengths, samples = recording.lengths.whole().astype(np.int64), recording.samples
    if len(lengths) != samples.rows or not 0 <= lengths.min() <= lengths.max() <= samples.width:
        raise InputError(f"{recording.path}: `lengths` does not fit its traces")
    return lengths
