"""Opens the trace sources of a build of leakbench's firmware."""

from functools import cached_property, partial
from pathlib import Path
from typing import cast

from leakbench.capture.boards.bench import Bench
from leakbench.capture.boards.calibration import SetUp
from leakbench.capture.boards.driver import Duration
from leakbench.capture.boards.factory import Begin, BoardFactory
from leakbench.capture.boards.firmware.calls import Calls
from leakbench.capture.boards.firmware.driver import (
    CYCLES_PER_TURN,
    FirmwareDriver,
    idle_turns,
    overhead_cycles,
)
from leakbench.capture.boards.firmware.link import CYCLES_PER_BIT, UPLOAD_BYTES
from leakbench.capture.boards.firmware.source import FirmwareSource
from leakbench.capture.boards.models import Shot
from leakbench.capture.boards.pace import REQUEST_SECONDS, BoardSeconds, predicted_set_up
from leakbench.capture.boards.virtual.bench import VirtualMicrocontroller
from leakbench.capture.checkpoint import Acquisition, file_name
from leakbench.capture.source import TraceSource
from leakbench.targets.platforms.boards import Board
from leakbench.targets.platforms.scope_settings import BoardSettings
from leakbench.targets.toolchain.build import Platform

_GO_BYTES, _PIECE_BYTES = 62, 30  # the serial bytes of a request and its replies, without data
_KNOWN_LEAK_CYCLES = 1000


class FirmwareFactory(BoardFactory):
    @classmethod
    def usual_scope(cls, platform: Platform) -> str:
        return cast(Board, platform).scope

    @cached_property
    def _image(self) -> Path:
        """Save the firmware with the run's files, and return the path of its HEX file."""
        image = cast(Board, self.build.platform).image(self.build.path)
        return image.save(self.directory / "firmware" / file_name(self.build))

    def _virtual_bench(self, acquisition: Acquisition[BoardSettings], model: str) -> Bench:
        board, settings = cast(Board, self.build.platform), acquisition.platform_settings
        seed = acquisition.settings.seed
        return VirtualMicrocontroller(board, model, settings, seed, self._image)

    def _source(
        self, acquisition: Acquisition[BoardSettings], bench: Bench, begin: Begin
    ) -> TraceSource:
        calls, settings = Calls(self.build, acquisition.inputs), acquisition.platform_settings
        cross_checked = calls.emulator.cross_check()
        session = begin(partial(FirmwareDriver, bench, self._image, calls, settings))
        return FirmwareSource(session, calls, cross_checked)

    def _pace(
        self, acquisition: Acquisition[BoardSettings], stored: SetUp | None
    ) -> tuple[SetUp, BoardSeconds]:
        calls, settings = Calls(self.build, acquisition.inputs), acquisition.platform_settings
        set_up = stored or predicted_set_up(
            settings,
            calls.board.scope,
            Duration.among(calls.calibration_cycles),
            expands=settings.batch and calls.can_expand,
            segments=settings.segments,
        )
        byte = 10 * CYCLES_PER_BIT / set_up.clock
        given = [a.name for a in self.build.manifest.slots if a.role != "output"]
        sizes = [] if set_up.expands else [calls.inputs.dtype[name].itemsize for name in given]
        upload = sum(
            -(-size // UPLOAD_BYTES) * (REQUEST_SECONDS + _PIECE_BYTES * byte) + size * byte
            for size in sizes
        )
        usual = calls.calibration_cycles.mean() + overhead_cycles(calls, settings)

        def seconds(shot: Shot, known_leak: bool) -> float:
            call = _KNOWN_LEAK_CYCLES + settings.settle if known_leak else usual
            fewest = 0 if known_leak else calls.fewest_cycles
            call += CYCLES_PER_TURN * idle_turns(shot, set_up.samples_per_cycle, fewest)
            sent = _GO_BYTES * byte + (0 if known_leak else upload)
            return float(sent + shot.calls * call / set_up.clock)

        return set_up, seconds
