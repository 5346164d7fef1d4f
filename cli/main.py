"""Assembles the commands into the program `leakbench`, and turns errors into exit statuses."""

import errno
import gc
import io
import os
import sys
import traceback
from typing import Annotated

import typer

# Every start loads these modules. To keep start-up and `--help` quick, their commands import the
# rest of leakbench (and with it numpy, scipy and pydantic) inside their functions.
from leakbench.cli import (
    baselines,
    calibrate,
    campaigns,
    doctor_command,
    headers,
    manifests,
    recordings,
    report,
    targets,
    witnesses,
)
from leakbench.errors import InputError, LeakbenchError, in_one_line

app = typer.Typer(
    help="Find side-channel leaks in C and assembly, from one description of a function.",
    epilog="Exit status: 2, bad usage or input; 1, a verdict that was not expected; 3, a check "
    "that was inconclusive, skipped or failed, or an internal error; otherwise 0.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
# `--help` lists the commands in this order.
app.add_typer(targets.app)
app.add_typer(campaigns.app)
app.add_typer(baselines.app)
app.add_typer(witnesses.app)
app.add_typer(manifests.app)
app.add_typer(doctor_command.app)
app.add_typer(headers.app)
app.add_typer(recordings.app)
app.add_typer(calibrate.app)
app.add_typer(report.app)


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
    """Declare the options that come before a command."""


def main() -> None:
    """Run the command line. Bad input or an OS error gives status 2, and any other error 3."""
    # Nothing here uses BLAS, and its idle threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and DWARF make many objects that live to the end. At the default threshold, the
    # garbage collector spends a fifth of a short run scanning them.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="leakbench")
    except (InputError, OSError) as error:
        full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        advice = ". Free some space, and the same command resumes." if full else ""
        print(f"error: {error}{advice}", file=sys.stderr)
        sys.exit(2)
    except Exception as error:  # Python's own status for it would be 1, which means a leak
        if os.environ.get("LEAKBENCH_TRACEBACK"):
            traceback.print_exc()
        message = str(error) if isinstance(error, LeakbenchError) else in_one_line(error)
        print(f"error: {message}", file=sys.stderr)
        sys.exit(3)
    finally:
        gc.freeze()
