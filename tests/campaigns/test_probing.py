"""probing finds shares that meet in each element, names the cause, and passes their twins."""

import signal
import threading

import pytest
from masked import (
    CLEAN_SEQUENCES,
    SEQUENCES,
    SHARED,
    expected_marks,
    in_one_function,
    marks,
    written,
)
from support import CLEAN, CORES, OUT, arg, command, ctrl_c_interrupts

from leakbench.campaigns import accept_findings, make_campaign, run_campaign
from leakbench.elements import WORDING
from leakbench.errors import InputError
from leakbench.reports import compare, redact
from leakbench.results import load_run

LEAKING = [text for _, text in SEQUENCES.values()]
M4 = "cortex-m4"


def probing(shop, target, platform=M4, **settings):
    return shop.one("probing", target, platforms=[platform], **settings)


def test_each_sequence_is_found_at_its_two_lines_in_its_element(shop):
    result = probing(shop, in_one_function(shop, LEAKING))
    assert marks(result) == expected_marks(SEQUENCES)
    assert all(
        "shares 0 and 1 of `key` follow one another" in f.detail
        and f.remedy
        and f.secrets == ["key"]
        for f in result.findings
    )
    guessed = {f.source[-2:] for f in result.findings if "not known" in f.detail}
    assert guessed == {str([*SEQUENCES].index("unknown port"))}


def test_the_twins_and_the_clean_sequences_are_clean(shop):
    target = in_one_function(shop, LEAKING + CLEAN_SEQUENCES, twins=True)
    result = probing(shop, target, traces=5000)
    assert (result.verdict, result.simulated) == (CLEAN, True)
    assert "5,000 simulated calls" in result.summary
    assert "among them an STM32F303" in result.assumptions[0]


@pytest.mark.parametrize("half", [0, 1])
def test_an_element_that_is_off_loses_its_findings_and_no_others(shop, half):
    off = sorted({element for element, _ in SEQUENCES.values()})[half::2]
    result = probing(shop, in_one_function(shop, LEAKING), elements_off=off)
    kept = {each for each in expected_marks(SEQUENCES) if each[0] not in off}
    # The shared bus shows two loads or two stores in a row, and a shadow shows only on a port.
    optional = {"data-bus", "branch-shadow", "operand-port-b"}
    assert {each[0] for each in marks(result) ^ kept} <= optional
    assert not {each[0] for each in marks(result)} & {*off}
    assert ", ".join(off) in " ".join(result.assumptions)


def test_a_sentence_names_the_shares_the_element_and_both_instructions(shop):
    body = "ldr r2, [r1];ldr r0, [r0];ldr r3, [r1, #4];ands r0, r2;ands r0, r3;bx lr"
    (finding,) = probing(shop, written(shop, M4, body)).findings
    assert finding.detail == (
        "Here shares 0 and 1 of `key` follow one another on operand port B: "
        "`ands r0, r2` (kernel0.S:10), then `ands r0, r3` (kernel0.S:11)."
    )
    assert (finding.partner.line, finding.line, finding.kind) == (10, 11, "power")


def test_it_names_only_the_argument_whose_shares_meet(shop):
    args = [arg("other", "secret", count=1, shares=3), SHARED]
    body = "ldr r2, [r0];ldr r3, [r1];ldr r12, [r1, #4];bx lr"
    (finding,) = probing(shop, written(shop, M4, body, args)).findings
    assert (finding.secrets, "`other`" in finding.detail) == (["key"], False)


@pytest.mark.parametrize(("type_", "verdict"), [("u16", "leak"), ("u32", CLEAN)])
def test_shares_in_one_word_leak_together(shop, type_, verdict):
    args = [OUT, SHARED | {"type": type_}]
    target = written(shop, M4, "ldrb r2, [r1];bx lr", args)
    result = probing(shop, target)
    assert result.verdict == verdict
    assert [(f.element, f.partner, f.detail[:4]) for f in result.findings] in (
        [],
        [("read-bus", None, "Bits")],
    )
    assert probing(shop, target, elements_off="bit-interaction").verdict == CLEAN


@pytest.mark.parametrize(("other", "verdict"), [("[r1, #4]", "leak"), ("[r0]", CLEAN)])
def test_two_operands_meet_even_if_the_result_hides_them(shop, other, verdict):
    body = f"ldr r2, [r1];ldr r3, [r0];ldr r3, {other};usad8 r12, r2, r3;bx lr"
    off = ["result-bus", "register"]
    result = probing(shop, written(shop, M4, body), elements_off=off)
    assert (result.verdict, {f.element for f in result.findings} - {"alu-inputs"}) == (
        verdict,
        set(),
    )


def test_an_unmasked_value_is_one_finding_without_the_transitions_that_follow(shop):
    body = "ldr r2, [r1];ldr r3, [r0];ldr r3, [r1, #4];eor r12, r2, r3;mov r12, r0;bx lr"
    (finding,) = probing(shop, written(shop, M4, body)).findings
    assert (finding.element, finding.partner, finding.line) == ("result-bus", None, 10)
    assert "is made from shares 0 and 1 of `key`" in finding.detail


def test_secret_branches_and_addresses_have_their_own_kinds(shop):
    body = "ldr r2, [r1];and r2, #4;ldr r3, [r0, r2];cbz r2, 1f;nop;1: bx lr"
    leaky = probing(shop, written(shop, M4, body, [OUT, arg("key", "secret", count=1)]))
    kinds = {(f.kind, f.element) for f in leaky.findings if f.kind != "power"}
    assert kinds == {("branch", "program-counter"), ("address", "address-bus")}
    assert probing(shop, written(shop, M4, body)).verdict == CLEAN  # that uses one share


# For each instruction set: load a share, load a public word, AND, and return.
_SETS = {
    "aarch64": ("ldr x{}, [x1, #{}]", "ldr x9, [x0]", "and x{0}, x{1}, x{2}", "ret", (2, 3, 9)),
    "rv64": ("{l} a{}, {}(a1)", "{l} a4, 0(a0)", "and a{0}, a{1}, a{2}", "ret", (2, 3, 4)),
    "arm": ("ldr r{}, [r1, #{}]", "ldr r0, [r0]", "ands r{0}, r{2}", "bx lr", (2, 3, 0)),
}


@pytest.mark.parametrize("platform", CORES)
def test_every_core_has_buses_and_ports(shop, platform):
    load, public, both, leave, (x, y, zero) = _SETS[
        "arm" if "cortex" in platform else platform.replace("rv32", "rv64")
    ]
    size = 8 if platform.endswith("64") else 4
    args = [OUT, SHARED | {"type": f"u{8 * size}"}]

    def checked(flushed):
        flush = [both.format(zero, zero, zero)] if flushed else []
        uses = [both.format(zero, zero, x), *flush, both.format(zero, zero, y)]
        loads = [load.format(x, 0, l="lw" if size == 4 else "ld"), public.format(l="lw")]
        loads.insert(2 if flushed else 1, load.format(y, size, l="lw" if size == 4 else "ld"))
        return probing(
            shop, written(shop, platform, ";".join([*loads, *uses, leave]), args), platform
        )

    leaky, clean = checked(False), checked(True)
    assert {f.element for f in leaky.findings} == {"read-bus", "operand-port-b"}
    assert clean.verdict == CLEAN
    measured = platform in ("cortex-m0", "cortex-m3", M4)
    assert ("rests on published measurements" in clean.assumptions[0]) == measured


@pytest.mark.parametrize(
    ("platform", "body"),
    [
        (
            "cortex-a9",
            "vldr d0, [r1];vldr d4, [r0];vldr d2, [r1, #8];vand d6, d4, d0;|vand d6, d4, d4;"
            "vand d6, d4, d2;bx lr",
        ),
        (
            "aarch64",
            "ldr d0, [x1];ldr d4, [x0];ldr d2, [x1, #8];and v6.8b, v4.8b, v0.8b;"
            "|and v6.8b, v4.8b, v4.8b;and v6.8b, v4.8b, v2.8b;ret",
        ),
    ],
)
def test_shares_meet_in_the_vector_unit(shop, platform, body):
    args = [OUT, SHARED | {"type": "u64"}]
    leaky = ";".join(line for line in body.split(";") if line[0] != "|")
    results = [
        probing(shop, written(shop, platform, text, args), platform)
        for text in (leaky, body.replace("|", ""))
    ]
    assert [[f.element for f in result.findings] for result in results] == [["vector-unit"], []]


LOOP = (
    "mov r12, #{};1: ldr r2, [r1], #4;{}ldr r3, [r1], #4;ldr r2, [r0];ldr r3, [r0];"
    "subs r12, #1;bne 1b;bx lr"
)


def test_a_thousand_turns_of_a_loop_are_one_finding(shop):
    args = [OUT, SHARED | {"count": 1000, "interleave": 1}]
    run = shop.run(
        written(shop, M4, LOOP.format(1000, ""), args, name="loop"), checks="probing", traces=500
    )
    (finding,) = run.results[0].findings
    assert (finding.element, finding.samples) == ("read-bus", 1000)
    page = (shop.path / "out/report.html").read_text()
    (shown,) = page.split('id="finding-')[1:]
    for text in ("Two values meet on the read bus", "◀ first", "◀ second", "load a public word"):
        assert text in shown
    assert "shares 0 and 1 of <code>key</code> follow" in shown
    fixed = written(shop, M4, LOOP.format(1000, "ldr r3, [r0];"), args, name="loop")
    after = shop.run(fixed, checks="probing", traces=500)
    assert [change.status for change in compare(run, after)] == ["fixed"]
    hidden = redact(run).results[0].findings[0]
    assert (hidden.element, "ldr" in hidden.model_dump_json()) == ("read-bus", False)


def test_the_report_has_a_finding_for_each_cause(shop):
    names = ["a", "mov keeps a", "two loads"]
    probing(shop, in_one_function(shop, [SEQUENCES[name][1] for name in names]))
    first, second = (shop.path / "out/report.html").read_text().split('id="finding-')[1:]
    assert {"and 1 more" in each.partition("</summary>")[0] for each in (first, second)} == {
        True,
        False,
    }


@pytest.mark.parametrize(("between", "verdict"), [("", "leak"), ("ldr r3, [r0];", CLEAN)])
def test_random_delays_hide_nothing_and_raise_no_alarm(shop, between, verdict):
    body = (
        "push {r4, r5};ldm r2, {r4, r5};and r4, #7;and r5, #7;1: subs r4, #1;bpl 1b;ldr r12, [r1];"
        f"{between}2: subs r5, #1;bpl 2b;ldr r3, [r1, #4];pop {{r4, r5}};bx lr"
    )
    target = written(shop, M4, body, [OUT, SHARED, arg("delays", "random", count=2)])
    result = probing(shop, target)
    assert (result.verdict, result.metrics["engine"]) == (verdict, "lock-step")
    assert {f.element for f in result.findings} <= {"read-bus"}


def test_a_path_that_few_calls_take_is_stated(shop):
    body = "ldr r3, [r1];ldr r2, [r2];lsls r2, #27;bne 1f;nop;1: bx lr"
    result = probing(shop, written(shop, M4, body, [OUT, SHARED, arg("pick", "random", count=1)]))
    assert (result.verdict, "too few calls to show a leak" in result.summary) == (CLEAN, True)


@pytest.mark.parametrize(
    ("shares", "window", "verdict"), [(2, 16, "leak"), (3, 16, CLEAN), (2, 3, CLEAN)]
)
def test_order_2_tests_pairs_within_its_window(shop, shares, window, verdict):
    body = "ldr r2, [r1];ldr r3, [r0];nop;nop;nop;nop;ldr r12, [r1, #4];bx lr"
    target = written(shop, M4, body, [OUT, SHARED | {"shares": shares}])
    first, second = shop.run(target, checks="probing", orders=[1, 2], pair_window=window).results
    assert (first.verdict, second.verdict, second.order) == (CLEAN, verdict, 2)
    if verdict == "leak":
        assert all("shares 0 and 1 of `key`" in f.detail and f.partner for f in second.findings)
    else:
        assert f"pairs up to {window} instructions apart" in second.summary
        assert ("expect a pair further apart" in second.summary) == (shares == 2)


def test_order_2_finds_a_transition_with_a_third_share_and_rotated_shares(shop):
    three = [OUT, SHARED | {"shares": 3}]
    body = "ldr r2, [r1];{}ldr r3, [r1, #4];ldr r12, [r0];ldr r12, [r1, #8];bx lr"
    found = [
        probing(
            shop, written(shop, M4, body.format(between), three), orders=2, elements_off="register"
        ).verdict
        for between in ("", "ldr r3, [r0];")
    ]
    assert found == ["leak", CLEAN]
    rotated = f"ldr r2, [r1];{'nop;' * 8}ror r3, r2, #5;ldr r12, [r0];ldr r12, [r1, #4];bx lr"
    off = ["operand-port-a", "operand-port-b"]
    result = probing(shop, written(shop, M4, rotated), orders=2, pair_window=3, elements_off=off)
    assert result.verdict == "leak"


def test_order_2_says_that_a_first_order_leak_left_pairs_untested(shop):
    result = probing(shop, written(shop, M4, "ldm r1, {r2, r3};bx lr"), orders=2)
    assert (result.verdict, "Pairs of probes were not tested" in result.incomplete) == (
        "leak",
        True,
    )


def test_too_few_calls_and_unread_secrets_are_inconclusive(shop):
    reads = written(shop, M4, "ldr r2, [r1];bx lr")
    few, unread = probing(shop, reads, traces=100), probing(shop, written(shop, M4, "bx lr"))
    assert (few.verdict, "raise `traces`" in few.reason) == ("inconclusive", True)
    assert (unread.verdict, "never read" in unread.reason) == ("inconclusive", True)


def test_what_it_cannot_do_is_refused(shop):
    target = written(shop, M4, "ldr r2, [r1];mov r3, #0x10000;1: subs r3, #1;bne 1b;bx lr")
    with pytest.raises(InputError, match="orders 1 and 2"):
        probing(shop, target, orders=3)
    with pytest.raises(InputError, match="did you mean `read-bus`"):
        probing(shop, target, elements_off="readbus")
    long = probing(shop, target, orders=2)
    assert (long.verdict, "125,000" in long.reason, "`pair_window`" in long.reason) == (
        "error",
        True,
        True,
    )


def test_its_command_makes_the_result_again(shop):
    target = written(shop, M4, "ldm r1, {r2, r3};bx lr")
    options = "--checks", "probing", "--platform", M4, "--elements-off", "flags,shifter"
    done = command("check", target.name, *options, "--pair-window", 4, cwd=shop.path)
    assert (done.returncode, "load a public word" in done.stdout) == (1, True)
    before = load_run(shop.path / "leakbench-out/check").results[0]
    command(*before.command[1:], "--out", "again", cwd=shop.path)
    assert load_run(shop.path / "again").results[0] == before


@pytest.mark.slow
def test_the_masked_ntt_and_its_control(shop):
    masked, control = (
        probing(shop, name, traces=600) for name in ("ntt-masked", "ntt-masked-zero-masks")
    )
    assert (masked.verdict, control.verdict) == (CLEAN, "leak")
    assert (masked.unexpected, control.unexpected) == (False, False)


def test_a_baseline_accepts_the_causes_that_were_reviewed_and_no_others(shop):
    def run(body, **settings):
        target = written(shop, M4, f"ldr r2, [r1];ldr r3, [r0];ldr r3, [r1, #4];{body};bx lr")
        text = target.read_text().replace(target.stem, "same")
        shop.write("same.S", target.with_suffix(".S").read_text())
        return shop.run(shop.write("same.toml", text), checks="probing", **settings)

    baseline, reviewed = shop.path / "baseline.toml", "mov r12, r2;eor r12, r3, r0"
    assert accept_findings(run(reviewed, elements_off="register"), baseline, "Measured.") == 1
    assert run(reviewed, elements_off="register", baseline=baseline).exit_status == 0
    assert run(reviewed, baseline=baseline).exit_status == 1
    unmasked = run("mov r0, r2;nop;eor r12, r3, r0", elements_off="register", baseline=baseline)
    assert [f.accepted for f in unmasked.results[0].findings] == [None]


@pytest.mark.parametrize(
    ("body", "element"),
    [
        (
            "str r2, [r4];bl rnd;|str r4, [r4];ldr r3, [r5, #4];ldr r0, [r4];str r3, [r4, #4]",
            "write-bus",
        ),
        ("bl rnd;|mov r2, r4;ldr r2, [r5, #4]", "register"),
    ],
)
def test_a_supplied_generator_clears_nothing(shop, body, element):
    def checked(middle):
        head = "push {r4, r5, lr};mov r4, r0;mov r5, r1;ldr r2, [r1];ldr r3, [r0]"
        text = f"{head};{middle};pop {{r4, r5, pc}}"
        rng = [{"function": "rnd", "returns": "u32", "role": "random"}]
        off = ["data-bus", "read-bus", "operand-port-a", "operand-port-b"]
        return probing(shop, written(shop, M4, text, rng=rng), elements_off=off)

    leaky = checked(";".join(line for line in body.split(";") if line[0] != "|"))
    clean = checked(body.replace("|", ""))
    assert ({f.element for f in leaky.findings}, clean.verdict) == ({element}, CLEAN)
    assert "leakbench supplies drives no element" in " ".join(clean.assumptions)


@pytest.mark.parametrize(("shares", "verdict"), [(2, "leak"), (4, CLEAN)])
def test_shares_in_the_halves_of_a_vector_meet(shop, shares, verdict):
    args = [OUT, SHARED | {"type": "u64", "shares": shares}]
    target = written(shop, "aarch64", "ldr q0, [x1];not v1.16b, v0.16b;ret", args)
    assert (
        probing(shop, target, "aarch64", elements_off=["read-bus", "data-bus"]).verdict == verdict
    )


def test_what_the_model_does_not_know_or_does_not_test_is_inconclusive(shop):
    exclusive = probing(shop, written(shop, M4, "ldr r2, [r1];strex r3, r2, [r0];bx lr"))
    assert (exclusive.verdict, "`strex r3, r2, [r0]`" in exclusive.reason) == ("inconclusive", True)
    plain = written(shop, M4, "ldr r2, [r1];str r2, [r0];bx lr")
    assert probing(shop, plain).verdict == CLEAN
    assert "nothing was tested" in probing(shop, plain, elements_off=[*WORDING]).reason


def test_a_long_call_is_refused_even_if_the_first_is_short(shop):
    body = "ldr r2, [r1];lsls r2, #31;lsrs r2, #10;1: subs r2, #1;bpl 1b;bx lr"
    target = written(shop, M4, body, [OUT, arg("key", "secret", count=1, fixed=0)])
    assert "2,000,000" in probing(shop, target).reason


def test_it_stops_at_once_when_interrupted(shop):
    def interrupt(step, done, total):
        if "probing" in step and done:
            reported.append(done)
            if len(reported) == 100:  # by then the main thread waits, and cannot miss a signal
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    reported, target = [], written(shop, M4, "ldr r2, [r1];bx lr")
    campaign = make_campaign([target], checks="probing", traces=10**8)
    with ctrl_c_interrupts(), pytest.raises(KeyboardInterrupt):
        run_campaign(campaign, shop.path / "out", progress=interrupt)
    assert max(reported) < 10**8  # of twice as many, for the two fixed values


@pytest.mark.parametrize(("between", "verdict"), [("nop", "leak"), ("xor zero, a4, a4", CLEAN)])
def test_the_zero_register_takes_a_result_but_a_nop_clears_nothing(shop, between, verdict):
    loads = "lw a2, 0(a1);lw a4, 0(a0);lw a3, 4(a1)"
    body = f"{loads};or zero, a2, a4;{between};or zero, a4, a3;ret"
    result = probing(shop, written(shop, "rv32", body), "rv32")
    assert (result.verdict, {f.element for f in result.findings} - {"result-bus"}) == (
        verdict,
        set(),
    )


def test_a_pair_with_the_very_first_probe_is_a_pair(shop):
    off = [name for name in WORDING if name != "register"]
    target = written(shop, M4, "ldr r2, [r1];ldr r3, [r1, #4];bx lr")
    assert [f.cause for f in probing(shop, target, orders=2, elements_off=off).findings] == ["pair"]
