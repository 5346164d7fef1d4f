"""Defines the command `doctor`, which prints the outcome of the tests in cli/doctor.py."""

from typing import Annotated

import typer

from leakbench.cli.options import Scope, ScopeModel, SerialNumber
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
    raise typer.Exit(3 if any(need.essential and not need.found for need in found) else 0)
