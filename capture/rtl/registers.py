"""Drives a sampler on a CW305 through its registers.

targets/rtl/cw305/lb_cw305_registers.v is the other end.
"""

import struct
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakbench.capture.boards.link import TransientError
from leakbench.capture.boards.scope import BoardError, NoScopeError, library, usb_errors
from leakbench.errors import InputError
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.tables.cdt import Cdt

_IDENTITY, _STATUS, _GO, _RESET, _SAMPLES, _TAPE = 0, 1, 2, 3, 0x1000, 0x2000
_REGISTER = 128  # bytes
_SAMPLERS = "lb_merge_exchange_sampler", "lb_binary_search_sampler"
_FIELDS = "map's version", "sampler", "batch", "precision", "depth", "sign", "table's checksum"
_POLLS = 200


def identity_of(manifest: Manifest) -> tuple[int, ...]:
    """Return the values of _FIELDS that the bitstream of a manifest's design must report."""
    if manifest.function not in _SAMPLERS or manifest.tables != "cdt":
        raise InputError(
            f"The CW305's top level holds only {' or '.join(_SAMPLERS)}. Record another design "
            "with your own script, and give its traces to `leakbench analyze`"
        )
    cdt = Cdt.model_validate(manifest.parameters)
    sizes = cdt.batch, cdt.precision, cdt.depth, int(cdt.sign == "key")
    return 1, _SAMPLERS.index(manifest.function), *sizes, cdt.checksum()


def connect(bitstream: Path | None, clock: float) -> Any:
    """Return a chipwhisperer.targets.CW305 that is programmed, powered and clocked."""
    cw, chosen = library(), bitstream and str(bitstream)
    try:
        target = cw.target(None, cw.targets.CW305, bsfile=chosen, force=bool(chosen), slurp=False)
    except usb_errors() as error:
        raise NoScopeError(
            f"No CW305 is attached, or it cannot be opened ({' '.join(str(error).split())}). "
            "To simulate the design, use --platform rtl."
        ) from None
    try:
        if not target.is_programmed():
            raise BoardError("The FPGA is not programmed: give a `bitstream` for its chip")
        target.vccint_set(1.0)
        target.pll.pll_enable_set(True)
        for output in range(3):
            target.pll.pll_outenable_set(output == 1, output)
        target.pll.pll_outfreq_set(clock, 1)
    except BaseException:
        target.dis()
        raise
    return target


class Registers:
    """Loads and runs the sampler on the FPGA, after checking that it is the expected design."""

    def __init__(self, target: Any, identity: tuple[int, ...]) -> None:
        self._target, self._runs = target, 0
        magic, *found = struct.unpack("<4s7I", self._read(_IDENTITY, 32))
        if magic != b"LBGS":
            raise BoardError("The FPGA holds some other design: give a `bitstream`")
        if wrong := [(f, a, b) for f, a, b in zip(_FIELDS, found, identity, strict=True) if a != b]:
            differences = "; ".join("its {} is {}, and not {}".format(*each) for each in wrong)
            raise BoardError(f"The bitstream is not of this target and parameters: {differences}")
        self.reset()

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
            time.sleep(0.01)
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

    def start(self) -> None:
        self._target.fpga_write(_GO, [1])

    def finish(self, batch: int) -> tuple[int, NDArray[np.int32]]:
        """Return the cycles and the samples of the run that was started."""
        before, (self._runs, cycles) = self._runs, self._await()
        if self._runs != (before + 1) % 2**32:
            raise TransientError("stale_replies")
        return cycles, np.frombuffer(self._read(_SAMPLES, 4 * batch), "<i4")
