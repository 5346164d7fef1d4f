"""Defines the commands on recorded traces: `analyze` and `export`."""

import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from leakbench.cli import studies
from leakbench.cli.options import OUTPUT, Listed, Scheduler, numbers, parse_window, split
from leakbench.errors import InputError

app = typer.Typer()

File = Annotated[
    Path,
    typer.Argument(
        help="A trace store, a Zarr folder, or a .cwp, .zip, .db, .trs, .h5, .hdf5, .ets, .npy or "
        ".npz."
    ),
]
Array = Annotated[
    str | None,
    typer.Option(
        "--array",
        "--channel",
        help="The array or group that holds the traces, or a store's channel.",
        metavar="NAME",
    ),
]
Dtype = Annotated[
    str | None,
    typer.Option(
        help="The type of the samples in an ot-sca database, such as int16.",
        show_default="uint16, if they look so",
        metavar="TYPE",
    ),
]


@app.command()
def analyze(
    file: File,
    checks: Annotated[
        Listed,
        typer.Option(
            help="tvla; the studies grouped, chi2, bivariate, snr, information, cpa, template.",
            show_default="tvla",
            metavar="A,B",
        ),
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(help="Each trace's class, or its input: .npy or text.")
    ] = None,
    field: Annotated[
        str | None,
        typer.Option(
            help="The field that gives the classes, or a column of --labels, by name or as [0].",
            show_default="the labels, or the input that repeats",
            metavar="NAME",
        ),
    ] = None,
    array: Array = None,
    dtype: Dtype = None,
    samples: Annotated[
        str, typer.Option(help="The part to test.", show_default="all", metavar="FIRST:END")
    ] = ":",
    order: Annotated[
        list[str] | None, typer.Option(help="1, 2, 3.", show_default="1", metavar="A,B")
    ] = None,
    alpha: Annotated[float, typer.Option(help="Chance of a false alarm, per result.")] = 1e-5,
    interleaved: Annotated[
        bool,
        typer.Option(
            "--interleaved", help="The classes were recorded in random order, and sorted later."
        ),
    ] = False,
    align: Annotated[
        str | None,
        typer.Option(
            help="First shift each trace to match these samples of the first.", metavar="FIRST:END"
        ),
    ] = None,
    shift: Annotated[
        int | None, typer.Option(help="The most that --align may shift.", show_default="its length")
    ] = None,
    stop_early: studies.StopEarly = None,
    by: studies.By = None,
    observe: studies.Observe = None,
    windows: studies.Windows = None,
    model: studies.Model = None,
    secret: studies.Secret = None,
    guesses: studies.Guesses = None,
    out: Annotated[
        Path | None,
        typer.Option(help="Where results and reports go.", show_default=f"{OUTPUT}/analyze-NAME"),
    ] = None,
    seed: Annotated[int, typer.Option(help="Seed of the draw that balances the classes.")] = 0,
    jobs: Annotated[int | None, typer.Option(help="Cores to use.", show_default="all")] = None,
    scheduler: Scheduler = None,
) -> None:
    """Run TVLA, or a study, on recorded traces."""
    from leakbench.campaigns import analyze_traces
    from leakbench.cli.terminal import print_run, progress_bars
    from leakbench.reports import REPORT_FILE

    orders = ",".join(order or ["1"])
    if not re.fullmatch(r"[123](, ?[123])*", orders):
        raise InputError(f"--order {orders}: give 1, 2 or 3, or several with commas between")
    window = parse_window(samples)
    out = out or OUTPUT / ("analyze-" + re.sub(r"\W", "-", file.absolute().stem))
    with progress_bars(0) as progress:
        run = analyze_traces(
            file,
            out,
            labels=labels,
            field=field,
            array=array,
            dtype=dtype,
            samples=window,
            orders=[int(item) for item in orders.split(",")],
            alpha=alpha,
            interleaved=interleaved,
            seed=seed,
            jobs=jobs,
            progress=progress,
            checks=split(checks) or ["tvla"],
            scheduler=scheduler,
            align=align,
            shift=shift,
            stop_early=bool(stop_early),
            by=split(by),
            observe=split(observe),
            windows=split(windows),
            model=model,
            secret=secret,
            guesses=numbers("guesses", guesses, int),
        )
    print_run(run)
    print(f"Report: {(out / REPORT_FILE).resolve()}")
    raise typer.Exit(run.exit_status)


@app.command()
def export(
    file: File,
    destination: Annotated[Path, typer.Argument(help="A new .cwp, .trs or .npy file.")],
    array: Array = None,
    dtype: Dtype = None,
) -> None:
    """Write recorded traces as a ChipWhisperer project, a .trs file or .npy files."""
    from leakbench.campaigns import export_traces
    from leakbench.reports.plain import printable
    from leakbench.results import counted

    written = export_traces(file, destination, array=array, dtype=dtype)
    for note in written.notes:
        print(printable(f"Note: {note}"), file=sys.stderr)
    print(f"Wrote {counted(written.traces, 'trace')} to {', '.join(map(str, written.files))}.")
