"""`make mutants`: prints how the checks fare on every mutant, and fails if one goes wrong."""

import argparse
import sys
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from leakbench.campaigns.plan.sweep import compilers_on_path
from mutation.kernels import KERNELS
from mutation.masked import MASKED_KINDS, ending, masked_mutants
from mutation.mutants import HARMLESS, LEAKS, UNMUTATED, mutant, unmutated
from mutation.trial import AT_ITS_LINE, CLEAN, ELSEWHERE, FAULTS, MADE_HARMLESS, try_mutant

_COLUMNS = "mutants", "found", AT_ITS_LINE, ELSEWHERE, MADE_HARMLESS, CLEAN, *FAULTS
_MASKED_UNMUTATED = "unmutated gadget"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each", type=int, default=39, help="mutants of each kind in C kernels")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--levels", type=int, default=2, help="levels tried at once on a leak")
    parser.add_argument("--gadgets", type=int, default=12, help="masked gadgets to mutate")
    given = parser.parse_args()
    print("Compilers: zig,", ", ".join(compiler.version for compiler in compilers_on_path()))
    kinds = *LEAKS, HARMLESS
    mutants = [mutant(kind, number, given.seed) for number in range(given.each) for kind in kinds]
    rows: dict[str, Counter[str]] = defaultdict(Counter)
    with ProcessPoolExecutor() as pool:
        every = [*mutants, *map(unmutated, KERNELS if given.each else ())]
        trials = pool.map(partial(try_mutant, at_once=given.levels), every)
        for done, trial in enumerate(trials, start=1):
            rows[trial.mutant.kind].update({"mutants": 1, "found": trial.found, **trial.builds})
            progress = f"{done} of {len(every)}: {trial.mutant}: {dict(trial.builds)}"
            print(progress, *trial.faults, sep="\n", file=sys.stderr, flush=True)
        masked = [each for k in range(given.gadgets) for each in masked_mutants(given.seed + k)]
        for each, ended in zip(masked, pool.map(ending, masked), strict=True):
            kind = each.kind if each.kind in MASKED_KINDS else _MASKED_UNMUTATED
            rows[kind].update({"mutants": 1, "found": ended == AT_ITS_LINE, ended: 1})
            print(f"{each}: {ended}", file=sys.stderr, flush=True)
    print("\nThe first two columns count mutants, and the others builds.\n")
    print("| Kind |", " | ".join(_COLUMNS), "|")
    print("|-" * (1 + len(_COLUMNS)) + "|")
    for kind in (*kinds, UNMUTATED, *MASKED_KINDS, _MASKED_UNMUTATED):
        print(f"| {kind} |", " | ".join(f"{rows[kind][column]:,}" for column in _COLUMNS), "|")
    return int(any(row[fault] for row in rows.values() for fault in FAULTS))


if __name__ == "__main__":
    sys.exit(main())
