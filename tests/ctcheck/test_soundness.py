"""Each proof, witness and refutation agrees with Unicorn, which runs every input."""

import os
from collections import Counter

import numpy as np
import pytest
import random_programs
from support import CLEAN, CORES, built

from leakbench.ctcheck.check import JobContext
from leakbench.ctcheck.taint import Taint, TaintSettings

pytestmark = pytest.mark.slow


def judged(shop, seed, kind, bits):
    """Check one program, assert that nothing false is claimed, and return what was claimed."""
    target = random_programs.write(shop, f"{kind} {seed}", kind, bits)
    build = built(
        target, "cortex-m4" if kind == "thumb" else kind, opt=["O2", "Os", "O0"][seed % 3]
    )
    context = JobContext(build.platform.settings_type())
    (outcome,) = Taint().run(build, TaintSettings(seed=seed, solver_seconds=30), context)
    truth, held = random_programs.behaviour_of(build), build.manifest.args[1].held_values or None
    where = f"{kind}, seed {seed}: {outcome.text}"
    if outcome.proof:
        assert not truth.leaks(None if outcome.proof == "all-inputs" else held), where
    if outcome.verdict == "inconclusive":
        assert "never read" in outcome.reason, where
    assert outcome.verdict == "leak" or not truth.leaks(held), where
    for finding in outcome.refuted:
        alike = finding.kind == "latency" and outcome.findings  # `timing` is of the whole call
        assert alike or not truth.differs(truth.at(finding), held), f"{where} {finding}"
    for finding in (each for each in outcome.findings if each.confirmed):
        pairs = [(int(each["mode"], 16), int(each["key"], 16)) for each in finding.witness]
        one, other = rows = [*map(truth.inputs.index, pairs)]
        shown = truth.at(finding)[rows]
        assert truth.classes[one] == truth.classes[other], where
        assert np.any((shown[0] != shown[1]) & (shown >= 0).all(0)), f"{where} {finding}"
    claims = Counter(
        {
            outcome.proof or outcome.verdict: 1,
            "refuted": len(outcome.refuted),
            "confirmed": sum(finding.confirmed for finding in outcome.findings),
        }
    )
    claims["false alarm"] = outcome.verdict == "leak" and not truth.leaks(held)
    return +claims


@pytest.mark.parametrize("kinds", [["thumb"] * 8, CORES], ids=["assembly", "c"])
def test_random_programs_of_10_bits(shop, kinds):
    claims = sum((judged(shop, seed, kinds[seed % 8], 10) for seed in range(32)), Counter())
    assert min(claims[each] for each in ("all-inputs", "refuted", "confirmed")) >= 3, claims
    assert claims[CLEAN] + claims["false alarm"] <= 3, claims


@pytest.mark.long
@pytest.mark.parametrize("kind", ["thumb", *CORES])
def test_many_random_programs_of_16_bits(shop, kind):
    seeds = range(100, 100 + int(os.environ.get("PROGRAMS", "200")))
    claims = sum((judged(shop, seed, kind, 12 if seed % 4 else 16) for seed in seeds), Counter())
    print(kind, dict(claims))
    assert min(claims[each] for each in ("all-inputs", "refuted", "confirmed")) >= 3, claims
