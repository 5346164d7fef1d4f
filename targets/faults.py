"""Explains the failures that the host and the emulator share."""

from collections.abc import Callable

from leakbench.targets.inputs import Frames, Inputs
from leakbench.targets.manifests.manifest import RANDOMBYTES, SEED


def outside_buffer(inputs: Inputs, slot: int, offset: int, verb: str) -> str:
    """Describe an access outside a buffer, at `offset` bytes from its start.

    `slot` is the buffer's index in the frame: 0 is the return value, and the arguments follow.
    """
    name = (inputs.dtype.names or ())[slot]
    size = inputs.dtype[name].itemsize
    return (
        f"{verb} outside its buffer `{name}`, at byte {offset:,} of {size:,}; if the code is "
        "right, the manifest's `count`, `type` or `range` is not"
    )


def without_prepares_randombytes(
    unread: list[str], inputs: Inputs, call: Callable[[Frames], Frames]
) -> list[str]:
    """Return the `unread` secrets, without randombytes() if `prepare` is what calls it.

    While `prepare` runs, the generator's state is the seed, so a changed seed shows such a call.
    """
    manifest = inputs.manifest
    if RANDOMBYTES not in unread or not manifest.prepare or len(manifest.secrets) == 1:
        return unread
    before = inputs.sample(2)
    drew = call(before)[SEED].tobytes() != before[SEED].tobytes()
    return [name for name in unread if name != RANDOMBYTES] if drew else unread
