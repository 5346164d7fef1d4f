"""A seeded sample of `make mutants`, and the evidence by which it calls a build harmless."""

from dataclasses import replace

import pytest
from support import ARM_GCC, RISCV_GCC, built

from mutation.gadgets import leaking_lines
from mutation.kernels import observe
from mutation.masked import MASKED_KINDS, ending, masked_mutants
from mutation.mutants import HARMLESS, LEAKS, UNMUTATED, Mutant, mutant
from mutation.oracle import is_harmless
from mutation.trial import AT_ITS_LINE, CLEAN, try_mutant

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("number", "kind"), list(enumerate([*LEAKS, HARMLESS])))
def test_no_escape_and_no_false_alarm(number, kind):
    """One level of each mutant, so that the sample stays short."""
    level = ["O0", "O1", "O2", "O3", "Os", "Oz"][number % 6]
    compilers = ["zig", "gcc", ARM_GCC, RISCV_GCC]
    trial = try_mutant(mutant(kind, 0, seed=1), opts=[level], compilers=compilers)
    assert (trial.faults, trial.builds.total()) == ([], 4)
    assert trial.builds[CLEAN] if kind == HARMLESS else trial.found


@pytest.mark.parametrize("platform", ["host", "cortex-m4"])
@pytest.mark.parametrize(
    ("statement", "harmless"),
    [
        ("lb_s = V * 3;", True),
        ("for (uint32_t n = V & 1; n; n--) lb_s = n;", False),
        ("lb_a[V & 1] = 1;", False),
        ("lb_s = V / lb_s;", False),
        ("__builtin_prefetch((const char *)lb_a + (V & 1));", False),
    ],
)
def test_the_oracle_tells_leaks_from_harmless_code(tmp_path, platform, statement, harmless):
    seen = next(each for each in observe("mlkem-compress") if each.twins(each.parities))
    planted = Mutant("branch", "mlkem-compress", (), seen.place, statement)
    planted = replace(planted, twins=seen.twins(seen.parities))
    assert is_harmless(planted, built(planted.write(tmp_path), platform)) == harmless


@pytest.mark.parametrize(("statement", "harmless"), [("lb_s = V;", True), ("lb_s = V / 3;", False)])
def test_the_oracle_counts_a_division_routine_only_at_the_planted_line(
    tmp_path, statement, harmless
):
    """This kernel divides public sizes, which on the Cortex-M0 takes a routine."""
    seen = next(each for each in observe("cdt-merge-exchange") if each.twins(each.parities))
    twins = seen.twins(seen.parities)
    planted = Mutant("division", "cdt-merge-exchange", (), seen.place, statement, twins=twins)
    assert is_harmless(planted, built(planted.write(tmp_path), "cortex-m0", opt="O0")) == harmless


@pytest.mark.parametrize("kind", MASKED_KINDS)
def test_probing_agrees_with_the_oracle_on_masked_mutants(kind):
    own = [each for each in masked_mutants(seed=1) if each.kind in (kind, UNMUTATED)]
    leaking = next(each for each in own if leaking_lines(each.ops))
    harmless = [each for each in own if not leaking_lines(each.ops)][-1]
    assert (ending(leaking), ending(harmless)) == (AT_ITS_LINE, CLEAN)
