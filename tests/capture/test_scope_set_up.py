"""The driver's set-up of each scope, with chipwhisperer's own classes on the virtual devices."""

import ast
import inspect
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from bench import LATE, ZERO_KEY, connected, firmware_of, on_board
from support import Workshop

from leakbench.capture.boards import clocks, read_back
from leakbench.capture.boards.bench import BoardError, library
from leakbench.capture.boards.calibration import SetUp
from leakbench.capture.boards.driver import Mode, Window
from leakbench.capture.boards.firmware.driver import FirmwareDriver
from leakbench.capture.boards.models import MODELS, Shot, segmented
from leakbench.capture.boards.scope import Scope
from leakbench.capture.boards.virtual import husky, lite, nano, openadc
from leakbench.capture.boards.virtual.bench import SCOPES
from leakbench.capture.rtl.cw305 import registers
from leakbench.capture.rtl.cw305.driver import Cw305Driver
from leakbench.capture.rtl.cw305.virtual import virtual_cw305
from leakbench.simulator.rtl import DesignSimulator
from leakbench.targets import load_target
from leakbench.targets.inputs import Inputs
from leakbench.targets.manifests.simpleserial import PROGRAMMERS
from leakbench.targets.platforms.hardware import CW305
from leakbench.targets.platforms.scope_settings import BoardSettings
from leakbench.targets.toolchain.build import Builder

# With the other tests of the CW305, which then share one build of its sampler.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cw305")]


@pytest.fixture(scope="module")
def firmware(tmp_path_factory):
    shop = Workshop(tmp_path_factory.mktemp("firmware"), iter(range(9)))
    return firmware_of(shop, shop.target(LATE, ZERO_KEY, defines=["PAD=3"]))


def codes(driver, shot, mode=Mode.FIXED):
    return driver.take(mode, 0, shot.kept, Window([shot], shot.samples)).power


def left_by_another_program(scope):
    """A Nano is not reset when a program connects."""
    if isinstance(scope, nano.Nano):
        scope.settings[nano._GLITCH] = bytes([0, 0, 0, 0, 1, 0, 0, 0])
        scope.settings[nano._ADC_CLOCK] = bytes([32, 0, 0, 1, 1])


def works_with_a_microcontroller(firmware, model):
    """Assert that the hardware is as was asked, and that each kind of capture gives the call."""
    clock, each, gain = (3.75e6, 4, None) if model == "nano" else (10e6, 1, 20.0)
    settings = {"scope_model": model, "clock": clock, "samples_per_cycle": each, "noise": 0.0}
    with connected(*firmware, left_by_another_program, **settings) as (driver, bench):
        driver.set_gain(gain)
        whole = codes(driver, Shot(0, 60))
        assert (sweep := bench.scope.probe.sweep)
        assert (bench.target.clock, sweep.rate, sweep.phase) == (clock, clock * each, 0)
        assert len(set(whole[0].tolist())) > 10
        if model != "nano":
            assert bench.scope.gain == pytest.approx(gain, abs=0.4)
            assert np.array_equal(codes(driver, Shot(20, 40)), whole[:, 20:])
            several = codes(driver, segmented(MODELS[model], Shot(0, 60)))
            assert np.array_equal(several[-1, 20:60], whole[0, 20:])
        if MODELS[model].stream_rate:
            long = codes(driver, Shot(0, 140_000, streams=True))
            assert np.array_equal(long[0, 20:60], whole[0, 20:])
        assert not driver.failures


@pytest.fixture(scope="module")
def simulator():
    manifest = load_target("rtl-binary-search")
    design = Builder().build(manifest, CW305, *CW305.toolchains(manifest, [], [])[0])
    return DesignSimulator(design, Inputs(design.manifest, 4, 0, {}))


def works_with_a_cw305(simulator, model, clock=7.5e6):
    each = 1 if model == "lite" else 3
    settings = BoardSettings(scope="virtual", clock=clock, samples_per_cycle=each, noise=0.0)
    with closing(virtual_cw305(simulator, model, settings)) as bench:
        (board,) = bench.others
        board.millivolts = 700
        with closing(Cw305Driver(bench, simulator, settings)) as driver:
            first, second = driver.take(Mode.FIXED, 0, 2, Window([Shot(0, 100)], 100)).power
            assert not driver.failures
        assert (board.millivolts, bench.scope.board_clock) == (1000, 0)
        assert bench.scope.sample_rate == pytest.approx(each * board.core_clock)
        assert board.core_clock == pytest.approx(clock, rel=1e-3)
        # Another clock, or a scope that does not follow the board's, would make them differ.
        assert (np.array_equal(first, second), np.ptp(first) > 0) == (True, True)


@pytest.mark.parametrize("model", SCOPES)
def test_each_model_is_set_up_from_power_on(firmware, model):
    works_with_a_microcontroller(firmware, model)


@pytest.mark.parametrize(("model", "clock"), [("lite", 7.5e6), ("husky", 7.5e6), ("husky", 7.7e6)])
def test_a_scope_follows_a_cw305(simulator, model, clock):
    """A Husky's crystal cannot make 7.7 MHz, and chipwhisperer would then stay on it."""
    works_with_a_cw305(simulator, model, clock)


# Each function that sets the bench up, and the benches on which each of its steps may matter.
SET_UPS = [
    (Scope, "__init__", ["lite"]),
    (Scope, "_set_defaults", ["nano", "lite"]),
    (Scope, "start_clocks", ["nano", "lite", "cw305 lite"]),
    (Scope, "set_gain", ["lite"]),
    (Scope, "reset_target", ["lite"]),
    (Scope, "arm", ["lite", "husky"]),
    (clocks, "set_nano_clocks", ["nano"]),
    (clocks, "set_lite_clocks", ["lite"]),
    (clocks, "set_husky_clocks", ["husky", "cw305 husky"]),
    (FirmwareDriver, "_connect", ["lite"]),
    (FirmwareDriver, "_synchronise", ["lite"]),
    (Cw305Driver, "_connect", ["cw305 lite"]),
    (registers, "power_up", ["cw305 lite"]),
    (registers.Registers, "running", ["cw305 lite"]),
]
# Checks, waits and retries change no setting, and have their own tests.
NO_STEPS = "expect", "wait", "_on_close", "dis", "reset_dcms", "reset_adc"


def steps_of(function):
    """Yield each call that a function makes for its effect, and the function without that call."""
    source = textwrap.dedent(inspect.getsource(function))
    for place, node in enumerate(ast.walk(ast.parse(source))):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            name = ast.unparse(node.value.func).rpartition(".")[2]
            if not name.startswith(NO_STEPS):
                tree = ast.parse(source)
                [*ast.walk(tree)][place].value = ast.Constant(None)
                yield ast.unparse(node), ast.fix_missing_locations(tree)


STEPS = [
    pytest.param(owner, name, tree, benches, id=f"{name}: {step}")
    for owner, name, benches in SET_UPS
    for step, tree in steps_of(getattr(owner, name))
]


@pytest.fixture
def try_bench(monkeypatch, firmware, simulator):
    """The driver reads nothing back here, so it is the virtual bench that must notice a fault."""
    for module in (read_back, clocks, registers):
        monkeypatch.setattr(module, "expect", lambda *given: None)
    monkeypatch.setattr("leakbench.capture.boards.driver.TRIES", 1)

    def each(benches):
        for bench in benches:
            if bench.startswith("cw305"):
                works_with_a_cw305(simulator, bench.split()[1], 7.2e6)
            else:
                works_with_a_microcontroller(firmware, bench)

    return each


def test_with_every_step_the_same_benches_work(try_bench):
    try_bench({bench for *_, benches in SET_UPS for bench in benches})
    assert len(STEPS) > 30


@pytest.mark.parametrize(("owner", "name", "without", "benches"), STEPS)
def test_no_step_of_the_set_up_can_be_removed(
    monkeypatch, try_bench, owner, name, without, benches
):
    defined = {}
    exec(compile(without, name, "exec"), vars(inspect.getmodule(owner)), defined)
    monkeypatch.setattr(owner, name, defined[name])
    with pytest.raises((AssertionError, BoardError)):
        try_bench(benches)


def ignoring(monkeypatch, register):
    write = openadc.OpenAdc.write_register
    monkeypatch.setattr(
        openadc.OpenAdc,
        "write_register",
        lambda scope, address, value: address == register or write(scope, address, value),
    )


@pytest.mark.parametrize(
    ("model", "register", "words"),
    [
        ("lite", openadc.GAIN, "`gain.db` reads back as 5.5, and should be 20"),
        ("lite", openadc._OFFSET, "`adc.offset` reads back as 0, and should be 20"),
        ("lite", openadc.SAMPLES, "`adc.samples` reads back as 24573"),
        ("lite", openadc._PIN_ROUTES, "`io.tio1` reads back as serial_tx"),
        ("husky", openadc._CLOCK_ROUTES, "`io.hs2` reads back as None"),
        ("husky", husky._SEGMENTS, "`adc.segments` reads back as 1"),
    ],
)
def test_a_setting_that_does_not_take_is_refused(monkeypatch, firmware, model, register, words):
    ignoring(monkeypatch, register)
    with pytest.raises(BoardError, match=words):
        works_with_a_microcontroller(firmware, model)


@pytest.mark.parametrize(
    ("model", "clock", "words"),
    [("lite", 2e6, "does not lock at 8,000,000 Hz"), ("husky", 4e6, "reads back as 7,363,636")],
)
def test_a_clock_that_fails_silently_is_refused(firmware, model, clock, words, monkeypatch):
    monkeypatch.setattr(type(MODELS[model]), "clocks", lambda *given: (clock, 4))
    with pytest.raises(BoardError, match=words), connected(*firmware, scope_model=model):
        pass


@pytest.mark.parametrize(
    ("model", "hertz", "words"),
    [
        ("lite", 0, "reaches HS1"),
        ("husky", 0, "reaches HS1"),
        ("lite", 7.2e6, "sampling clock, in Hz, reads back as 7,(199|200),"),
        ("husky", 7.8e6, "clock from the board, in Hz, reads back as 7,(799|800),"),
    ],
)
def test_a_wrong_clock_from_a_cw305_is_refused(monkeypatch, simulator, model, hertz, words):
    take = SCOPES[model].take_clock
    monkeypatch.setattr(SCOPES[model], "take_clock", lambda scope, _: take(scope, hertz))
    with pytest.raises(BoardError, match=words):
        works_with_a_cw305(simulator, model)


def test_a_clock_manager_that_locks_late_is_reset(monkeypatch, firmware):
    locks = iter([False, False, False, False])
    real = lite.Lite.write_register

    def flaky(scope, address, value):
        real(scope, address, value)
        if address == openadc.CLOCKS and value & lite._RESET_ADC and value & lite._TIMES_ONE:
            scope._locked_to *= next(locks, True) if scope.generated_clock == 10e6 else 1

    monkeypatch.setattr(lite.Lite, "write_register", flaky)
    works_with_a_microcontroller(firmware, "lite")
    assert next(locks, None) is None


@pytest.mark.parametrize(("model", "each"), [("husky", 4), ("pro", 4)])
def test_a_stream_that_is_too_fast_fails_and_is_not_asked_for(firmware, model, each):
    settings = {"scope_model": model, "clock": 5e6, "samples_per_cycle": each}
    with connected(*firmware, **settings) as (driver, _), pytest.raises(BoardError, match="loses"):
        codes(driver, Shot(0, 140_000, streams=True))
    keys = {"serial_number": "", "offset": 0, "samples": 140_000, "cycles": 1, "stream": True}
    keys |= {"expands": True, "segments": True}
    assert [s.streams for s in SetUp(**settings, **keys).window.shots] == [False, False]
    slower = settings | {"clock": 10e6, "samples_per_cycle": 1}
    assert [s.streams for s in SetUp(**slower, **keys).window.shots] == [True]
    assert not [t for t in threading.enumerate() if "StreamMode" in type(t).__name__]


@pytest.mark.parametrize("model", ["lite", "pro", "husky", "husky-plus"])
def test_the_drivers_limits_are_within_the_scopes(firmware, model):
    shot = Shot(0, MODELS[model].samples)
    with connected(*firmware, scope_model=model) as (driver, _):
        for gain in MODELS[model].gains:
            driver.set_gain(gain)
        assert codes(driver, shot).shape == (1, shot.samples)
        with pytest.raises(BoardError, match="loses samples"):
            codes(driver, Shot(0, SCOPES[model].buffer + 500))


@pytest.mark.parametrize(("version", "steady"), [((0, 66, 0), True), ((0, 62, 0), False)])
def test_a_nanos_phase_is_reset_or_the_result_says_so(shop, monkeypatch, version, steady):
    monkeypatch.setattr(nano.Nano, "version", version)
    phases, arm = set(), nano.Nano._arm
    monkeypatch.setattr(nano.Nano, "_arm", lambda n: (arm(n), phases.add(n.probe.sweep.phase)))
    target = shop.target(LATE, ZERO_KEY, defines=["PAD=1"])
    result = on_board(shop, target, "cwnano", traces=60, control_every=0)
    assert (phases == {0}, "cannot reset its sampling phase" not in result.text) == (steady, steady)


def test_a_bench_works_outside_the_main_thread(firmware):
    with ThreadPoolExecutor(1) as pool:
        for model in ("nano", "lite"):
            pool.submit(works_with_a_microcontroller, firmware, model).result()


def test_a_closed_bench_leaves_chipwhisperer_as_it_was(firmware):
    import time

    import usb1
    from chipwhisperer.capture.scopes import cwnano

    context = usb1.USBContext
    with connected(*firmware):
        assert isinstance(cwnano.time, SimpleNamespace)
    assert (cwnano.time, usb1.USBContext) == (time, context)


def test_a_board_whose_boot_loader_does_not_answer(firmware, monkeypatch, capsys):
    monkeypatch.setattr(lite.Lite, "raises_boot_pin", False)
    with pytest.raises(BoardError, match=r"Flashing failed .*BOOT0"), connected(*firmware):
        pass
    assert not capsys.readouterr().out


def test_chipwhisperer_has_each_programmer():
    programmers = library().programmers
    assert all(
        issubclass(getattr(programmers, n), programmers.Programmer) for n in PROGRAMMERS.values()
    )
