"""Defines the public protocol of an oscilloscope plug-in. docs/oscilloscopes.md explains it."""

from collections.abc import Callable, Mapping
from typing import Protocol

from numpy.typing import ArrayLike

ENTRY_POINTS = "leakbench.oscilloscopes"


class Oscilloscope(Protocol):
    """Describes an instrument that is set up to sample one channel after a rising trigger.

    A method raises OSError if the connection fails. leakbench then closes it, and opens another.
    """

    @property
    def identity(self) -> str:
        """Return its model and serial number. A run is resumed only with the same text."""

    @property
    def bits(self) -> int:
        """Return its resolution, from 2 to 16. Its codes run from 0 to 2**bits - 1."""

    @property
    def sample_rate(self) -> float:
        """Return the samples that it takes in a second."""

    @property
    def most_samples(self) -> int:
        """Return the most samples of one capture. A longer trace is stitched from several."""

    def arm(self, offset: int, samples: int) -> None:
        """Return once the next trigger will start a capture, of `samples` from `offset` on."""

    def read(self, seconds: float) -> ArrayLike | None:
        """Return that capture's codes, or None if it is not complete within `seconds`."""

    def close(self) -> None: ...


# What an entry point names. It gets the campaign's options, and the sample rate that is wanted.
OpenOscilloscope = Callable[[Mapping[str, str | int | float | bool], float], Oscilloscope]
