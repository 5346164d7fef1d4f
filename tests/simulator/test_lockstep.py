"""The lock-step engine gives what Unicorn gives, bit for bit, or leaves the call to it."""

import random

import numpy as np
import pytest
import random_thumb
from support import ARM_GCC, CLEAN, KEY, OUT, arg, runner, runs_on, thumb

from leakbench.capture import engines
from leakbench.capture.checkpoint import CaptureSettings
from leakbench.simulator.emulator import RECORDING_SAMPLES
from leakbench.simulator.isa import thumb as lifter
from leakbench.simulator.isa.lifting import Word
from leakbench.simulator.lockstep import LockStep
from leakbench.simulator.noise import noise_table
from leakbench.targets import list_targets
from leakbench.targets.inputs import as_bytes
from leakbench.targets.platforms.bare_metal import EmulatorSettings

M_CORES = ["cortex-m0", "cortex-m3", "cortex-m4"]
COLUMNS = "fetch", "bus", "control", "address", "data", "power"
ENGINE = {"engine", "unicorn_because"}


def assert_alike(emulator, calls):
    traces = np.arange(calls)
    theirs, ours = (emulator.inputs.frames(traces, traces) for _ in range(2))
    expected = {name: [] for name in COLUMNS}
    for part, made in emulator.record(theirs):
        made.add_power(noise_table(4.0), 0, traces[part])
        for name, parts in expected.items():
            parts.append(getattr(made, name).copy())
    fetch, bus, *_ = whole = [
        np.concatenate(parts).reshape(calls, -1) for parts in expected.values()
    ]
    engine = LockStep(emulator, fetch[0], bus[0], noise_table(4.0))
    made = engine.record(ours, traces)
    assert made, engine.refusal
    for name, samples in zip(COLUMNS, whole, strict=True):
        wrong = np.flatnonzero((getattr(made, name).reshape(calls, -1) != samples).any(axis=0))
        assert not wrong.size, (
            name,
            [emulator.decode(int(at)).text for at in fetch[0, max(wrong[0] - 4, 0) : wrong[0] + 1]],
        )
    assert np.array_equal(as_bytes(ours), as_bytes(theirs))


@pytest.mark.parametrize("platform", M_CORES)
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_random_instructions_on_both_vector_paths(shop, monkeypatch, platform, seed):
    args = [
        arg("key", "secret", count=32),
        arg("scratch", "random", count=128),
        arg("edges", "public", count=16, fixed=random_thumb.EDGES),
    ]
    body = random_thumb.body(random.Random(seed), platform, 700)
    emulator = shop.assembled(platform, body, args, fpu=platform == "cortex-m4")
    for portable in "01":
        monkeypatch.setenv("LEAKBENCH_PORTABLE", portable)
        assert_alike(emulator, 37)


def _builds():
    for number, target in enumerate(t for t in list_targets() if runs_on(t, "cortex-m4")):
        for i, platform in enumerate(M_CORES):
            for cc in ("zig", ARM_GCC):
                quick = (platform, cc) == ("cortex-m4", "zig") and number % 4 == 0
                long = platform != "cortex-m4" and (number + i) % 4 > 0
                marks = ([] if quick else [pytest.mark.slow]) + ([pytest.mark.long] if long else [])
                yield pytest.param(target.name, platform, cc, marks=marks)


@pytest.mark.parametrize(("name", "platform", "cc"), [*_builds()])
def test_the_catalogue(name, platform, cc):
    """A kernel that takes many paths is given one input in all lanes, so its code is compared
    too."""
    emulator = runner(name, platform, cc)
    inputs, traces = emulator.inputs, np.arange(6)
    paths = {
        made.fetch.tobytes()
        for i in traces
        for _, made in emulator.record(inputs.frames(traces[i : i + 1], traces[i : i + 1]))
    }
    if len(paths) > 1:
        frames = inputs.frames
        inputs.frames = lambda traces, reference_calls: frames(0 * traces, 0 * reference_calls)
    assert_alike(emulator, min(6, RECORDING_SAMPLES // (max(map(len, paths)) // 4)))


def run_on_both_engines(shop, target, **settings):
    """Return the results of the engine, which must be those of Unicorn."""
    runs = [
        shop.run(target, checks=["tvla"], engine=engine, jobs=2, **settings).results
        for engine in ("auto", "unicorn")
    ]
    ours, theirs = (
        [r.model_dump(exclude={"command": True, "metrics": ENGINE}) for r in results]
        for results in runs
    )
    assert ours == theirs
    assert runs[1][0].metrics.get("engine") != "lock-step"
    return runs[0]


# Past the first tile of sums, a rare key takes a branch, or leaves its buffer.
RARE = """
void f(const uint32_t *key, volatile uint32_t *out) {
    uint32_t x = key[1];
    for (int i = 0; i < 2200; i++) out[x & 3] = x = x * 5 + 1;
    if (key[0] % 97 == 3) out[WHERE] = x / (key[2] | 1);
}"""


@pytest.mark.parametrize("portable", ["0", "1"])
def test_lanes_that_part_ways_are_left_to_unicorn(shop, monkeypatch, portable):
    monkeypatch.setenv("LEAKBENCH_PORTABLE", portable)
    results = run_on_both_engines(
        shop, shop.target(RARE, defines=["WHERE=1"]), orders=[1, 2, 3], traces=900
    )
    control = results[0]
    assert (control.metrics["engine"], control.verdict) == ("lock-step", "leak")
    assert control.metrics["samples"] > control.metrics["shortest"] > 8192


@pytest.mark.parametrize("where", [4, 1 << 20, -(1 << 26)])
def test_a_lane_that_leaves_its_buffer_is_unicorns_to_explain(shop, where):
    (result,) = run_on_both_engines(
        shop, shop.target(RARE.replace("2200", "9"), defines=[f"WHERE={where}"]), channels=["power"]
    )
    assert (result.verdict, "wrote" in result.reason) == ("error", True)


def test_addresses_that_masks_choose_a_window_and_prepare(shop):
    code = """
    uint32_t table[64];
    void fill(int class, uint64_t seed, uint32_t *key, uint8_t *masks, uint32_t *out) {
        for (int i = 0; i < 64; i++) table[i] = masks[0] * i;
    }
    __attribute__((noinline)) uint32_t g(uint32_t at, uint32_t x) { return table[at & 63] ^ x; }
    void f(const uint32_t *key, const uint8_t *masks, uint32_t *out) {
        out[0] = g(key[0], key[1]);
        out[1] = g(masks[1], key[1]);
    }"""
    args = [KEY, arg("masks", "random", "u8", 3), OUT]
    for call, verdict in ((1, "leak"), (2, CLEAN)):
        target = shop.target(code, args, prepare="fill", window="g", window_call=call)
        (result,) = run_on_both_engines(shop, target, channels=["address"], traces=700)
        assert (result.metrics["engine"], result.verdict) == ("lock-step", verdict), result.text


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("ldr r2, [r0]; vmov s0, r2; vadd.f32 s0, s0, s0", "lacks the instruction, at `vadd.f32"),
        ("ldr r2, [r0]; lsls r2, #1; bcc 1f; nop; 1:", "paths part, at `blo"),
        ("ldr r2, [r0]; mrs r3, apsr", "at `mrs"),
        ("ldr r2, [r0]; mov r3, sp; bic r3, #1020; sub r3, #2; str r2, [r3]", "not aligned"),
    ],
)
def test_what_it_declines_is_recorded(shop, body, why):
    target = shop.target(
        thumb(f"{body}; bx lr".replace(";", "\n")), [KEY | {"fixed": 0}, OUT], suffix=".S", fpu=True
    )
    result = shop.one("tvla", target, channels=["data"], traces=200)
    assert (result.verdict, result.metrics["engine"]) == ("leak", "unicorn")
    assert why in result.metrics["unicorn_because"]


def test_a_call_that_uses_much_memory_is_declined(shop):
    code = (
        "uint32_t big[80000];\nvoid f(const uint32_t *key, uint32_t *out) { for (int i = 0; "
        "i < 80000; i += 32) big[i] = key[0]; }"
    )
    assert "256 KiB" in engines.lock_step(
        runner(shop.target(code), "cortex-m4"), EmulatorSettings(), CaptureSettings()
    )


def test_an_engine_that_is_wrong_is_caught_before_it_is_used(shop, monkeypatch):
    target = shop.target("void f(const uint32_t *key, uint32_t *out) { out[0] = key[0] ^ key[1]; }")
    monkeypatch.setitem(lifter._LOGIC, "eor", Word.__or__)
    result = shop.one("tvla", target, channels=["power"])
    assert (result.verdict, "engine and Unicorn disagree" in result.reason) == ("error", True)


def test_the_noise_raises_no_false_alarm_in_a_million_traces(shop):
    """Nothing but noise varies after the first few samples, so t must be standard normal there."""
    code = thumb("ldr r2, [r0]\n" + "nop\n" * 300 + "bx lr")
    target = shop.target(code, [arg("key", "secret", count=1, shares=2, fixed=0), OUT], suffix=".S")
    run = shop.run(
        target, checks=["tvla"], channels=["power"], orders=[1, 2, 3], traces=10**6, alpha=0.05
    )
    for result in run.results:
        t = np.array(result.trace.t)
        assert (result.verdict, len(t) > 300) == (CLEAN, True)
        assert t.std() == pytest.approx(1, abs=0.13)
        assert abs(t.mean()) < 0.2
        assert all(abs(np.corrcoef(t[lag:], t[:-lag])[0, 1]) < 0.2 for lag in (1, 2, 3))
