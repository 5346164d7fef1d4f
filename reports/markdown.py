"""Writes a run's summary in GitHub's Markdown, for the page of a CI job."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from leakbench.reports.assessment import Assessment
from leakbench.reports.overview import Variant
from leakbench.reports.plain import name_of, printable
from leakbench.reports.ranking import Ranked
from leakbench.reports.reading import effort
from leakbench.reports.side_channels import SIDE_CHANNELS, SideChannel
from leakbench.results import OTHER_LEVEL, Run

# GitHub drops a summary of over 1 MiB. These limits keep one far below that.
_MOST_ROWS, _MOST_ITEMS, _LONGEST_TEXT = 200, 50, 400
_STATUS = {
    0: "**Passed.** Every check gave its expected verdict.",
    1: "**Failed.** A verdict was neither expected nor accepted.",
    3: "**Failed.** A check gave no full verdict.",
}


def _line(text: str) -> str:
    line = printable(text).partition("\n")[0]
    return line if len(line) <= _LONGEST_TEXT else line[:_LONGEST_TEXT] + "…"


def _text(text: str) -> str:
    """Return a line of text in which nothing is read as Markdown or HTML, or becomes a link."""
    return re.sub(r"[][\\`*_<>|&~#!@$]|:(?=\S)|(?<=www)\.", r"\\\g<0>", _line(text))


def _code(text: str) -> str:
    """Return a code span for a cell of a table, where even a span's bars must be escaped."""
    line = _line(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}".replace("|", r"\|") if line.strip() else ""


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [header, ["-"] * len(header), *rows[:_MOST_ROWS]]
    more = [f"The report has {len(rows[_MOST_ROWS:]):,} more."] if rows[_MOST_ROWS:] else []
    return ["\n".join(f"| {' | '.join(row)} |" for row in cells), *more] if rows else []


def _items(heading: str, texts: Sequence[str]) -> list[str]:
    # A full stop after a leading number, and a leading sign, would start a list within the list.
    items = [re.sub(r"^ *(\d*)([-+.)])", r"\1\\\2", _text(text)) for text in texts[:_MOST_ITEMS]]
    items += [f"The report has {len(texts[_MOST_ITEMS:]):,} more."] if texts[_MOST_ITEMS:] else []
    return [f"### {heading}", "\n".join(f"- {item}" for item in items)] if items else []


def _cell(variant: Variant, side_channel: SideChannel) -> str:
    words = ["not tested"]
    if cell := variant.cells[side_channel]:
        word = cell.word if cell.verdict == "no-leak-found" else f"**{cell.word}**"
        mark = "⚠ " if cell.unexpected else ""
        words = [f"{mark}{word} ({_text(cell.limit or cell.detail)})", _text(cell.builds)]
    if variant.leaks_at_other_level(side_channel):
        words.append(f"**leak at {OTHER_LEVEL}**")
    return "<br>".join(filter(None, words))


def _variant(variant: Variant) -> list[str]:
    kind = f"{'control; ' if variant.control else ''}{variant.description}"
    cells = (_cell(variant, name) for name in SIDE_CHANNELS)
    return [_code(variant.target), _text(kind), *cells]


def _finding(ranked: Ranked) -> list[str]:
    finding, command = ranked.lines[0].finding, ranked.results[0].command
    grade = f"{'⚠ ' if ranked.unexpected else ''}{ranked.grade}"
    where = _code(str(finding)) if finding.file or finding.function else ""
    what = "<br>".join(filter(None, [_text(ranked.title), where, _code(finding.source or "")]))
    return [ranked.label, grade, _code(ranked.target), what, _code(shlex.join(command))]


def _blocks(run: Run) -> Iterator[str]:
    report = Assessment([run], (), redacted=False)
    overview = report.overview
    yield f"## Side-channel assessment: {_text(run.provenance.campaign)}"
    yield " ".join([_STATUS[run.exit_status], *map(_text, overview.sentences)])
    bases = {name.capitalize(): overview.bases(name) for name in SIDE_CHANNELS}
    columns = [f"{name} ({basis})" if basis else name for name, basis in bases.items()]
    yield from _table(["Target", "Variant", *columns], [*map(_variant, overview.variants)])
    if least := effort(report.tested):
        yield f"“None found” is not proof. Each such result rests on at least {least}."
    if report.proofs:
        yield report.proofs
    if report.findings:
        yield "### Findings"
        yield "⚠ marks those that are neither expected nor accepted."
        header = "Rank", "Grade", "Target", "Finding", "Reproduce"
        yield from _table(header, [*map(_finding, report.findings)])
    failed = [r for r in report.current if not r.settled or (r.unexpected and not r.findings)]
    reasons = [f"{r.target}, {name_of(r)}: {r.verdict}. {r.shortfall or r.text}" for r in failed]
    yield from _items("Missing and unexpected verdicts", reasons)
    warnings = [each.text for each in report.warnings] + [each.text for each in run.stale]
    yield from _items("Warnings", warnings)
    yield from _items("Assumptions", [*report.assumptions])


def write_markdown(run: Run, path: str | Path) -> None:
    Path(path).write_text("\n\n".join(_blocks(run)) + "\n", encoding="utf-8")
