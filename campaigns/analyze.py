"""Runs the tvla check and the studies on traces that were recorded earlier."""

import os
import platform
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from leakbench.analysis.grouping import Mask
from leakbench.campaigns.cluster.connection import connected
from leakbench.campaigns.cluster.stores import DistributedStore
from leakbench.campaigns.commands import in_option_order, options
from leakbench.campaigns.execution import Progress
from leakbench.campaigns.machine import cores_for, machine
from leakbench.campaigns.registry import CHECKS
from leakbench.campaigns.studies.recorded import LABELS, RecordedCalls
from leakbench.campaigns.studies.settings import GroupingSettings
from leakbench.campaigns.studies.study import StudyCheck
from leakbench.campaigns.tvla.check import Tvla
from leakbench.campaigns.tvla.evaluation import Evaluation, TvlaSettings
from leakbench.campaigns.tvla.outliers import judged_with_and_without
from leakbench.capture.recordings.alignment import aligned
from leakbench.capture.recordings.blocks import MOST_SUMS, Adder, add_blocks
from leakbench.capture.recordings.formats import format_of, open_recordings
from leakbench.capture.recordings.labels import classes_of
from leakbench.capture.recordings.layout import ClassLayout, layout_among, layout_of
from leakbench.capture.recordings.recording import Recording
from leakbench.capture.recordings.source import RecordedSource
from leakbench.capture.recordings.table import digest_of
from leakbench.capture.source import Monitor
from leakbench.ctcheck.check import counter_of
from leakbench.errors import InputError
from leakbench.metrics import Metrics
from leakbench.reports import write_all
from leakbench.reports.own_files import refuse_others_files, remove_reports
from leakbench.repository import as_argument, repository_of
from leakbench.results import MEASURES, Expected, Outcome, Provenance, Result, Run
from leakbench.settings import SeededSettings, with_keys_of
from leakbench.subjects import CHANNELS, Span, span_of
from leakbench.tomlfile import Choices, one_of, parse, suggest

_CHECKS = {check.name: check for check in CHECKS if isinstance(check, Tvla | StudyCheck)}
_OF_SIMULATIONS = {"traces", "channels", "store", "noises"}  # settings that a recording fixes


class _Options(SeededSettings):
    """The settings of `analyze` itself. Those of its checks are added to them."""

    checks: Choices[Annotated[str, one_of(_CHECKS)]]
    align: Span | None = None
    shift: Annotated[int, Field(ge=0)] | None = None


def analyze_traces(
    path: str | Path,
    out: str | Path,
    *,
    labels: str | Path | None = None,
    field: str | None = None,
    array: str | None = None,
    dtype: str | None = None,
    samples: tuple[int, int | None] = (0, None),
    orders: Sequence[int] = (1,),
    alpha: float = 1e-5,
    interleaved: bool = False,
    seed: int = 0,
    jobs: int | None = None,
    progress: Progress | None = None,
    checks: Sequence[str] = ("tvla",),
    scheduler: str | None = None,
    **more: Any,
) -> Run:
    """Test the traces of a file or store, and write the results and reports to `out`.

    `dtype` is the type of the samples in an ot-sca database, which does not record it.
    With the address of a Dask `scheduler`, its workers sum a store for tvla.
    `more` are `align`, `shift`, `stop_early` and the settings of the studies.
    """
    options_type = with_keys_of(_Options, [check.settings_type for check in _CHECKS.values()])
    given = {"checks": checks, "orders": orders, "alpha": alpha, "seed": seed}
    known = options_type.model_fields.keys() - given - _OF_SIMULATIONS
    if unknown := more.keys() - known:
        raise InputError(f"analyze has no setting `{min(unknown)}`: {suggest(min(unknown), known)}")
    settings = parse(
        options_type, given | {k: v for k, v in more.items() if v is not None}, "analyze"
    )
    source, directory, started = Path(path), Path(out), datetime.now(UTC)
    if scheduler is not None and format_of(source) != "stored":
        raise InputError(
            f"{path} is not a trace store, so workers cannot each read a part of it: "
            "leave out --scheduler"
        )
    with open_recordings(source, array, dtype) as recordings, connected(scheduler) as cluster:
        window = _window(recordings[0], samples, max(TvlaSettings.taken_from(settings).orders))
        file = None if labels is None else Path(labels)
        analysis = _Analysis(recordings, window, (file, field), interleaved, settings, progress)
        if any(_CHECKS[name].fixed_against_random for name in settings.checks):
            analysis.layout_among(None)  # refuses wrong labels before anything is written
        add: Adder = partial(add_blocks, cores_for(jobs))
        if cluster:
            span = span_of(settings.align) if settings.align else None
            add = DistributedStore(cluster, source, span, settings.shift).add
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make the directory {out}: {error.strerror}") from None
        refuse_others_files(directory)
        results = [*analysis.results(add)]
    chosen = {
        "labels": labels,
        "field": field,
        "array": recordings[0].array or array,
        "dtype": dtype,
    }
    named = {key: _text(value) for key, value in chosen.items() if value is not None}
    changed = in_option_order(settings.model_dump(exclude_defaults=True))
    part = (
        {"samples": f"{window.start}:{window.stop}"}
        if len(window) < recordings[0].samples.width
        else {}
    )
    flags = named | {"array": array and _text(array), "interleaved": interleaved} | part | changed
    command = [
        "leakbench",
        "analyze",
        _text(as_argument(path)),
        *options({k: v for k, v in flags.items() if v not in (None, False) or k == "shift"}),
    ]
    provenance = Provenance(
        campaign=_name(source),
        seed=seed,
        started=started.isoformat(timespec="seconds"),
        machine=machine(),
        repository=repository_of([source]),
        versions={name: version(name) for name in ("leakbench", "numpy", "scipy")}
        | {"python": platform.python_version()},
        settings=[
            {"file": _text(path), **named, "samples": [window.start, window.stop]}
            | {"interleaved": interleaved}
            | settings.model_dump(include={"orders", "alpha", *changed} - {"seed"})
        ],
    )
    run = Run(
        provenance=provenance, results=[r.model_copy(update={"command": command}) for r in results]
    )
    remove_reports(directory)
    run.save(directory)
    write_all(run, directory)
    return run


def _text(value: str | Path) -> str:
    """Return a path as text. A file's name need not be UTF-8, but results.json must be."""
    return os.fsencode(value).decode(errors="replace")


def _name(path: Path) -> str:
    return _text(path.absolute().name)


def _window(recording: Recording, samples: tuple[int, int | None], order: int) -> range:
    width = recording.samples.width
    first, end = samples[0], width if samples[1] is None else samples[1]
    if not 0 <= first < end <= width:
        raise InputError(f"samples {first}:{end} are not within the 0:{width} of {recording.path}")
    if (end - first) * order > MOST_SUMS:
        raise InputError(
            f"{recording.path}: {end - first:,} samples are past the limit of "
            f"{MOST_SUMS // order:,} at order {order}: test a part, with --samples FIRST:END"
        )
    return range(first, end)


@dataclass
class _Analysis:
    recordings: list[Recording]
    window: range
    labels: tuple[Path | None, str | None]  # a file, and a field or a column of that file
    interleaved: bool
    settings: _Options
    progress: Progress | None

    def __post_init__(self) -> None:
        self._given: Metrics = {"recording": _name(self.recordings[0].path)}

    @cached_property
    def _layout(self) -> ClassLayout:
        classes = classes_of(self.recordings[0], *self.labels)
        self._given["classes"] = _text(classes.source)
        self._given["labels_sha256"] = digest_of([classes.labels])
        return layout_of(classes.labels, self.settings.seed, self.interleaved)

    def layout_among(self, kept: Mask | None) -> ClassLayout:
        if kept is None:
            return self._layout
        return layout_among(self._layout.labels, kept, self.settings.seed, self.interleaved)

    def results(self, add: Adder) -> Iterator[Result]:
        name, settings, made = str(self._given["recording"]), self.settings, set()
        for stored in self.recordings:
            recording = (
                aligned(stored, span_of(settings.align), settings.shift)
                if settings.align
                else stored
            )
            digest = digest_of(stored.samples.blocks())
            build = {
                "target": name,
                "platform": "recording",
                "compiler": "",
                "opt": "",
                **recording.build,
            }
            source = RecordedSource(recording, self.window, self.layout_among, add)
            for check in settings.checks:
                step, total = f"{name}: {check} {recording.channel}", recording.samples.rows + 1
                taken = partial(self._advance, step, total)
                taken(0)
                outcomes = self._outcomes(_CHECKS[check], source, taken)
                taken(total)  # the last unit is the verdict
                for outcome in (each for each in outcomes if (check, each.slot) not in made):
                    made.add((check, outcome.slot))
                    outcome = outcome.with_metrics({**self._given, "traces_sha256": digest})
                    _CHECKS[check].refuse_undeclared_metrics(outcome)
                    yield Result(
                        **build,
                        **dict(outcome),
                        check=check,
                        simulated=recording.simulated,
                        expected=Expected(verdict="any") if check in MEASURES else Expected(),
                    )
        if not made:
            raise InputError(f"{name} has nothing of what `observe` names")

    def _advance(self, step: str, total: int, done: int) -> None:
        if self.progress:
            self.progress(step, done, total)

    def _outcomes(
        self, check: Tvla | StudyCheck[Any], source: RecordedSource, taken: Callable[[int], None]
    ) -> list[Outcome]:
        if isinstance(check, StudyCheck):
            return judged_with_and_without(
                source.screening(), partial(self._study, check, source, taken)
            )
        monitor = Monitor(taken=counter_of(lambda done, total: taken(done), source.planned))
        outcomes = Evaluation(source, TvlaSettings.taken_from(self.settings)).run(monitor)
        return [
            check.sensitivity(each, None).stated_in(each)
            if each.verdict == "no-leak-found"
            else each
            for each in outcomes
        ]

    def _study(
        self,
        study: StudyCheck[Any],
        source: RecordedSource,
        taken: Callable[[int], None],
        kept: Mask | None,
        share: float,
    ) -> list[Outcome]:
        settings, channel = study.settings_type.taken_from(self.settings), source.recording.channel
        named = settings.observe or study.observed_by_default(source.recording)
        observed = [name for name in named if name == channel or name not in CHANNELS]
        if not observed:
            return []
        own = {"observe": observed, "channels": [channel], "alpha": share * settings.alpha}
        if isinstance(settings, GroupingSettings) and not settings.by:
            own["by"] = [LABELS]
        fewer = source if kept is None else source.among(kept)
        evidence = RecordedCalls(fewer, self.labels, self.interleaved, taken)
        return study.study(evidence, settings.model_copy(update=own))
