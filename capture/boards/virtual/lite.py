"""Models a ChipWhisperer-Lite and a Pro, whose clocks come from the FPGA's clock managers."""

import numpy as np

from leakbench.capture.boards.virtual.openadc import (
    CLOCKS,
    GAIN,
    HIGH_GAIN,
    SAMPLES,
    SETTINGS,
    SYSTEM_HZ,
    OpenAdc,
)

_FIFO_BYTES, _RECONFIGURATION = 18, 52
# The bits of CLOCKS.
_TIMES_ONE, _ADC_ON_EXTERNAL, _RESET_ADC, _GENERATOR_LOCKED, _ADC_LOCKED = 2, 4, 0x10, 0x20, 0x40
_PRESENT, _LOADED, _SEGMENTS = 0x80, 1 << 25, 2 << 28
_LOCKS_FROM = 3.2e6
_SYNC, _BLOCK = b"\xac", 4096


class Lite(OpenAdc):
    product_id, product, version = 0xACE2, "ChipWhisperer Lite", (0, 65, 0)
    hardware, bits, buffer, stream_rate = 8, 10, 24_573, 0.0
    _locked_to = 0.0  # the input of the ADC's clock manager when that was last reset

    @property
    def generated_clock(self) -> float:
        multiplier, divider = (1 + (self.registers[CLOCKS] >> at & 0xFF) for at in (8, 16))
        hertz = SYSTEM_HZ * multiplier / divider
        return hertz if hertz >= _LOCKS_FROM else 0

    @property
    def follows_external_clock(self) -> bool:
        return bool(self.registers[CLOCKS] & _ADC_ON_EXTERNAL)

    @property
    def _adc_input(self) -> float:
        return self.external_clock if self.follows_external_clock else self.generated_clock

    @property
    def sample_rate(self) -> float:
        times = 1 if self.registers[CLOCKS] & _TIMES_ONE else 4
        return times * self._locked_to if self._locked_to == self._adc_input else 0

    @property
    def gain(self) -> float:
        volts = 3.3 * self.registers[GAIN] / 256
        return 50 * volts + (5.5 if self.registers[SETTINGS] & HIGH_GAIN else -6.5)

    def segments(self) -> tuple[int, int]:
        """In segment mode it records until its buffer is full, a sample less than it is told."""
        samples = self.registers[SAMPLES]
        if self.registers[CLOCKS] & 3 << 28 == _SEGMENTS:
            return samples - 1, -(-self.buffer // (samples - 1))
        return samples, 1

    def _words(self, streamed: bool) -> bytes:
        """Return the samples, three to a big-endian word. Its top bits place the trigger at 0."""
        codes = self.codes()[: None if streamed else self.buffer].astype(np.uint32)
        first, second, third = np.pad(codes, (0, -len(codes) % 3)).reshape(-1, 3).T
        return bytes((first | second << 10 | third << 20).astype(">u4").tobytes())

    def packed(self, size: int, streamed: bool) -> bytes:
        words = self._words(streamed)
        if not streamed:
            return (_SYNC + words).ljust(size, b"\0")[:size]
        blocks = range(0, _BLOCK if self.overflows else len(words), _BLOCK - 1)
        return b"".join((_SYNC + words[at : at + _BLOCK - 1]).ljust(_BLOCK, b"\0") for at in blocks)

    def read_register(self, address: int) -> int:
        if address == _FIFO_BYTES:
            return len(self._words(streamed=False))
        if address == _RECONFIGURATION:  # that of the glitch module ends at once
            return 0
        value = super().read_register(address)
        if address == CLOCKS:
            value = value & ~(_GENERATOR_LOCKED | _ADC_LOCKED) | _PRESENT | _LOADED
            value |= _GENERATOR_LOCKED if self.generated_clock else 0
            value |= _ADC_LOCKED if self.sample_rate else 0
        return value

    def write_register(self, address: int, value: int) -> None:
        super().write_register(address, value)
        if address == CLOCKS and value & _RESET_ADC:
            self._locked_to = self._adc_input


class Pro(Lite):
    product_id, product, version = 0xACE3, "ChipWhisperer CW1200", (1, 62, 0)
    hardware, buffer, stream_rate = 9, 98_119, 10e6
