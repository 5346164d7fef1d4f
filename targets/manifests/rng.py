"""Defines a manifest's `[[rng]]` table: a function or a register that gives random numbers."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from leakbench.targets.manifests.build_keys import IDENTIFIER
from leakbench.tomlfile import BadKeyError, Many, Table

RANDOMBYTES, PQCLEAN_RANDOMBYTES = "randombytes", "PQCLEAN_randombytes"
RANDOMBYTES_NAMES = RANDOMBYTES, PQCLEAN_RANDOMBYTES
MAX_RNGS = 8
Role = Literal["secret", "public", "random"]
Parameter = Literal["buffer", "length", "length32", "length64", "word", "word64", "unused"]
_RESULTS = "length", "u8", "u16", "u32", "u64"
_Address = Annotated[int, Field(ge=0, lt=2**32, multiple_of=4)]


def _result(value: Any) -> str | int:
    if (isinstance(value, str) and value in _RESULTS) or (
        type(value) is int and abs(value) < 2**31
    ):
        return value
    raise ValueError(f"give the status of success as a number, or one of {', '.join(_RESULTS)}")


def _registers(value: Any) -> Any:
    """Turn the keys of { 0x50060804 = 1 }, which TOML reads as text, into numbers."""
    if not isinstance(value, dict):
        return value
    try:
        return {int(address, 0): contents for address, contents in value.items()}
    except ValueError:
        raise ValueError("give addresses and values, such as { 0x50060804 = 1 }") from None


class Rng(Table):
    """Describes a source of random numbers that leakbench supplies, as docs/inputs.md says."""

    role: Role = Field(description='role = "random" for masks, or "secret" for keys and nonces')
    function: str | None = None
    args: Many[Parameter] = Field(default=[], max_length=8)
    returns: Annotated[str | int, PlainValidator(_result)] | None = None
    address: _Address | None = None
    registers: Annotated[
        dict[_Address, Annotated[int, Field(ge=0, lt=2**32)]], BeforeValidator(_registers)
    ] = Field(default={}, max_length=64)

    @property
    def name(self) -> str:
        """Return the name of the input that is its state, by which findings refer to it."""
        return self.function or f"the register at {self.address:#x}"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.function is None) == (self.address is None):
            raise BadKeyError("function", "give either a `function` or a register's `address`")
        others = {"registers"} if self.address is None else {"args", "returns"}
        if clash := self.model_fields_set & others:
            kind = "a register's `address`" if self.address is None else "a `function`"
            raise BadKeyError(min(clash), f"it goes with {kind}: remove it")
        if self.function is not None:
            self._check_function(self.function)
        return self

    def _check_function(self, name: str) -> None:
        if not re.fullmatch(f"{IDENTIFIER}(::{IDENTIFIER})*", name):
            raise BadKeyError("function", f"{name!r} is no name of a function: give the name alone")
        buffers = self.args.count("buffer")
        if buffers > 1 or buffers != sum(each.startswith("length") for each in self.args):
            raise BadKeyError("args", "a `buffer` goes with one `length`")
        if self.returns == "length" and not buffers:
            raise BadKeyError("returns", "there is no `length` among its `args`")
        if set(self.args) <= {"unused"} and not str(self.returns).startswith("u"):
            raise BadKeyError(
                "args",
                'say how it gives its numbers: args = ["buffer", "length"], or returns = "u32"',
            )
