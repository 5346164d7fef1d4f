"""Tests each study in a campaign, on a leaky kernel and on its clean twin."""

import shlex

import pytest
from bench import MASKED, SHARES, UNMASKED, on_board
from support import CLEAN, KEY, OUT, arg, command, sources

from leakbench.campaigns import load_campaign, run_campaign
from leakbench.errors import InputError
from leakbench.results import load_run

# Rejection, which is harmless; and with HARM, a time of its own for the output zero.
SAMPLER = """
void f(int32_t *out, const uint8_t *tape) {
    int i = 0;
    while (i < 39 && tape[i] > 127) i++;
    int32_t value = (tape[i] & 7) - 3;
    if (HARM && value == 0) __asm__ volatile(".rept 500; nop; .endr");
    out[0] = value;
}"""
TAPE = [arg("out", "output", "i32", 1), arg("tape", "secret", "u8", 40)]
# Two shares, one after the other.
PAIR = """
__attribute__((noinline)) void one(const volatile uint32_t *share, volatile uint32_t *out) {
    *out = *share;
    __asm__ volatile("movs r0, #0; movs r2, #0; push {r0}; pop {r0}" ::: "r0", "r2", "cc");
    for (volatile int i = 0; i < 150; i++) {}
}
void f(const uint32_t *key, uint32_t *out) {
    one(key, out);
    one(key + 1, out + 1);
    out[2] = 0;
}"""
PRODUCT = """
void f(const uint8_t *key, const uint16_t *c, volatile uint16_t *out) {
    for (int i = 0; i < 6; i++) out[i] = (uint32_t)key[i] * c[i] % 40961;
}"""
MODEL = """
from leakbench.analysis import weight

def product(inputs, part, guess):
    return weight(guess * inputs["c"][:, part] % 40961)
"""


def sampler(shop, harm):
    return shop.target(SAMPLER, TAPE, defines=[f"HARM={harm}"])


def verdicts(run):
    assert all(result.detectable for result in run.results if result.verdict == CLEAN)
    return {result.subject or result.channel: result.verdict for result in run.results}


@pytest.mark.parametrize(("harm", "verdict"), [(1, "leak"), (0, CLEAN)])
def test_a_rejection_loop_is_judged_by_its_output(shop, harm, verdict):
    target = sampler(shop, harm)
    assert shop.one("dudect", target, platforms=["cortex-m4"], traces=200).verdict == "leak"
    run = shop.run(target, checks=["grouped"], channels=["control", "power"], traces=1500)
    found = verdicts(run)
    assert found["cycles by output:zero"] == found["control by output:zero"] == verdict
    assert found["cycles by output:sign"] == found["control by output:sign"] == CLEAN
    assert (found["power by output:sign"], run.exit_status) == ("leak", 1)
    (control,) = (r for r in run.results if r.subject == "control by output:zero")
    assert any("nop" in source for source in sources(control)) == bool(harm)


def test_groups_by_a_bit_and_by_the_weight_of_an_argument(shop):
    target = shop.target(
        "void f(const uint32_t *key, volatile uint32_t *out) { out[0] = key[1] & 255; }"
    )
    by = ["key[1]:bit3", "key[1]:weight", "key[0]:bit3", "out:weight"]
    run = shop.run(target, checks=["grouped"], observe=["data"], by=by)
    assert [*verdicts(run).values()] == ["leak", "leak", CLEAN, "leak"]


def test_a_value_that_never_varies_gives_no_verdict(shop):
    run = shop.run(
        sampler(shop, 1),
        checks=["grouped", "snr", "information", "template"],
        observe=["cycles", "power"],
        by=["tape:sign"],
        traces=300,
    )
    assert {(r.verdict, "is the same in all" in r.reason) for r in run.results} == {
        ("inconclusive", True)
    }


@pytest.mark.parametrize(("harm", "bits"), [(1, 0.5436), (0, 0)])
def test_the_bits_that_time_gives_away(shop, harm, bits):
    observe = ["cycles", "path", "runs@kernel0.c:5", "addresses"]
    run = shop.run(sampler(shop, harm), checks=["information"], observe=observe, traces=6000)
    for result, exact in zip(run.results, [bits, bits, 0, 0], strict=True):
        assert result.metrics["bits_low"] <= exact <= result.metrics["bits_high"] < exact + 0.05
        assert result.verdict == ("leak" if exact else CLEAN)
    assert run.exit_status == 0


def test_the_bits_that_an_address_gives_away(shop):
    code = (
        "const uint32_t table[4] = {9, 8, 1, 2};\nvoid f(const uint32_t *key, "
        "uint32_t *out) {\nout[0] = table[key[0] & 3];\n}"
    )
    run = shop.run(
        shop.target(code), checks=["information"], observe=["address@kernel0.c:4", "path"]
    )
    assert sources(run.results[0], "address") == {"out[0] = table[key[0] & 3];"}
    assert [r.metrics["bits"] for r in run.results] == pytest.approx([2, 0], abs=0.01)


# With HARM, the output sets the address and the number of turns. Without, another byte does.
MARKED = """
static volatile uint8_t table[4];
static inline void walk(int32_t *out, const uint8_t *tape) {
    out[0] = tape[0] & 3;
    unsigned index = tape[!HARM] & 3;
    for (volatile unsigned i = 0; i < index; i++) {
        __asm__ volatile("nop"); /* @turn */
    }
    // @table-read
    table[index] = 1;
}"""


def marked(shop, header, harm=1):
    shop.write("walk.h", header)
    code = '#include "walk.h"\nvoid f(int32_t *out, const uint8_t *tape) { walk(out, tape); }'
    return shop.target(code, TAPE, defines=[f"HARM={harm}"])


@pytest.mark.parametrize(("harm", "verdict", "bits"), [(1, "leak", 2), (0, CLEAN, 0)])
def test_a_mark_stays_with_its_line(shop, harm, verdict, bits):
    for added, end in ((0, "\n"), (3, "\n"), (1, "\r\n")):
        target = marked(shop, ("/* more */\n" * added + MARKED).replace("\n", end), harm)
        observe = ["runs@walk.h:turn", "address@walk.h:table-read"]
        observe += [f"runs@walk.h:{7 + added}", f"address@walk.h:{10 + added}"]
        results = shop.run(target, checks=["information"], observe=observe).results
        assert [r.verdict for r in results] == [verdict] * 4
        assert [r.metrics["bits"] for r in results] == pytest.approx([bits] * 4, abs=0.01)
        assert [r.metrics for r in results[:2]] == [r.metrics for r in results[2:]]
        lines = [finding.line for r in results[:2] for finding in r.findings]
        assert lines == ([7 + added, 10 + added] if harm else [])


@pytest.mark.parametrize(
    ("more", "place", "message"),
    [
        (
            "",
            "walk.h:turns",
            "no mark `turns`: end a line with /* @turns */, or did you mean `turn`",
        ),
        ("/* @param is prose */", "walk.h:param", "no mark `param`"),
        ("int unused; // @turn", "walk.h:turn", "more than once, for lines 7 and 12"),
        ("int unused; // @idle", "walk.h:idle", "no code of its own"),
        ("", "kernel0.c:turn", "kernel0.c has no mark `turn`"),
        ("", "wlak.h:turn", "no source of that name"),
    ],
)
def test_a_mark_that_names_no_single_line_is_an_error(shop, more, place, message):
    target = marked(shop, f"{MARKED}\n{more}")
    result = shop.one("information", target, observe=[f"runs@{place}"], traces=200)
    assert (result.verdict, message in result.reason) == ("error", True), result.reason


def test_a_folder_tells_marks_in_files_of_one_name_apart(shop):
    for name in "ab":
        line = f"static inline void {name}(volatile int32_t *out, int x) {{ *out = x; }} // @store"
        shop.write(f"{name}/put.h", line)
    target = shop.target(
        '#include "a/put.h"\n#include "b/put.h"\n'
        "void f(int32_t *out, const uint8_t *tape) { a(out, 1); b(out, tape[0] & 3); }",
        TAPE,
    )
    assert "add its folder" in shop.one("information", target, observe=["runs@put.h:store"]).reason
    assert shop.one("information", target, observe=["runs@b/put.h:store"]).verdict == CLEAN


@pytest.mark.parametrize(("args", "verdict"), [(UNMASKED, "leak"), (MASKED, CLEAN)])
def test_histograms_snr_and_templates_tell_the_twins_apart(shop, args, verdict):
    checks = ["chi2", "snr", "template"]
    run = shop.run(
        shop.target(SHARES, args), checks=checks, observe=["power"], by=["key:weight"], traces=3000
    )
    assert [(r.verdict, bool(r.detectable)) for r in run.results] == [
        (verdict, verdict == CLEAN)
    ] * 3
    _, snr, template = run.results
    success = template.charts[0].curves[0].y
    if verdict == "leak":
        assert success[0] > success[2] > success[-1]
        assert snr.metrics["snr"] > 1
        assert "out[i] = share[i] * 3" in snr.findings[0].source
    else:
        assert max(success) < 100 * template.metrics["baseline"] + 3


@pytest.mark.parametrize(("shares", "verdict"), [(2, "leak"), (3, CLEAN)])
def test_a_pair_of_shares_is_found_and_both_lines_are_named(shop, shares, verdict):
    target = shop.target(PAIR, [arg("key", "secret", count=1, shares=shares, fixed=0), OUT])
    run = shop.run(
        target, checks=["tvla", "bivariate"], channels=["power"], orders=[1, 2], traces=800
    )
    assert [r.verdict for r in run.results] == [CLEAN, CLEAN, verdict]
    pairs = run.results[-1]
    assert (max(map(max, pairs.charts[0].heat.z)) > pairs.metrics["threshold"]) == (shares == 2)
    if shares == 2:
        first, second = pairs.findings[0], pairs.findings[0].partner
        assert [each.stack[-1].source for each in (first, second)] == [
            "one(key, out);",
            "one(key + 1, out + 1);",
        ]


def test_windows_that_miss_a_share_say_what_they_cover(shop):
    target = shop.target(PAIR, [arg("key", "secret", count=1, shares=2, fixed=0), OUT])
    result = shop.one("bivariate", target, windows=["0:40", "100:140"], traces=400)
    assert (result.verdict, "0:40 and 100:140" in result.summary) == (CLEAN, True)


@pytest.mark.parametrize(("more", "recovered"), [({}, 6), ({"shares": 2, "modulus": 251}, 1)])
def test_a_users_model_recovers_a_key_with_a_zero_unless_it_is_masked(shop, more, recovered):
    """When masked, 1 wins where `c` itself leaks, and is right by chance."""
    key = [7, 0, 1, 250, 99, 180]
    args = [
        arg("key", "secret", "u8", 6, range=[0, 250], fixed=key, **more),
        arg("c", "public", "u16", 6),
        arg("out", "output", "u16", 6),
    ]
    shop.write("models/mine.py", MODEL)
    text = (
        f"targets = '{shop.target(PRODUCT, args).name}'\nchecks = 'cpa'\nmodel = "
        "'models/mine.py:product'\ntraces = 500"
    )
    (result,) = run_campaign(load_campaign(shop.write("c.toml", text)), shop.path / "out").results
    assert (result.verdict, result.metrics["recovered_parts"]) == (
        "leak" if recovered == 6 else CLEAN,
        recovered,
    )
    assert (result.recovered == key, result.charts[0].curves[0].y[-1] == 1) == (recovered == 6,) * 2


# A random delay, then the key.
DELAYED = """
void f(const volatile uint32_t *key, const uint8_t *delay, volatile uint32_t *out) {
    for (volatile int i = 0; i < *delay; i++) out[1] = i * 0x9e3779b9;
    out[0] = key[0] & 1;
    for (volatile int i = *delay; i < 256; i++) out[2] = i * 0x9e3779b9;
}"""


@pytest.mark.parametrize(("more", "verdict"), [({}, "leak"), ({"shares": 2}, CLEAN)])
def test_a_leak_after_a_random_delay_is_found_on_its_line(shop, more, verdict):
    args = [arg("key", "secret", count=1, fixed=0, **more), arg("delay", "random", "u8", 1), OUT]
    result = shop.one("tvla", shop.target(DELAYED, args), channels=["power"], traces=400)
    assert (result.verdict, result.metrics["leaking_samples"]) == (verdict, 0)
    expected = ["out[0] = key[0] & 1;"] if verdict == "leak" else []
    assert [finding.source for finding in result.findings[:1]] == expected


@pytest.mark.parametrize(("args", "verdict"), [(UNMASKED, "leak"), (MASKED, CLEAN)])
@pytest.mark.parametrize("board", [False, True])
@pytest.mark.slow
def test_a_test_stops_early_only_on_a_leak(shop, args, verdict, board):
    target, settings = (
        shop.target(SHARES, args),
        {"channels": ["power"], "traces": 600, "stop_early": True},
    )
    result = on_board(shop, target, **settings) if board else shop.one("tvla", target, **settings)
    metrics = result.metrics
    assert (result.verdict, metrics["stopped_early"]) == (verdict, verdict == "leak")
    if verdict == "leak":
        assert metrics["traces"] == metrics["traces_to_detection"] < 300
    else:
        assert (result.charts[0].curves[0].x[-1], metrics["traces_to_detection"]) == (600, None)
        assert 0.5 < metrics["detectable_effect"] < 0.8
    if board:
        assert on_board(shop, target, **settings).metrics == metrics


def test_every_clean_result_says_what_it_would_have_caught(shop):
    target = shop.target("void f(const uint32_t *key, uint32_t *out) { out[0] = key[0]; }")
    run = shop.run(
        target,
        checks=["ctgrind", "taint", "dudect", "tvla"],
        channels=["control"],
        measurements=60_000,
        traces=600,
    )
    assert [(r.verdict, "95% power" in r.detectable) for r in run.results] == [(CLEAN, True)] * 5
    tvla = run.results[-1].metrics
    assert (1 - tvla["detectable_share"]) ** tvla["class_1"] == pytest.approx(0.05)


def test_a_results_command_makes_it_again(shop, monkeypatch):
    monkeypatch.chdir(shop.path)
    text = (
        "targets = 'knuth-yao'\nchecks = ['snr']\nseed = 5\nby = 'out:magnitude'\ntraces = "
        "300\nparameters = {batch = 1}\nnoise = 2"
    )
    (first,) = run_campaign(load_campaign(shop.write("c.toml", text)), "first").results
    assert first.command[:3] == ["leakbench", "check", "knuth-yao"], shlex.join(first.command)
    command(*first.command[1:], "--jobs", 1, "--out", "again", cwd=shop.path)
    assert load_run("again").results == [first]


@pytest.mark.parametrize(
    ("check", "settings", "message"),
    [
        ("grouped", {"by": ["out:parity"]}, "zero, sign, magnitude"),
        ("grouped", {"by": ["out[4]"]}, "the last element is 3"),
        ("grouped", {"by": ["out:bit40"]}, "32 bits"),
        ("information", {"observe": ["runs@kernel0.c:99"]}, "no code"),
        ("snr", {"by": ["key"], "traces": 5000}, "choose another, such as its weight"),
        ("bivariate", {"windows": ["0:2", "0:99999"]}, "must lie within"),
        ("cpa", {"model": "aes-sbox"}, "give `guesses`"),
        ("cpa", {"model": "aes-sbox", "guesses": [0, 9]}, "KeyError('input')"),
        ("cpa", {"model": "aes-sbox", "secret": "out"}, "secret argument"),
    ],
)
def test_what_does_not_fit_the_target_is_an_error(shop, check, settings, message):
    target = shop.target(
        "void f(const uint32_t *key, uint32_t *out) { out[0] = key[0]; }", [KEY, OUT]
    )
    result = shop.run(target, checks=[check], **{"traces": 200} | settings).results[0]
    assert (result.verdict, message in result.reason) == ("error", True), result.reason


@pytest.mark.parametrize(
    ("check", "settings", "message"),
    [
        ("cpa", {}, "needs a `model`"),
        ("cpa", {"model": "none.py:f"}, "does not exist"),
        ("information", {"observe": ["power"]}, "use snr or template"),
        ("snr", {"observe": ["cycles"]}, "must name a channel"),
        ("grouped", {"observe": ["time"]}, "use one of"),
        ("bivariate", {"windows": ["5:5", "0:1"]}, "FIRST:END"),
        ("grouped", {"platforms": ["cwlite-arm"]}, "`analyze` runs the studies"),
    ],
)
def test_wrong_settings_are_refused_at_once(shop, check, settings, message):
    with pytest.raises(InputError, match=message):
        shop.run("cdt-full-scan", checks=[check], **settings)


def test_a_secret_that_is_never_read_gives_no_verdict(shop):
    target = shop.target("void f(const uint32_t *key, uint32_t *out) { out[0] = 1; }")
    run = shop.run(
        target, checks=["chi2", "grouped"], observe=["power"], by=["key:bit0"], traces=400
    )
    assert [(r.verdict, "never read" in r.reason) for r in run.results] == [
        ("inconclusive", True)
    ] * 2


COIN = """
void f(const volatile uint32_t *key, uint32_t coin, volatile uint32_t *out) {
    if (coin & 1) for (int i = 0; i < SHARES; i++) { out[0] = key[i]; one(); }
}"""
CLEAR = """__attribute__((noinline)) void one(void) {
    __asm__ volatile("movs r3, #0; push {r3}; pop {r3}" ::: "r3", "cc");
}"""


@pytest.mark.parametrize(("shares", "checks"), [(1, ["chi2", "grouped"]), (2, ["bivariate"])])
def test_a_leak_that_only_some_calls_reach(shop, shares, checks):
    args = [arg("key", "secret", count=1, fixed=0, shares=shares), arg("coin", "random"), OUT]
    target = shop.target(CLEAR + COIN, args, defines=[f"SHARES={shares}"])
    run = shop.run(target, checks=checks, observe=["power"], by=["key:weight"])
    assert [result.verdict for result in run.results] == ["leak"] * len(checks)


def test_a_rare_value_with_code_that_no_reference_ran(shop):
    code = """void f(const uint32_t *key, volatile uint32_t *out) {
        if ((out[0] = key[0] & 4095) == 0) for (int i = 0; i < 9; i++) out[1] = 0;
    }"""
    run = shop.run(
        shop.target(code), checks=["grouped"], observe=["address"], by=["out:zero"], traces=250_000
    )
    assert run.results[0].verdict == "leak"


@pytest.mark.parametrize(
    ("mask", "slow", "check", "verdict"),
    [
        (255, "== 100", "information", "leak"),
        (2**30 - 1, "& 1", "information", "inconclusive"),
        (-1, "== 9", "snr", "inconclusive"),
    ],
)
def test_values_that_are_rare_or_too_many_are_never_clean(shop, mask, slow, check, verdict):
    code = f"""void f(const uint32_t *key, volatile uint32_t *out) {{
        if ((out[0] = key[0] & {mask}) {slow}) __asm__ volatile(".rept 9; nop; .endr");
    }}"""
    result = shop.one(
        check, shop.target(code), observe=["cycles", "power"], by=["out"], traces=4000
    )
    assert (result.verdict, result.detectable) == (verdict, None)


def test_an_input_is_read_after_prepare_and_before_the_call(shop):
    code = """
    void fill(int class, uint64_t seed, uint32_t *key, uint32_t *out) { key[0] = key[1] >> 5; }
    void f(uint32_t *key, uint32_t *out) {
        if (key[0] & 1) __asm__ volatile(".rept 9; nop; .endr");
        key[0] >>= 1;
    }"""
    run = shop.run(
        shop.target(code, prepare="fill"),
        checks=["grouped"],
        observe=["cycles"],
        by=["key:bit0", "key:bit1"],
        traces=400,
    )
    assert [result.verdict for result in run.results] == ["leak", CLEAN]
