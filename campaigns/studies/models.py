"""Provides the leakage models of `cpa`: two built-in ones, or a function in a user's file."""

import runpy
from functools import cache
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leakbench.analysis.correlation import Known, Model, weight
from leakbench.analysis.moments import Counts
from leakbench.errors import InputError

_RLWE_Q = 7681


@cache
def _sbox() -> NDArray[np.uint8]:
    """Return the AES S-box: the inverse in GF(2⁸), then an affine map (FIPS 197, 5.1.1)."""
    powers = [1]
    for _ in range(254):  # of the generator x + 1
        powers.append(powers[-1] ^ powers[-1] << 1 ^ 0x11B * (powers[-1] >> 7))
    inverse = np.zeros(256, np.int64)
    inverse[powers] = [powers[-k] for k in range(255)]
    spread = inverse ^ inverse << 1 ^ inverse << 2 ^ inverse << 3 ^ inverse << 4
    return np.asarray((spread ^ spread >> 8 ^ 0x63) & 0xFF, np.uint8)


def aes_sbox(inputs: Known, part: int, guess: Counts) -> ArrayLike:
    """Return the Hamming weight of the first round's S-box output, for a guess of a key byte."""
    return weight(_sbox()[inputs["input"][:, part] ^ guess])


def rlwe_product(inputs: Known, part: int, guess: Counts) -> ArrayLike:
    """Return the Hamming weight of (r2 c1 + c2) mod q, for a guess of a coefficient of r2."""
    c1, c2, r2 = (
        v.astype(np.uint32) for v in (inputs["c1"][:, part], inputs["c2"][:, part], guess % _RLWE_Q)
    )
    total = r2 * c1 + c2
    return weight((total - total // _RLWE_Q * _RLWE_Q).astype(np.uint16))


BUILT_IN: dict[str, Model] = {"aes-sbox": aes_sbox, "rlwe-product": rlwe_product}


def file_of(model: str | None, directory: Path = Path()) -> tuple[Path, str] | None:
    """Return the file and the function that `model` names, or None for a built-in model."""
    if model in BUILT_IN:
        return None
    name, _, function = (model or "").rpartition(":")
    if not name.endswith(".py") or not function.isidentifier():
        raise InputError(f"cpa needs a `model`: FILE.py:FUNCTION, or one of {', '.join(BUILT_IN)}")
    if not (directory / name).is_file():
        raise InputError(f"`model`: {directory / name} does not exist")
    return (directory / name).resolve(), function


def load_model(model: str | None) -> Model:
    """Return the model of this name. A user's file is executed to find its function."""
    if not (named := file_of(model)):
        return BUILT_IN[str(model)]
    file, function = named
    try:
        found = runpy.run_path(str(file)).get(function)
    except (Exception, SystemExit) as error:
        raise InputError(f"the model's file {file.name} fails: {error!r}") from error
    if not callable(found):
        raise InputError(f"{file.name} has no function `{function}`")
    return cast(Model, found)
