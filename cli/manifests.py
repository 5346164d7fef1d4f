"""Defines the command `init`, which drafts a manifest."""

from pathlib import Path
from typing import Annotated

import typer

from leakbench.cli.options import Listed

app = typer.Typer()


@app.command()
def init(
    source: Annotated[Path, typer.Argument(help="A C file or header.")],
    function: Annotated[str, typer.Argument(help="The function to test.")],
    include: Annotated[
        Listed, typer.Option("-I", help="A folder of headers.", metavar="DIR")
    ] = None,
    define: Annotated[Listed, typer.Option("-D", help="A macro.", metavar="NAME[=VALUE]")] = None,
    out: Annotated[
        Path | None, typer.Option(help="A new file to write.", show_default="standard output")
    ] = None,
) -> None:
    """Draft a manifest from a function's prototype."""
    from leakbench.targets import draft_manifest

    text = draft_manifest(source, function, include or (), define or (), out.parent if out else ".")
    if out:
        with out.open("x", encoding="utf-8") as file:
            file.write(text)
        print(f"Wrote {out}. Check its guesses, then run `leakbench check --sweep` on it.")
    else:
        print(text, end="")
