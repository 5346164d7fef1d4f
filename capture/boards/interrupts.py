"""Keeps Ctrl-C from being lost in the chipwhisperer package, which has bare `except:` clauses."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any


def allow_threads(guard: type[Any]) -> None:
    """Make chipwhisperer's guard against Ctrl-C do nothing outside the main thread.

    It would fail there, since only the main thread may set a signal's handler.
    """

    def in_main_thread(method: Callable[..., None]) -> Callable[..., None]:
        def guarded(*arguments: object) -> None:
            if threading.current_thread() is threading.main_thread():
                method(*arguments)

        return guarded

    guard.__enter__, guard.__exit__ = map(in_main_thread, (guard.__enter__, guard.__exit__))


@contextmanager
def interruptible() -> Iterator[None]:
    """Raise again, at the block's end, whatever SIGINT's handler raised, even if it was caught."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield  # no handler runs here
        return
    raised: list[BaseException] = []

    def recording_handler(number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except BaseException as error:
            raised.append(error)
            raise

    try:
        signal.signal(signal.SIGINT, recording_handler)
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if raised:
            raise raised[0] from None
