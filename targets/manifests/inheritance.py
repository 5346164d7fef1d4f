"""Reads a manifest together with those that it `extends`, whose keys are its defaults."""

import glob
import os
from pathlib import Path
from typing import Any

from leakbench.errors import InputError
from leakbench.targets.manifests.paths import anchored
from leakbench.tomlfile import read_toml

MAX_DEPTH = 16
_PATH_KEYS = "sources", "include_dirs", "compile_commands", "file"
_FLAG_KEYS = "cflags", "ldflags"

Keys = dict[str, Any]


def read_extended(path: Path) -> tuple[Keys, list[Path]]:
    """Return a manifest's keys with those that it inherits, and the files that it extends."""
    chain = [(path, read_toml(path))]
    while (name := chain[-1][1].pop("extends", None)) is not None:
        heir = chain[-1][0]
        if not isinstance(name, str) or "\0" in name or not (heir.parent / name).is_file():
            raise InputError(
                f"{heir}: `extends` is {name!r}: give the path of one manifest, from this file's "
                "folder and with forward slashes"
            )
        base = (heir.parent / name).resolve()
        if base in (each.resolve() for each, _ in chain):
            raise InputError(f"{heir}: `extends` leads back to {base}: remove it")
        if len(chain) > MAX_DEPTH:
            raise InputError(f"{heir}: `extends` passes the limit of {MAX_DEPTH} files in a row")
        chain.append((base, read_toml(base)))
    keys = chain[0][1]
    for base, defaults in chain[1:]:
        keys = _merged(_moved(defaults, base.parent, path.resolve().parent), keys)
    return keys, [base for base, _ in chain[1:]]


def _merged(defaults: Keys, own: Keys, nested: bool = False) -> Keys:
    """Return `own` over `defaults`. Only `parameters` and `platform` are merged key by key."""
    merged = defaults | own
    for key in own if nested else ("parameters", "platform"):
        if isinstance(defaults.get(key), dict) and isinstance(own.get(key), dict):
            merged[key] = defaults[key] | own[key]
            if key == "platform":
                merged[key] = _merged(defaults[key], own[key], nested=True)
    return merged


def _moved(keys: Keys, old: Path, new: Path) -> Keys:
    """Return keys that were written in the folder `old`, with their paths as from `new`.

    A value of the wrong type is left for the manifest's validation to refuse.
    """
    if old == new:
        return keys
    way = os.path.relpath(old, new)

    def path(key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [path(key, each) if isinstance(each, str) else each for each in value]
        if not isinstance(value, str) or value.startswith("$"):
            return value
        mark = "!" if key == "sources" and value.startswith("!") else ""
        name = value.removeprefix(mark)
        is_glob = key == "sources" and not (old / name).is_file()
        return mark + str(Path(glob.escape(way) if is_glob else way, name))

    def table(values: Any) -> Any:
        return _moved(values, old, new) if isinstance(values, dict) else values

    moved = dict(keys)
    for key, value in keys.items():
        items = value if isinstance(value, list) else [value]
        if key in _PATH_KEYS or (key == "header" and os.path.isfile(old / str(value))):  # noqa: PTH113
            moved[key] = path(key, value)
        elif key in _FLAG_KEYS and all(
            isinstance(each, str) and "\0" not in each for each in items
        ):
            moved[key] = anchored(items, old)
        elif key == "args" and isinstance(value, list):
            moved[key] = [*map(table, value)]
        elif key == "platform" and isinstance(value, dict):
            moved[key] = {name: table(each) for name, each in value.items()}
    return moved
