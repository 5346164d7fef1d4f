"""Prints the estimates of time and disk space for `--dry-run`."""

import shutil
from pathlib import Path

from rich.filesize import decimal

from leakbench.estimates import Estimate
from leakbench.reports.plain import printable
from leakbench.results import counted

_UNITS = (("days", 86_400), ("hours", 3600), ("minutes", 60))


def _duration(seconds: float) -> str:
    longer = (f"{seconds / size:,.1f} {unit}" for unit, size in _UNITS if seconds >= 2 * size)
    return next(longer, f"{max(seconds, 1):.0f} s")


def print_estimates(estimates: list[Estimate], out: Path) -> None:
    for each in estimates:
        parts = [
            each.traces and counted(each.traces, "trace"),
            _duration(each.seconds),
            each.bytes and decimal(each.bytes),
        ]
        text = ", ".join(str(part) for part in parts if part)
        text += f" ({each.how})" if each.how else ""
        print(printable(f"{each.check}: {f'cannot run: {each.problem}' if each.problem else text}"))
    needed = sum(each.bytes for each in estimates)
    free = shutil.disk_usage(next(p for p in (out, *out.resolve().parents) if p.exists())).free
    print(
        f"\nIn all, about {_duration(sum(each.seconds for each in estimates))}, and "
        f"{decimal(needed)} of traces. The disk has {decimal(free)} free"
        f"{', which is not enough' if needed > free else ''}. Nothing was run."
    )
