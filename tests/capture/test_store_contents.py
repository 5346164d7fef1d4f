"""What a campaign keeps in its store, and how much room a dry run foresees for it."""

import hashlib

import numpy as np
import pytest
from bench import disk_used, main_store
from support import OUT, arg, thumb

from leakbench.campaigns import estimate_campaign, make_campaign
from leakbench.capture import checkpoint as keeping
from leakbench.errors import InputError

PLATFORMS = [
    pytest.param({"platforms": ["cortex-m4"], "store": True, "channels": ["power"]}, id="emulator"),
    pytest.param({"platforms": ["cwlite-arm"], "scope": "virtual", "control_every": 0}, id="board"),
]
KEY = arg("key", "secret", count=2)


def stored(shop, column, name):
    store = main_store(shop)
    (field,) = (each for each in store.provenance["fields"] if each["name"] == name)
    return store.read(column, slice(None))[:, field["offset"] :][:, :8].copy().view("<u4")


@pytest.mark.parametrize("settings", PLATFORMS)
def test_inputs_are_kept_as_prepare_left_them(shop, monkeypatch, settings):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    code = """
    void make(int is_random, uint64_t seed, uint32_t *key, uint32_t *out) { key[1] = ~key[0]; }
    void f(uint32_t *key, uint32_t *out) { out[0] = key[1]; key[1] = 0; }"""
    shop.tvla(shop.target(code, [KEY, OUT], prepare="make"), traces=20, **settings)
    keys = stored(shop, "inputs", "key")
    assert np.array_equal(keys[:, 1], ~keys[:, 0])
    assert np.array_equal(keys[:, 1], stored(shop, "outputs", "out")[:, 0])


@pytest.mark.parametrize("settings", PLATFORMS)
def test_a_store_of_another_model_is_not_extended(shop, monkeypatch, settings):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    body = "ldm r0, {r2, r3}\nadds r2, r2, r3\nmuls r2, r3, r2\nstr r2, [r1]\nbx lr"
    target = shop.target(thumb(body), [KEY, OUT], suffix=".S")
    shop.tvla(target, traces=20, **settings)
    if "store" in settings:
        # If the traces have changed, raise MODEL_VERSION, and put both new values here.
        digest = hashlib.sha256(main_store(shop).read("power", slice(None))).hexdigest()
        assert (keeping.MODEL_VERSION, digest[:16]) == (1, "0704e2e3436ae398")
    monkeypatch.setattr(keeping, "MODEL_VERSION", keeping.MODEL_VERSION + 1)
    with pytest.raises(InputError, match=r"`model` was \d+ and is now"):
        shop.tvla(target, traces=40, **settings)
    assert main_store(shop).rows == 20


@pytest.mark.parametrize("rounds", ["1", "(key[0] % 500 ? 140 : 400)"], ids=["short", "ragged"])
def test_a_dry_run_foresees_the_disk(shop, rounds):
    code = f"""void f(const uint32_t *key, volatile uint32_t *out) {{
        for (uint32_t i = 0; i < {rounds}; i++) out[0] = key[1] + i;
    }}"""
    target, settings = shop.target(code, [KEY, OUT]), {"store": True, "traces": 600}
    campaign = make_campaign([target], checks=["tvla"], **settings)
    (estimate,) = estimate_campaign(campaign, shop.path / "out")
    shop.tvla(target, **settings)
    assert estimate.bytes == pytest.approx(disk_used(shop), rel=0.1)
