"""Reads labels from a text file that has one column, a table, or one row."""

import csv
import math
import re
from array import array
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakbench.capture.recordings.files import on_disk, reading
from leakbench.capture.recordings.recording import has_role
from leakbench.errors import InputError
from leakbench.results import counted

MOST_BYTES = 256 << 20

_HEAD = 200  # the rows from which the delimiter, the header and the columns are inferred
_MISSING = ("", "na", "n/a", "#n/a", "nan", "none", "null", "-", "?")
# Matches the title of a column that may hold the traces' numbers.
_INDEX = r"|#|i|n|no\.?|id|idx|index|trace([ _]?(id|index|no|number))?"

Row = tuple[int, list[str]]  # a line's number, and its cells
Column = str | int | None  # a title, a position from 0, or the only likely column


def _number(cell: str) -> float | None:
    try:
        value = float(cell.replace(",", "."))  # a comma that is left in a cell is a decimal one
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _rows(lines: Iterable[str]) -> Iterator[Row]:
    """Yield the cells of each line that is not empty or a comment. The delimiter is inferred."""
    numbered = ((n, line.strip("[] \r\n")) for n, line in enumerate(lines, 1))
    filled = (
        (n, line)
        for n, line in numbered
        if line.strip(',;\t"\xa0 ') and not re.match(r"\s*#(?!N/A)|sep=.$", line)
    )
    head = list(islice(filled, _HEAD))
    delimiter = next((mark for mark in ";\t,|" if head and mark in head[len(head) // 2][1]), " ")
    for number, line in chain(head, filled):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        yield number, [cell.strip().strip("'") for cell in cells]


def _split_header(head: list[Row]) -> tuple[list[str], list[Row]]:
    """Return the names of the columns, if any, and the data rows below any title and header."""
    names: list[str] = []
    for at, (_, cells) in enumerate(head[:-1]):
        lowered = [cell.lower() for cell in cells]
        recurs = any(lowered == [cell.lower() for cell in row] for _, row in head[at + 1 :])
        words = all(_number(cell) is None for cell in cells) and lowered[0] not in _MISSING[1:]
        if recurs or not (words or cells == ["", "0"]):  # the header of a pandas series
            return names, head[at:]
        names = cells
        if names[1:] and any(has_role(name, "labels") for name in names):
            return names, head[at + 1 :]
    return names, head[-1:]


def _no_column(path: Path, position: int, width: int) -> InputError:
    return InputError(
        f"there is no `[{position}]`: {path} has {counted(width, 'column')}, counted from 0"
    )


def _columns(path: Path, names: list[str], head: list[Row], name: Column) -> tuple[int, int]:
    """Return the column of the labels, and that of the traces' numbers or else -1."""
    width = max(len(cells) for _, cells in head)
    columns = [[[*cells, *[""] * width][at] for _, cells in head] for at in range(width)]
    titles = [*names, *[""] * width][:width]
    filled = [at for at in range(width) if any(columns[at])]
    counting = [
        at
        for at in filled
        if re.fullmatch(_INDEX, titles[at], re.IGNORECASE)
        and len({_number(cell) for cell in columns[at]} - {None}) == len(head) > 2
    ]
    if isinstance(name, int):
        if name >= width:
            raise _no_column(path, name, width)
        # Without a title, another column of different numbers is as likely to be more labels.
        found, counting = [name], [at for at in counting if titles[at]]
    elif name is not None:
        found = [at for at in range(width) if titles[at].lower() == name.lower()]
    else:
        found = [at for at in range(width) if has_role(titles[at], "labels")]
        found = found or [at for at in filled if at not in counting or len(filled) == 1]
    if len(found) != 1:
        known = ", ".join(f"`{title}`" for title in titles if title)
        problem = f"no column `{name}`" if name else f"{len(filled)} columns"
        by_position = "keep one, with a label to a line, or choose it with --field '[N]'"
        advice = f"name one with --field, of {known}" if known else by_position
        raise InputError(f"{path} has {problem}: {advice}")
    return found[0], next((at for at in counting if at != found[0]), -1)


def _cells(path: Path, rows: Iterator[Row], name: Column) -> Iterator[tuple[int, str]]:
    """Yield the line number and the text of each label."""
    names, head = _split_header(list(islice(rows, _HEAD)))
    if not head:
        raise InputError(f"{path} holds no labels")
    if len(head) == 1:
        if isinstance(name, int) and name:
            raise _no_column(path, name, 1)
        number, cells = head[0]
        digits = len(cells) == 1 and re.fullmatch("[01]+", cells[0])
        yield from ((number, cell) for cell in (cells[0] if digits else cells) if cell)
        return
    column, index = _columns(path, names, head, name)
    width = max(len(cells) for _, cells in head)
    for (_, before), (number, cells) in pairwise(chain([(0, [])], head, rows)):
        if any(cells[width:]):
            raise InputError(f"{path}: line {number} has more columns than the lines before it")
        cells += [""] * width
        if index >= 0 and before and (_number(cells[index]) or 0) <= (_number(before[index]) or 0):
            raise InputError(
                f"{path}: line {number} has trace {cells[index]} after trace {before[index]}: "
                "sort the lines as the traces are"
            )
        yield number, cells[column]


def _classes(path: Path, cells: Iterable[tuple[int, str]]) -> NDArray[np.uint8]:
    """Return 0 or 1 for each label. The lower number, or the first word by alphabet, is class 0."""
    codes: dict[float | str, int] = {}
    spellings: dict[str, int] = {}
    labels = bytearray()
    for number, cell in cells:
        if cell not in spellings:
            if cell.lower() in _MISSING:
                raise InputError(f"{path}: line {number} has no label, but {cell!r}")
            value = _number(cell)
            spellings[cell] = codes.setdefault(cell.lower() if value is None else value, len(codes))
            if len(codes) > 2 or len({type(code) for code in codes}) > 1:
                others = " and ".join(map(repr, list(spellings)[:-1][:2]))
                raise InputError(
                    f"{path}: line {number} has the label {cell[:40]!r}, after {others:.80}: give "
                    "two classes, such as 0 for fixed and 1 for random"
                )
        labels.append(spellings[cell])
    ranks = np.argsort(np.array(list(codes))).astype(np.uint8)
    return ranks[np.frombuffer(labels, np.uint8)]


def _values(path: Path, cells: Iterator[tuple[int, str]]) -> NDArray[Any]:
    """Return numeric labels as they are, and words as the classes 0 and 1."""
    head = [*islice(cells, 1)]
    if not head or _number(head[0][1]) is None:
        return _classes(path, chain(head, cells))
    values = array("d")
    for number, cell in chain(head, cells):
        if (value := _number(cell)) is None:
            raise InputError(f"{path}: line {number} has no number, but {cell[:40]!r}")
        values.append(value)
    found = np.frombuffer(values)
    return found.astype(np.int64) if (found % 1 == 0).all() and abs(found).max() < 2**53 else found


def read_labels(path: Path, column: Column, values: bool = False) -> NDArray[Any]:
    """Read a label file, and return each trace's class, 0 or 1.

    Class 0 is the lower of two numbers, or the earlier of two words by alphabet. With `values`,
    numbers are returned as they are, however many different ones there are.
    """
    if on_disk(path).size > MOST_BYTES:
        raise InputError(f"{path} is past the limit of {MOST_BYTES >> 20} MiB: save it as .npy")
    try:
        with reading(path), path.open(encoding="utf-8-sig") as lines:
            return (_values if values else _classes)(path, _cells(path, _rows(lines), column))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8, or as .npy") from None
    except csv.Error as error:
        raise InputError(f"{path}: {error}; give a label to a line") from None
