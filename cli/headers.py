"""Defines the commands that supply C headers to a user's own build: `tables` and `cflags`."""

from pathlib import Path
from typing import Annotated

import typer

from leakbench.cli.options import OUTPUT, Parameters, parse_parameters

app = typer.Typer()


@app.command()
def tables(
    target: Annotated[str, typer.Argument(help="A built-in name, or a manifest file.")],
    param: Parameters = None,
    out: Annotated[Path, typer.Option(help="Where the headers go.")] = OUTPUT / "tables",
) -> None:
    """Write the C headers with a target's tables, for the given parameters."""
    from leakbench.targets import write_tables

    for path in write_tables(target, out, parse_parameters(param)):
        print(path.resolve())


@app.command()
def cflags() -> None:
    """Print the compiler flags that find leakbench.h, dudect.h and ctgrind.h."""
    from leakbench.targets.sources import INCLUDE_DIR

    print(f"-I{INCLUDE_DIR}")
