"""Gives access to ChipWhisperer devices on USB, and defines the errors of a set-up."""

import logging
import time
from contextlib import redirect_stdout
from functools import cache
from io import StringIO
from pathlib import Path
from typing import Any

from leakbench.capture.boards.interrupts import allow_threads
from leakbench.errors import LeakbenchError, MissingToolError
from leakbench.targets.manifests.simpleserial import PROGRAMMERS

# chipwhisperer asks for numpy 1, though what leakbench uses of it also works on numpy 2. The second
# command installs what the Makefile does.
INSTALL_ADVICE = (
    "run `pip install 'chipwhisperer<7'`, which downgrades numpy to 1; or, to keep numpy 2, "
    "`pip install --no-deps 'chipwhisperer<7' configobj ECPy libusb1 pyserial tqdm`"
)
_LONGEST_CAUSE = 600


class NoScopeError(MissingToolError):
    """Reports that there is no scope to capture with, or no package to drive one."""


class BoardError(LeakbenchError):
    """Reports that the set-up does not work, and that trying again has not helped."""


class TransientError(Exception):
    """Reports a failure that may go away on another try. `kind` is the metric that counts it."""

    def __init__(self, kind: str, detail: str = "") -> None:
        super().__init__(kind)
        self.kind, self.detail = kind, detail


@cache
def library() -> Any:
    """Import and return the chipwhisperer package, or raise NoScopeError."""
    try:
        import chipwhisperer
    except ImportError as error:
        raise NoScopeError(
            f"Boards need the chipwhisperer package ({error}): {INSTALL_ADVICE}"
        ) from None
    # It logs each failed capture and reply, which the driver counts instead, and each setting that
    # it cannot make, which the driver finds by reading it back.
    chipwhisperer.target_logger.setLevel(logging.CRITICAL)
    chipwhisperer.scope_logger.setLevel(logging.CRITICAL)
    allow_threads(chipwhisperer.util.DelayedKeyboardInterrupt)
    return chipwhisperer


def usb_errors() -> tuple[type[Exception], ...]:
    """Return the exceptions that chipwhisperer raises when USB fails. Warning is one of them."""
    import usb1

    return OSError, usb1.USBError, Warning


def not_attached(device: str, error: Exception, advice: str = "") -> NoScopeError:
    """Return the error for a device that could not be opened."""
    return NoScopeError(
        f"No {device} is attached, or it cannot be opened ({' '.join(str(error).split())}). "
        f"{advice}To try the campaign without a board, use --scope virtual."
    )


class Bench:
    """Stands for the devices on USB. A subclass simulates them, or records or replays them."""

    def flash(self, scope: Any, image: Path, chip: str) -> None:
        """Program the board that is attached to one of chipwhisperer's scope objects."""
        cw, printed = library(), StringIO()
        try:
            with redirect_stdout(printed):
                cw.program_target(scope, getattr(cw.programmers, PROGRAMMERS[chip]), str(image))
        except Exception as error:  # its programmers have no common error
            said = " ".join(f"{printed.getvalue()} {error}".split())[:_LONGEST_CAUSE]
            raise BoardError(
                f"Flashing failed ({said}). Check that the board's chip is a {chip}, and its cable "
                "and jumpers."
            ) from None

    def now(self) -> float:
        return time.monotonic()

    def wait(self, seconds: float) -> None:
        time.sleep(seconds)

    def announce(self, trace: int) -> None:
        """Note the number of the trace that is about to be taken, from which noise is simulated."""

    def firmware_hash(self, built: bytes) -> bytes:
        """Return the hash that the board must report, given that of the firmware as built."""
        return built

    @property
    def trouble(self) -> str:
        """Return a sentence on why the board has stopped, if that is known, or else ""."""
        return ""

    def close(self) -> None:
        """Release what the drivers have shared. Each of them closes its own connection."""
