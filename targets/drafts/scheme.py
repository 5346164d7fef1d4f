"""Drafts the manifests of a whole KEM or signature scheme, from the folder that holds its api.h.

It tries builds, and adds from the project around that folder whatever they lack.
"""

import glob
import itertools
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from leakbench.errors import BuildError, InputError
from leakbench.targets.drafts.known_schemes import knowledge_of
from leakbench.targets.drafts.scheme_api import HEADERS, Api, api_in
from leakbench.targets.drafts.scheme_text import Scheme
from leakbench.targets.elf.names import readable
from leakbench.targets.manifests.declassify import Declassify
from leakbench.targets.manifests.languages import language_of
from leakbench.targets.manifests.manifest import load_manifest
from leakbench.targets.platforms import PLATFORMS
from leakbench.targets.toolchain.build import Build, Builder
from leakbench.targets.toolchain.compile_commands import X86_EXTENSION
from leakbench.targets.toolchain.compilers import BUNDLED, ToolError, find_compiler
from leakbench.targets.toolchain.declassify import find_hooks
from leakbench.targets.toolchain.missing import MissingError, folder_of_missing_header

_DEFAULT_PLATFORMS, _LAST_RESORT = ["host", "cortex-m4"], "aarch64"
_CHOICES_SHOWN = 12
# A file that defines one of these is a test program, or the source of randomness that is replaced.
_LEFT_OUT = re.compile(r"(?m)^(\w[\w \t]*\s)?(main|randombytes)\s*\([^;{}]*\{")
_LONG_LONG_SIZE = re.compile(r"\brandombytes\s*\([^),]*,\s*unsigned\s+long\s+long")


def draft_scheme(
    folder: str | Path,
    out: str | Path,
    include_dirs: Sequence[str | Path] = (),
    defines: Sequence[str] = (),
) -> list[Path]:
    """Write to `out` a manifest for each operation of the scheme in `folder`, and return those."""
    folder, out = _implementation(Path(folder)).resolve(), Path(out)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists already: remove it, or choose another --out")
    folders = [folder, *(Path(each).resolve() for each in include_dirs)]
    api = _api(folder, folders, defines)
    scheme = Scheme(
        api, knowledge_of(api), _sources(folder), folders, [*defines], _host_flags(folder)
    )
    scheme = _completed(scheme)
    _write(scheme, out)
    return [out / f"{operation}.toml" for operation in scheme.operations]


def _implementation(folder: Path) -> Path:
    """Return the folder itself if it has an api.h, or else the only one near below it that has."""
    if not folder.is_dir():
        raise InputError(
            f"{folder} is no folder: for one function of a file, name that function too"
        )
    for depth in range(4):
        found = sorted(path.parent for path in folder.glob("*/" * depth + HEADERS[0]))
        if found[1:]:
            more = ", and more" if found[_CHOICES_SHOWN:] else ""
            raise InputError(
                f"{folder} has {len(found):,} implementations. Name one of them: "
                f"{', '.join(map(str, found[:_CHOICES_SHOWN]))}{more}"
            )
        if found:
            return found[0]
    raise InputError(
        f"{folder} has no api.h. For another API, draft each manifest with "
        "`leakbench init FILE FUNCTION`"
    )


def _api(folder: Path, folders: list[Path], defines: Sequence[str]) -> Api:
    """Return the folder's API. It adds to `folders` those of the headers that this includes."""
    for header in filter(Path.is_file, (folder / name for name in HEADERS)):
        while True:
            flags = [*(f"-I{each}" for each in folders), *(f"-D{each}" for each in defines)]
            try:
                api = api_in(header, flags)
                break
            except ToolError as error:
                more = folder_of_missing_header(error, folders)
                if not more or more in folders:
                    raise InputError(
                        f"{error}\nIf it needs headers or macros, give them with -I and -D."
                    ) from None
                folders.append(more)
        if api:
            return api
    raise InputError(
        f"{folder / HEADERS[0]} defines no CRYPTO_SECRETKEYBYTES. If a macro chooses the "
        "parameters, "
        "give it with -D"
    )


def _text(path: Path) -> str:
    return path.read_text(encoding="latin-1")


def _sources(folder: Path) -> list[str]:
    """Return globs for the folder's sources, and then the files to leave out of them."""
    files = sorted(
        p for p in folder.iterdir() if p.is_file() and language_of(p) in ("c", "c++", "assembly")
    )
    globs = dict.fromkeys(f"{glob.escape(str(folder))}/*{path.suffix}" for path in files)
    return [*globs, *(f"!{path}" for path in files if _LEFT_OUT.search(_text(path)))]


def _host_flags(folder: Path) -> list[str]:
    """Return the x86 extensions that the folder's Makefile turns on."""
    words = (
        _text(folder / "Makefile").replace("=-", " -").split()
        if (folder / "Makefile").is_file()
        else []
    )
    extensions = (word for word in words if X86_EXTENSION.fullmatch(word))
    return [*dict.fromkeys(word for word in extensions if not word.startswith("-march"))]


def _write(scheme: Scheme, folder: Path) -> None:
    for name, text in scheme.files(folder).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def _completed(scheme: Scheme) -> Scheme:
    """Return the scheme with all that its builds need, and the platforms that it builds for."""
    built: dict[str, dict[str, Build]] = {}
    errors = []
    for platform in (*_DEFAULT_PLATFORMS, _LAST_RESORT):
        if built and platform == _LAST_RESORT:
            break
        # Assembly for the Cortex-M4 often keeps integers in the FPU's registers.
        has_assembly = any(language_of(each) == "assembly" for each in scheme.sources)
        tried = replace(scheme, platforms=[platform], fpu=has_assembly and platform == "cortex-m4")
        try:
            scheme, built[platform] = _building(tried, platform)
        except BuildError as error:
            errors.append(f"On {platform}: {error}")
    if not built:
        raise InputError(
            "\n".join([f"{scheme.api.algorithm} builds for no platform.", *errors[:2]])
        )
    builds, known = next(iter(built.values())), scheme.known.declassify
    declassify = {
        op: [*itertools.chain(*(_fitting(e, builds[op]) for e in known[op]))] for op in known
    }
    platforms = None if [*built] == _DEFAULT_PLATFORMS else [*built]
    return replace(scheme, platforms=platforms, declassify=declassify, failures=errors)


def _building(scheme: Scheme, platform: str) -> tuple[Scheme, dict[str, Build]]:
    """Return the scheme with the folders and sources that it lacked, and each operation's build."""
    with tempfile.TemporaryDirectory(prefix="leakbench-") as scratch:
        builder, compiler = Builder(), find_compiler(BUNDLED)
        while True:
            headers = (
                path for each in scheme.include_dirs for path in each.glob("r*.h") if path.is_file()
            )
            is_long = any(_LONG_LONG_SIZE.search(_text(path)) for path in headers)
            _write(scheme := replace(scheme, has_long_long_size=is_long), Path(scratch))
            try:
                manifests = {
                    op: load_manifest(Path(scratch, f"{op}.toml")) for op in scheme.operations
                }
                own = PLATFORMS[platform]
                return scheme, {
                    op: own.make(builder, each, compiler, "O2") for op, each in manifests.items()
                }
            except MissingError as error:
                folders = [each for each in error.include_dirs if each not in scheme.include_dirs]
                if not (folders or error.sources):
                    raise
                # A file that was left out for its randombytes() may define more than that.
                needed = {f"!{path}": str(path) for path in error.sources}
                sources = [each for each in scheme.sources if each not in needed]
                sources += [path for left, path in needed.items() if left not in scheme.sources]
                scheme = replace(
                    scheme, include_dirs=[*scheme.include_dirs, *folders], sources=sources
                )


def _fitting(entry: Declassify, build: Build) -> list[Declassify]:
    """Return an entry for each function of the build that a known one's pattern fits."""
    with suppress(BuildError):  # the function has other parameters than the reference code's
        hooks = find_hooks(build.manifest.model_copy(update={"declassify": [entry]}), build.program)
        names = dict.fromkeys(readable(hook.symbol) for hook in hooks.applied)
        return [entry.model_copy(update={"function": name}) for name in names]
    return []
