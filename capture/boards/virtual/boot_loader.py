"""Models the STM32's serial boot loader, as ST's AN3155 describes it, in front of a board."""

from collections.abc import Generator
from functools import reduce
from operator import xor

from leakbench.capture.boards.virtual.target import Target

_ACK, _NACK, _SYNC = b"\x79", b"\x1f", 0x7F
_GET, _IDENTIFY, _READ, _WRITE, _ERASE = 0x00, 0x02, 0x11, 0x31, 0x44
_IDENTITIES = {"STM32F0": 0x444, "STM32F3": 0x422, "STM32F4": 0x413}
# It is sent each byte in turn.
_Dialogue = Generator[None, int, bytes]


def _next(count: int) -> _Dialogue:
    received = bytearray()
    for _ in range(count):
        received.append((yield))
    return bytes(received)


class Microcontroller:
    """Starts the board's firmware after a reset, or an STM32's boot loader if BOOT0 is high."""

    def __init__(self, target: Target) -> None:
        self.target, self._memory = target, target.board.memory
        self._flash, self._changed, self._sent = bytearray(), False, bytearray()
        self._loader: _Dialogue | None = None

    def load(self, image: bytes) -> None:
        self._flash, self._changed = bytearray(image), True

    def hold_in_reset(self) -> None:
        self._loader = None
        self.target.hold_in_reset()

    def boot(self, boot_pin: bool) -> None:
        if boot_pin and self.target.board.chip in _IDENTITIES:
            self._loader = self._serve()
            next(self._loader)
        elif self._flash:
            if self._changed:
                self.target.flash(bytes(self._flash))
            self._changed = False
            self.target.boot()

    def exchange(self, data: bytes, baud: float, parity: str) -> bytes:
        """Deliver bytes, and return the answer. The boot loader takes any baud rate."""
        if not self._loader:
            return self.target.exchange(data, baud) if parity == "none" else b""
        for byte in data if parity == "even" else ():
            self._loader.send(byte)
        sent, self._sent = bytes(self._sent), bytearray()
        return sent

    def _serve(self) -> _Dialogue:
        while (yield) != _SYNC:
            pass
        self._sent += _ACK
        while True:
            command, complement = yield from _next(2)
            known = command in (_GET, _IDENTIFY, _READ, _WRITE, _ERASE)
            if self._answer(known and command ^ complement == 0xFF):
                yield from self._obey(command)

    def _answer(self, accepted: bool) -> bool:
        self._sent += _ACK if accepted else _NACK
        return accepted

    def _obey(self, command: int) -> Generator[None, int, None]:
        if command == _GET:
            self._sent += bytes([5, 0x31, _GET, _IDENTIFY, _READ, _WRITE, _ERASE]) + _ACK
        elif command == _IDENTIFY:
            self._sent += b"\1" + _IDENTITIES[self.target.board.chip].to_bytes(2) + _ACK
        elif command == _ERASE:
            if self._answer((yield from _next(3)) == b"\xff\xff\0"):
                self.load(b"")
        else:
            address = yield from _next(5)
            at = int.from_bytes(address[:4]) - self._memory.flash_start
            if self._answer(not reduce(xor, address) and 0 <= at < self._memory.flash):
                yield from self._transfer(command, at)

    def _transfer(self, command: int, at: int) -> Generator[None, int, None]:
        last = yield
        *data, checksum = yield from _next(1 if command == _READ else last + 2)
        if not self._answer(reduce(xor, data, last) ^ checksum == (0 if data else 0xFF)):
            return
        place = slice(at, at + last + 1)
        self._flash = self._flash.ljust(place.stop, b"\xff")
        if command == _READ:
            self._sent += self._flash[place]
        else:  # programming can only clear bits
            self._flash[place] = (
                old & new for old, new in zip(self._flash[place], data, strict=True)
            )
            self._changed = True
