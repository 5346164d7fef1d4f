"""Combines, qualifies and words verdicts by the rules that all checks share."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from leakbench.errors import KernelError
from leakbench.results import Outcome, Slot, Verdict

AnyOutcome = TypeVar("AnyOutcome", bound=Outcome)


def worst(outcomes: Iterable[AnyOutcome]) -> AnyOutcome:
    """Return the most alarming outcome: by verdict, then by the largest t."""
    rank = ["no-leak-found", "skipped", "inconclusive", "error", "leak"]
    return max(outcomes, key=lambda o: (rank.index(o.verdict), o.metrics.get("max_t") or 0))


def in_doubt(outcome: Outcome, reason: str) -> Outcome:
    """Return `outcome` qualified by `reason`, which describes a gap in the check.

    A no-leak-found becomes inconclusive. A leak stays a leak, and is marked incomplete.
    """
    if outcome.verdict == "no-leak-found":
        return outcome.model_copy(
            update={
                "verdict": "inconclusive",
                "reason": reason,
                "summary": None,
                "detectable": None,
                "proof": None,
            }
        )
    if outcome.verdict != "leak":
        return outcome
    reasons = filter(None, [outcome.incomplete, reason])
    return outcome.model_copy(update={"incomplete": " ".join(reasons)})


def unless_unread(outcome: Outcome, unread: list[str], reader: str = "The function") -> Outcome:
    """Return `outcome`, qualified by `in_doubt` if there are secrets that were never read."""
    if not unread:
        return outcome
    names = ", ".join(f"`{name}`" for name in unread)
    reason = (
        f"{reader} never read the secret {names}, so nothing was tested. Check the order and "
        "roles of the arguments, and the public values, which may make it return early."
    )
    return in_doubt(outcome, reason)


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


def undecided(slots: Iterable[Slot], verdict: Verdict, reason: str) -> list[Outcome]:
    """Return an outcome for each slot of a check that could not run."""
    return [Outcome(**slot._asdict(), verdict=verdict, reason=reason) for slot in slots]
