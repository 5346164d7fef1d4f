"""Lets leakbench take its samples with a SCPI oscilloscope, through PyVISA.

The commands are those of Keysight's InfiniiVision series. This has run only against a simulated
instrument. docs/oscilloscopes.md has the protocol and the options.
"""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import pyvisa
from numpy.typing import NDArray
from pyvisa.resources import MessageBasedResource

_RUNNING = 1 << 3  # in the operation status register
_HOLE, _CLIPPED_LOW, _CLIPPED_HIGH = 0, 1, 255  # the codes that are no measurement
_ARMING_SECONDS, _POLL_SECONDS = 2.0, 0.002


@contextmanager
def _as_os_error() -> Iterator[None]:
    """Report a failed connection as leakbench expects, so that it reconnects and tries again."""
    try:
        yield
    except pyvisa.VisaIOError as error:
        raise OSError(str(error)) from None


class ScpiOscilloscope:
    bits = 12  # the instrument has 8, and a mean of its samples is finer

    def __init__(
        self,
        sample_rate: float,
        resource: str,
        volts: float,
        channel: int = 1,
        trigger_channel: int = 2,
        trigger_level: float = 1.5,
        most_samples: int = 50_000,
    ) -> None:
        self.sample_rate, self.most_samples, self._window = sample_rate, most_samples, range(0)
        with _as_os_error():
            opened = pyvisa.ResourceManager().open_resource(resource)
            self._instrument = instrument = cast(MessageBasedResource, opened)
            instrument.read_termination = instrument.write_termination = "\n"
            try:
                # The last field is the firmware's version, which may change during a campaign.
                self.identity = " ".join(instrument.query("*IDN?").split(",")[:3])
                self._set(
                    "*RST",
                    "*CLS",
                    f":CHANnel{channel:d}:DISPlay ON",
                    f":CHANnel{channel:d}:COUPling AC",
                    f":CHANnel{channel:d}:RANGe {volts:g}",
                    f":CHANnel{trigger_channel:d}:DISPlay ON",
                    ":TRIGger:SWEep NORMal",  # or it would trigger by itself
                    f":TRIGger:EDGE:SOURce CHANnel{trigger_channel:d}",
                    ":TRIGger:EDGE:SLOPe POSitive",
                    f":TRIGger:EDGE:LEVel {trigger_level:g}",
                    ":TIMebase:REFerence CENTer",
                    f":WAVeform:SOURce CHANnel{channel:d}",
                    ":WAVeform:FORMat BYTE",
                    ":WAVeform:UNSigned ON",
                    ":WAVeform:POINts:MODE RAW",
                )
            except BaseException:
                instrument.close()
                raise

    def _set(self, *commands: str) -> None:
        """Send commands, and raise ValueError for the first that the instrument refuses."""
        for command in commands:
            error = self._instrument.query(f"{command};:SYSTem:ERRor?")
            if int(error.partition(",")[0]):
                raise ValueError(f"the instrument answers {command} with {error}")

    def _await(self, query: str, mask: int, wanted: int, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while int(self._instrument.query(query)) & mask != wanted:
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def arm(self, offset: int, samples: int) -> None:
        with _as_os_error():
            if (window := range(offset, offset + samples)) != self._window:
                # The screen is a little wider than the window, since the instrument rounds it.
                self._set(
                    f":TIMebase:RANGe {(1.1 * samples + 8) / self.sample_rate:e}",
                    f":TIMebase:POSition {(offset + samples / 2) / self.sample_rate:e}",
                )
                self._window = window
            self._instrument.query(":STOP;:AER?")  # reading that register clears it
            self._instrument.write(":SINGle")
            if not self._await(":AER?", 1, 1, _ARMING_SECONDS):
                raise OSError("the oscilloscope does not arm")

    def read(self, seconds: float) -> NDArray[np.int_] | None:
        with _as_os_error():
            if not self._await(":OPERegister:CONDition?", _RUNNING, 0, seconds):
                return None
            preamble = self._instrument.query_ascii_values(":WAVeform:POINts MAXimum;PREamble?")
            data = self._instrument.query_binary_values(
                ":WAVeform:DATA?", "B", container=np.ndarray
            )
        codes = np.asarray(data, np.uint8)
        # The instrument chooses its own rate, so its samples within each period are averaged.
        step, origin, reference = preamble[4:7]
        if step > 1.001 / self.sample_rate:
            raise ValueError(
                f"it takes {1 / step:,.0f} samples a second: lower `most_samples` in its options, "
                "or `samples_per_cycle`"
            )
        times = np.arange(self._window.start, self._window.stop + 1) / self.sample_rate
        edges = np.rint((times - origin) / step + reference).astype(int)
        if not 0 <= edges[0] < edges[-1] < len(codes):
            return None
        used, starts = codes[edges[0] : edges[-1] + 1].astype(int), edges - edges[0]
        lowest, highest, sums = (
            f.reduceat(used, starts)[:-1] for f in (np.minimum, np.maximum, np.add)
        )
        if lowest.min() == _HOLE:
            return None
        means = np.rint(16 * sums / np.diff(starts).clip(1)).astype(int)
        # leakbench knows a clipped sample by its being at an end of the range.
        return np.select([lowest == _CLIPPED_LOW, highest == _CLIPPED_HIGH], [0, 4095], means)

    def close(self) -> None:
        with _as_os_error():
            self._instrument.close()


def connect(options: Mapping[str, Any], sample_rate: float) -> ScpiOscilloscope:
    return ScpiOscilloscope(sample_rate, **options)
