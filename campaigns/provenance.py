"""Records the software, the machine and the settings of a run."""

import platform
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from leakbench.campaigns.machine import machine
from leakbench.campaigns.plan.campaign import Campaign
from leakbench.campaigns.registry import keys_outside
from leakbench.repository import repository_of
from leakbench.results import Provenance
from leakbench.targets.manifests.catalogue import is_built_in

_PACKAGES = ("leakbench", "ziglang", "unicorn", "capstone", "bitwuzla", "numpy", "scipy")


def provenance_of(campaign: Campaign) -> Provenance:
    """Return the provenance of a run that starts now, without its builds."""
    versions = {name: version(name) for name in _PACKAGES} | {"python": platform.python_version()}
    for check in dict.fromkeys(job.check for job in campaign.jobs):
        versions |= check.versions()
    for package in dict.fromkeys(name for job in campaign.jobs for name in job.platform.packages):
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    own_files = [job.manifest.path for job in campaign.jobs if not is_built_in(job.manifest)]
    own_files += [campaign.source] if isinstance(campaign.source, Path) else []
    return Provenance(
        campaign=campaign.name,
        seed=campaign.seed,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        complete=False,
        machine=machine(),
        repository=repository_of(own_files),
        versions=versions,
        report=campaign.report.model_dump(exclude_none=True),
        settings=[s.model_dump(exclude=keys_outside(s.groups)) for s in campaign.selections],
    )
