"""Words for the failures that the host and the emulator share."""

from collections.abc import Callable, Sequence

from leakbench.errors import KernelError
from leakbench.results import Outcome, worst
from leakbench.targets.inputs import Frames, Inputs
from leakbench.targets.manifest import RANDOMBYTES, SEED


def outside_buffer(inputs: Inputs, slot: int, offset: int, verb: str) -> str:
    """Describe an access at `offset` from slot `slot`: 0 is the return value, then arguments."""
    name = (inputs.dtype.names or ())[slot]
    size = inputs.dtype[name].itemsize
    return (
        f"{verb} outside its buffer `{name}`, at byte {offset:,} of {size:,}; if the code is "
        "right, the manifest's `count`, `type` or `range` is not"
    )


def without_prepares_randombytes(
    unread: list[str], inputs: Inputs, call: Callable[[Frames], Frames]
) -> list[str]:
    """Return the unread secrets, less a randombytes() that the manifest supplies for `prepare`.

    While `prepare` runs, the generator's state is the seed, so a call of it changes the seed.
    """
    manifest = inputs.manifest
    if RANDOMBYTES not in unread or not manifest.prepare or len(manifest.secrets) == 1:
        return unread
    before = inputs.sample(2)
    drew = call(before)[SEED].tobytes() != before[SEED].tobytes()
    return [name for name in unread if name != RANDOMBYTES] if drew else unread


def unless_unread(outcome: Outcome, unread: list[str], reader: str = "The function") -> Outcome:
    """Return `outcome`, made inconclusive if it is clean only as a secret was never read."""
    if not unread:
        return outcome
    names = ", ".join(f"`{name}`" for name in unread)
    reason = (
        f"{reader} never read the secret {names}, so nothing was tested. Check the order and "
        "roles of the arguments, and the public values, which may make it return early."
    )
    return in_doubt(outcome, reason)


def in_doubt(outcome: Outcome, reason: str) -> Outcome:
    """Return `outcome`, which a gap in the check keeps from being clean. A leak stands."""
    if outcome.verdict == "no-leak-found":
        return outcome.model_copy(
            update={
                "verdict": "inconclusive",
                "reason": reason,
                "summary": None,
                "detectable": None,
            }
        )
    if outcome.verdict != "leak":
        return outcome
    reasons = filter(None, [outcome.incomplete, reason])
    return outcome.model_copy(update={"incomplete": " ".join(reasons)})


def cut_short(by_case: Sequence[Sequence[Outcome]], failure: KernelError) -> list[Outcome]:
    """Return the verdicts of a check that `failure` has ended, or raise it if nothing leaked.

    `by_case` has an outcome for each slot of each fixed value that was judged. A leak stands,
    marked incomplete, and any other verdict is an error.
    """
    found = [worst(outcomes) for outcomes in zip(*by_case, strict=True)]
    if not any(outcome.verdict == "leak" for outcome in found):
        raise KernelError(str(failure))
    return [
        in_doubt(each, f"The check is incomplete: {str(failure).rstrip('.')}.")
        if each.verdict == "leak"
        else Outcome(**each.slot._asdict(), verdict="error", reason=str(failure))
        for each in found
    ]
