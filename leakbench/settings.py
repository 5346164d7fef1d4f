"""Defines the base classes of settings, and the types that several settings share.

Each check and each platform defines its own subclass of `Settings`. A campaign file has the keys
of all of them side by side, and a job is given only its own.
"""

import math
from collections.abc import Callable, Iterable
from copy import copy
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, cast, get_args

from pydantic import BeforeValidator, Field, create_model

from leakbench.metrics import METRICS_OF_CHECK
from leakbench.results import Channel
from leakbench.tomlfile import Choices, Name, Table, one_of

Order = Annotated[int, Field(ge=1, le=3)]
# Classes of instructions that count as fixed-time unless the setting `assume` names them.
Assumed = Literal["variable-multiply", "variable-float", "variable-shift"]
Seed = Annotated[int, Field(ge=0, lt=2**64)]


def _parameter_value(value: Any) -> int | float | str:
    if type(value) in (int, str) or (type(value) is float and math.isfinite(value)):
        return cast(int | float | str, value)
    raise ValueError("give a number or a string")


# The value of a target's parameter.
Value = Annotated[int | float | str, BeforeValidator(_parameter_value)]

# A check's progress callback, called from any thread with (done, total).
ProgressCallback = Callable[[int, int], None]


class About(Table):
    """Holds a campaign's `[report]` table, which says who measured what for whom."""

    client: Name | None = None
    device: Name | None = None
    probe: Name | None = None
    operator: Name | None = None
    notes: Annotated[str, Field(max_length=100_000)] | None = None


T = TypeVar("T", bound=Table)
MOST_NOISE = 64
Noise = Annotated[float, Field(ge=0, le=MOST_NOISE)]  # a standard deviation, in bits
Channels = Annotated[Choices[Channel], Field(default=[*get_args(Channel)])]
CheckName = Annotated[str, one_of(METRICS_OF_CHECK)]


class Settings(Table):
    """Holds the settings of one check or platform, which docs/campaigns.md describes."""

    # The keys of a group, such as "boards", count only in a run that uses a member of the group.
    group: ClassVar[str | None] = None

    @classmethod
    def taken_from(cls, table: Table) -> Self:
        """Return these settings from a validated table that has their keys among others."""
        return cls(**{key: getattr(table, key) for key in cls.model_fields})

    def resolved_paths(self, directory: Path) -> dict[str, str]:
        """Return the settings that name files, with absolute paths, or refuse a missing file."""
        return {}


class SeededSettings(Settings):
    seed: Seed = 0


class StatisticalSettings(SeededSettings):
    alpha: Annotated[float, Field(ge=1e-30, le=0.5)] = 1e-5


class SamplingSettings(StatisticalSettings):
    traces: Annotated[int, Field(ge=1, le=10**9)] = 2000


class PlatformSettings(Settings):
    @property
    def is_virtual(self) -> bool:
        """Return whether a simulation stands in for the platform's instruments."""
        return False

    def shared_by(self, jobs: int) -> Self:
        """Return the settings for one of `jobs` jobs, with any budget divided among them."""
        return self


class SimulationSettings(PlatformSettings):
    noise: Noise = 4.0


def with_keys_of(table: type[T], owners: Iterable[type[Settings]]) -> type[T]:
    """Return a subclass of `table` that also has the keys of each settings class in `owners`.

    Several classes may have the same key, if they agree on its type and its default.
    """
    known = dict(table.model_fields)
    for owner in owners:
        for key, declared in owner.model_fields.items():
            first = known.setdefault(key, declared)
            if (first.annotation, first.default) != (declared.annotation, declared.default):
                raise TypeError(f"{owner.__name__} gives `{key}` another type or default")
    added: dict[str, Any] = {
        key: (declared.annotation, copy(declared))
        for key, declared in known.items()
        if key not in table.model_fields
    }
    return create_model(table.__name__, __base__=table, **added)
