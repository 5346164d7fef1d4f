"""The virtual scope offers nothing that chipwhisperer's own classes lack.

Its settings have slots, and the driver runs on it, so what the driver uses is in the real ones.
"""

import ast
import inspect
import re

import chipwhisperer as cw
import pytest
from chipwhisperer.capture.scopes import _OpenADCInterface as openadc
from chipwhisperer.capture.scopes import cwnano
from chipwhisperer.capture.scopes.cwhardware import ChipWhispererExtra, ChipWhispererHuskyClock
from chipwhisperer.hardware.naeusb.naeusb import NAEUSB
from chipwhisperer.hardware.naeusb.serial import USART
from support import ROOT

from leakbench.capture.boards.models import MODELS
from leakbench.capture.boards.virtual import scope, settings

READ_ONLY = {"trig_count", "adc_locked"}
SETTINGS = [
    (settings.NanoAdc, cwnano.ADCSettings),
    (settings.NanoIo, cwnano.GPIOSettings),
    (settings.LiteAdc, openadc.TriggerSettings),
    (settings.ProAdc, openadc.TriggerSettings),
    (settings.HuskyAdc, openadc.TriggerSettings),
    (settings.Gain, openadc.GainSettings),
    (settings.LiteClock, openadc.ClockSettings),
    (settings.HuskyClock, ChipWhispererHuskyClock.ChipWhispererHuskyClock),
    (settings.Io, ChipWhispererExtra.GPIOSettings),
    (scope.Usart, USART),
    (scope.Features, NAEUSB),
    (scope.Programmer, cw.programmers.STM32FProgrammer),
    (scope.Programmer, cw.programmers.SAM4SProgrammer),
    (scope.VirtualScope, cw.scopes.OpenADC),
]


def names(function):
    return list(inspect.signature(function).parameters)


@pytest.mark.parametrize(("ours", "real"), SETTINGS, ids=lambda kind: kind.__name__)
def test_a_stand_in_has_only_what_is_real(ours, real):
    public = [name for name in dir(ours) if not name.startswith("_")]
    assert public
    for name in public:
        mine, theirs = getattr(ours, name), getattr(real, name)
        if not callable(mine):
            assert theirs.fset or name in READ_ONLY or name == "sn", name
        elif not inspect.getclosurevars(theirs).nonlocals:  # a wrapper hides its arguments
            assert names(mine) == names(theirs)[: len(names(mine))], name


def calls_on(variable, *files):
    """Return the attributes of a variable that the driver names, each with its call if any."""
    nodes = [
        n
        for file in files
        for n in ast.walk(ast.parse((ROOT / "capture/boards" / file).read_text()))
    ]
    called = {node.func: node for node in nodes if isinstance(node, ast.Call)}
    return [
        (node.attr, called.get(node))
        for node in nodes
        if isinstance(node, ast.Attribute) and re.fullmatch(variable, ast.unparse(node.value))
    ]


NOT_ON_A_NANO = {"gain", "clock", "capture_segmented", "get_last_trace_segmented"}


@pytest.mark.parametrize(
    ("variable", "real", "lacks"),
    [
        (r"(self\.)?device", cw.scopes.OpenADC, set()),
        (r"(self\.)?device", cw.scopes.CWNano, NOT_ON_A_NANO),
        (r"self\._serial", cw.targets.SimpleSerial2, set()),
        (r"cw|chipwhisperer|library\(\)", cw, set()),
        ("known", cw.programmers, set()),
    ],
)
def test_what_the_driver_calls_is_there_with_those_arguments(variable, real, lacks):
    used = [pair for pair in calls_on(variable, "scope.py", "link.py") if pair[0] not in lacks]
    assert len(used) >= 2
    for name, call in used:
        if not hasattr(real, name):  # a part that is made on connecting
            assert f"self.{name} = " in inspect.getsource(real), name
        elif call:
            keywords = {keyword.arg: None for keyword in call.keywords if keyword.arg}
            given = [None] * (len(call.args) + inspect.isclass(real))
            inspect.signature(getattr(real, name)).bind(*given, **keywords)


def test_the_words_that_the_driver_passes_and_expects():
    assert "sn" in names(cw.scope)
    assert "verbose" in names(cw.scopes.OpenADC.default_setup)
    assert "flush_on_err" in names(cw.targets.SimpleSerial2.con)
    kinds = "".join(inspect.getsource(c._getCWType) for c in (cw.scopes.OpenADC, cw.scopes.CWNano))
    sources = {
        kinds: [model.kind for model in MODELS.values()],
        inspect.getsource(openadc.TriggerSettings): [
            "segment",
            "normal",
            "ADC clipped, ",
            ("gain too low error, "),
        ],
        inspect.getsource(openadc.ClockSettings): ["clkgen_x1", "clkgen_x4"],
        inspect.getsource(ChipWhispererExtra.GPIOSettings): ["low", "high_z"],
        inspect.getsource(cwnano.GPIOSettings): ["low", "high_z"],
    }
    for source, words in sources.items():
        assert [word for word in words if not re.search(f"['\"]{word}['\"]", source)] == []
