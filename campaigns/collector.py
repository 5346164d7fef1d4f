"""Collects the results of a run's jobs, and keeps results.json current as they end."""

from collections import defaultdict
from pathlib import Path

from leakbench.campaigns.builds import Builds
from leakbench.campaigns.commands import command_of
from leakbench.campaigns.execution import Progress
from leakbench.campaigns.papers.claims import judge_claims
from leakbench.campaigns.plan.campaign import Campaign
from leakbench.campaigns.plan.job import Job
from leakbench.campaigns.plan.other_level import warning_of
from leakbench.campaigns.plan.sweep import same_code
from leakbench.campaigns.provenance import provenance_of
from leakbench.errors import InputError
from leakbench.reports.own_files import remove_reports
from leakbench.results import (
    Cell,
    Cost,
    Excerpt,
    Expected,
    Outcome,
    Provenance,
    Result,
    Run,
    RunWarning,
    Stale,
    load_run,
)


class Collector:
    """Holds the results so far. A job whose code repeats another's takes that one's verdicts."""

    def __init__(self, campaign: Campaign, directory: Path, progress: Progress) -> None:
        self._campaign, self._directory, self._progress = campaign, directory, progress
        self._jobs = [*campaign.jobs, *campaign.advisory]
        self._provenance = provenance_of(campaign)
        self._repeats: dict[Job, Job] = {}
        self._costs: list[Cost] = []
        self._results: dict[Job, list[Result]] = {}
        self._excerpts: dict[Job, list[Excerpt]] = {}
        self.saved: Run | None = None

    @property
    def waiting(self) -> list[Job]:
        """The jobs that must still run."""
        return [job for job in self._jobs if job not in self._results and job not in self._repeats]

    def begin(self, builds: Builds) -> None:
        """Note the builds, and take up the verdicts of an interrupted run on unchanged ones."""
        self._costs, self._repeats = builds.costs, same_code(self._jobs, builds.made)
        self._provenance = self._provenance.model_copy(update={"builds": builds.records})
        try:
            earlier = load_run(self._directory)
        except InputError:
            return
        if earlier.provenance.complete or _set_up(earlier.provenance) != _set_up(self._provenance):
            return
        stored: dict[Cell, dict[object, Result]] = defaultdict(dict)
        for result in earlier.results:
            if result.decided:
                cell = Cell(**result.model_dump(include=set(Cell.model_fields)))
                stored[cell][result.slot] = result
        for job in self._jobs:
            build = builds.of(job)
            unchanged = build and build.record in earlier.provenance.builds
            if unchanged and all(slot in stored[job.cell] for slot in job.slots):
                kept = [stored[job.cell][slot] for slot in job.slots]
                self._results[job] = _against_baseline(job, kept)
                self._excerpts[job] = [e for e in earlier.excerpts if e.build_key == job.build_key]
                self._progress(f"{job}, kept from the interrupted run", 1, 1)

    def add(self, job: Job, outcomes: list[Outcome], excerpts: list[Excerpt]) -> None:
        """Take the outcomes of a job that has ended."""
        self._results[job] = _against_baseline(job, self._results_of(job, outcomes))
        self._excerpts[job] = excerpts
        self.save()

    def publish(self, job: Job, outcomes: list[Outcome]) -> None:
        """Save outcomes of a job that is under way."""
        self.save({job: self._results_of(job, outcomes)})

    def save(self, under_way: dict[Job, list[Result]] | None = None) -> None:
        self._share_results()
        jobs = self._campaign.jobs
        known = self._results | (under_way or {})
        complete = len(self._results) == len(self._jobs)
        ended = (self._excerpts.get(job, []) for job in jobs if job in self._results)
        excerpts = {(e.build_key, e.address): e for each in ended for e in each}
        run = Run(
            excerpts=[*excerpts.values()],
            provenance=self._provenance.model_copy(update={"complete": complete}),
            costs=self._costs,
            stale=self._stale() if complete else [],
            warnings=self._warnings(),
            results=[result for job in jobs for result in known.get(job, [])],
        )
        if complete and self._campaign.claims:
            run = run.model_copy(update={"claims": judge_claims(run)})
        if not self.saved:
            remove_reports(self._directory)
        run.save(self._directory)
        self.saved = run

    def _share_results(self) -> None:
        """Give each job that repeats another's code the verdicts of that one, once it has them."""
        for job, first in self._repeats.items():
            if job not in self._results and first in self._results:
                outcomes = [
                    Outcome(**{name: getattr(result, name) for name in Outcome.model_fields})
                    for result in self._results[first]
                ]
                same = f"{first.compiler.name} {first.opt}"
                self._results[job] = _against_baseline(job, self._results_of(job, outcomes, same))
                build = {"compiler": job.compiler.name, "opt": job.opt}
                self._excerpts[job] = [
                    Excerpt(**(excerpt.model_dump() | build))
                    for excerpt in self._excerpts.get(first, [])
                ]
                self._progress(f"{job}, the same code as {same}", 1, 1)

    def _results_of(
        self, job: Job, outcomes: list[Outcome], same: str | None = None
    ) -> list[Result]:
        gates = job.selection.expect == "manifest"
        return [
            Result(
                **dict(job.cell),
                **dict(outcome),
                family=job.manifest.family,
                variant=job.manifest.variant,
                control=job.manifest.is_control,
                simulated=job.platform.simulated or job.platform_settings.is_virtual,
                expected=job.manifest.expected(job.cell, outcome.channel, outcome.order)
                if gates
                else Expected(verdict="any"),
                command=command_of(self._campaign, job, outcome),
                same_code_as=same,
            )
            for outcome in outcomes
        ]

    def _stale(self) -> list[Stale]:
        jobs = self._campaign.jobs
        baselines = {id(job.baseline): job.baseline for job in jobs if job.baseline}
        return [
            entry
            for baseline in baselines.values()
            for entry in baseline.stale(
                r for job in jobs if job.baseline is baseline for r in self._results[job]
            )
        ]

    def _warnings(self) -> list[RunWarning]:
        own = {job.cell: self._results.get(job) for job in self._campaign.jobs}
        found = (
            warning_of(self._results[job][0], twin[0])
            for job in self._campaign.advisory
            if job in self._results
            if (twin := own[job.cell.model_copy(update={"opt": job.selection.opts[0]})])
        )
        unmatched = (
            RunWarning(kind="declassify", text=f"{result.target}: {line}", target=result.target)
            for job in self._campaign.jobs
            for result in self._results.get(job, ())
            for line in result.metrics.get("unmatched_declassify", "").splitlines()
        )
        notes = (
            RunWarning(kind="build", text=f"{build.target}: {note}", target=build.target)
            for build in self._provenance.builds
            for note in build.notes
        )
        distinct = {warning.text: warning for warning in (*unmatched, *notes)}
        return [*filter(None, found), *distinct.values(), *self._campaign.warnings]


def _against_baseline(job: Job, results: list[Result]) -> list[Result]:
    return [job.baseline.apply(result) for result in results] if job.baseline else results


def _set_up(provenance: Provenance) -> object:
    return provenance.machine, provenance.versions, provenance.settings
