"""A board's findings get their lines from an alignment, or say that they could not."""

from dataclasses import replace

import numpy as np
import pytest
from bench import on_board
from support import OUT, arg

from leakbench.capture.boards.firmware.lines import ALIGNED
from leakbench.capture.boards.virtual import target as virtual

# Line 4 takes twice as long on the board as in the model. Only line 6 has the secret.
UNEVEN = r"""
void f(const uint32_t *key, uint32_t *out, uint32_t r) {
    __asm__ volatile(".rept 30; mul %0, %0, %0; adds %0, #3; .endr" : "+r"(r) :: "cc");
    __asm__ volatile(".rept 20; eor %0, %0, %0, ror #7; .endr" : "+r"(r));
    __asm__ volatile("nop; ldr r3, [%0]; ldr r3, [%1]; nop" :: "r"(key), "r"(out) : "r3");
    __asm__ volatile(".rept 90; eor %0, %0, %0, ror #9; .endr" : "+r"(r));
    out[0] = r;
}"""
ARGS = [arg("key", "secret", count=1, fixed=0), OUT, arg("r", "random")]


@pytest.fixture
def slow_multiplier(monkeypatch):
    core = virtual.CORES["cortex-m4"]

    def decode(fetched, features):
        made = core.decode(fetched, features)
        is_slow = made.mnemonic.startswith("mul")
        return replace(made, timing=replace(made.timing, cycles=3)) if is_slow else made

    monkeypatch.setattr(virtual, "CORES", {"cortex-m4": replace(core, decode=decode)})


@pytest.mark.usefixtures("slow_multiplier")
@pytest.mark.parametrize("offset", [0, 301])
def test_a_line_is_found_on_a_board_whose_timing_departs_unevenly(shop, offset):
    result = on_board(shop, shop.target(UNEVEN, ARGS), control_every=0, offset=offset)
    assert result.metrics["most_cycles"] > 230  # the model has about 180
    assert [(finding.line, finding.detail) for finding in result.findings] == [(6, ALIGNED)]


@pytest.mark.usefixtures("slow_multiplier")
def test_traces_that_cannot_be_aligned_say_so(shop, monkeypatch):
    levels = virtual.Target.levels
    monkeypatch.setattr(virtual.Target, "levels", lambda board: np.flip(levels(board)))
    result = on_board(shop, shop.target(UNEVEN, ARGS), control_every=0)
    assert result.verdict == "leak"
    assert all("could not be aligned" in finding.detail for finding in result.findings)
