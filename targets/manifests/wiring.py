"""Defines a manifest's `[rtl]` table: a design's handshake ports, and each channel's signals."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from leakbench.tomlfile import BadKeyError, Many, Name, Table

Watched = Literal["control", "address", "data"]


def _signal(name: str) -> str:
    if not re.fullmatch(r"[!-~]+", name):
        raise ValueError("give a name such as sorter.address, without spaces")
    return name


Signal = Annotated[Name, AfterValidator(_signal)]


class Wiring(Table):
    """Names the signals of a Verilog design under test. docs/rtl.md gives each key's meaning."""

    clock: Signal = "clk"
    reset: Signal = "rst"
    reset_level: Literal[0, 1] = 1
    start: Signal = "start"
    ready: Signal = "ready"
    control: Many[Signal] = Field(description='its states and enables, as control = ["state"]')
    address: Many[Signal] = Field(description="its memories' addresses, or address = [] if none")
    data: Many[Signal] | None = None
    parameters: dict[str, int] = Field(default={})

    def watches(self, channel: str) -> bool:
        """Return whether a channel is recorded, which it is unless its list of signals is empty."""
        return getattr(self, channel, None) != []

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len({self.clock, self.reset, self.start, self.ready}) < 4:
            raise BadKeyError("clock", "`clock`, `reset`, `start` and `ready` must be four ports")
        if self.data == []:
            raise BadKeyError("data", "name some signals, or leave it out to watch all the rest")
        for name in self.parameters:
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise BadKeyError("parameters", f"{name!r} is no name of a Verilog parameter")
        return self
