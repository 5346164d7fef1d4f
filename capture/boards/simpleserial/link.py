"""Sends a manifest's commands over SimpleSerial 1.1 or 2.1, and checks each reply whole."""

import re
from abc import ABC, abstractmethod
from typing import Any

from leakbench.capture.boards.bench import Bench, TransientError, library
from leakbench.capture.boards.scope import Scope
from leakbench.targets.manifests.simpleserial import Command, SimpleSerial

_USUAL_CLOCK = 7.37e6  # NewAE's firmware sets its baud rate for this
_USUAL_BAUD = {"1.1": 38_400, "2.1": 230_400}
_QUIET_SECONDS = 0.05
_SHOWN = 60  # the most characters of a bad reply that a message repeats


def baud_of(table: SimpleSerial, clock: float) -> int:
    return table.baud or round(_USUAL_BAUD[table.version] * clock / _USUAL_CLOCK)


class Link(ABC):
    """Exchanges requests and replies. Neither protocol numbers them, so no byte may remain."""

    _serial: Any

    def __init__(self, scope: Scope, bench: Bench, table: SimpleSerial) -> None:
        self._bench, self._milliseconds = bench, max(1, round(1000 * table.timeout))
        self._connect(scope)
        self._serial.baud = baud_of(table, scope.clock)

    @abstractmethod
    def _connect(self, scope: Scope) -> None: ...

    @abstractmethod
    def clear(self) -> None:
        """End any request that the firmware has half read, and drop what it has sent."""

    @abstractmethod
    def _exchange(self, command: Command, payload: bytes, size: int) -> bytes: ...

    def exchange(self, command: Command, payload: bytes, size: int) -> bytes:
        """Send a request, and return the `size` bytes of its reply once that is acknowledged."""
        reply = self._exchange(command, payload, size)
        if self._serial.in_waiting():
            more = self._serial.read()[:_SHOWN]
            raise TransientError("stale_replies", f". After command {command} came {more!a}")
        return reply


def _failure(command: Command, answer: str, status: str | None = None) -> TransientError:
    if not answer:
        return TransientError("no_replies", f". Command {command} got no answer")
    said = f"the status {status}" if status else ascii(answer[:_SHOWN])
    return TransientError("bad_replies", f". Command {command} got {said}")


class Version1(Link):
    def _connect(self, scope: Scope) -> None:
        cw = library()
        self._serial = cw.target(scope.device, cw.targets.SimpleSerial, noflush=True)

    def clear(self) -> None:
        # A length prefix may take the first two.
        self._serial.write("\n\n\n")
        self._bench.wait(_QUIET_SECONDS)
        self._serial.flush()

    def _exchange(self, command: Command, payload: bytes, size: int) -> bytes:
        length = bytes([len(payload)] if command.with_length else [])
        self._serial.write(bytearray([command.command, *(length + payload).hex().encode(), 10]))
        wanted = (2 * size + 2 if size else 0) + len("z00\n")
        answer = self._serial.read(wanted, timeout=self._milliseconds)
        reply = f"{re.escape(chr(command.reply_command))}([0-9A-Fa-f]{{{2 * size}}})\n"
        if whole := re.fullmatch(f"{reply if size else '()'}z00\n", answer):
            return bytes.fromhex(whole[1])
        refused = re.search(r"z(?!00)([0-9A-Fa-f]{2})\n$", answer)
        raise _failure(command, answer, refused and f"0x{refused[1]}")


class Version2(Link):
    # chipwhisperer sends these letters as subcommands of command 1, as NewAE's examples expect.
    _SUBCOMMANDS = {ord("p"): 1, ord("k"): 2}  # noqa: RUF012
    _ACKNOWLEDGED = "\x03e\x01\x02\xeb\x00"

    def _connect(self, scope: Scope) -> None:
        cw = library()
        self._serial = cw.target(scope.device, cw.targets.SimpleSerial2, flush_on_err=False)

    def clear(self) -> None:
        self._serial.reset_comms()

    def _exchange(self, command: Command, payload: bytes, size: int) -> bytes:
        if command.subcommand is None and command.command in self._SUBCOMMANDS:
            self._serial.send_cmd(1, self._SUBCOMMANDS[command.command], payload)
        else:
            self._serial.send_cmd(command.command, command.subcommand or 0, payload)
        if not size:
            answer = self._serial.read(len(self._ACKNOWLEDGED), timeout=self._milliseconds)
            if answer == self._ACKNOWLEDGED:
                return b""
            raise _failure(command, answer, self._status_in(answer))
        # The package's other ways to read return a reply whose CRC or status is bad.
        got = self._serial.simpleserial_read_witherrors(
            command.reply_command, size, timeout=self._milliseconds, glitch_timeout=10
        )
        if not got["valid"]:
            raise _failure(command, got["full_response"], self._status_in(got["full_response"]))
        if got["full_response"][1] != command.reply_command:
            raise _failure(command, got["full_response"].decode("latin-1"))
        if list(got["rv"]) != [0]:
            raise _failure(command, "e", self._status(got["rv"][0]) if got["rv"] else None)
        return bytes(got["payload"])

    def _status(self, code: int) -> str:
        return f"{code:#04x} ({self._serial.strerror(code)})"

    def _status_in(self, answer: str) -> str | None:
        """Return the status if the answer is only an acknowledgement with a failure."""
        refused = re.fullmatch(r"[\x04\x05]e\x01(.).\x00", answer, re.DOTALL)
        return self._status(ord(refused[1])) if refused else None


LINKS: dict[str, type[Link]] = {"1.1": Version1, "2.1": Version2}
