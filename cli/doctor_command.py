"""Defines the command `doctor`, which prints the outcome of the tests in cli/doctor.py."""

from pathlib import Path
from typing import Annotated

import typer

from leakbench.cli.options import Bitstream, Samples, Scope, ScopeModel, SerialNumber
from leakbench.errors import InputError

app = typer.Typer()


@app.command()
def doctor(
    platform: Annotated[
        str | None, typer.Option(help="A board to flash and test. Its firmware is replaced.")
    ] = None,
    scope: Scope = None,
    scope_model: ScopeModel = None,
    serial_number: SerialNumber = None,
    target: Annotated[
        str | None,
        typer.Option(help="What the board is to run, as cw305 and simpleserial need to be told."),
    ] = None,
    samples: Samples = None,
    bitstream: Bitstream = None,
    record: Annotated[
        Path | None, typer.Option(help="Write the board's test, as USB saw it, to this new file.")
    ] = None,
    replay: Annotated[
        Path | None, typer.Option(help="Run a recorded test again, without the board.")
    ] = None,
) -> None:
    """Say what is missing on this machine, and how to get it; or test a board."""
    from leakbench.cli.terminal import print_needs

    given = {
        "scope": scope,
        "scope_model": scope_model,
        "serial_number": serial_number,
        "samples": samples,
        "bitstream": bitstream,
    }
    settings = {key: value for key, value in given.items() if value is not None}
    if replay and (settings or platform or record):
        raise InputError(
            "--replay takes the bench from its file: give no other option but --target"
        )
    if (settings or target or record) and not (platform or replay):
        raise InputError("name the board to test, as in --platform cwlite-arm")
    if platform or replay:
        from leakbench.cli import self_test

        if replay:
            found = self_test.replay_bench(replay, target)
        elif record:
            found = self_test.record_bench(str(platform), target, settings, record)
        else:
            found = self_test.try_bench(str(platform), target, settings)
    else:
        from leakbench.cli.doctor import needs

        found = needs()
    print_needs(found)
    raise typer.Exit(3 if any(need.essential and not need.found for need in found) else 0)
