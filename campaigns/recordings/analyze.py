"""The tvla check and the studies, on traces that were recorded earlier."""

import os
import platform
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from leakbench.analysis.grouping import Mask
from leakbench.analysis.outliers import screen
from leakbench.campaigns.cluster.connection import connected
from leakbench.campaigns.commands import as_argument, options
from leakbench.campaigns.provenance import machine
from leakbench.campaigns.recordings.classes import classes_of
from leakbench.campaigns.recordings.design import Design, design_among, design_of
from leakbench.campaigns.recordings.formats import open_recordings
from leakbench.campaigns.recordings.recording import Recording
from leakbench.campaigns.recordings.shifting import aligned
from leakbench.campaigns.recordings.sums import MOST_SUMS, Adder, add_blocks, lengths_of, sums_of
from leakbench.campaigns.recordings.table import digest_of
from leakbench.campaigns.recordings.verdict import Judge
from leakbench.campaigns.runner import cores_for
from leakbench.campaigns.screening import Screening
from leakbench.campaigns.sensitivity import with_sensitivity
from leakbench.campaigns.studies import method_of
from leakbench.errors import InputError
from leakbench.reports import write_all
from leakbench.reports.own_files import refuse_others_files, remove_reports
from leakbench.results import MEASURES, Expected, Metrics, Outcome, Provenance, Result, Run, Study
from leakbench.settings import Settings, Span, StudySettings
from leakbench.subjects import CHANNELS, span_of
from leakbench.tomlfile import Choices, parse, suggest

Progress = Callable[[str, int, int], None]


class _Options(Settings):
    checks: Choices[Literal["tvla", Study]]
    align: Span | None = None
    shift: Annotated[int, Field(ge=0)] | None = None


_MORE = {"align", "shift", "stop_early", *StudySettings.model_fields} - {"noises"}
_LOWER_GAIN = "record with a lower gain, or choose other samples with --samples FIRST:END"


def analyze_traces(
    path: str | Path,
    out: str | Path,
    *,
    labels: str | Path | None = None,
    field: str | None = None,
    array: str | None = None,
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

    With the address of a Dask `scheduler`, its workers sum a store for tvla.
    `more` are `align`, `shift`, `stop_early` and the settings of the studies.
    """
    if unknown := more.keys() - _MORE:
        raise InputError(f"analyze has no setting `{min(unknown)}`: {suggest(min(unknown), _MORE)}")
    given = {"checks": checks, "orders": orders, "alpha": alpha, "seed": seed}
    settings = parse(_Options, given | {k: v for k, v in more.items() if v is not None}, "analyze")
    source, directory, started = Path(path), Path(out), datetime.now(UTC)
    if scheduler is not None and source.is_file():
        raise InputError(
            f"{path} is not a trace store, so workers cannot each read a part of it: "
            "leave out --scheduler"
        )
    with open_recordings(source, array) as recordings, connected(scheduler) as cluster:
        window = _window(recordings[0], samples, max(settings.orders))
        file = None if labels is None else Path(labels)
        analysis = _Analysis(recordings, window, (file, field), interleaved, settings, progress)
        if {"tvla", "chi2", "bivariate"} & {*settings.checks}:
            assert analysis.design
        add: Adder = partial(add_blocks, cores_for(jobs))
        if cluster:
            from leakbench.campaigns.cluster.stores import SpreadStore

            span = span_of(settings.align) if settings.align else None
            add = SpreadStore(cluster, source, span, settings.shift).add
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make the directory {out}: {error.strerror}") from None
        refuse_others_files(directory)
        results = [*analysis.results(add)]
    chosen = {"labels": labels, "field": field, "array": recordings[0].array or array}
    named = {key: _text(value) for key, value in chosen.items() if value is not None}
    changed = settings.model_dump(exclude_defaults=True)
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
    """A file's name need not be UTF-8, and results.json must be."""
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
    def design(self) -> Design:
        classes = classes_of(self.recordings[0], *self.labels)
        self._given["classes"] = _text(classes.source)
        self._given["labels_sha256"] = digest_of([classes.labels])
        return design_of(classes.labels, self.settings.seed, self.interleaved)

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
            screening = self._screening(recording)
            for check in settings.checks:
                step, total = f"{name}: {check} {recording.channel}", recording.samples.rows + 1
                taken = partial(self._advance, step, total)
                taken(0)
                judge = (
                    partial(self._tvla, recording, add, taken)
                    if check == "tvla"
                    else partial(self._study, check, recording, taken)
                )
                outcomes = screening.judged(judge) if screening else judge(None, 1)
                taken(total)  # the last unit is the verdict
                for outcome in (each for each in outcomes if (check, each.slot) not in made):
                    made.add((check, outcome.slot))
                    metrics = self._given | {"traces_sha256": digest} | outcome.metrics
                    yield Result(
                        **build,
                        **dict(outcome) | {"metrics": metrics},
                        check=check,
                        simulated=recording.simulated,
                        expected=Expected(verdict="any") if check in MEASURES else Expected(),
                    )
        if not made:
            raise InputError(f"{name} has nothing of what `observe` names")

    def _advance(self, step: str, total: int, done: int) -> None:
        if self.progress:
            self.progress(step, done, total)

    def _screening(self, recording: Recording) -> Screening | None:
        """Screen the power samples that every trace has. No other channel is measured."""
        lengths, first = lengths_of(recording), self.window.start
        end = self.window.stop if lengths is None else min(self.window.stop, int(lengths.min()))
        if recording.channel != "power" or end <= first:
            return None
        blocks = partial(recording.blocks, range(first, end))
        found = screen(blocks, recording.samples.rows, recording.limits)
        return Screening(found, _LOWER_GAIN, recording.numbers, first)

    def _design_among(self, kept: Mask | None) -> Design:
        if kept is None:
            return self.design
        return design_among(self.design.labels, kept, self.settings.seed, self.interleaved)

    def _tvla(
        self,
        recording: Recording,
        add: Adder,
        taken: Callable[[int], None],
        kept: Mask | None,
        share: float,
    ) -> list[Outcome]:
        design = self._design_among(kept)
        settings = self.settings.model_copy(update={"alpha": share * self.settings.alpha})
        # Whether drift explains a difference can be told only from all traces.
        if settings.stop_early and design.order in ("runs", "sorted"):
            raise InputError("--stop-early needs classes in random order, and these are not")
        sums = sums_of(recording, design, self.window, settings, add, taken)
        judge = Judge(recording, design, sums, self.window, self.settings.alpha)
        outcomes = (judge.outcome(order, {}) for order in settings.orders)
        return [with_sensitivity(sums.growth.drawn_on(each), "tvla", False) for each in outcomes]

    def _study(
        self,
        study: Study,
        recording: Recording,
        taken: Callable[[int], None],
        kept: Mask | None,
        share: float,
    ) -> list[Outcome]:
        from leakbench.campaigns.studies.recorded import LABELS, Recorded

        timed = study == "information" or (study == "grouped" and recording.cycles is not None)
        named = self.settings.observe or [*["cycles"] * timed, recording.channel]
        observed = [name for name in named if name == recording.channel or name not in CHANNELS]
        if not observed:
            return []
        own = {
            "observe": observed,
            "channels": [recording.channel],
            "by": self.settings.by or [LABELS],
            "alpha": share * self.settings.alpha,
        }
        design = partial(self._design_among, kept)
        evidence = Recorded(
            recording, self.window, design, self.labels, self.interleaved, taken, kept
        )
        return method_of(study).run(evidence, self.settings.model_copy(update=own))
