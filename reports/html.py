"""Writes the HTML report, as one file that needs no network."""

import os
import re
import shlex
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from leakbench.metrics import T_CAP
from leakbench.reports import figures, matrix
from leakbench.reports.assessment import Assessment
from leakbench.reports.changes import tally
from leakbench.reports.noise import on_a_bench, real_noise
from leakbench.reports.plain import cell_of, how_reached, name_of
from leakbench.reports.reading import effort, reading
from leakbench.reports.remedies import remedy
from leakbench.reports.side_channels import SIDE_CHANNELS, assessed
from leakbench.reports.tables import csv_texts
from leakbench.reports.variants import families
from leakbench.reports.witnesses import arguments_of, confirmation, replay_command
from leakbench.repository import Repository
from leakbench.results import OTHER_LEVEL, RESULTS_FILE, Run, counted

if TYPE_CHECKING:
    import jinja2

_MOST_UNFOLDED = 100  # in a report with more results, only the unexpected ones are shown whole
_TEMPLATES = Path(__file__).resolve().parent / "templates"
# These are compiled only if they are needed.
_SELDOM_USED = "calibration.html", "changes.html", "claims.html", "studies.html"
_REDACTED = b'<meta name="leakbench" content="redacted">'


def _format_value(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


@cache
def template() -> "jinja2.Template":
    """Compile the Jinja templates, and return that of the page.

    This is slow, so a run calls it early, while it waits for the C compiler.
    """
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(
        arguments=arguments_of,
        assessed=assessed,
        anchor=jinja2.pass_context(lambda context, each: context["anchors"][id(each)]),
        assignments=lambda values: ", ".join(f"{k} = {v}" for k, v in values.items()),
        basis=matrix.basis_of,
        caption=figures.caption,
        cell=cell_of,
        confirmation=confirmation,
        counted=counted,
        effort=effort,
        figure=_format_value,
        name=name_of,
        on_a_bench=on_a_bench,
        paragraphs=lambda text: re.split(r"\n\s*\n", text.strip()),
        platform=matrix.platform_of,
        platforms=matrix.platforms_of,
        plot=figures.plot,
        reached=how_reached,
        reading=reading,
        remedy=remedy,
        shell=shlex.join,
        short=matrix.short,
        tally=tally,
        thinning=figures.thinning,
        t_size=lambda size: "∞" if size >= T_CAP else f"{size:,.1f}",
        titled=matrix.title_of,
        word=matrix.WORDS.get,
    )
    environment.globals.update(
        OTHER_LEVEL=OTHER_LEVEL,
        SIDE_CHANNELS=SIDE_CHANNELS,
        PROOF_MARKS=matrix.PROOF_MARKS,
        real_noise=real_noise,
        replay_command=replay_command,
    )
    environment.tests.update(recorded=matrix.is_recorded, study=matrix.is_study)
    for name in environment.list_templates(["html"]):
        if name not in _SELDOM_USED:
            environment.get_template(name)
    return environment.get_template("report.html")


def plotly_source() -> str:
    return (files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")


def is_redacted_page(path: Path) -> bool:
    """Return whether `path` is an HTML report that is marked as redacted."""
    if not path.is_file():
        return False
    with path.open("rb") as page:
        return _REDACTED in page.read(200)


def _results_beside(runs: Sequence[Run], page: Path) -> str:
    """Return the page's directory as its commands name it, if that has its results, or else DIR."""
    if runs[1:] or not page.with_name(RESULTS_FILE).is_file():
        return "DIR"
    return (runs[0].provenance.repository or Repository()).path_from_top(
        os.path.relpath(page.parent)
    )


def write_report(
    runs: Sequence[Run], path: str | Path, names: Sequence[str] = (), redacted: bool = False
) -> None:
    """Write the report of one run, or of several side by side, each under its name if given."""
    report = Assessment(runs, names, redacted)
    anchors = {id(result): f"result-{number}" for number, result in enumerate(report.results)}
    for number, rows in enumerate(report.targets.values()):
        anchors |= {id(row): f"target-{number}" for row in rows}
    page = template().render(
        report=report,
        runs=report.runs,
        names=report.names,
        several=len(runs) > 1,
        matrix=report.matrix,
        anchors=anchors,
        out=_results_beside(runs, Path(path)),
        families=families(report.matrix),
        comparisons=figures.comparisons(report.current),
        brief=len(report.results) > _MOST_UNFOLDED,
        tables=csv_texts(report),
        plotly=plotly_source(),
    )
    Path(path).write_text(page, encoding="utf-8", errors="replace")
