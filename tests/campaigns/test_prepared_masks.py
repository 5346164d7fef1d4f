"""`prepare` can draw masks that are fresh in both classes."""

import pytest
from support import CLEAN, arg

from leakbench.errors import InputError
from leakbench.targets import load_target

ARGS = [arg("out", "output", count=1), arg("key", "secret", count=2, fixed=0)]
SHARING = {
    "seed": "key[1] = (uint32_t)(seed >> 7);",
    "masks": "__builtin_memcpy(&key[1], masks, 4);",
    "randombytes": "LB_FRESH_RANDOMBYTES(masks); randombytes((uint8_t *)&key[1], 4);",
}
MASKED, UNMASKED = "~key[0]", "key[0] ^ key[1]"
BOARD = {"platforms": ["cwlite-arm"], "scope": "virtual", "control_every": 0, "traces": 300}


def shared(shop, source, result=MASKED):
    masks = "" if source == "seed" else "uint8_t *masks, "
    code = f"""#include "leakbench.h"
    int randombytes(uint8_t *to, size_t size);
    void share(int is_random, uint64_t seed, {masks}uint32_t *out, uint32_t *key) {{
        {SHARING[source]}
        key[0] ^= key[1];
    }}
    void f(uint32_t *out, const uint32_t *key) {{ out[0] = {result}; }}"""
    keys = {"prepare_masks": 16} if masks else {}
    keys |= {"randombytes": "public"} if source == "randombytes" else {}
    return shop.target(code, ARGS, prepare="share", **keys)


@pytest.mark.parametrize(
    ("source", "result", "verdict"),
    [
        ("seed", MASKED, "leak"),
        ("masks", MASKED, CLEAN),
        ("masks", UNMASKED, "leak"),
        ("randombytes", MASKED, CLEAN),
    ],
)
def test_both_engines_and_the_host_get_the_same_fresh_masks(shop, source, result, verdict):
    target = shared(shop, source, result)
    fast, slow = (
        shop.one("tvla", target, channels=["data"], traces=500, **engine)
        for engine in ({}, {"engine": "unicorn"})
    )
    assert (fast.verdict, slow.verdict) == (verdict, verdict), fast.text
    assert (fast.metrics["engine"], fast.metrics["cross_checked"]) == ("lock-step", 8)
    assert fast.metrics["max_t"] == slow.metrics["max_t"]
    assert ("`prepare_masks`" in fast.summary) == (source == "seed")


@pytest.mark.parametrize(("source", "verdict"), [("seed", "leak"), ("randombytes", CLEAN)])
def test_on_a_board(shop, monkeypatch, source, verdict):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    result = shop.one("tvla", shared(shop, source), noise=1.0, **BOARD)
    assert (result.verdict, result.metrics["batch"]) == (verdict, True), result.text
    assert ("`prepare_masks`" in result.summary) == (source == "seed")


def test_the_masks_are_not_taken_for_an_unread_secret(shop):
    run = shop.run(shared(shop, "masks"), checks=["ctgrind", "taint"])
    assert [result.verdict for result in run.results] == [CLEAN, CLEAN]


def test_a_wrong_use_is_named(shop):
    code = "void share(int c, uint64_t s, uint32_t *o, uint32_t *k) {} void f(int *o, int *k) {}"
    with pytest.raises(InputError, match="given to a `prepare` function"):
        load_target(shop.target(code, ARGS, prepare_masks=4))
    many = [arg(f"a{i}", "secret") for i in range(32)]
    with pytest.raises(InputError, match="the limit is 31"):
        load_target(shop.target(code, many, prepare="share", prepare_masks=4, randombytes="public"))
    result = shop.one("taint", shop.target(code, ARGS, prepare="share", prepare_masks=4))
    assert (result.verdict, "a pointer to the `prepare_masks`" in result.reason) == ("error", True)
