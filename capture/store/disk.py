"""Writes files so that they survive a kill or a power cut."""

import os
import signal
import threading
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

DRAFT = ".part"
_SYNC_THREADS = 16

Parts = list[bytes | memoryview]  # a file's contents, in pieces that need not be joined


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """Delay a Ctrl-C until the end of the block.

    One that lands while a thread starts can leave a lock of that thread held, and the process then
    never exits.
    """
    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    pressed: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, frame: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
        if pressed:
            signal.raise_signal(signal.SIGINT)


def _sync_all(paths: set[Path]) -> None:
    """Sync the paths in parallel, so that they share one journal commit and one disk flush."""
    first, *others = paths
    with _ctrl_c_deferred(), ThreadPoolExecutor(_SYNC_THREADS) as pool:
        waiting = pool.map(sync, others)
        sync(first)
        list(waiting)


def write(path: Path, parts: Parts) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
    try:
        offset = 0
        for part in parts:
            left = memoryview(part)
            while left:
                done = os.pwrite(descriptor, left, offset)
                left, offset = left[done:], offset + done
    finally:
        os.close(descriptor)


def draft(path: Path, parts: Parts) -> Path:
    """Write a file's new contents to a temporary file beside it, and return that draft's path."""
    beside = path.with_name(path.name + DRAFT)
    write(beside, parts)
    return beside


def publish(drafts: Collection[Path], after: Iterable[Path] = ()) -> None:
    """Rename drafts over their files, once they and all the paths in `after` are on disk."""
    if drafts:
        _sync_all({*drafts, *after})
    for each in drafts:
        each.replace(each.with_suffix(""))


def swap(path: Path, data: bytes, after: Iterable[Path] = ()) -> None:
    """Replace a file atomically, once all the paths in `after` are on disk.

    Even a power cut leaves either the old file, or the new one and all of `after`.
    """
    publish([draft(path, [data])], after)
