"""The further level that ctgrind and taint try when none is named, and its warnings.

A compiler that builds for size turns more constant divisors into divisions, and more masks into
jumps. Its findings are warnings, so that a gate on the default level keeps its status.
"""

import shlex
from dataclasses import replace

from leakbench.campaigns.plan.job import Job
from leakbench.results import Finding, Level, Result, RunWarning, counted

LEVEL: Level = "Oz"


def advisory_jobs(jobs: list[Job]) -> list[Job]:
    """Return a job at the further level for each that has the default level and no such twin."""
    planned = {job.cell for job in jobs}
    further = (
        replace(job, opt=LEVEL, advisory=True)
        for job in jobs
        if job.check.tries_other_level and job.manifest.is_compiled
        if not (job.selection.names_levels or job.selection.sweep)
    )
    return [job for job in further if job.cell not in planned]


def _line(finding: Finding) -> object:
    return finding.kind, finding.file, finding.line, finding.function


def warning_of(further: Result, own: Result) -> RunWarning | None:
    """Return what a result at the further level adds to that at the default level, if anything."""
    where = f"{further.check} on {further.platform}, {further.compiler}"
    command = shlex.join(further.command)
    known = {_line(finding) for finding in own.findings}
    findings = [f for f in further.findings if _line(f) not in known and not f.accepted]
    if findings and (own.verdict != "leak" or own.expected.verdict == "no-leak-found"):
        first, more = findings[0], len(findings) - 1
        text = (
            f"{further.target} leaks when built at {further.opt} ({where}): {first.kind} in {first}"
            + (f", and {counted(more, 'more finding')}" if more else "")
            + f". To see it as a result, run: {command}"
        )
    elif own.verdict == "no-leak-found" and not further.decided:
        text = (
            f"{further.target} could not be checked at {further.opt} ({where}). "
            f"To see why, run: {command}"
        )
    else:
        return None
    return RunWarning(
        kind="other-level",
        text=text,
        target=further.target,
        findings=findings,
        command=further.command,
    )
