"""A run with a store that is cut short gives the result of one that was not."""

import copy
import errno
import re
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from bench import LATE, MASKED, SHARES, ZERO_KEY, main_store, on_board, swallowing_ctrl_c
from support import KEY, OUT

from leakbench.campaigns import make_campaign, run_campaign
from leakbench.capture import store
from leakbench.capture.boards.driver import Driver
from leakbench.capture.boards.firmware.link import Link
from leakbench.capture.boards.virtual.bench import VirtualMicrocontroller
from leakbench.capture.emulated import EmulatedSource
from leakbench.errors import InputError
from leakbench.results import load_run

pytestmark = pytest.mark.slow
BRANCHING = """
void f(const uint32_t *key, volatile uint32_t *out) {
    for (uint32_t i = 0; i < 30 + key[0] % 5; i++) out[key[1] & 3] = i;
}"""
ON_A_BOARD = {"platforms": ["cwlite-arm"], "scope": "virtual", "control_every": 500}
SIMULATED = {"platforms": ["cortex-m4"], "store": True}


def outcome(shop, out, target, **settings):
    """Return all that a run leaves: its results and its traces."""
    run = run_campaign(make_campaign([target], checks=["tvla"], **settings), shop.path / out, 2)
    stores = filter(
        None, map(store.existing_store, sorted((shop.path / out).glob("traces/*.zarr")))
    )
    return run.results, [{c: s.read(c, slice(None)).tobytes() for c in s.columns} for s in stores]


@pytest.mark.parametrize("settings", [ON_A_BOARD, SIMULATED], ids=["board", "simulated"])
@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "full")], ids=repr)
def test_a_run_that_is_cut_short_again_and_again(shop, monkeypatch, settings, error):
    target = shop.target(SHARES, MASKED) if settings is ON_A_BOARD else shop.target(BRANCHING)
    settings = settings | {"traces": 700 if settings is ON_A_BOARD else 3000, "orders": [1, 2]}
    whole, write, left = outcome(shop, "whole", target, **settings), store.disk.write, [0]

    def failing(*arguments):
        left[0] -= 1
        if left[0] < 0:
            raise copy.copy(error)
        write(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(store.disk, "write", failing)
        for left[0] in (0, 2, 9, 23, 31):
            try:
                (result, *_), _ = outcome(shop, "out", target, **settings)
            except KeyboardInterrupt:
                continue
            assert (result.verdict, "the disk is full" in result.reason) == ("error", True)
    assert 0 < main_store(shop).rows < settings["traces"]
    assert outcome(shop, "out", target, **settings) == whole


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["SIGKILL", "Ctrl-C"])
def test_a_signal(shop, how):
    target, settings = shop.target(SHARES, MASKED), ON_A_BOARD | {"traces": 1500}
    lines = [f"{key} = {value!r}" for key, value in settings.items()]
    shop.write("c.toml", "\n".join([*lines, f"targets = '{target.name}'", "checks = 'tvla'"]))
    program = [Path(sys.executable).with_name("leakbench"), "run", "c.toml", "--out", "out"]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    with subprocess.Popen(
        program, cwd=shop.path, stderr=subprocess.PIPE, text=True, preexec_fn=heed
    ) as running:
        while not list(shop.path.glob("out/traces/*O2.zarr/power/c.*")):
            assert running.poll() is None, running.stderr.read()
            time.sleep(0.01)
        running.send_signal(signal.SIGSTOP)
        with pytest.raises(InputError, match="another run is writing"):
            outcome(shop, "out", target, **settings)
        running.send_signal(how)
        running.send_signal(signal.SIGCONT)
        assert running.wait() == (130 if how == signal.SIGINT else -how)
    assert main_store(shop).rows < 1500
    assert outcome(shop, "out", target, **settings) == outcome(shop, "whole", target, **settings)


@pytest.mark.parametrize(
    ("owner", "method", "call"), [(VirtualMicrocontroller, "flash", 1), (Link, "finish", 11)]
)
def test_a_ctrl_c_that_chipwhisperer_swallows(shop, monkeypatch, owner, method, call):
    target, settings = shop.target(SHARES, MASKED), ON_A_BOARD | {"traces": 200}
    with (
        swallowing_ctrl_c(monkeypatch, owner, method, call) as calls,
        pytest.raises(KeyboardInterrupt),
    ):
        outcome(shop, "out", target, **settings)
    assert len(calls) == call
    assert outcome(shop, "out", target, **settings) == outcome(shop, "whole", target, **settings)


@pytest.mark.parametrize(
    ("settings", "owner", "method"),
    [(ON_A_BOARD, Driver, "take"), (SIMULATED, EmulatedSource, "generate")],
    ids=["board", "simulated"],
)
def test_raising_the_count_takes_only_the_new_traces(shop, monkeypatch, settings, owner, method):
    target, taken, take = shop.target(BRANCHING), [], getattr(owner, method)
    outcome(shop, "out", target, traces=333, **settings)

    def noting(self, *given):
        taken.extend(range(given[1], given[1] + given[2]) if owner is Driver else given[0].tolist())
        return take(self, *given)

    with monkeypatch.context() as patch:
        patch.setattr(owner, method, noting)
        (*_, more), (*_, stored) = outcome(shop, "out", target, traces=500, **settings)
    assert sorted(trace for trace in taken if trace < 10**9) == list(range(333, 500))
    (*_, whole), (*_, expected) = outcome(shop, "whole", target, traces=500, **settings)
    assert (more.trace, more.findings, stored) == (whole.trace, whole.findings, expected)


def test_a_store_changes_no_simulated_result(shop):
    target = shop.target(BRANCHING)
    results, (stored,) = outcome(shop, "out", target, **SIMULATED)
    assert (results, []) == outcome(shop, "plain", target, platforms=["cortex-m4"])
    fields = {field["name"]: field for field in main_store(shop).provenance["fields"]}
    keys, outs = (
        main_store(shop)
        .read(column, slice(None))[:, fields[name]["offset"] :][:, :16]
        .copy()
        .view("<u4")
        for column, name in (("inputs", "key"), ("outputs", "out"))
    )
    assert np.array_equal(outs.max(axis=1), 29 + keys[:, 0] % 5)
    assert np.array_equal(
        (keys != keys[stored["labels"].index(0)]).any(axis=1), list(stored["labels"])
    )


@pytest.mark.parametrize(
    ("keys", "settings", "named"),
    [
        ({"defines": ["PAD=2"]}, {}, "`binary` was"),
        ({"args": [KEY, OUT]}, {}, "`arguments` was"),
        ({}, {"seed": 5}, "`seed` was 0 and is now 5"),
        ({}, {"gain": 20.0}, "`gain` was null and is now 20.0"),
    ],
)
def test_another_set_up_is_refused_and_nothing_is_lost(shop, keys, settings, named):
    usual = {"args": ZERO_KEY, "defines": ["PAD=1"], "name": "same"}
    first = on_board(shop, shop.target(LATE, **usual), control_every=0)
    with pytest.raises(InputError, match=named):
        on_board(shop, shop.target(LATE, **usual | keys), traces=400, **settings)
    assert (load_run(shop.path / "out").results, main_store(shop).rows) == ([first], 200)


def test_another_scope_is_refused_and_a_finished_store_needs_none(shop, monkeypatch):
    target = shop.target(LATE, ZERO_KEY, defines=["PAD=1"])
    first = on_board(shop, target)
    result = on_board(shop, target, traces=300, scope_model="husky")
    assert re.search("taken with the scope lite virtual at .*, and this is husky", result.reason)
    monkeypatch.setattr(Driver, "__init__", None)
    assert on_board(shop, target) == first
    assert on_board(shop, target, orders=[3]).metrics["traces"] == 200
