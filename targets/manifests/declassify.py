"""Defines a manifest's `[[declassify]]` table: a value that is public once a function has run."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from leakbench.targets.manifests.arguments import MAX_ARGUMENT_BYTES
from leakbench.tomlfile import BadKeyError, Name, Table

MAX_DECLASSIFY = 64
_MAX_RANGES = 16


def _ranges(value: Any) -> Any:
    """Turn a number of bytes, or one pair, into a list of pairs."""
    if type(value) is int:
        value = [0, value]
    pairs = [value] if isinstance(value, list) and value and type(value[0]) is int else value
    if not isinstance(pairs, list) or not all(
        isinstance(pair, list)
        and [*map(type, pair)] == [int, int]
        and 0 <= pair[0] < pair[1] <= MAX_ARGUMENT_BYTES
        for pair in pairs
    ):
        raise ValueError(
            "give a number of bytes, or pairs of a first byte and the one after the last, such as "
            "[[0, 32], [64, 96]]"
        )
    return pairs


class Declassify(Table):
    """Names a function whose result, or the bytes behind one of whose arguments, are public."""

    function: Name = Field(description='the function, such as function = "check_norm"')
    reason: Annotated[str, Field(min_length=1, description='why, as reason = "…"')]
    returns: bool = False
    arg: Any = None  # a parameter's name, or its position from 0
    bytes: (
        Annotated[
            list[list[int]], BeforeValidator(_ranges), Field(min_length=1, max_length=_MAX_RANGES)
        ]
        | None
    ) = None
    at: Literal["return", "call"] = "return"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.arg is None:
            if self.bytes:
                raise BadKeyError("arg", "`bytes` are those of an argument: name it")
            if not self.returns:
                raise BadKeyError(
                    "returns", "say what is public: returns = true, or `arg` and `bytes`"
                )
        elif not (isinstance(self.arg, str) or (type(self.arg) is int and 0 <= self.arg < 16)):
            raise BadKeyError("arg", "give a parameter's name, or its position from 0 to 15")
        elif not self.bytes:
            raise BadKeyError("bytes", "say how many of the argument's bytes are public")
        if self.at == "call" and self.returns:
            raise BadKeyError("at", "a result exists only at the return: remove either key")
        return self
