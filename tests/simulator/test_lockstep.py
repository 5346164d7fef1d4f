"""The lock-step engine and the interpreter give what Unicorn gives, bit for bit, or decline."""

import random

import numpy as np
import pytest
import random_thumb
from single_step import Stepper, encodings
from support import CLEAN, KEY, OUT, arg, gcc_for, runner, runs_on, sources, thumb

from leakbench.simulator.cores import CORES
from leakbench.simulator.emulator import Emulator
from leakbench.simulator.isa import elements
from leakbench.simulator.isa.effect import Op
from leakbench.simulator.noise import noise_table
from leakbench.targets import list_targets
from leakbench.targets.inputs import as_bytes

M_CORES = ["cortex-m0", "cortex-m3", "cortex-m4", "cortex-m33"]
COLUMNS = "fetch", "bus", "control", "address", "data", "power"
ENGINE = {"engine", "unicorn_because"}


def columns(recordings, traces):
    parts = []
    for part, made in recordings:
        made.add_power(noise_table(4.0), 0, traces[part], 0)
        parts.append([np.diff(made.starts), *(getattr(made, name).copy() for name in COLUMNS)])
    return dict(
        zip(["length", *COLUMNS], map(np.concatenate, zip(*parts, strict=True)), strict=True)
    )


def assert_alike(emulator, calls):
    """Compare the samples, results and cycles of all three engines, none of which may decline."""
    oracle, traces = Emulator(emulator.build, emulator.inputs, engine="unicorn"), np.arange(calls)
    theirs, together, singly = (emulator.inputs.frames(traces, traces) for _ in range(3))
    cycles = np.stack(oracle.time(emulator.inputs.frames(traces, traces)))
    expected = columns(oracle.record(theirs), traces)
    one_by_one = (
        (slice(i, i + 1), made) for i in range(2) for _, made in emulator.record(singly[i : i + 1])
    )
    for found in columns(emulator.record(together), traces), columns(one_by_one, traces):
        assert not emulator.lanes.engine.refusal, emulator.lanes.refusal
        for name, samples in found.items():
            wrong = np.flatnonzero(samples != expected[name][: len(samples)])[:1]
            around = (expected["fetch"][max(at - 4, 0) : at + 1] for at in wrong)
            assert not wrong.size, (name, [emulator.code[int(at)].text for at in next(around)])
    assert np.array_equal(as_bytes(together), as_bytes(theirs))
    assert np.array_equal(as_bytes(singly)[:2], as_bytes(theirs)[:2])
    for count in calls, 2:
        some = emulator.inputs.frames(traces[:count], traces[:count])
        assert np.array_equal(emulator.time(some), cycles[:, :count])
    assert (emulator.lanes.engine.refusal, emulator.unlifted) == ("", None)
    assert emulator.stack_used == oracle.stack_used


def on_both_vector_paths(emulator, monkeypatch):
    for portable in "01":
        monkeypatch.setenv("LEAKBENCH_PORTABLE", portable)
        assert_alike(Emulator(emulator.build, emulator.inputs), 37)


@pytest.mark.parametrize("platform", M_CORES)
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in (1, 2, 3))])
def test_random_instructions_on_both_vector_paths(shop, monkeypatch, platform, seed):
    args = [
        arg("key", "secret", count=32),
        arg("scratch", "random", count=128),
        arg("edges", "public", count=16, fixed=random_thumb.EDGES),
    ]
    body = random_thumb.body(random.Random(seed), platform, 700)
    emulator = shop.assembled(platform, body, args, fpu=platform in M_CORES[2:])
    on_both_vector_paths(emulator, monkeypatch)


# These load some registers from the key, to which the last register that they load points.
LOADS = {
    "cortex-a9": "vldm r11, {d0-d15}; vldm r11, {d16-d31}; ldm r11, {r0-r10, r12}",
    "aarch64": "; ".join(
        [f"ldp x{i}, x{i + 1}, [x28, #{8 * i}]" for i in range(0, 28, 2)]
        + [f"ldr q{i}, [x28, #{16 * (i % 16)}]" for i in range(32)]
    ),
    "rv32": "; ".join(f"lw x{i}, {4 * i}(x31)" for i in range(3, 31)),
    "rv64": "; ".join(f"ld x{i}, {8 * i}(x31)" for i in range(3, 31)),
}
KEY_POINTER = {
    "cortex-a9": ("r11", 11),
    "aarch64": ("x28", 28),
    "rv32": ("x31", 30),
    "rv64": ("x31", 30),
}


@pytest.mark.parametrize("platform", LOADS)
@pytest.mark.parametrize("tries", [1500, pytest.param(12_000, marks=pytest.mark.long)])
def test_random_encodings_on_both_vector_paths(shop, monkeypatch, platform, tries):
    core, rng, (pointer, slot) = CORES[platform], random.Random(tries), KEY_POINTER[platform]
    stepper, kept, lines = Stepper(core, False), {slot, core.stack_pointer, core.link}, []
    for code, found in encodings(core, False, rng, tries):
        effect = found.effect
        accesses = any(step.op in (Op.LOAD, Op.STORE) for step in effect.steps)
        if effect.exact and not (effect.jump or accesses or kept & dict(effect.writes).keys()):
            words, _ = stepper.random_state(rng, stepper.place(code).effect)
            if all(stepper.in_unicorn(words, flags << 28) for flags in (0, 2, 8, 15)):
                lines += [] if len(lines) % 8 else [LOADS[platform]]
                lines.append(f".byte {', '.join(map(str, code[: found.size]))}")
    first, back = {"cortex-a9": ("mov {}, r0", "bx lr"), "aarch64": ("mov {}, x0", "ret")}.get(
        platform, ("mv {}, a0", "ret")
    )
    body = "; ".join([first.format(pointer), *lines, back])
    assert len(lines) > 100
    key = arg("key", "secret", count=64)
    on_both_vector_paths(shop.assembled(platform, body, [key], fpu=True), monkeypatch)


# Calls part in every way: in loops, calls, recursion, a table of jumps, and at divisions.
PARTING = """
static volatile uint8_t table[67];
__attribute__((noinline)) static uint32_t deep(uint32_t n) {
    return n ? table[n] + 3 * deep(n / 2) : 1;
}
void f(const uint32_t *key, volatile uint32_t *out) {
    for (uint32_t x = key[0] | 1; x; x >>= 3) {
        switch (x & 7) {
        case 0: out[0] += key[1] / (x | 1); break;
        case 1: table[x % 67] = x; break;
        case 2: out[1] ^= deep(x % 60); continue;
        case 3: out[x >> 3 & 3] = x * out[2]; break;
        case 4: for (uint32_t i = 0; i < (key[2] & 3); i++) out[2] += table[i]; break;
        case 5: if ((int32_t)key[3] < 0) return; break;
        default: out[3] += (uint64_t)x * key[3] >> 32;
        }
        out[3] = out[3] > x ? out[3] - x : x;
    }
}"""


@pytest.mark.parametrize("platform", CORES)
@pytest.mark.parametrize(
    ("gcc", "opt"), [(False, "O2"), pytest.param(True, "Os", marks=pytest.mark.slow)]
)
def test_calls_that_part_and_meet_again(shop, platform, gcc, opt):
    assert_alike(
        runner(shop.target(PARTING), platform, gcc_for(platform) if gcc else "zig", opt), 256
    )


def _builds():
    for number, target in enumerate(t for t in list_targets() if runs_on(t, "cortex-a9")):
        for i, platform in enumerate(p for p in CORES if runs_on(target, p)):
            for k, cc in enumerate(("zig", gcc_for(platform))):
                turn = (number + 3 * i + 7 * k) % 64
                marks = [pytest.mark.slow] if turn else []
                marks += [pytest.mark.long] if turn % 8 else []
                yield pytest.param(target.name, platform, cc, marks=marks)


@pytest.mark.parametrize(("name", "platform", "cc"), [*_builds()])
def test_the_catalogue(name, platform, cc):
    assert_alike(runner(name, platform, cc), 6)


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
    if (key[0] % 197 == 3) out[WHERE] = x / (key[2] | 1);
}"""


@pytest.mark.parametrize("portable", ["0", "1"])
def test_sums_are_taken_back_when_a_rare_call_parts(shop, monkeypatch, portable):
    monkeypatch.setenv("LEAKBENCH_PORTABLE", portable)
    results = run_on_both_engines(
        shop, shop.target(RARE, defines=["WHERE=1"]), orders=[1, 2, 3], traces=1500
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
        ("ldr r2, [r0]; mrs r3, apsr", "at `mrs"),
    ],
)
def test_what_it_declines_is_recorded(shop, body, why):
    target = shop.target(
        thumb(f"{body}; bx lr".replace(";", "\n")), [KEY | {"fixed": 0}, OUT], suffix=".S", fpu=True
    )
    result = shop.one("tvla", target, channels=["data"], traces=200)
    assert (result.verdict, result.metrics["engine"]) == ("leak", "unicorn")
    assert why in result.metrics["unicorn_because"]


def test_a_call_that_uses_much_memory_is_interpreted_alone(shop):
    code = (
        "uint32_t big[80000];\nvoid f(const uint32_t *key, uint32_t *out) { for (int i = 0; "
        "i < 80000; i++) big[i] = key[0] + i; }"
    )
    (result,) = run_on_both_engines(shop, shop.target(code), channels=["control"], traces=10)
    assert result.metrics["engine"] == "interpreter"
    assert "256 KiB" in result.metrics["unicorn_because"]


def test_accesses_across_words_and_pages(shop):
    body = (
        "ldr r2, [r0]; mov r3, sp; bic r3, #1020; sub r3, #2; str r2, [r3]; ldrh r1, [r3, #1]; "
        "and r2, #7; str r1, [r3, r2]; ldr r1, [r3, r2]; vldr d0, [r0]; sub r3, #2; "
        " vstr d0, [r3]; bx lr"
    )
    assert_alike(shop.assembled("cortex-m4", body, [KEY], fpu=True), 40)


@pytest.mark.parametrize("check", ["tvla", "dudect", "taint"])
def test_an_instruction_that_is_lifted_wrongly_is_an_error(shop, monkeypatch, check):
    target = shop.target("void f(const uint32_t *key, uint32_t *out) { out[0] = key[0] ^ key[1]; }")
    monkeypatch.setitem(elements._BINARY, "eor", lambda a, b, signed: a | b)
    result = shop.one(check, target, channels=["power"], platforms=["cortex-m4"])
    assert (result.verdict, "Unicorn" in result.reason) == ("error", True)


def test_a_call_that_needs_unicorn_starts_again_from_what_the_last_one_left(shop):
    code = """static uint32_t calls, kept;
    void f(const uint32_t *key, volatile uint32_t *out) {
        uint32_t before = kept;
        kept = ++calls == 1 ? key[0] : 0;
        if (calls == 2) {
            out[1] = (float)out[2] * 1.5f;
            out[before & 3] = 1;
        }
    }"""
    result = shop.one("taint", shop.target(code, fpu=True), platforms=["cortex-m4"])
    assert sources(result, "address") == {"out[before & 3] = 1;"}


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
