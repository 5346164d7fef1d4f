"""Runs a check on a single Dask worker, without dividing its traces among several."""

import platform
from typing import Any

from leakbench.campaigns.cluster.connection import Cluster
from leakbench.campaigns.cluster.serialised_build import SerialisedBuild
from leakbench.campaigns.cluster.tasks import cancellation_check
from leakbench.ctcheck.check import Check, JobContext
from leakbench.results import Outcome
from leakbench.settings import PlatformSettings, Settings
from leakbench.targets.toolchain.build import Build


def check_on(
    cluster: Cluster, check: Check[Any], build: Build, settings: Settings, context: JobContext
) -> list[Outcome]:
    """Return a check's outcomes from a worker, or none if the worker declines.

    It declines a check that involves a host program if its system or tools are not the client's.
    """
    serialised = SerialisedBuild.of(build, with_host=build.platform.simulated)
    system = _system(check) if serialised.host or not build.platform.simulated else None
    return cluster.call(_check, check, serialised, settings, context.platform_settings, system)


def _system(check: Check[Any]) -> object:
    """Return what must match for a host program to behave on a worker as on the client."""
    return platform.system(), platform.machine(), platform.libc_ver(), check.versions()


def _check(
    check: Check[Any],
    serialised: SerialisedBuild,
    settings: Settings,
    platform_settings: PlatformSettings,
    system: object,
) -> list[Outcome]:
    if system and system != _system(check):
        return []
    return check.outcomes(
        serialised.restore(), settings, JobContext(platform_settings, advance=cancellation_check())
    )
