"""Defines one line of what `doctor` reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Need:
    """Describes one thing that leakbench needs, and whether it was found to work."""

    name: str
    purpose: str
    essential: bool  # whether the default checks need it
    found: str | None  # its version or path, if it works
    cure: str  # what to do if it does not
