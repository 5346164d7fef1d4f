"""Campaigns on the virtual CW305, through chipwhisperer's own classes."""

import numpy as np
import pytest
from bench import after_trace, disk_used, main_store, swallowing_ctrl_c, with_crosstalk
from rtl_support import BINARY_SEARCH, MERGE_EXCHANGE, SimulatedCW305, kernel_samples
from support import CLEAN

from leakbench.campaigns import estimate_campaign, make_campaign
from leakbench.capture.boards.bench import library
from leakbench.capture.boards.scope import Scope
from leakbench.capture.rtl.cw305 import virtual
from leakbench.capture.rtl.cw305.virtual import Cw305, TopLevel
from leakbench.errors import InputError
from leakbench.targets.tables.cdt import Cdt

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cw305")]
FAMILY, AT = Cdt(), 50
USUAL = {"platforms": ["cw305"], "scope": "virtual"}


def on_board(shop, name="binary-search", traces=150, **settings):
    return shop.one("tvla", f"rtl-{name}", traces=traces, **USUAL | settings)


def leaking(monkeypatch, weight):
    """Make the sampler's power depend on nothing but its first sample, in one cycle."""
    simulate = TopLevel._simulate

    def levelled(top, tape):
        samples, toggles = simulate(top, tape)
        first = int.from_bytes(samples[:4], "little", signed=True)
        return samples, np.arange(len(toggles)) % 7 + weight * (first + 40) * (
            np.arange(len(toggles)) == AT
        )

    monkeypatch.setattr(TopLevel, "_simulate", levelled)


def assert_stored_in_order(shop, top, rows):
    store = main_store(shop)
    fields = {field["name"]: field["offset"] for field in store.provenance["fields"]}
    frames, labels = store.read("outputs", slice(None)), store.read("labels", slice(None))
    tapes = frames[:, fields["tape"] :][:, :144]
    samples = frames[:, fields["dout"] :][:, :64].copy().view("<i4")
    assert (store.rows, len(np.unique(tapes[labels == 0], axis=0))) == (rows, 1)
    assert samples.ravel().tolist() == kernel_samples(top, FAMILY, tapes.tobytes())
    power = store.read("power", slice(None))[:, 4 * AT]
    assert np.corrcoef(power, samples[:, 0])[0, 1] < -0.9


@pytest.mark.parametrize(("model", "leak", "verdict"), [("lite", 2, "leak"), ("husky", 0, CLEAN)])
def test_the_twins(shop, monkeypatch, model, leak, verdict):
    leaking(monkeypatch, leak)
    result = on_board(
        shop, bitstream=shop.write("top.bit", "x" * 200), traces=400, scope_model=model
    )
    assert (result.verdict, result.simulated) == (verdict, True), result.text
    assert [finding.cycle for finding in result.findings] == ([AT] if leak else [])
    assert (result.metrics["controls"], result.metrics["known_leak_t"] > 20) == (2, True)
    campaign = make_campaign(["rtl-binary-search"], checks=["tvla"], traces=400, **USUAL)
    (estimate,) = estimate_campaign(campaign, shop.path / "elsewhere")
    assert estimate.bytes == pytest.approx(disk_used(shop), rel=0.1)


def test_the_samplers_own_toggles_leak(shop):
    assert on_board(shop).verdict == "leak"


@pytest.mark.parametrize(
    ("owner", "method", "call"), [(Scope, "start_clocks", 1), (Scope, "arm", 9)]
)
def test_a_ctrl_c_that_chipwhisperer_swallows(shop, monkeypatch, owner, method, call):
    with (
        swallowing_ctrl_c(monkeypatch, owner, method, call) as calls,
        pytest.raises(KeyboardInterrupt),
    ):
        on_board(shop)
    assert len(calls) == call


def test_merge_exchange_is_resumed(shop, monkeypatch):
    leaking(monkeypatch, 3)
    for traces in (10, 24):
        result = on_board(shop, "merge-exchange", traces, control_every=0)
    assert (result.metrics["traces"], result.metrics["wrong_replies"]) == (24, 0)
    assert_stored_in_order(shop, MERGE_EXCHANGE, 24)
    other = on_board(shop, "merge-exchange", 30, scope_model="husky")
    assert "attach that one" in other.reason


def test_faults_lead_to_another_try_and_never_to_a_wrong_label(shop, monkeypatch):
    leaking(monkeypatch, 3)
    rng, write, read = np.random.default_rng(0), TopLevel.write, TopLevel.read

    def lossy(top, address, data):
        if address >> 7 == 3 or rng.random() > 0.03:
            write(top, address, data)

    def noisy(top, address, size):
        data = bytearray(read(top, address, size))
        data[0] ^= address >> 7 == 0x1000 and rng.random() < 0.03
        return data

    monkeypatch.setattr(TopLevel, "write", lossy)
    monkeypatch.setattr(TopLevel, "read", noisy)
    result = on_board(shop, traces=300, control_every=0)
    assert all(result.metrics[f"{kind}_replies"] for kind in ("bad", "stale", "wrong"))
    assert_stored_in_order(shop, BINARY_SEARCH, 300)


def test_the_model_of_the_top_level_answers_as_the_verilog_does(shop, monkeypatch):
    compared, write, read, run = [], TopLevel.write, TopLevel.read, TopLevel.run
    with SimulatedCW305(BINARY_SEARCH, FAMILY, megahertz=10, latency=8) as verilog:

        def writing(top, address, data):
            verilog.cmdWriteMem(address, data)
            verilog.idle(20)
            write(top, address, data)

        def reading(top, address, size):
            compared.append(read(top, address, size) == verilog.cmdReadMem(address, size))
            return read(top, address, size)

        def running(top, usb_trigger):
            if usb_trigger:
                verilog.sendCtrl(0x22, 6)
                verilog.idle(300)
            return run(top, usb_trigger)

        for name, method in (("write", writing), ("read", reading), ("run", running)):
            monkeypatch.setattr(TopLevel, name, method)
        assert on_board(shop, traces=10, control_every=0).metrics["traces"] == 10
    assert (len(compared) > 100, all(compared)) == (True, True)


def test_a_dead_probe_is_never_clean(shop, monkeypatch):
    after_trace(monkeypatch, 0, lambda levels: 0 * levels, Cw305)
    result = on_board(shop)
    assert (result.verdict, "did not show a known leak" in result.reason) == ("inconclusive", True)


def test_a_set_up_that_sees_the_class_gives_no_leak(shop, monkeypatch):
    leaking(monkeypatch, 0)
    with_crosstalk(monkeypatch)
    result = on_board(shop)
    assert (result.verdict, "in both classes fails" in result.reason) == ("inconclusive", True)


def test_another_bitstream_is_refused(shop, monkeypatch):
    identity_of = virtual.identity_of
    monkeypatch.setattr(virtual, "identity_of", lambda m: (1, 0, *identity_of(m)[2:]))
    assert "version is 1, and not 2; its sampler is 0, and not 1" in on_board(shop).reason
    monkeypatch.setattr(Cw305, "programmed", False)
    assert "give a `bitstream`" in on_board(shop).reason


def test_without_a_board(shop, monkeypatch):
    def absent(*arguments, **keys):
        raise OSError("Could not find ChipWhisperer. Is it connected?")

    monkeypatch.setattr(library(), "target", absent)
    result = on_board(shop, scope="usb")
    assert (result.verdict, "No CW305 is attached" in result.reason) == ("skipped", True)
    with pytest.raises(InputError, match="cannot follow a board's own clock"):
        make_campaign(["rtl-binary-search"], checks=["tvla"], scope_model="nano", **USUAL)
