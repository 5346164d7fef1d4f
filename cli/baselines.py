"""Defines the command `accept`, which adds a run's findings to a baseline."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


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
