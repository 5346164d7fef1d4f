"""Puts a virtual scope and a virtual board where chipwhisperer looks for real ones."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from leakbench.capture.boards.bench import Bench, library
from leakbench.capture.boards.virtual.boot_loader import Microcontroller
from leakbench.capture.boards.virtual.husky import Husky, HuskyPlus
from leakbench.capture.boards.virtual.lite import Lite, Pro
from leakbench.capture.boards.virtual.nano import Nano
from leakbench.capture.boards.virtual.probe import Probe
from leakbench.capture.boards.virtual.scope import VirtualScope
from leakbench.capture.boards.virtual.target import Target
from leakbench.capture.boards.virtual.usb import Clock, Device, attached
from leakbench.errors import InputError
from leakbench.leakage import LeakageSettings
from leakbench.targets.platforms.boards import Board
from leakbench.targets.platforms.scope_settings import BoardSettings

SCOPES: dict[str, type[VirtualScope]] = {
    "nano": Nano,
    "lite": Lite,
    "pro": Pro,
    "husky": Husky,
    "husky-plus": HuskyPlus,
}


class SimulatedBench(Bench):
    """Has only simulated devices on USB, and simulated time, until it is closed."""

    def __init__(self, devices: Sequence[Device], clock: Clock | None = None) -> None:
        library()
        self._clock, self._attached = clock or Clock(), ExitStack()
        self._attached.enter_context(attached(devices, self._clock))

    def now(self) -> float:
        return self._clock.now

    def wait(self, seconds: float) -> None:
        self._clock.sleep(seconds)

    def close(self) -> None:
        self._attached.close()


class VirtualBench(SimulatedBench):
    """Has a virtual scope, which answers to any serial number, and perhaps other devices."""

    def __init__(self, scope: VirtualScope, settings: BoardSettings, *others: Device) -> None:
        self.scope, self.others = scope, others
        scope.serial_number = settings.serial_number or scope.serial_number
        super().__init__([scope, *others])

    def announce(self, trace: int) -> None:
        self.scope.probe.trace = trace


class VirtualMicrocontroller(VirtualBench):
    """Has an emulated board. If the settings do not flash it, it holds `image` already."""

    def __init__(
        self, board: Board, model: str, settings: BoardSettings, seed: int, image: Path
    ) -> None:
        weights = settings.weights if isinstance(settings, LeakageSettings) else None
        self.target = target = Target(board, weights)
        self._chip, self._image = Microcontroller(target), _read_hex(image, board)
        if not settings.flash:
            self._chip.load(self._image)
        super().__init__(SCOPES[model](self._chip, Probe(target, seed, settings.noise)), settings)

    def flash(self, scope: Any, image: Path, chip: str) -> None:
        """Run chipwhisperer's programmer, or load a SAM4S, whose boot loader is not modelled."""
        if self.target.board.is_stm32:
            super().flash(scope, image, chip)
        else:
            self._chip.load(self._image)

    @property
    def trouble(self) -> str:
        if not (fault := self.target.fault):
            return ""
        other = f"a fault of the kind `{fault.kind}`, at {fault.number:#x}"
        cause = self.target.chip.bus_fault or fault.message or other
        return f"The virtual board stopped at the instruction at {fault.pc:#x}, with {cause}."

    def close(self) -> None:
        super().close()
        self.target.close()


def _read_hex(path: Path, board: Board) -> bytes:
    from intelhex import IntelHex

    image, start = IntelHex(str(path)), board.memory.flash_start
    if not start <= image.minaddr() <= image.maxaddr() < start + board.memory.flash:
        raise InputError(f"{path.name} does not lie in the flash of the virtual {board.chip}")
    return bytes(image.tobinstr(start=start))
