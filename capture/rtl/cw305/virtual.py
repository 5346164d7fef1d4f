"""Models a CW305: its USB firmware and its PLL from their sources, and leakbench's top level."""

import struct
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from leakbench.capture.boards.virtual.bench import SCOPES, VirtualBench
from leakbench.capture.boards.virtual.controller import CONFIGURE, Controller
from leakbench.capture.boards.virtual.probe import Probe
from leakbench.capture.rtl.cw305.registers import identity_of
from leakbench.simulator.rtl import DesignSimulator
from leakbench.targets.platforms.scope_settings import BoardSettings

_PLL, _VOLTAGE = 0x30, 0x31
_USB_CLOCK_OFF, _USB_CLOCK_ON, _PULSE_TRIGGER = 4, 5, 6
_DONE = b"\2"  # the status of a request that has been carried out
_REFERENCE, _POWER, _POWERED_DOWN, _OUTPUTS, _ENABLED = 12e6, 12, 1 << 6, (19, 20, 23), 1 << 3
# The addresses of targets/rtl/cw305/lb_cw305_registers.v, and the toggles of its known leak.
_STATUS, _GO, _RESET, _SAMPLES, _TAPE = (number << 7 for number in (1, 2, 3, 0x1000, 0x2000))
_WAITS, _LEAKS, _KNOWN_TOGGLES = 2, 4, 128
_CLOCK_TOGGLES = 40  # what the clock's own tree adds to every cycle
_INTERFERENCE = 64  # the most that each other running clock adds, at random


class TopLevel:
    """Follows the register map of lb_cw305_top. A run is a simulation of the sampler alone."""

    def __init__(self, simulator: DesignSimulator) -> None:
        self._simulator, self._frame = simulator, simulator.inputs.sample(1)
        self._identity = struct.pack("<4s7I", b"LBGS", *identity_of(simulator.build.manifest))
        self._tape, self._samples = bytearray(self._frame["tape"].nbytes), b""
        self._options: int | None = None  # of the run that has been requested
        self._runs = self._cycles = 0
        self._simulated = lru_cache(maxsize=2)(self._simulate)

    def _simulate(self, tape: bytes) -> tuple[bytes, NDArray[np.int64]]:
        """Return the samples that a tape gives, and the toggles in each cycle."""
        self._frame["tape"] = np.frombuffer(tape, self._frame["tape"].dtype)
        (call,) = self._simulator.record(self._frame)
        toggles = sum(
            call.records[name].astype(np.int64) for name in ("control", "address", "data")
        )
        return self._frame["dout"].astype("<i4").tobytes(), np.asarray(toggles)[1:]

    def read(self, address: int, size: int) -> bytes:
        status = struct.pack("<3I", self._options is not None, self._runs, self._cycles)
        areas = {_TAPE: self._tape, _SAMPLES: self._samples, _STATUS: status, 0: self._identity}
        start = next(start for start in areas if start <= address)
        return bytes(areas[start][address - start :][:size]).ljust(size, b"\0")

    def write(self, address: int, data: bytes) -> None:
        if address == _RESET:
            self._options, self._runs, self._cycles = None, 0, 0
        elif address == _GO and self._options is None:
            self._options = data[0]
        elif address >= _TAPE and self._options is None:
            part = memoryview(self._tape)[address - _TAPE :][: len(data)]
            part[:] = data[: len(part)]

    def run(self, usb_trigger: bool) -> NDArray[np.int64] | None:
        """Make the run that is requested, if it may begin, and return its toggles in each cycle."""
        if self._options is None or (self._options & _WAITS and not usb_trigger):
            return None
        self._samples, toggles = self._simulated(bytes(self._tape))
        added = _KNOWN_TOGGLES if self._options & _LEAKS else 0
        self._options, self._runs, self._cycles = None, self._runs + 1, len(toggles)
        return toggles + added


class Cw305(Controller):
    """Holds the design already. Its PLL starts powered down, and with the wrong outputs on."""

    product_id, product, version, programmed = 0xC305, "CW305 Artix FPGA Target", (0, 53, 0), True

    def __init__(self, top: TopLevel, seed: int) -> None:
        self.top, self._rng = top, np.random.default_rng(seed)
        self.on_trigger: Callable[[bool], None] = lambda high: None
        self.on_clock: Callable[[float], None] = lambda hertz: None
        self.on_rest: Callable[[], None] = lambda: None
        # Registers 4 and 5 hold PLL1's divider and multiplier, and 14 its output's divider.
        self.pll: dict[int, int] = defaultdict(int, {_POWER: _POWERED_DOWN, 4: 1, 5: 8, 14: 4})
        self.pll |= dict.fromkeys(_OUTPUTS[::2], _ENABLED)
        self.millivolts, self.usb_clock, self.cycles = 1000, True, 0
        self._pll_address, self._began, self._toggles = 0, 0, np.zeros(0, np.int64)

    @property
    def core_clock(self) -> float:
        """Return the frequency of PLL1, which is 0 if that is off."""
        pll, runs = self.pll, self.pll[_OUTPUTS[1]] & _ENABLED
        divider = (pll[4] | (pll[6] & 1) << 8) * (pll[14] & 0x7F)
        if pll[_POWER] & _POWERED_DOWN or not (runs and divider):
            return 0
        return _REFERENCE * (pll[5] | (pll[6] & 0x1E) << 7) / divider

    def probe(self, first: int, cycles: int) -> None:
        self._probed = np.arange(first, first + cycles) - self._began

    def levels(self) -> NDArray[np.int64]:
        others = self.usb_clock + sum(bool(self.pll[at] & _ENABLED) for at in _OUTPUTS[::2])
        interference = self._rng.integers(1 + others * _INTERFERENCE, size=len(self._probed))
        toggles = np.append(self._toggles, 0).take(self._probed, mode="clip")
        levels: NDArray[np.int64] = toggles + _CLOCK_TOGGLES + interference
        return levels

    def _run(self, usb_trigger: bool) -> None:
        if self.core_clock and (toggles := self.top.run(usb_trigger)) is not None:
            self._began, self._toggles = self.cycles, toggles
            self.on_trigger(True)
            self.cycles += len(toggles)
            self.on_trigger(False)
            self.on_rest()

    def read_memory(self, address: int, size: int) -> bytes:
        return self.top.read(address, size) if self.usb_clock and self.programmed else bytes(size)

    def write_memory(self, address: int, data: bytes) -> None:
        if self.usb_clock:
            self.top.write(address, data)
            self._run(usb_trigger=False)

    def control_write(self, request: int, value: int, data: bytes) -> None:
        if request == _PLL:
            writes, self._pll_address, byte = data
            if writes:
                self.pll[self._pll_address] = byte
                self.on_clock(self.core_clock)
        elif request == _VOLTAGE:
            self.millivolts = int.from_bytes(data[:2], "little")
        elif request == CONFIGURE and value in (_USB_CLOCK_OFF, _USB_CLOCK_ON):
            self.usb_clock = value == _USB_CLOCK_ON
        elif request == CONFIGURE and value == _PULSE_TRIGGER:
            self._run(usb_trigger=True)
        else:
            super().control_write(request, value, data)

    def control_read(self, request: int, value: int, size: int) -> bytes:
        if request == _PLL:
            return _DONE + bytes([self.pll[self._pll_address]])
        if request == _VOLTAGE:
            return _DONE + self.millivolts.to_bytes(2, "little")
        return super().control_read(request, value, size)


def virtual_cw305(simulator: DesignSimulator, model: str, settings: BoardSettings) -> VirtualBench:
    """Return a bench with a CW305, whose clock and trigger go to a scope."""
    seed = simulator.inputs.seed
    board = Cw305(TopLevel(simulator), seed)
    scope = SCOPES[model](None, Probe(board, seed, settings.noise))
    board.on_clock, board.on_rest = scope.take_clock, scope.board_rests
    return VirtualBench(scope, settings, board)
