"""Opens the trace sources of a user's own SimpleSerial firmware."""

from dataclasses import replace
from functools import partial
from typing import cast

from leakbench.capture.boards.bench import Bench
from leakbench.capture.boards.calibration import SetUp
from leakbench.capture.boards.factory import Begin, BoardFactory
from leakbench.capture.boards.pace import REQUEST_SECONDS, BoardSeconds, predicted_set_up
from leakbench.capture.boards.session import Session
from leakbench.capture.boards.simpleserial.driver import SimpleSerialDriver
from leakbench.capture.boards.simpleserial.link import baud_of
from leakbench.capture.boards.source import BoardSource
from leakbench.capture.boards.virtual.bench import VirtualMicrocontroller
from leakbench.capture.checkpoint import Acquisition
from leakbench.capture.recordings.stored import NO_CONTROL
from leakbench.capture.source import Facts, SampleOrigin, TraceSource
from leakbench.errors import InputError
from leakbench.locations import Location
from leakbench.metrics import TvlaMetrics
from leakbench.results import Channel
from leakbench.targets.manifests.simpleserial import parts_of
from leakbench.targets.platforms.boards import BOARDS
from leakbench.targets.platforms.scope_settings import BoardSettings
from leakbench.targets.platforms.simpleserial import UserFirmware

_FRAMING_BYTES = 16  # of a request, its reply and its acknowledgement
_UNCHECKED = "leakbench cannot check that the firmware uses what it is sent."


class SimpleSerialSource(BoardSource):
    def __init__(self, session: Session, firmware: UserFirmware) -> None:
        super().__init__(session)
        self._firmware = firmware

    def _own_metrics(self) -> TvlaMetrics:
        """Return the firmware's hash if it was flashed. Otherwise the board may hold any other."""
        flashed = self._firmware.image and self._session.settings.flash
        return {"firmware": self._firmware.code_hash} if flashed else {}

    def facts(self, channel: Channel) -> Facts:
        facts, table = super().facts(channel), self._firmware.table
        limits = [NO_CONTROL, _UNCHECKED]
        if cycles := facts.metrics["most_cycles"]:
            limits.append(
                f"The trigger was high for up to {cycles:,} cycles, and is taken to bracket the "
                "whole operation in one pulse."
            )
        extent = f" of command {table.commands[table.triggering]}"
        return replace(facts, extent=extent, limits=limits)

    def origin_of(self, sample: int) -> SampleOrigin:
        cycle = self.cycle_of(sample)
        detail = f"It is strongest about {cycle:,} cycles after the trigger rises."
        if not self._set_up.cycles:
            detail += " If the operation is over by then, this may only be its reply."
        return SampleOrigin(Location(function=self._firmware.function), detail, cycle=cycle)


class SimpleSerialFactory(BoardFactory):
    @property
    def _firmware(self) -> UserFirmware:
        return cast(UserFirmware, self.build)

    def _virtual_bench(self, acquisition: Acquisition[BoardSettings], model: str) -> Bench:
        boards = {board.chip: board for board in BOARDS.values()}
        board, image = boards.get(str(self._firmware.table.chip)), self._firmware.image
        if not (board and image):
            raise InputError(
                "The virtual bench needs the firmware's `hex` file, and one of these as its "
                f"`chip`: {', '.join(sorted(boards))}"
            )
        settings, seed = acquisition.platform_settings, acquisition.settings.seed
        return VirtualMicrocontroller(board, model, settings, seed, image)

    def _source(
        self, acquisition: Acquisition[BoardSettings], bench: Bench, begin: Begin
    ) -> TraceSource:
        given = bench, self._firmware, acquisition.inputs, acquisition.platform_settings
        return SimpleSerialSource(begin(partial(SimpleSerialDriver, *given)), self._firmware)

    def _pace(
        self, acquisition: Acquisition[BoardSettings], stored: SetUp | None
    ) -> tuple[SetUp, BoardSeconds]:
        settings, table = acquisition.platform_settings, self._firmware.table
        set_up = stored or predicted_set_up(settings, "lite", None)
        each = [command for command in table.commands if not command.once]
        named = [name for command in each for name in (*command.send, *command.reply)]
        size = sum(part.size for part in parts_of(named, self.build.manifest.args))
        serial = size * (2 if table.version == "1.1" else 1) + _FRAMING_BYTES * len(each)
        cycles = settings.settle + (set_up.cycles or set_up.samples / set_up.samples_per_cycle)
        seconds = REQUEST_SECONDS * len(each) + 10 * serial / baud_of(table, set_up.clock)
        return set_up, lambda shot, known_leak: seconds + cycles / set_up.clock
