"""A campaign: which checks to run on which builds of which targets."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import Field

from leakbench.campaigns import sweep
from leakbench.campaigns.baseline import Baseline, load_baseline
from leakbench.campaigns.boards.models import MODELS
from leakbench.campaigns.checks import BY_DEFAULT, CHECKS
from leakbench.campaigns.job import ALL_PLATFORMS, Job, Selection
from leakbench.campaigns.left_out import (
    Planned,
    cells_left_out,
    left_out,
    notes_on,
    platforms_of,
    refuse_idle_checks,
    runs_on,
)
from leakbench.campaigns.other_level import advisory_jobs
from leakbench.errors import InputError
from leakbench.results import RunWarning
from leakbench.settings import About, Settings, Value
from leakbench.targets.boards import Board
from leakbench.targets.catalogue import expand, load_target, refuse_unknown
from leakbench.targets.compilers import PREBUILT, Compiler
from leakbench.targets.hardware.verilator import AS_WRITTEN, CW305, find_verilator
from leakbench.targets.hardware.wiring import Wiring
from leakbench.targets.manifest import Manifest
from leakbench.targets.platforms import Platform
from leakbench.tomlfile import Name, parse, read_toml, suggest

_BUILT_IN = Path(__file__).resolve().parent / "builtin"


class _File(Selection):
    """A campaign file. Its own keys are the defaults of its runs."""

    name: Name | None = None
    runs: list[Selection] = Field(default=[])
    report: About = About()
    claims: bool = False


@dataclass(frozen=True)
class Campaign:
    """Jobs that are ready to run. `notes` says what was asked for and applies nowhere."""

    name: str
    seed: int
    selections: list[Selection]
    jobs: list[Job]
    notes: list[str]
    source: str | None = None  # as `leakbench run` takes it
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
    if "function" in data:
        raise InputError(f"{path} is a manifest, not a campaign: use `leakbench check {path}`")
    file = parse(_File, data, str(path))
    override: dict[str, object] = {} if seed is None else {"seed": seed}
    if scope:
        override["scope"] = scope
    if baseline:
        override["baseline"] = str(Path(baseline).resolve())
    defaults = file.model_dump(exclude={"name", "runs", "report", "claims"}, exclude_unset=True)
    runs = [run.model_dump(exclude_unset=True) for run in file.runs] or [{}]
    # A run's parameters add to those at the top.
    runs = [
        run | {"parameters": file.parameters | run.get("parameters", {}) | {**(parameters or {})}}
        for run in runs
    ]
    selections = [parse(Selection, defaults | run | override, "the command line") for run in runs]
    try:
        planned = _plan(
            file.name or path.stem, selections, path.parent, [*file.parameters, *(parameters or ())]
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return replace(planned, source=str(campaign), report=file.report, claims=file.claims)


def make_campaign(targets: Sequence[str | Path], **settings: Any) -> Campaign:
    """Return a campaign of one run. `settings` are the keys of a campaign file."""
    return campaign_from(targets, settings, "settings")


def campaign_from(
    targets: Sequence[str | Path],
    settings: Mapping[str, Any],
    source: str,
    directory: Path = Path(),
) -> Campaign:
    """As make_campaign, with `source` to blame for a wrong setting, and paths from `directory`."""
    names = [str(t) for t in ([targets] if isinstance(targets, str | Path) else targets)]
    settings = {key: str(v) if isinstance(v, Path) else v for key, v in settings.items()}
    return _plan("check", [parse(Selection, {**settings, "targets": names}, source)], directory)


def _with_paths(selection: Selection, directory: Path) -> Selection:
    paths = {
        key: directory / name
        for key in ("baseline", "dudect_header", "bitstream")
        if (name := getattr(selection, key))
    }
    header = paths.get("dudect_header")
    if header and not (header.name == "dudect.h" and header.is_file()):
        raise InputError(f"`dudect_header`: {header} must exist, and be named dudect.h")
    if "bitstream" in paths and not paths["bitstream"].is_file():
        raise InputError(f"`bitstream`: {paths['bitstream']} is no file")
    changes = {key: str(path.resolve()) for key, path in paths.items()}
    if "cpa" in (selection.checks or ()):
        from leakbench.campaigns.studies.models import file_of

        if named := file_of(selection.model, directory):
            changes["model"] = f"{named[0]}:{named[1]}"
    return selection.model_copy(update=changes)


def _plan(
    name: str, selections: list[Selection], directory: Path, shared: Sequence[str] = ()
) -> Campaign:
    """`shared` are the parameters that are set for every run, and that one run must have."""
    selections = [_with_paths(selection, directory) for selection in selections]
    baselines: dict[str | None, Baseline] = {
        s.baseline: load_baseline(Path(s.baseline)) for s in selections if s.baseline
    }
    runs: list[Planned] = []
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
        runs.append((selection, manifests, _on_boards(list(found))))
    refuse_idle_checks(runs)
    refuse_unknown(shared, [manifest for _, manifests, _ in runs for manifest in manifests])
    jobs = [job for _, _, own in runs for job in own]
    _refuse_clashes(jobs)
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
    """A sentence is added to `unusable` for each compiler that a sweep found and cannot use."""
    settings = Settings(**selection.model_dump(include=set(Settings.model_fields)))
    checks = [c for name in selection.checks or BY_DEFAULT for c in CHECKS if c.name == name]
    compilers = sweep.compilers_of(selection)
    for manifest in manifests:
        for platform, compiler, opt in _builds(selection, manifest, compilers):
            own = _for_design(settings, manifest.rtl, platform) if manifest.rtl else settings
            applying = [c for c in checks if c.applies(platform) and c.slots(own)]
            found = applying and selection.sweep and not manifest.rtl
            if found and (why := sweep.why_unusable(compiler, platform, opt)):
                unusable[why] = None
                continue
            for check in applying:
                yield Job(manifest, platform, compiler, opt, check, own, baseline, selection)


def _for_design(settings: Settings, wiring: Wiring, platform: Platform) -> Settings:
    """Leave out the channels that it does not have."""
    if platform is CW305 and (settings.scope == "virtual" or settings.hours):
        raise InputError("cw305 has no virtual scope and no `hours`: rtl simulates the design")
    channels = [c for c in settings.channels if wiring.watches(c)]
    kept = channels if platform.simulated else [c for c in channels if c == "power"]
    return settings.model_copy(update={"channels": kept})


def _builds(
    selection: Selection, manifest: Manifest, compilers: list[Compiler]
) -> Iterator[tuple[Platform, Compiler, str]]:
    for name in platforms_of(selection, manifest):
        if not runs_on(manifest, name):
            continue
        platform = ALL_PLATFORMS[name]
        fitting = [*filter(platform.accepts, compilers)]
        if manifest.rtl:
            yield platform, find_verilator(), AS_WRITTEN
        elif manifest.is_compiled:
            yield from itertools.product([platform], fitting, sweep.levels_of(selection))
        else:  # one build will do
            yield from itertools.product([platform], fitting[:1], [PREBUILT])


def _on_boards(jobs: list[Job]) -> list[Job]:
    """Refuse what a scope that is known cannot do, and share a run's hours among its boards."""
    boards = {job: job.platform for job in jobs if isinstance(job.platform, Board)}
    for job, board in boards.items():
        if job.settings.scope_model or job.settings.scope == "virtual":
            MODELS[job.settings.scope_model or board.scope].clocks(job.settings)

    def sharing(job: Job) -> Job:
        hours = job.settings.hours and job.settings.hours / len(boards)
        return replace(job, settings=job.settings.model_copy(update={"hours": hours}))

    return [sharing(job) if job in boards else job for job in jobs]


def _refuse_clashes(jobs: list[Job]) -> None:
    """Two results with the same target, build, check, channel and order could not be told apart."""
    paths: dict[str, Path] = {}
    seen = set()
    for job in jobs:
        name, path = job.manifest.name, job.manifest.path
        if paths.setdefault(name, path) != path:
            raise InputError(f"{paths[name]} and {path} both have the `name` {name}: change one")
        for slot in job.check.slots(job.settings):
            if (job.cell, slot) in seen:
                raise InputError(f"`runs` asks twice for {job}: remove one, or use two campaigns")
            seen.add((job.cell, slot))
