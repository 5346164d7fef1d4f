"""Chooses the compilers and levels of `--sweep`, and finds builds that have the same code."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import get_args

from leakbench.campaigns.plan.job import Job, Selection
from leakbench.errors import InputError
from leakbench.results import Level
from leakbench.targets.toolchain.build import Build
from leakbench.targets.toolchain.compilers import BUNDLED, Compiler, find_compiler

# An optional target triple, the name, and an optional version.
_NAME = re.compile(r"(\w+(-\w+){1,3}-)?(gcc|clang)(-\d+(\.\d+)*)?")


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
    """Return the optimisation levels of a run; in a sweep that names none, all of them."""
    return [*get_args(Level)] if selection.sweep and not selection.names_levels else selection.opts


def same_code(jobs: Iterable[Job], builds: Mapping[object, object]) -> dict[Job, Job]:
    """Return each job that need not run, with the earlier job that checks the same code."""
    first: dict[object, Job] = {}
    repeats = {}
    for job in jobs:
        built = builds[job.build_key]
        if isinstance(built, Build) and not job.keeps_traces:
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
