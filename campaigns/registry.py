"""The checks that a campaign can name. Each describes itself, as ctcheck/check.py sets out."""

from collections.abc import Collection, Iterable
from typing import Any

from leakbench.campaigns.probing.check import Probing
from leakbench.campaigns.studies.bivariate import BivariateStudy
from leakbench.campaigns.studies.chi2 import Chi2Study
from leakbench.campaigns.studies.cpa import CpaStudy
from leakbench.campaigns.studies.grouped import GroupedStudy
from leakbench.campaigns.studies.information import InformationStudy
from leakbench.campaigns.studies.isochrony import Isochrony
from leakbench.campaigns.studies.snr import SnrStudy
from leakbench.campaigns.studies.template import TemplateStudy
from leakbench.campaigns.tvla.check import Tvla
from leakbench.ctcheck.check import Check
from leakbench.ctcheck.ctgrind import Ctgrind
from leakbench.ctcheck.cycles import SimulatedDudect
from leakbench.ctcheck.dudect import Dudect
from leakbench.ctcheck.taint import Taint
from leakbench.metrics import METRICS_OF_CHECK
from leakbench.settings import Settings
from leakbench.targets.platforms import PLATFORMS
from leakbench.targets.toolchain.build import Platform

CHECKS: list[Check[Any]] = []


def register_check(check: Check[Any]) -> None:
    """Let campaigns, expectations and baselines name a check."""
    if any((known.name, known.needs) == (check.name, check.needs) for known in CHECKS):
        raise ValueError(f"there is a check named {check.name} already")
    CHECKS.append(check)
    METRICS_OF_CHECK[check.name] = check.metrics_type


def checks_named(names: Iterable[str] | None) -> list[Check[Any]]:
    """Return the checks with these names, in their order, or else those that run by default."""
    if names is None:
        return [check for check in CHECKS if check.by_default]
    return [check for name in names for check in CHECKS if check.name == name]


def settings_types() -> list[type[Settings]]:
    """Return the types of the settings of all checks and platforms."""
    owners: list[Check[Any] | Platform] = [*CHECKS, *PLATFORMS.values()]
    return [*dict.fromkeys(owner.settings_type for owner in owners)]


def keys_outside(groups: Collection[str | None]) -> set[str]:
    """Return the settings that belong to none of these groups, and to no owner without one."""
    types = settings_types()
    used = (each for each in types if each.group in (None, *groups))
    every = {key for each in types for key in each.model_fields}
    return every.difference(*(each.model_fields for each in used))


for _check in (
    Ctgrind(),
    Taint(),
    Dudect(),
    SimulatedDudect(),
    Tvla(),
    Probing(),
    Isochrony(),
    GroupedStudy(),
    Chi2Study(),
    BivariateStudy(),
    SnrStudy(),
    InformationStudy(),
    CpaStudy(),
    TemplateStudy(),
):
    register_check(_check)
