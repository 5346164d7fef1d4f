"""Defines the options that several commands share, and parses their values."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from leakbench.errors import InputError

OUTPUT = Path("leakbench-out")

Listed = list[str] | None  # the values of an option that may be repeated
Scope = Annotated[
    str | None,
    typer.Option(help="Boards: usb, or virtual for a simulated one.", show_default="usb"),
]
ScopeModel = Annotated[
    str | None,
    typer.Option(
        help="Boards: nano, lite, pro, husky or husky-plus.",
        show_default="whichever is attached; if virtual, the board's own",
    ),
]
SerialNumber = Annotated[str | None, typer.Option(help="Boards: which of several scopes to use.")]
Samples = Annotated[
    int | None, typer.Option(help="Boards: the samples in a trace.", show_default="the whole call")
]
Bitstream = Annotated[Path | None, typer.Option(help="cw305: the file to program.")]
Parameters = Annotated[
    Listed,
    typer.Option(
        "--param", help="Set parameters of the targets that have them.", metavar="NAME=VALUE"
    ),
]
Scheduler = Annotated[
    str | None,
    typer.Option(help="A Dask scheduler, whose workers share the work.", metavar="ADDRESS"),
]


def split(values: Listed) -> Listed:
    """Return the items of an option that may be repeated, each time with a comma-separated list."""
    if values is None:
        return None
    return [item.strip() for value in values for item in value.split(",") if item.strip()]


def numbers(option: str, values: Listed, kind: type[int] | type[float]) -> list[int | float] | None:
    """Parse the items of a list option as numbers. `option` is its name, for the error message."""
    try:
        return None if values is None else [kind(item) for item in split(values) or ()]
    except ValueError:
        whole = "whole " if kind is int else ""
        raise InputError(
            f"--{option} {','.join(values or ())}: give {whole}numbers, with commas between"
        ) from None


def parse_window(samples: str) -> tuple[int, int | None]:
    """Parse the FIRST:END of `--samples`, of which either may be left out."""
    if not (window := re.fullmatch(r"([0-9]{0,12}):([0-9]{0,12})", samples)):
        raise InputError(f"--samples {samples}: write FIRST:END, such as 0:5000")
    return int(window[1] or 0), int(window[2]) if window[2] else None


def parse_parameters(assignments: Listed) -> dict[str, int | float | str]:
    """Parse the NAME=VALUE items of `--param`. A value becomes an int or a float if it can."""
    values: dict[str, int | float | str] = {}
    for assignment in split(assignments) or ():
        name, _, text = (part.strip() for part in assignment.partition("="))
        if not (name and text):
            raise InputError(f"--param {assignment}: write NAME=VALUE, with a point for decimals")
        values[name] = text
        for number in (float, int):
            with suppress(ValueError):
                values[name] = number(text)
    return values
