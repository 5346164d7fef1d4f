"""Simulated traces can sum a core's elements, and tvla names the element of a leak."""

import re

import numpy as np
import pytest
from masked import CLEAN_SEQUENCES, SEQUENCES, expected_marks, in_one_function, marks, written
from support import CLEAN, CORES, OUT, ROOT, arg, runner

from leakbench.campaigns import analyze_traces, load_campaign, simulate
from leakbench.errors import InputError
from leakbench.leakage import Leakage, leakage_of
from leakbench.simulator.elements import positional

M4 = "cortex-m4"
TWO_LOADS = "ldr r2, [r1];ldr r3, [r1, #4];bx lr"


def data(shop, target, **settings):
    return shop.one("tvla", target, channels="data", **settings)


@pytest.mark.parametrize(
    "platform", [p if p == M4 else pytest.param(p, marks=pytest.mark.slow) for p in CORES]
)
def test_the_default_model_is_its_restatement_as_elements(platform):
    usual = runner("mlkem-compress", platform)
    ones = dict.fromkeys(
        ("operand-port-a", "operand-port-b", "operand-port-c", "register", "data-bus"), 1
    )
    restated = usual.wired(usual.wiring_of(positional, Leakage(value=ones, transition=ones)))
    ours, theirs = (
        np.concatenate([made.data.copy() for _, made in each.record(usual.inputs.sample(40))])
        for each in (usual, restated)
    )
    assert np.array_equal(ours, theirs)


def test_the_sum_of_the_elements_shows_each_sequence_and_no_twin(shop):
    names = [name for name in SEQUENCES if name not in ("shifter passes", "unknown port", "flags")]
    texts = [SEQUENCES[name][1] for name in names]
    leaky = data(shop, in_one_function(shop, texts), leakage="elements")
    assert {each[1:] for each in marks(leaky)} >= {
        each[1:] for each in expected_marks(names) if each[0] != "branch-shadow"
    }
    twins = in_one_function(shop, texts + CLEAN_SEQUENCES, twins=True)
    clean = data(shop, twins, leakage="elements")
    assert (clean.verdict, clean.metrics["leakage"]) == (CLEAN, "elements")


def test_tvla_names_the_element_and_the_partner(shop):
    names = ["a", "b held", "load, store", "register"]
    texts = [SEQUENCES[name][1] for name in names]
    for result in shop.tvla(in_one_function(shop, texts), channels=["data", "power"]).values():
        assert marks(result) == expected_marks(names)
        assert all("shares 0 and 1 of `key`" in finding.detail for finding in result.findings)
    clean = data(shop, in_one_function(shop, texts, twins=True))
    assert (clean.verdict, clean.summary.endswith("probing is the stricter test.")) == (CLEAN, True)


def test_tvla_names_the_element_of_an_unmasked_value_and_gives_no_advice_without_shares(shop):
    target = written(shop, M4, "ldr r2, [r1];bx lr", [OUT, arg("key", "secret", count=1, fixed=0)])
    results = shop.tvla(target, channels=["data", "control"])
    assert [(f.element, f.partner) for f in results["data"].findings] == [("data-bus", None)]
    assert (results["control"].verdict, "probing" in results["control"].summary) == (CLEAN, False)


def test_a_file_gives_each_element_its_weight(shop):
    weights = shop.write(
        "chip.toml", "\ufeff[transition]\r\nread-bus = 3\r\n[value]\r\nregister = 2\r\n"
    )
    made = simulate(written(shop, M4, TWO_LOADS), 50, channels="data", leakage=weights)
    x, y = made.inputs["key"].T
    expected = [
        5 * np.bitwise_count(x),
        2 * np.bitwise_count(y) + 3 * np.bitwise_count(x ^ y),
        0 * x,
    ]
    assert np.array_equal(made.traces.T, expected)


def test_the_documented_file_serves_a_campaign_and_its_command(shop):
    (text,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/probing.md").read_text(), re.DOTALL)
    shop.write("chip.toml", text)
    target = written(shop, M4, TWO_LOADS)
    campaign = f'targets = ["{target.name}"]\nchecks = ["tvla"]\nleakage = "chip.toml"\n'
    (job,) = load_campaign(shop.write("campaign.toml", campaign)).jobs
    assert job.platform_settings.weights.transition["read-bus"] == 3
    result = data(shop, target, leakage=shop.path / "chip.toml")
    assert (result.findings[0].element, "--leakage" in result.command) == (
        "read-bus",
        True,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[transition]\nreadbus = 1", "did you mean `read-bus`"),
        ("[transition]\nread-bus = 0.5", "valid integer"),
        ("[transition]\nread-bus = 9", "less than or equal to 8"),
        ("[value]\nalu-inputs = 1", "has no value"),
        ("noise = 3\n[value]\nregister = 1", "needs `format = 2`"),
        ("format = 3", "less than or equal to 2"),
        ("", "give an element a weight"),
        (None, "neither a file nor a built-in model"),
    ],
)
def test_a_wrong_file_is_refused(shop, text, message):
    path = shop.path / "none.toml" if text is None else shop.write("chip.toml", text)
    with pytest.raises(InputError, match=message):
        data(shop, "ntt-masked", leakage=path)


def test_weights_that_would_saturate_are_refused(shop):
    names = "read-bus", "data-bus", "register", "address-bus"
    table = "\n".join(f"{name} = 8" for name in names)
    heavy = shop.write("chip.toml", f"[value]\n{table}\n[transition]\n{table}")
    target = written(shop, M4, TWO_LOADS)
    assert "past 12 bits" in shop.one("tvla", target, channels="power", leakage=heavy).reason
    assert data(shop, target, leakage=heavy).verdict == "leak"


def test_a_store_does_not_mix_models(shop):
    target = written(shop, M4, TWO_LOADS)
    data(shop, target, store=True, traces=200)
    with pytest.raises(InputError, match="leakage"):
        data(shop, target, store=True, traces=400, leakage="elements")


FRACTIONS = """format = 2
noise = 0
[value]
register = 1.3
[transition]
read-bus = 0.25
address-bus = 0.5
program-counter = 2
shifter = 0.1
"""


def test_a_fitted_file_weighs_each_channel_in_quarters(shop):
    target, chip = written(shop, M4, TWO_LOADS), shop.write("chip.toml", FRACTIONS)
    made = {
        channel: simulate(target, 50, channels=channel, leakage=chip)
        for channel in ("control", "address", "data", "power")
    }
    x, y = made["data"].inputs["key"].T
    control, address, summed, power = (each.traces.astype(int) for each in made.values())
    assert np.array_equal(summed[:, 1], 5 * np.bitwise_count(y) + np.bitwise_count(x ^ y))
    assert address.any()
    assert np.array_equal(power, 1024 + 8 * control + 2 * address + summed)


def test_the_values_of_the_multiplier_in_a_trace_are_its_two_factors(shop):
    target = written(shop, M4, "ldrd r2, r3, [r1];umlal r0, r1, r2, r3;bx lr")
    chip = shop.write("chip.toml", "[value]\nmultiplier = 1")
    made = simulate(target, 50, channels="data", leakage=chip)
    assert np.array_equal(made.traces.sum(axis=1), np.bitwise_count(made.inputs["key"]).sum(axis=1))


def test_a_clean_verdict_names_the_elements_that_its_model_lacks(shop):
    target = written(shop, M4, TWO_LOADS)
    blind = shop.write("chip.toml", FRACTIONS.replace("read-bus", "write-bus"))
    result = data(shop, target, leakage=blind, store=True, traces=200)
    (assumed,) = result.assumptions
    assert (result.verdict, "read-bus" in assumed, "shifter" in assumed) == (CLEAN, True, True)
    assert "write-bus" not in assumed
    store = next((shop.path / "out/traces").glob("*.zarr"))
    assert assumed in analyze_traces(store, shop.path / "again", array="data").results[0].text


def test_a_models_noise_counts_unless_one_is_given(shop):
    target, settings = written(shop, M4, TWO_LOADS), {"channels": "power", "traces": 400}
    own = shop.one("tvla", target, leakage="stm32f303", **settings)
    assert own.metrics["noise"] == leakage_of("stm32f303").noise > 4
    given = shop.one("tvla", target, leakage="stm32f303", noise=4.0, **settings)
    assert (given.metrics["noise"], "--noise" in given.command) == (4, True)
    assert "times as many traces" in (shop.path / "out/report.html").read_text()


def test_the_documented_fitted_file_is_read(shop):
    page = (ROOT / "docs/calibration.md").read_text()
    (text,) = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    assert leakage_of(str(shop.write("chip.toml", text))).mix == (4, 0, 1)


def test_the_first_format_keeps_the_identity_of_its_stores():
    stored = {"format": 1, "value": {}, "transition": {"read-bus": 3}}
    assert Leakage(transition={"read-bus": 3}).identity == stored
