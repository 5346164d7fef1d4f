"""The built-in targets, which are ordinary manifests that ship with the package."""

from pathlib import Path

from leakbench.errors import InputError
from leakbench.targets.manifest import Manifest, load_manifest
from leakbench.targets.sources import SOURCE_ROOT
from leakbench.tomlfile import suggest


def _built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SOURCE_ROOT.glob("*/*.toml"), key=lambda p: p.stem)}


def list_targets() -> list[Manifest]:
    """Return the built-in targets, by name."""
    return [load_manifest(path) for path in _built_in().values()]


def load_target(target: str | Path, directory: Path = Path()) -> Manifest:
    """Return the built-in target of this name, or else the manifest at this path in `directory`."""
    built_in, path = _built_in(), directory / target
    if isinstance(target, str) and target in built_in:
        return load_manifest(built_in[target])
    if path.suffix in (".c", ".h", ".S", ".s"):
        raise InputError(f"{path} is source code: name a manifest, a TOML file that describes it")
    if not path.suffix and not path.is_file():
        raise InputError(
            f"{target} is neither a manifest nor a built-in target: "
            + suggest(str(target), built_in)
        )
    return load_manifest(path)
