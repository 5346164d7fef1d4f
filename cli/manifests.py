"""Defines the command `init`, which drafts manifests."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from leakbench.cli.options import Listed

app = typer.Typer()
_FOLDER = Path("leakbench-manifests")


def _tracking_options(platforms: list[str] | None) -> str:
    """Return the options that run ctgrind and taint on a scheme. dudect can take hours on one."""
    if not platforms:
        return "--checks ctgrind,taint"
    return f"--checks {'ctgrind' if platforms == ['host'] else 'taint'} --platform {platforms[0]}"


@app.command()
def init(
    source: Annotated[
        Path,
        typer.Argument(help="A C file or header, or the folder of a scheme that has an api.h."),
    ],
    function: Annotated[
        str | None, typer.Argument(help="The function of that file to test.")
    ] = None,
    include: Annotated[
        Listed, typer.Option("-I", help="A folder of headers.", metavar="DIR")
    ] = None,
    define: Annotated[Listed, typer.Option("-D", help="A macro.", metavar="NAME[=VALUE]")] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            help="A new file to write, or for a scheme a new folder.",
            show_default=f"standard output, or {_FOLDER}",
        ),
    ] = None,
) -> None:
    """Draft a manifest from a function's prototype, or one for each operation of a scheme."""
    from leakbench.repository import as_argument
    from leakbench.targets import draft_manifest, draft_scheme, load_target

    if function is None:
        folder = out or _FOLDER
        written = draft_scheme(source, folder, include or (), define or ())
        print(f"Wrote {', '.join(path.name for path in written)} to {folder}. Read them, then run:")
        files = f"{shlex.quote(as_argument(folder))}/*.toml"
        platforms = load_target(written[0]).platforms
        print(f"leakbench check {_tracking_options(platforms)} {files}")
        if platforms:
            print(f"It builds only for {', '.join(platforms)}, and common/build.toml says why.")
        return
    text = draft_manifest(source, function, include or (), define or (), out.parent if out else ".")
    if out:
        with out.open("x", encoding="utf-8") as file:
            file.write(text)
        print(f"Wrote {out}. Check its guesses, then run `leakbench check --sweep` on it.")
    else:
        print(text, end="")
