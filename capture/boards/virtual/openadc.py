"""Models the FPGA registers that the Lite, the Pro and the Husky share, from their Verilog."""

import threading
from abc import abstractmethod
from collections import defaultdict
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from leakbench.capture.boards.virtual.boot_loader import Microcontroller
from leakbench.capture.boards.virtual.probe import Probe, Sweep, digitised
from leakbench.capture.boards.virtual.scope import VirtualScope

GAIN, SETTINGS, _STATUS, _FIFO, _EXTERNAL_COUNT, CLOCKS, _SYSTEM_CLOCK = 0, 1, 2, 3, 5, 6, 7
_ADC_COUNT, _HARDWARE, SAMPLES, _TRIGGER_LENGTH, _OFFSET = 8, 10, 16, 20, 26
_CLOCK_ROUTES, _TRIGGER_PINS, _PIN_ROUTES = 38, 39, 55
_RESET, HIGH_GAIN, _ON_HIGH, _ARM, _STREAM, _TRIGGER_NOW = 1, 2, 4, 8, 0x10, 0x40  # in SETTINGS
_START_STREAM, _THREAD_SECONDS = 0x14, 30
_TIO4, _SENDS, _RECEIVES = 0x20, 1, 2
SYSTEM_HZ = 96_000_000
_PER_BIT = 0.004  # the share of the ADC's range that one bit of leakage takes at 25 dB


class OpenAdc(VirtualScope):
    """Holds the registers, each as one number. Those that it does not model keep their values."""

    hardware: ClassVar[int]  # the number by which the FPGA names its model
    bits: ClassVar[int]
    buffer: ClassVar[int]  # in samples
    stream_rate: ClassVar[float]  # the most samples a second that it streams without loss

    def __init__(self, board: Microcontroller | None, probe: Probe) -> None:
        super().__init__(board, probe)
        self.registers: dict[int, int] = defaultdict(int, self.after_reset())
        self.sweep: Sweep | None = None  # the last that was armed
        self._stream: _Stream | None = None

    def after_reset(self) -> dict[int, int]:
        """Return the registers that are not zero after a reset. TIO1 sends, and HS2 is off."""
        routes = {_CLOCK_ROUTES: 3, _TRIGGER_PINS: _TIO4, _PIN_ROUTES: _RECEIVES << 8 | _SENDS}
        return {SAMPLES: self.buffer, CLOCKS: 0x102, **routes}

    @property
    @abstractmethod
    def generated_clock(self) -> float: ...

    @property
    @abstractmethod
    def sample_rate(self) -> float: ...

    @property
    @abstractmethod
    def follows_external_clock(self) -> bool: ...

    @property
    @abstractmethod
    def gain(self) -> float:
        """Return the amplifier's gain in dB."""

    @abstractmethod
    def segments(self) -> tuple[int, int]:
        """Return the samples of a segment, and the segments, that the registers ask for."""

    @abstractmethod
    def packed(self, size: int, streamed: bool) -> bytes:
        """Return `size` bytes of the samples, as the host gets them."""

    @property
    def board_clock(self) -> float:
        return self.generated_clock if self.registers[_CLOCK_ROUTES] >> 5 & 3 == 2 else 0

    @property
    def holds_reset(self) -> bool:
        return self.registers[_PIN_ROUTES] >> 48 & 3 == 1

    @property
    def raises_boot_pin(self) -> bool:
        return self.registers[_PIN_ROUTES] >> 52 & 3 == 3

    @property
    def serial_is_routed(self) -> bool:
        return self.registers[_PIN_ROUTES] & 0xFFFF == _SENDS << 8 | _RECEIVES

    @property
    def overflows(self) -> bool:
        return bool(self.registers[SETTINGS] & _STREAM) and self.sample_rate > self.stream_rate

    def codes(self) -> NDArray[np.uint16]:
        """Return the samples of the last sweep."""
        signal = np.concatenate([np.zeros(0), *(self.sweep.segments if self.sweep else [])])
        return digitised(signal, _PER_BIT * 10 ** ((self.gain - 25) / 20), self.bits)

    def _arm(self) -> None:
        samples, wanted = self.segments()
        # A board that takes the scope's clock is in step with the generator.
        in_step = self.follows_external_clock == (self.board is None)
        phase = 0.0 if in_step else None
        self.sweep = Sweep(self.sample_rate, self.registers[_OFFSET], samples, wanted, phase)
        wired = self.registers[_TRIGGER_PINS] & 0xFF == _TIO4
        self.probe.sweep = self.sweep if wired and self.sample_rate else None
        if not self.registers[SETTINGS] & _ON_HIGH:  # the trigger rests low, so it fires at once
            self._force_trigger(wanted)

    def _force_trigger(self, times: int = 1) -> None:
        if (sweep := self.sweep) and self.sample_rate and not sweep.is_complete:
            sweep.segments += [np.zeros(sweep.samples)] * times

    def _status(self) -> int:
        """Return bit 0 if it awaits its first trigger, and bit 1 unless it is capturing."""
        if not (self.registers[SETTINGS] & _ARM and self.sweep) or self.sweep.is_complete:
            return 2
        return 0 if self.sweep.segments else 3

    def read_register(self, address: int) -> int:
        counted = {_EXTERNAL_COUNT: self.external_clock, _ADC_COUNT: self.sample_rate}
        if address in counted:
            return round(counted[address] * 2**23 / SYSTEM_HZ)
        if address == _TRIGGER_LENGTH:
            return self.sweep.trigger_samples if self.sweep else 0
        if address == _STATUS:
            return self._status()
        constants = {_HARDWARE: self.hardware << 11 | 1, _SYSTEM_CLOCK: SYSTEM_HZ}
        return constants.get(address, self.registers[address])

    def write_register(self, address: int, value: int) -> None:
        rising, self.registers[address] = value & ~self.registers[address], value
        if address == SETTINGS and value & _RESET:
            self.registers = defaultdict(int, self.after_reset())
        elif address == SETTINGS and rising & _ARM:
            self._arm()
        elif address == SETTINGS and rising & _TRIGGER_NOW:
            self._force_trigger()
            self.feed_stream(forced=True)

    def read_memory(self, address: int, size: int) -> bytes:
        if not self.programmed:
            return bytes(size)
        if address == _FIFO:
            self.neglect_serial()
            return self.packed(size, streamed=False)
        return (self.read_register(address) % (1 << 8 * size)).to_bytes(size, "little")

    def write_memory(self, address: int, data: bytes) -> None:
        kept = self.registers[address] >> 8 * len(data) << 8 * len(data)
        self.write_register(address, kept | int.from_bytes(data, "little"))
        self.drive_pins()

    def control_write(self, request: int, value: int, data: bytes) -> None:
        if request == _START_STREAM:
            size = int.from_bytes(data[-4:], "little")
            self._stream = _Stream(size) if size else None
        else:
            super().control_write(request, value, data)

    def board_rests(self) -> None:
        super().board_rests()
        self.feed_stream()

    def feed_stream(self, forced: bool = False) -> None:
        """Pass the samples on, if the host awaits a stream and the sweep is complete."""
        if (stream := self._stream) and (forced or (self.sweep and self.sweep.is_complete)):
            self._to_read = self.packed(stream.size, streamed=True)
            stream.release()
            self._stream = None

    def close(self) -> None:
        self.feed_stream(forced=True)

    opened = close

    def bulk_read(self, size: int) -> bytes:
        if stream := self._stream:
            stream.await_samples()
        return super().bulk_read(size)


class _Stream:
    """Holds back chipwhisperer's reading thread until there are samples, and then waits for it.

    The thread thus ends before any simulated time passes, however busy the machine is.
    """

    def __init__(self, size: int) -> None:
        self.size, self._owner = size, threading.current_thread()
        self._readers, self._ready = SimpleQueue[threading.Thread](), threading.Event()

    def await_samples(self) -> None:
        if (reader := threading.current_thread()) is not self._owner:
            self._readers.put(reader)
            self._ready.wait()

    def release(self) -> None:
        self._ready.set()
        with suppress(Empty):  # a Ctrl-C may have kept the thread from starting
            self._readers.get(timeout=_THREAD_SECONDS).join()
