"""Decides the type of the samples in an ot-sca database, which records only their bytes.

ot-sca's analyses take every wave for uint16, but its captures store whatever the scope returned. A
wrong type can hide a leak, so uint16 is taken only where the evidence agrees with it.
"""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakbench.errors import InputError

USUAL = np.dtype("<u2")

_CHOICES = {1: "uint8 or int8", 2: "uint16 or int16", 4: "int32 or float32", 8: "int64 or float64"}


def named_type(name: str) -> np.dtype[Any]:
    """Return the type that --dtype names."""
    try:
        dtype = np.dtype(name)
        if dtype.kind in "iuf" and dtype.itemsize in _CHOICES:
            return dtype
    except (TypeError, ValueError, SyntaxError):
        pass
    raise InputError(f"--dtype {name}: give a type of NumPy, such as uint16, int8 or float32")


def sample_size(wave_bytes: int, samples: object) -> int | None:
    """Return the bytes of a sample, if the metadata's count of `samples` fits the waves."""
    return next((size for size in _CHOICES if samples == wave_bytes / size), None)


def refuse_unusual(path: Path, size: int | None, waves: NDArray[np.uint8], even: bool) -> None:
    """Raise InputError unless the samples appear to be uint16.

    `size` is from the metadata, `waves` has the bytes of some traces, and `even` says that every
    wave has an even number of bytes.
    """
    if size not in (None, USUAL.itemsize):
        problem, choices = f"its metadata gives each {size * 8} bits", _CHOICES[size]
    elif not even or (size is None and not _are_words(waves)):
        problem, choices = (
            "they do not look like uint16",
            "uint8, uint16, int32, float32 or float64",
        )
    elif _cross_zero(waves):
        problem, choices = "they look signed", "int16, float16 or uint16"
    else:
        return
    raise InputError(
        f"{path} does not record the type of its samples, and {problem}: give it with --dtype, "
        f"such as {choices}"
    )


def _are_words(waves: NDArray[np.uint8]) -> bool:
    """Return whether the bytes pair up as samples of 16 bits.

    Noise moves the high byte of such a sample far less than the low one. It moves both alike in
    two samples of 8 bits, and in the low half of a float. Wider integers leave halves of zeros.
    """
    low, high = (waves[:, at::2].std(axis=0, dtype=np.float32).sum() for at in (0, 1))
    halves = waves.view(USUAL)
    is_padded = halves[:, 1:].size and not halves[:, 1::2].any() and halves.any()
    return bool(4 * high <= low and not is_padded)


def _cross_zero(waves: NDArray[np.uint8]) -> bool:
    """Return whether a sample takes values on both sides of 0, and so would wrap as uint16."""
    unsigned, signed = (np.ptp(waves.view(t).astype(np.int32), axis=0) for t in (USUAL, "<i2"))
    return bool((2 * signed < unsigned).any())
