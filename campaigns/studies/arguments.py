"""Chooses the public inputs of an attack, and reads the arguments of calls."""

import numpy as np

from leakbench.campaigns.studies.calls import Array
from leakbench.targets.inputs import RETURN, Frames
from leakbench.targets.manifests.arguments import Argument
from leakbench.targets.manifests.manifest import Manifest


def with_fresh_public_buffers(manifest: Manifest) -> Manifest:
    """Return the manifest, with fresh contents in each call for public buffers without a value."""
    args = [
        a.model_copy(update={"vary": "always"}) if _is_unconstrained(a) else a
        for a in manifest.args
    ]
    return manifest.model_copy(update={"args": args})


def _is_unconstrained(argument: Argument) -> bool:
    """Return whether an argument is a public buffer whose contents the manifest leaves open."""
    return (
        argument.role == "public"
        and bool(argument.count)
        and not (argument.held_values or argument.vary or argument.ctype)
    )


def unshared(argument: Argument | None, frames: Frames) -> Array:
    """Return an argument's values with their shares recombined; for None, the return values."""
    if argument is None:
        return frames[RETURN][:, None]
    shares: Array = frames[argument.name]
    if argument.shares == 1:
        return shares
    shares = shares[:, argument.share_positions()]
    if not argument.modulus:
        return np.asarray(np.bitwise_xor.reduce(shares, axis=1))
    if argument.modulus == 1 << 8 * shares.itemsize:
        unsigned = np.dtype(f"u{shares.itemsize}")
        return np.asarray(shares.astype(unsigned).sum(axis=1, dtype=unsigned))
    total, modulus = np.zeros(shares[:, 0].shape, np.uint64), np.uint64(argument.modulus)
    for share in np.moveaxis(shares, 1, 0):
        total = (total + share.astype(np.uint64)) % modulus
    return total.astype(shares.dtype)
