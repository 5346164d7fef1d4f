"""Explains the failures that the host and the emulator share."""

from collections.abc import Callable

from leakbench.errors import KernelError
from leakbench.results import Location
from leakbench.targets.inputs import Frames, Inputs
from leakbench.targets.manifests.manifest import SEED


def failure_of(
    function: str | None, what: str, stack: list[Location], printed: str = ""
) -> KernelError:
    """Return the error for a call that did `what`, or that panicked, if its stack shows that."""
    own = [place for place in stack if place.file]
    if any(str(place.function).startswith("core::panicking::") for place in stack):
        what, stack = "panicked", own or stack
    elif own and stack.index(own[0]) > 2:  # a library's frames would hide the user's
        stack = [stack[0], *own]
    return KernelError(f"{function} {what}{printed}", stack)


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
    """Return the `unread` secrets, without randombytes() and the like if `prepare` calls them.

    While `prepare` runs, the generator's state is the seed, so a changed seed shows such a call.
    """
    manifest = inputs.manifest
    supplied = {rng.function for rng in manifest.rngs}.intersection(unread)
    if not (supplied and manifest.prepare) or len(manifest.secrets) == len(supplied):
        return unread
    before = inputs.sample(2)
    drew = call(before)[SEED].tobytes() != before[SEED].tobytes()
    return [name for name in unread if name not in supplied] if drew else unread
