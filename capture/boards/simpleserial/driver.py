"""Takes traces from a board that runs a user's own SimpleSerial firmware.

Both classes get the same commands, in the same order and with the same lengths.
"""

import numpy as np

from leakbench.capture.boards.bench import Bench, TransientError
from leakbench.capture.boards.calibration import BRIEF
from leakbench.capture.boards.digitiser import Codes
from leakbench.capture.boards.driver import (
    CALIBRATION,
    FAILURES,
    Driver,
    Duration,
    Expected,
    Mode,
    Request,
    copy_of,
    drawn,
)
from leakbench.capture.boards.simpleserial.link import LINKS
from leakbench.errors import InputError
from leakbench.targets.inputs import Inputs, Numbers
from leakbench.targets.manifests.simpleserial import parts_of
from leakbench.targets.platforms.scope_settings import BoardSettings
from leakbench.targets.platforms.simpleserial import UserFirmware

_BOOT_SECONDS = 0.5
_TIMED_CALLS = 32
_PULSE_CYCLES = 64  # a shorter trigger marks the start of an operation, and does not bracket it
_NO_BRACKET = (
    "Unless one pulse brackets the operation, set trigger_brackets = false in [simpleserial], and "
    "`samples` to the length of a trace"
)
_COMMANDS = "`version`, `baud`, and each command's letter and sizes in [simpleserial]"


class SimpleSerialDriver(Driver):
    has_known_leak = False
    messages = FAILURES | {
        "no_replies": f"The board does not reply. Check its wires and firmware, and {_COMMANDS}",
        "bad_replies": f"The board's replies are not as the manifest says. Check {_COMMANDS}",
        "stale_replies": "The board sends more than the manifest's replies",
    }

    def __init__(
        self, bench: Bench, build: UserFirmware, inputs: Inputs, settings: BoardSettings
    ) -> None:
        self._image, self._table, self._inputs = build.image, build.table, inputs
        self._parts = [
            (parts_of(each.send, build.manifest.args), parts_of(each.reply, build.manifest.args))
            for each in build.table.commands
        ]
        super().__init__(bench, settings)

    def _connect(self, flash: bool) -> None:
        self._scope = scope = self._open_scope()
        if flash and self._image:
            self._bench.flash(scope.device, self._image, str(self._table.chip))
        scope.start_clocks()
        self._link = LINKS[self._table.version](scope, self._bench, self._table)
        self.digitiser = self._open_oscilloscope(scope.clock) or scope

    def _synchronise(self, reset: bool) -> None:
        if reset:
            self._scope.reset_target("pdic" if self._table.chip == "XMEGA" else "nrst")
            self._bench.wait(_BOOT_SECONDS)
        self._link.clear()
        # A board may also have reset itself, so these follow every failure.
        (frame,) = self._inputs.sample(1)
        for number, command in enumerate(self._table.commands):
            if command.once:
                self._exchange(number, frame)

    def _expect(self, mode: Mode, first: int, count: int) -> Expected:
        labels, before = drawn(self._inputs, mode, first, count)
        return Expected(labels, before, before, copy_of(before), np.zeros(count, np.int64))

    def measure(self) -> Duration | None:
        """Time some calls by how long they hold the trigger high, if that brackets them."""
        if not self._table.trigger_brackets or self.digitiser.trigger_samples is None:
            return None
        cycles = self.take(Mode.FIXED_VS_RANDOM, CALIBRATION, _TIMED_CALLS, BRIEF).cycles
        if cycles.max() < _PULSE_CYCLES:
            raise InputError(
                f"The firmware holds the trigger high for only {cycles.max()} cycles. {_NO_BRACKET}"
            )
        return Duration.among(cycles)

    def _exchange(self, number: int, frame: np.void) -> None:
        """Send a command with its parts of a frame, and put its reply in that frame."""
        sent, received = self._parts[number]
        payload = b"".join(frame[part.argument.name][part.elements].tobytes() for part in sent)
        size = sum(part.size for part in received)
        reply = self._link.exchange(self._table.commands[number], payload, size)
        for part in received:
            field, data, reply = frame[part.argument.name], reply[: part.size], reply[part.size :]
            field[part.elements] = np.frombuffer(data, field.dtype)

    def _capture(self, request: Request) -> tuple[Codes, Numbers]:
        frame, table, scope = (
            request.expected.after[request.rows.start],
            self._table,
            self.digitiser,
        )
        codes, high = None, None
        for number, command in enumerate(table.commands):
            if number == table.triggering:
                self._bench.wait(self._settings.settle / scope.clock)
                self._arm(request, table.timeout)
                try:  # the reply is read first, since a long one would overflow the scope's buffer
                    self._exchange(number, frame)
                finally:
                    codes = scope.collect()
                high = scope.trigger_samples
            elif not command.once:
                self._exchange(number, frame)
        if codes is None:
            raise TransientError("failed_captures")
        if not table.trigger_brackets or high is None:
            return codes, np.zeros(1, np.int64)
        if scope.retriggered:
            raise TransientError("failed_captures", f". It rises more than once. {_NO_BRACKET}")
        # The firmware sends its reply right after the trigger, and that would leak the output.
        codes[:, max(high - request.shot.offset, 0) :] = 1 << scope.model.bits - 1
        return codes, np.array([round(high / scope.samples_per_cycle)])
