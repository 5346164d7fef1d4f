"""One module from outside adds a check or a platform, and nothing else has to know of it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import CLEAN, command

from leakbench.campaigns import make_campaign
from leakbench.campaigns.registry import CHECKS, register_check
from leakbench.results import Outcome
from leakbench.targets.platforms import PLATFORMS, register_platform

ARRAY = """void f(const uint32_t *key, uint32_t *out) {
    volatile uint32_t room[SIZE];
    room[0] = key[1];
    out[0] = room[0];
}"""
LOOP = """void f(const uint32_t *key, volatile uint32_t *out) {
    for (uint32_t i = ROUNDS; i; i--) out[0] = key[1];
}"""


def with_module(shop, module, *arguments):
    """Run the command line in a process of its own, which has imported a module of outside/."""
    start = f"import {module}; from leakbench.cli.main import main; main()"
    return subprocess.run(
        [sys.executable, "-c", start, *map(str, arguments)],
        cwd=shop.path,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).with_name("outside"))},
        capture_output=True,
        text=True,
    )


def results_in(shop):
    return json.loads((shop.path / "out/results.json").read_text())["results"]


def test_a_check_brings_its_settings_and_runs_where_it_can(shop):
    expect = [{"check": "stack-depth", "verdict": "leak", "reason": "The key sizes an array."}]
    leaky = shop.target(ARRAY.replace("SIZE", "1 + (key[0] & 63)"), expect=expect)
    clean = shop.target(ARRAY.replace("SIZE", "64"))
    keys = f'targets = ["{leaky.name}", "{clean.name}"]\nchecks = "stack-depth"\n'
    keys += 'platforms = ["host", "cortex-m4", "rv64"]\n'
    run = "run", shop.write("c.toml", keys + "stack_calls = 6"), "--out", "out"
    done = with_module(shop, "stack_check", *run)
    assert done.returncode == 0, done.stderr
    assert [(r["platform"], r["verdict"], r["metrics"]["calls"]) for r in results_in(shop)] == [
        (platform, verdict, 6) for verdict in ("leak", CLEAN) for platform in ("cortex-m4", "rv64")
    ]
    # A leakbench without the module still opens the results, but does not know the setting.
    assert command("report", "out", "--out", "again", cwd=shop.path).returncode == 0
    assert "stack-depth" in (shop.path / "again/report.html").read_text()
    assert command(*run, cwd=shop.path).returncode == 2
    shop.write("c.toml", keys + "stack_calls = 1")
    assert "stack_calls" in with_module(shop, "stack_check", *run).stderr


def test_a_platform_gets_every_check_that_it_offers_enough_for(shop):
    leaky, clean = (shop.target(LOOP.replace("ROUNDS", each)) for each in ("key[0] & 7", "7"))
    options = "--checks", "taint,dudect,tvla,chi2", "--channel", "control", "--opt", "O2"
    options += "--traces", 300, "--platform", "rv64im", "--out", "out"
    done = with_module(shop, "rv64im", "check", leaky, clean, *options)
    assert done.returncode == 1, done.stderr
    assert {(r["target"], r["check"], r["verdict"]) for r in results_in(shop)} == {
        (target.stem, check, verdict)
        for target, verdict in ((leaky, "leak"), (clean, CLEAN))
        for check in ("taint", "dudect", "tvla", "chi2")
    }


def test_a_name_cannot_be_taken_twice():
    with pytest.raises(ValueError, match="ctgrind already"):
        register_check(CHECKS[0])
    with pytest.raises(ValueError, match="host already"):
        register_platform(PLATFORMS["host"])


def test_a_check_sees_only_its_own_settings():
    campaign = make_campaign(["ntt-sams2"], checks=["taint", "tvla"], traces=50, noise=1.0)
    taint, tvla = campaign.jobs
    assert not {"traces", "noise", "scope"} & type(taint.settings).model_fields.keys()
    assert (tvla.settings.traces, tvla.platform_settings.noise) == (50, 1.0)


def test_a_metric_that_a_check_does_not_declare_is_a_bug():
    with pytest.raises(TypeError, match="ctgrind does not declare the metric `traces`"):
        CHECKS[0].refuse_undeclared_metrics(Outcome(verdict=CLEAN, metrics={"traces": 1}))
