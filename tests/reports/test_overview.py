"""The summary's table: each variant against time, memory access and power."""

import pytest
from made_up import finding, power, result, run_of, study
from support import KEY, OUT

from leakbench.reports.assessment import Assessment
from leakbench.reports.side_channels import assessed
from leakbench.targets import load_target

LEAK, NONE = "leak", "none found"


def overview(*runs):
    return Assessment(runs, (), redacted=False).overview


def variant(*results, **more):
    (only,) = overview(run_of(*results, **more)).variants
    return only


def taint(*kinds, **more):
    return result("a", "taint", *map(finding, kinds), **more)


def tvla(channel, *kinds, **more):
    return result("a", "tvla", *map(finding, kinds), channel=channel, order=1, **more)


def counted(subject, **more):
    return study("a", "grouped", channel=None, subject=subject, **more)


@pytest.mark.parametrize(
    ("results", "words"),
    [
        ([taint()], [NONE, NONE, None]),
        ([taint("latency")], [LEAK, NONE, None]),
        ([taint("address")], [NONE, LEAK, None]),
        ([taint("branch")], [LEAK, LEAK, None]),
        ([taint("address", incomplete="gap")], ["inconclusive", LEAK, None]),
        ([taint(), taint(verdict="error", opt="Os")], ["error", "error", None]),
        ([taint("latency"), taint(verdict="error", opt="Os")], [LEAK, "error", None]),
        ([result("a", "dudect")], [NONE, None, None]),
        ([taint(), result("a", "dudect", verdict="leak")], [LEAK, NONE, None]),
        ([tvla("power")], [None, None, NONE]),
        ([tvla("power", "branch")], [LEAK, LEAK, LEAK]),
        ([tvla("power", "power", "timing")], [LEAK, None, LEAK]),
        ([tvla("power"), tvla("data", "power")], [None, None, LEAK]),
        ([tvla("power"), study("a", "bivariate", order=2)], [None, None, LEAK]),
        ([tvla("control", "branch", compiler="verilator"), tvla("address")], [LEAK, NONE, None]),
        ([counted("cycles by out")], [LEAK, None, None]),
        ([counted("address@f.c:5 by out", findings=[finding("address")])], [None, LEAK, None]),
        ([result("a", "of-a-user")], [None, None, None]),
        (
            [result("a", "taint", finding("address", accepted="public"), finding("latency"))],
            [LEAK, "accepted leak", None],
        ),
    ],
)
def test_what_a_result_says_of_each_side_channel(results, words):
    assert [cell and cell.word for cell in variant(*results).cells.values()] == words


@pytest.mark.parametrize(
    ("clean", "side_channel", "limit"),
    [
        (counted("cycles by out:zero", verdict="no-leak-found"), "time", "only for out:zero"),
        (taint("address"), "time", "but a cache can turn its secret addresses into time"),
        (tvla("control"), "time", "only control flow was tested"),
        (tvla("address"), "memory access", "only data addresses were tested"),
        (tvla("power", metrics={"window": "g"}), "power", "only in a part of the call"),
    ],
)
def test_a_partial_test_says_so_and_clears_no_target(clean, side_channel, limit):
    assert variant(clean).cells[side_channel].limit == limit
    assert "found no leak" not in " ".join(overview(run_of(clean)).sentences)


@pytest.mark.parametrize(
    ("results", "sentence"),
    [
        (
            [taint(), taint("latency", opt="Oz")],
            "The build decides: a leak at Oz, none found at O2.",
        ),
        (
            [taint(), taint("latency", platform="rv64")],
            "The build decides: a leak on rv64, none found on cortex-m4.",
        ),
        (
            [
                taint(),
                taint(opt="Oz"),
                taint(compiler="gcc"),
                taint("branch", opt="Oz", compiler="gcc"),
            ],
            "The build decides: a leak in 1 of 4 builds, none found in the others.",
        ),
        (
            [result("a", "dudect", platform="host"), result("a", "dudect", verdict="leak")],
            "A leak on cortex-m4, none found on host.",
        ),
        ([taint("latency"), result("a", "dudect", platform="host")], ""),
        ([taint("latency"), taint(verdict="error", opt="Oz")], ""),
    ],
)
def test_which_builds_leak(results, sentence):
    assert variant(*results).cells["time"].builds == sentence


def test_a_leak_at_the_other_level_keeps_a_target_from_being_called_clean():
    warning = {"kind": "other-level", "text": "", "target": "a", "findings": [finding("latency")]}
    before = run_of(taint(), result("b", "taint"), warnings=[warning])
    said = [
        "Targets leak through time (1 of 2).",
        "These tests found no leak in b through time or memory access.",
        "Not tested: power.",
    ]
    assert overview(before).sentences == said
    assert overview(before, run_of(result("b", "taint"))).sentences == said
    assert "in a and b through" in overview(before, run_of(taint())).sentences[0]


def test_controls_come_last_and_are_not_counted():
    family = {"family": "f", "variant": "leaky"}
    run = run_of(power("c", 9.0, control=True, **family), tvla("power", family="f", variant="x"))
    table = overview(run)
    assert [(each.target, each.control_failed) for each in table.families["f"]] == [
        ("a", False),
        ("c", False),
    ]
    assert table.sentences[0] == "These tests found no leak in a through first-order power."


def test_a_control_fails_if_it_shows_no_leak_where_it_should():
    assert variant(tvla("power", control=True)).control_failed
    assert variant(taint(control=True, expected={"verdict": "leak"})).control_failed
    assert not variant(taint(control=True)).control_failed
    assert not variant(tvla("power")).control_failed


def test_zero_masks_or_the_key_make_a_control(shop):
    zero = [KEY | {"shares": 2, "zero_masks": True}, OUT]
    code = "void f(const uint32_t *key, uint32_t *out) { *out = *key; }"
    targets = shop.target(code), shop.target(code, zero), shop.target(code, zero, control=False)
    assert [load_target(target).is_control for target in targets] == [False, True, False]
    assert shop.one("taint", shop.target(code, control=True)).control


def test_the_time_of_a_rejection_sampler_says_what_isochrony_found():
    dudect = result("a", "dudect", finding("timing"))
    sound, broken = result("a", "isochrony"), result("a", "isochrony", finding("timing"))

    def detail(*results):
        return assessed(run_of(dudect, *results).results, "time").detail

    assert detail(sound).startswith("by dudect; isochrony finds no dependence")
    assert detail(broken).endswith("; not isochronous")
    assert detail(sound, taint("branch")) == "secret branch"
