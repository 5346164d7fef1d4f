"""Run a whole check on one worker."""

import platform
from pathlib import Path

from leakbench.campaigns.checks import CHECKS
from leakbench.campaigns.cluster.connection import Cluster
from leakbench.campaigns.cluster.parcel import Parcel
from leakbench.campaigns.cluster.tasks import watch
from leakbench.campaigns.job import Job
from leakbench.campaigns.keeping import Work
from leakbench.ctcheck.ctgrind import valgrind_version
from leakbench.results import Outcome
from leakbench.settings import Settings
from leakbench.targets.build import Build


def check_on(cluster: Cluster, job: Job, build: Build) -> list[Outcome]:
    """Return the outcomes, or none if the worker cannot run a host program as this machine does."""
    parcel = Parcel.of(build, with_host=build.platform.simulated)
    native = parcel.host or not build.platform.simulated
    system = _system(job.check.name) if native else None
    return cluster.call(_check, job.check.name, parcel, job.settings, system)


def _system(check: str) -> object:
    valgrind = valgrind_version() if check == "ctgrind" else None
    return platform.system(), platform.machine(), platform.libc_ver(), valgrind


def _check(name: str, parcel: Parcel, settings: Settings, system: object) -> list[Outcome]:
    if system and system != _system(name):
        return []
    build = parcel.opened()
    (check,) = (each for each in CHECKS if each.name == name and each.applies(build.platform))
    return check.run(build, settings, Work(1, watch(), Path(), lambda outcomes: None))
