"""What a check that found nothing would have caught 19 times in 20."""

from statistics import NormalDist
from typing import Any

from leakbench.analysis.sequence import POWER, detectable_effect, detectable_share
from leakbench.results import CheckName, Outcome

_STATISTICS = {1: "", 2: "squared ", 3: "cubed "}


def would_catch(leak: str) -> str:
    return f"It would catch, with {POWER:.0%} power, {leak}."


def gap(effect: float, of: str = "a sample") -> str:
    return f"a gap of {effect:.2g} standard deviations in the mean of {of}"


def share(part: float) -> str:
    return f"{100 * part:.2g}%"


def with_sensitivity(outcome: Outcome, check: CheckName, exact: bool) -> Outcome:
    """`exact` is whether any difference between calls is a leak. A study says this for itself."""
    if outcome.verdict != "no-leak-found" or outcome.detectable:
        return outcome
    m: dict[str, Any] = outcome.metrics
    if check in ("ctgrind", "taint"):
        key, size = "share", detectable_share(max(m["held_calls"] - 1, 1))
        leak = (
            f"a leak of any size on a path that {share(size)} of the secret and random values "
            "take while every public input keeps its first value"
        )
    elif check == "dudect" and "crop" in m:
        if m["mean_error"] is None:
            return outcome
        key, size = "effect", (m["threshold"] + NormalDist().inv_cdf(POWER)) * m["mean_error"]
        rounded = float(f"{size:.2g}")
        leak = f"about {rounded:,.10g} {m['unit']} more or less in every call of one class"
    elif check == "dudect" and exact:
        key, size = "share", detectable_share(m["class_1"])
        leak = f"one cycle more or less with {share(size)} of the secrets"
    elif exact and outcome.channel in ("control", "address"):
        key, size = "share", detectable_share(m["class_1"])
        what = "path" if outcome.channel == "control" else "address"
        leak = f"another {what} with {share(size)} of the secrets"
    else:
        # Of unbalanced classes, as many of each may be the better test.
        tests = [(m["threshold"], (m["class_0"], m["class_1"]))]
        tests.append((m.get("balanced_threshold"), (min(tests[0][1]),) * 2))
        key, size = "effect", min(detectable_effect(*test) for test in tests if test[0])
        power = _STATISTICS[outcome.order or 1]
        of = f"a sample's {power}deviation" if power else "a sample that every trace has"
        leak = gap(size, "the cycles" if check == "dudect" else of)
    metrics = outcome.metrics | {f"detectable_{key}": size}
    return outcome.model_copy(update={"detectable": would_catch(leak), "metrics": metrics})
