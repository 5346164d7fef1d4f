"""Defines leakbench's errors. Each message is written for the user, and names the cause."""

import errno
import os
from collections.abc import Sequence


class LeakbenchError(Exception):
    """Serves as the base class of every error that is not a bug in leakbench."""


class InputError(LeakbenchError, ValueError):
    """Reports a wrong manifest, campaign, option or array."""


class ClusterError(InputError):
    """Reports an unusable or lost cluster. It ends the run, which can be resumed."""


class NoFitError(LeakbenchError):
    """The inputs of a recording do not predict its traces, so no leakage model is fitted."""


class BuildError(LeakbenchError):
    """A target does not compile or link, or its prototype is not the manifest's."""


class MissingToolError(LeakbenchError):
    """A program or an instrument that a platform needs is missing. Its checks are skipped."""


class KernelError(LeakbenchError):
    """The function under test crashed, hung, overran a buffer or returned a wrong result."""

    def __init__(self, what: str, stack: Sequence[object] = ()) -> None:
        """Append to the message `what` the call `stack` of the failure, innermost frame first."""
        place = ", called from ".join(str(frame) for frame in stack[:4])
        super().__init__(f"{what}; in {place}" if place else what)


class EndlessError(KernelError):
    """An emulated call ran out of its instructions."""


def in_one_line(error: BaseException) -> str:
    """Return a one-line message for an exception that is a bug in leakbench."""
    words = " ".join(str(error).split())[:300].encode(errors="backslashreplace").decode()
    return f"leakbench failed: {type(error).__name__}: {words}"


def raise_if_disk_full(error: BaseException) -> None:
    """Raise an OSError if a full disk caused this error, here or in a program that was run."""
    for number in (errno.ENOSPC, errno.EDQUOT):
        message = os.strerror(number)
        # zig reports a full disk as "NoSpaceLeft", and not in the system's words.
        if message in str(error) or (number == errno.ENOSPC and "NoSpaceLeft" in str(error)):
            raise OSError(number, message, getattr(error, "filename", None)) from None
