"""Defines the keys that say what to compile and link: those of a manifest and of its platforms."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from leakbench.targets.manifests.paths import expanded_sources
from leakbench.tomlfile import BadKeyError, Many, Table

IDENTIFIER = "[A-Za-z_][A-Za-z0-9_]*"


def _definitions(value: Any) -> Any:
    """Turn {N = 256} into ["N=256"]."""
    if not isinstance(value, dict):
        return value
    if not all(isinstance(text, str | int | float) for text in value.values()):
        raise ValueError("give each macro a number or a string")
    return [f"{name}={int(v) if isinstance(v, bool) else v}" for name, v in value.items()]


class BuildKeys(Table):
    """Holds the keys that a `[platform.NAME]` table adds to those of its manifest.

    They are validated with the manifest's path as the context. The globs of `sources` are then
    replaced by their files.
    """

    sources: Many[str] = Field(default=[])
    include_dirs: Many[str] = Field(default=[])
    defines: Annotated[Many[str], BeforeValidator(_definitions)] = Field(default=[])
    cflags: Many[str] = Field(default=[])
    ldflags: Many[str] = Field(default=[])

    @field_validator("sources", "include_dirs", "defines", "cflags", "ldflags")
    @classmethod
    def _check_items(cls, items: list[str], info: ValidationInfo) -> list[str]:
        if "\0" in "".join(items):
            raise BadKeyError("", "it holds a NUL character: remove it")
        if not isinstance(info.context, Path):
            return items
        if info.field_name == "sources":
            return expanded_sources(items, info.context.parent)
        for i, item in enumerate(items):
            if info.field_name == "include_dirs":
                _check_folder(i, info.context.parent / item)
            elif info.field_name == "defines":
                _check_definition(item)
            else:
                _check_flag(item)
        return items


def _check_folder(index: int, folder: Path) -> None:
    if not folder.is_dir():
        raise BadKeyError(
            index,
            f"{folder.resolve()} does not exist: give its path from the manifest's folder, with "
            "forward slashes",
        )


def _check_definition(definition: str) -> None:
    if not re.fullmatch(f"{IDENTIFIER}([=(].*)?", definition):
        raise BadKeyError("", f'write {definition!r} as "NAME" or "NAME=value"')


def _check_flag(flag: str) -> None:
    if flag.startswith("-O"):
        raise BadKeyError("", f"{flag} would mislabel results: use --opt instead")
    if " -" in flag and not flag.startswith("-D"):
        raise BadKeyError("", f"{flag!r} is several flags: list them one by one")
