"""ctgrind and taint confirm findings with two inputs, which a command runs again."""

import re
import shlex

import pytest
from support import OUT, arg, command

from leakbench.reports.redaction import redact
from leakbench.results import load_run

pytestmark = pytest.mark.slow

KEY, MODE = arg("key", "secret", "u8", 16), arg("mode", "public", range=[1, 200])
HEAD = """#include <stdlib.h>
#include "leakbench.h"
static inline uint32_t hide(uint32_t x) { __asm__ volatile("" : "+r"(x)); return x; }
static const volatile uint8_t table[256] = {1, 2, 3}; static volatile uint8_t kept;
#define WORK out[0] = out[1] = out[2] = out[3] = 7, __extension__({ __asm__ volatile("nop"); })
void f(const uint8_t *key, volatile uint32_t *out, uint32_t mode) {
"""
BOTH = {"checks": ["ctgrind", "taint"], "solver_seconds": 60}


def kernel(shop, body, key=KEY):
    return shop.target(f"{HEAD}{body}\n}}\n", [key, OUT, MODE])


def test_each_kind_is_confirmed_by_what_its_two_inputs_do(shop):
    body = "out[0] = table[key[0]];\nout[1] = mode / hide(key[1] | 1);\nif (key[2] & 1) WORK;"
    for result in shop.run(kernel(shop, body), **BOTH).results:
        found = {finding.kind: finding for finding in result.findings}
        keys = {}
        for kind, finding in found.items():
            one, other = finding.witness
            assert (finding.confirmed, [*one], one["mode"]) == (
                True,
                ["key", "mode"],
                other["mode"],
            )
            keys[kind] = [bytes.fromhex(each["key"]) for each in finding.witness]
        assert found["address"].observed == [
            f"accesses byte {k[0]} of table" for k in keys["address"]
        ]
        assert found["latency"].observed == [
            f"has the operand {k[1] | 1:#x}" for k in keys["latency"]
        ]
        assert {key[2] & 1 for key in keys["branch"]} == {0, 1}
        assert len(set(found["branch"].observed)) == 2


def test_a_rare_secret_takes_the_solver_and_stays_a_leak_without_it(shop):
    body = "if (hide(key[3] | key[4] << 8 | key[9] << 16) == 0xc0ffee) WORK;"
    on_host, on_core = shop.run(kernel(shop, body), **BOTH).results
    assert (on_host.verdict, [(f.confirmed, f.witness) for f in on_host.findings]) == (
        "leak",
        [(False, None)],
    )
    keys = [bytes.fromhex(each["key"]) for each in on_core.findings[0].witness]
    assert sorted((key[3], key[4], key[9]) == (0xEE, 0xFF, 0xC0) for key in keys) == [False, True]


@pytest.mark.parametrize(
    ("rest", "confirmed"), [("hide(key[1]) ^ key[1]", False), ("key[1]", True)]
)
def test_two_inputs_that_declassify_other_values_are_no_witness(shop, rest, confirmed):
    body = f'uint32_t bit = key[0] & 1; LB_DECLASSIFY(bit, "shown"); out[0] = table[bit ^ {rest}];'
    for result in shop.run(kernel(shop, body), **(BOTH | {"solver_seconds": 0})).results:
        (finding,) = result.findings
        assert finding.confirmed == confirmed
        assert len({int(each["key"][:2], 16) & 1 for each in finding.witness or ()}) == confirmed


def test_a_witness_keeps_the_public_bytes_of_a_secret_and_takes_a_series(shop):
    target = kernel(shop, "out[0] = table[kept]; kept = key[9];", KEY | {"secret_bytes": [[8, 16]]})
    for result in shop.run(target, **BOTH).results:
        (finding,) = result.findings
        one, other = (each["key"] for each in finding.witness)
        assert (finding.call, one[:16] == other[:16], one[18:20] == other[18:20]) == (
            2,
            True,
            False,
        )


@pytest.mark.parametrize("check", ["ctgrind", "taint"])
def test_replay_shows_the_difference_until_it_is_fixed(shop, check):
    target = kernel(shop, "out[0] = table[key[0]];")
    words = "check", target.name, "--checks", check, "--opt", "O2", "--out", "out"
    printed = command(*words, cwd=shop.path).stdout
    replay = shlex.split(re.search(r"leakbench (replay .*)", printed)[1])
    assert shlex.join(replay) in (shop.path / "out/report.html").read_text()
    witness = load_run(shop.path / "out").results[0].findings[0].witness
    again = command(*replay, cwd=shop.path)
    assert (again.returncode, "the binary that was checked" in again.stdout) == (1, True)
    assert all(f"key = {each['key']}" in again.stdout for each in witness)

    target.with_suffix(".c").write_text(f"#include <stdint.h>\n{HEAD}out[0] = key[0]; }}")
    fixed = command(*replay, cwd=shop.path)
    assert (fixed.returncode, "a binary that has changed" in fixed.stdout) == (0, True)
    unknown = command(*replay[:-1], "0123", cwd=shop.path)
    assert (unknown.returncode, "has no witness 0123" in unknown.stderr) == (2, True)
    target.write_text(target.read_text().replace("16", "17"))
    assert "does not fit `key`" in command(*replay, cwd=shop.path).stderr


def test_redaction_removes_a_witness_and_keeps_that_there_was_one(shop):
    run = shop.run(kernel(shop, "out[0] = table[key[0]];"), checks=["taint"])
    (before,), (after,) = (each.results[0].findings for each in (run, redact(run)))
    assert (after.confirmed, after.witness, after.observed) == (True, None, [])
    assert before.witness[0]["key"] not in redact(run).model_dump_json()


PREPARE = "void p(int c, uint64_t s, uint8_t *key, uint32_t *out, uint32_t mode) { %s }"


@pytest.mark.parametrize(
    ("rest", "confirmed"), [("hide(key[1]) ^ key[1]", False), ("key[1]", True)]
)
def test_two_inputs_whose_prepare_declassifies_other_values_are_no_witness(shop, rest, confirmed):
    sets = PREPARE % 'uint8_t bit = s & 1; LB_DECLASSIFY(bit, "shown"); kept = bit;'
    code = f"{HEAD}out[0] = table[kept ^ {rest}]; }}\n{sets}"
    for result in shop.run(shop.target(code, [KEY, OUT, MODE], prepare="p"), **BOTH).results:
        assert [finding.confirmed for finding in result.findings] == [confirmed]


def test_a_prepare_that_refuses_a_drawn_secret_loses_no_finding(shop):
    sets = PREPARE % "if (!(key[0] | key[1] | key[2] | key[3])) __builtin_trap();"
    code = f"{HEAD}out[0] = table[hide(key[4] == 9 && key[5] == 9 && key[6] == 9)]; }}\n{sets}"
    target = shop.target(code, [KEY, OUT, MODE], prepare="p", prepare_on="host")
    assert [result.verdict for result in shop.run(target, **BOTH).results] == ["leak"] * 2
