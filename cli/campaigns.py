"""Defines the commands that run a campaign: `check` and `run`."""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from leakbench.cli import studies
from leakbench.cli.options import (
    OUTPUT,
    Bitstream,
    Listed,
    Parameters,
    Samples,
    Scheduler,
    Scope,
    ScopeModel,
    SerialNumber,
    numbers,
    parse_parameters,
    split,
)

if TYPE_CHECKING:
    from leakbench.campaigns.plan.campaign import Campaign

app = typer.Typer()

Out = Annotated[
    Path | None,
    typer.Option(help="Where results and reports go.", show_default=f"{OUTPUT}/NAME"),
]
Seed = Annotated[int | None, typer.Option(help="Seed of inputs and noise.", show_default="0")]
Jobs = Annotated[int | None, typer.Option(help="Cores to use.", show_default="all")]
Baseline = Annotated[Path | None, typer.Option(help="A file of findings that are accepted.")]
RequireProof = Annotated[
    bool | None,
    typer.Option("--require-proof", help="taint: give status 3 if no leak is found, and no proof."),
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Print the time and disk that it would take.")
]


def _list_option(text: str, default: str) -> Any:
    return typer.Option(help=text, show_default=default, metavar="A,B")


@app.command()
def check(
    targets: Annotated[list[str], typer.Argument(help="Built-in names, or manifest files.")],
    checks: Annotated[
        Listed,
        _list_option(
            "ctgrind, taint, dudect, tvla, probing; the studies isochrony, grouped, chi2, "
            "bivariate, snr, information, cpa, template.",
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
    require_proof: RequireProof = None,
    solver_seconds: Annotated[
        float | None,
        typer.Option(help="taint: processor time for the solver; 0 for none.", show_default="4"),
    ] = None,
    channel: Annotated[Listed, _list_option("tvla: control, address, data, power.", "all")] = None,
    order: Annotated[Listed, _list_option("tvla: 1, 2, 3; probing: 1, 2.", "1")] = None,
    traces: Annotated[
        int | None,
        typer.Option(
            help="tvla, probing and emulated dudect: calls, of both classes.", show_default="2000"
        ),
    ] = None,
    noise: Annotated[
        float | None,
        typer.Option(
            help="tvla: deviation of the noise, in bits.", show_default="4, or a fitted model's own"
        ),
    ] = None,
    leakage: Annotated[
        str | None,
        typer.Option(
            help="Simulated traces: positional, elements, stm32f303, or a file of weights.",
            show_default="positional",
        ),
    ] = None,
    elements_off: Annotated[
        Listed,
        _list_option("probing: the elements that your chip is known not to leak by.", "none"),
    ] = None,
    pair_window: Annotated[
        int | None,
        typer.Option(
            help="probing at order 2: how many instructions apart a pair may be.", show_default="16"
        ),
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
        typer.Option(help="Emulated calls: auto, or unicorn alone.", show_default="auto"),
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
    samples: Samples = None,
    bitstream: Bitstream = None,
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
        "require_proof": require_proof,
        "solver_seconds": solver_seconds,
        "channels": split(channel),
        "orders": None if order is None else orders,
        "traces": traces,
        "noise": noise,
        "leakage": leakage,
        "elements_off": split(elements_off),
        "pair_window": pair_window,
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
        "samples": samples,
        "bitstream": bitstream,
        "baseline": baseline,
        "parameters": parse_parameters(param),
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
    require_proof: RequireProof = None,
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
        load_campaign(
            campaign, seed, parse_parameters(param), baseline, scope, bool(require_proof)
        ),
        out,
        jobs,
        dry_run,
        scheduler,
    )


def _execute(
    campaign: "Campaign", out: Path | None, jobs: int | None, dry_run: bool, scheduler: str | None
) -> None:
    """Run a campaign, or only estimate it if `dry_run`; print the outcome, and exit."""
    from leakbench.campaigns import estimate_campaign, run_campaign
    from leakbench.cli.dry_run import print_estimates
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
        raise typer.Exit(3 if any(estimate.problem for estimate in estimates) else 0)
    try:
        with progress_bars(len(campaign.jobs) + len(campaign.advisory)) as progress:
            finished = run_campaign(campaign, out, jobs, progress, scheduler)
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes.", file=sys.stderr)
        raise typer.Exit(130) from None
    # If the reader of a pipe has left, typer and rich would end with status 1, which means a leak.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    print_run(finished, campaign.notes, out)
    if campaign.advisory:
        print("Another level or compiler may leak where these do not: --sweep checks them all.")
    print(f"Report: {(out / REPORT_FILE).resolve()}")
    raise typer.Exit(finished.exit_status)
