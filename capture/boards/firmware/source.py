"""Provides the trace source of leakbench's firmware, whose calls the emulator makes too."""

from functools import cached_property

from leakbench.capture.boards.firmware.calls import Calls
from leakbench.capture.boards.session import Session
from leakbench.capture.boards.source import BoardSource
from leakbench.capture.source import SampleOrigin, TimingModel
from leakbench.locations import Location
from leakbench.metrics import TvlaMetrics
from leakbench.targets.platforms.boards import TRIGGER_LEAD_CYCLES
from leakbench.targets.toolchain.places import blamed

_APPROXIMATE = (
    "Approximate: the samples were matched to this line by the emulator's modelled cycles."
)
_UNPLACED = "The path is not the same in every call, so the samples cannot be given a line."


class FirmwareSource(BoardSource):
    def __init__(self, session: Session, calls: Calls, cross_checked: int) -> None:
        super().__init__(session)
        self._calls, self._cross_checked = calls, cross_checked
        self._stacks: dict[int, list[Location]] = {}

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
    def _timeline(self) -> list[int]:
        """Return each modelled cycle's instruction address, or nothing if sample calls disagree."""
        found = self._calls.fixed_timeline()
        return [] if found is None else found.tolist()

    def origin_of(self, sample: int) -> SampleOrigin:
        set_up = self._set_up
        if len(set(self._state.modelled)) > 1 or not (timeline := self._timeline):
            return SampleOrigin(self._function, _UNPLACED)
        # Scale the board's cycle to the model's, as their totals for a call differ.
        cycle = self.cycle_of(sample) - TRIGGER_LEAD_CYCLES
        modelled = cycle * len(timeline) // max(set_up.cycles, 1)
        address = timeline[min(max(modelled, 0), len(timeline) - 1)]
        if address not in self._stacks:
            self._stacks[address] = self._build.places.stack_at(address, [])
        stack = self._stacks[address]
        return SampleOrigin(blamed(stack), _APPROXIMATE, stack, address)
