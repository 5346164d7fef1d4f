"""Reports what a campaign asked for, or could be thought to cover, but does not check."""

from collections.abc import Iterator, Sequence

from leakbench.campaigns.plan.job import Job, Selection
from leakbench.campaigns.registry import checks_named
from leakbench.errors import InputError
from leakbench.results import RunWarning
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.platforms import PLATFORMS

# A run of a campaign: its selection, its targets and its jobs.
PlannedRun = tuple[Selection, list[Manifest], list[Job]]


def left_out(text: str, target: str | None = None) -> RunWarning:
    """Return a warning that something is not checked."""
    return RunWarning(kind="left-out", text=f"{text}.", target=target)


def platforms_of(selection: Selection, manifest: Manifest) -> list[str]:
    """Return the platforms that a run names, or else those that suit the kind of target."""
    own = manifest.own_platform
    return [own] if own and not selection.names_platforms else selection.platforms


def _platforms_for(check: str) -> list[str]:
    ways = checks_named([check])
    return [name for name, p in PLATFORMS.items() if any(way.applies_to(p) for way in ways)]


def _default_checks() -> list[str]:
    return [*dict.fromkeys(check.name for check in checks_named(None))]


def refuse_inapplicable_checks(runs: Sequence[PlannedRun]) -> None:
    """Refuse a campaign in which a check that is named runs nowhere, or in which nothing does."""
    running = {job.check.name for _, _, jobs in runs for job in jobs}
    for selection, manifests, _ in runs:
        inapplicable = [name for name in selection.checks or () if name not in running]
        if inapplicable or not running:
            where = "; ".join(
                f"{name} runs on {', '.join(_platforms_for(name))}"
                for name in inapplicable[:1] or _default_checks()
            )
            platforms = dict.fromkeys(p for m in manifests for p in platforms_of(selection, m))
            if not selection.checks and all(manifest.simpleserial for manifest in manifests):
                raise InputError("only tvla runs on a user's own firmware: add --checks tvla")
            named = inapplicable[0] if inapplicable else "the default checks"
            raise InputError(
                f"nothing to run for {named}, with the platforms {', '.join(platforms)} and the "
                f"compilers {', '.join(selection.compilers)}: {where}. A platform also needs a "
                "compiler that builds for it, and a manifest whose `platforms` allow it. A board "
                "has only the channel power. `analyze` runs the studies on its store, or on a "
                "design's"
            )


def notes_on(selection: Selection, manifests: list[Manifest], jobs: list[Job]) -> list[str]:
    """Return a note on each thing that a run names, and that has no effect in it."""
    needs_no_cc = all(manifest.own_platform or manifest.is_all_rust for manifest in manifests)
    asked = [
        [manifest.name for manifest in manifests],
        selection.platforms if selection.names_platforms else [],
        [] if needs_no_cc else selection.compilers,
    ]
    notes = [
        f"{name} is left out: none of the chosen checks applies to it"
        for i, names in enumerate(asked)
        for name in names
        if all(job.build_key[i] != name for job in jobs)
    ]
    running = {job.check.name for job in jobs}
    targets = ", ".join(asked[0])
    notes += [
        f"{name} is left out for {targets}: it runs on none of their platforms"
        for name in selection.checks or ()
        if name not in running
    ]
    if selection.setting("store") and jobs and not any(job.keeps_traces for job in jobs):
        notes.append(
            f"No traces of {targets} are stored: `store` keeps those of tvla, so add that check, "
            "and run a study on its store with `analyze`"
        )
    return notes


def cells_left_out(
    selection: Selection, manifests: list[Manifest], jobs: list[Job]
) -> Iterator[RunWarning]:
    """Yield a warning for each target that is not checked on some of the run's platforms."""
    wanted = {
        name for check in selection.checks or _default_checks() for name in _platforms_for(check)
    }
    checked = {job.build_key[:2] for job in jobs}
    for manifest in manifests:
        missing = [
            name
            for name in platforms_of(selection, manifest)
            if name in wanted and (manifest.name, name) not in checked
        ]
        by_reason: dict[str, list[str]] = {}
        for name in missing:
            reason = "its manifest does not allow that platform"
            if manifest.uses_registers and manifest.allows(name):
                reason = "only an emulated core can supply the register of its [[rng]] table"
            if PLATFORMS[name].runs(manifest):
                reason = "none of the chosen compilers builds for it, or no chosen channel is there"
            by_reason.setdefault(reason, []).append(name)
        for reason, names in by_reason.items():
            yield left_out(
                f"{manifest.name} was not checked on {', '.join(names)}: {reason}", manifest.name
            )
