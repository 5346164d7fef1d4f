"""Adds the client, device, operator and notes from a TOML file to a run, for `--about`."""

from pathlib import Path

from pydantic import Field

from leakbench.results import Run
from leakbench.settings import About
from leakbench.tomlfile import Table, parse, read_toml


class _File(Table):
    report: About = Field(description='a [report] table, with keys such as client = "…"')


def with_about(run: Run, path: str | Path) -> Run:
    """Return the run with the keys of a file's `[report]` table. The file may be a campaign."""
    tables = {key: value for key, value in read_toml(Path(path)).items() if key == "report"}
    given = parse(_File, tables, str(path)).report.model_dump(exclude_none=True)
    provenance = run.provenance.model_copy(update={"report": run.provenance.report | given})
    return run.model_copy(update={"provenance": provenance})
