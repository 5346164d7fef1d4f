"""A secret that a design keeps in an unusual place is seen, or the verdict says that it is not."""

import shutil

import numpy as np
import pytest
from support import CLEAN, ROOT, arg, command, toml_value

from leakbench.errors import InputError
from leakbench.simulator.rtl import DesignSimulator
from leakbench.targets import load_target
from leakbench.targets.inputs import Inputs, cases_of
from leakbench.targets.platforms.hardware import RTL
from leakbench.targets.toolchain.build import Builder
from leakbench.targets.verilog.verilator import AS_WRITTEN, find_verilator

pytestmark = [pytest.mark.xdist_group("rtl-watching"), pytest.mark.slow]
MODES = "plain pin grid bus memory pulse assert faint"


def hidden(shop, mode="plain", defines=(), rom="01 02", **rtl):
    shutil.copy(ROOT / "tests/rtl/hidden.sv", shop.path)
    shop.write("rom.hex", rom)
    table = {
        "name": "hidden",
        "function": "hidden",
        "sources": ["hidden.sv"],
        "defines": [*defines],
        "args": [
            arg("mode", "public", "u8", fixed=MODES.split().index(mode)),
            arg("key", "secret", "u8", 1, shares=2, fixed=0),
            arg("out", "output", "u16", 1),
        ],
        "rtl": {"control": ["step"], "address": [], **rtl},
    }
    return shop.write("hidden.toml", "".join(f"{k} = {toml_value(v)}\n" for k, v in table.items()))


def on_data(shop, target, traces=300, **settings):
    return shop.one("tvla", target, channels=["data"], traces=traces, **settings)


@pytest.mark.parametrize(
    ("mode", "defines", "signals"),
    [
        ("plain", [], []),
        ("pin", [], ["sink.d"]),
        ("grid", [], ["grid"]),
        ("bus", [], ["bus.word"]),
        ("memory", [], ["memory"]),
        ("plain", ["GATED"], []),
        ("pulse", ["GATED"], ["pulse"]),
    ],
)
def test_where_the_shares_are_joined(shop, mode, defines, signals):
    result = on_data(shop, hidden(shop, mode, defines))
    assert result.verdict == ("leak" if signals else CLEAN), result.text
    assert [finding.function for finding in result.findings] == signals


def test_what_cannot_be_watched_is_not_clean(shop):
    result = on_data(shop, hidden(shop, defines=["PACKAGE"]))
    assert (result.verdict, "hidden_state::kept" in result.reason) == ("inconclusive", True)
    result = on_data(shop, hidden(shop, defines=["PACKAGE"], data=["out"]))
    assert (result.verdict, "It does not watch" in result.summary) == (CLEAN, True)


def test_a_failed_assertion_is_an_error(shop):
    result = on_data(shop, hidden(shop, "assert"))
    assert (result.verdict, "hidden.sv" in result.reason) == ("error", True)


def test_a_baseline_does_not_accept_a_faint_leak_beside_a_strong_one(shop):
    def check(mode):
        options = "--checks tvla --channel data --traces 10000 --out run --baseline known.toml"
        return command("check", hidden(shop, mode), *options.split(), cwd=shop.path)

    shop.write("known.toml", "format = 1\n")
    assert check("grid").returncode == 1
    command("accept", "run", "--baseline", "known.toml", "--reason", "Known.", cwd=shop.path)
    assert check("grid").returncode == 0
    done = check("faint")
    assert (done.returncode, "faint" in done.stdout) == (1, True)


def test_a_store_is_refused_if_a_file_that_is_read_has_changed(shop):
    on_data(shop, hidden(shop), store=True)
    with pytest.raises(InputError, match=r"rom\.hex"):
        on_data(shop, hidden(shop, rom="01 03"), 400, store=True)


def test_a_call_depends_on_its_inputs_alone(shop):
    manifest = load_target(hidden(shop, data=["drawn"]))
    design = Builder().build(manifest, RTL, find_verilator(), AS_WRITTEN)
    made = DesignSimulator(design, Inputs(manifest, 4, 0, cases_of(manifest)[0]))
    (calls,) = made.record(made.inputs.sample(5))
    toggles = calls.records["data"].reshape(5, -1)
    assert toggles.any()
    assert np.array_equal(toggles, toggles[[0] * 5])
