"""What a run records about the software and the machine."""

import platform
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from leakbench.campaigns.campaign import Campaign
from leakbench.campaigns.job import Selection
from leakbench.campaigns.studies import MODULES
from leakbench.ctcheck.ctgrind import valgrind_version
from leakbench.results import Provenance
from leakbench.settings import BoardSettings, StudySettings
from leakbench.targets.boards import BOARDS, Board
from leakbench.targets.hardware.verilator import CW305

_PACKAGES = ("leakbench", "ziglang", "unicorn", "capstone", "numpy", "scipy")


def machine() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return ", ".join([*models[:1], platform.machine(), platform.system()])


def _unused(selection: Selection) -> set[str]:
    boards = () if {*BOARDS, CW305.name} & {*selection.platforms} else BoardSettings.model_fields
    studies = () if MODULES.keys() & (selection.checks or ()) else StudySettings.model_fields
    return {*boards, *studies}


def provenance_of(campaign: Campaign) -> Provenance:
    """Return the provenance of a run that starts now, without its builds."""
    versions = {name: version(name) for name in _PACKAGES} | {"python": platform.python_version()}
    if any(job.check.name == "ctgrind" for job in campaign.jobs):
        versions["valgrind"] = valgrind_version() or "not found"
    if any(isinstance(job.platform, Board) or job.platform is CW305 for job in campaign.jobs):
        with suppress(PackageNotFoundError):
            versions["chipwhisperer"] = version("chipwhisperer")
    return Provenance(
        campaign=campaign.name,
        seed=campaign.seed,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        complete=False,
        machine=machine(),
        versions=versions,
        report=campaign.report.model_dump(exclude_none=True),
        settings=[s.model_dump(exclude=_unused(s)) for s in campaign.selections],
    )
