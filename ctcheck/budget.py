"""Limits the processor time that one check gives to the solver and to the calls that it chooses."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class BoundError(Exception):
    """Signals that a search has ended before its answer. Its text is a clause that says why."""


class Budget:
    """Counts down the calling thread's processor time, while it is in use."""

    def __init__(self, seconds: float) -> None:
        self._seconds = self._left = seconds
        self._end = 0.0

    @property
    def spent(self) -> str:
        if not self._seconds:
            return "the solver is turned off"
        return f"the solver's budget of {self._seconds:g} s ran out"

    @contextmanager
    def in_use(self, share: float = 1) -> Iterator[None]:
        """Allow a share of the time that is left, and charge what is used."""
        began = time.thread_time()
        self._end = began + share * self._left
        try:
            yield
        finally:
            self._left -= time.thread_time() - began

    def allowance(self, share: float = 1) -> float:
        """Return the seconds left, up to a share of the whole, or raise if there are none."""
        if (left := self._end - time.thread_time()) <= 0:
            raise BoundError(self.spent)
        return min(left, share * self._seconds)
