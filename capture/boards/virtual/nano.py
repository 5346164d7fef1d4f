"""Models a ChipWhisperer-Nano, from its firmware's source."""

import numpy as np

from leakbench.capture.boards.virtual.boot_loader import Microcontroller
from leakbench.capture.boards.virtual.controller import CONFIGURE
from leakbench.capture.boards.virtual.probe import Probe, Sweep, digitised
from leakbench.capture.boards.virtual.scope import VirtualScope

_PINS, _BOARD_CLOCK, _ADC_CLOCK, _ARM, _SAMPLES, _GLITCH = 0x25, 0x27, 0x28, 0x29, 0x2A, 0x2C
_RESET_CLOCKS = 0xF0
_PDIC, _NRST, _OUTPUT, _INPUT, _LOW, _HIGH = 1 << 4, 1 << 6, 1, 2, 3, 4  # a new output is low
_SOURCE, _BUFFER = 240e6, 100_000
_PER_BIT = 0.0016  # the share of the ADC's range that one bit of leakage takes


class Nano(VirtualScope):
    """Its two clocks have dividers of their own, whose phases differ until they are reset."""

    product_id, product, version = 0xACE0, "ChipWhisperer Nano", (0, 66, 0)
    serial_is_routed = True

    def __init__(self, board: Microcontroller | None, probe: Probe) -> None:
        super().__init__(board, probe)
        # The first byte of a clock is its divider. The ADC's fourth chooses an external clock.
        self.settings = {
            _BOARD_CLOCK: bytes(3),
            _ADC_CLOCK: bytes(5),
            _SAMPLES: _BUFFER.to_bytes(4, "little"),
            _GLITCH: bytes(8),
        }
        self._pins, self._phases = {_PDIC: _INPUT, _NRST: _INPUT}, np.random.default_rng(0)
        self._phase: float | None = None  # it is None once the dividers have been reset
        self._codes = bytes(_BUFFER)

    def opened(self) -> None:
        self._phase = self._phases.integers(1, 32) / 32

    def _frequency(self, clock: int) -> float:
        divider = self.settings[clock][0]
        return _SOURCE / divider if divider else 0

    @property
    def board_clock(self) -> float:
        return self._frequency(_BOARD_CLOCK)

    @property
    def holds_reset(self) -> bool:
        return self._pins[_NRST] in (_OUTPUT, _LOW)

    @property
    def raises_boot_pin(self) -> bool:
        return self._pins[_PDIC] == _HIGH

    def _arm(self) -> None:
        rate = 0 if self.settings[_ADC_CLOCK][3] else self._frequency(_ADC_CLOCK)
        samples = min(int.from_bytes(self.settings[_SAMPLES], "little"), _BUFFER)
        self.probe.sweep = Sweep(rate, 0, samples, phase=self._phase or 0.0) if rate else None
        if any(self.settings[_GLITCH][4:]) and self.board:  # the glitch crashes the board
            self.board.hold_in_reset()

    def control_write(self, request: int, value: int, data: bytes) -> None:
        if request in self.settings:
            self.settings[request] = data
        elif request == _PINS:
            self._pins[data[0]] = value
        elif request == _ARM:
            self._arm()
        elif (request, value) == (CONFIGURE, _RESET_CLOCKS) and self.version >= (0, 64):
            self._phase = None
            for clock in (_BOARD_CLOCK, _ADC_CLOCK):
                self.settings[clock] = b"\1" + self.settings[clock][1:]
        else:
            return super().control_write(request, value, data)
        return self.drive_pins()

    def control_read(self, request: int, value: int, size: int) -> bytes:
        if request == _ARM:
            return bytes([bool(self.probe.sweep and self.probe.sweep.is_complete)])
        return self.settings.get(request) or super().control_read(request, value, size)

    def read_memory(self, address: int, size: int) -> bytes:
        """Return the buffer, which keeps the last trace until there is another."""
        self.neglect_serial()
        if (sweep := self.probe.sweep) and sweep.is_complete:
            self._codes = digitised(sweep.segments[0], _PER_BIT, 8).astype(np.uint8).tobytes()
        return self._codes.ljust(_BUFFER, b"\0")[:size]

    def write_memory(self, address: int, data: bytes) -> None:
        """Do nothing, since it has no FPGA."""
