"""The platform aarch64: its extensions, and what taint makes of their instructions."""

import pytest
from support import AARCH64_GCC, CLEAN, KEY, OUT, assembly, runner

from leakbench.errors import BuildError


def verdict_of(shop, body):
    text = assembly("aarch64", f"ldr q1, [x0]; {body}; ret".replace(";", "\n"))
    target = shop.target(text, [KEY, OUT], suffix=".S", platforms=["aarch64"])
    return shop.one("taint", target, platforms=["aarch64"])


@pytest.mark.parametrize(
    "line",
    [
        "aese v0.16b, v1.16b; aesmc v0.16b, v0.16b",
        "eor3 v0.16b, v2.16b, v3.16b, v1.16b",
        "xar v0.2d, v2.2d, v1.2d, #9",
        "tbl v0.16b, {v1.16b}, v1.16b",
    ],
)
def test_a_secret_is_followed_through_an_instruction_that_does_not_leak_it(shop, line):
    assert verdict_of(shop, f"{line}; str q0, [x1]").verdict == CLEAN
    leaky = verdict_of(shop, f"{line}; fmov w2, s0; and w2, w2, #3; ldrb w2, [x1, x2]")
    assert [finding.kind for finding in leaky.findings] == ["address"]


def test_an_element_stays_public_beside_a_secret_one(shop):
    body = "mov v1.h[2], wzr; mul v0.8h, v1.8h, v1.8h; umov w2, v0.h[LANE]; cbz w2, 1f; nop; 1:"
    verdicts = [verdict_of(shop, body.replace("LANE", lane)).verdict for lane in "23"]
    assert verdicts == [CLEAN, "leak"]


def test_an_instruction_that_is_not_known_is_named(shop):
    result = verdict_of(shop, "str q1, [x1]; ldxr x2, [x1]")
    assert (result.verdict, "`ldxr x2, [x1]`" in result.reason) == ("inconclusive", True)


SHA3 = """#include <arm_neon.h>
void f(const uint32_t *key, uint32_t *out) {
    uint32x4_t x = vld1q_u32(key);
    vst1q_u32(out, veor3q_u32(x, x << 1, x >> 1));
}"""


@pytest.mark.parametrize("cc", ["zig", AARCH64_GCC, "clang"])
@pytest.mark.slow
def test_march_adds_an_extension_with_every_compiler(shop, cc):
    target = shop.target(SHA3, cflags=["-march=armv8.2-a+sha3"], platforms=["aarch64"])
    result = shop.one("tvla", target, platforms=["aarch64"], compilers=[cc], channels=["data"])
    assert (result.verdict, result.metrics["engine"]) == ("leak", "lock-step")


def test_an_architecture_without_a_model_is_refused(shop):
    with pytest.raises(BuildError, match="aarch64 has no model of -march=armv9-a"):
        runner(shop.target(SHA3, cflags=["-march=armv9-a"]), "aarch64")


def test_a_comparison_of_public_floats_under_a_secret_condition_is_secret(shop):
    body = "ldr w2, [x0]; cmp w2, #9; fccmp s4, s4, #0, hi; b.eq 1f; nop; 1:"
    assert verdict_of(shop, body).verdict == "leak"
