"""Defines the command `replay`, which runs the two inputs that confirmed a finding."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def replay(
    target: Annotated[str, typer.Argument(help="A built-in name, or a manifest file.")],
    results: Annotated[Path, typer.Argument(help="A directory with a results.json.")],
    witness: Annotated[str, typer.Argument(help="The witness's name, as the report gives it.")],
) -> None:
    """Run a finding's two inputs again. The status is 1 if they still differ anywhere."""
    from leakbench.campaigns.replay import replay
    from leakbench.reports.plain import finding_lines, input_lines, name_of, printable

    made = replay(target, results, witness)
    binary = "the binary that was checked" if made.is_same_binary else "a binary that has changed"
    lines = [f"{made.result.target}, {name_of(made.result)}, on {binary}."]
    lines += input_lines(made.stored)
    if made.differences:
        lines.append("The two inputs differ at:")
        lines += [line for finding in made.differences for line in finding_lines(finding)]
    else:
        lines.append(
            "The two inputs were not seen to differ. That says nothing of others: check it again."
        )
    print(printable("\n".join(lines)))
    raise typer.Exit(int(bool(made.differences)))
