"""How much the checks measure, and how they report their progress."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, cast

from pydantic import AfterValidator, BeforeValidator, Field

from leakbench.results import Channel
from leakbench.subjects import Secret, check_observed, span_of
from leakbench.tomlfile import Choices, Many, Name, Table

MAX_BOARD_SAMPLES = 2_000_000

Order = Annotated[int, Field(ge=1, le=3)]
# Classes of instructions that count as fixed-time unless the setting `assume` names them.
Assumed = Literal["variable-multiply", "variable-float", "variable-shift"]
Seed = Annotated[int, Field(ge=0, lt=2**64)]


def _value(value: Any) -> int | float | str:
    if type(value) in (int, str) or (type(value) is float and math.isfinite(value)):
        return cast(int | float | str, value)
    raise ValueError("give a number or a string")


# Of a target's parameter.
Value = Annotated[int | float | str, BeforeValidator(_value)]

# Told, from any thread, how much of a check is done and how much there is.
Advance = Callable[[int, int], None]


class About(Table):
    """A campaign's `[report]` table."""

    client: Name | None = None
    device: Name | None = None
    probe: Name | None = None
    operator: Name | None = None
    notes: Annotated[str, Field(max_length=100_000)] | None = None


class BoardSettings(Table):
    """docs/boards.md gives each one's meaning."""

    scope: Literal["usb", "virtual"] = "usb"
    scope_model: Literal["nano", "lite", "pro", "husky", "husky-plus"] | None = None
    serial_number: str | None = None
    flash: bool = True
    bitstream: str | None = None
    gain: Annotated[float, Field(ge=-15, le=65)] | None = None
    # Every chip runs without wait states up to here.
    clock: Annotated[float, Field(ge=1e6, le=20e6)] | None = None
    samples_per_cycle: Annotated[int, Field(ge=1, le=64)] | None = None
    offset: Annotated[int, Field(ge=0, le=10**9)] = 0
    samples: Annotated[int, Field(ge=8, le=MAX_BOARD_SAMPLES)] | None = None
    batch: bool = True
    segments: bool = True
    stream: bool = True
    hours: Annotated[float, Field(gt=0, le=10**5)] | None = None
    control_every: Annotated[int, Field(ge=0, le=10**9)] = 2000
    control_traces: Annotated[int, Field(ge=128, le=10_000)] = 128


def _checked(check: Callable[[str], object]) -> AfterValidator:
    def keep(text: str) -> str:
        check(text)
        return text

    return AfterValidator(keep)


Span = Annotated[str, _checked(span_of)]
Noise = Annotated[float, Field(ge=0, le=64)]


class StudySettings(Table):
    """docs/studies.md gives each one's meaning."""

    by: Choices[Annotated[Name, _checked(Secret.of)]] | None = None
    observe: Choices[Annotated[Name, _checked(check_observed)]] | None = None
    windows: Annotated[list[Span], Field(min_length=2, max_length=2)] | None = None
    model: Annotated[str, Field(min_length=1, max_length=4096)] | None = None
    secret: Name | None = None
    guesses: (
        Annotated[
            list[Annotated[int, Field(gt=-(2**63), lt=2**63 - 1)]],
            Field(min_length=2, max_length=2),
        ]
        | None
    ) = None
    noises: Annotated[Choices[Noise], Field(max_length=16)] = Field(
        default=[1.0, 2.0, 4.0, 8.0, 16.0, 32.0]
    )


class Settings(BoardSettings, StudySettings):
    """The settings of the checks. docs/campaigns.md gives each one's meaning."""

    seed: Seed = 0
    alpha: Annotated[float, Field(ge=1e-30, le=0.5)] = 1e-5
    channels: Choices[Channel] = Field(default=["control", "address", "data", "power"])
    orders: Choices[Order] = Field(default=[1])
    traces: Annotated[int, Field(ge=1, le=10**9)] = 2000
    noise: Noise = 4.0
    measurements: Annotated[int, Field(ge=1, le=10**12)] = 1_000_000
    seconds: Annotated[float, Field(gt=0, le=10**6)] = 10.0
    dudect_header: str | None = None
    store: bool = False
    stop_early: bool = False
    assume: Many[Assumed] = Field(default=[])
    engine: Literal["auto", "unicorn"] = "auto"
