"""Campaigns on a CW305: the real class's register calls, on the simulated top level.

The scope is a stand-in, which sees the top level's trigger, and draws power from the samples.
"""

import inspect
from types import SimpleNamespace
from unittest.mock import create_autospec

import chipwhisperer as cw
import numpy as np
import pytest
from bench import disk_used, swallowing_ctrl_c
from chipwhisperer.capture.scopes import _OpenADCInterface as openadc
from chipwhisperer.capture.scopes.cwhardware import ChipWhispererExtra
from chipwhisperer.hardware.naeusb.pll_cdce906 import PLLCDCE906
from rtl_support import BINARY_SEARCH, MERGE_EXCHANGE, SimulatedCW305, kernel_samples
from support import CLEAN

from leakbench.campaigns import estimate_campaign, make_campaign
from leakbench.capture.boards.models import MODELS
from leakbench.capture.boards.virtual.settings import Gain, HuskyAdc, HuskyClock, LiteAdc, LiteClock
from leakbench.capture.rtl.cw305 import Cw305Source
from leakbench.capture.store import open_store
from leakbench.errors import InputError
from leakbench.targets.tables.cdt import Cdt

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cw305")]
FAMILY, AT = Cdt(), 200


class Scope:
    sn = "1"

    def __init__(self, board, model, leak, pulse):
        self.board, self.model, self.leak, self.pulse = board, MODELS[model], leak, pulse
        husky, self.rng = self.model.is_husky, np.random.default_rng(0)
        self.adc = HuskyAdc() if husky else LiteAdc()
        self.clock = HuskyClock() if husky else LiteClock()
        self.gain, self.io = Gain(), SimpleNamespace(hs2="clkgen")

    def _getCWType(self):  # noqa: N802
        return self.model.kind

    def default_setup(self, verbose):
        pass

    def dis(self):
        pass

    def arm(self):
        self.edges = self.board.trigger_edges

    def capture(self, poll_done):
        source = self.clock.clkgen_src if self.model.is_husky else self.clock.adc_src
        assert (source.startswith("extclk"), self.io.hs2) == (True, "disabled")
        self.board.idle(self.adc.samples // 4 + 40)
        return self.board.trigger_edges == self.edges

    def get_last_trace(self, as_int):
        at = self.adc.offset + np.arange(self.adc.samples)
        first = int.from_bytes(self.board.cmdReadMem(0x1000 << 7, 4), "little", signed=True)
        level = self.pulse * (at % 4 == 0) + self.rng.normal(0, 1, len(at))
        level += self.leak * first / 2 * (at == AT)
        codes = (0.5 - level * 0.01 * 10 ** ((self.gain.db - 25) / 20)) * 2**self.model.bits
        return codes.round().clip(0, 2**self.model.bits - 1)


@pytest.fixture
def bench(shop, monkeypatch):
    """Return a function that attaches a board and a scope."""
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    boards = []

    def attach(top=BINARY_SEARCH, model="lite", leak=1, pulse=20):
        boards.append(board := SimulatedCW305(top, FAMILY, megahertz=10, latency=4))
        target, usb = board.target(), SimpleNamespace(close=lambda: None)
        usb.cmdWriteMem, usb.cmdReadMem = board.cmdWriteMem, board.cmdReadMem

        def connect(scope, kind, **keys):
            assert kind is cw.targets.CW305
            inspect.signature(kind._con).bind(target, scope, **keys)
            usb.keys = keys
            return target

        target._naeusb, target.pll = usb, create_autospec(PLLCDCE906, instance=True)
        for name in ("vccint_set", "is_programmed"):
            setattr(target, name, create_autospec(getattr(target, name)))
        usb.pll = target.pll
        monkeypatch.setattr(cw, "target", connect)
        monkeypatch.setattr(cw, "scope", lambda sn: Scope(board, model, leak, pulse))
        return usb

    yield attach
    for board in boards:
        board.close()


def on_board(shop, name="binary-search", traces=150, **settings):
    return shop.one("tvla", f"rtl-{name}", platforms=["cw305"], traces=traces, **settings)


def assert_stored_in_order(shop, top, rows):
    (path,) = (shop.path / "out/traces").glob("*.zarr")
    store = open_store(path)
    fields = {field["name"]: field["offset"] for field in store.provenance["fields"]}
    frames, labels = store.read("outputs", slice(None)), store.read("labels", slice(None))
    tapes = frames[:, fields["tape"] :][:, :144]
    samples = frames[:, fields["dout"] :][:, :64].copy().view("<i4")
    assert (store.rows, len(np.unique(tapes[labels == 0], axis=0))) == (rows, 1)
    assert samples.ravel().tolist() == kernel_samples(top, FAMILY, tapes.tobytes())
    power = store.read("power", slice(None))[:, AT]
    assert np.corrcoef(power, samples[:, 0])[0, 1] < -0.9


@pytest.mark.parametrize(("leak", "verdict"), [(1, "leak"), (0, CLEAN)])
@pytest.mark.parametrize("model", ["lite", "husky"])
def test_the_twins(shop, bench, model, leak, verdict):
    usb = bench(model=model, leak=leak)
    result = on_board(shop, bitstream=shop.write("top.bit", ""), orders=[1], traces=400)
    assert (result.verdict, result.simulated) == (verdict, False), result.text
    assert [finding.cycle for finding in result.findings] == [AT // 4] * leak
    assert ("No control" in result.summary) == (not leak)
    campaign = make_campaign(
        ["rtl-binary-search"], checks=["tvla"], platforms=["cw305"], traces=400
    )
    (estimate,) = estimate_campaign(campaign, shop.path / "elsewhere")
    assert estimate.bytes == pytest.approx(disk_used(shop), rel=0.1)
    assert usb.keys == {"bsfile": str(shop.path / "top.bit"), "force": True, "slurp": False}
    usb.pll.pll_outfreq_set.assert_called_once_with(10e6, 1)


@pytest.mark.parametrize(("leak", "verdict"), [(1, "leak"), (0, CLEAN)])
def test_a_glitch_hides_no_leak(shop, bench, monkeypatch, leak, verdict):
    bench(leak=leak / 2, pulse=200)
    take = Cw305Source._take

    def glitching(self, traces, reference_calls):
        codes, frames = take(self, traces, reference_calls)
        codes[traces == 70, AT] = 1023
        return codes, frames

    monkeypatch.setattr(Cw305Source, "_take", glitching)
    result = on_board(shop, traces=400)
    assert (result.verdict, result.metrics["outlier_traces"]) == (verdict, "70"), result.text
    assert result.metrics["verdict_with_outliers"] == CLEAN


@pytest.mark.parametrize(("method", "call"), [("default_setup", 1), ("capture", 10)])
def test_a_ctrl_c_that_chipwhisperer_swallows(shop, bench, monkeypatch, method, call):
    """Only the set-up and the calibration run in the main thread, where Ctrl-C is raised."""
    bench()
    with (
        swallowing_ctrl_c(monkeypatch, Scope, method, call) as calls,
        pytest.raises(KeyboardInterrupt),
    ):
        on_board(shop)
    assert len(calls) == call


def test_merge_exchange_is_resumed(shop, bench):
    for traces in (10, 24):
        bench(MERGE_EXCHANGE)
        result = on_board(shop, "merge-exchange", traces)
    assert (result.metrics["traces"], result.metrics["wrong_replies"]) == (24, 0)
    assert_stored_in_order(shop, MERGE_EXCHANGE, 24)
    bench(MERGE_EXCHANGE, "husky")
    assert "attach that one" in on_board(shop, "merge-exchange", 30).reason


def test_faults_lead_to_another_try_and_never_to_a_wrong_label(shop, bench):
    usb, rng = bench(), np.random.default_rng(0)
    write, read = usb.cmdWriteMem, usb.cmdReadMem

    def lossy(address, data):
        if address >> 7 == 3 or rng.random() > 0.03:
            write(address, data)

    def noisy(address, size):
        data = read(address, size)
        data[0] ^= address >> 7 == 0x1000 and rng.random() < 0.03
        return data

    usb.cmdWriteMem, usb.cmdReadMem = lossy, noisy
    result = on_board(shop, traces=300)
    assert all(result.metrics[f"{kind}_replies"] for kind in ("bad", "stale", "wrong"))
    assert_stored_in_order(shop, BINARY_SEARCH, 300)


@pytest.mark.parametrize(
    ("set_up", "settings", "verdict", "words"),
    [
        ({"top": MERGE_EXCHANGE}, {}, "error", "its sampler is 0, and not 1"),
        ({"pulse": 0, "leak": 0}, {}, "error", "only noise"),
        ({"leak": 0}, {"gain": 40.0}, "inconclusive", "clipped"),
    ],
)
def test_a_wrong_set_up_is_not_clean(shop, bench, set_up, settings, verdict, words):
    bench(**set_up)
    result = on_board(shop, **settings)
    assert (result.verdict, words in result.reason) == (verdict, True), result.text


def test_without_a_board(shop, monkeypatch):
    def absent(*arguments, **keys):
        raise OSError("Could not find ChipWhisperer. Is it connected?")

    monkeypatch.setattr(cw, "target", absent)
    result = on_board(shop)
    assert (result.verdict, "--platform rtl" in result.reason) == ("skipped", True)
    settings = {"checks": ["tvla"], "platforms": ["cw305"]}
    with pytest.raises(InputError, match="no virtual scope"):
        make_campaign(["rtl-binary-search"], scope="virtual", **settings)


def test_the_scopes_have_what_an_outside_clock_needs():
    clocks = inspect.getsource(openadc.ClockSettings)
    assert all(f'"extclk_x{each}"' in clocks for each in (1, 4))
    assert ChipWhispererExtra.GPIOSettings.hs2.fset
    assert "'disabled'" in inspect.getsource(ChipWhispererExtra.GPIOSettings)
