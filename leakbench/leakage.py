"""Reads the setting `leakage`: the weights with which a simulated trace sums a core's elements."""

from pathlib import Path
from typing import Annotated, Self, get_args

from pydantic import Field, model_validator

from leakbench.elements import Element
from leakbench.errors import InputError
from leakbench.tomlfile import BadKeyError, Table, parse, read_toml, suggest

DEFAULT_LEAKAGE = "positional"  # the model of simulator/native/model.hpp, which has no weights

_Weights = dict[str, Annotated[int, Field(ge=0, le=8)]]


class Leakage(Table):
    """Holds the weights, by element, of a value's Hamming weight and of a transition's distance."""

    format: Annotated[int, Field(ge=1, le=1)] = 1
    value: _Weights = Field(default={})
    transition: _Weights = Field(default={})

    @model_validator(mode="after")
    def _check_elements(self) -> Self:
        for key, weights in (("value", self.value), ("transition", self.transition)):
            for name in weights.keys() - {*get_args(Element)}:
                raise BadKeyError(
                    key, f"`{name}` is no element: {suggest(name, get_args(Element))}"
                )
        for key, weights, name in (
            ("value", self.value, "alu-inputs"),
            ("transition", self.transition, "program-counter"),
        ):
            if name in weights:
                raise BadKeyError(
                    key, f"`{name}` has no {key}: remove it, or move it to the other table"
                )
        if not any([*self.value.values(), *self.transition.values()]):
            raise BadKeyError("transition", "give an element a weight, such as register = 1")
        return self


# The channels `control` and `address` already have the two elements that are left out.
_OF_DATA = [name for name in get_args(Element) if name not in ("program-counter", "address-bus")]
LEAKAGE_NAMES = DEFAULT_LEAKAGE, "elements"


def leakage_of(setting: str) -> Leakage | None:
    """Return the weights that a name or a file gives, or None for the default model."""
    if setting == DEFAULT_LEAKAGE:
        return None
    if setting == "elements":
        values = dict.fromkeys(("result-bus", "read-bus", "write-bus"), 1)
        return Leakage(value=values, transition=dict.fromkeys(_OF_DATA, 1))
    return parse(Leakage, read_toml(Path(setting)), setting)


def leakage_file(setting: str, directory: Path) -> Path:
    """Return the absolute path of a file of weights, or refuse one that is missing."""
    if not (path := directory / setting).is_file():
        hint = suggest(setting, LEAKAGE_NAMES)
        raise InputError(f"`leakage`: {setting} is neither a file nor a built-in model: {hint}")
    return path.resolve()
