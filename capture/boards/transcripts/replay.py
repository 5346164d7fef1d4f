"""Answers chipwhisperer's USB transfers from a transcript."""

from collections import defaultdict, deque
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from leakbench.capture.boards.bench import BoardError
from leakbench.capture.boards.transcripts.file import Event, Transcript
from leakbench.capture.boards.virtual.bench import SimulatedBench
from leakbench.capture.boards.virtual.usb import Clock, Device

_SERIAL_DATA, _CONFIGURE, _PULSE_TRIGGER = 0x1A, 0x22, 6
# The requests that choose which register or memory a following read gives.
_SELECTS = {0x10, 0x12, 0x29, 0x30}


class _Replies:
    """Finds the recorded reply to each transfer, for a driver that may have changed since.

    The transfers are split into turns, each of which begins with a request to the board. Within a
    turn, each distinct read gets its recorded replies in order, and then the last one again. So
    steps may be added, dropped or reordered, as long as they read nothing new.
    """

    def __init__(self, events: list[Event], clock: Clock) -> None:
        self._clock, self._selected = clock, dict[int, str]()
        self._turns: deque[dict[Hashable, deque[Event]]] = deque([defaultdict(deque)])
        for event in events:
            if self._begins_turn(event):
                self._turns.append(defaultdict(deque))
            self._turns[-1][self._key(event)].append(event)
        self._last: dict[Hashable, Event] = {}

    @staticmethod
    def _begins_turn(event: Event) -> bool:
        pulses = (event.request, event.value) == (_CONFIGURE, _PULSE_TRIGGER)
        return event.kind == "write" and (event.request == _SERIAL_DATA or pulses)

    def _key(self, event: Event) -> Hashable:
        """Return what distinguishes a transfer, and note the register that it selects."""
        if event.kind == "write":
            if event.request in _SELECTS:
                self._selected[event.device] = event.data
            subject = "" if event.request == _SERIAL_DATA else event.data
        else:
            is_selected = event.kind == "bulk" or event.request in _SELECTS
            subject = self._selected.get(event.device, "") if is_selected else ""
        return event.device, event.kind, event.request, event.value, event.size, subject

    def to(self, asked: Event) -> bytes:
        if self._begins_turn(asked):
            self._last |= {key: left[-1] for key, left in self._turns.popleft().items() if left}
            if not self._turns:
                raise BoardError("The transcript ends before the driver has finished.")
        key = self._key(asked)
        if waiting := self._turns[0].get(key):
            self._last[key] = event = waiting.popleft()
            self._clock.now = event.at
        elif asked.kind == "write":
            return b""
        elif key in self._last:
            event = self._last[key]
        else:
            raise BoardError(f"The transcript has no reply to a read that the driver makes: {key}.")
        if event.error:
            import usb1

            known = event.error.startswith("USBError") and hasattr(usb1, event.error)
            raise getattr(usb1, event.error)() if known else OSError(event.error)
        return bytes.fromhex(event.data)


class _ReplayedDevice(Device):
    def __init__(self, found: Event, replies: _Replies) -> None:
        self.product_id, (self.product, self.serial_number) = found.device, found.text
        self._replies = replies

    def _ask(self, **keys: Any) -> bytes:
        return self._replies.to(Event(device=self.product_id, **keys))

    def control_write(self, request: int, value: int, data: bytes) -> None:
        self._ask(kind="write", request=request, value=value, data=data.hex())

    def control_read(self, request: int, value: int, size: int) -> bytes:
        return self._ask(kind="read", request=request, value=value, size=size)

    def bulk_write(self, data: bytes) -> None:
        """Do nothing, since what is written in bulk is not recorded."""

    def bulk_read(self, size: int) -> bytes:
        return self._ask(kind="bulk", size=size)


class ReplayedBench(SimulatedBench):
    """Has the devices of a transcript, which answer as they did."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript, clock = transcript, Clock()
        transfers = [e for e in transcript.events if e.kind in ("write", "read", "bulk")]
        found = {e.device: e for e in transcript.of_kind("device") if len(e.text) == 2}
        replies = _Replies(transfers, clock)
        super().__init__([_ReplayedDevice(each, replies) for each in found.values()], clock)

    def flash(self, scope: Any, image: Path, chip: str) -> None:
        for failure in self._transcript.of_kind("flash"):
            raise BoardError(failure.error)

    def firmware_hash(self, built: bytes) -> bytes:
        """Return the hash of the firmware that was recorded, which later builds do not have."""
        return next((bytes.fromhex(e.data) for e in self._transcript.of_kind("firmware")), built)
