"""Opens the trace sources of a sampler on a CW305."""

from functools import partial

from leakbench.capture.boards.bench import Bench
from leakbench.capture.boards.calibration import SetUp
from leakbench.capture.boards.factory import Begin, BoardFactory
from leakbench.capture.boards.pace import REQUEST_SECONDS, BoardSeconds, predicted_set_up
from leakbench.capture.boards.session import Session
from leakbench.capture.boards.source import BoardSource
from leakbench.capture.checkpoint import Acquisition
from leakbench.capture.rtl.cw305.driver import Cw305Driver, duration_of, with_clock
from leakbench.capture.rtl.cw305.virtual import virtual_cw305
from leakbench.capture.source import SampleOrigin, TraceSource
from leakbench.simulator.rtl import DesignSimulator
from leakbench.targets.platforms.scope_settings import BoardSettings
from leakbench.targets.toolchain.build import Platform


class Cw305Source(BoardSource):
    def __init__(self, session: Session, simulator: DesignSimulator) -> None:
        super().__init__(session)
        self._simulator = simulator

    def unread_secrets(self) -> list[str]:
        return self._simulator.unread_secrets()

    def origin_of(self, sample: int) -> SampleOrigin:
        """Return a sample's clock cycle. A probe cannot tell signals apart, so none is named."""
        cycle = self.cycle_of(sample)
        detail = f"It is strongest at about cycle {cycle:,}. The platform rtl names signals."
        return SampleOrigin(self._simulator.build.place_of(None), detail, cycle=cycle)


class Cw305Factory(BoardFactory):
    external_clock = True

    @classmethod
    def refuse_impossible(cls, platform: Platform, settings: BoardSettings) -> None:
        super().refuse_impossible(platform, with_clock(settings))

    def _virtual_bench(self, acquisition: Acquisition[BoardSettings], model: str) -> Bench:
        simulator = DesignSimulator(self.build, acquisition.inputs)
        return virtual_cw305(simulator, model, acquisition.platform_settings)

    def _source(
        self, acquisition: Acquisition[BoardSettings], bench: Bench, begin: Begin
    ) -> TraceSource:
        simulator = DesignSimulator(self.build, acquisition.inputs)
        session = begin(partial(Cw305Driver, bench, simulator, acquisition.platform_settings))
        return Cw305Source(session, simulator)

    def _pace(
        self, acquisition: Acquisition[BoardSettings], stored: SetUp | None
    ) -> tuple[SetUp, BoardSeconds]:
        settings = with_clock(acquisition.platform_settings)
        call = duration_of(DesignSimulator(self.build, acquisition.inputs))
        set_up = stored or predicted_set_up(settings, "lite", call, external_clock=True)
        seconds = 2 * REQUEST_SECONDS + (settings.settle + call.cycles) / set_up.clock
        return set_up, lambda shot, known_leak: seconds
