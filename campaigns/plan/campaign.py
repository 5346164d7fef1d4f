"""Reads a campaign, and plans which checks to run on which builds of which targets."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import GenericAlias
from typing import Any

from pydantic import create_model

from leakbench.campaigns.plan import sweep
from leakbench.campaigns.plan.baseline import Baseline, load_baseline
from leakbench.campaigns.plan.job import Job, Selection, selection_type
from leakbench.campaigns.plan.left_out import (
    PlannedRun,
    cells_left_out,
    left_out,
    notes_on,
    platforms_of,
    refuse_inapplicable_checks,
)
from leakbench.campaigns.plan.other_level import advisory_jobs
from leakbench.campaigns.registry import checks_named, settings_types
from leakbench.ctcheck.check import Check
from leakbench.errors import InputError
from leakbench.results import RunWarning
from leakbench.settings import About, PlatformSettings, Settings, Value, with_keys_of
from leakbench.targets.manifests.catalogue import expand, load_target, refuse_unknown
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.platforms import PLATFORMS
from leakbench.targets.toolchain.build import Platform
from leakbench.tomlfile import Name, parse, read_toml, suggest

_BUILT_IN = Path(__file__).resolve().parents[1] / "builtin"


class _CampaignFile(Selection):
    """Holds the top level of a campaign file, whose settings are the defaults of its runs."""

    name: Name | None = None
    report: About = About()
    claims: bool = False


def _file_type(run: type[Selection]) -> type[_CampaignFile]:
    """Return the model of a campaign file, whose top level and `runs` both have a run's keys."""
    runs: Any = GenericAlias(list, run), []
    return create_model("File", __base__=with_keys_of(_CampaignFile, settings_types()), runs=runs)


@dataclass(frozen=True)
class Campaign:
    """Holds the planned jobs of a campaign. `notes` says what was asked for and applies nowhere."""

    name: str
    seed: int
    selections: list[Selection]
    jobs: list[Job]
    notes: list[str]
    source: str | Path | None = None  # the name of a built-in campaign, or a campaign's file
    report: About = field(default_factory=About)
    claims: bool = False
    advisory: list[Job] = field(default_factory=list)  # beside `jobs`; they give only warnings
    warnings: list[RunWarning] = field(default_factory=list)  # those that are known beforehand


def load_campaign(
    campaign: str | Path,
    seed: int | None = None,
    parameters: Mapping[str, Value] | None = None,
    baseline: str | Path | None = None,
    scope: str | None = None,
    require_proof: bool = False,
) -> Campaign:
    """Return a built-in campaign, or the one in a file. The other arguments replace its own."""
    built_in = {path.stem: path for path in _BUILT_IN.glob("*.toml")}
    path = built_in.get(campaign) if isinstance(campaign, str) else None
    path = path or Path(campaign)
    if not path.suffix and not path.is_file():
        raise InputError(
            f"{campaign} is neither a file nor a built-in campaign: {suggest(path.name, built_in)}"
        )
    data = read_toml(path)
    if data.keys() & {"function", "simpleserial"}:
        raise InputError(f"{path} is a manifest, not a campaign: use `leakbench check {path}`")
    run_type = selection_type()
    file = parse(_file_type(run_type), data, str(path))
    override: dict[str, object] = {} if seed is None else {"seed": seed}
    if scope:
        override["scope"] = scope
    if require_proof:
        override["require_proof"] = True
    if baseline:
        override["baseline"] = str(Path(baseline).resolve())
    defaults = file.model_dump(exclude={"name", "runs", "report", "claims"}, exclude_unset=True)
    runs = [run.model_dump(exclude_unset=True) for run in file.setting("runs")] or [{}]
    # A run's parameters add to those at the top.
    runs = [
        run | {"parameters": file.parameters | run.get("parameters", {}) | {**(parameters or {})}}
        for run in runs
    ]
    selections = [parse(run_type, defaults | run | override, "the command line") for run in runs]
    try:
        planned = _plan(
            file.name or path.stem, selections, path.parent, [*file.parameters, *(parameters or ())]
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    source = path.stem if path.parent == _BUILT_IN else path
    return replace(planned, source=source, report=file.report, claims=file.claims)


def make_campaign(targets: Sequence[str | Path], **settings: Any) -> Campaign:
    """Return a campaign of one run. `settings` are the keys of a campaign file."""
    return campaign_from(targets, settings, "settings")


def campaign_from(
    targets: Sequence[str | Path],
    settings: Mapping[str, Any],
    source: str,
    directory: Path = Path(),
) -> Campaign:
    """Return a campaign of one run. Errors name `source`, and paths start at `directory`."""
    names = [str(t) for t in ([targets] if isinstance(targets, str | Path) else targets)]
    settings = {key: str(v) if isinstance(v, Path) else v for key, v in settings.items()}
    return _plan(
        "check", [parse(selection_type(), {**settings, "targets": names}, source)], directory
    )


def _with_paths(selection: Selection, directory: Path) -> Selection:
    """Return the selection with absolute paths, or refuse a file that is missing."""
    checks = [*checks_named(None), *checks_named(selection.checks or ())]
    owners: list[Check[Any] | Platform] = [*checks, *PLATFORMS.values()]
    paths = (
        {"baseline": str((directory / selection.baseline).resolve())} if selection.baseline else {}
    )
    for settings_type in dict.fromkeys(owner.settings_type for owner in owners):
        paths |= settings_type.taken_from(selection).resolved_paths(directory)
    return selection.model_copy(update=paths)


def _plan(
    name: str, selections: list[Selection], directory: Path, shared: Sequence[str] = ()
) -> Campaign:
    """Plan the jobs of all runs. Each `shared` parameter must belong to a target of some run."""
    selections = [_with_paths(selection, directory) for selection in selections]
    baselines: dict[str | None, Baseline] = {
        s.baseline: load_baseline(Path(s.baseline)) for s in selections if s.baseline
    }
    runs: list[PlannedRun] = []
    unusable: dict[str, None] = {}
    for selection in selections:
        if not selection.targets:
            raise InputError('`targets` is missing: add, say, targets = ["ntt-sams2"]')
        loaded = (
            load_target(target, directory, selection.parameters)
            for target in expand(selection.targets, directory)
        )
        manifests = list({manifest.path: manifest for manifest in loaded}.values())
        refuse_unknown([name for name in selection.parameters if name not in shared], manifests)
        found = _jobs(selection, manifests, baselines.get(selection.baseline), unusable)
        runs.append((selection, manifests, _sharing_budgets(list(found))))
    refuse_inapplicable_checks(runs)
    refuse_unknown(shared, [manifest for _, manifests, _ in runs for manifest in manifests])
    jobs = [job for _, _, own in runs for job in own]
    _refuse_clashes(jobs)
    _refuse_idle_gate(selections, jobs)
    notes = [note for run in runs for note in notes_on(*run)]
    warnings = [
        *map(left_out, [*notes, *unusable]),
        *(warning for run in runs for warning in cells_left_out(*run)),
        *(warning for baseline in baselines.values() for warning in baseline.warnings),
    ]
    seed, advisory = selections[0].seed, advisory_jobs(jobs)
    distinct = list({warning.text: warning for warning in warnings}.values())
    return Campaign(name, seed, selections, jobs, notes, advisory=advisory, warnings=distinct)


def _jobs(
    selection: Selection,
    manifests: list[Manifest],
    baseline: Baseline | None,
    unusable: dict[str, None],
) -> Iterator[Job]:
    """Yield a run's jobs. It adds to `unusable` why a sweep cannot use a compiler that it found."""
    compilers, levels = sweep.compilers_of(selection), sweep.levels_of(selection)
    for manifest in manifests:
        named = (PLATFORMS[name] for name in platforms_of(selection, manifest))
        for platform in (each for each in named if each.runs(manifest)):
            own = platform.settings_type.taken_from(selection)
            for compiler, opt in platform.toolchains(manifest, compilers, levels):
                checks = _applicable_checks(selection, manifest, platform, own)
                if checks and selection.sweep and (why := platform.why_unusable(compiler, opt)):
                    unusable[why] = None
                    continue
                for check, settings in checks:
                    yield Job(
                        manifest, platform, compiler, opt, check, settings, own, baseline, selection
                    )


def _applicable_checks(
    selection: Selection, manifest: Manifest, platform: Platform, own: PlatformSettings
) -> list[tuple[Check[Any], Settings]]:
    """Return the chosen checks that have something to test on a platform, with their settings."""
    adapted = (
        (check, check.adapted(check.settings_type.taken_from(selection), manifest, platform, own))
        for check in checks_named(selection.checks)
        if check.applies_to(platform)
    )
    return [(check, settings) for check, settings in adapted if check.slots(settings)]


def _sharing_budgets(jobs: list[Job]) -> list[Job]:
    """Divide a run's budgets, such as its hours, among the jobs that have them."""
    settings = [job.platform_settings for job in jobs]
    sharing = Counter(own.group for own in settings)
    return [
        replace(job, platform_settings=own.shared_by(sharing[own.group]))
        for job, own in zip(jobs, settings, strict=True)
    ]


def _refuse_idle_gate(selections: list[Selection], jobs: list[Job]) -> None:
    """Refuse to require a proof if no job could give one, since that would pass unproved."""
    required = any(selection.setting("require_proof") for selection in selections)
    if required and not any(getattr(job.settings, "require_proof", False) for job in jobs):
        raise InputError(
            "a proof is required, and only taint gives one: add that check, and an emulated "
            "core such as cortex-m4"
        )


def _refuse_clashes(jobs: list[Job]) -> None:
    """Refuse jobs whose results would have the same target, build, check, channel and order."""
    paths: dict[str, Path] = {}
    seen = set()
    for job in jobs:
        name, path = job.manifest.name, job.manifest.path
        if paths.setdefault(name, path) != path:
            raise InputError(f"{paths[name]} and {path} both have the `name` {name}: change one")
        for slot in job.slots:
            if (job.cell, slot) in seen:
                raise InputError(f"`runs` asks twice for {job}: remove one, or use two campaigns")
            seen.add((job.cell, slot))
