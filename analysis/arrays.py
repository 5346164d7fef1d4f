"""Validates the arrays and significance levels that callers pass to the statistics."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leakbench.analysis.moments import Floats
from leakbench.errors import InputError


def as_traces(traces: ArrayLike, width: int | None = None) -> NDArray[Any]:
    """Return `traces` as a finite real array of shape (traces, samples), or raise InputError.

    `width` is the number of samples that earlier traces had, if there were any.
    """
    try:
        rows = np.asarray(traces)
    except ValueError:
        raise InputError("traces must all have the same length") from None
    if rows.ndim != 2 or not rows.shape[1] or rows.dtype.kind not in "biuf":
        raise InputError(
            f"traces must be real numbers of shape (traces, samples), not {rows.dtype} of shape "
            f"{rows.shape}"
        )
    if rows.dtype.kind == "f" and rows.size and not np.isfinite([rows.min(), rows.max()]).all():
        trace, sample = np.argwhere(~np.isfinite(rows))[0]
        raise InputError(f"sample {sample} of trace {trace} is {rows[trace, sample]}")
    if width not in (None, rows.shape[1]):
        raise InputError(f"these traces have {rows.shape[1]} samples, and earlier ones {width}")
    return rows


def as_labels(labels: ArrayLike, traces: int) -> NDArray[np.uint8]:
    classes = np.asarray(labels)
    if classes.shape != (traces,):
        raise InputError(f"there are {traces} traces, and labels of shape {classes.shape}")
    if not np.isin(classes, (0, 1)).all():
        raise InputError(f"labels must be 0 or 1, not {classes[~np.isin(classes, (0, 1))][0]}")
    return classes.astype(np.uint8)


def as_values(values: ArrayLike, traces: int | None = None) -> NDArray[Any]:
    """Return `values` as an array of one finite number per trace, or raise InputError."""
    found = np.asarray(values)
    if found.ndim != 1 or found.dtype.kind not in "biuf" or traces not in (None, len(found)):
        each = "" if traces is None else f" of {traces}"
        raise InputError(
            f"give one number for each{each} traces, not {found.dtype} of shape {found.shape}"
        )
    if not len(found) or not np.isfinite(found).all():
        raise InputError("the values must be finite, and there must be some")
    return found.astype(np.uint8) if found.dtype.kind == "b" else found


def check_alpha(alpha: float) -> None:
    if not 0 < alpha < 1:
        raise InputError(f"alpha is {alpha}; it must lie between 0 and 1")


def check_classes(counts: tuple[int, int]) -> None:
    if min(counts) < 2:
        raise InputError(
            f"a test needs two traces of each class, and has {counts[0]} of class 0 and "
            f"{counts[1]} of class 1"
        )


def ratio(above: ArrayLike, below: ArrayLike) -> Floats:
    """Return `above` / `below`, with 0 for 0 / 0."""
    top, bottom = np.broadcast_arrays(np.asarray(above, np.float64), below)
    with np.errstate(divide="ignore"):
        quotient: Floats = np.divide(top, bottom, out=np.zeros(top.shape), where=top != 0)
    return quotient
