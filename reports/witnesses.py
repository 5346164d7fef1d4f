"""Presents a finding's witness: its two inputs, and the command that runs them again."""

import posixpath
from dataclasses import dataclass

from leakbench.results import Finding, Result, Run

UNCONFIRMED = "unconfirmed: no two inputs were found that differ here"
_SHOWN_DIGITS = 64


@dataclass(frozen=True)
class Shown:
    """Holds what is shown of one argument: the same stretch of its bytes in both inputs."""

    name: str
    values: list[str]  # in hexadecimal; one alone if both inputs have the same


def arguments_of(finding: Finding) -> list[Shown]:
    """Return a witness's arguments, those that differ first. Long ones are cut."""
    one, other = finding.witness or ({}, {})
    shown = []
    for name, text in one.items():
        texts = [*dict.fromkeys([text, other.get(name, "")])]
        pairs = enumerate(zip(texts[0], texts[-1], strict=False))
        first = next((k for k, (a, b) in pairs if a != b), 0) // _SHOWN_DIGITS * _SHOWN_DIGITS
        end = min(first + _SHOWN_DIGITS, len(text))
        part = f" (bytes {first // 2:,} to {end // 2 - 1:,} of {len(text) // 2:,})"
        is_cut = len(text) > _SHOWN_DIGITS
        shown.append(Shown(name + (part if is_cut else ""), [each[first:end] for each in texts]))
    return sorted(shown, key=lambda each: -len(each.values))


def confirmation(finding: Finding) -> str:
    """Return a phrase on whether two inputs were seen to differ, or "" if none were sought."""
    if not finding.confirmed:
        return "" if finding.confirmed is None else UNCONFIRMED
    if len(finding.observed) != 2:
        return "confirmed with two inputs"
    return "confirmed: with one input it {}; with another it {}".format(*finding.observed)


def replay_command(run: Run, out: str, result: Result, finding: Finding) -> list[str]:
    """Return the command that runs a finding's witness again, or nothing if it has none.

    `out` is the directory of the run's results.
    """
    build = next((b for b in run.provenance.builds if b.build_key == result.build_key), None)
    if not (finding.witness and build):
        return []
    named = result.command[2:3] if result.command[1:2] == ["check"] else []
    target = named or [posixpath.join(build.directory, build.manifest)]
    directory = f"./{out}" if out.startswith("-") else out
    return ["leakbench", "replay", *target, directory, result.witness_id(finding)]
