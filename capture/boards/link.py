"""The firmware's commands, over SimpleSerial 2.1. targets/src/boards/commands.c is the other
end."""

import struct
from collections import Counter
from enum import IntEnum

from leakbench.capture.boards.scope import Scope, library

ORDERS = struct.Struct("<QQ4I")  # seed, first trace, wipe, idle, calls, mode
_DONE = struct.Struct("<3I")  # digest, fewest and most cycles
_PIECE = struct.Struct("<3I")  # area, offset, size
UP = 224
_DOWN = 96  # a scope buffers 128 bytes of a reply
CYCLES_PER_BIT = 32
_TRIES = 4
_SECONDS = 0.5


class Area(IntEnum):
    FRAME = 0
    HELD = 1
    CYCLES = 2


class Mode(IntEnum):
    """Where a call's inputs come from."""

    BY_COIN = 0
    FIXED = 1
    UPLOADED = 2
    KNOWN_LEAK = 3


class MishapError(Exception):
    """A failure that another try may not meet. `kind` is the metric that counts it."""

    def __init__(self, kind: str, detail: str = "") -> None:
        super().__init__(kind)
        self.kind, self.detail = kind, detail


class Link:
    def __init__(self, scope: Scope, mishaps: Counter[str]) -> None:
        cw = library()
        self._serial = cw.target(scope.device, cw.targets.SimpleSerial2, flush_on_err=False)
        self._serial.baud = round(scope.clock / CYCLES_PER_BIT)
        self._mishaps, self._number = mishaps, 0

    def _send(self, command: str, payload: bytes = b"") -> None:
        self._number = (self._number + 1) % 256
        self._serial.send_cmd(command, self._number, payload)

    def _receive(self, size: int, seconds: float) -> bytes:
        # The package's other ways to read return a reply whose CRC or status is bad.
        got = self._serial.simpleserial_read_witherrors(
            "r", 1 + size, timeout=round(1000 * seconds), glitch_timeout=10
        )
        if not got["valid"] or list(got["rv"]) != [0]:
            raise MishapError("bad_replies" if got["full_response"] else "no_replies")
        if got["payload"][0] != self._number:
            raise MishapError("stale_replies")
        return bytes(got["payload"][1:])

    def _ask(self, command: str, payload: bytes, size: int) -> bytes:
        """Make a request that can be repeated without harm, until its reply is sound."""
        for _ in range(_TRIES - 1):
            try:
                self._send(command, payload)
                return self._receive(size, _SECONDS)
            except MishapError as mishap:
                self._mishaps[mishap.kind] += 1
                self._serial.reset_comms()
        self._send(command, payload)
        return self._receive(size, _SECONDS)

    def greet(self) -> bytes:
        """Drop what is on the line, and return the firmware's hash. It is then known to be idle."""
        self._serial.reset_comms()
        return self._ask("h", b"", 32)

    def upload(self, area: Area, offset: int, data: bytes) -> None:
        for at in range(0, len(data), UP):
            piece = data[at : at + UP]
            self._ask("u", _PIECE.pack(area, offset + at, len(piece)) + piece, 0)

    def download(self, area: Area, size: int) -> bytes:
        pieces = ((at, min(_DOWN, size - at)) for at in range(0, size, _DOWN))
        return b"".join(self._ask("d", _PIECE.pack(area, *piece), piece[1]) for piece in pieces)

    def start(self, seed: int, first: int, wipe: int, idle: int, calls: int, mode: Mode) -> None:
        self._send("g", ORDERS.pack(seed, first, wipe, idle, calls, mode))

    def finish(self, seconds: float) -> tuple[int, int, int]:
        """Return the digest of the calls that were started, and their fewest and most cycles."""
        digest, fewest, most = _DONE.unpack(self._receive(_DONE.size, seconds))
        return digest, fewest, most
