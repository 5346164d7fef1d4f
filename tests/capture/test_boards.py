"""Campaigns on the virtual bench, through the driver that a real scope gets."""

import json
import struct
from types import SimpleNamespace

import numpy as np
import pytest
from bench import (
    FAULTS,
    LATE,
    MASKED,
    SHARES,
    TWINS,
    UNMASKED,
    ZERO_KEY,
    after_trace,
    disk_used,
    driving,
    inject,
    main_store,
    on_board,
    with_crosstalk,
)
from support import CLEAN, OUT, arg, command

from leakbench.campaigns import analyze_traces, estimate_campaign, make_campaign, run_campaign
from leakbench.campaigns.tvla import check
from leakbench.capture.boards import session, source
from leakbench.capture.boards.bench import BoardError, library
from leakbench.capture.boards.driver import FAILURES, Mode, Window
from leakbench.capture.boards.firmware.factory import FirmwareFactory
from leakbench.capture.boards.models import MODELS, UNREAD, Shot, segmented
from leakbench.capture.boards.virtual.bench import VirtualMicrocontroller
from leakbench.capture.boards.virtual.target import Target
from leakbench.cli.doctor import board_needs
from leakbench.errors import InputError
from leakbench.results import load_run


def late(shop, pad):
    return shop.target(LATE, ZERO_KEY, defines=[f"PAD={pad}"])


@pytest.mark.parametrize(("args", "verdict"), TWINS, ids=["leaky", "clean"])
@pytest.mark.parametrize(
    ("board", "model", "segments"),
    [
        ("cwlite-arm", "lite", 47),
        pytest.param("cw308-stm32f4", "pro", 47, marks=pytest.mark.slow),
        ("cwhusky-sam4s", "husky", 64),
        pytest.param("cwlite-arm", "husky-plus", 64, marks=pytest.mark.slow),
        ("cwnano", "nano", 1),
    ],
)
def test_the_twins(shop, board, model, segments, args, verdict):
    result = on_board(
        shop, shop.target(SHARES, args), board, scope_model=model, traces=300, noise=1.0
    )
    assert (result.verdict, result.simulated) == (verdict, True), result.text
    assert "300 simulated traces" in result.summary
    assert (result.metrics["segments"], result.metrics["controls"]) == (segments, 2)
    assert not any(result.metrics[kind] for kind in FAILURES)
    peak = np.abs(main_store(shop).read("power", slice(None)) / 2 ** MODELS[model].bits - 0.5).max()
    assert model == "nano" or 0.3 < peak < 0.49


@pytest.mark.slow
def test_a_long_function_is_covered_and_its_line_named(shop):
    result = on_board(shop, late(shop, 760), traces=100, control_every=0)
    assert (result.metrics["stitched"], result.metrics["streamed"]) == (2, False)
    assert result.metrics["at_sample"] > MODELS["lite"].samples
    assert (result.verdict, result.findings[0].line) == ("leak", 5)
    assert result.findings[0].detail.startswith("Approximate")
    assert {finding.line for finding in result.findings} <= {5, 6, 7}


def test_a_part_that_the_user_chose_is_called_a_part(shop):
    result = on_board(shop, late(shop, 50), offset=100, samples=300, gain=10.0)
    assert (result.verdict, result.metrics["gain"]) == (CLEAN, 10)
    assert "cover only the 300 samples from 100" in result.summary
    assert "cover only a part of the call" in (shop.path / "out/report.html").read_text()


def test_a_nano_refuses_what_it_cannot_hold(shop):
    result = on_board(shop, late(shop, 9000), "cwnano")
    assert (result.verdict, "has no offset" in result.reason) == ("error", True)


RARE = """
void f(const uint32_t *key, volatile uint32_t *out) {
    if (key[0] % RARITY == 1) for (int i = 0; i < 300; i++) out[0] = i;
}"""


def test_a_rare_long_call_is_a_leak_by_the_boards_timer(shop):
    target = shop.target(RARE, [ZERO_KEY[0] | {"fixed": 0x5A5A5A5A}, OUT], defines=["RARITY=64"])
    result = on_board(shop, target, traces=300, noise=64.0, control_every=0)
    assert (result.verdict, result.metrics["leaking_samples"]) == ("leak", 0)
    assert [(finding.kind, finding.line) for finding in result.findings] == [("timing", None)]
    assert "Not constant-time: on the board" in (shop.path / "out/report.html").read_text()


@pytest.mark.parametrize(("cause", "verdict"), [("key", "leak"), ("coin", CLEAN)])
def test_a_rare_long_call_among_random_inputs(shop, cause, verdict):
    code = RARE.replace("key, vol", "key, const uint32_t *coin, vol").replace("300", "6")
    code = code.replace("key[0]", f"{cause}[0]").replace("{\n", "{ out[1] = key[0] ^ coin[0];", 1)
    args = [MASKED[0], arg("coin", "random", count=1), OUT]
    if cause == "key":
        args[0] = ZERO_KEY[0] | {"fixed": 0x5A5A5A5A}
    target = shop.target(code, args, defines=["RARITY=64"])
    result = on_board(shop, target, traces=400, noise=64.0, control_every=0)
    assert result.metrics["fewest_cycles"] < result.metrics["most_cycles"]
    assert (result.verdict, result.metrics["leaking_samples"]) == (verdict, 0)
    (again,) = analyze_traces(main_store(shop).path, shop.path / "again").results
    assert again.verdict == ("inconclusive" if cause == "key" else CLEAN)


def test_calls_that_outlast_the_window_leave_no_verdict(shop, monkeypatch):
    monkeypatch.setattr("leakbench.capture.boards.firmware.calls._CALIBRATION_CALLS", 8)
    code = RARE.replace("key, vol", "key, const uint32_t *coin, vol").replace("key[0]", "coin[0]")
    args = [MASKED[0], arg("coin", "random", count=1), OUT]
    target = shop.target(code.replace("{\n", "{ out[1] = key[0];", 1), args, defines=["RARITY=64"])
    result = on_board(shop, target, traces=300)
    assert (result.verdict, "outlasted" in result.reason) == ("inconclusive", True)


def test_clipping_is_counted_and_leaves_no_verdict(shop):
    result = on_board(shop, shop.target(SHARES, MASKED), gain=38.0)
    codes = main_store(shop).read("power", slice(None))
    assert result.metrics["clipped_samples"] == np.isin(codes, (0, 1023)).sum() > 0
    assert (result.verdict, "clipped" in result.reason) == ("inconclusive", True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("board", "settings", "traces", "args", "verdict"),
    [
        ("cwnano", {}, 200, *TWINS[0]),
        ("cwlite-arm", {"batch": False}, 150, *TWINS[1]),
        ("cwlite-arm", {}, 1500, *TWINS[1]),
        ("cwhusky-sam4s", {}, 1500, *TWINS[0]),
    ],
)
def test_faults_change_no_trace(shop, monkeypatch, board, settings, traces, args, verdict):
    target = shop.target(SHARES, args)
    calm = on_board(shop, target, board, traces=traces, **settings)
    expected = {name: main_store(shop).read(name, slice(None)) for name in main_store(shop).columns}
    (shop.path / "out").rename(shop.path / "calm")
    # With segments there are few requests, so faults must be likelier for each kind to occur.
    made = inject(monkeypatch, 0.02 if traces < 1000 else 0.08)
    result = on_board(shop, target, board, traces=traces, **settings)
    assert (result.verdict, result.metrics["max_t"]) == (verdict, calm.metrics["max_t"])
    for name, values in expected.items():
        assert np.array_equal(main_store(shop).read(name, slice(None)), values), name
    assert all(made[kind] for kind in FAULTS[:-1]), made
    counted = ("failed_captures", "no_replies", "bad_replies", "stale_replies", "resets")
    assert all(result.metrics[kind] for kind in counted), result.metrics
    assert "led to another try" in result.summary


def test_usb_that_drops_is_opened_again(shop, monkeypatch):
    made = inject(monkeypatch, 0.35, ["USB"])
    result = on_board(shop, late(shop, 1))
    assert (result.verdict, result.metrics["usb_errors"]) == ("leak", made["USB"])
    assert made["USB"]


@pytest.mark.parametrize(
    ("kind", "words"), [("hung", ("does not reply")), ("missed trigger", "no trigger")]
)
def test_tries_are_bounded(shop, monkeypatch, kind, words):
    made = inject(monkeypatch, 1, [kind])
    result = on_board(shop, late(shop, 1))
    assert (result.verdict, words in result.reason) == ("error", True)
    assert 8 <= made[kind] <= 32


def test_a_board_that_forgets_or_computes_otherwise(shop):
    window = Window([Shot(0, 16)], 16)
    code = """static volatile uint32_t c = 0x12345678;
    void f(const uint32_t *key, uint32_t *out) { out[2] = key[0] ^ c; }"""
    with driving(shop, shop.target(code, ZERO_KEY), "cwnano") as (driver, target):
        driver.take(Mode.FIXED, 0, 1, window)
        driver._link.upload(1, 0, b"\1")  # its copy of the fixed key
        driver.take(Mode.FIXED, 1, 1, window)
        assert driver.failures == {"wrong_replies": 1, "resets": 1}
        flash = driver.calls.image.flash
        assert flash.count(struct.pack("<I", 0x12345678)) == 1
        target.flash(flash.replace(struct.pack("<I", 0x12345678), bytes(4)))
        with pytest.raises(BoardError, match="not the emulator's: element 2 of `out` is 0,"):
            driver.take(Mode.FIXED, 2, 1, window)


def test_skipping_the_flash_checks_the_hash(shop, monkeypatch):
    monkeypatch.setattr(VirtualMicrocontroller, "flash", None)
    assert on_board(shop, late(shop, 1), flash=False).verdict == "leak"
    (other,) = (shop.path / "out/firmware").glob("*.hex")
    monkeypatch.setattr(FirmwareFactory, "_image", other)
    result = on_board(shop, late(shop, 2), flash=False)
    assert (result.verdict, "runs the firmware" in result.reason) == ("error", True)


def test_a_scope_that_is_not_on_the_boards_clock(shop, monkeypatch):
    monkeypatch.setattr(Target, "core_clock", property(lambda board: board.clock * 4 / 3))
    monkeypatch.setattr(Target, "_understands", lambda board, baud: True)
    assert "runs on the scope's clock" in on_board(shop, late(shop, 20)).reason


def test_a_dead_probe_is_never_clean(shop, monkeypatch):
    after_trace(monkeypatch, 0, lambda levels: 0 * levels)
    result = on_board(shop, late(shop, 1))
    assert (result.verdict, result.metrics["traces"]) == ("inconclusive", 0)
    assert "did not show a known leak" in result.reason


def test_traces_from_a_probe_that_died_do_not_count(shop, monkeypatch):
    target, settings = shop.target(SHARES, MASKED), {"traces": 600, "control_every": 150}
    with monkeypatch.context() as patch:
        after_trace(patch, 250, lambda levels: 0 * levels)
        stopped = on_board(shop, target, **settings)
    assert (stopped.verdict, stopped.metrics["traces"]) == ("inconclusive", 188)
    resumed = on_board(shop, target, **settings)
    assert (resumed.verdict, resumed.metrics["traces"]) == (CLEAN, 600)
    assert (main_store(shop).rows, main_store(shop).state["excluded"]) == (694, [[188, 282]])
    for cache in (shop.path / "out/traces").glob("*.npz"):
        cache.unlink()
    assert on_board(shop, target, **settings).metrics == resumed.metrics


def test_a_probe_that_dies_is_noticed_before_the_next_control(shop, monkeypatch):
    target, settings = shop.target(SHARES, UNMASKED), {"traces": 5000, "control_every": 5000}
    after_trace(monkeypatch, 0.5, lambda levels: 0 * levels)
    result = on_board(shop, target, **settings)
    assert (result.verdict, main_store(shop).rows < 100) == ("inconclusive", True)
    assert on_board(shop, target, **settings | {"control_every": 0}).verdict == "inconclusive"


def test_drift_is_reported(shop, monkeypatch):
    after_trace(monkeypatch, 100, lambda levels: levels * 1.2)
    result = on_board(shop, shop.target(SHARES, MASKED), traces=400)
    assert (result.verdict, result.metrics["drifted_controls"]) == (CLEAN, 1)
    assert "drifted" in result.summary


def test_a_set_up_that_sees_the_class_gives_no_leak(shop, monkeypatch):
    with_crosstalk(monkeypatch)
    result = on_board(shop, shop.target(SHARES, MASKED))
    assert result.metrics["leaking_samples"]
    assert (result.verdict, ("fixed secret in both classes") in result.reason) == (
        "inconclusive",
        True,
    )


@pytest.mark.parametrize("name", ["lite", "pro"])
def test_segments_only_just_fill_the_buffer(name):
    room = MODELS[name].segment_samples
    for samples in range(8, room // 4, 37):
        shot = segmented(MODELS[name], Shot(0, samples))
        assert (shot.samples >= samples, shot.samples % 3, 2 <= shot.calls <= 64) == (True, 0, True)
        assert shot.kept == (room - UNREAD) // shot.samples == shot.calls - 1
        assert shot.kept == (room - 45 - UNREAD) // shot.samples
        assert shot.calls * shot.samples >= room


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"scope_model": "nano", "gain": 3.0}, "cannot be set"),
        ({"scope_model": "nano", "clock": 8e6}, "3.75e6"),
        ({"samples_per_cycle": 2}, "1 or 4"),
        ({"clock": 3e6}, "at least 3,200,000"),
        ({"scope_model": "husky", "clock": 4.9e6}, "at least 5,000,000"),
        ({"oscilloscope_options": {"volts": 1}}, "name the `oscilloscope`"),
        ({"oscilloscope": "absent"}, "no plug-in absent is installed"),
        ({"gain": 60.0}, "from -6.5 to 56.0 dB"),
        ({"scope_model": "husky", "clock": 20e6, "samples_per_cycle": 11}, "at most 200,000,000"),
        ({"channels": ["data"]}, "only the channel power"),
        ({"checks": ["taint"]}, "nothing to run"),
    ],
)
def test_what_a_scope_cannot_do_is_bad_usage(settings, words):
    usual = {"checks": ["tvla"], "platforms": ["cwlite-arm"], "scope": "virtual"}
    with pytest.raises(InputError, match=words):
        make_campaign(["ntt-sams2"], **usual | settings)


def test_without_a_board(shop, monkeypatch):
    asked = []

    def none_found(sn):
        asked.append(sn)
        raise OSError("Could not find ChipWhisperer. Is it connected?")

    monkeypatch.setattr(library(), "scope", none_found)
    result = on_board(shop, late(shop, 1), scope="usb", serial_number="5020")
    assert (result.verdict, result.simulated, asked) == ("skipped", False, ["5020"])
    assert "No ChipWhisperer with the serial number 5020" in result.reason
    assert "--scope virtual" in result.reason


def test_traces_over_usb_are_not_called_simulated(shop, monkeypatch):
    monkeypatch.setattr(
        FirmwareFactory, "_open_bench", lambda self, given: self._virtual_bench(given, "lite")
    )
    assert on_board(shop, late(shop, 1), scope="usb").summary.startswith("Leak in 200 traces")
    page = (shop.path / "out/report.html").read_text()
    assert "Its power traces depend on the secret" in page


def test_hours_and_the_report_under_way(shop, monkeypatch):
    now, seen = [0.0], []
    for module in (check, session, source):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: now[0]))

    def each_step(step, done, total):
        now[0] += 600
        if (shop.path / "out/results.json").exists():
            seen.append(load_run(shop.path / "out"))

    usual = {"checks": ["tvla"], "platforms": ["cwlite-arm"], "scope": "virtual"}
    campaign = make_campaign([late(shop, 1)], traces=10**6, hours=0.9, **usual)
    (result,) = run_campaign(campaign, shop.path / "out", progress=each_step).results
    batch = 2 * result.metrics["segments"]
    assert (result.verdict, result.metrics["traces"]) == ("leak", 5 * batch)
    assert "stopped on time, short of 1,000,000" in result.summary
    (so_far,) = seen[-2].results
    assert (so_far.verdict, seen[-2].exit_status, bool(so_far.trace)) == ("inconclusive", 3, True)
    assert so_far.reason.startswith(f"Under way, at {4 * batch} of 1,000,000 traces")


def test_a_dry_run_foresees_the_disk_and_the_boards_time(shop, monkeypatch):
    ideal = {"pace._CAPTURE_SECONDS": 0, "pace._SAMPLES_A_SECOND": np.inf}
    for name, value in (ideal | {"firmware.factory._GO_BYTES": 0}).items():
        monkeypatch.setattr(f"leakbench.capture.boards.{name}", value)
    cycles, close = [], Target.close
    monkeypatch.setattr(Target, "close", lambda t: (cycles.append(t.cycles), close(t)))
    settings = {
        "platforms": ["cwlite-arm"],
        "scope": "virtual",
        "traces": 1000,
        "control_every": 500,
    }
    campaign = make_campaign([late(shop, 100)], checks=["tvla"], **settings)
    (estimate,) = estimate_campaign(campaign, shop.path / "out")
    assert not (shop.path / "out").exists()
    run_campaign(campaign, shop.path / "out")
    assert estimate.bytes == pytest.approx(disk_used(shop), rel=0.1)
    assert estimate.seconds == pytest.approx(cycles[0] / 7.37e6, rel=0.4)
    assert estimate_campaign(campaign, shop.path / "out")[0].traces == 0


def test_the_commands(shop):
    options = ["--checks", "tvla", "--platform", "cwnano", "--scope", "virtual", "--traces"]
    planned = command("check", late(shop, 1), *options, 10**8, "--dry-run", cwd=shop.path)
    assert (planned.returncode, "days" in planned.stdout, " GB" in planned.stdout) == (
        0,
        True,
        True,
    )
    done = command("check", "kernel0.toml", *options, 200, cwd=shop.path)
    assert (done.returncode, "simulated cwnano" in done.stdout) == (1, True)
    assert "nanobind" not in done.stderr
    (stored,) = json.loads((shop.path / "leakbench-out/check/results.json").read_text())["results"]
    assert (stored["platform"], stored["metrics"]["clipped_samples"]) == ("cwnano", 0)


def test_the_self_test(monkeypatch):
    assert all(need.found for need in board_needs("cwlite-arm", scope="virtual"))
    inject(monkeypatch, 1, ["hung"])
    (need,) = board_needs("cwlite-arm", scope="virtual")
    assert (need.essential, need.found, "does not reply" in need.cure) == (True, None, True)
