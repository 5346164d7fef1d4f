"""Defines the studies' options and `--stop-early`, which `check` and `analyze` share."""

from typing import Annotated, Any

import typer

from leakbench.cli.options import Listed


def _option(text: str, metavar: str, default: str | bool = False) -> Any:
    return typer.Option(help=text, metavar=metavar, show_default=default, rich_help_panel="Studies")


By = Annotated[
    Listed,
    _option(
        "grouped, snr, information, template: the value. PART is value, zero, sign, "
        "magnitude, weight or bitN.",
        "NAME[I]:PART",
        "the first output; of a recording, its labels",
    ),
]
Observe = Annotated[
    Listed,
    _option(
        "Channels, or cycles, path, addresses, runs@PLACE, address@PLACE. "
        "A PLACE is FILE:LINE or FILE:MARK.",
        "A,B",
    ),
]
Windows = Annotated[
    Listed, _option("bivariate: the two runs of samples to pair.", "A:B,C:D", "around the shares")
]
Model = Annotated[str | None, _option("cpa: FILE.py:FUNCTION, aes-sbox or rlwe-product.", "MODEL")]
Secret = Annotated[
    str | None, _option("cpa: the argument or field to recover.", "NAME", "the first")
]
Guesses = Annotated[Listed, _option("cpa: the values to try.", "LOWEST,HIGHEST", "its range")]
Noises = Annotated[Listed, _option("template: the noises to try.", "A,B", "1,2,4,8,16,32")]
StopEarly = Annotated[
    bool | None,
    typer.Option("--stop-early", help="tvla: stop once every channel and order has shown a leak."),
]
