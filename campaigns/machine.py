"""Describes the machine on which a run is made."""

import os
import platform
from pathlib import Path

from leakbench.errors import InputError


def machine() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return ", ".join([*models[:1], platform.machine(), platform.system()])


def cores_for(jobs: int | None) -> int:
    """Return the number of cores to use: `jobs`, or all that this process may."""
    if jobs is not None:
        if not 1 <= jobs <= 1024:
            raise InputError(f"jobs is {jobs}: give 1 to 1024")
        return jobs
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
