"""Defines the settings of the platforms whose traces a scope captures."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field

from leakbench.errors import InputError
from leakbench.leakage import LeakageSettings
from leakbench.settings import SimulationSettings
from leakbench.tomlfile import Name

MAX_BOARD_SAMPLES = 2_000_000


class BoardSettings(SimulationSettings):
    """Holds the capture settings of docs/boards.md. `noise` applies to a virtual scope."""

    group = "boards"

    scope: Literal["usb", "virtual"] = "usb"
    scope_model: Literal["nano", "lite", "pro", "husky", "husky-plus"] | None = None
    serial_number: str | None = None
    oscilloscope: Name | None = None  # a plug-in, which takes the samples in the scope's place
    oscilloscope_options: dict[str, str | int | float | bool] = Field(default={})
    flash: bool = True
    bitstream: str | None = None
    gain: Annotated[float, Field(ge=-15, le=65)] | None = None
    # In Hz. Every chip runs without wait states up to this limit.
    clock: Annotated[float, Field(ge=1e6, le=20e6)] | None = None
    samples_per_cycle: Annotated[int, Field(ge=1, le=64)] | None = None
    offset: Annotated[int, Field(ge=0, le=10**9)] = 0
    samples: Annotated[int, Field(ge=8, le=MAX_BOARD_SAMPLES)] | None = None
    settle: Annotated[int, Field(ge=0, le=10**7)] = 1000  # in cycles, before each trigger
    batch: bool = True
    segments: bool = True
    stream: bool = True
    hours: Annotated[float, Field(gt=0, le=10**5)] | None = None
    control_every: Annotated[int, Field(ge=0, le=10**9)] = 2000
    control_traces: Annotated[int, Field(ge=128, le=10_000)] = 128

    @property
    def is_virtual(self) -> bool:
        return self.scope == "virtual"

    def shared_by(self, jobs: int) -> Self:
        return self.model_copy(update={"hours": self.hours and self.hours / jobs})

    def resolved_paths(self, directory: Path) -> dict[str, str]:
        paths = super().resolved_paths(directory)
        if not self.bitstream:
            return paths
        if not (path := directory / self.bitstream).is_file():
            raise InputError(f"`bitstream`: {path} is no file")
        return paths | {"bitstream": str(path.resolve())}


class MicrocontrollerSettings(BoardSettings, LeakageSettings):
    """Adds `leakage`, which is the model of the core on a virtual board."""
