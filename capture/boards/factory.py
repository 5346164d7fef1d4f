"""Opens the trace sources of a build on a board, which all share one scope and board."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from leakbench.capture.boards.calibration import SetUp
from leakbench.capture.boards.models import MODELS
from leakbench.capture.boards.pace import estimate_trace_time
from leakbench.capture.boards.scope import Bench, UsbBench
from leakbench.capture.boards.series import saved_bytes
from leakbench.capture.boards.session import Session, batch_size
from leakbench.capture.boards.source import BoardSource
from leakbench.capture.boards.virtual.scope import VirtualBench
from leakbench.capture.checkpoint import (
    Acquisition,
    StoreLocation,
    file_name,
    scope_store,
    traces_left,
)
from leakbench.capture.factory import SourceFactory
from leakbench.capture.source import TraceSource
from leakbench.capture.store.group import disk_bytes
from leakbench.estimates import Estimate
from leakbench.targets.platforms.boards import Board
from leakbench.targets.platforms.scope_settings import BoardSettings
from leakbench.targets.toolchain.build import Platform


def bench_for(board: Board, settings: BoardSettings, seed: int, image: Path) -> Bench:
    """Return the scope and board that the settings ask for: on USB, or virtual."""
    if not settings.is_virtual:
        return UsbBench(board, settings.serial_number)
    model = MODELS[settings.scope_model or board.scope]
    return VirtualBench(board, model, seed, settings.noise, None if settings.flash else image)


class BoardFactory(SourceFactory[BoardSettings]):
    always_stores = True
    _connection: tuple[Bench, Path] | None = None  # with the file of the firmware

    @classmethod
    def refuse_impossible(cls, platform: Platform, settings: BoardSettings) -> None:
        """Refuse what the scope cannot do, if its model is known."""
        if settings.scope_model or settings.is_virtual:
            MODELS[settings.scope_model or cast(Board, platform).scope].clocks(settings)

    @contextmanager
    def open(self, acquisition: Acquisition[BoardSettings]) -> Iterator[TraceSource]:
        if not self._connection:
            build, board = self.build, cast(Board, self.build.platform)
            image = board.image(build.path).save(self.directory / "firmware" / file_name(build))
            bench = bench_for(
                board, acquisition.platform_settings, acquisition.settings.seed, image
            )
            self._connection = bench, image
        with ExitStack() as stack:
            yield BoardSource(Session(acquisition, *self._connection, stack))

    def close(self) -> None:
        if self._connection:
            self._connection[0].close()

    def store_of(self, acquisition: Acquisition[BoardSettings]) -> StoreLocation:
        return scope_store(acquisition)

    def estimate(self, acquisition: Acquisition[BoardSettings]) -> Estimate:
        traces, store = traces_left(self.store_of(acquisition), acquisition.settings.traces)
        seconds, set_up, how = estimate_trace_time(acquisition, store)
        hours = (acquisition.platform_settings.hours or math.inf) / len(self.acquisitions)
        traces = math.floor(min(traces, 3600 * hours / seconds))
        size = _store_bytes(acquisition, set_up, traces, resumed=store is not None)
        return Estimate(seconds=traces * seconds, bytes=size, traces=traces, how=how)


def _store_bytes(
    acquisition: Acquisition[BoardSettings], set_up: SetUp, traces: int, resumed: bool
) -> int:
    """Estimate the bytes on disk of the traces, their saved sums, and their controls."""
    settings, batch = acquisition.platform_settings, batch_size(set_up.window)
    if not traces:
        return 0
    frame = np.zeros((1, acquisition.inputs.dtype.itemsize), np.uint8)
    row: dict[str, NDArray[Any]] = {
        "power": np.zeros((1, set_up.samples), np.uint16),
        "labels": np.zeros(1, np.uint8),
        "cycles": np.zeros(1, np.int64),
        "inputs": frame,
        "outputs": frame,
    }
    size = disk_bytes(row, min(batch, traces), traces)
    sums = 0 if resumed else saved_bytes(set_up.samples, max(acquisition.settings.orders))
    if not settings.control_every:
        return size + sums
    # A control waits for the end of a batch.
    controls = math.ceil(traces / (batch * math.ceil(settings.control_every / batch)))
    rows = settings.control_traces * (controls + (0 if resumed else 1))
    return size + sums + disk_bytes(row, min(batch, settings.control_traces), rows)
