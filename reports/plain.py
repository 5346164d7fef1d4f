"""Formats results as plain text, for a terminal, a test's failure or a CI server."""

from collections import Counter
from collections.abc import Iterable

from leakbench.reports.matrix import is_recorded, title_of
from leakbench.reports.witnesses import arguments_of, confirmation
from leakbench.results import BuildRecord, Finding, Result, RunWarning, counted

_CALLERS_SHOWN = 3


def printable(text: str) -> str:
    """Replace each unprintable character, other than a newline, with a space.

    Source lines may hold escape codes, which no terminal should get and XML cannot hold.
    """
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def cell_of(result: Result | BuildRecord) -> str:
    """Return the platform, the compiler and the optimisation level, as in "host, zig, O2"."""
    return ", ".join(filter(None, [result.platform, result.compiler, result.opt]))


def name_of(result: Result) -> str:
    """Return a result's title with its build, as in "tvla power (simulated cortex-m4, zig, O2)"."""
    return f"{title_of(result)} ({'simulated ' if result.simulated else ''}{cell_of(result)})"


def identity(target: str, finding: Finding) -> tuple[str | None, ...]:
    """Return a key for a finding that stays the same when its line is moved or reformatted."""
    text = "".join((finding.source or "").split())
    return target, finding.kind, finding.file, finding.function, text


def cause_of(finding: Finding) -> tuple[str, str | None] | None:
    """Return a key that findings share if their check gave them one cause, and else None."""
    return (
        (finding.cause, finding.element if finding.cause == "transition" else None)
        if finding.cause
        else None
    )


def pair_of(finding: Finding) -> list[Finding]:
    """Return the one or two lines that make a finding what it is.

    tvla's findings are lines, whose partner is only that of the strongest sample.
    """
    if finding.partner and (finding.cause or not finding.element):
        return [finding, finding.partner]
    return [finding]


def assumptions_of(results: Iterable[Result]) -> dict[str, list[str]]:
    """Return each assumption of these results once, with the checks that made it."""
    checks: dict[str, dict[str, None]] = {}
    for result in results:
        for sentence in result.assumptions:
            checks.setdefault(sentence, {})[result.check] = None
    return {sentence: [*names] for sentence, names in checks.items()}


def how_reached(finding: Finding) -> str:
    """Say with which public values, and in which call of a series, a finding was made."""
    values = ", ".join(f"{name} = {value}" for name, value in finding.public.items())
    parts = [
        f"with {values}" if values else "",
        f"in call {finding.call} of a series that keeps static data" if finding.call else "",
    ]
    return " ".join(filter(None, parts))


def finding_lines(finding: Finding) -> list[str]:
    lines = [f"  {finding.kind:8}{finding}  {finding.source or ''}"]
    if finding.partner:
        lines.append(f"  {'with':8}{finding.partner}  {finding.partner.source or ''}")
    # A finding with a remedy has a detail that names its cause, with the instruction.
    if finding.remedy:
        lines += [" " * 10 + text for text in (finding.detail, finding.remedy)]
    facts = [
        f"`{finding.instruction}`" if finding.instruction and not finding.remedy else "",
        f"in {finding.element}" if finding.element and not finding.remedy else "",
        f"secret from {', '.join(finding.secrets)}" if finding.secrets else "",
        how_reached(finding),
        f"accepted: {finding.accepted}" if finding.accepted else "",
    ]
    if any(facts):
        lines.append(" " * 10 + "; ".join(filter(None, facts)))
    if confirmed := confirmation(finding):
        lines.append(" " * 10 + confirmed)
    if finding.stack[1:]:
        lines.append(" " * 10 + " < ".join(map(str, finding.stack)))
    if others := [str(place) for place in finding.callers if place not in finding.stack]:
        more = f", and {len(others[_CALLERS_SHOWN:]):,} more" if others[_CALLERS_SHOWN:] else ""
        lines.append(" " * 10 + f"also through {', '.join(others[:_CALLERS_SHOWN])}{more}")
    return lines


def input_lines(finding: Finding) -> list[str]:
    """Return the two inputs of a finding's witness, as bytes in hexadecimal."""
    lines = []
    for shown in arguments_of(finding):
        labels = ("first", "second") if shown.values[1:] else ("both",)
        lines += [f"  {a:8}{shown.name} = {b}" for a, b in zip(labels, shown.values, strict=True)]
    return lines


def shown_and_hidden(findings: list[Finding], most: int | None) -> tuple[list[Finding], list[str]]:
    """Return up to `most` findings of each kind, and a line that counts the rest, if any.

    Those that a baseline does not accept come first.
    """
    shown, seen = [], Counter[str]()
    for finding in sorted(findings, key=lambda finding: bool(finding.accepted)):
        seen[finding.kind] += 1
        shown += [finding] if most is None or seen[finding.kind] <= most else []
    hidden = seen - Counter(finding.kind for finding in shown)
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in hidden.items())
    rest = f"  and {counted(hidden.total(), 'more line')} ({kinds}), in the report"
    return shown, [rest] if hidden else []


def details(result: Result, most: int | None = None) -> str:
    """Return the verdict's sentence, and up to `most` findings of each kind."""
    lines = [result.text, *filter(None, [result.shortfall, result.detectable])]
    if result.expected.reason and result.unexpected:
        lines.append(f"Expected {result.expected.verdict}: {result.expected.reason}")
    shown, rest = shown_and_hidden(result.findings, most)
    for finding in shown:
        lines += [f"  {finding.detail}"] if is_recorded(result) else finding_lines(finding)
    if "classes" in result.metrics:
        lines.append(f"  Classes: from {result.metrics['classes']}.")
    lines += rest
    lines += [f"  refuted {each}  {each.source or ''}" for each in result.refuted[:most]]
    if hidden := len(result.refuted) - len(result.refuted[:most]):
        lines.append(f"  and {counted(hidden, 'more refuted line')}, in the report")
    missed = result.never_executed
    lines += [f"  not run {line}  {line.source or ''}" for line in missed[:most]]
    if hidden := len(missed) - len(missed[:most]):
        lines.append(f"  and {counted(hidden, 'more line')} that never ran, in the report")
    return printable("\n".join(lines))


def warning_text(warning: RunWarning, most: int | None = None) -> str:
    """Return a warning's sentence, and up to `most` of its findings of each kind."""
    shown, rest = shown_and_hidden(warning.findings, most)
    lines = [line for finding in shown for line in finding_lines(finding)]
    return printable("\n".join([warning.text, *lines, *rest]))
