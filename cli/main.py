"""The commands. Each imports what it needs itself, so that `--help` is instant."""

import errno
import gc
import io
import json
import os
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from leakbench.cli import recordings, report, studies
from leakbench.cli.recordings import Scheduler
from leakbench.cli.studies import Listed, numbers, split
from leakbench.errors import InputError, LeakbenchError, in_one_line

if TYPE_CHECKING:
    from leakbench.campaigns.plan.campaign import Campaign

OUTPUT = Path("leakbench-out")

app = typer.Typer(
    help="Find side-channel leaks in C and assembly, from one description of a function.",
    epilog="Exit status: 2, bad usage or input; 1, a verdict that was not expected; 3, a check "
    "that was inconclusive, skipped or failed, or an internal error; otherwise 0.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(recordings.app)
app.add_typer(report.app)


def _list_option(text: str, default: str) -> Any:
    return typer.Option(help=text, show_default=default, metavar="A,B")


Out = Annotated[
    Path | None,
    typer.Option(help="Where results and reports go.", show_default=f"{OUTPUT}/NAME"),
]
Seed = Annotated[int | None, typer.Option(help="Seed of inputs and noise.", show_default="0")]
Jobs = Annotated[int | None, typer.Option(help="Cores to use.", show_default="all")]
Baseline = Annotated[Path | None, typer.Option(help="A file of findings that are accepted.")]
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
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Print the time and disk that it would take.")
]
Parameters = Annotated[
    Listed,
    typer.Option(
        "--param", help="Set parameters of the targets that have them.", metavar="NAME=VALUE"
    ),
]


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"leakbench {version('leakbench')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Options that come before a command."""


@app.command("list")
def list_command(
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON array.")] = False,
) -> None:
    """List the built-in targets."""
    from leakbench.cli.terminal import print_targets
    from leakbench.targets import list_targets
    from leakbench.targets.platforms import PLATFORMS

    without_bench = [each for each in PLATFORMS.values() if not each.settings_type.group]
    targets = [
        manifest.model_dump(include={"name", "family", "variant", "parameters"})
        | {"platforms": [each.name for each in without_bench if each.runs(manifest)]}
        for manifest in list_targets()
    ]
    if as_json:
        print(json.dumps(targets, indent=2))
    else:
        print_targets(targets)


@app.command()
def check(
    targets: Annotated[list[str], typer.Argument(help="Built-in names, or manifest files.")],
    checks: Annotated[
        Listed,
        _list_option(
            "ctgrind, taint, dudect, tvla; the studies grouped, chi2, bivariate, snr, "
            "information, cpa, template.",
            "ctgrind,taint,dudect",
        ),
    ] = None,
    platform: Annotated[
        Listed, _list_option("Where to run.", "host,cortex-m4; for Verilog, rtl")
    ] = None,
    cc: Annotated[Listed, _list_option("zig, or a gcc or clang on PATH.", "zig")] = None,
    opt: Annotated[Listed, _list_option("O0, O1, O2, O3, Os, Oz.", "O2")] = None,
    sweep: Annotated[
        bool | None,
        typer.Option("--sweep", help="Check every level, with every compiler that is found."),
    ] = None,
    assume: Annotated[
        Listed,
        _list_option(
            "ctgrind and taint: variable-multiply, variable-float, variable-shift.", "none"
        ),
    ] = None,
    channel: Annotated[Listed, _list_option("tvla: control, address, data, power.", "all")] = None,
    order: Annotated[Listed, _list_option("tvla: 1, 2, 3.", "1")] = None,
    traces: Annotated[
        int | None,
        typer.Option(
            help="tvla, and emulated dudect: calls, of both classes.", show_default="2000"
        ),
    ] = None,
    noise: Annotated[
        float | None, typer.Option(help="tvla: deviation of the noise, in bits.", show_default="4")
    ] = None,
    alpha: Annotated[
        float | None, typer.Option(help="Chance of a false alarm, per result.", show_default="1e-5")
    ] = None,
    measurements: Annotated[
        int | None, typer.Option(help="dudect on the host: calls to time.", show_default="1000000")
    ] = None,
    seconds: Annotated[
        float | None,
        typer.Option(help="dudect on the host: time allowed for them.", show_default="10"),
    ] = None,
    dudect_header: Annotated[
        Path | None,
        typer.Option(help="dudect on the host: your own copy of the original dudect.h."),
    ] = None,
    store: Annotated[
        bool | None, typer.Option("--store", help="tvla: keep simulated traces, as a board's are.")
    ] = None,
    engine: Annotated[
        str | None,
        typer.Option(help="Simulated traces: auto, or unicorn alone.", show_default="auto"),
    ] = None,
    stop_early: studies.StopEarly = None,
    by: studies.By = None,
    observe: studies.Observe = None,
    windows: studies.Windows = None,
    model: studies.Model = None,
    secret: studies.Secret = None,
    guesses: studies.Guesses = None,
    noises: studies.Noises = None,
    scope: Scope = None,
    scope_model: ScopeModel = None,
    serial_number: SerialNumber = None,
    bitstream: Annotated[Path | None, typer.Option(help="cw305: the file to program.")] = None,
    dry_run: DryRun = False,
    baseline: Baseline = None,
    param: Parameters = None,
    out: Out = None,
    seed: Seed = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Check targets for leaks."""
    from leakbench.campaigns.plan.campaign import campaign_from

    orders = [int(item) if item.isdecimal() else item for item in split(order) or ()]
    given = {
        "checks": split(checks),
        "platforms": split(platform),
        "compilers": split(cc),
        "opts": split(opt),
        "sweep": sweep,
        "assume": split(assume),
        "channels": split(channel),
        "orders": None if order is None else orders,
        "traces": traces,
        "noise": noise,
        "alpha": alpha,
        "measurements": measurements,
        "seconds": seconds,
        "seed": seed,
        "dudect_header": dudect_header,
        "store": store,
        "engine": engine,
        "stop_early": stop_early,
        "by": split(by),
        "observe": split(observe),
        "windows": split(windows),
        "model": model,
        "secret": secret,
        "guesses": numbers("guesses", guesses, int),
        "noises": numbers("noises", noises, float),
        "scope": scope,
        "scope_model": scope_model,
        "serial_number": serial_number,
        "bitstream": bitstream,
        "baseline": baseline,
        "parameters": _assigned(param),
    }
    settings = {key: value for key, value in given.items() if value is not None}
    _execute(campaign_from(targets, settings, "the command line"), out, jobs, dry_run, scheduler)


@app.command()
def run(
    campaign: Annotated[
        str,
        typer.Argument(help="A built-in name (demo, gate, papers, claims), or a campaign file."),
    ],
    scope: Scope = None,
    dry_run: DryRun = False,
    baseline: Baseline = None,
    param: Parameters = None,
    out: Out = None,
    seed: Seed = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Run a campaign, or resume one that was interrupted."""
    from leakbench.campaigns import load_campaign

    _execute(
        load_campaign(campaign, seed, _assigned(param), baseline, scope),
        out,
        jobs,
        dry_run,
        scheduler,
    )


@app.command()
def accept(
    directory: Annotated[Path, typer.Argument(help="A directory with a results.json.")],
    baseline: Annotated[Path, typer.Option(help="The file to add them to. It is made if need be.")],
    reason: Annotated[str, typer.Option(help="Why they are harmless.")],
) -> None:
    """Add the findings of a run's unexpected leaks to a baseline, and tighten its entries."""
    from leakbench.campaigns.plan.baseline import update_baseline
    from leakbench.results import counted, load_run

    added, tightened = update_baseline(load_run(directory), baseline, reason)
    print(
        f"Accepted {counted(added, 'finding')} in {baseline}. Review each, "
        "and delete what is a bug."
    )
    if tightened:
        print(f"Of its earlier entries, {tightened:,} now list their secrets and callers.")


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


@app.command()
def doctor(
    platform: Annotated[
        str | None, typer.Option(help="A board to flash and test. Its firmware is replaced.")
    ] = None,
    scope: Scope = None,
    scope_model: ScopeModel = None,
    serial_number: SerialNumber = None,
) -> None:
    """Say what is missing on this machine, and how to get it; or test a board."""
    from leakbench.cli.doctor import board_needs, needs
    from leakbench.cli.terminal import print_needs

    given = {"scope": scope, "scope_model": scope_model, "serial_number": serial_number}
    settings = {key: value for key, value in given.items() if value}
    if settings and not platform:
        raise InputError("name the board to test, as in --platform cwlite-arm")
    found = board_needs(platform, **settings) if platform else needs()
    print_needs(found)
    raise typer.Exit(3 * any(need.essential and not need.found for need in found))


@app.command()
def tables(
    target: Annotated[str, typer.Argument(help="A built-in name, or a manifest file.")],
    param: Parameters = None,
    out: Annotated[Path, typer.Option(help="Where the headers go.")] = OUTPUT / "tables",
) -> None:
    """Write the C headers with a target's tables, for the given parameters."""
    from leakbench.targets import write_tables

    for path in write_tables(target, out, _assigned(param)):
        print(path.resolve())


@app.command()
def cflags() -> None:
    """Print the compiler flags that find leakbench.h, dudect.h and ctgrind.h."""
    from leakbench.targets.sources import INCLUDE_DIR

    print(f"-I{INCLUDE_DIR}")


def _assigned(assignments: Listed) -> dict[str, int | float | str]:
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


def _execute(
    campaign: "Campaign", out: Path | None, jobs: int | None, dry_run: bool, scheduler: str | None
) -> None:
    from leakbench.campaigns import estimate_campaign, run_campaign
    from leakbench.cli.plans import print_estimates
    from leakbench.cli.terminal import print_run, progress_bars
    from leakbench.reports import REPORT_FILE

    out = out or OUTPUT / "".join(c if c.isalnum() or c == "_" else "-" for c in campaign.name)
    for note in campaign.notes:
        print(f"Note: {note}.", file=sys.stderr)
    if dry_run:
        if scheduler:
            print("Note: the estimate is for this machine, without the cluster.", file=sys.stderr)
        estimates = estimate_campaign(campaign, out, jobs)
        print_estimates(estimates, out)
        raise typer.Exit(3 * any(estimate.problem for estimate in estimates))
    try:
        with progress_bars(len(campaign.jobs) + len(campaign.advisory)) as progress:
            finished = run_campaign(campaign, out, jobs, progress, scheduler)
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes.", file=sys.stderr)
        raise typer.Exit(130) from None
    # If the reader of a pipe has left, typer and rich would end with status 1, which means a leak.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    print_run(finished, campaign.notes)
    if campaign.advisory:
        print("Another level or compiler may leak where these do not: --sweep checks them all.")
    print(f"Report: {(out / REPORT_FILE).resolve()}")
    raise typer.Exit(finished.exit_status)


def main() -> None:
    # Nothing here uses BLAS, and its idle threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and DWARF make many objects that live to the end. Searching them takes a fifth of a
    # short run.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="leakbench")
    except (InputError, OSError) as error:
        full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        advice = ". Free some space, and the same command resumes." * full
        print(f"error: {error}{advice}", file=sys.stderr)
        sys.exit(2)
    except Exception as error:  # Python's own status for it would be 1, which means a leak
        if os.environ.get("LEAKBENCH_TRACEBACK"):
            traceback.print_exc()
        said = str(error) if isinstance(error, LeakbenchError) else in_one_line(error)
        print(f"error: {said}", file=sys.stderr)
        sys.exit(3)
    finally:
        gc.freeze()
