"""dudect's statistics on made-up times, and only gross effects on the real clock."""

import dataclasses
import io
import re
import subprocess
import threading

import capstone
import numpy as np
import pytest
import scipy.stats
from elftools.elf.elffile import ELFFile
from support import CLEAN, KEY, OUT, ROOT

from leakbench.ctcheck.dudect import Timing, judge
from leakbench.targets.sources import INCLUDE_DIR
from leakbench.targets.toolchain.compilers import find_compiler

N = 100_000


def compiled(directory, *flags):
    source = str(ROOT / "tests/ctcheck/dudect_replay.c")
    arguments = [*flags, "-O2", "-Wall", "-Wextra", "-Werror", f"-I{INCLUDE_DIR}", source, "-lm"]
    find_compiler("zig").run([*arguments, "-o", "replay"], directory, "compile")
    return directory / "replay"


@pytest.fixture(scope="module")
def replay(tmp_path_factory):
    program = compiled(tmp_path_factory.mktemp("dudect"))

    def result(labels, times):
        lines = "".join(f"{c} {t}\n" for c, t in zip(labels, times.astype(int), strict=True))
        printed = subprocess.run([program], input=lines, capture_output=True, text=True, check=True)
        return map(float, printed.stdout.split())

    return result


@pytest.fixture
def rng():
    return np.random.default_rng(8)


def noisy(rng, centre=200):
    """Times with the rare, huge delays that interrupts cause."""
    return rng.normal(centre, 10, N) + (rng.random(N) < 0.01) * rng.exponential(1e5, N)


@pytest.mark.parametrize("centre", [200, 3000])
def test_cropping_finds_a_cycle_that_interrupts_hide(replay, rng, centre):
    labels = rng.integers(0, 2, N)
    times = (noisy(rng, centre) + labels).astype(int)
    t, order, kept, effect = replay(labels, times)
    assert abs(scipy.stats.ttest_ind(times[labels == 0], times[labels == 1]).statistic) < 4
    assert (t < -10, order, effect) == (True, 1, pytest.approx(-1, abs=0.25))
    crop = times <= np.sort(times)[round(kept * N) - 1]
    welch = scipy.stats.ttest_ind(*(times[crop & (labels == c)] for c in (0, 1)), equal_var=False)
    assert t == pytest.approx(welch.statistic, rel=1e-9)


def test_equal_times_raise_no_alarm(replay, rng):
    for _ in range(5):
        t, *_ = replay(rng.integers(0, 2, N), noisy(rng))
        assert abs(t) < 5


def test_the_second_order_test_finds_a_difference_in_spread(replay, rng):
    labels = rng.integers(0, 2, N)
    t, order, _, effect = replay(labels, 1000 + rng.normal(0, 50, N) * (1 + 0.1 * labels))
    assert (t < -10, order, effect) == (True, 2, pytest.approx(-5, abs=1))


def test_the_monotonic_clock(tmp_path):
    program = compiled(tmp_path, "-DDUDECT_MONOTONIC_CLOCK")
    assert subprocess.check_output([program, "2000"], text=True).endswith("ns: leak\n")


@pytest.mark.parametrize(
    ("machine", "engine", "fenced"),
    [
        ("x86_64", (capstone.CS_ARCH_X86, capstone.CS_MODE_64), "mfence lfence rdtsc lfence"),
        ("aarch64", (capstone.CS_ARCH_ARM64, 0), r"dsb ish isb mrs x\d+, cntvct_el0 isb"),
    ],
)
def test_both_readings_of_the_counter_are_fenced(tmp_path, machine, engine, fenced):
    made = compiled(tmp_path, "-c", "-target", f"{machine}-linux-gnu")
    code = ELFFile(io.BytesIO(made.read_bytes())).get_section_by_name(".text").data()
    text = " ".join(
        f"{i.mnemonic} {i.op_str}".strip() for i in capstone.Cs(*engine).disasm(code, 0)
    )
    readings = len(re.findall("rdtsc|cntvct", text))
    assert len(re.findall(fenced, text)) == readings >= 2


MEASURED = Timing(
    t=2.0,
    order=1,
    kept=0.9,
    effect=0.1,
    error=0.05,
    unit="cycles",
    threshold=10,
    enough=10_000,
    counts=[11_000, 11_000],
    bins=np.array([[90, 9000, 9000], [95, 2000, 2000]]),
)


@pytest.mark.parametrize(
    ("change", "verdict", "words"),
    [
        ({}, CLEAN, "No leak found in 22,000 measurements"),
        ({"t": -11, "effect": -3}, "leak", "3.00 ± 0.05 cycles less"),
        ({"t": np.inf}, "leak", "longer"),
        ({"t": 7}, "inconclusive", "too much for chance"),
        ({"enough": 12_000}, "inconclusive", "Only 22,000"),
        ({"bins": np.array([[0, 11_000, 11_000]])}, "inconclusive", "too coarse"),
        (
            {"counts": [0, 0], "bins": np.zeros((0, 3), int), "order": 0, "t": 0},
            "inconclusive",
            "Only 0",
        ),
    ],
)
def test_verdicts(change, verdict, words):
    outcome = judge(dataclasses.replace(MEASURED, **change), suspicious=5.3)
    assert outcome.verdict == verdict
    assert words in (outcome.summary or outcome.reason)


SPIN = """void f(const uint32_t *key, uint32_t *out) {{
    for (volatile uint32_t i = 0; i < {}; i++) {{}}
    out[0] = key[0];
}}"""
ZERO_KEY = [KEY | {"fixed": 0}, OUT]


def test_a_leaky_kernel_and_its_twin_on_the_real_clock(shop):
    leaky = shop.one(
        "dudect", shop.target(SPIN.format("(key[0] & 1023)"), ZERO_KEY), platforms=["host"]
    )
    clean = shop.one(
        "dudect", shop.target(SPIN.format(100), ZERO_KEY), platforms=["host"], measurements=50_000
    )
    assert (leaky.verdict, leaky.findings[0].kind, leaky.metrics["effect"] < 0) == (
        "leak",
        "timing",
        True,
    )
    assert clean.verdict in (CLEAN, "inconclusive")  # the real clock may be noisy
    bars = clean.histogram
    assert (
        sum(bars.fixed) + sum(bars.random) + bars.beyond == clean.metrics["measurements"] >= 50_000
    )


@pytest.mark.parametrize(
    ("turns", "budget"), [(10, {"measurements": 500}), (10**6, {"seconds": 0.2})]
)
def test_too_little_to_say(shop, turns, budget):
    result = shop.one("dudect", shop.target(SPIN.format(turns)), platforms=["host"], **budget)
    assert result.verdict == "inconclusive"
    assert "raise `measurements` or `seconds`" in result.reason


def test_no_other_thread_is_alive_while_it_measures(shop, monkeypatch):
    threads, before = [], set(threading.enumerate())
    wait = subprocess.Popen.wait

    def watched(process, timeout=None):
        if "time" in process.args:
            threads.extend(type(thread).__name__ for thread in set(threading.enumerate()) - before)
        return wait(process, timeout)

    monkeypatch.setattr(subprocess.Popen, "wait", watched)
    shop.run(
        "cdt-binary-search",
        "cdt-full-scan",
        checks=["ctgrind", "dudect", "tvla"],
        traces=200,
        measurements=1000,
    )
    assert set(threads) == {"Timer"}  # the time-out, asleep
