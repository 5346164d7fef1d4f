"""Defines the settings of probing, which docs/probing.md explains."""

from typing import Annotated, get_args

from pydantic import BeforeValidator, Field

from leakbench.elements import Switch
from leakbench.settings import Order, SamplingSettings
from leakbench.tomlfile import Choices, Many, suggest


def _known(name: object) -> object:
    if name not in get_args(Switch):
        raise ValueError(f"there is no such element: {suggest(str(name), get_args(Switch))}")
    return name


class ProbingSettings(SamplingSettings):
    orders: Choices[Order] = Field(default=[1])
    elements_off: Many[Annotated[Switch, BeforeValidator(_known)]] = Field(default=[])
    pair_window: Annotated[int, Field(ge=1, le=1000)] = 16
