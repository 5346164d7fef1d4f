"""taint proves what it can, finds the paths that never ran, and refutes false findings."""

import json
import subprocess
import sys

import pytest
from support import ARM_GCC, CLEAN, OUT, arg, command

from leakbench.errors import InputError

KEY = arg("key", "secret", count=4)
MODE = arg("mode", "public")
HEAD = """#include <stdlib.h>
#include <string.h>
#include "leakbench.h"
static inline uint32_t hide(uint32_t x) { __asm__ volatile("" : "+r"(x)); return x; }
static const volatile uint8_t table[256] = {1, 2, 3}; static volatile uint32_t kept[4];
#define LOOK(x) (out[0] = table[(x) & 255])
#define SHOW(x) LB_DECLASSIFY(x, "it is announced")
void f(const void *in, volatile uint32_t *out, %s) { const uint32_t *key = in; out[3] = key[0];
"""
LINE = 10  # of a kernel's body


def kernel(shop, body, mode=MODE, key=KEY, after="", **keys):
    third = "const uint8_t *mode" if "count" in mode else "uint32_t mode"
    return shop.target(f"{HEAD % third}{body}\n}}\n{after}", [key, OUT, mode], **keys)


def prepared(shop, sets, body, key=KEY, **keys):
    prepare = f"void p(int c, uint64_t s, uint32_t *key, uint32_t *out, uint32_t mode) {{ {sets} }}"
    return kernel(shop, body, key=key, after=prepare, prepare="p", **keys)


def taint(shop, body, mode=MODE, key=KEY, seconds=60, **settings):
    """The budget is so large that no result here depends on the machine's speed."""
    return shop.one("taint", kernel(shop, body, mode, key), solver_seconds=seconds, **settings)


def test_one_path_is_proved_without_the_solver(shop):
    target = kernel(shop, "for (int i = 0; i < 4; i++) out[i] = (key[i] & mode) + 7 / (mode | 1);")
    script = (
        "import sys; sys.modules['bitwuzla'] = None; from leakbench.cli.main import main; main()"
    )
    words = ["check", target, "--checks", "taint", "--require-proof", "--out", "out"]
    done = subprocess.run(
        [sys.executable, "-c", script, *words], cwd=shop.path, capture_output=True, text=True
    )
    (result,) = json.loads((shop.path / "out/results.json").read_text())["results"]
    assert (done.returncode, result["proof"]) == (0, "all-inputs")
    assert "Under the listed assumptions, that is proved for all inputs" in done.stdout
    assert any("lifted form" in sentence for sentence in result["assumptions"])


@pytest.mark.parametrize(
    ("body", "value"),
    [
        ("if (mode == 0x5ca1ab1e) LOOK(X);", 0x5CA1AB1E),
        ("if (mode * 2654435761u == 77) LOOK(X);", 77 * pow(2654435761, -1, 2**32) % 2**32),
        ("LOOK(X & hide(0u - (mode == 0x5ca1ab1e)));", 0x5CA1AB1E),  # with no branch
        ("out[0] = 99 / ((X & hide(0u - (mode == 0x5ca1ab1e))) | 1);", 0x5CA1AB1E),
        ("uint32_t volatile v[2] = {0, X}; LOOK(v[hide(mode == 0x5ca1ab1e)]);", 0x5CA1AB1E),
    ],
)
def test_the_solver_finds_the_one_public_value_that_leaks(shop, body, value):
    (finding,) = taint(shop, body.replace("X", "key[1]")).findings
    assert (finding.line, finding.public, finding.confirmed) == (LINE, {"mode": str(value)}, True)
    assert taint(shop, body.replace("X", "hide(5)")).proof == "all-inputs"


def test_without_the_solver_a_mask_that_happens_to_be_zero_gives_no_proof_for_all_inputs(shop):
    result = taint(shop, "LOOK(key[1] & hide(0u - (mode == 0x5ca1ab1e)));", seconds=0)
    assert (result.proof, result.proof_limit) == ("all-secrets", "the solver is turned off")


def test_the_solver_finds_a_header_and_one_length_in_thousands(shop):
    header = "if (mode[0] == 'P' && mode[5] == 0x9a && (mode[7] ^ mode[1]) == 0x33) LOOK(key[1]);"
    assert taint(shop, header, arg("mode", "public", "u8", 8)).verdict == "leak"
    loop = "for (uint32_t i = 0; i < mode; i++) out[1] = i;\nif (hide(mode) == 3217) LOOK(key[1]);"
    (finding,) = taint(shop, loop, MODE | {"range": [0, 5000]}).findings
    assert finding.public == {"mode": "3217"}


def test_a_string_comparison_is_passed_beside_a_secret_branch(shop):
    body = """if (hide(key[2] & 1)) out[0] = out[1] = out[2] = 5;
    if (!memcmp(mode + 1, "LEAKY", hide(5))) LOOK(key[1]);"""
    result = taint(shop, body, arg("mode", "public", "u8", 8))
    assert [finding.line for finding in result.findings] == [LINE, LINE + 1]


def test_a_loop_is_proved_only_if_every_length_is_covered(shop):
    loop = "for (uint32_t i = 0; i < mode; i++) out[1] = key[i & 3];"
    short = taint(shop, loop, MODE | {"range": [0, 20]})
    assert (short.proof, "proved on 21 paths" in short.summary) == ("all-inputs", True)
    long = taint(shop, loop, MODE | {"range": [0, 100_000]}, seconds=0.3)
    assert (long.proof, "It is not proved for all inputs: " in long.summary) == (
        "all-secrets",
        True,
    )
    assert "budget of 0.3 s ran out" in long.proof_limit or "too large" in long.proof_limit


def test_a_proof_keeps_to_the_range_and_says_what_is_held(shop):
    body = "if (mode == 1000) LOOK(key[1]);"
    assert taint(shop, body, MODE | {"range": [0, 999]}).proof == "all-inputs"
    assert taint(shop, body, MODE | {"range": [0, 1001]}).verdict == "leak"
    held = taint(shop, body, MODE | {"fixed": 3})
    assert (held.proof, "`mode`" in held.proof_limit) == ("all-secrets", True)
    assert taint(shop, "out[0] = mode;", MODE | {"fixed": 3}).proof == "all-inputs"
    beside = KEY | {"secret_bytes": [[0, 8]], "fixed": 0}
    assert taint(shop, "LOOK(key[1] & key[2]);", key=beside).proof == "all-secrets"


def test_every_outcome_of_a_declassified_value_is_covered(shop):
    body = "uint32_t hit = key[1] == 0x5ca1ab1e; SHOW(hit); if (hit) LOOK(X);"
    assert taint(shop, body.replace("X", "key[2]")).verdict == "leak"
    assert taint(shop, body.replace("X", "mode")).proof == "all-inputs"
    masking = "uint32_t m = 0u - (key[1] == 0x5ca1ab1e); SHOW(m); LOOK(key[2] & m);"
    assert taint(shop, masking).verdict == "leak"
    unsolved = taint(shop, masking, seconds=0)
    assert (unsolved.verdict, unsolved.proof) == (CLEAN, None)
    assert "a declassified value steers" in unsolved.proof_limit


def test_a_rejection_loop_is_never_proved(shop):
    body = "uint32_t x = key[1], no; do { x = x * 5 + 1; no = x >> 31; SHOW(no); } while (no);"
    result = taint(shop, body, seconds=0.5)
    assert (result.verdict, result.proof) == (CLEAN, None)
    assert "not all its outcomes were covered" in result.summary


@pytest.mark.parametrize(
    ("body", "verdict", "proof"),
    [
        ("kept[0] = key[1]; out[0] = kept[0];", CLEAN, "all-inputs"),  # scratch space
        ("out[0] = kept[0]; kept[0] = key[1];", CLEAN, None),
        # No call that is made changes the flag.
        ("if (kept[0]) LOOK(key[1]);\nkept[0] = hide(mode == 0x5ca1ab1e);", CLEAN, None),
        ("LOOK(kept[0]); kept[0] = hide(key[1] == 0x5ca1ab1e);", "leak", None),
    ],
)
def test_state_between_calls_is_never_proved(shop, body, verdict, proof):
    result = taint(shop, body)
    assert (result.verdict, result.proof) == (verdict, proof)
    assert ("state is kept between calls" in result.summary) == (verdict == CLEAN and not proof)


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("if (mode == 0x5ca1ab1e) out[400] = 1;", "a call failed"),
        ("out[0] = table[mode * (mode == 0x5ca1ab1e)];", "a call failed"),
        (
            'uint32_t v = key[1]; lb_declassify(&v, 4 * hide(mode != 0x5ca1ab1e), ""); out[0] = v;',
            "which bytes are declassified",
        ),
    ],
)
def test_what_the_solver_cannot_follow_gives_no_proof_for_all_inputs(shop, body, why):
    result = taint(shop, body)
    assert (result.proof, why in result.proof_limit) == ("all-secrets", True)


RARE = "hide(mode == 0x5ca1ab1e)"


@pytest.mark.parametrize(
    ("sets", "body", "proof", "keys"),
    [
        ("key[1] = s;", "out[0] = key[1] + mode;", "all-inputs", {}),
        ("if (s & 1) out[0] = out[1] = 3;", "out[0] = key[1] + kept[0];", "all-inputs", {}),
        ("kept[0] = 7;", "LOOK(kept[0]);", "all-inputs", {}),
        # A public value that was not tried changes what it sets.
        (f"kept[0] = {RARE};", "LOOK(key[1] & kept[0]);", "all-secrets", {}),
        (f"out[2] = {RARE};", "LOOK(key[1] & out[2]);", "all-secrets", {}),
        (f"if ({RARE}) kept[0] = kept[1] = 1;", "if (kept[0]) LOOK(key[1]);", "all-secrets", {}),
        # A secret reaches the call without taint: by a branch, by an address, or on the host.
        ("if (hide(key[0] & 1)) kept[0] = kept[1] = 64;", "LOOK(kept[0]);", None, {}),
        ("out[key[0] == 0x5ca1ab1e] = 1;", "LOOK(out[1]);", None, {}),
        ("out[2] = key[1] * 3;", "LOOK(out[2]);", None, {"prepare_on": "host"}),
    ],
)
def test_what_prepare_sets_is_not_taken_for_constant(shop, sets, body, proof, keys):
    result = shop.one("taint", prepared(shop, sets, body, **keys), solver_seconds=60)
    assert (result.verdict, result.proof) == (CLEAN, proof)


def test_the_solver_works_beside_prepare_and_trusts_no_range_that_it_can_change(shop):
    behind = prepared(shop, "key[1] = s;", "if (mode == 0x5ca1ab1e) LOOK(key[1]);")
    assert shop.one("taint", behind, solver_seconds=60).verdict == "leak"
    sets, narrow = "key[1] |= (key[1] == 4660) << 31;", KEY | {"range": [0, 65535]}
    assert shop.one("taint", prepared(shop, sets, "LOOK(key[1] >> 31);", narrow)).verdict == "leak"
    assert taint(shop, "LOOK(key[1] >> 31);", key=narrow).proof == "all-inputs"


def test_state_between_fixed_values_is_never_proved_and_a_freed_heap_is_no_state(shop):
    modes = MODE | {"fixed_values": [1, 2]}
    result = taint(shop, "if (mode == 1) kept[0] = key[1]; else LOOK(kept[0]);", modes)
    assert (result.proof, "state is kept" in result.proof_limit) == (None, True)
    body = "volatile uint32_t *p = malloc(8); p[0] = key[1]; out[0] = p[0]; %s"
    assert taint(shop, body % "free((void *)p);").proof == "all-inputs"
    assert taint(shop, body % "").proof is None


@pytest.mark.parametrize(
    ("key", "test"),
    [
        (arg("key", "secret", count=1, shares=2, zero_masks=True), "key[1] == 0x5ca1ab1e"),
        (arg("key", "secret", "f32", 4), "key[1] == 0x7fc00000"),  # no draw is a NaN
    ],
)
def test_the_solver_excludes_no_value_that_a_secret_can_have(shop, key, test):
    (finding,) = taint(shop, f"LOOK(hide({test}));", key=key).findings
    assert finding.confirmed


def test_a_loop_that_gcc_counts_from_the_secret_is_refuted_on_a_core_alone(shop):
    body = """uint64_t mask = 1, result = 0;
    for (uint32_t i = 0; i < 64; i++, mask <<= 1) {
        uint32_t distance = key[1] - i;
        result |= mask & (0 - (uint64_t)(1 - ((distance | (0 - distance)) >> 31)));
    }
    out[0] = result ^ result >> 32;"""
    result = taint(shop, body, compilers=[ARM_GCC])
    assert (result.verdict, result.proof) == (CLEAN, "all-inputs")
    assert [(each.kind, each.line) for each in result.refuted] == [("branch", LINE + 1)]
    for unsolved in (
        taint(shop, body, seconds=0, compilers=[ARM_GCC]),
        shop.one("ctgrind", kernel(shop, body), compilers=["gcc"]),
    ):
        assert (unsolved.verdict, [f.confirmed for f in unsolved.findings]) == ("leak", [False])


@pytest.mark.parametrize(
    "real", ["", "LOOK(key[0]);", "if (hide(key[0] & 1)) { out[0] = out[1] = out[2] = 5; }"]
)
def test_shares_that_cancel_are_refuted_beside_a_real_leak(shop, real):
    shared = arg("key", "secret", count=2, shares=2)
    cancels = "if (hide(hide(key[0] ^ key[2]) ^ key[0]) != key[2]) __builtin_trap();"
    result = taint(shop, f"{real}\n{cancels}", key=shared)
    assert {each.line for each in result.findings} == ({LINE} if real else set())
    assert {each.line for each in result.refuted} == {LINE + 1}


@pytest.mark.parametrize(
    "key",
    [
        arg("key", "secret", count=2, shares=2, modulus=3329, range=[-2, 2]),
        arg("key", "secret", count=2, shares=2, bits=12, range=[0, 2]),
        arg("key", "secret", "f32", 4, range=[-2, 2]),
    ],
)
def test_a_refutation_and_a_witness_keep_to_the_secrets_range(shop, key):
    if key["type"] == "f32":
        outside, inside = (f"(key[1] & 0x7fffffff) == {x}" for x in (0x40000001, 0x3FFFFFFF))
    else:
        value = "(key[0] + key[2]) % 3329" if "modulus" in key else "(key[0] ^ key[2])"
        outside, inside = (f"{value} == {x} && key[0] == 1234" for x in (3, 2))
    refuted, found = (taint(shop, f"LOOK(hide({test}));", key=key) for test in (outside, inside))
    assert (refuted.verdict, len(refuted.refuted)) == (CLEAN, 1)
    assert [finding.confirmed for finding in found.findings] == [True]


def test_a_finding_that_is_neither_confirmed_nor_refuted_stays_a_leak(shop):
    body = "float x = key[1] & 255; LOOK(hide(x * 0.37f == 0.1f));"
    result = shop.one("taint", kernel(shop, body, fpu=True), solver_seconds=60)
    assert (result.verdict, [f.confirmed for f in result.findings]) == ("leak", [False])


def test_require_proof_gives_status_3_without_one(shop):
    def status(body, *more):
        words = "--checks", "taint", "--opt", "O2", "--out", "out", *more
        return command("check", kernel(shop, body), *words, cwd=shop.path)

    stateful = "out[0] = kept[0]++;"
    assert status(stateful).returncode == 0
    failed = status(stateful, "--require-proof")
    assert (failed.returncode, "A proof is required" in failed.stdout) == (3, True)
    assert 'errors="1"' in (shop.path / "out/junit.xml").read_text()
    assert status("LOOK(key[1]);", "--require-proof").returncode == 1
    with pytest.raises(InputError, match="only taint gives one"):
        shop.run(kernel(shop, ""), platforms=["host"], require_proof=True)
