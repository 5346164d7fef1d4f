"""Reads TOML files into pydantic models, with errors that name the file, the key and the fix."""

import difflib
import reprlib
import tomllib
import typing
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from leakbench.errors import InputError

MAX_BYTES = 16 << 20

T = TypeVar("T")
M = TypeVar("M", bound="Table")


def _printable(text: str) -> str:
    controls = any(unicodedata.category(character) == "Cc" for character in text)
    if controls or not 0 < len(text.strip()) <= 200:
        raise ValueError("give 1 to 200 printable characters")
    return text.strip()


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


Name = Annotated[str, AfterValidator(_printable)]
# A list, for which one bare value may stand.
Many = Annotated[list[T], BeforeValidator(_listed)]
# A `Many` that is not empty, and whose repeats are dropped.
Choices = Annotated[Many[T], Field(min_length=1), AfterValidator(lambda x: list(dict.fromkeys(x)))]


class Table(BaseModel):
    """Models a TOML table in which an unknown key, or a value of the wrong type, is an error."""

    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True
    )


class BadKeyError(ValueError):
    """Names the key at fault when a table's own validator rejects it.

    The validator of one key gives "" for that key, or the index of an item in its list.
    """

    def __init__(self, key: str | int, problem: str) -> None:
        super().__init__(problem)
        self.key = key


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a hint for a misspelt word: the nearest of `known`, or else all of them."""
    choices = list(known)
    near = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"did you mean `{near[0]}`?" if near else f"use one of {', '.join(choices)}"


def one_of(known: Collection[str]) -> AfterValidator:
    """Return a validator that accepts the names in `known`, a registry that may still grow."""

    def check(name: str) -> str:
        if name not in known:
            *most, last = map(repr, known)
            raise ValueError(f"it should be {', '.join(most)} or {last}")
        return name

    return AfterValidator(check)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB")
        return tomllib.loads(raw.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None


def parse(model: type[M], data: Mapping[str, Any], source: str, context: Any = None) -> M:
    """Validate `data`, or raise an error with a line for each wrong key of `source`."""
    try:
        return model.model_validate(data, context=context)
    except ValidationError as error:
        causes = [each for each in error.errors() if each["type"] != "default_factory_not_called"]
        problems = list(dict.fromkeys(_explain(model, found) for found in causes))
        raise InputError("\n".join(f"{source}: {problem}" for problem in problems[:10])) from None


def _tables_in(annotation: Any) -> Iterable[type[Table]]:
    if isinstance(annotation, type) and issubclass(annotation, Table):
        yield annotation
    for inner in typing.get_args(annotation):
        yield from _tables_in(inner)


def _explain(model: type[Table], error: ErrorDetails) -> str:
    """Return a pydantic error as a message that names the key and the fix."""
    cause = error.get("ctx", {}).get("error")
    path = [
        *(part for part in error["loc"] if part != "[key]"),
        *([cause.key] if isinstance(cause, BadKeyError) and cause.key != "" else []),
    ]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)[1:]
    table = model
    for part in path[:-1]:
        if part in table.model_fields:
            table = next(iter(_tables_in(table.model_fields[str(part)].annotation)), table)
    if error["type"] == "missing":
        return f"`{key}` is missing: add {table.model_fields[str(path[-1])].description or 'it'}"
    if error["type"] == "extra_forbidden":
        if table is not model and path[-1] in model.model_fields:
            return f"`{key}` belongs at the top of the file: move it above the first [[table]]"
        return f"`{key}` is not a known key: {suggest(str(path[-1]), table.model_fields)}"
    if isinstance(cause, BadKeyError):
        return f"`{key}`: {cause}"
    fix = str(cause or error["msg"]).replace("Input should", "it should")
    return f"`{key}` is {reprlib.repr(error['input'])}: {fix[0].lower()}{fix[1:]}"
