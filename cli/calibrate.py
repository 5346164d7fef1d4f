"""Defines the command `calibrate`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from leakbench.cli.options import OUTPUT, Listed, Parameters, parse_parameters, parse_window, split
from leakbench.cli.recordings import Array, File
from leakbench.errors import InputError

app = typer.Typer()
_AS_STORED = "a store's own, or {}"


@app.command()
def calibrate(
    target: Annotated[
        str, typer.Argument(help="The manifest or built-in target that was recorded.")
    ],
    file: File,
    out: Annotated[
        Path, typer.Option(help="A new .toml file for the model. Its plot goes beside it.")
    ] = OUTPUT / "leakage.toml",
    inputs: Annotated[
        Listed,
        typer.Option(
            "--input",
            help="The field that holds an argument.",
            metavar="ARG=FIELD",
            show_default="the field of its name",
        ),
    ] = None,
    samples_per_cycle: Annotated[
        float | None,
        typer.Option(help="The samples in a clock cycle.", show_default="a store's own"),
    ] = None,
    samples: Annotated[str, typer.Option(help="The part to use.", metavar="FIRST:END")] = ":",
    array: Array = None,
    platform: Annotated[
        str | None,
        typer.Option(help="The core or board.", show_default=_AS_STORED.format("cortex-m4")),
    ] = None,
    cc: Annotated[
        str | None, typer.Option(help="The compiler.", show_default=_AS_STORED.format("zig"))
    ] = None,
    opt: Annotated[
        str | None, typer.Option(help="The level.", show_default=_AS_STORED.format("O2"))
    ] = None,
    param: Parameters = None,
) -> None:
    """Fit a leakage model to traces of a known binary, for --leakage."""
    from leakbench import campaigns
    from leakbench.cli.terminal import progress_bars
    from leakbench.reports.calibration import summary_of
    from leakbench.reports.plain import printable

    fields = {}
    for text in split(inputs) or ():
        name, _, field = (part.strip() for part in text.partition("="))
        if not (name and field):
            raise InputError(f"--input {text}: write ARG=FIELD, such as plaintext=textin")
        fields[name] = field
    with progress_bars(0) as progress:
        made = campaigns.calibrate(
            target,
            file,
            out,
            inputs=fields,
            samples_per_cycle=samples_per_cycle,
            samples=parse_window(samples),
            array=array,
            platform=platform,
            cc=cc,
            opt=opt,
            parameters=parse_parameters(param),
            progress=progress,
        )
    for sentence in summary_of(made.model):
        print(printable(sentence))
    print(f"Plot: {made.plot.resolve()}")
    print(f"Simulate this chip with --leakage {shlex.quote(str(made.file))}")
