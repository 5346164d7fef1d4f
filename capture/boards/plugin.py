"""Loads an oscilloscope plug-in, and checks all that it returns."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import EntryPoint, entry_points

import numpy as np

from leakbench.capture.boards.bench import BoardError, NoScopeError
from leakbench.capture.boards.digitiser import Codes
from leakbench.capture.boards.models import Model, Shot
from leakbench.capture.oscilloscope import ENTRY_POINTS, OpenOscilloscope
from leakbench.errors import InputError
from leakbench.targets.platforms.scope_settings import MAX_BOARD_SAMPLES, BoardSettings
from leakbench.tomlfile import suggest

_FEWEST_SAMPLES = 16


def find_oscilloscope(name: str) -> EntryPoint:
    installed = entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        advice = (
            suggest(name, sorted(installed.names))
            if installed.names
            else f"install a package with an entry point in the group {ENTRY_POINTS}"
        )
        raise InputError(f"`oscilloscope`: no plug-in {name} is installed: {advice}")
    return installed[name]


def model_of(name: str, bits: int, samples: int) -> Model:
    """Return what an oscilloscope can do. It has no gain, stream or segments to set."""
    return Model(name, "oscilloscope", bits, 0, min(samples, MAX_BOARD_SAMPLES))


class PluginScope:
    """Takes the samples with an oscilloscope, whose clock does not follow the board's."""

    trigger_samples, retriggered = None, False

    def __init__(self, settings: BoardSettings, clock: float) -> None:
        self._name, self.clock, self.limits = str(settings.oscilloscope), clock, list[str]()
        self._last = b""
        entry_point, wanted = find_oscilloscope(self._name), settings.samples_per_cycle or 4
        with self._reported("loading"):
            connect: OpenOscilloscope = entry_point.load()
        with self._reported("opening"):
            try:
                self._device = connect(dict(settings.oscilloscope_options), clock * wanted)
            except OSError as error:
                said = str(error).replace("`", "")  # a redacted report leaves out what is quoted
                raise NoScopeError(
                    f"The oscilloscope {self._name} cannot be opened: `{said}`"
                ) from None
        try:
            self._describe()
        except BaseException:
            self.close()
            raise

    def _describe(self) -> None:
        with self._reported("describing itself"):
            device = self._device
            bits, rate, most = int(device.bits), float(device.sample_rate), int(device.most_samples)
            self.serial_number = " ".join(str(device.identity).split())[:200]
        if not (2 <= bits <= 16 and self.clock <= rate < math.inf and most >= _FEWEST_SAMPLES):
            raise BoardError(
                f"The oscilloscope {self._name} has {bits} bits, {rate:,.0f} samples a second and "
                f"{most:,} samples in a capture. It needs 2 to 16 bits, a sample in each of the "
                f"board's {self.clock:,.0f} cycles, and {_FEWEST_SAMPLES} samples."
            )
        self.model, self.samples_per_cycle = model_of(self._name, bits, most), rate / self.clock

    @contextmanager
    def _reported(self, doing: str) -> Iterator[None]:
        """Name the plug-in in its errors. An OSError stays, since the driver then reconnects."""
        try:
            yield
        except (OSError, NoScopeError):
            raise
        except Exception as error:
            raise BoardError(
                f"The oscilloscope {self._name} failed in {doing} "
                f"({type(error).__name__}: {error})."
            ) from None

    def set_gain(self, gain: float | None) -> None:
        """Do nothing, since its range is among its options."""

    def arm(self, shot: Shot, seconds: float) -> None:
        self._samples, self._seconds = shot.samples, seconds
        with self._reported("arming"):
            self._device.arm(shot.offset, shot.samples)

    def collect(self) -> Codes | None:
        """Return the capture, unless it failed or repeats the last, as after a missed trigger."""
        with self._reported("reading"):
            if (read := self._device.read(self._seconds)) is None:
                return None
            codes = np.asarray(read)
        top = 2**self.model.bits - 1
        if codes.dtype.kind not in "iu" or codes.shape != (self._samples,):
            problem = f"{codes.dtype} in the shape {codes.shape}"
        elif not 0 <= codes.min() <= codes.max() <= top:
            problem = f"codes from {codes.min()} to {codes.max()}"
        else:
            row: Codes = codes.astype(np.uint16)
            before, self._last = self._last, row.tobytes()
            # A few samples, or a flat trace, can be the same by chance.
            is_stale = before == self._last and len(row) > 4 * _FEWEST_SAMPLES and np.ptp(row) > 2
            return None if is_stale else row[None]
        raise BoardError(
            f"The oscilloscope {self._name} returned {problem}, and should return "
            f"{self._samples:,} whole numbers from 0 to {top}."
        )

    def close(self) -> None:
        with self._reported("closing"):
            self._device.close()
