"""Maps each name that a platform can give as its `trace_source` to a factory of sources."""

from typing import Any

from leakbench.capture.boards.firmware.factory import FirmwareFactory
from leakbench.capture.boards.simpleserial.factory import SimpleSerialFactory
from leakbench.capture.emulated import EmulatorFactory
from leakbench.capture.factory import SourceFactory
from leakbench.capture.rtl.cw305.factory import Cw305Factory
from leakbench.capture.rtl.toggles import ToggleFactory
from leakbench.targets.toolchain.build import Platform

FACTORIES: dict[str, type[SourceFactory[Any]]] = {
    "emulator": EmulatorFactory,
    "toggles": ToggleFactory,
    "board": FirmwareFactory,
    "simpleserial": SimpleSerialFactory,
    "cw305": Cw305Factory,
}


def factory_of(platform: Platform) -> type[SourceFactory[Any]]:
    return FACTORIES[str(platform.trace_source)]
