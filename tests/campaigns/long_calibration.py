"""Fits of `calibrate` that take too long for CI."""

import numpy as np
import pytest
from bench import main_store, on_board
from mixer import ARGS, CHIP, MIXER, long_trace, recovered

from leakbench.campaigns import calibrate
from leakbench.errors import NoFitError


def test_a_call_is_found_far_into_one_long_trace(shop):
    target, recording, _ = long_trace(shop, rounds=600, before=5000)
    recovered(calibrate(target, recording, shop.path / "fit.toml", samples_per_cycle=1).model)


def test_rare_stalls_do_not_count_as_noise(shop):
    target, recording, _ = long_trace(shop, rounds=600, before=100, stalls=40)
    recovered(calibrate(target, recording, shop.path / "fit.toml", samples_per_cycle=1).model)


def test_one_trace_of_another_key_is_refused(shop):
    """Its counters and pointers are right, and must not pass for a fit."""
    target, recording, arrays = long_trace(shop, rounds=150, before=100)
    np.savez(recording, traces=arrays["traces"], key=arrays["key"] ^ 0x5A5A1234)
    with pytest.raises(NoFitError, match="shuffled"):
        calibrate(target, recording, shop.path / "fit.toml", samples_per_cycle=1)


BRANCHING = MIXER.replace("out[i] = y -", "if (x & 1) out[i] = y -")
PREPARING = (
    MIXER + "\nvoid flip(int c, uint64_t s, uint32_t *key, uint32_t *out) { key[0] ^= key[1]; }"
)


@pytest.mark.parametrize(
    ("code", "keys", "settings"),
    [
        (BRANCHING, {}, {}),
        (PREPARING, {"prepare": "flip"}, {}),
        ("#define ROUNDS 4" + MIXER, {}, {"offset": 203, "samples": 700}),
        (MIXER, {}, {"board": "cwnano"}),
    ],
    ids=["paths differ", "prepare", "a part", "a Cortex-M0 at one sample a cycle"],
)
def test_the_weights_of_a_store_are_recovered(shop, code, keys, settings):
    target, chip = shop.target(code, ARGS, **keys), shop.write("chip.toml", CHIP)
    result = on_board(shop, target, traces=600, control_every=0, leakage=chip, **settings)
    assert result.decided, result.text
    recovered(calibrate(target, main_store(shop).path, shop.path / "fit.toml").model)


def test_a_store_of_too_few_traces_is_refused(shop):
    target = shop.target(MIXER, ARGS)
    on_board(shop, target, traces=6, control_every=0)
    with pytest.raises(NoFitError, match="too little can be held out"):
        calibrate(target, main_store(shop).path, shop.path / "fit.toml")
