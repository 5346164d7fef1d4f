"""Checks one mutant as a user would, and sorts the verdicts on its builds."""

import os
import random
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from leakbench.campaigns import make_campaign, run_campaign
from leakbench.errors import KernelError
from leakbench.results import Level, Result
from leakbench.targets import load_target
from leakbench.targets.platforms import PLATFORMS
from leakbench.targets.toolchain.build import Builder
from leakbench.targets.toolchain.compilers import find_compiler
from mutation.mutants import LEAKS, Mutant
from mutation.oracle import is_harmless

AT_ITS_LINE, ELSEWHERE, MADE_HARMLESS = "found at its line", "found elsewhere", "made harmless"
CLEAN, ESCAPED, FALSE_ALARM, UNDECIDED = "no leak found", "escaped", "false alarm", "no verdict"
FALSE_PROOF = "false proof"
FAULTS = ESCAPED, FALSE_PROOF, FALSE_ALARM, UNDECIDED
LEVELS = get_args(Level)


@dataclass
class Trial:
    """How many builds of a mutant ended in each way, and a sentence on each that went wrong."""

    mutant: Mutant
    builds: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)

    @property
    def found(self) -> bool:
        return self.builds[AT_ITS_LINE] + self.builds[ELSEWHERE] > 0


def _ending(mutant: Mutant, manifest: Path, result: Result) -> str:
    if not result.decided:
        return UNDECIDED
    if mutant.kind not in LEAKS:
        return FALSE_ALARM if result.verdict == "leak" else CLEAN
    assert mutant.place
    if result.verdict == "leak":
        planted = Path(mutant.place.file).name, mutant.place.line + 1
        places = (place for finding in result.findings for place in finding.stack)
        lines = {(Path(place.file or "").name, place.line) for place in places}
        return AT_ITS_LINE if planted in lines else ELSEWHERE
    compiler = find_compiler(result.compiler)
    made = Builder().build(load_target(manifest), PLATFORMS[result.platform], compiler, result.opt)
    with suppress(KernelError):  # a build that cannot be run is not shown to be harmless
        if is_harmless(mutant, made):
            return MADE_HARMLESS
    return FALSE_PROOF if result.proof else ESCAPED


@contextmanager
def _own_folder() -> Iterator[Path]:
    """Yield the same path each time in a process, so that unchanged files are compiled once."""
    folder = Path(tempfile.gettempdir(), f"leakbench-mutant-{os.getpid()}")
    folder.mkdir(mode=0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


def try_mutant(mutant: Mutant, at_once: int = len(LEVELS), **narrowed: Any) -> Trial:
    """Run ctgrind and taint with a sweep, whose `compilers` or `opts` may be narrowed.

    The levels are taken `at_once` at a time, in an order that the mutant seeds, until a planted
    leak is found: the whole sweep would then report it too. Harmless code gets every level.
    """
    trial, levels = Trial(mutant), list(narrowed.pop("opts", LEVELS))
    random.Random(str(mutant)).shuffle(levels)
    step = at_once if mutant.kind in LEAKS else len(levels)
    with _own_folder() as folder:
        manifest = mutant.write(folder)
        settings = {
            "checks": ["ctgrind", "taint"],
            "platforms": ["host", *mutant.cores],
            **narrowed,
        }
        while levels and not trial.found:
            campaign = make_campaign([manifest], sweep=True, opts=levels[:step], **settings)
            _sort(trial, manifest, run_campaign(campaign, folder / "out", jobs=1).results)
            del levels[:step]
    return trial


def _sort(trial: Trial, manifest: Path, results: list[Result]) -> None:
    endings = {}
    for result in results:
        code = result.platform, result.same_code_as or f"{result.compiler} {result.opt}"
        if code not in endings:
            endings[code] = _ending(trial.mutant, manifest, result)
        trial.builds[endings[code]] += 1
        if endings[code] in FAULTS:
            cell = f"{result.platform}, {result.compiler}, {result.opt}"
            found = "; ".join(map(str, result.findings))
            trial.faults.append(f"{endings[code]}: {trial.mutant} ({cell}): {result.text} {found}")
