"""Runs a board's firmware in the emulator, from its reset vector, whenever it has work to do."""

import struct
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from leakbench.capture.boards.virtual.chips import CHIPS
from leakbench.leakage import CODES_PER_BIT, Leakage, Mix
from leakbench.simulator import _emulator
from leakbench.simulator.code import Code
from leakbench.simulator.cores import CORES
from leakbench.simulator.elements import conservative
from leakbench.simulator.emulator import unicorn_library
from leakbench.simulator.isa.instruction import Features, Fetched, Instruction
from leakbench.simulator.memory import PATIENCE, Layout, Region, Use
from leakbench.simulator.wiring import Wiring
from leakbench.targets.platforms.boards import Board
from leakbench.targets.platforms.image import RAM

_BAUD_TOLERANCE = 0.03


class Target:
    """Emulates a target board: its core, its memory and its chip's peripherals.

    `on_trigger` is called at each edge of the trigger. `fault`, if set, is why the board has
    stopped until the next reset. With `leakage`, its power follows that model.
    """

    def __init__(self, board: Board, leakage: Leakage | None = None) -> None:
        self.board, self.clock, self._leakage = board, 0.0, leakage
        self.on_trigger: Callable[[bool], None] = lambda high: None
        self.fault: _emulator.Fault | None = None
        self._machine: _emulator.Machine | None = None
        self._flash, self._running, self._high = b"", False, False
        self.chip = CHIPS[board.chip](lambda: 0, lambda: None)

    def flash(self, image: bytes) -> None:
        board, core = self.board, CORES[str(self.board.core)]
        self._flash, self._running = image, False
        # RAM does not start as zeros.
        regions = [
            Region(Use.CODE, board.memory.flash_start, image),
            Region(Use.STACK, RAM, b"\xa5" * board.memory.ram),
        ]
        layout = Layout(regions, max_instructions=2 * PATIENCE)
        code = Code(core.decode, layout, Features(fpu=board.has_fpu), thumb=True)
        wiring = Wiring(core, code, None, conservative, self._leakage) if self._leakage else None

        def decode(address: int, thumb: bool, it: int) -> Instruction:
            if wiring:  # it must know the state in which the core comes to this instruction
                code(address, thumb, it, all_flags=True)
            features = Features(fpu=board.has_fpu and self.chip.fpu_enabled)
            return core.decode(Fetched(layout.code_at(address), address, thumb, it), features)

        self._machine = _emulator.Machine(unicorn_library(), core, layout, decode, wiring)
        self._machine.attach(lambda address: self.chip.read(address), self._write)

    def close(self) -> None:
        """Release the native machine, whose callbacks form a cycle that Python cannot collect."""
        self._machine, self._running, self.fault = None, False, None
        self.chip = CHIPS[self.board.chip](lambda: 0, lambda: None)

    def _write(self, address: int, value: int) -> None:
        self.chip.write(address, value)
        if self.chip.trigger != self._high:
            self._high = not self._high
            self.on_trigger(self._high)

    def hold_in_reset(self) -> None:
        self._running = False

    def boot(self) -> None:
        if machine := self._machine:
            self.chip = CHIPS[self.board.chip](lambda: machine.cycles, machine.pause)
            machine.boot(*struct.unpack_from("<II", self._flash))
            self._running, self._high = True, False
            self.fault = machine.resume()

    @property
    def core_clock(self) -> float:
        return self.clock if self.chip.on_external_clock else self.chip.internal_clock

    def _understands(self, baud: float) -> bool:
        return abs(baud * self.chip.cycles_per_bit / self.core_clock - 1) < _BAUD_TOLERANCE

    def exchange(self, data: bytes, baud: float) -> bytes:
        """Deliver bytes to the UART, run until the firmware waits, and return what it sent."""
        if not (self._machine and self._running and self._understands(baud)):
            return b""
        self.chip.deliver(data)
        self.fault = self._machine.resume()
        sent = bytes(self.chip.sent)
        self.chip.sent.clear()
        return sent

    @property
    def cycles(self) -> int:
        return self._machine.cycles if self._machine else 0

    def probe(self, first: int, cycles: int) -> None:
        """Record the power of `cycles` cycles from `first` on, in place of any earlier range."""
        assert self._machine
        self._machine.probe(first, cycles)

    def levels(self) -> NDArray[np.float64]:
        """Return the leakage of each cycle that `probe` asked for, in bits."""
        assert self._machine
        mix = self._leakage.mix if self._leakage else Mix()
        channels = self._machine.levels().reshape(-1, len(mix))
        return np.asarray(channels @ np.array(mix) / CODES_PER_BIT, np.float64)
