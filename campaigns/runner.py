"""Run a campaign's jobs, and keep results.json current as they end."""

import fcntl
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from leakbench.campaigns.campaign import Campaign
from leakbench.campaigns.caveats import with_caveats
from leakbench.campaigns.checks import Run as CheckRun
from leakbench.campaigns.cluster.compiling import compile_on
from leakbench.campaigns.cluster.connection import Cluster, connected
from leakbench.campaigns.cluster.slices import SpreadCapture
from leakbench.campaigns.cluster.whole import check_on
from leakbench.campaigns.commands import command_of
from leakbench.campaigns.job import Job
from leakbench.campaigns.keeping import Work, shelves
from leakbench.campaigns.other_level import warning_of
from leakbench.campaigns.provenance import provenance_of
from leakbench.campaigns.sensitivity import with_sensitivity
from leakbench.campaigns.store import check_store
from leakbench.campaigns.sweep import same_code
from leakbench.errors import (
    ClusterError,
    InputError,
    LeakbenchError,
    MissingToolError,
    in_one_line,
    raise_if_disk_full,
)
from leakbench.reports import write_all
from leakbench.reports.html import template
from leakbench.reports.own_files import refuse_others_files, remove_reports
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
    Verdict,
    load_run,
)
from leakbench.settings import Settings
from leakbench.targets.boards import Board
from leakbench.targets.build import Build, Builder
from leakbench.targets.cost import cost_of
from leakbench.targets.excerpts import excerpts_of

# Told, from any thread, the name of a step, how much of it is done, and how much there is.
Progress = Callable[[str, int, int], None]
Built = Build | LeakbenchError

_SHORT = 10_000  # traces. Of several tvla checks with no more, each is better off on one worker.
_MOST_SENT = 256  # checks at once
_NOTHING_VARIES = 'No argument differs between the classes: give one vary = "by-class".'


def run_campaign(
    campaign: Campaign,
    out: str | Path,
    jobs: int | None = None,
    progress: Progress | None = None,
    scheduler: str | None = None,
) -> Run:
    """Run a campaign on `jobs` cores (default: all), and write its results and report to `out`.

    If `out` holds an interrupted run of the same campaign, its verdicts on unchanged builds stand.
    With the address of a Dask `scheduler`, its workers do what need not be done here.
    """
    cores, directory = cores_for(jobs), Path(out)
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the directory {out}: {error.strerror}") from None
    runner = _Runner(campaign, directory, cores, progress or (lambda step, done, total: None))
    with _sole_writer(directory), connected(scheduler) as cluster:
        refuse_others_files(directory)
        try:
            runner.run(cluster)
        finally:
            if runner.saved:
                write_all(runner.saved, directory)
    assert runner.saved
    return runner.saved


@contextmanager
def _sole_writer(directory: Path) -> Iterator[None]:
    """The lock is on the folder, and ends with the process."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"another run is writing to {directory}: wait for it, or choose another --out"
            ) from None
        yield
    finally:
        os.close(descriptor)


def cores_for(jobs: int | None) -> int:
    if jobs is not None:
        if not 1 <= jobs <= 1024:
            raise InputError(f"jobs is {jobs}: give 1 to 1024")
        return jobs
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def _pool(workers: int, cluster: Cluster | None = None) -> Iterator[ThreadPoolExecutor]:
    """A pool that, when interrupted, drops the work that has not begun."""
    pool = ThreadPoolExecutor(workers)
    try:
        yield pool
    except BaseException:
        if cluster:
            cluster.close()  # or the threads would wait for it to finish
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _build(builder: Builder, job: Job) -> tuple[Built, Cost | None]:
    try:
        built = builder.build(job.manifest, job.platform, job.compiler, job.opt)
    except ClusterError:
        raise
    except Exception as error:
        return _as_failure(error), None
    if job.platform.simulated and job.platform.core and not job.advisory:
        with suppress(LeakbenchError):  # a call that fails has no cost, and its checks say why
            seed = job.settings.seed
            key = "cost", job.build_key[:2], seed, built.code_hash
            cost = builder.once(key, lambda: cost_of(replace(built), seed))
            return built, cost.model_copy(update={"compiler": job.compiler.name, "opt": job.opt})
    return built, None


def _as_failure(error: Exception) -> LeakbenchError:
    """Even a fault of leakbench's own costs one job alone. A full disk ends the run."""
    raise_if_disk_full(error)
    if isinstance(error, LeakbenchError):
        return error
    return LeakbenchError(str(error) if isinstance(error, OSError) else in_one_line(error))


def _against_baseline(job: Job, results: list[Result]) -> list[Result]:
    return [job.baseline.apply(result) for result in results] if job.baseline else results


def _undecided(job: Job, verdict: Verdict, reason: str) -> list[Outcome]:
    slots = job.check.slots(job.settings)
    return [Outcome(**slot._asdict(), verdict=verdict, reason=reason) for slot in slots]


class _Runner:
    def __init__(self, campaign: Campaign, directory: Path, cores: int, progress: Progress) -> None:
        self._campaign, self._directory = campaign, directory
        self._jobs = [*campaign.jobs, *campaign.advisory]
        self._repeats: dict[Job, Job] = {}  # each takes the verdicts of a job with the same code
        self._cores, self._progress = cores, progress
        self._provenance = provenance_of(campaign)
        self._builds: dict[object, Built] = {}
        self._costs: list[Cost] = []
        self._results: dict[Job, list[Result]] = {}
        self._excerpts: dict[Job, list[Excerpt]] = {}
        self.saved: Run | None = None

    def run(self, cluster: Cluster | None) -> None:
        self._build_all(cluster)
        self._repeats = same_code(self._jobs, self._builds)
        self._check_stores()
        self._resume()
        if cluster:
            self._spread(cluster)
            cluster.close()  # its heartbeats would disturb dudect
        waiting = self._waiting()
        together = [job for job in waiting if not job.check.alone]
        each = max(1, self._cores // max(len(together), 1))
        with _pool(self._cores) as pool:
            shared = {pool.submit(self._check, job, each): job for job in together}
            for future in as_completed(shared):
                self._results[shared[future]] = future.result()
                self._save()
        for job in waiting:
            if job not in self._results:
                self._results[job] = self._check(job, self._cores)
                self._save()
        if not waiting:
            self._save()

    def _waiting(self) -> list[Job]:
        return [job for job in self._jobs if job not in self._results and job not in self._repeats]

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

    def _spread(self, cluster: Cluster) -> None:
        """Run what the cluster can. A check that a worker declines is left waiting."""
        jobs = [job for job in self._waiting() if not job.check.stays(job.settings)]
        captures = [job for job in jobs if job.check.name == "tvla"]
        short = [job for job in captures if job.settings.traces <= _SHORT]
        sliced = [job for job in captures if job not in short or len(short) == 1]
        with _pool(min(2 * cluster.threads + 1, _MOST_SENT), cluster) as pool:
            whole = (job for job in jobs if job not in sliced)
            sent = {pool.submit(self._check_whole, job, cluster): job for job in whole}
            for future in as_completed(sent):
                if results := future.result():
                    self._results[sent[future]] = results
                    self._save()
        for job in (job for job in captures if job not in self._results):
            self._results[job] = self._check_in_slices(job, cluster)
            self._save()

    def _check_whole(self, job: Job, cluster: Cluster) -> list[Result]:
        return self._check(job, 1, lambda build, settings, work: check_on(cluster, job, build))

    def _check_in_slices(self, job: Job, cluster: Cluster) -> list[Result]:
        def run(build: Build, settings: Settings, work: Work) -> list[Outcome]:
            capture = partial(SpreadCapture, cluster, build, settings)
            return job.check.run(build, settings, replace(work, capture=capture))

        return self._check(job, self._cores, run)

    def _build_all(self, cluster: Cluster | None) -> None:
        needed: dict[object, Job] = {}
        for job in self._jobs:
            needed.setdefault(job.build_key, job)
        self._progress("build", 0, len(needed))
        builder = Builder(partial(compile_on, cluster) if cluster else None)
        # Each build also preprocesses and links, which is done here.
        more = min(cluster.threads, 3 * self._cores) if cluster else 0
        with _pool(self._cores + more, cluster) as pool:
            made = pool.map(partial(_build, builder), needed.values())
            pool.submit(template)
            for key, (built, cost) in zip(needed, made, strict=True):
                self._builds[key] = built
                self._costs += [cost] if cost else []
                self._progress("build", len(self._builds), len(needed))
        reported = (self._builds[key] for key, job in needed.items() if not job.advisory)
        records = [built.record for built in reported if isinstance(built, Build)]
        self._provenance = self._provenance.model_copy(update={"builds": records})

    def _check_stores(self) -> None:
        """Refuse to begin, while the earlier results are whole, if a store is of another set-up."""
        for job in self._jobs:
            built = self._builds[job.build_key]
            if job.check.stores(job.settings) and isinstance(built, Build):
                for shelf in shelves(built, job.settings, self._directory):
                    check_store(shelf.path, shelf.identity)

    def _resume(self) -> None:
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
            built, slots = self._builds[job.build_key], job.check.slots(job.settings)
            unchanged = isinstance(built, Build) and built.record in earlier.provenance.builds
            if unchanged and all(slot in stored[job.cell] for slot in slots):
                self._results[job] = _against_baseline(
                    job, [stored[job.cell][slot] for slot in slots]
                )
                kept = (e for e in earlier.excerpts if e.build_key == job.build_key)
                self._excerpts[job] = list(kept)
                self._progress(f"{job}, kept from the interrupted run", 1, 1)

    def _check(self, job: Job, cores: int, run: CheckRun | None = None) -> list[Result]:
        """`run` stands in for the check's own. If it has no outcomes, there are no results."""
        built = self._builds[job.build_key]

        def advance(done: int, total: int) -> None:
            self._progress(str(job), done, total + 1)  # the last unit is the verdict

        def publish(outcomes: list[Outcome]) -> None:
            self._save({job: self._results_of(job, outcomes)})

        advance(0, 0)
        try:
            if isinstance(built, LeakbenchError):
                raise built
            if job.check.compares and not job.manifest.varied:
                outcomes = _undecided(job, "inconclusive", _NOTHING_VARIES)
            else:
                own, work = replace(built), Work(cores, advance, self._directory, publish)
                outcomes = (run or job.check.run)(own, job.settings, work)
                if not outcomes:
                    return []
                exact = job.platform.simulated and job.manifest.only_secrets_vary
                outcomes = [with_sensitivity(each, job.check.name, exact) for each in outcomes]
                if job.check.compares:
                    outcomes = [with_caveats(o, job.check.name, own.manifest) for o in outcomes]
                self._excerpts[job] = excerpts_of(own, outcomes)
        except ClusterError:
            raise
        except Exception as error:
            verdict: Verdict = "skipped" if isinstance(error, MissingToolError) else "error"
            outcomes = _undecided(job, verdict, str(_as_failure(error)))
        advance(1, 0)
        return _against_baseline(job, self._results_of(job, outcomes))

    def _results_of(
        self, job: Job, outcomes: list[Outcome], same: str | None = None
    ) -> list[Result]:
        virtual = isinstance(job.platform, Board) and job.settings.scope == "virtual"
        gates = job.selection.expect == "manifest"
        return [
            Result(
                **dict(job.cell),
                **dict(outcome),
                family=job.manifest.family,
                variant=job.manifest.variant,
                simulated=job.platform.simulated or virtual,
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
        return [*filter(None, found), *self._campaign.warnings]

    def _save(self, under_way: dict[Job, list[Result]] | None = None) -> None:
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
            from leakbench.campaigns.claims import judge_claims

            run = run.model_copy(update={"claims": judge_claims(run)})
        if not self.saved:
            remove_reports(self._directory)
        run.save(self._directory)
        self.saved = run


def _set_up(provenance: Provenance) -> object:
    return provenance.machine, provenance.versions, provenance.settings
