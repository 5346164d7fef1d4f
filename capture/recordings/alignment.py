"""Aligns the traces of a recording as they are read."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from leakbench.analysis.alignment import align
from leakbench.analysis.outliers import first_typical
from leakbench.capture.recordings.recording import Recording
from leakbench.capture.recordings.table import Array, Table
from leakbench.errors import InputError


def aligned(recording: Recording, window: range, most: int | None) -> Recording:
    """Return the recording with each trace shifted to match a reference trace within `window`.

    A trace moves by up to `most` samples, which defaults to the window's length.
    """
    if recording.lengths is not None and np.ptp(recording.lengths.whole()):
        raise InputError(
            f"{recording.path} has traces of unequal length, which --align cannot shift"
        )
    samples, first = recording.samples, _reference_trace(recording, window)
    size = min(first + 1, samples.block_rows)
    reference = next(islice(recording.blocks(size=size), first // size, None))[first % size]
    most = len(window) if most is None else most

    def pieces(size: int) -> Iterator[Array]:
        for block in recording.blocks(size=size):
            yield align(block, (window.start, window.stop), most, reference)[0]

    number = first if recording.numbers is None else recording.numbers[first]
    which = f"trace {number}, the first typical one" if first else "the first trace"
    note = f"Aligned on samples {window.start}:{window.stop} of {which}, by up to {most:,}."
    table = Table(samples.rows, samples.width, reference.dtype, pieces)
    return replace(recording, samples=table, notes=[*recording.notes, note], aligned_with=first)


def _reference_trace(recording: Recording, window: range) -> int:
    """Return the number of the reference trace: the first that is not an outlier.

    An outlier as the reference would leave all other traces misaligned.
    """
    if not window or window.stop > recording.samples.width:
        return 0  # aligning refuses this window, and says why
    return first_typical(partial(recording.blocks, window), recording.samples.rows)
