"""Defines a campaign's `[[runs]]` table, and the jobs that are planned from it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from leakbench.campaigns.plan.baseline import Baseline
from leakbench.campaigns.registry import CHECKS, checks_named, settings_types
from leakbench.ctcheck.check import Check
from leakbench.results import Cell, Level, Slot
from leakbench.settings import PlatformSettings, SeededSettings, Settings, Value, with_keys_of
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.platforms import PLATFORMS
from leakbench.targets.toolchain.build import Platform
from leakbench.targets.toolchain.compilers import BUNDLED, Compiler
from leakbench.tomlfile import Choices, suggest


def _known_check(name: str) -> str:
    if name not in (known := dict.fromkeys(check.name for check in CHECKS)):
        raise ValueError(f"this version has no such thing: {suggest(name, known)}")
    return name


def _spellings(name: str, known: Iterable[str]) -> list[str]:
    """Return the known platforms that differ from `name` only in case, punctuation or "cortex"."""

    def plain(text: str) -> str:
        return "".join(filter(str.isalnum, text.lower())).removeprefix("cortex")

    return [each for each in known if plain(each) == plain(name)]


def _known_platform(name: str) -> str:
    """Return a platform's name, or raise ValueError if there is no such platform.

    A similar name is another core, with other timing, so only another spelling is suggested.
    """
    if name in PLATFORMS:
        return name
    if same := _spellings(name, PLATFORMS):
        raise ValueError(f"this version has no such thing: did you mean `{same[0]}`?")
    raise ValueError(
        f"this version has no such platform: use one of {', '.join(PLATFORMS)}. The verdict "
        "on one core does not hold for another"
    )


class Selection(SeededSettings):
    """Holds a `[[runs]]` table: which targets, checks, platforms, compilers and levels to test.

    `selection_type` adds the settings of the checks and platforms.
    """

    targets: Choices[str] | None = None
    checks: Choices[Annotated[str, AfterValidator(_known_check)]] | None = None
    platforms: Choices[Annotated[str, AfterValidator(_known_platform)]] = Field(
        default=["host", "cortex-m4"]
    )
    compilers: Choices[str] = Field(default=[BUNDLED])
    opts: Choices[Level] = Field(default=["O2"])
    sweep: bool = False
    parameters: dict[str, Value] = Field(default={})
    baseline: str | None = None
    expect: Literal["manifest", "any"] = "manifest"

    @property
    def names_levels(self) -> bool:
        return "opts" in self.model_fields_set

    @property
    def names_platforms(self) -> bool:
        return "platforms" in self.model_fields_set

    @property
    def sweeps_compilers(self) -> bool:
        return self.sweep and "compilers" not in self.model_fields_set

    def setting(self, key: str) -> Any:
        """Return the value of a key that a check or a platform owns."""
        return getattr(self, key)

    @property
    def groups(self) -> set[str | None]:
        """Return the groups of settings that the run's checks and platforms use."""
        checks = {check.settings_type.group for check in checks_named(self.checks)}
        return checks | {PLATFORMS[name].settings_type.group for name in self.platforms}


def selection_type() -> type[Selection]:
    """Return a subclass of Selection that also has the settings of every check and platform."""
    return with_keys_of(Selection, settings_types())


@dataclass(frozen=True, eq=False)
class Job:
    """Describes one check of one build. An `advisory` job gives warnings, and no results."""

    manifest: Manifest
    platform: Platform
    compiler: Compiler
    opt: str
    check: Check[Any]
    settings: Settings  # of the type that the check names
    platform_settings: PlatformSettings
    baseline: Baseline | None
    selection: Selection
    advisory: bool = False

    @property
    def build_key(self) -> tuple[str, str, str, str]:
        return self.manifest.name, self.platform.name, self.compiler.name, self.opt

    @property
    def cell(self) -> Cell:
        """Return the target, platform, compiler, level and check that identify its results."""
        target, platform, compiler, opt = self.build_key
        check = self.check.name
        return Cell(target=target, platform=platform, compiler=compiler, opt=opt, check=check)

    @property
    def slots(self) -> list[Slot]:
        """Return the channel, order and subject of each result that the job will give."""
        return self.check.slots(self.settings)

    @property
    def keeps_traces(self) -> bool:
        return self.check.keeps_traces(self.settings, self.platform)

    def __str__(self) -> str:
        return "{} {} ({}, {}, {})".format(self.check.name, *self.build_key)
