"""The platform rtl, on leaky and clean twins, on the example and on the built-in samplers."""

import os
import shutil
from itertools import pairwise

import numpy as np
import pytest
from support import CLEAN, ROOT, arg, command, runner, toml_value

from leakbench.campaigns import analyze_traces, estimate_campaign, make_campaign
from leakbench.capture.checkpoint import Acquisition, CaptureSettings
from leakbench.capture.rtl.toggles import ToggleSource
from leakbench.capture.store import open_store
from leakbench.errors import InputError
from leakbench.results import load_run
from leakbench.settings import SimulationSettings
from leakbench.simulator.rtl import DesignSimulator
from leakbench.targets import load_target, write_tables
from leakbench.targets.inputs import Inputs, cases_of
from leakbench.targets.platforms.hardware import RTL
from leakbench.targets.toolchain.build import Builder
from leakbench.targets.verilog.verilator import AS_WRITTEN, find_verilator

# On one worker, so that each design is compiled once.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("rtl")]
EXAMPLE = ROOT / "examples/rtl/tag-check.toml"
MODES = "plain slow enable mirror rare hang finish print deaf idle unmask missing"
KEY = arg("key", "secret", "u16", fixed=0)
MASKED = arg("key", "secret", "u8", 1, shares=2, fixed=0)
STREAM = arg("in", "public", "i16", 3, range=[-2048, 2047])


def twins(shop, mode="plain", key=KEY, stream=STREAM, outputs=3, rtl=(), **keys):
    shutil.copy(ROOT / "tests/rtl/twins.v", shop.path)
    args = [
        arg("mode", "public", "u8", fixed=MODES.split().index(mode)),
        key,
        *([stream] if stream else []),
        arg("out", "output", "i16", outputs),
        arg("echo", "output", "u8", 2),
    ]
    wiring = {"control": ["step", "enable"], "address": ["address"], **dict(rtl)}
    table = {"name": mode, "function": "twins", "sources": ["twins.v"], "args": args, "rtl": wiring}
    text = "".join(f"{key} = {toml_value(value)}\n" for key, value in (table | keys).items())
    return shop.write(f"{mode}.toml", text)


def simulator(target, **parameters):
    manifest = load_target(target, parameters=parameters)
    design = Builder().build(manifest, RTL, find_verilator(), AS_WRITTEN)
    return DesignSimulator(design, Inputs(manifest, 4, 0, cases_of(manifest)[0]))


def named(result):
    return {(finding.function, finding.cycle) for finding in result.findings}


def test_arguments_pass_through_ports_and_streams(shop):
    made = simulator(twins(shop, "print", stream=STREAM | {"role": "random"}))
    frames = made.inputs.sample(50)
    assert made.time(frames)[0].tolist() == [9] * 50
    assert frames["in"].min() < -1024
    assert np.array_equal(frames["out"], 2 * frames["in"])
    assert np.array_equal(frames["echo"].copy().view("<u2"), frames["key"])


def test_the_toggles_are_those_of_a_model_of_the_example():
    made = simulator(EXAMPLE)
    frames = made.inputs.sample(20)
    (calls,) = made.record(frames)
    for tag, samples in zip(frames["tag"].tolist(), calls.records.reshape(20, 18), strict=True):
        index = [0, 0, *range(16), 0]  # from the cycle before the call
        values = {
            "control": [0, 0, *[1] * 16, 0],
            "address": index,
            "data": [0, tag[0], *(tag[i % 16] | (not any(tag[:i])) << 8 for i in range(17))],
        }
        for channel, seen in values.items():
            toggles = [(a ^ b).bit_count() for a, b in pairwise(seen)]
            assert samples[channel].tolist() == toggles, channel
    assert frames["equal"].ravel().tolist() == [1] + [0] * 19


def test_power_is_the_sum_with_noise_whatever_the_batches(shop):
    made = simulator(twins(shop))
    acquisition = Acquisition(
        made.build, made.inputs, CaptureSettings(), SimulationSettings(noise=3.0)
    )
    source, traces = ToggleSource(acquisition), np.arange(1000)
    (whole,), (last,) = (source.capture(part, part) for part in (traces, traces[-1:]))
    control, address, data, power = (each.astype(int) for each in whole.channels.values())
    noise = (power - 2048) / 4 - (control + address + data)
    assert (noise.mean(), noise.std()) == pytest.approx((0, 3), abs=0.1)
    assert np.array_equal(last.channels["power"], power[-10:])


@pytest.mark.parametrize(
    ("mode", "time", "control", "address"),
    [
        ("plain", CLEAN, set(), set()),
        ("enable", CLEAN, {("enable", 6)}, set()),
        ("mirror", CLEAN, set(), {("address", 7)}),
        ("rare", CLEAN, set(), {("address", 7)}),
    ],
)
def test_control_and_addresses(shop, mode, time, control, address):
    run = shop.run(twins(shop, mode), checks=["dudect", "tvla"], channels=["control", "address"])
    assert [r.verdict for r in run.results] == [
        time,
        *("leak" if s else CLEAN for s in (control, address)),
    ]
    assert [named(result) for result in run.results[1:]] == [control, address]
    assert all(result.simulated and result.platform == "rtl" for result in run.results)


@pytest.mark.parametrize("key", [KEY, KEY | {"fixed": 1}])
def test_a_length_that_depends_on_the_secret(shop, key):
    run = shop.run(twins(shop, "slow", key), checks=["dudect", "tvla"], traces=200)
    assert {result.verdict for result in run.results} == {"leak"}
    assert "9 to 10 with random ones" in run.results[0].summary
    assert run.results[1].findings[0].function == "step"


def test_shares_leak_only_together_unless_they_are_joined(shop):
    def by_order(mode):
        settings = {"channels": ["data"], "orders": [1, 2], "traces": 3000}
        data = {"data": ["lane[*].latch.q", "joined"]}
        return shop.run(twins(shop, mode, MASKED, rtl=data), checks=["tvla"], **settings).results

    first, second = by_order("plain")
    assert (first.verdict, second.verdict) == (CLEAN, "leak")
    assert "It does not watch echo, in, in_ready and 13 more" in first.summary
    assert "No one signal" in second.findings[0].detail
    (finding,) = by_order("unmask")[0].findings
    assert (finding.function, finding.cycle, finding.source) == ("joined", 8, "reg [7:0] joined;")


def test_by_default_data_is_all_the_rest(shop):
    result = shop.tvla(twins(shop), channels=["data"], traces=200)["data"]
    places = {f.function: (f.file, f.source) for f in result.findings}
    latches = {f"lane[{lane}].latch.{port}" for lane in (0, 1) for port in "dq"}
    assert places.keys() == {"key", "odd", "echo", "shares", *latches}
    assert places["lane[1].latch.q"] == ("twins.v", "reg [7:0] q;")
    assert result.metrics["unwatched_signals"] == 0


@pytest.mark.parametrize(
    ("changes", "verdict", "words"),
    [
        ({"mode": "deaf"}, "inconclusive", "never read the secret `key`"),
        ({"rtl": {"address": ["joined"]}}, "inconclusive", "No signal of `rtl.address` changes"),
        ({"mode": "hang"}, "error", "did not finish in 2,000,000 cycles"),
        ({"mode": "idle"}, "error", "did not lower ready"),
        ({"rtl": {"reset_level": 0}}, "error", "check `rtl.reset_level`"),
        ({"mode": "finish"}, "error", "called $finish, at"),
        ({"mode": "missing"}, "error", "absent.hex"),
        ({"outputs": 2}, "error", "gave 3 of the 2 words of `out`"),
        ({"outputs": 4}, "error", "gave 3 of the 4 words of `out`"),
        ({"stream": None}, "error", "nothing drives the port in"),
        ({"stream": arg("in", "random", "i16", 3)}, "error", "range = [-2048, 2047]"),
        ({"key": arg("key", "secret", "u8")}, "error", "key has 16 bits"),
        ({"key": arg("kee", "secret", "u16")}, "error", "did you mean `key`?"),
        ({"rtl": {"clock": "echo"}}, "error", "must be an input of one bit"),
        ({"rtl": {"address": ["adress"]}}, "error", "did you mean `address`?"),
        ({"rtl": {"parameters": {"N": 1}}}, "error", "not found in the design"),
        ({"function": "twin"}, "error", "'twin' was not found"),
    ],
)
def test_what_was_not_tested_is_not_clean(shop, changes, verdict, words):
    result = shop.one("tvla", twins(shop, **changes), channels=["address"], traces=200)
    assert (result.verdict, words in result.reason) == (verdict, True), result.text


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"cflags": ["-g"]}, "it is for C"),
        ({"sources": ["twins.v", "plain.toml"]}, "cannot be built: .* .v or .sv files"),
        ({"rtl": {"data": []}}, "name some signals"),
        ({"rtl": {"start": "clk"}}, "four ports"),
        ({"rtl": {"control": ["a b"]}}, "without spaces"),
    ],
)
def test_a_wrong_manifest(shop, keys, words):
    with pytest.raises(InputError, match=words):
        load_target(twins(shop, **keys))


def test_what_does_not_apply_is_left_out(shop):
    target = twins(shop, rtl={"address": []})
    assert [*shop.tvla(target, traces=200)] == ["control", "data", "power"]
    for settings in ({"checks": ["taint"]}, {"platforms": ["host"]}):
        with pytest.raises(InputError, match="nothing to run"):
            make_campaign([target], **settings)
    with pytest.raises(InputError, match="nothing to run"):
        make_campaign(["ntt-sams2"], platforms=["rtl"])


def test_without_verilator_it_is_skipped(tmp_path):
    done = command(
        "check", "rtl-merge-exchange", "--out", ".", cwd=tmp_path, env=os.environ | {"PATH": ""}
    )
    (result,) = load_run(tmp_path).results
    assert (done.returncode, result.verdict) == (3, "skipped")
    assert "apt-get install verilator" in result.reason


def test_the_example_from_a_folder_with_a_space(tmp_path):
    folder = shutil.copytree(EXAMPLE.parent, tmp_path / "my design")
    done = command("check", folder / EXAMPLE.name, "--checks", "dudect,tvla", cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    (report,) = tmp_path.rglob("report.html")
    assert "tag_check.v:20" in report.read_text()
    again = load_run(report.parent).results[-1].command
    assert command(*again[1:], cwd=tmp_path).returncode == 0


@pytest.mark.slow
def test_the_examples_leaky_twin(shop):
    result = shop.one("dudect", EXAMPLE, parameters={"early_exit": 1})
    assert (result.verdict, result.unexpected) == ("leak", True)


def test_a_store_is_extended_and_analysed(shop):
    target, settings = twins(shop), {"channels": ["power"], "store": True}
    shop.tvla(target, traces=100, **settings)
    campaign = make_campaign([target], checks=["tvla"], traces=300, **settings)
    assert estimate_campaign(campaign, shop.path / "out")[0].traces == 200
    stored = shop.tvla(target, traces=300, **settings)["power"]
    (path,) = (shop.path / "out/traces").glob("*.zarr")
    (analysed,) = analyze_traces(path, shop.path / "again").results
    assert open_store(path).rows == 300
    plain = shop.tvla(target, traces=300, channels=["power"])["power"]
    assert stored.metrics["max_t"] == plain.metrics["max_t"] == analysed.metrics["max_t"] > 10
    with pytest.raises(InputError, match=r"\[rtl\] table"):
        shop.tvla(twins(shop, rtl={"data": ["joined"]}), traces=300, **settings)


@pytest.mark.parametrize("name", ["binary-search", "merge-exchange"])
def test_a_sampler_equals_its_c_kernel(name):
    made, kernel = simulator(f"rtl-{name}"), runner(f"cdt-{name}", "host")
    frames, theirs = made.inputs.sample(20), kernel.inputs.sample(20)
    theirs["tape"] = frames["tape"]
    made.time(frames)
    assert np.array_equal(frames["dout"], kernel.call(theirs)["out"])
    assert np.ptp(frames["dout"]) > 20


@pytest.mark.slow
def test_parameters_reach_a_sampler(tmp_path):
    chosen = {"batch": 5, "sigma": 3.33, "sign": "key"}
    made, kernel = (
        simulator("rtl-merge-exchange", **chosen),
        runner("cdt-full-scan", "host", **chosen),
    )
    frames, theirs = made.inputs.sample(200), kernel.inputs.sample(200)
    theirs["tape"] = frames["tape"]
    made.time(frames)
    assert np.array_equal(frames["dout"], kernel.call(theirs)["out"])
    (table,) = write_tables("rtl-merge-exchange", tmp_path, chosen)
    assert (table.name, "LB_CDT_DEPTH 32" in table.read_text()) == ("cdt_table.vh", True)


def test_the_samplers_verdicts(shop):
    run = shop.run("rtl-*", checks=["dudect", "tvla"], traces=200)
    leaks = {(r.target, r.channel): r for r in run.results if r.verdict == "leak"}
    assert (run.exit_status, len(run.results), len(leaks)) == (0, 10, 5)
    assert {f.function for f in leaks["rtl-binary-search", "address"].findings} == {
        "rom.address",
        "probe",
    }
