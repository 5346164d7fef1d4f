"""Simulated traces can sum a core's elements, and tvla names the element of a leak."""

import re

import numpy as np
import pytest
from masked import CLEAN_SEQUENCES, SEQUENCES, expected_marks, in_one_function, marks, written
from support import CLEAN, CORES, OUT, ROOT, arg, runner

from leakbench.campaigns import load_campaign, simulate
from leakbench.errors import InputError
from leakbench.leakage import Leakage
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
