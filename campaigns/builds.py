"""Makes all the builds of a campaign, and measures the cost of those on emulated cores."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from leakbench.campaigns.cluster.compiling import compile_on
from leakbench.campaigns.cluster.connection import Cluster
from leakbench.campaigns.execution import Progress, as_failure, thread_pool
from leakbench.campaigns.plan.job import Job
from leakbench.errors import ClusterError, EndlessError, LeakbenchError
from leakbench.reports.html import template
from leakbench.results import BuildRecord, Cost
from leakbench.simulator.cost import cost_of
from leakbench.targets.toolchain.build import Build, Builder, Capability


@dataclass
class Builds:
    """Holds each build of a run, or the error that prevented it, by the jobs' `build_key`."""

    made: dict[object, Build | LeakbenchError] = field(default_factory=dict)
    costs: list[Cost] = field(default_factory=list)
    records: list[BuildRecord] = field(default_factory=list)  # of those that give results

    def of(self, job: Job) -> Build | None:
        built = self.made[job.build_key]
        return built if isinstance(built, Build) else None


def build_all(
    jobs: Sequence[Job], cores: int, cluster: Cluster | None, progress: Progress
) -> Builds:
    needed: dict[object, Job] = {}
    for job in jobs:
        needed.setdefault(job.build_key, job)
    progress("build", 0, len(needed))
    builds, builder = Builds(), Builder(partial(compile_on, cluster) if cluster else None)
    # Each build also preprocesses and links, which is done here.
    more = min(cluster.threads, 3 * cores) if cluster else 0
    with thread_pool(cores + more, cluster) as pool:
        made = pool.map(partial(_build, builder), needed.values())
        pool.submit(template)  # the report's, which is slow to load
        for key, (built, cost) in zip(needed, made, strict=True):
            builds.made[key] = built
            builds.costs += [cost] if cost else []
            progress("build", len(builds.made), len(needed))
    for job in (job for job in needed.values() if job.advisory):
        # The extra build only gives warnings, so it is not left to hang for as long again.
        default = builds.made.get((*job.build_key[:3], job.selection.opts[0]))
        if isinstance(default, Build) and default.hangs and (extra := builds.of(job)):
            builds.made[job.build_key] = replace(extra, hangs=True)
    reported = (builds.of(job) for job in needed.values() if not job.advisory)
    builds.records = [build.record for build in reported if build]
    return builds


def _build(builder: Builder, job: Job) -> tuple[Build | LeakbenchError, Cost | None]:
    try:
        built = builder.build(job.manifest, job.platform, job.compiler, job.opt)
    except ClusterError:
        raise
    except Exception as error:
        return as_failure(error), None
    if Capability.EMULATION in job.platform.offers and not job.advisory:
        seed = job.selection.seed
        key = "cost", job.build_key[:2], seed, built.code_hash
        try:
            cost = builder.once(key, lambda: cost_of(replace(built), seed))
        except LeakbenchError as error:  # a call that fails has no cost, and its checks say why
            return replace(built, hangs=isinstance(error, EndlessError)), None
        return built, cost.model_copy(update={"compiler": job.compiler.name, "opt": job.opt})
    return built, None
