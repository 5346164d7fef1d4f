"""Substitutes a manifest's parameters, which it uses as "$name" and a campaign may override."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import Field

from leakbench.errors import InputError
from leakbench.settings import Value
from leakbench.targets.tables import FAMILIES
from leakbench.targets.tables.family import Family
from leakbench.tomlfile import Table, parse, suggest

PRESET = "preset"
_USE = re.compile(r"\$(\w+)")
_DEEPEST = 5  # args, a table, fixed_values, a list, an element


class _Declared(Table):
    """Holds the two keys of a manifest that declare its parameters."""

    parameters: dict[str, Value] = Field(default={})
    tables: str | None = None


def settable(parameters: Mapping[str, Value], tables: str | None) -> list[str]:
    """Return the names that `--param` may set, given a manifest's `parameters` and `tables`."""
    if tables is None:
        return [*parameters]
    return [*FAMILIES[tables].model_fields, *([PRESET] if FAMILIES[tables].presets else [])]


def apply_parameters(
    data: dict[str, Any], chosen: Mapping[str, Value], source: str
) -> dict[str, Any]:
    """Return a manifest's keys with its parameters filled in, and changed ones in its name."""
    own = parse(_Declared, {k: v for k, v in data.items() if k in _Declared.model_fields}, source)
    if own.tables is not None and own.tables not in FAMILIES:
        raise InputError(f"{source}: `tables` is {own.tables!r}: {suggest(own.tables, FAMILIES)}")
    names = settable(own.parameters, own.tables)
    if not names:
        return data
    changes = {name: value for name, value in chosen.items() if name in names}
    error_prefix = f"the parameters of {data.get('name', source)}"
    if own.tables is None:
        _check_kinds(own.parameters, changes, error_prefix)
        defaults, values, sizes = own.parameters, own.parameters | changes, {}
    else:
        family = FAMILIES[own.tables]
        defaults = _merge_layers(family, [own.parameters], f"{source}: `parameters`").values
        merged = _merge_layers(family, [own.parameters, changes], error_prefix)
        values, sizes = merged.values, merged.sizes()
    filled = {
        key: _substitute(value, {**values, **sizes}, f"{source}: `{key}")
        for key, value in data.items()
        if key != "parameters"
    }
    changed = [f"{name}={value}" for name, value in values.items() if value != defaults.get(name)]
    if changed and isinstance(filled.get("name"), str):
        filled["name"] += f"[{','.join(changed)}]"
    return filled | {"parameters": values}


def _check_kinds(
    defaults: Mapping[str, Value], changes: Mapping[str, Value], error_prefix: str
) -> None:
    """Refuse a string for a parameter whose default is a number."""
    for name, value in changes.items():
        if isinstance(value, str) and not isinstance(defaults[name], str):
            raise InputError(f"{error_prefix}: `{name}` is {value!r}: give a number")


def _merge_layers(
    family: type[Family], layers: list[dict[str, Value]], error_prefix: str
) -> Family:
    """Merge layers of parameters. Each overrides the earlier ones, and the preset that it names."""
    values: dict[str, Value] = {}
    for layer in layers:
        if family.presets and PRESET in layer:
            if (preset := str(layer[PRESET])) not in family.presets:
                known = ", ".join(family.presets)
                raise InputError(f"{error_prefix}: `{PRESET}` is {preset!r}: use one of {known}")
            values |= family.presets[preset]
        values |= {name: v for name, v in layer.items() if name != PRESET or not family.presets}
    return parse(family, values, error_prefix)


def _substitute(value: Any, known: Mapping[str, Value], key: str, depth: int = 0) -> Any:
    """Return a TOML value with each "$name" in it replaced. `key` begins any error message."""
    if isinstance(value, dict) and depth < _DEEPEST:
        return {k: _substitute(item, known, f"{key}.{k}", depth + 1) for k, item in value.items()}
    if isinstance(value, list) and depth < _DEEPEST:
        return [_substitute(item, known, f"{key}[{i}]", depth + 1) for i, item in enumerate(value)]
    if isinstance(value, str) and (use := _USE.fullmatch(value)):
        if use[1] not in known:
            raise InputError(
                f"{key}` is {value!r}, which is no parameter: {suggest(use[1], known)}"
            )
        return known[use[1]]
    return value
