"""Reads the setting `leakage`: the weights with which a simulated trace sums a core's elements.

A file of format 1 has whole weights. One of format 2, which `calibrate` writes, has fractions and a
noise, and it also weighs the channels `control` and `address`.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import Field, PrivateAttr, model_validator

from leakbench.elements import Element
from leakbench.errors import InputError
from leakbench.settings import Noise, SimulationSettings
from leakbench.tomlfile import BadKeyError, Name, Table, parse, read_toml, suggest

DEFAULT_LEAKAGE = "positional"  # the model of simulator/native/model.hpp, which has no weights
MEASURED_CHIP = "stm32f303"
LEAKAGE_NAMES = DEFAULT_LEAKAGE, "elements", MEASURED_CHIP
MOST_WEIGHT = 8
CODES_PER_BIT = 4  # of `power`, as in simulator/native/model.hpp
_CHIPS = Path(__file__).parent / "chips"

Kind = Literal["value", "transition"]


class Term(NamedTuple):
    """Names what one weight multiplies: the values in an element, or its transitions."""

    kind: Kind
    element: Element


class Mix(NamedTuple):
    """Holds the codes that one unit of each channel adds to `power`."""

    control: int = CODES_PER_BIT
    address: int = CODES_PER_BIT
    data: int = CODES_PER_BIT


# These two terms are the channels `control` and `address`.
FETCH, ADDRESS = Term("transition", "program-counter"), Term("transition", "address-bus")
# The terms that `calibrate` fits. Those of the program counter follow from the instructions alone.
FITTED = [
    Term(kind, element)
    for kind in get_args(Kind)
    for element in get_args(Element)
    if element != "program-counter" and (kind, element) != ("value", "alu-inputs")
]
TERMS = [*FITTED, Term("value", "program-counter"), FETCH]

_Weights = dict[str, Annotated[float, Field(ge=0, le=MOST_WEIGHT)]]


class Origin(Table):
    """Holds the table `[fit]`, which says how `calibrate` made a file. It changes no trace."""

    target: str
    platform: str
    binary: str
    recording: str
    simulated: bool
    leakbench: str
    traces: int
    cycles: int
    samples_per_cycle: float
    inverted: bool
    r2: float
    r2_of_instructions: float
    data_r2: float
    data_r2_of_shuffled: float
    data_r2_of_default: float
    t: float
    unexercised: list[Element] = Field(default=[])
    credit: Name | None = None


class Leakage(Table):
    """Holds the weights, by element, of a value's Hamming weight and of a transition's distance."""

    format: Annotated[int, Field(ge=1, le=2)] = 1
    noise: Noise | None = None
    value: _Weights = Field(default={})
    transition: _Weights = Field(default={})
    fit: Origin | None = None

    @model_validator(mode="after")
    def _check_elements(self) -> Self:
        for kind, weights in (("value", self.value), ("transition", self.transition)):
            for name in weights:
                if name not in get_args(Element):
                    hint = suggest(name, get_args(Element))
                    raise BadKeyError(kind, f"`{name}` is no element: {hint}")
                if (kind, name) not in TERMS or (self.format == 1 and (kind, name) == FETCH):
                    raise BadKeyError(
                        kind, f"`{name}` has no {kind}: remove it, or move it to the other table"
                    )
                if self.format == 1 and weights[name] % 1:
                    raise BadKeyError(
                        kind, f"`{name}` is no valid integer: a fraction needs `format = 2`"
                    )
        if self.format == 1 and self.noise is not None:
            raise BadKeyError("noise", "it needs `format = 2`")
        if not any(map(self.in_data, TERMS)):
            raise BadKeyError("transition", "give an element a weight, such as register = 1")
        return self

    def steps(self, term: Term) -> int:
        """Return a weight as it is simulated: in bits, or in format 2 in codes of `power`.

        The weights are rounded, and never their sum. That would not be linear, and so would show
        two independent shares as a leak of the first order.
        """
        weight: float = getattr(self, term.kind).get(term.element, 0)
        return round(weight * (1 if self.format == 1 else CODES_PER_BIT))

    def in_data(self, term: Term) -> int:
        """Return the factor of a term in the channel `data`."""
        return 0 if self.format > 1 and term in (FETCH, ADDRESS) else self.steps(term)

    @property
    def mix(self) -> Mix:
        return Mix() if self.format == 1 else Mix(self.steps(FETCH), self.steps(ADDRESS), 1)

    @property
    def identity(self) -> dict[str, Any]:
        """Return what decides its traces, beside the noise."""
        return self.model_dump(include={"format", *get_args(Kind)})

    @property
    def assumptions(self) -> list[str]:
        """Return a sentence on the elements whose transitions reach no trace, if there are any."""
        always = (FETCH, ADDRESS) if self.format == 1 else ()
        transitions = (term for term in TERMS if term.kind == "transition" and term not in always)
        if not (names := ", ".join(term.element for term in transitions if not self.steps(term))):
            return []
        return [
            f"The leakage model gives no weight to transitions in these elements: {names}. A chip "
            "may leak there, and the check probing tests them all."
        ]


def leakage_of(setting: str) -> Leakage | None:
    """Return the weights that a name or a file gives, or None for the default model."""
    if setting == DEFAULT_LEAKAGE:
        return None
    if setting == "elements":
        values = dict.fromkeys(("result-bus", "read-bus", "write-bus"), 1.0)
        of_data = (t for t in TERMS if t.kind == "transition" and t not in (FETCH, ADDRESS))
        return Leakage(value=values, transition={term.element: 1 for term in of_data})
    path = _CHIPS / f"{setting}.toml" if setting in LEAKAGE_NAMES else Path(setting)
    return parse(Leakage, read_toml(path), setting)


class LeakageSettings(SimulationSettings):
    """Holds the settings of a simulated core's traces. A model's own noise replaces the default."""

    leakage: str = DEFAULT_LEAKAGE

    _weights: Leakage | None = PrivateAttr(None)

    @classmethod
    def taken_from(cls, table: Table) -> Self:
        """Read the weights too once their path is resolved, so that they travel with the rest."""
        taken = super().taken_from(table)
        path = Path(taken.leakage)
        if taken.leakage in LEAKAGE_NAMES or (path.is_absolute() and path.is_file()):
            taken._weights = leakage_of(taken.leakage)
        noise = taken._weights.noise if taken._weights else None
        if noise is None or "noise" in table.model_fields_set:
            return taken
        return taken.model_copy(update={"noise": noise})

    @property
    def weights(self) -> Leakage | None:
        """Return the weights of the elements, or None for the default model."""
        return self._weights

    @property
    def leakage_identity(self) -> dict[str, Any]:
        """Return what the identity of a store of these traces must say of their model."""
        return {"leakage": self._weights.identity} if self._weights else {}

    def resolved_paths(self, directory: Path) -> dict[str, str]:
        if self.leakage in LEAKAGE_NAMES:
            return {}
        if not (path := directory / self.leakage).is_file():
            hint = suggest(self.leakage, LEAKAGE_NAMES)
            raise InputError(
                f"`leakage`: {self.leakage} is neither a file nor a built-in model: {hint}"
            )
        return {"leakage": str(path.resolve())}
