"""Stands in for chipwhisperer's scope classes, and samples a virtual board's simulated power."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakbench.capture.boards.link import GO_REQUEST
from leakbench.capture.boards.models import UNREAD, Model
from leakbench.capture.boards.virtual import settings
from leakbench.capture.boards.virtual.target import Target
from leakbench.targets.platforms.boards import Board

_RECEIVE_BUFFER = 128
# The analogue front end: the share of the ADC's range that one bit of leakage takes at 25 dB, the
# same on a Nano, and the level in bits that the AC coupling removes.
_PER_BIT, _NANO_PER_BIT, _RESTING = 0.004, 0.0016, 20.0
_DECAY = 2.4  # a cycle's pulse falls to exp(-_DECAY) of its height by the cycle's end


class Features:
    """Stands in for a scope's USB interface, whose firmware has none of the optional features."""

    def check_feature(self, feature: str) -> bool:
        return False


class Usart:
    def __init__(self, scope: "VirtualScope") -> None:
        self._scope, self._usb = scope, Features()
        self._baud, self._waiting = 0.0, bytearray()

    def init(self, baud: float = 115200, stopbits: float = 1, parity: str = "none") -> None:
        self._baud = baud if (stopbits, parity) == (1, "none") else 0

    def write(self, data: bytes | bytearray) -> None:
        self._waiting += self._scope._exchange(bytes(data), self._baud)
        del self._waiting[_RECEIVE_BUFFER:]

    def inWaiting(self) -> int:  # noqa: N802
        return len(self._waiting)

    def read(self, dlen: int = 0, timeout: float = 0) -> bytearray:
        taken = self._waiting[: dlen or None]
        del self._waiting[: len(taken)]
        return taken


@dataclass
class _Armed:
    """Holds what an armed capture has gathered so far. One segment is under way if `probing`."""

    wanted: int
    samples: int
    segments: list[NDArray[np.float64]] = field(default_factory=list)
    probing: bool = False
    busy_until: int = 0
    overlapped: bool = False


def _first_trace(frame: bytes) -> int | None:
    """Decode a SimpleSerial frame, and return its first trace number if it is the command `g`."""
    plain, at = bytearray(frame), 0
    # Undo the COBS byte stuffing.
    while at < len(plain) - 1 and plain[at]:
        plain[at], at = 0, at + frame[at]
    if len(plain) != GO_REQUEST.size + 6 or plain[1] != ord("g"):
        return None
    return int(GO_REQUEST.unpack_from(plain, 4)[1])


class VirtualScope:
    """Imitates a ChipWhisperer scope that is attached to a virtual board.

    A trace's noise follows from the seed and the trace's number, however often it is taken.
    """

    sn = "virtual"

    def __init__(self, model: Model, target: Target, seed: int, noise: float) -> None:
        self._model, self._target, self._seed, self._noise = model, target, seed, noise
        self._usart = Usart(self)
        self._armed: _Armed | None = None
        self._codes = np.zeros(0, np.int16)
        self._first, self._triggers, self._rose = 0, 0, 0
        target.on_trigger = self._edge
        self.adc: Any
        self.io: Any
        self.clock: Any
        self.default_setup()

    def default_setup(self, verbose: bool = True) -> None:
        if self._model.is_nano:
            self.adc, self.io = settings.NanoAdc(), settings.NanoIo(self._reset)
            return
        self.gain, self.io = settings.Gain(), settings.Io(self._reset)
        self.clock = settings.HuskyClock() if self._model.is_husky else settings.LiteClock()
        self.adc = {"lite": settings.LiteAdc, "pro": settings.ProAdc}.get(
            self._model.name, settings.HuskyAdc
        )()

    def dis(self) -> None:
        self._armed = None

    def _getCWType(self) -> str:  # noqa: N802
        return self._model.kind

    def _getNAEUSB(self) -> Features:  # noqa: N802
        return Features()

    def _get_usart(self) -> Usart:
        return self._usart

    @property
    def _clocks(self) -> tuple[float, float]:
        """Return the frequencies of the board's clock and of the ADC's."""
        if self._model.is_nano:
            return self.io.clkout, self.adc.clk_freq
        each = self.clock.adc_mul if self._model.is_husky else int(self.clock.adc_src[-1])
        return self.clock.clkgen_freq, self.clock.clkgen_freq * each

    @property
    def _per_cycle(self) -> float:
        return self._clocks[1] / self._target.core_clock

    def _reset(self, held: bool) -> None:
        self._target.clock = self._clocks[0]
        (self._target.hold_in_reset if held else self._target.boot)()

    def _exchange(self, data: bytes, baud: float) -> bytes:
        self._target.clock = self._clocks[0]
        if (first := _first_trace(data)) is not None:
            self._first, self._triggers = first, 0
        reply = self._target.exchange(data, baud)
        self._end_segment()
        return reply

    @property
    def _in_segment_mode(self) -> bool:
        return getattr(self.adc, "fifo_fill_mode", "") == "segment"

    def arm(self) -> None:
        settings.check_counts(self.adc)
        samples = self.adc.samples - self._in_segment_mode
        if self._in_segment_mode and samples % 3:
            raise ValueError("in segment mode, the samples must be one more than a multiple of 3")
        filling = -(-self._model.segment_samples // samples)
        self._armed = _Armed(
            filling if self._in_segment_mode else getattr(self.adc, "segments", 1), samples
        )

    def _edge(self, high: bool) -> None:
        """Handle an edge of the trigger. A rising one starts a segment, if the scope is armed."""
        now, armed = self._target.cycles, self._armed
        if not high:
            if not self._model.is_nano:
                self.adc.trig_count = round((now - self._rose) * self._per_cycle)
            return
        self._end_segment()
        self._rose, self._triggers = now, self._triggers + 1
        if armed and len(armed.segments) < armed.wanted:
            armed.overlapped |= now < armed.busy_until
            cycles = self._times(armed).astype(int)
            self._target.probe(now + int(cycles[0]), int(cycles[-1] - cycles[0]) + 1)
            armed.probing, armed.busy_until = True, now + int(cycles[-1])

    def _times(self, armed: _Armed) -> NDArray[np.float64]:
        """Return when each sample is taken, in cycles from the trigger."""
        return (getattr(self.adc, "offset", 0) + np.arange(armed.samples)) / self._per_cycle

    def _end_segment(self) -> None:
        if (armed := self._armed) and armed.probing:
            phases, cycles = np.modf(self._times(armed))
            pulses = self._target.levels()[(cycles - cycles[0]).astype(int)] * np.exp(
                -_DECAY * phases
            )
            key = self._seed, self._first + self._triggers - 1, getattr(self.adc, "offset", 0)
            noise = np.random.default_rng(key).normal(0, self._noise, armed.samples)
            armed.segments.append(pulses + noise)
            armed.probing = False

    def _convert(self, bits: NDArray[np.float64]) -> NDArray[np.int16]:
        """Convert leakage in bits to ADC codes.

        The supply sags as the core draws current, so more leakage gives a lower code.
        """
        model = self._model
        if model.gains and not model.gains[0] <= self.gain.db <= model.gains[1]:
            raise ValueError(f"the gain {self.gain.db} is out of range")
        scale = _NANO_PER_BIT if model.is_nano else _PER_BIT * 10 ** ((self.gain.db - 25) / 20)
        codes: NDArray[np.float64] = np.rint((0.5 - scale * (bits - _RESTING)) * 2**model.bits)
        return codes.clip(0, 2**model.bits - 1).astype(np.int16)

    def _finish(self, most: int) -> bool:
        """End a capture, keep up to `most` of its samples, and return whether it failed."""
        armed, self._armed = self._armed, None
        assert armed
        total = armed.wanted * armed.samples
        whole = len(armed.segments) == armed.wanted and not armed.overlapped
        if whole:
            self._codes = self._convert(np.concatenate(armed.segments))[:most]
        elif not self._model.is_nano:  # a time-out forces a trigger; a Nano keeps its last trace
            self._codes = self._convert(np.zeros(total))
        return not whole

    def capture(self, poll_done: bool = False) -> bool:
        adc, model, armed = self.adc, self._model, self._armed
        assert armed
        total = armed.wanted * armed.samples
        if getattr(adc, "stream_mode", False):
            most = total if self._clocks[1] <= model.stream_rate else model.samples
        else:
            most = model.segment_samples if armed.wanted > 1 else model.samples
        # A Husky that has had a trigger reports the lack of later ones only in its flags.
        late = model.is_husky and armed.wanted > 1 and bool(armed.segments)
        failed = self._finish(most) or total > most
        if late:
            failed |= not poll_done or adc.segment_cycle_counter_en
        if model.is_husky:
            clipped = self._codes.min() == 0 or self._codes.max() == 2**model.bits - 1
            flags = ["slow FIFO underflow"] if failed else []
            flags += ["ADC clipped"] if clipped else []
            adc.errors = (adc.errors or "") + "".join(f"{flag}, " for flag in flags) or 0
        return failed and not late

    def capture_segmented(self) -> bool:
        if not self._in_segment_mode:
            raise OSError("the ADC is not in segment mode")
        return self._finish(self._model.segment_samples - UNREAD)

    def get_last_trace(self, as_int: bool = False) -> NDArray[Any]:
        return self._codes if as_int else self._codes / 2**self._model.bits - 0.5

    def get_last_trace_segmented(self) -> NDArray[np.float64]:
        length, trace = self.adc.samples - 1, self.get_last_trace()
        return trace[: len(trace) // length * length].reshape(-1, length)


class Programmer:
    """Flashes a virtual board for chipwhisperer.program_target. Boot loaders are not modelled."""

    scope: VirtualScope

    def open(self) -> None:
        self.scope._target.hold_in_reset()

    find = erase = open

    def program(self, filename: str, memtype: str = "flash", verify: bool = True) -> None:
        self.scope._target.flash(_read_hex(Path(filename), self.scope._target.board))

    def close(self) -> None:
        self.scope._reset(False)


def _read_hex(path: Path, board: Board) -> bytes:
    from intelhex import IntelHex

    image = IntelHex(str(path))
    if (
        not board.memory.flash_start
        <= image.minaddr()
        <= image.maxaddr()
        < board.memory.flash_start + board.memory.flash
    ):
        raise OSError(f"{path.name} does not lie in the flash of {board.name}")
    return bytes(image.tobinstr(start=board.memory.flash_start))


class VirtualBench:
    """Pairs a virtual board with a virtual scope. If `flashed` is given, it is the firmware."""

    def __init__(
        self, board: Board, model: Model, seed: int, noise: float, flashed: Path | None
    ) -> None:
        self.target = Target(board)
        self._scope_arguments = model, self.target, seed, noise
        if flashed:
            self.target.flash(_read_hex(flashed, board))

    def open(self) -> VirtualScope:
        return VirtualScope(*self._scope_arguments)

    def programmer(self) -> type:
        return Programmer

    def close(self) -> None:
        self.target.close()
