"""Models a ChipWhisperer-Husky and a Husky Plus, whose clocks come from a CDCI6214."""

from collections import defaultdict

import numpy as np

from leakbench.capture.boards.virtual.boot_loader import Microcontroller
from leakbench.capture.boards.virtual.openadc import GAIN, SAMPLES, SETTINGS, OpenAdc
from leakbench.capture.boards.virtual.probe import Probe

_SEGMENTS, _ERRORS, _GAIN_RANGE, _DONE, _BY_CYCLE_COUNT = 32, 44, 61, 89, 92
_MOST_SAMPLES, _MOST_IN_SEGMENTS = 93, 94
_PATTERN_TRIGGER = {103: 8, 104: 192, 105: 12}  # its sizes, which chipwhisperer reads on connecting
# The address registers of the clock managers' reconfiguration ports. Each has its data in the next.
_RECONFIGURATION, _WRITES = (30, 62, 64, 68), 0x80
_UNDERFLOW, _OVERFLOW, _CLIPPED, _SEGMENTING, _GAIN_TOO_LOW = 1, 2, 0x20, 0x80, 0x100
_TOO_SOON = 0x200
_BUS_SPEED, _PLL = 0x27, 0x29
_CRYSTAL, _VCO = 12e6, (2.4e9, 2.8e9)


class Pll:
    """Models the CDCI6214's registers. Its output 1 is for the board, and 3 for the ADC."""

    _STATUS, _LOCKED, _SELF_CLEARING = 7, 1 << 11, 0x34

    def __init__(self) -> None:
        self.registers: dict[int, int] = defaultdict(int)

    @property
    def on_external_clock(self) -> bool:
        return bool(self.registers[1] & 1 << 8)

    def _vco(self, external: float) -> float:
        """Return the oscillator's frequency, or 0 if it does not lock."""
        reference, feedback = external if self.on_external_clock else _CRYSTAL, self.registers[29]
        hertz = reference / (self.registers[27] & 0xFF or 0.5)
        hertz *= (feedback & 0x3FFF) * (4 + (feedback >> 14))
        return hertz if _VCO[0] <= hertz <= _VCO[1] else 0

    def output(self, number: int, external: float) -> float:
        prescaler = 4 + (self.registers[30] >> (2 if number == 1 else 0) & 3)
        divider = self.registers[37 if number == 1 else 49] & 0x3FFF
        return self._vco(external) / prescaler / divider if divider else 0

    def read(self, address: int, external: float) -> int:
        if address == self._STATUS:
            return self._LOCKED if self._vco(external) else 0
        return self.registers[address] & ~(0 if address else self._SELF_CLEARING)


class Husky(OpenAdc):
    product_id, product, version = 0xACE5, "ChipWhisperer Husky", (1, 5, 0)
    hardware, bits, buffer, stream_rate = 10, 12, 131_124, 16e6
    segment_buffer = 98_352

    def __init__(self, board: Microcontroller | None, probe: Probe) -> None:
        super().__init__(board, probe)
        self.pll, self._pll_address, self._errors = Pll(), 0, 0
        self._clock_managers: dict[tuple[int, int], int] = {}

    def after_reset(self) -> dict[int, int]:
        sizes = {_MOST_SAMPLES: self.buffer, _MOST_IN_SEGMENTS: self.segment_buffer}
        return super().after_reset() | {SETTINGS: 0x24, _SEGMENTS: 1} | sizes | _PATTERN_TRIGGER

    @property
    def generated_clock(self) -> float:
        return self.pll.output(1, self.external_clock)

    @property
    def sample_rate(self) -> float:
        return self.pll.output(3, self.external_clock)

    @property
    def follows_external_clock(self) -> bool:
        return self.pll.on_external_clock

    @property
    def gain(self) -> float:
        return 50 * self.registers[GAIN] / 109 + (15 if self.registers[_GAIN_RANGE] else -15)

    def segments(self) -> tuple[int, int]:
        self._errors = 0  # arming clears them
        return self.registers[SAMPLES], self.registers[_SEGMENTS]

    def packed(self, size: int, streamed: bool) -> bytes:
        """Return the samples, two to three bytes, and note what is wrong with them."""
        codes, wanted = self.codes(), size * 2 // 3
        if not streamed and len(codes) > self.buffer:
            codes, self._errors = codes[: self.buffer], self._errors | _OVERFLOW
        middle = 1 << self.bits - 1
        peak = np.abs(codes.astype(int) - middle).max(initial=0)
        flags = {
            _UNDERFLOW: len(codes) < wanted - 2,
            _OVERFLOW: self.overflows,
            _CLIPPED: peak >= middle - 1,
            _SEGMENTING: self.registers[_BY_CYCLE_COUNT] or (self.sweep and self.sweep.overlapped),
            _TOO_SOON: self.sweep and self.sweep.surplus,
            _GAIN_TOO_LOW: peak < middle // 4,
        }
        self._errors |= sum(flag for flag, holds in flags.items() if holds)
        first, second = np.pad(codes, (0, wanted))[:wanted].reshape(-1, 2).T
        parts = first >> 4, first << 4 | second >> 8, second
        return np.stack(parts, axis=1).astype(np.uint8).tobytes()

    def read_register(self, address: int) -> int:
        if address == _DONE:
            return bool(self.sweep and self.sweep.is_complete)
        return self._errors if address == _ERRORS else super().read_register(address)

    def write_register(self, address: int, value: int) -> None:
        super().write_register(address, value)
        if address == _ERRORS:
            self._errors = 0
        elif address in _RECONFIGURATION and value & _WRITES:
            self._clock_managers[address, value - _WRITES] = self.registers[address + 1]
        elif address in _RECONFIGURATION:
            self.registers[address + 1] = self._clock_managers.get((address, value), 0)

    def control_write(self, request: int, value: int, data: bytes) -> None:
        if request == _PLL:
            writes, self._pll_address = data[:2]
            if writes:
                self.pll.registers[self._pll_address] = int.from_bytes(data[3:], "little")
                self.drive_pins()
        elif request != _BUS_SPEED:
            super().control_write(request, value, data)

    def control_read(self, request: int, value: int, size: int) -> bytes:
        if request == _PLL:
            return b"\2" + self.pll.read(self._pll_address, self.external_clock).to_bytes(
                2, "little"
            )
        return super().control_read(request, value, size)


class HuskyPlus(Husky):
    product_id, product, version = 0xACE6, "ChipWhisperer Husky Plus", (1, 0, 0)
    hardware, buffer, segment_buffer = 11, 327_828, 295_056
