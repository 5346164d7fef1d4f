"""Finds and loads targets: a user's manifests, and the built-in ones that ship with the package."""

import fnmatch
from collections.abc import Iterable, Mapping
from pathlib import Path

from leakbench.errors import InputError
from leakbench.settings import Value
from leakbench.targets.manifests.languages import CXX_HEADERS, language_of
from leakbench.targets.manifests.manifest import Manifest, load_manifest
from leakbench.targets.manifests.parameters import settable
from leakbench.targets.sources import RTL_ROOT, SOURCE_ROOT
from leakbench.targets.tables import FAMILIES
from leakbench.tomlfile import suggest

# What a built-in target expects at higher orders, wherever its values leak at the first.
_HIGHER_ORDERS = {
    "order": [2, 3],
    "verdict": "any",
    "reason": "Whether their spread and skew show too depends on the trace count.",
}


def _built_in() -> dict[str, Path]:
    """Return the path of each built-in manifest, by the target's name."""
    paths = *SOURCE_ROOT.glob("*/*.toml"), *RTL_ROOT.glob("*.toml")
    return {path.stem: path for path in sorted(paths, key=lambda path: path.stem)}


def _by_name() -> dict[str, Path]:
    """Return the built-in manifests, and those that only a built-in campaign names.

    The latter are in no list and match no `*`. They load by name, so that a result's command runs
    wherever leakbench is installed.
    """
    return _built_in() | {path.stem: path for path in SOURCE_ROOT.glob("*/unlisted/*.toml")}


def is_built_in(manifest: Manifest) -> bool:
    """Return whether a manifest ships with leakbench."""
    return any(manifest.path.is_relative_to(root) for root in (SOURCE_ROOT, RTL_ROOT))


def _with_higher_orders(manifest: Manifest) -> Manifest:
    """Return a built-in manifest that allows any verdict at orders 2 and 3 where order 1 leaks."""
    higher_orders = [
        expectation.model_copy(update=_HIGHER_ORDERS)
        for expectation in manifest.expect
        if (expectation.verdict, expectation.order) == ("leak", [1])
    ]
    return manifest.model_copy(update={"expect": [*manifest.expect, *higher_orders]})


def list_targets() -> list[Manifest]:
    """Return the manifests of the built-in targets, in the order of their names."""
    return [_with_higher_orders(load_manifest(path)) for path in _built_in().values()]


def expand(targets: Iterable[str], directory: Path) -> list[str]:
    """Replace each name that has a `*` by the built-in targets that match, or else by the files."""
    expanded = []
    for target in targets:
        matches = [target]
        if "*" in target:
            root = Path(target).anchor
            files = (Path(root) if root else directory).glob(target.removeprefix(root))
            matches = fnmatch.filter(_built_in(), target) or sorted(str(f.resolve()) for f in files)
        if not matches:
            raise InputError(f"{target} matches no built-in target and no file")
        expanded += matches
    return expanded


def load_target(
    target: str | Path, directory: Path = Path(), parameters: Mapping[str, Value] | None = None
) -> Manifest:
    """Return the built-in target of this name, or else the manifest at this path in `directory`."""
    built_in, path = _by_name(), directory / target
    if isinstance(target, str) and target in built_in:
        return _with_higher_orders(load_manifest(built_in[target], parameters))
    if language_of(path) not in (None, "prebuilt") or path.suffix in (".h", *CXX_HEADERS):
        raise InputError(f"{path} is source code: name a manifest, a TOML file that describes it")
    if not path.suffix and not path.is_file():
        raise InputError(
            f"{target} is neither a manifest nor a built-in target: "
            + suggest(str(target), built_in)
        )
    manifest = load_manifest(path, parameters)
    return _with_higher_orders(manifest) if is_built_in(manifest) else manifest


def write_tables(
    target: str | Path, out: str | Path, parameters: Mapping[str, Value] | None = None
) -> list[Path]:
    """Write the headers that a target's `tables` key generates to the directory `out`."""
    manifest = load_target(target, parameters=parameters)
    if manifest.tables is None:
        raise InputError(f"{manifest.name} has no tables that depend on parameters")
    refuse_unknown(parameters or (), [manifest])
    family = FAMILIES[manifest.tables].model_validate(manifest.parameters)
    headers = family.verilog() if manifest.rtl else family.headers()
    Path(out).mkdir(parents=True, exist_ok=True)
    for name, text in headers.items():
        Path(out, Path(name).name).write_text(text, encoding="utf-8")
    return [Path(out, Path(name).name) for name in headers]


def refuse_unknown(parameters: Iterable[str], manifests: Iterable[Manifest]) -> None:
    """Raise InputError for a parameter that none of the manifests has."""
    known = dict.fromkeys(name for m in manifests for name in settable(m.parameters, m.tables))
    for name in parameters:
        if name not in known:
            fix = suggest(name, known) if known else "they have none"
            raise InputError(f"none of the targets has the parameter `{name}`: {fix}")
