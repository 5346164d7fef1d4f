"""Sends commands to the firmware, over SimpleSerial 2.1.

targets/src/boards/commands.c is the other end.
"""

import struct
from collections import Counter
from enum import IntEnum

from leakbench.capture.boards.bench import TransientError, library
from leakbench.capture.boards.driver import Mode
from leakbench.capture.boards.scope import Scope

_GO_REQUEST = struct.Struct("<QQ3I2H")  # seed, first trace, wipe, settle, idle, calls, mode
_GO_REPLY = struct.Struct("<3I")  # digest, fewest and most cycles
_PIECE = struct.Struct("<3I")  # area, offset, size
UPLOAD_BYTES = 224  # the most data in one request
_DOWNLOAD_BYTES = 96  # a scope buffers 128 bytes of a reply
CYCLES_PER_BIT = 32
_TRIES = 4
_SECONDS = 0.5


class Area(IntEnum):
    """Names the firmware's buffers: a call's arguments, the fixed values, and the calls' cycles."""

    FRAME = 0
    HELD = 1
    CYCLES = 2


class Link:
    """Exchanges numbered requests and replies with the firmware, and counts the failed ones."""

    def __init__(self, scope: Scope, failures: Counter[str]) -> None:
        cw = library()
        self._serial = cw.target(scope.device, cw.targets.SimpleSerial2, flush_on_err=False)
        self._serial.baud = round(scope.clock / CYCLES_PER_BIT)
        self._failures, self._number = failures, 0

    def _send(self, command: str, payload: bytes = b"") -> None:
        self._number = (self._number + 1) % 256
        self._serial.send_cmd(command, self._number, payload)

    def _receive(self, size: int, seconds: float) -> bytes:
        # The package's other ways to read return a reply whose CRC or status is bad.
        got = self._serial.simpleserial_read_witherrors(
            "r", 1 + size, timeout=round(1000 * seconds), glitch_timeout=10
        )
        if not got["valid"] or list(got["rv"]) != [0]:
            raise TransientError("bad_replies" if got["full_response"] else "no_replies")
        if got["payload"][0] != self._number:
            raise TransientError("stale_replies")
        return bytes(got["payload"][1:])

    def _request(self, command: str, payload: bytes, size: int) -> bytes:
        """Send a request that is safe to repeat, up to _TRIES times, until its reply is valid."""
        for _ in range(_TRIES - 1):
            try:
                self._send(command, payload)
                return self._receive(size, _SECONDS)
            except TransientError as failure:
                self._failures[failure.kind] += 1
                self._serial.reset_comms()
        self._send(command, payload)
        return self._receive(size, _SECONDS)

    def handshake(self) -> bytes:
        """Flush the serial line, and return the firmware's hash. The firmware is then idle."""
        self._serial.reset_comms()
        return self._request("h", b"", 32)

    def upload(self, area: Area, offset: int, data: bytes) -> None:
        for at in range(0, len(data), UPLOAD_BYTES):
            piece = data[at : at + UPLOAD_BYTES]
            self._request("u", _PIECE.pack(area, offset + at, len(piece)) + piece, 0)

    def download(self, area: Area, size: int) -> bytes:
        pieces = ((at, min(_DOWNLOAD_BYTES, size - at)) for at in range(0, size, _DOWNLOAD_BYTES))
        return b"".join(self._request("d", _PIECE.pack(area, *piece), piece[1]) for piece in pieces)

    def start(
        self, seed: int, first: int, wipe: int, settle: int, idle: int, calls: int, mode: Mode
    ) -> None:
        """Tell the firmware to make `calls` calls from trace `first` on, without waiting.

        It clears `wipe` bytes of stack for each call. It turns its idle loop `settle` times before
        the trigger, and `idle` times after the call.
        """
        self._send("g", _GO_REQUEST.pack(seed, first, wipe, settle, idle, calls, mode))

    def finish(self, seconds: float) -> tuple[int, int, int]:
        """Return the digest of the calls that were started, and their fewest and most cycles."""
        digest, fewest, most = _GO_REPLY.unpack(self._receive(_GO_REPLY.size, seconds))
        return digest, fewest, most
