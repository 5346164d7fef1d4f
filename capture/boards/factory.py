"""Defines the base of the factories of a board's trace sources, which all share one bench."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from leakbench.capture.boards.bench import Bench
from leakbench.capture.boards.calibration import SetUp
from leakbench.capture.boards.driver import Driver
from leakbench.capture.boards.models import MODELS
from leakbench.capture.boards.pace import BoardSeconds, trace_time
from leakbench.capture.boards.plugin import find_oscilloscope
from leakbench.capture.boards.series import saved_bytes
from leakbench.capture.boards.session import Session, batch_size
from leakbench.capture.checkpoint import Acquisition, StoreLocation, scope_store, traces_left
from leakbench.capture.factory import SourceFactory
from leakbench.capture.source import TraceSource
from leakbench.capture.store.group import disk_bytes
from leakbench.errors import InputError
from leakbench.estimates import Estimate
from leakbench.settings import PlatformSettings
from leakbench.targets.platforms.scope_settings import BoardSettings
from leakbench.targets.toolchain.build import Platform

# Begins the session of a fixed value, given the way to connect to its board.
Begin = Callable[[Callable[[], Driver]], Session]


class WithBench(BoardSettings):
    """Holds the settings of a run of `doctor` whose bench is recorded or replayed."""

    # It gets the way to open the bench that the other settings name, and returns the one to use.
    bench: Callable[[Callable[[], Bench]], Bench] = Field(exclude=True)

    @classmethod
    def around(cls, own: PlatformSettings, bench: Callable[[Callable[[], Bench]], Bench]) -> Self:
        return cls(**dict(BoardSettings.taken_from(own)), bench=bench)


class BoardFactory(SourceFactory[BoardSettings]):
    always_stores = True
    external_clock: ClassVar[bool] = False  # whether the board has a clock of its own
    _bench: Bench | None = None

    @classmethod
    def usual_scope(cls, platform: Platform) -> str:
        """Return the model of scope that the virtual bench has, unless the settings name one."""
        return "lite"

    @abstractmethod
    def _virtual_bench(self, acquisition: Acquisition[BoardSettings], model: str) -> Bench: ...

    @abstractmethod
    def _source(
        self, acquisition: Acquisition[BoardSettings], bench: Bench, begin: Begin
    ) -> TraceSource: ...

    @abstractmethod
    def _pace(
        self, acquisition: Acquisition[BoardSettings], stored: SetUp | None
    ) -> tuple[SetUp, BoardSeconds]:
        """Return the set-up, which is predicted unless it is `stored`, and the board's time."""

    @classmethod
    def refuse_impossible(cls, platform: Platform, settings: BoardSettings) -> None:
        """Refuse what the instruments cannot do, as far as they are known."""
        if settings.scope_model or settings.is_virtual:
            model = MODELS[settings.scope_model or cls.usual_scope(platform)]
            model.clocks(settings, cls.external_clock)
        if settings.oscilloscope:
            find_oscilloscope(settings.oscilloscope)
            if settings.gain is not None:
                raise InputError(
                    "`gain` is a ChipWhisperer's: give an oscilloscope its range in "
                    "`oscilloscope_options`"
                )
        elif settings.oscilloscope_options:
            raise InputError("`oscilloscope_options` has no effect: name the `oscilloscope`")

    def _open_bench(self, acquisition: Acquisition[BoardSettings]) -> Bench:
        settings = acquisition.platform_settings
        model = settings.scope_model or self.usual_scope(self.build.platform)

        def attached() -> Bench:
            return self._virtual_bench(acquisition, model) if settings.is_virtual else Bench()

        return settings.bench(attached) if isinstance(settings, WithBench) else attached()

    @contextmanager
    def open(self, acquisition: Acquisition[BoardSettings]) -> Iterator[TraceSource]:
        self._bench = self._bench or self._open_bench(acquisition)
        location = self.store_of(acquisition)
        with ExitStack() as stack:
            yield self._source(
                acquisition,
                self._bench,
                lambda connect: Session(acquisition, location, connect, stack),
            )

    def close(self) -> None:
        if self._bench:
            self._bench.close()

    def store_of(self, acquisition: Acquisition[BoardSettings]) -> StoreLocation:
        return scope_store(acquisition)

    def estimate(self, acquisition: Acquisition[BoardSettings]) -> Estimate:
        settings = acquisition.platform_settings
        traces, store = traces_left(self.store_of(acquisition), acquisition.settings.traces)
        stored = SetUp.model_validate(store.provenance["set_up"]) if store else None
        set_up, board_seconds = self._pace(acquisition, stored)
        seconds, how = trace_time(set_up, settings, board_seconds)
        hours = (settings.hours or math.inf) / len(self.acquisitions)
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
