"""The limit on a call's instructions, and how calls that hang are stopped."""

import pytest
from support import CLEAN, KEY, OUT, arg, runner

from leakbench.errors import KernelError
from leakbench.simulator.emulator import Emulator

LOOP = """volatile uint32_t table[256];
void f(uint32_t *key, uint32_t *out)
{
    for (uint32_t i = 0; i < TURNS; i++) { __asm__ volatile(""); }
    *out = table[*key & MASK] ^ *key;
}
"""


@pytest.mark.slow
def test_a_leak_after_forty_million_instructions_is_found(shop):
    for mask, verdict in ((255, "leak"), (0, CLEAN)):
        result = shop.one(
            "taint",
            shop.target(
                LOOP, defines={"TURNS": 20_000_000, "MASK": mask}, cflags="-fno-unroll-loops"
            ),
        )
        assert result.verdict == verdict, result.text
        assert result.metrics["instructions"] >= 80_000_000


def test_max_instructions_is_the_limit_and_the_error_names_it(shop):
    def result(limit):
        target = shop.target(
            LOOP,
            defines={"TURNS": 1000, "MASK": 0},
            cflags="-fno-unroll-loops",
            max_instructions=limit,
        )
        return shop.one("taint", target)

    assert "within 1,500 instructions, which the key `max_instructions` sets" in result(1500).reason
    assert result(5000).verdict == CLEAN


@pytest.mark.parametrize("engine", ["auto", "unicorn"])
def test_a_loop_that_changes_nothing_is_stopped_long_before_the_limit(shop, engine):
    code = (
        "void f(uint32_t *key, volatile uint32_t *out) { while (*out != 2) { *out ^= 1; *out ^= "
        "1; } }"
    )
    made = runner(shop.target(code), "cortex-m4")
    emulator = Emulator(made.build, made.inputs, engine=engine)
    with pytest.raises(KernelError, match="never will"):
        emulator.time(emulator.inputs.sample(1))


def test_a_loop_that_changes_only_memory_is_no_hang(shop):
    count = "ldr r2, [r1]; adds r2, #1; str r2, [r1]; lsrs r2, #21"
    emulator = shop.assembled("cortex-m4", f"1: {count}; beq 1b; bx lr", [KEY, OUT])
    assert emulator.time(emulator.inputs.sample(1))[1][0] == 5 * 2**21 + 1


def test_a_public_value_that_makes_a_call_hang_does_not_take_the_whole_limit(shop):
    code = (
        "void f(uint32_t *key, uint8_t n, volatile uint32_t *out) { *out = *key; while (n == 3) "
        "{ ++*out; } }"
    )
    target = shop.target(code, [KEY, arg("n", "public", "u8", range=[0, 3], vary="never"), OUT])
    result = shop.one("taint", target)
    assert "did not return within 30,000,000 instructions" in result.text
