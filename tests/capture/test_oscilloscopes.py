"""The example plug-in, through PyVISA, on a simulated instrument that probes the virtual board."""

import re
import socket
import socketserver
import threading
import tomllib

import numpy as np
import pytest
from bench import LATE, SHARES, TWINS, ZERO_KEY, main_store, on_board
from support import ROOT

from leakbench.campaigns import estimate_campaign, load_campaign
from leakbench.capture.boards.virtual.bench import VirtualBench
from leakbench.capture.boards.virtual.probe import Sweep, digitised
from leakbench.errors import InputError
from leakbench.reports import redact
from leakbench.results import load_run

pytestmark = pytest.mark.xdist_group("oscilloscopes")
EXAMPLE = ROOT / "examples/oscilloscope"
# What the instrument has after *RST, for each setting that it knows.
DEFAULTS = {
    **{f"CHAN{n}:{key}": value for n in (1, 2) for key, value in (("DISP", "OFF"), ("COUP", "DC"))},
    "CHAN1:RANG": "40",
    "TRIG:SWE": "AUTO",
    "TRIG:EDGE:SOUR": "CHAN1",
    "TRIG:EDGE:LEV": "0",
    "TRIG:EDGE:SLOP": "POS",
    "TIM:REF": "CENT",
    "TIM:RANG": "1e-3",
    "TIM:POS": "0",
    "WAV:SOUR": "CHAN1",
    "WAV:FORM": "BYTE",
    "WAV:UNS": "ON",
    "WAV:POIN:MODE": "NORM",
    "WAV:POIN": "1000",
}


class Instrument(socketserver.ThreadingTCPServer):
    """Answers SCPI on a local port. It samples at a rate of its own, and can be made to fail."""

    daemon_threads, rate, serial = True, 100e6, "SIM0001"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Connection)
        self.settings, self.errors, self.armed, self.sweep = dict(DEFAULTS), [], False, None
        self.holes = ()
        self.arms, self.lags, self.earlier, self.misses, self.drops = 0, (), None, (), ()

    def answer(self, header, value):
        if header == "*RST":
            self.settings = dict(DEFAULTS)
        elif header in self.settings:
            self.settings[header] = value
        elif header == "SING":
            self.arm()
        elif header == "AER?":
            self.armed, was = False, self.armed
            return int(was)
        elif header == "*IDN?":
            return f"Simulated,Oscilloscope,{self.serial},1.0"
        elif header == "SYST:ERR?":
            return self.errors.pop() if self.errors else '+0,"No error"'
        elif header == "OPER:COND?":
            return 0 if self.sweep.is_complete else 8
        elif header == "PRE?":
            return f"0,0,{self.sweep.samples},1,{1 / self.rate},{self.first / self.rate},0,1,0,128"
        elif header == "WAV:DATA?":
            return self.waveform()
        elif header not in ("*CLS", "STOP"):
            self.errors.append('-113,"Undefined header"')
        return None

    def arm(self):
        span, centre = (float(self.settings[key]) * self.rate for key in ("TIM:RANG", "TIM:POS"))
        self.first, self.arms, self.armed = round(centre - span / 2), self.arms + 1, True
        offset = max(self.first, 0)
        self.sweep = Sweep(self.rate, offset, round(span) + self.first - offset, phase=None)
        wired = [self.settings[key] for key in ("TRIG:SWE", "TRIG:EDGE:SOUR")] == ["NORM", "CHAN2"]
        self.probe.sweep = self.sweep if wired and self.arms not in self.misses else None

    def waveform(self):
        signal = np.pad(self.sweep.segments[0], (max(-self.first, 0), 0))
        codes = digitised(signal, 3e-4 / float(self.settings["CHAN1:RANG"]), 8).clip(1)
        codes[len(codes) // 2] *= self.arms not in self.holes
        earlier, self.earlier = self.earlier, codes.tolist()
        if self.arms in self.lags:
            codes = np.resize(earlier or [0], len(codes))
        return f"#8{len(codes):08}".encode() + codes.astype("u1").tobytes()


class Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        for line in self.rfile:
            # Without this, a client that sends two lines in a row waits for a delayed ACK.
            self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            for text in re.sub("[a-z]+(?![-+]\\d)", "", line.decode()).strip().split(";"):
                header, _, value = text.lstrip(":").partition(" ")
                if header == "WAV:DATA?" and self.server.arms in self.server.drops:
                    self.connection.setsockopt(
                        socket.SOL_SOCKET, socket.SO_LINGER, b"\1" + bytes(7)
                    )
                    return self.connection.close()
                if (answer := self.server.answer(header, value)) is not None:
                    self.wfile.write(
                        (answer if type(answer) is bytes else b"%s" % str(answer).encode()) + b"\n"
                    )
        return None


@pytest.fixture
def instrument(shop, monkeypatch):
    """Install the example as pip would, and wire the instrument to the next virtual bench."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    ((group, points),) = project["entry-points"].items()
    lines = [f"[{group}]", *(f"{name} = {value}" for name, value in points.items())]
    shop.write("site/leakbench_scpi-1.0.dist-info/entry_points.txt", "\n".join(lines))
    shop.write("site/leakbench_scpi-1.0.dist-info/METADATA", f"Name: {project['name']}\n")
    monkeypatch.syspath_prepend(shop.path / "site")
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.setenv("PYVISA_LIBRARY", "@py")
    with Instrument() as server:
        opened = VirtualBench.__init__

        def wired(bench, scope, *more):
            server.probe = scope.probe
            opened(bench, scope, *more)

        monkeypatch.setattr(VirtualBench, "__init__", wired)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def measured(shop, instrument, target, options=None, **settings):
    resource = "TCPIP::{}::{}::SOCKET".format(*instrument.server_address)
    options = {"resource": resource, "volts": 0.1} | (options or {})
    return on_board(shop, target, oscilloscope="scpi", oscilloscope_options=options, **settings)


@pytest.mark.parametrize(("args", "verdict"), TWINS, ids=["leaky", "clean"])
def test_the_twins(shop, instrument, args, verdict):
    result = measured(shop, instrument, shop.target(SHARES, args), traces=300, noise=1.0)
    assert (result.verdict, result.metrics["controls"]) == (verdict, 2), result.text
    assert result.metrics["serial_number"] == "Simulated Oscilloscope SIM0001"
    assert (result.metrics["scope_model"], main_store(shop).provenance["bits"]) == ("scpi", 12)


def test_a_long_call_is_stitched_and_failures_lead_to_another_try(shop, instrument):
    instrument.misses, instrument.drops = {20}, {40}
    target, usual = shop.target(LATE, ZERO_KEY, defines=["PAD=20"]), {"control_every": 0}
    result = measured(shop, instrument, target, {"most_samples": 500}, traces=80, **usual)
    assert (result.verdict, result.findings[0].line in (5, 6)) == ("leak", True), result.text
    assert (result.metrics["at_sample"] > 500, result.metrics["stitched"] > 1) == (True, True)
    assert (result.metrics["failed_captures"], result.metrics["usb_errors"]) == (1, 1)
    instrument.serial = "SIM0002"
    other = measured(shop, instrument, target, {"most_samples": 500}, traces=90, **usual)
    assert "attach that one" in other.reason
    with pytest.raises(InputError, match=r"`oscilloscope_options\.volts` was 0\.1"):
        measured(shop, instrument, target, {"most_samples": 500, "volts": 0.2}, **usual)


def test_clipping_leaves_no_verdict_and_a_redacted_report_has_no_address(shop, instrument):
    target, usual = shop.target(SHARES, TWINS[1][0]), {"traces": 100, "control_every": 0}
    result = measured(shop, instrument, target, {"volts": 0.03}, noise=0.5, **usual)
    assert (result.verdict, "clipped" in result.reason) == ("inconclusive", True), result.text
    run = load_run(shop.path / "out")
    assert ["TCPIP" in each.model_dump_json() for each in (run, redact(run))] == [True, False]


def test_a_capture_that_repeats_the_last_or_has_a_hole_is_taken_again(shop, instrument):
    instrument.lags, instrument.holes = {10}, {15}
    result = measured(
        shop, instrument, shop.target(SHARES, TWINS[0][0]), traces=20, control_every=0
    )
    assert result.metrics["failed_captures"] == 2


def test_an_instrument_that_is_a_capture_behind_is_never_clean(shop, instrument):
    instrument.lags = range(10**6)
    result = measured(shop, instrument, shop.target(SHARES, TWINS[0][0]))
    assert (result.verdict, "did not show a known leak" in result.reason) == ("inconclusive", True)


@pytest.mark.slow
def test_an_instrument_on_a_cw305(shop, instrument):
    usual = {"board": "cw305", "control_every": 0}
    result = measured(shop, instrument, "rtl-binary-search", **usual)
    assert (result.verdict, result.metrics["scope_model"]) == ("leak", "scpi"), result.text


def test_the_campaign_in_the_docs(shop, instrument):
    text = (ROOT / "docs/oscilloscopes.md").read_text().split("```toml")[1].split("```")[0]
    (estimate,) = estimate_campaign(load_campaign(shop.write("c.toml", text)), shop.path)
    assert (estimate.traces, "on a scpi" in estimate.how) == (
        2 * 100_000,
        True,
    )  # for two fixed values


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"volt": 1}, "unexpected keyword argument 'volt'"),
        ({"channel": 3}, "answers :CHANnel3:DISPlay ON with -113"),
        ({"most_samples": 3}, "and 16 samples"),
    ],
)
def test_wrong_options_are_named(shop, instrument, options, words):
    result = measured(shop, instrument, shop.target(SHARES, TWINS[0][0]), options)
    assert (result.verdict, words in result.reason) == ("error", True), result.text


@pytest.mark.parametrize(
    ("returned", "words"),
    [
        (lambda count: np.zeros(count), "returned float64"),
        (lambda count: np.zeros(count - 1, int), "in the shape (15,)"),
        (lambda count: np.full(count, -3), "codes from -3 to -3"),
        (lambda count: 1 / 0, "failed in reading (ZeroDivisionError"),
    ],
)
def test_what_a_plug_in_returns_is_checked(shop, instrument, monkeypatch, returned, words):
    monkeypatch.setattr(
        "leakbench_scpi.ScpiOscilloscope.read", lambda scope, _: returned(len(scope._window))
    )
    result = measured(shop, instrument, shop.target(SHARES, TWINS[0][0]))
    assert (result.verdict, words in result.reason) == ("error", True), result.text
