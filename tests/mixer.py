"""A kernel that exercises many elements, a made-up chip, and traces that only a fit can place."""

import tomllib

import numpy as np
import pytest
from scipy.signal import lfilter
from support import arg, built

from leakbench.leakage import Leakage
from leakbench.simulator.emulator import Emulator
from leakbench.targets.inputs import Inputs

MIXER = """
#ifndef ROUNDS
#define ROUNDS 2
#endif
void f(const uint32_t *key, volatile uint32_t *out) {
    for (int i = 0; i < 4; i++) out[i] = key[i];
    for (volatile int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < 4; i++) {
            uint32_t x = out[i] + out[(i + 1) & 3], y = key[i] ^ x;
            out[(i + 2) & 3] = x * (y | 1) + (y >> 7);
            out[i] = y - out[(i + 3) & 3];
        }
    }
}"""
ARGS = [arg("key", "secret", count=4), arg("out", "output", count=4)]
CHIP = """
format = 2
noise = 3

[value]
result-bus = 0.75

[transition]
data-bus = 2.5
register = 0.5
multiplier = 1.25
"""


def recovered(model):
    """Assert that a model is CHIP, in whatever unit: a scope's gain is not known."""
    known = tomllib.loads(CHIP)
    unit = model.transition["data-bus"] / known["transition"]["data-bus"]
    assert model.noise / unit == pytest.approx(known["noise"], rel=0.1)
    for kind in ("value", "transition"):
        found = getattr(model, kind)
        for element in {*found, *known[kind]} - {"program-counter"}:
            expected = pytest.approx(known[kind].get(element, 0), abs=0.15)
            assert found.get(element, 0) / unit == expected, (kind, element, model)


def long_trace(shop, rounds, before, stalls=0):
    """Return a target, a file with one trace of CHIP, and the file's arrays.

    The call begins after `before` samples. Its multiplications take a cycle more than the model's,
    a jump's last cycle is dropped, and the probe rings. It is also held up `stalls` times.
    """
    target, rng = shop.target(f"#define ROUNDS {rounds}{MIXER}", ARGS), np.random.default_rng(3)
    build, chip = built(target, "cortex-m4"), Leakage(**tomllib.loads(CHIP))
    emulator = Emulator(build, Inputs(build.manifest, 4, 5, {}), leakage=chip)
    frame = emulator.inputs.sample(1)
    fetch, channels, _ = emulator.probe(frame, int(emulator.time(frame.copy())[0][0]))
    names = np.array([emulator.code[at].mnemonic if at else "" for at in fetch.tolist()])
    jumps = np.roll(np.char.startswith(names, "b"), 2) & (fetch == 0)
    lengths = 1 + np.isin(names, ["mul", "muls", "mla"]) - jumps
    if stalls:
        lengths[rng.choice(np.flatnonzero(fetch), stalls, replace=False)] += 4
    levels = np.zeros(lengths.sum())
    levels[(lengths.cumsum() - lengths)[~jumps]] = (channels @ chip.mix / 4)[~jumps]
    around = rng.permutation(levels)[:before]
    rung = lfilter([1], [1, -0.5, 0.2], np.concatenate([around, levels, around]))
    arrays = {"traces": (rung + rng.normal(0, chip.noise, len(rung)))[None], "key": frame["key"]}
    np.savez(shop.path / "one.npz", **arrays)
    return target, shop.path / "one.npz", arrays
