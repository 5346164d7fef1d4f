"""Explains a build that lacks a header or a symbol, and searches the project for it."""

import os
import re
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from leakbench.errors import BuildError
from leakbench.targets.manifests.languages import language_of
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.manifests.rng import RANDOMBYTES_NAMES
from leakbench.targets.toolchain.compilers import ToolError

_MOST_FILES, _LARGEST_SOURCE, _LEVELS_UP, _MOST_HINTS = 50_000, 4 << 20, 3, 8
# Each has the wording of clang or lld, and then that of GCC or GNU ld.
_HEADER = re.compile(r"error: '(.+)' file not found|fatal error: (.+): No such file or directory")
_UNDEFINED = re.compile(r"undefined (?:hidden )?symbol: (.+)|undefined reference to [`'](.+)'")
_DUPLICATE = re.compile(r"duplicate symbol: (.+)|multiple definition of [`'](.+?)'")
_RANDOM = re.compile(r"rand|rng|entropy", re.IGNORECASE)


class MissingError(BuildError):
    """Reports a build that lacks something, with what the project has that would supply it."""

    def __init__(
        self, message: str, include_dirs: Iterable[Path] = (), sources: Iterable[Path] = ()
    ) -> None:
        super().__init__(message)
        self.include_dirs, self.sources = [*include_dirs], [*sources]


def _named(pattern: re.Pattern[str], error: ToolError) -> list[str]:
    return [*dict.fromkeys(one or other for one, other in pattern.findall(error.output))]


def undefined_symbols(error: ToolError) -> list[str]:
    """Return the symbols that a linker found no definition of, demangled as it printed them."""
    return _named(_UNDEFINED, error)


def _project_root(start: Path) -> Path:
    """Return the repository that holds a folder, or else a folder a few levels above it."""
    shared = {Path(start.anchor), Path.home(), Path(tempfile.gettempdir())}
    above = [start, *(folder for folder in start.parents if folder not in shared)]
    repository = next((folder for folder in above if (folder / ".git").exists()), None)
    return repository or above[: _LEVELS_UP + 1][-1]


def _own_folders(manifest: Manifest) -> list[Path]:
    own = [path.parent for path in manifest.sources_in("c", "c++", "assembly")]
    return [*dict.fromkeys([*own, *map(manifest.resolve, manifest.include_dirs)])] or [
        manifest.directory
    ]


def _project_files(own: list[Path]) -> Iterator[Path]:
    """Yield the files of the projects that hold some folders: first theirs, then from the roots."""
    roots = dict.fromkeys(map(_project_root, own))
    waiting, seen, count = deque([*own, *roots]), set(), 0
    while waiting and count < _MOST_FILES:
        if (folder := waiting.popleft()) in seen or not os.access(folder, os.R_OK | os.X_OK):
            continue
        seen.add(folder)
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            count += 1
            if entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                waiting.append(Path(entry))
            elif entry.is_file():
                yield Path(entry)


def _from_manifest(path: Path, manifest: Manifest) -> str:
    return os.path.relpath(path, manifest.directory)


def folder_of_missing_header(error: ToolError, own: list[Path]) -> Path | None:
    """Return a folder near `own` that would give a compiler the header that it has not found."""
    for header in _named(_HEADER, error):
        parts = Path(header).parts
        for path in _project_files(own):
            if path.parts[-len(parts) :] == parts:
                return path.parents[len(parts) - 1]
    return None


def explained_compile(error: ToolError, manifest: Manifest, platform: str) -> BuildError:
    """Return a compiler's error, with advice before it if a header is missing."""
    if not (headers := _named(_HEADER, error)):
        return error
    advice = (
        "If it is the project's, add its folder to `include_dirs`, or name the build's "
        f"`compile_commands`. If it is the system's, {platform} lacks it: turn that code off "
        "with `defines`, or set `platforms`."
    )
    if folder := folder_of_missing_header(error, _own_folders(manifest)):
        advice = f'Add "{_from_manifest(folder, manifest)}" to `include_dirs`.'
    message = f"{manifest.path.name}: the header {headers[0]} was not found. {advice}\n{error}"
    return MissingError(message, include_dirs=[folder] if folder else [])


def _definers(symbols: Iterable[str], manifest: Manifest) -> dict[str, Path]:
    """Return for each symbol the first file of the project that seems to define it, if one does.

    For a manifest that lists assembly, a definition in assembly comes before one in C.
    """
    has_assembly = bool(manifest.sources_in("assembly"))
    listed, found = set(manifest.sources_in("c", "c++", "assembly")), dict[str, Path]()
    names = {symbol: symbol.partition("(")[0].rpartition("::")[2] for symbol in symbols}
    for path in _project_files(_own_folders(manifest)):
        if language_of(path) not in ("c", "c++", "assembly") or path in listed:
            continue
        if path.stat().st_size > _LARGEST_SOURCE or not os.access(path, os.R_OK):
            continue
        text = path.read_text(encoding="latin-1")
        for symbol, name in [*names.items()]:
            if name in text and re.search(_definition(name, path), text):
                is_best = not has_assembly or language_of(path) == "assembly"
                if is_best or symbol not in found:
                    found[symbol] = path
                if is_best:
                    del names[symbol]
        if not names:
            break
    return found


def _definition(name: str, path: Path) -> str:
    """Return a pattern for the definition of a function or a variable that other files can use."""
    if language_of(path) == "assembly":
        return rf"(?m)^\s*\.globa?l\s+{re.escape(name)}\b"
    head = r"(?m)^(?!static\b|[\s#/])(?:[^\n;=()]*[\s*&:])?"
    return head + re.escape(name) + r"\s*(\([^;{}]*\{|(\[[^]\n]*\]\s*)*=)"


def undefined_function_hint(manifest: Manifest) -> str:
    how = "if it is static or a macro, name the file that defines it as `header`"
    if manifest.ldflags:
        how += "; if it is in a shared library, name the `header` that declares it"
    if manifest.sources_in("rust"):
        how = 'in Rust it must be `#[no_mangle] pub extern "C"`'
    return (
        f"{manifest.path.name}: `function`: no source defines {manifest.function}. Check its name "
        f"and `sources`; {how}."
    )


def _advice(symbol: str, definer: Path | None, manifest: Manifest) -> str:
    add = f'Add "{_from_manifest(definer, manifest)}" to `sources`.' if definer else ""
    if symbol == manifest.function:
        return f"{undefined_function_hint(manifest)} {add}".strip()
    if symbol == manifest.prepare:
        return f"`prepare`: no source defines {symbol}, or it is static. {add}".strip()
    if symbol in RANDOMBYTES_NAMES:
        return 'To have randombytes() supplied, give its role: randombytes = "secret" or "random".'
    if "std::" in symbol and manifest.prebuilt and not definer:
        return f"Nothing defines {symbol}. If g++ built the prebuilt code, link it with --cc g++."
    advice = add or "Add its file to `sources`, or its library to `ldflags`."
    if _RANDOM.search(symbol):
        advice += " If it gives random numbers, an [[rng]] table has leakbench supply it."
    return f"Nothing defines {symbol}. {advice}"


def explained_link(error: ToolError, manifest: Manifest, platform: str) -> BuildError:
    """Return a linker's error, with advice before it on each symbol that is missing or doubled."""
    undefined = undefined_symbols(error)
    wanted = [symbol for symbol in undefined if symbol not in RANDOMBYTES_NAMES]
    definers = _definers(wanted, manifest) if wanted else {}
    first_of_file = {path: symbol for symbol, path in reversed(definers.items())}
    told = (s for s in undefined if s not in definers or first_of_file[definers[s]] == s)
    hints = [*dict.fromkeys(_advice(s, definers.get(s), manifest) for s in told)][:_MOST_HINTS]
    hints += [
        f'Two sources define {symbol}. Take one out of `sources`, as with "!file.c" after a glob.'
        for symbol in _named(_DUPLICATE, error)[:1]
    ]
    if manifest.prebuilt:
        hints.append(f"If the prebuilt code is not for {platform}, set `platforms`.")
    return MissingError("\n".join([*hints, str(error)]), sources=dict.fromkeys(definers.values()))
