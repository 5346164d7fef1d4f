"""The compilers and levels of `--sweep`, and which of its builds have the same code."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import get_args

from leakbench.campaigns.job import ALL_PLATFORMS, Job, Selection
from leakbench.errors import BuildError, InputError
from leakbench.results import Level
from leakbench.targets.boards import Board
from leakbench.targets.build import Build
from leakbench.targets.cache import stored
from leakbench.targets.compilers import BUNDLED, Compiler, find_compiler
from leakbench.targets.objects import compile_own, link
from leakbench.targets.platforms import Platform

# An optional target triple, the name, and an optional version.
_NAME = re.compile(r"(\w+(-\w+){1,3}-)?(gcc|clang)(-\d+(\.\d+)*)?")
_PROBE = b"""#include <string.h>
int __wrap_main(void) { return 0; }
void lb_invoke(void) {}
"""


def compilers_on_path() -> list[Compiler]:
    """Return each gcc and clang on PATH once, under its shortest name."""
    names = set()
    for folder in filter(None, os.get_exec_path()):
        with suppress(OSError):
            names |= {path.name for path in Path(folder).iterdir() if _NAME.fullmatch(path.name)}
    found: dict[object, Compiler] = {}
    for name in sorted(names, key=lambda name: (len(name), name)):
        with suppress(InputError):
            compiler = find_compiler(name)
            # GCC's version begins with the name that it was called by.
            found.setdefault((compiler.version.partition(" ")[2], compiler.machine), compiler)
    return list(found.values())


def compilers_of(selection: Selection) -> list[Compiler]:
    """Return the compilers that a run names; in a sweep that names none, all that are found."""
    if selection.sweeps_compilers:
        return [find_compiler(BUNDLED), *compilers_on_path()]
    return [*map(find_compiler, selection.compilers)]


def levels_of(selection: Selection) -> list[Level]:
    return [*get_args(Level)] if selection.sweep and not selection.names_levels else selection.opts


def why_unusable(compiler: Compiler, platform: Platform, level: str) -> str | None:
    """Return a sentence if the compiler cannot build even the smallest program, or else None."""
    if compiler.name == BUNDLED:
        return None
    for tried in ["O2", *([level] if level == "Oz" else [])]:  # every compiler has the others
        if complaint := _complaint(compiler, platform.name, tried):
            when = f" at {tried}" if tried == "Oz" else ""
            return (
                f"The sweep leaves out {compiler.name} on {platform.name}{when}, where it cannot "
                f"build an empty program: {complaint.rstrip('.')}"
            )
    return None


@cache
def _complaint(compiler: Compiler, name: str, level: str) -> str | None:
    platform = ALL_PLATFORMS[name]
    platform = platform.base if isinstance(platform, Board) else platform
    flags = [*compiler.level_flags(level), *platform.flags(compiler, False)]
    how = platform.link(compiler, False)
    script = how.script.read_text(encoding="utf-8") if how.script else None
    try:
        link(how, [compile_own(compiler, stored(_PROBE, ".c"), flags)], script)
    except BuildError as error:
        return " ".join(str(error).splitlines()[1:3]) or str(error)
    return None


def same_code(jobs: Iterable[Job], builds: Mapping[object, object]) -> dict[Job, Job]:
    """Return each job that need not run, with the earlier job that checks the same code."""
    first: dict[object, Job] = {}
    repeats = {}
    for job in jobs:
        built = builds[job.build_key]
        if isinstance(built, Build) and not job.check.stores(job.settings):
            key = (
                id(job.selection),
                job.manifest.name,
                job.platform.name,
                job.check,
                built.code_hash,
            )
            if first.setdefault(key, job) is not job and (job.selection.sweep or job.advisory):
                repeats[job] = first[key]
    return repeats
