"""A kernel that misbehaves, or tests nothing, is never clean under any check."""

import pytest
from support import CLEAN, KEY, OUT, arg

CHECKS = ["ctgrind", "taint", "dudect", "tvla"]
QUICK = {"checks": CHECKS, "channels": ["control"], "traces": 200, "measurements": 30_000}


def kernel(body):
    return (
        "#include <assert.h>\n#include <string.h>\n"
        "void f(const volatile uint32_t *key, volatile uint32_t *out) {\n"
        f" out[0] = key[0];\n {body}\n}}"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("*(volatile int *)16 = 1;", "invalid"),
        ("out[4] = 1;", "wrote outside its buffer `out`, at byte 16 of 16"),
        ("out[-1] = 1;", "wrote outside its buffer `out`, at byte -4 of 16"),
        ("out[100000] = 1;", "outside its buffer `out`, at byte 400,000 of 16"),
        ("memset((void *)out, 1, 300 + out[1]); out[1] = 1;", "outside its buffer `out`"),
        ("for (;;) out[1] = 1;", "did not return"),
        ("assert(out[1] != 0);", "; in "),
        ("if (out[1] == 0) f(key, out); out[2] = 1;", "overflowed its stack"),
    ],
)
def test_a_fault_is_an_error_with_its_place(shop, body, words):
    run = shop.run(shop.target(kernel(body)), **QUICK)
    assert ([result.verdict for result in run.results], run.exit_status) == (["error"] * 5, 3)
    for result in run.results:
        assert words in result.reason
        assert "kernel0.c:6" in result.reason or "overflowed" in words  # that is at its head


def test_a_fault_on_rare_inputs_is_still_an_error(shop):
    target = shop.target(kernel("out[1 + 3 * (key[1] % 997 == 5)] = 1;"))
    for result in shop.run(target, checks=["dudect", "tvla"], traces=20_000).results:
        assert "wrote outside its buffer `out`" in result.reason
        assert "kernel0.c:6" in result.reason


def test_a_kernel_that_exits_is_an_error(shop):
    run = shop.run(shop.target("#include <stdlib.h>\n" + kernel("exit(0);")), **QUICK)
    assert [result.verdict for result in run.results] == ["error"] * 5
    assert "ended the process with status 0" in run.results[0].reason


def test_other_results_are_kept(shop):
    crashes, broken = shop.target(kernel("out[9] = 1;")), shop.target("void f(int {")
    run = shop.run(crashes, broken, "cdt-full-scan", **QUICK | {"checks": ["ctgrind", "tvla"]})
    assert [result.verdict for result in run.results] == ["error"] * 4 + [CLEAN] * 2
    assert "kernel1.c:2:12: error: expected ')'" in run.results[2].reason


def test_a_wrong_return_value_is_an_error(shop):
    def results(returned, **settings):
        code = (
            f"int f(const uint32_t *key, uint32_t *out) {{ out[0] = key[0]; return {returned}; }}"
        )
        return shop.run(
            shop.target(code, returns="i32", expect_return=0), **QUICK | settings
        ).results

    assert all("returned -1" in result.reason for result in results("-1"))
    rare = results("-(key[1] % 997 == 5)", checks=["dudect", "tvla"], traces=20_000)
    assert all("returned -1" in result.reason for result in rare)
    assert not any(result.verdict == "error" for result in results("0"))


SCALAR = [arg("key", "secret"), OUT]
SECOND = [KEY, OUT, arg("other", "secret", count=1)]


@pytest.mark.parametrize(
    ("signature", "body", "args", "unread"),
    [
        ("uint32_t *key, uint32_t *out", "out[0] = 1;", [KEY, OUT], "key"),
        (
            "uint32_t *key, uint32_t *out",
            "key[0] = out[0]; key[1] = key[2] = key[3] = 0;",
            [KEY, OUT],
            "key",
        ),
        ("uint32_t *key, uint32_t *out", "key[0] ^= 5;", [KEY, OUT], None),
        ("uint32_t *key, uint32_t *out", "key[0] = key[0] == 77;", [KEY | {"count": 1}, OUT], None),
        ("uint32_t key, uint32_t *out", "out[0] = 1;", SCALAR, "key"),
        ("uint32_t key, uint32_t *out", "out[0] = key == 77;", SCALAR, None),
        ("uint32_t *key, uint32_t *out, uint32_t *other", "out[0] = key[0];", SECOND, "other"),
    ],
)
def test_a_secret_that_is_never_read_is_inconclusive(shop, signature, body, args, unread):
    run = shop.run(shop.target(f"void f({signature}) {{ {body} }}", args), **QUICK)
    for result in run.results:
        assert (f"never read the secret `{unread}`" in result.text) == bool(unread), result.text
        assert "never read" not in result.text or result.verdict == "inconclusive"
    assert unread or run.results[0].verdict == run.results[2].verdict == CLEAN


def test_an_unread_secret_is_noticed_behind_a_header(shop):
    shop.write("api.h", "#include <stdint.h>\nvoid f(uint32_t key, uint32_t *out);")
    target = shop.target(
        "void f(uint32_t key, uint32_t *out) { *out = 1; }", SCALAR, header="api.h"
    )
    assert all("never read" in result.reason for result in shop.run(target, **QUICK).results)


def test_emulated_outputs_are_checked_against_the_hosts(shop):
    code = "void f(const uint32_t *key, uint32_t *out) { out[0] = key[0]; out[2] = sizeof(long); }"
    differing = shop.one("tvla", shop.target(code), channels=["control"])
    assert "element 2 of `out` is 4 on cortex-m4 and 8 on the host" in differing.reason
    alone = shop.one("tvla", shop.target(code, platforms=["cortex-m4"]), channels=["control"])
    assert (alone.verdict, alone.metrics["cross_checked"]) == (CLEAN, 0)
