"""Writes the report's tables as CSV."""

import csv
import io
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from leakbench.reports.assessment import Assessment
from leakbench.reports.matrix import basis_of
from leakbench.reports.own_files import TABLES, refuse_others_files
from leakbench.reports.plain import cell_of, name_of, printable
from leakbench.reports.remedies import remedy
from leakbench.results import Finding, Result, Run

_Cells = dict[str, object]
_KEY_COLUMNS = "target", "platform", "compiler", "opt", "check", "channel", "order", "subject"
_CLAIM_COLUMNS = "paper", "claim", "status", "evidence", "title", "place", "published"


def _cell(value: object) -> object:
    """Return a value that is safe in a spreadsheet.

    A spreadsheet runs text that starts like a formula, unless an apostrophe comes first.
    """
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _place(finding: Finding) -> _Cells:
    place = {key: getattr(finding, key) for key in ("kind", "file", "line", "function", "source")}
    return place | {"partner": finding.partner and str(finding.partner)}


def _key_cells(result: Result) -> _Cells:
    return {key: getattr(result, key) for key in _KEY_COLUMNS} | {"basis": basis_of(result)}


def _rows_of_run(run: Run) -> Iterator[tuple[str, _Cells]]:
    """Yield the rows that come from a single run, each after the name of its table."""
    for r in run.results:
        outcome = {
            "family": r.family,
            "variant": r.variant,
            "verdict": r.verdict,
            "expected": r.expected.verdict,
            "accepted": r.accepted,
            "summary": r.text,
            "incomplete": r.incomplete,
            "detectable": r.detectable,
            "command": shlex.join(r.command),
            "control": r.control,
            "proof": r.proof,
        }
        own = _key_cells(r) | outcome
        yield "results", own | {f"metric_{k}" if k in own else k: v for k, v in r.metrics.items()}
        yield from (("groups", _key_cells(r) | dict(group)) for group in r.groups)
    for cost in run.costs:
        yield "costs", cost.model_dump() | {"basis": "simulated"}
    for claim in run.claims:
        yield "claims", {key: getattr(claim, key) for key in _CLAIM_COLUMNS}
    for build in run.provenance.builds:
        plain = build.model_dump(exclude={"parameters", "directory"})
        yield "builds", plain | {"flags": shlex.join(build.flags)}


def _rows(assessment: Assessment) -> Iterator[tuple[str, _Cells]]:
    runs = [{"run": name} if assessment.runs[1:] else {} for name in assessment.names]
    for ranked in (*assessment.findings, *assessment.control_findings):
        for line in ranked.lines:
            rank = None if ranked.control else ranked.number
            head = {"rank": rank, "grade": ranked.grade, "target": ranked.target}
            seen = next(
                (s for s in (*line.shown, *line.occurrences) if s.instruction), line.shown[0]
            )
            evidence = {
                "instruction": seen.instruction,
                "max_t": line.strongest.max_t,
                "found_by": "; ".join(dict.fromkeys(name_of(s.result) for s in line.occurrences)),
                "accepted": line.finding.accepted,
                "remedy": remedy(ranked) if line is ranked.lines[0] else None,
                "command": shlex.join(seen.result.command),
                "build": cell_of(seen.result),
                "element": line.finding.element,
                "confirmed": line.witnessed.finding.confirmed,
            }
            yield "findings", {**runs[ranked.run], **head, **_place(line.finding), **evidence}
    for named, run in zip(runs, assessment.runs, strict=True):
        yield from ((table, {**named, **row}) for table, row in _rows_of_run(run))
    for c in assessment.changes or ():
        rest = {"found_by": "; ".join(c.checks), "note": c.note}
        yield "changes", {"status": c.status, "target": c.target, **_place(c.finding), **rest}


def csv_texts(assessment: Assessment) -> dict[str, str]:
    """Return the text of each table that has rows, by its file's name.

    Each starts with a byte-order mark, without which Excel does not read it as UTF-8.
    """
    tables: dict[str, list[_Cells]] = {name: [] for name in TABLES}
    for table, row in _rows(assessment):
        tables[table].append({str(_cell(key)): _cell(value) for key, value in row.items()})
    texts = {}
    for name, rows in tables.items():
        if rows:
            text = io.StringIO()
            writer = csv.DictWriter(text, [*dict.fromkeys(key for row in rows for key in row)])
            writer.writeheader()
            writer.writerows(rows)
            texts[f"{name}.csv"] = "\ufeff" + text.getvalue()
    return texts


def write_csv(
    runs: Sequence[Run], directory: str | Path, names: Sequence[str] = (), redacted: bool = False
) -> list[Path]:
    """Write a file for each table that has rows, and return their paths."""
    texts, folder = csv_texts(Assessment(runs, names, redacted)), Path(directory)
    refuse_others_files(folder, (f"{name}.csv" for name in TABLES))
    folder.mkdir(parents=True, exist_ok=True)
    for name in TABLES:
        (folder / f"{name}.csv").unlink(missing_ok=True)  # it may be another run's
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8", newline="")
    return [folder / name for name in texts]
