"""Defines the parameters of Saber, ML-KEM and ML-DSA, which need no generated table."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from leakbench.settings import Value
from leakbench.targets.tables.family import Family, rounds_for
from leakbench.tomlfile import BadKeyError


class Saber(Family):
    presets: ClassVar[dict[str, dict[str, Value]]] = {
        "lightsaber": {"rank": 2, "eta": 5},
        "saber": {"rank": 3, "eta": 4},
        "firesaber": {"rank": 4, "eta": 3},
    }

    rank: Annotated[int, Field(ge=1)] = 1
    eta: Annotated[int, Field(ge=1)] = 4

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.rank * self.eta > 12:
            raise BadKeyError(
                "rank", "times `eta` it must be at most 12, for the sum to fit the prime"
            )
        return self

    def sizes(self) -> dict[str, Value]:
        return {"coefficients": 256 * self.rank, "minus_eta": -self.eta}


class MlKemCbd(Family):
    eta: Literal[2, 3] = 2

    def sizes(self) -> dict[str, Value]:
        return {"tape_size": 64 * self.eta}


class MlKemCompress(Family):
    bits: Annotated[int, Field(ge=1, le=11)] = 4


class MlDsaDecompose(Family):
    presets: ClassVar[dict[str, dict[str, Value]]] = {
        "ml-dsa-44": {"gamma2": 95232},
        "ml-dsa-65": {"gamma2": 261888},
        "ml-dsa-87": {"gamma2": 261888},
    }

    gamma2: Literal[95232, 261888] = 95232


class MlDsaEta(Family):
    presets: ClassVar[dict[str, dict[str, Value]]] = {
        "ml-dsa-44": {"eta": 2},
        "ml-dsa-65": {"eta": 4},
        "ml-dsa-87": {"eta": 2},
    }

    eta: Literal[2, 4] = 2

    def sizes(self) -> dict[str, Value]:
        halves = rounds_for(256, {2: 15, 4: 9}[self.eta] / 16)
        return {"tape_size": (halves + 1) // 2}
