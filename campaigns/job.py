"""A run of a campaign as its file gives it, and the jobs that it is planned into."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from leakbench.campaigns.baseline import Baseline
from leakbench.campaigns.checks import NAMES, Check
from leakbench.results import Cell, Level
from leakbench.settings import Settings, Value
from leakbench.targets.boards import BOARDS
from leakbench.targets.compilers import BUNDLED, Compiler
from leakbench.targets.hardware.verilator import CW305, RTL
from leakbench.targets.manifest import Manifest
from leakbench.targets.platforms import PLATFORMS, Platform
from leakbench.tomlfile import Choices, suggest

ALL_PLATFORMS: dict[str, Platform] = {**PLATFORMS, **BOARDS, RTL.name: RTL, CW305.name: CW305}


def _known_check(name: str) -> str:
    if name not in NAMES:
        raise ValueError(f"this version has no such thing: {suggest(name, NAMES)}")
    return name


def _spellings(name: str, known: Iterable[str]) -> list[str]:
    def plain(text: str) -> str:
        return "".join(filter(str.isalnum, text.lower())).removeprefix("cortex")

    return [each for each in known if plain(each) == plain(name)]


def _known_platform(name: str) -> str:
    """A near name is another core, with other timing, so only another spelling is suggested."""
    if name in ALL_PLATFORMS:
        return name
    if same := _spellings(name, ALL_PLATFORMS):
        raise ValueError(f"this version has no such thing: did you mean `{same[0]}`?")
    raise ValueError(
        f"this version has no such platform: use one of {', '.join(ALL_PLATFORMS)}. The verdict "
        "on one core does not hold for another"
    )


class Selection(Settings):
    """A `[[runs]]` table: what to test, and the settings to test it with."""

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


@dataclass(frozen=True, eq=False)
class Job:
    """One check of one build. An `advisory` one gives warnings, and no results."""

    manifest: Manifest
    platform: Platform
    compiler: Compiler
    opt: str
    check: Check
    settings: Settings
    baseline: Baseline | None
    selection: Selection
    advisory: bool = False

    @property
    def build_key(self) -> tuple[str, str, str, str]:
        return self.manifest.name, self.platform.name, self.compiler.name, self.opt

    @property
    def cell(self) -> Cell:
        target, platform, compiler, opt = self.build_key
        check = self.check.name
        return Cell(target=target, platform=platform, compiler=compiler, opt=opt, check=check)

    def __str__(self) -> str:
        return "{} {} ({}, {}, {})".format(self.check.name, *self.build_key)
