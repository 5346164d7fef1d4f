"""Defines a manifest's `[simpleserial]` table: a user's own firmware, and how to talk to it."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from leakbench.targets.manifests.arguments import Argument, dtype_of
from leakbench.tomlfile import BadKeyError, Many, Name, Table, one_of, suggest

# The class in chipwhisperer.programmers that flashes each family of chips.
PROGRAMMERS = {
    **{
        f"STM32{family}": "STM32FProgrammer"
        for family in ("F0", "F1", "F2", "F3", "F4", "L4", "L5")
    },
    "SAM4S": "SAM4SProgrammer",
    "XMEGA": "XMEGAProgrammer",
    "AVR": "AVRProgrammer",
}
_MOST_BYTES = {"1.1": 255, "2.1": 249}  # of one payload
_MOST_COMMANDS = 256
_SLICE = re.compile(r"(.*?)\s*\[\s*(\d{0,9})\s*:\s*(\d{0,9})\s*\]")


def _code(value: Any) -> int:
    """Turn a command's letter into its number."""
    code = ord(value) if isinstance(value, str) and len(value) == 1 and value.isascii() else value
    if type(code) is not int or not 0 < code < 256:
        raise ValueError('give one letter, such as "p", or a number from 1 to 255')
    return code


def _text(value: Any) -> Any:
    return str(value) if isinstance(value, float) else value


def _upper(value: Any) -> Any:
    return value.strip().upper() if isinstance(value, str) else value


Code = Annotated[int, BeforeValidator(_code)]


class Part(NamedTuple):
    """Names some consecutive elements of an argument."""

    argument: Argument
    elements: slice

    @property
    def size(self) -> int:
        count = self.elements.stop - self.elements.start
        return int(count * dtype_of(self.argument.type, 4).itemsize)


def parts_of(names: Sequence[str], args: Sequence[Argument]) -> list[Part]:
    """Return what each name stands for, which is an argument or a slice such as key[0:16]."""
    known, parts = {argument.name: argument for argument in args}, []
    for text in names:
        sliced = None if text in known else _SLICE.fullmatch(text)
        name, first, end = sliced.groups() if sliced else (text, "", "")
        if not (argument := known.get(name)):
            raise ValueError(f"`{name}` is no argument: {suggest(name, known)}")
        elements = slice(int(first or 0), int(end or argument.elements))
        if not elements.start < elements.stop <= argument.elements:
            raise ValueError(f"{text} is no part of the {argument.elements:,} elements of `{name}`")
        parts.append(Part(argument, elements))
    return parts


class Command(Table):
    """Describes one request and its reply. docs/simpleserial.md gives each key's meaning."""

    command: Code = Field(description='its letter or number, such as command = "p"')
    subcommand: Annotated[int, Field(ge=0, le=255)] | None = None
    send: Many[Name] = Field(default=[])
    reply: Many[Name] = Field(default=[])
    reply_command: Code = ord("r")
    with_length: bool = False
    trigger: bool = False
    once: bool = False

    def __str__(self) -> str:
        letter = chr(self.command)
        return letter if letter.isascii() and letter.isalnum() else f"{self.command:#04x}"


class SimpleSerial(Table):
    """Describes firmware that speaks SimpleSerial, and raises the trigger by itself."""

    version: Annotated[Literal["1.1", "2.1"], BeforeValidator(_text)] = Field(
        description='the protocol, as version = "1.1" or "2.1"'
    )
    commands: Annotated[Many[Command], Field(min_length=1, max_length=_MOST_COMMANDS)] = Field(
        description='what to send for each trace, as commands = [{ command = "p", send = "text" }]'
    )
    hex: Name | None = None
    chip: Annotated[str, BeforeValidator(_upper), one_of(PROGRAMMERS)] | None = None
    baud: Annotated[int, Field(ge=300, le=3_000_000)] | None = None
    trigger_brackets: bool = True  # if not, the trigger only marks the start of the operation
    timeout: Annotated[float, Field(gt=0, le=600)] = 2.0

    @property
    def triggering(self) -> int:
        """Return the index of the command whose trigger is captured."""
        marked = (i for i, command in enumerate(self.commands) if command.trigger)
        return next(marked, len(self.commands) - 1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.hex and not self.chip:
            raise BadKeyError("chip", 'it chooses the programmer: add, say, chip = "STM32F3"')
        if sum(command.trigger for command in self.commands) > 1:
            raise BadKeyError("commands", "only one command's trigger is captured: mark one")
        for i, command in enumerate(self.commands):
            key = f"commands[{i}]"
            if command.once and i == self.triggering:
                raise BadKeyError(f"{key}.once", "the command that triggers is sent for each trace")
            if self.version == "1.1" and command.subcommand is not None:
                raise BadKeyError(f"{key}.subcommand", "only version 2.1 has one: remove it")
            if self.version == "2.1" and command.with_length:
                raise BadKeyError(f"{key}.with_length", "version 2.1 always sends it: remove it")
        return self

    def check_against(self, args: Sequence[Argument]) -> None:
        """Raise an error unless the commands send every input before the trigger, and fit."""
        left = {argument.name: np.ones(argument.elements, np.bool_) for argument in args}
        for i, command in enumerate(self.commands):
            for key in ("send", "reply"):
                try:
                    parts = self._checked_parts(command, key, args)
                except ValueError as error:
                    raise BadKeyError(f"simpleserial.commands[{i}].{key}", str(error)) from None
                for argument, elements in parts:
                    is_tested = argument.role == "secret" or argument.variation == "by-class"
                    if command.once or i <= self.triggering or not is_tested:
                        left[argument.name][elements] = False
        for i, argument in enumerate(args):
            if argument.ctype or argument.inout:
                key = "ctype" if argument.ctype else "inout"
                raise BadKeyError(f"args[{i}].{key}", "it is for a C function: remove it")
            if left[argument.name].any():
                verb = "receives" if argument.role == "output" else "sends, up to the trigger,"
                raise BadKeyError(
                    f"args[{i}]",
                    f"no command {verb} element {left[argument.name].argmax()} of "
                    f"`{argument.name}`: add it to one, or remove it",
                )

    def _checked_parts(self, command: Command, key: str, args: Sequence[Argument]) -> list[Part]:
        parts = parts_of(getattr(command, key), args)
        for argument, _ in parts:
            if (argument.role == "output") != (key == "reply"):
                rule = "a reply fills outputs alone" if key == "reply" else "it cannot be sent"
                raise ValueError(f'`{argument.name}` has the role "{argument.role}", and {rule}')
            if command.once and key == "reply":
                raise ValueError("a reply is stored with its trace: remove `once`")
            if command.once and (argument.variation != "never" or argument.shares > 1):
                raise ValueError(f"`{argument.name}` varies from trace to trace: remove `once`")
        if (size := sum(part.size for part in parts)) > _MOST_BYTES[self.version]:
            raise ValueError(
                f"it has {size:,} bytes, and the limit of version {self.version} is "
                f'{_MOST_BYTES[self.version]}: use several commands, with parts like "key[0:128]"'
            )
        return parts
