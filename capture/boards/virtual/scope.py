"""Models what every ChipWhisperer scope has: a serial port, and the board's clock and reset."""

import struct
from abc import abstractmethod

from leakbench.capture.boards.virtual.boot_loader import Microcontroller
from leakbench.capture.boards.virtual.controller import Controller
from leakbench.capture.boards.virtual.probe import Probe

_SERIAL_DATA, _SERIAL_SETTINGS, _CDC = 0x1A, 0x1B, 0x31
_INITIALISE, _WAITING = 0x10, 0x14
_RECEIVE_BUFFER, _PARITIES = 200, ("none", "odd", "even", "mark", "space")


class VirtualScope(Controller):
    """Joins a scope to a virtual board. It starts as a real one is after power-on."""

    def __init__(self, board: Microcontroller | None, probe: Probe) -> None:
        """`board` is None if that takes nothing from the scope, and has a clock of its own."""
        self.board, self.probe = board, probe
        self.received = bytearray()
        self.external_clock = 0.0  # in Hz, on the pin HS1
        self._baud, self._parity, self._in_reset = 0, "none", False

    @property
    @abstractmethod
    def board_clock(self) -> float:
        """Return the frequency on the pin HS2, which is 0 if that is not driven."""

    @property
    @abstractmethod
    def holds_reset(self) -> bool: ...

    @property
    @abstractmethod
    def raises_boot_pin(self) -> bool:
        """Return whether PDIC is driven high."""

    @property
    @abstractmethod
    def serial_is_routed(self) -> bool:
        """Return whether TIO1 receives and TIO2 sends, as the boards need."""

    def drive_pins(self) -> None:
        """Pass any change of the clock or the reset on. A change of its clock crashes a board."""
        if not self.board:
            return
        if self.board.target.clock != self.board_clock or self.holds_reset:
            self.board.target.clock = self.board_clock
            self.board.hold_in_reset()
        elif self._in_reset:
            self.board.boot(self.raises_boot_pin)
        self._in_reset = self.holds_reset

    def send(self, data: bytes) -> None:
        """Send bytes to the board, which then runs until it waits for more."""
        if self.board and self.board_clock and self.serial_is_routed:
            self.received += self.board.exchange(data, self._baud, self._parity)
            self.board_rests()

    def board_rests(self) -> None:
        """Take the samples of what the board has just done."""
        self.probe.flush()

    def take_clock(self, hertz: float) -> None:
        self.external_clock = hertz

    def neglect_serial(self) -> None:
        """Lose what overflows the serial buffer, since the host is busy with the samples."""
        del self.received[_RECEIVE_BUFFER:]

    def control_write(self, request: int, value: int, data: bytes) -> None:
        if request == _SERIAL_DATA:
            self.send(data)
        elif request == _SERIAL_SETTINGS:
            if value == _INITIALISE:
                baud, stop_bits, parity = struct.unpack_from("<IBB", data)
                self._baud, self._parity = 0 if stop_bits else baud, _PARITIES[parity]
        elif request != _CDC:
            super().control_write(request, value, data)

    def control_read(self, request: int, value: int, size: int) -> bytes:
        if request == _SERIAL_DATA:
            taken = bytes(self.received[:size])
            del self.received[:size]
            return taken
        if request == _SERIAL_SETTINGS:  # nothing ever waits to be sent
            waiting = min(len(self.received), _RECEIVE_BUFFER - 2) if value == _WAITING else 0
            return waiting.to_bytes(4, "little")
        return bytes(4) if request == _CDC else super().control_read(request, value, size)
