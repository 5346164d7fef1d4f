"""Harnesses that were written for the original dudect and ctgrind, and a user's own dudect.h."""

import subprocess

import pytest
from support import CLEAN, command

from leakbench.errors import InputError

FOR_DUDECT = """
#define DUDECT_IMPLEMENTATION
#include "dudect.h"

uint8_t do_one_computation(uint8_t *data) {
    for (volatile int i = 0; i < 20 + LEAK * data[0]; i++) {}
    return 0;
}
void prepare_inputs(dudect_config_t *c, uint8_t *input_data, uint8_t *classes) {
    randombytes(input_data, c->number_measurements * c->chunk_size);
    for (size_t i = 0; i < c->number_measurements; i++) {
        classes[i] = randombit();
        if (classes[i] == 0) input_data[i * c->chunk_size] = 0;
    }
}
int main(void) {
    dudect_config_t config = {.chunk_size = 16, .number_measurements = 5000};
    dudect_ctx_t ctx;
    dudect_state_t state = DUDECT_NO_LEAKAGE_EVIDENCE_YET;
    bool ready = dudect_init(&ctx, &config) == 0;
    assert(ready && DUDECT_LEAKAGE_FOUND == 0);
    for (int i = 0; i < 10 && state == DUDECT_NO_LEAKAGE_EVIDENCE_YET; i++)
        state = dudect_main(&ctx);
    dudect_free(&ctx);
    return state;
}"""
FOR_CTGRIND = """
#include "ctgrind.h"
int main(void) {
    unsigned char key[4] = {1, 2, 3, 4};
    ct_poison(key, sizeof key);
    if (!LEAK) ct_unpoison(key, sizeof key);
    if (key[2] == 7) __builtin_trap();
    return 0;
}"""


def compiled(shop, text, leak, *more):
    shop.write("harness.c", text)
    flags = command("cflags", cwd=shop.path).stdout.split()
    subprocess.run(
        ["cc", *flags, *more, f"-DLEAK={leak}", "harness.c", "-lm"], cwd=shop.path, check=True
    )
    return shop.path / "a.out"


@pytest.mark.parametrize(("leak", "status"), [(1, 0), (0, 1)])
def test_a_dudect_harness(shop, leak, status):
    assert (
        subprocess.run([compiled(shop, FOR_DUDECT, leak, "-std=c11", "-Werror")]).returncode
        == status
    )


@pytest.mark.parametrize("leak", [1, 0])
def test_a_ctgrind_harness(shop, leak):
    program = compiled(shop, FOR_CTGRIND, leak, "-O2")
    assert subprocess.run([program]).returncode == 0
    assert subprocess.run(["valgrind", "-q", "--error-exitcode=1", program]).returncode == leak


# A header with the original's interface. Its clock is a counter that the kernel below advances.
OTHER_DUDECT = """
#include <stdlib.h>
#define DUDECT_ENOUGH_MEASUREMENTS 10000
#define DUDECT_TESTS 102
typedef struct { size_t chunk_size, number_measurements; } dudect_config_t;
typedef struct { double mean[2], m2[2], n[2]; } ttest_ctx_t;
typedef struct {
    uint8_t *input_data, *classes;
    dudect_config_t *config, own;
    ttest_ctx_t *ttest_ctxs[DUDECT_TESTS];
} dudect_ctx_t;
extern long pretend_clock;
void prepare_inputs(dudect_config_t *c, uint8_t *input_data, uint8_t *classes);
uint8_t do_one_computation(uint8_t *data);
static int dudect_init(dudect_ctx_t *c, dudect_config_t *given) {
    c->own = *given, c->config = &c->own;
    c->input_data = (uint8_t *)calloc(given->number_measurements + 1, given->chunk_size) + 8;
    c->classes = calloc(given->number_measurements, 1);
    for (int i = 0; i < DUDECT_TESTS; i++) c->ttest_ctxs[i] = calloc(1, sizeof(ttest_ctx_t));
    return 0;
}
static int dudect_main(dudect_ctx_t *c) {
    prepare_inputs(c->config, c->input_data, c->classes);
    for (size_t i = 0; i < c->own.number_measurements; i++) {
        ttest_ctx_t *all = c->ttest_ctxs[0];
        int k = c->classes[i];
        pretend_clock = rand() % 8;
        do_one_computation(c->input_data + i * c->own.chunk_size);
        double gap = pretend_clock - all->mean[k];
        all->mean[k] += gap / ++all->n[k];
        all->m2[k] += gap * (pretend_clock - all->mean[k]);
    }
    return 1;
}
static int dudect_free(dudect_ctx_t *c) { return !c; }
"""


@pytest.mark.parametrize(("cost", "verdict"), [("key[0] != 0", "leak"), ("1", CLEAN)])
def test_the_check_runs_on_a_users_own_header(shop, cost, verdict):
    code = (
        f"long pretend_clock;\nvoid f(const uint32_t *key, uint32_t *out) {{ *out = *key; "
        f"pretend_clock += {cost}; }}"
    )
    args = [
        {"name": "key", "role": "secret", "type": "u32", "count": 1, "fixed": 0},
        {"name": "out", "role": "output", "type": "u32", "count": 1},
    ]
    header = shop.write("theirs/dudect.h", OTHER_DUDECT)
    result = shop.one(
        "dudect",
        shop.target(code, args),
        platforms=["host"],
        dudect_header=header,
        measurements=50_000,
    )
    assert result.verdict == verdict
    assert verdict == CLEAN or result.metrics["effect"] == pytest.approx(-1, abs=0.1)


def test_a_header_that_is_not_there_is_refused(shop):
    with pytest.raises(InputError, match="must exist"):
        shop.run("ntt-sams2", dudect_header="absent/dudect.h")
