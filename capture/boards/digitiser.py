"""Defines what the driver needs of the instrument that takes the samples."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from leakbench.capture.boards.models import Model, Shot

Codes = NDArray[np.uint16]  # raw ADC samples


class Digitiser(Protocol):
    """Describes a ChipWhisperer scope or another oscilloscope, once it has been set up."""

    model: Model
    serial_number: str
    clock: float  # the board's, in Hz
    samples_per_cycle: float
    limits: list[str]  # what a result must say of this instrument, a sentence each
    # Whether the trigger rose again after the last capture had begun. Only a Husky can tell.
    retriggered: bool

    def set_gain(self, gain: float | None) -> None: ...

    def arm(self, shot: Shot, seconds: float) -> None:
        """Get ready for a capture, whose triggers come within `seconds`."""

    def collect(self) -> Codes | None:
        """Return a row of codes for each call that is kept, or None if the capture failed."""

    @property
    def trigger_samples(self) -> int | None:
        """Return for how many samples the trigger was last high, if the instrument counts that."""
