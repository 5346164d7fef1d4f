"""Rewrites a run's paths so that they start at the top of its repository, as reports give them."""

from leakbench.repository import Repository
from leakbench.results import Run


def from_the_top(run: Run) -> Run:
    """Return the run as if it had begun at the top of its repository."""
    repository = run.provenance.repository
    if repository is None or repository.start == ".":
        return run
    command = repository.command_from_top
    builds = [
        build.model_copy(update={"directory": repository.path_from_top(build.directory)})
        for build in run.provenance.builds
    ]
    moved = {"builds": builds, "repository": Repository()}
    return run.model_copy(
        update={
            "provenance": run.provenance.model_copy(update=moved),
            "results": [r.model_copy(update={"command": command(r.command)}) for r in run.results],
            "warnings": [each.with_command(command(each.command)) for each in run.warnings],
        }
    )
