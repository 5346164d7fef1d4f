"""Defines the command `list`, which prints the built-in targets."""

import json
from typing import Annotated

import typer

app = typer.Typer()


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
