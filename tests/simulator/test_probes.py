"""The probes' counts are exact, whichever engine makes them, and their threshold holds α."""

from functools import partial

import numpy as np
import pytest
from support import CORES, OUT, arg, runner

from leakbench.campaigns.probing.counting import count, strength, threshold
from leakbench.simulator.elements import conservative
from leakbench.simulator.emulator import Emulator
from leakbench.simulator.probes import KEY, Choice, Probes, by_class
from leakbench.targets.inputs import Inputs
from mutation.gadgets import MANIFEST, gadget, source

# Paths part on a random input, and there are narrow accesses, a table, a product and a select.
MIXED = """
void f(uint32_t *out, const uint32_t *key, const uint8_t *random) {
    volatile uint8_t table[8] = {3, 1, 4, 1, 5, 9, 2, 6};
    uint32_t x = key[0];
    for (int i = random[0] & 3; i; i--) table[random[i] & 7] = (uint8_t)(x = x * 5 + (x >> i));
    out[0] = random[1] > 99 ? x : key[1];
    ((uint16_t *)out)[3] = (uint16_t)(table[x & 7] * key[1]);
}
"""
ARGS = [OUT, arg("key", "secret", count=1, shares=2), arg("random", "random", "u8", 4)]


def wired(emulator):
    return emulator.wired(emulator.wiring_of(conservative))


def counted(emulator, choice, calls, in_lanes=True):
    probes = Probes(emulator, choice, in_lanes)
    assert probes.add(partial(by_class, emulator.inputs, range(calls)))
    assert probes.in_lanes == in_lanes
    return probes


def in_order(records):
    return records[np.lexsort([records[name] for name in KEY])].tolist()


@pytest.mark.parametrize(
    "platform",
    [p if p in ("cortex-m4", "rv64") else pytest.param(p, marks=pytest.mark.slow) for p in CORES],
)
def test_all_engines_give_the_same_scores(shop, platform, monkeypatch):
    fast = wired(runner(shop.target(MIXED, ARGS), platform))
    unicorn, portable = fast.wired(fast.wiring), fast.wired(fast.wiring)
    unicorn.in_unicorn = True
    singles = Choice(bit_pairs=True)
    varying = {*counted(fast, singles, 150).scores["test"].tolist()}
    monkeypatch.setenv("LEAKBENCH_PORTABLE", "1")
    for choice in (singles, Choice(window=2, paired=varying)):
        engines = (fast, True), (portable, True), (fast, False), (unicorn, False)
        first, *others = (in_order(counted(e, choice, 150, lanes).scores) for e, lanes in engines)
        assert len(first) > 50
        assert others == [first] * 3


def score(x, signs):
    centred = x - x.mean(axis=0)
    spread = np.sqrt((centred**2).sum(axis=0))
    return np.max(np.abs(signs @ centred) / np.where(spread > 1e-6, spread, np.inf), initial=0)


def bits_of(words):
    return (words[:, None] >> np.arange(64, dtype=np.uint64) & np.uint64(1)).astype(float)


@pytest.mark.parametrize("platform", ["cortex-m4", "rv64"])
@pytest.mark.parametrize("window", [0, 1])
def test_the_scores_are_those_that_numpy_gives_on_the_words(shop, platform, window):
    emulator, calls = wired(runner(shop.target(MIXED, ARGS), platform)), 300
    paired = {*counted(emulator, Choice(), calls).scores["test"].tolist()}
    choice = partial(Choice, parts=3, bit_pairs=True, window=window, paired=paired)
    words = counted(emulator, choice(keep_words=True), calls).words
    labels = np.sort(emulator.inputs.labels(np.arange(calls)))  # the calls come class by class
    scores = counted(emulator, choice(), calls).scores
    for found in scores[np.random.default_rng(0).permutation(len(scores))[:60]]:
        own = words[np.all([words[name] == found[name] for name in KEY], axis=0)]
        signs, bits = 2.0 * labels[own["call"]] - 1, bits_of(own["value"] ^ own["old"])
        a, b = (bits_of(own[side]).sum(axis=1) for side in ("value", "old"))
        weight = (a - a.mean()) * (b - b.mean()) if window else bits.sum(axis=1)
        reach = 0 if window else 1 if emulator.wiring.tests[found["test"]].is_transition else 63
        varying = np.flatnonzero(np.ptp(bits, axis=0))
        pairs = [(i, j) for i in varying for j in varying if 0 < j - i <= reach]
        low, high = np.array(pairs, int).reshape(-1, 2).T
        expected = [
            score(x, signs) for x in (bits, weight[:, None], abs(bits[:, low] - bits[:, high]))
        ]
        assert [found[name] for name in ("bit", "weight", "pair")] == pytest.approx(
            expected, abs=1e-6
        )


def test_counts_that_outgrow_their_memory_are_made_in_parts(shop):
    args = [OUT, arg("key", "secret", count=2), ARGS[2]]
    emulator, taken = wired(runner(shop.target(MIXED, args), "cortex-m4")), []
    whole, parts = (
        count(emulator, Choice(bit_pairs=True, most_bytes=most), 600, 1e-5, taken.append)
        for most in (1 << 30, 100_000)
    )
    assert (parts.tests, parts.largest, sum(taken)) == (whole.tests, whole.largest, 1200)
    assert in_order(parts.leaking(1e-5)) == in_order(whole.leaking(1e-5)) != []
    assert not Probes(emulator, Choice(bit_pairs=True, most_bytes=100_000)).add(
        partial(by_class, emulator.inputs, range(600))
    )


@pytest.mark.slow
@pytest.mark.parametrize("delayed", [False, True])
def test_false_alarms_stay_within_alpha_over_all_probes(shop, delayed):
    """A threshold that is a fifth lower must raise too many, or this test could not fail."""
    shop.write("gadget.S", source(gadget(0)))
    one_share = shop.target(MIXED.replace("key[1]", "key[0]"), ARGS)
    first = runner(one_share if delayed else shop.write("g.toml", MANIFEST), "cortex-m4")
    wiring, alpha, runs, ratios = first.wiring_of(conservative), 0.2, 150, []
    for seed in range(runs):
        inputs = Inputs(first.build.manifest, 4, seed, {})
        scores = counted(
            Emulator(first.build, inputs).wired(wiring), Choice(bit_pairs=True), 1000
        ).scores
        ratios.append(strength(scores).max() / threshold(alpha, int(scores["tests"].sum())))
    assert np.mean(np.array(ratios) > 1) <= alpha < np.mean(np.array(ratios) > 0.8)
