"""Provides the trace source of leakbench's firmware, whose calls the emulator makes too."""

from functools import cached_property

from leakbench.capture.boards.firmware.calls import Calls
from leakbench.capture.boards.firmware.lines import BoardLines
from leakbench.capture.boards.session import Session
from leakbench.capture.boards.source import BoardSource
from leakbench.capture.source import SampleOrigin, TimingModel
from leakbench.locations import Location
from leakbench.metrics import TvlaMetrics
from leakbench.targets.toolchain.places import blamed

_UNPLACED = "The path is not the same in every call, so the samples cannot be given a line."


class FirmwareSource(BoardSource):
    def __init__(self, session: Session, calls: Calls, cross_checked: int) -> None:
        super().__init__(session)
        self._calls, self._cross_checked = calls, cross_checked

    def _own_metrics(self) -> TvlaMetrics:
        return {"firmware": self._calls.image.hash.hex(), "cross_checked": self._cross_checked}

    @property
    def timing_model(self) -> TimingModel:
        calls = self._calls
        return TimingModel(
            inputs=calls.inputs,
            function=self._function,
            only_secrets_vary=self._build.manifest.only_secrets_vary,
            is_constant=len(set(self._state.modelled)) < 2,
            cycles_of=lambda frames: calls.emulator.time(frames)[0],
            measured=self._all_cycles,
        )

    def unread_secrets(self) -> list[str]:
        return self._calls.emulator.unread_secrets()

    @cached_property
    def _function(self) -> Location:
        return blamed(self._build.places.stack([])).model_copy(
            update={"line": None, "source": None}
        )

    @cached_property
    def _lines(self) -> BoardLines | None:
        """Return what places the samples, or None if sample calls take different paths."""
        timeline = self._calls.fixed_timeline()
        if timeline is None:
            return None
        return BoardLines(self._calls.emulator, self._store, self._set_up, timeline)

    def origin_of(self, sample: int) -> SampleOrigin:
        if len(set(self._state.modelled)) > 1 or not self._lines:
            return SampleOrigin(self._function, _UNPLACED)
        return self._lines.origin_of(sample)
