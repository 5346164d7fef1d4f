"""The tvla check, on leaky kernels and their clean twins."""

import pytest
from support import ARM_GCC, CLEAN, KEY, OUT, arg, sources, thumb

from leakbench.campaigns import make_campaign
from leakbench.ctcheck.check import JobContext
from leakbench.metrics import T_CAP
from leakbench.targets.toolchain.build import Builder

MASKS = arg("masks", "random", count=4)
SHARED = arg("key", "secret", count=1, shares=2)
HEAD = "void f(const uint32_t *key, volatile uint32_t *out)"
MASKED_HEAD = "void f(const uint32_t *key, volatile uint32_t *out, const uint32_t *masks)"
both_compilers = pytest.mark.parametrize("cc", ["zig", ARM_GCC])


def verdicts(results):
    return [results[channel].verdict for channel in ("control", "address", "data", "power")]


def assembly(shop, body, args=(KEY, OUT)):
    return shop.target(thumb(body + "\n bx lr"), args, suffix=".S")


def test_constant_time_code_leaks_its_values_alone(shop):
    results = shop.tvla(
        shop.target(HEAD + "{\n out[1] = 5;\n out[0] = key[0] * 3;\n}", [{**KEY, "fixed": 0}, OUT])
    )
    assert verdicts(results) == [CLEAN, CLEAN, "leak", "leak"]
    power = results["power"]
    assert "out[0] = key[0] * 3;" in sources(power, "power")
    assert "out[1] = 5;" not in sources(power)
    assert power.simulated
    assert power.metrics["max_t"] > power.metrics["threshold"]
    assert power.metrics["classic_leak"]
    assert results["control"].metrics["classic_leak"] is False
    assert "No leak found in 2,000 simulated traces" in results["control"].summary


@both_compilers
def test_a_lookup_inlined_from_a_header_is_traced_to_its_line(shop, cc):
    shop.write(
        "inc/sbox.h",
        "static const volatile uint8_t table[16] = {1, 2, 3};\n"
        "static inline uint32_t lookup(uint32_t x) {\n return table[x & 15];\n}\n",
    )
    code = '#include "sbox.h"\n' + HEAD + "{\n out[0] = lookup(key[0]);\n out[1] = key[1];\n}"
    target = shop.target(code, include_dirs=["inc"])
    results = shop.tvla(target, compilers=[cc])
    assert verdicts(results)[:2] == [CLEAN, "leak"]
    (finding,) = results["address"].findings
    assert (finding.kind, finding.function, finding.file, finding.line) == (
        ("address", "lookup", "inc/sbox.h", 3)
    )
    assert [(place.function, place.line) for place in finding.stack] == [("lookup", 3), ("f", 4)]


def test_a_rare_branch_is_a_leak_whatever_t(shop):
    body = "ldrb r2, [r0]\n cmp r2, #7\n bne 1f\n nop\n b 2f\n 1: nop\n nop\n 2:"
    results = shop.tvla(assembly(shop, body))
    control = results["control"]
    assert control.metrics["max_t"] < control.metrics["threshold"]
    assert control.metrics["shortest"] == control.metrics["samples"]
    assert verdicts(results)[:2] == ["leak", CLEAN]
    assert sources(control, "branch") == {"bne 1f"}


def test_addresses_that_toggle_equally_many_bits_still_leak(shop):
    # After key[0], the addresses key + 4 and key + 8 are both one bit away.
    body = "ldr r2, [r0]\n and r2, #1\n adds r2, #1\n ldr r3, [r0, r2, lsl #2]"
    address = shop.tvla(assembly(shop, body))["address"]
    assert (address.verdict, address.metrics["max_t"]) == ("leak", 0)
    assert sources(address) == {"ldr r3, [r0, r2, lsl #2]"}


@pytest.mark.parametrize(
    ("conditional", "address"), [("addne r3, #1", CLEAN), ("strne r2, [r1]", "leak")]
)
def test_conditional_execution_is_no_branch(shop, conditional, address):
    results = shop.tvla(assembly(shop, f"ldr r2, [r0]\n tst r2, #1\n it ne\n {conditional}"))
    assert verdicts(results)[:2] == [CLEAN, address]


LOOP = """{{
    uint32_t turns = {}[0] & 7;
    while (turns--) __asm__ volatile("nop");
    out[0] = 1;
    out[1] = {};
}}"""


@both_compilers
def test_lengths_that_the_secret_sets_leak_and_the_loop_is_blamed(shop, cc):
    results = shop.tvla(shop.target(HEAD + LOOP.format("key", 2)), compilers=[cc])
    assert verdicts(results) == ["leak"] * 4
    for result in results.values():
        assert any("while" in line for line in sources(result, "branch"))
        others = sources(result, "branch") | sources(result, "address")
        assert not any("out[" in line for line in others)
        plot = result.trace
        late = [
            p
            for s, p in zip(plot.sample, plot.place, strict=True)
            if s > result.metrics["parted_at"]
        ]
        assert set(late) == {-1}


def test_lengths_that_random_inputs_set_do_not_leak(shop):
    head = MASKED_HEAD.replace("const uint32_t *key", "const volatile uint32_t *key")
    target = shop.target(head + LOOP.format("masks", "key[0]"), [SHARED, OUT, MASKS])
    results = shop.tvla(target)
    assert verdicts(results) == [CLEAN] * 4
    assert results["power"].metrics["shortest"] < results["power"].metrics["samples"]


def test_a_secret_branch_is_found_behind_a_random_delay(shop):
    body = """
        ldrb r3, [r2]
    1:  subs r3, #1
        bpl 1b
        ldr r3, [r0]
        lsrs r3, #1
        bcc 2f
        nop
    2:"""
    control = shop.tvla(assembly(shop, body, [KEY, OUT, MASKS]))["control"]
    assert sources(control) == {"bcc 2f"}


def test_a_leak_after_a_random_delay_has_a_line_at_first_order_alone(shop):
    code = MASKED_HEAD + LOOP.format("masks", "key[0]")
    results = shop.tvla(shop.target(code, [{**KEY, "fixed": 0}, OUT, MASKS]))
    assert verdicts(results) == [CLEAN, CLEAN, "leak", "leak"]
    assert results["data"].findings[0].source == "out[1] = key[0];"
    second = shop.one("tvla", shop.path / "kernel0.toml", channels=["data"], orders=[2])
    (finding,) = second.findings
    assert "cannot be given a line" in finding.detail


@pytest.mark.parametrize(("unmask", "verdict"), [("eors r2, r3", "leak"), ("nop", CLEAN)])
def test_a_rare_branch_in_masked_code(shop, unmask, verdict):
    body = f"ldrd r2, r3, [r0]\n {unmask}\n uxtb r2, r2\n cmp r2, #7\n bne 1f\n nop\n 1:"
    control = shop.tvla(assembly(shop, body, [SHARED, OUT]))["control"]
    assert control.metrics["max_t"] < control.metrics["threshold"]
    assert control.metrics["parted_at"] is not None
    assert control.verdict == verdict


@pytest.mark.parametrize("seed", range(6))
def test_a_secret_address_on_a_path_that_random_inputs_seldom_take(shop, seed):
    body = (
        "ldrb r3, [r2]\n ldrb r2, [r0]\n cmp r3, #32\n bhs 1f\n and r2, #3\n strb r3, [r1, r2]\n 1:"
    )
    address = shop.one(
        "tvla", assembly(shop, body, [KEY, OUT, MASKS]), channels=["address"], seed=seed
    )
    assert sources(address) == {"strb r3, [r1, r2]"}


@pytest.mark.parametrize(("rare", "verdict"), [("key[0]", "leak"), ("key[0] ^ masks[0]", CLEAN)])
def test_a_rare_secret_branch_among_many_rare_random_ones(shop, rare, verdict):
    code = f"""{MASKED_HEAD} {{
        for (int i = 1; i < 256; i++)
            while ((masks[i] + out[1]) % 1024 == 0) out[1] = 1 + out[1];
        if (({rare}) % 256 == 77) __asm__ volatile("nop; nop; nop; nop; nop");
    }}"""
    target = shop.target(code, [KEY, OUT, MASKS | {"count": 256}])
    assert shop.one("tvla", target, channels=["control"]).verdict == verdict


def test_a_conditional_return_is_not_blamed_on_the_closing_brace(shop):
    code = HEAD + "{\n if (key[0] & 1)\n  for (int i = 0; i < 9; i++) out[0] = 1;\n}"
    assert sources(shop.one("tvla", shop.target(code), channels=["control"])) == {"if (key[0] & 1)"}


def test_code_without_a_line_is_given_none(shop):
    body = (
        '.file 1 "kernel0.S"\n .loc 1 9\n ldrb r2, [r0]\n and r2, #3\n .loc 1 0\n ldrb r2, [r1, r2]'
    )
    (finding,) = shop.one("tvla", assembly(shop, body), channels=["address"]).findings
    assert (finding.function, finding.line, finding.source) == ("f", None, None)


@pytest.mark.parametrize(("index", "verdict"), [("key[0] ^ key[1]", "leak"), ("key[1]", CLEAN)])
def test_a_lookup_by_one_share_does_not_leak_at_first_order(shop, index, verdict):
    target = shop.target(HEAD + f"{{ out[({index}) & 3] = 1; }}", [SHARED, OUT])
    assert shop.one("tvla", target, channels=["address"]).verdict == verdict


# A load from `out` between the two shares clears the bus and the register.
APART = "ldr r2, [r0]\n ldr r2, [r1]\n ldr r2, [r0, #4]"


@pytest.mark.parametrize(
    ("body", "masks", "verdict"),
    [
        (APART, {}, CLEAN),
        (APART, {"zero_masks": True}, "leak"),
        ("ldr r2, [r0]\n ldr r3, [r0, #4]", {}, "leak"),  # they meet on the bus
    ],
)
def test_masking(shop, body, masks, verdict):
    power = shop.tvla(assembly(shop, body, [SHARED | masks, OUT]))["power"]
    assert power.verdict == verdict
    assert power.metrics["fixed_values"] == 2


def test_shares_in_one_sample_leak_at_second_order(shop):
    body = "ldr r2, [r0]\n ldr r3, [r1]\n ldr r3, [r0, #4]\n cmp r2, r3"
    target = assembly(shop, body, [SHARED, OUT])
    run = shop.run(target, checks=["tvla"], channels=["data"], orders=[1, 2], traces=6000)
    assert [(r.order, r.verdict) for r in run.results] == [(1, CLEAN), (2, "leak")]
    assert sources(run.results[1]) == {"cmp r2, r3"}


def test_the_worst_fixed_value_is_reported(shop):
    def power(*values):
        key = arg("key", "secret", count=1, fixed_values=list(values))
        return shop.tvla(assembly(shop, "ldr r2, [r0]", [key]))["power"]

    assert power(0xFFFF).verdict == CLEAN  # it has the average weight
    worst = power(0xFFFF, 0, 0xFFFF0000)
    assert (worst.verdict, worst.metrics["fixed"]) == ("leak", "key = 0")


def test_an_infinite_t_is_capped_and_flagged(shop):
    body = "ldr r2, [r0]\n cmp r2, #0\n ite eq\n moveq r3, #0\n movne r3, #255"
    data = shop.tvla(assembly(shop, body, [{**KEY, "fixed": 0}, OUT]))["data"]
    assert (data.metrics["max_t"], data.metrics["max_t_capped"]) == (T_CAP, True)
    assert "Infinity" not in (shop.path / "out/results.json").read_text()


@both_compilers
def test_a_leak_in_the_c_library_is_pinned_on_its_caller(shop, cc):
    code = "#include <string.h>\nint f(void *a, void *b, size_t n) {\n return memcmp(a, b, n);\n}"
    args = [{**KEY, "fixed": 0}, OUT, arg("n", "public", "usize", fixed=16)]
    (finding,) = shop.tvla(shop.target(code, args), compilers=[cc])["control"].findings
    assert finding.source == "return memcmp(a, b, n);"
    assert finding.stack[0].function == "memcmp"


@pytest.mark.parametrize("traces", [1, 3, 60])
def test_too_few_traces_are_inconclusive(shop, traces):
    results = shop.tvla(shop.target(HEAD + "{ out[0] = key[0]; }"), traces=traces)
    assert verdicts(results)[:2] == ["inconclusive"] * 2
    assert set(verdicts(results)) <= {"inconclusive", "leak"}


def test_workers_change_nothing_and_the_seed_does(shop):
    def results(jobs, seed):
        settings = {"checks": ["tvla"], "orders": [1, 2, 3], "traces": 3001, "seed": seed}
        return shop.run("cdt-binary-search", jobs=jobs, **settings).results

    alone = results(1, 0)
    assert alone == results(5, 0)
    assert alone != results(1, 1)


@pytest.mark.slow
def test_false_alarms_of_the_whole_check_stay_within_alpha(shop):
    """Paths, addresses, lengths and two-valued samples all vary here, and none with the secret."""
    body = "ldr r2, [r0]\n asrs r3, r2, #31\n and r3, r2, #12\n ldr r3, [r1, r3]\n"
    body += "1: lsrs r2, #1\n bcs 1b"
    target = shop.target(thumb(body + "\n bx lr"), [{**SHARED, "fixed": 0}, OUT], suffix=".S")
    (job,) = make_campaign([target], checks=["tvla"], orders=[1, 2, 3], alpha=0.01, traces=400).jobs
    made = Builder().build(job.manifest, job.platform, job.compiler, job.opt)
    work = JobContext(job.platform_settings)
    runs = [
        job.check.run(made, job.settings.model_copy(update={"seed": seed}), work)
        for seed in range(300)
    ]
    for outcomes in zip(*runs, strict=True):
        assert sum(outcome.verdict != CLEAN for outcome in outcomes) <= 0.01 * len(runs)
