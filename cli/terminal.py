"""Prints progress bars, verdict tables and findings on the terminal.

Users' text is wrapped in rich's Text, so that it is never read as markup.
"""

import shlex
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)
from rich.table import Table
from rich.text import Text

from leakbench.cli.need import Need
from leakbench.reports.changes import Change, tally
from leakbench.reports.matrix import (
    PROOF_MARKS,
    WORDS,
    Matrix,
    is_study,
    short,
    short_title_of,
)
from leakbench.reports.plain import (
    assumptions_of,
    cell_of,
    details,
    name_of,
    printable,
    warning_text,
)
from leakbench.reports.witnesses import replay_command
from leakbench.results import Result, Run, counted

_STYLES = {"leak": "bold red", "no-leak-found": "blue", "refuted": "bold red", "held": "blue"}
_SHORT = {"no-leak-found": "none"}  # so that the matrix fits 80 columns
_LEGEND = {
    "all-inputs": "proved: for all inputs, under the assumptions that are listed.",
    "all-secrets": "proved*: for all secrets at the public values tried, under the assumptions.",
}
_FINDINGS_SHOWN = 5  # of each kind
_ASSUMPTIONS_SHOWN = 10
_CHANGES_SHOWN = 10
_REDRAW_SECONDS = 0.1


def _text(words: object, style: str = "") -> Text:
    return Text(printable(str(words)), style)


def _print_table(table: Table) -> None:
    """Print a table whole, even past the terminal's width: a cut verdict is worse than a wrap."""
    Console(width=max(Console().width, Console(width=10_000).measure(table).maximum)).print(table)


@contextmanager
def progress_bars(checks: int) -> Iterator[Callable[[str, int, int], None]]:
    """Show a bar for each step under way, and a line for each that has ended.

    It yields the callback `progress(step, done, total)`, and only that redraws the bars: a refresh
    thread would run during dudect's measurements. If `checks` is 0, there is no overall bar.
    """
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    bars = Progress(
        *columns,
        TimeElapsedColumn(),
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not console.is_terminal,
    )
    overall = bars.add_task("all steps", total=checks + 1, visible=checks > 0)
    running: dict[str, tuple[TaskID, float]] = {}
    lock, drawn = threading.Lock(), 0.0

    def report(step: str, done: int, total: int) -> None:
        nonlocal drawn
        with lock:
            now = time.monotonic()
            if step not in running:
                running[step], drawn = (bars.add_task(step), now), 0.0
            task, began = running[step]
            bars.update(task, completed=done, total=total)
            if done == total:
                bars.remove_task(running.pop(step)[0])
                bars.advance(overall)
                console.print(_text(f"{now - began:6.1f} s  {step}", "dim"), soft_wrap=True)
            if now - drawn > _REDRAW_SECONDS:
                bars.refresh()
                drawn = now

    with bars:
        yield report


def print_needs(needs: list[Need]) -> None:
    console = Console(soft_wrap=True)
    for need in needs:
        if need.found:
            console.print(_text("ok       ", "blue"), _text(f"{need.name}: {need.found}"), sep="")
        else:
            word, style = ("missing  ", "bold red") if need.essential else ("optional ", "yellow")
            console.print(
                _text(word, style), _text(f"{need.name}, for {need.purpose}: {need.cure}"), sep=""
            )


def print_targets(targets: list[dict[str, Any]]) -> None:
    table = Table("name", "family", "variant", "platforms", box=box.SIMPLE_HEAD, pad_edge=False)
    for target in targets:
        platforms = ", ".join(map(short, target["platforms"]))
        table.add_row(*map(_text, (target["name"], target["family"], target["variant"], platforms)))
    _print_table(table)


def _cell(results: list[Result], several_platforms: bool) -> Text:
    words = (
        _text(
            (
                "accepted"
                if r.accepted
                else PROOF_MARKS.get(r.proof) or _SHORT.get(r.verdict, r.verdict)
            )
            + (" !" if r.unexpected else "")
            + (f" ({short(r.platform)})" if several_platforms else ""),
            _STYLES.get(r.verdict, "yellow"),
        )
        for r in results
    )
    return Text("\n").join(words) if results else Text("-")


def _print_matrix(matrix: Matrix, order: int) -> None:
    """Print the matrix's columns of one tvla order. Checks without an order go with the lowest."""
    first = min(column.order or 1 for column in matrix.columns)
    columns = [column for column in matrix.columns if (column.order or first) == order]
    several_builds = len({(row.compiler, row.opt) for row in matrix.rows}) > 1
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for title in ["target", "build"] if several_builds else ["target"]:
        table.add_column(title)
    for column in columns:
        higher = f" {order}" if order > 1 else ""
        table.add_column(
            _text(f"{column.check}{higher}\n{column.channel or short(str(column.platform))}")
        )
    for row in (row for row in matrix.rows if row.cells):
        cells = (_cell(row.cells.get(c, []), matrix.is_mixed(c)) for c in columns)
        build = [_text(f"{row.compiler} {row.opt}")] if several_builds else []
        name = f"{row.target} (control)" if row.control else row.target
        table.add_row(_text(name), *build, *cells)
    _print_table(table)


def _print_studies(console: Console, matrix: Matrix) -> None:
    for row in (row for row in matrix.rows if row.studies):
        console.print(_text(f"\n{row.target}", "bold"))
        for r in row.studies:
            verdict = _text(
                WORDS[r.verdict] + (" !" if r.unexpected else ""), _STYLES.get(r.verdict, "yellow")
            )
            console.print(_text(f"  {name_of(r)}:"), verdict)
            for sentence in filter(None, [r.text.partition("\n")[0], r.detectable]):
                console.print(_text(f"    {sentence}"))


def _print_claims(console: Console, run: Run) -> None:
    for paper in dict.fromkeys(claim.paper for claim in run.claims):
        console.print(_text(f"\n{paper}", "bold"))
        for claim in (claim for claim in run.claims if claim.paper == paper):
            status = _text(f"  {WORDS[claim.status]}:", _STYLES.get(claim.status, "yellow"))
            facts = {"Where": claim.place, "Published": claim.published, "Here": claim.evidence}
            lines = [f"    {label}: {text}" for label, text in facts.items() if text]
            console.print(status, _text("\n".join([claim.claim, *lines])))


def print_changes(changes: list[Change]) -> None:
    """Print the counts, and the first few findings that are fixed, new or not re-tested."""
    console = Console(soft_wrap=True)
    console.print(_text(f"Findings: {tally(changes)}.", "bold"))
    for status in dict.fromkeys(c.status for c in changes if c.status != "still there"):
        group = [change for change in changes if change.status == status]
        for c in group[:_CHANGES_SHOWN]:
            line = (
                f"  {status}: {c.target}, {c.finding.kind} in {c.place}  {c.finding.source or ''}"
            )
            console.print(_text(line.rstrip() + (f"\n    {c.note}" if c.note else "")))
        if more := len(group[_CHANGES_SHOWN:]):
            console.print(_text(f"  {status}: {counted(more, 'more finding')}, in the report"))


def _print_assumptions(console: Console, run: Run) -> None:
    """Print the assumptions behind the verdicts of no leak, each of them once."""
    checks = assumptions_of(r for r in run.results if r.verdict == "no-leak-found")
    if checks:
        console.print(_text("\nFinding no leak assumes:", "dim"))
    for sentence, names in list(checks.items())[:_ASSUMPTIONS_SHOWN]:
        console.print(_text(f"  {', '.join(names)}: {sentence}", "dim"))
    if more := len(list(checks)[_ASSUMPTIONS_SHOWN:]):
        console.print(_text(f"  and {more:,} more, in the report", "dim"))


def print_run(run: Run, printed: Collection[str] = (), out: Path = Path()) -> None:
    """Print the matrix, the studies, what needs attention, the warnings and the claims.

    For a single build, every result needs attention. Warnings that repeat the notes that were
    `printed` before the run are left out. `out` is the directory of the results.
    """
    console, matrix = Console(soft_wrap=True), Matrix([run])
    for order in sorted({column.order or 1 for column in matrix.columns}):
        _print_matrix(matrix, order)
    if matrix.columns:
        places = "; ".join(f"{check} on {on}" for check, on in matrix.where.items())
        console.print(_text(f"{places}.", "dim"))
        console.print(_text("none: no leak found in the traces taken. !: not expected.", "dim"))
        for proof in sorted({result.proof for result in run.results if result.proof}):
            console.print(_text(_LEGEND[proof], "dim"))
    if shared := sum(bool(result.same_code_as) for result in run.results):
        note = f"Results taken from another build with the same code: {shared:,}."
        console.print(_text(note, "dim"))
    _print_studies(console, matrix)

    groups: dict[object, list[Result]] = {}
    for r in run.results:
        has_more_to_show = not is_study(r) or r.findings
        if r.unexpected or not r.settled or (len(matrix.rows) == 1 and has_more_to_show):
            # An error or a leak often recurs in other builds in the same words, so group those.
            where = None if r.verdict == "error" else cell_of(r)
            lines = [(f.kind, str(f), f.secrets, f.accepted) for f in r.findings]
            where = f"{r.check} on {r.platform}" if any(f.secrets for f in r.findings) else where
            same = (r.target, where, r.text, r.shortfall, r.unexpected, str(lines))
            groups.setdefault(same, []).append(r)
    for group in groups.values():
        result = group[0]
        cells = "; ".join(dict.fromkeys(map(cell_of, group)))
        names = "; ".join(dict.fromkeys(map(short_title_of, group)))
        mark = "! " if result.unexpected else ""
        heading = f"\n{mark}{result.target} ({cells}) {names}: {result.verdict}"
        console.print(_text(heading, "bold"), _text(details(result, _FINDINGS_SHOWN)), sep="\n")
        replays = (replay_command(run, str(out), result, finding) for finding in result.findings)
        if command := next(filter(None, replays), None):
            console.print(_text(f"To see two inputs that differ: {shlex.join(command)}", "dim"))
    _print_assumptions(console, run)
    for warning in (each for each in run.warnings if each.text.removesuffix(".") not in printed):
        console.print(_text(f"\nWarning: {warning_text(warning, _FINDINGS_SHOWN)}", "yellow"))
    for entry in run.stale:
        console.print(_text(f"\nStale: {entry.text}", "yellow"))
    _print_claims(console, run)
    console.print()
