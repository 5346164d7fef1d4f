"""Drives a sampler on a CW305 through its registers.

targets/rtl/cw305/lb_cw305_registers.v is the other end.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakbench.capture.boards.bench import (
    Bench,
    BoardError,
    TransientError,
    library,
    not_attached,
    usb_errors,
)
from leakbench.capture.boards.read_back import expect, expect_clock
from leakbench.errors import InputError
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.tables.cdt import Cdt

_IDENTITY, _STATUS, _GO, _RESET, _SAMPLES, _TAPE = 0, 1, 2, 3, 0x1000, 0x2000
_REGISTER = 128  # bytes
_SAMPLERS = "lb_merge_exchange_sampler", "lb_binary_search_sampler"
_FIELDS = "map's version", "sampler", "batch", "precision", "depth", "sign", "table's checksum"
_AWAIT_TRIGGER, _KNOWN_LEAK = 2, 4  # the bits of GO
_POLLS, _VOLTS = 200, 1.0


def identity_of(manifest: Manifest) -> tuple[int, ...]:
    """Return the values of _FIELDS that the bitstream of a manifest's design must report."""
    if manifest.function not in _SAMPLERS or manifest.tables != "cdt":
        raise InputError(
            f"The CW305's top level holds only {' or '.join(_SAMPLERS)}. Record another design "
            "with your own script, and give its traces to `leakbench analyze`"
        )
    cdt = Cdt.model_validate(manifest.parameters)
    sizes = cdt.batch, cdt.precision, cdt.depth, int(cdt.sign == "key")
    return 2, _SAMPLERS.index(manifest.function), *sizes, cdt.checksum()


def connect(bitstream: Path | None) -> Any:
    """Return a chipwhisperer.targets.CW305, after programming it if there is a `bitstream`."""
    cw, chosen = library(), bitstream and str(bitstream)
    try:
        return cw.target(None, cw.targets.CW305, bsfile=chosen, force=bool(chosen), slurp=False)
    except usb_errors() as error:
        raise not_attached("CW305", error) from None


def power_up(target: Any, clock: float) -> None:
    """Set the core's voltage, and run PLL1 alone at `clock`. Each setting is read back."""
    if not target.is_programmed():
        raise BoardError("The FPGA is not programmed: give a `bitstream` for its chip")
    target.vccint_set(_VOLTS)
    expect("The CW305's core voltage", target.vccint_get(), _VOLTS, 0.01)
    target.pll.pll_enable_set(True)
    for output in range(3):
        target.pll.pll_outenable_set(output == 1, output)
    target.pll.pll_outfreq_set(clock, 1)
    running = [
        n for n in range(3) if target.pll.pll_enable_get() and target.pll.pll_outenable_get(n)
    ]
    expect("The list of the CW305's PLLs that run", running, [1])
    expect_clock("The CW305's clock", target.pll.pll_outfreq_get(1), clock)


class Registers:
    """Loads and runs the sampler on the FPGA, after checking that it is the expected design."""

    def __init__(self, target: Any, bench: Bench, identity: tuple[int, ...]) -> None:
        self._target, self._bench, self._runs = target, bench, 0
        magic, *found = struct.unpack("<4s7I", self._read(_IDENTITY, 32))
        if magic != b"LBGS":
            raise BoardError("The FPGA holds some other design: give a `bitstream`")
        if wrong := [(f, a, b) for f, a, b in zip(_FIELDS, found, identity, strict=True) if a != b]:
            differences = "; ".join("its {} is {}, and not {}".format(*each) for each in wrong)
            raise BoardError(f"The bitstream is not of this target and parameters: {differences}")

    def _read(self, register: int, size: int) -> bytes:
        pieces = enumerate(range(size, 0, -_REGISTER), start=register)
        return b"".join(
            bytes(self._target.fpga_read(number, min(left, _REGISTER))) for number, left in pieces
        )

    def _await(self) -> tuple[int, int]:
        """Wait until the sampler is idle, and return its run count and the last run's cycles."""
        for _ in range(_POLLS):
            if not any(self._read(_STATUS, 4)):
                _, runs, cycles = struct.unpack("<3I", self._read(_STATUS, 12))
                return runs, cycles
            self._bench.wait(0.01)
        raise TransientError("no_replies")

    def reset(self) -> None:
        self._target.fpga_write(_RESET, [1])
        try:
            self._runs, _ = self._await()
        except TransientError:
            raise BoardError("The sampler has no clock: check that PLL1 reaches it") from None

    def load(self, tape: bytes) -> None:
        """Write the sampler's random input (its tape), and check that it reads back."""
        for number, at in enumerate(range(0, len(tape), _REGISTER), start=_TAPE):
            self._target.fpga_write(number, [*tape[at : at + _REGISTER]])
        if self._read(_TAPE, len(tape)) != tape:
            raise TransientError("bad_replies")

    @contextmanager
    def running(self, known_leak: bool, settle: float) -> Iterator[None]:
        """Start a run, `settle` seconds after stopping the USB clock, whose noise would be sampled.

        That clock stays off until the block ends.
        """
        self._target.fpga_write(_GO, [_AWAIT_TRIGGER | (_KNOWN_LEAK if known_leak else 0)])
        self._target.usb_clk_setenabled(False)
        try:
            self._bench.wait(settle)
            self._target.usb_trigger_toggle()
            yield
        finally:
            self._target.usb_clk_setenabled(True)

    def finish(self, batch: int) -> tuple[int, NDArray[np.int32]]:
        """Return the cycles and the samples of the run that was started."""
        before, (self._runs, cycles) = self._runs, self._await()
        if self._runs != (before + 1) % 2**32:
            raise TransientError("stale_replies")
        return cycles, np.frombuffer(self._read(_SAMPLES, 4 * batch), "<i4")
