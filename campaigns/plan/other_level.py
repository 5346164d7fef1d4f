"""Plans the extra build at Oz that ctgrind and taint check when no level is named.

A compiler that builds for size turns more constant divisors into divisions, and more masks into
jumps. Its findings are warnings, so that a gate on the default level keeps its status.
"""

import shlex
from dataclasses import replace

from leakbench.campaigns.plan.job import Job
from leakbench.results import OTHER_LEVEL, Result, RunWarning, counted
from leakbench.targets.toolchain.compilers import PREBUILT


def advisory_jobs(jobs: list[Job]) -> list[Job]:
    """Return a copy at Oz of each job at the default level, unless that is planned already."""
    planned = {job.cell for job in jobs}
    extra = (
        replace(
            job, opt=OTHER_LEVEL, settings=job.check.for_other_level(job.settings), advisory=True
        )
        for job in jobs
        if job.check.tries_other_level and job.opt != PREBUILT
        if not (job.selection.names_levels or job.selection.sweep)
    )
    return [job for job in extra if job.cell not in planned]


def warning_of(extra: Result, default: Result) -> RunWarning | None:
    """Return a warning of what the result at Oz adds to that at the default level, if anything."""
    where = f"{extra.check} on {extra.platform}, {extra.compiler}"
    command = shlex.join(extra.command)
    known = {finding.line_key for finding in default.findings}
    findings = [f for f in extra.findings if f.line_key not in known and not f.accepted]
    if findings and (default.verdict != "leak" or default.expected.verdict == "no-leak-found"):
        first, more = findings[0], len(findings) - 1
        text = (
            f"{extra.target} leaks when built at {extra.opt} ({where}): {first.kind} in {first}"
            + (f", and {counted(more, 'more finding')}" if more else "")
            + f". To see it as a result, run: {command}"
        )
    elif default.verdict == "no-leak-found" and not extra.decided:
        text = (
            f"{extra.target} could not be checked at {extra.opt} ({where}). "
            f"To see why, run: {command}"
        )
    else:
        return None
    return RunWarning(
        kind="other-level",
        text=text,
        target=extra.target,
        findings=findings,
        command=extra.command,
    )
