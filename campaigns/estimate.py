"""Finds the time and the disk that a campaign will take, without running it."""

from dataclasses import replace
from pathlib import Path

from leakbench.campaigns.machine import cores_for
from leakbench.campaigns.plan.campaign import Campaign
from leakbench.ctcheck.check import JobContext
from leakbench.errors import LeakbenchError
from leakbench.estimates import Estimate
from leakbench.targets.toolchain.build import Builder


def estimate_campaign(
    campaign: Campaign, out: str | Path, jobs: int | None = None
) -> list[Estimate]:
    """Build a campaign's targets, and reckon each check. Stores in `out` are read, not changed."""
    builder, cores, estimates = Builder(), cores_for(jobs), []
    for job in campaign.jobs:
        try:
            built = builder.build(job.manifest, job.platform, job.compiler, job.opt)
            context = JobContext(job.platform_settings, cores, Path(out))
            estimates.append(
                replace(job.check.estimate(built, job.settings, context), check=str(job))
            )
        except LeakbenchError as error:
            estimates.append(Estimate(str(job), problem=str(error)))
    return estimates
