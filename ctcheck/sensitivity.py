"""States the smallest leak that a check which found none would have caught, with 95% power."""

from dataclasses import dataclass

from leakbench.analysis.sequence import POWER, detectable_effect, detectable_share
from leakbench.metrics import Metrics
from leakbench.results import Outcome


@dataclass(frozen=True)
class Sensitivity:
    """Holds the smallest leak that a check would have caught, in words and as a metric."""

    leak: str
    metrics: Metrics

    @classmethod
    def of_share(cls, trials: int, leak: str) -> "Sensitivity":
        """Return the sensitivity of a check that sees a leak if any one of its trials shows it.

        `leak` describes the leak, with {} for the share of the trials that must show it.
        """
        size = detectable_share(trials)
        return cls(leak.format(share(size)), {"detectable_share": size})

    @classmethod
    def of_t_test(cls, metrics: Metrics, of: str) -> "Sensitivity":
        """Return the sensitivity of a t-test on the mean of the quantity that `of` names."""
        counts = metrics["class_0"], metrics["class_1"]
        # If the classes differ in size, the test on equally many of each may be the more sensitive.
        tests = (
            (metrics["threshold"], counts),
            (metrics.get("balanced_threshold"), [min(counts)] * 2),
        )
        size = min(detectable_effect(limit, sizes) for limit, sizes in tests if limit)
        return cls(gap(size, of), {"detectable_effect": size})

    def stated_in(self, outcome: Outcome) -> Outcome:
        """Return the outcome with this sensitivity added, as `detectable` and in its metrics."""
        stated = outcome.model_copy(update={"detectable": would_catch(self.leak)})
        return stated.with_metrics(self.metrics)


def would_catch(leak: str) -> str:
    return f"It would catch, with {POWER:.0%} power, {leak}."


def gap(effect: float, of: str = "a sample") -> str:
    """Return the words for a difference of means of `effect` standard deviations."""
    return f"a gap of {effect:.2g} standard deviations in the mean of {of}"


def share(part: float) -> str:
    """Return a fraction as a percentage with two significant digits."""
    return f"{100 * part:.2g}%"
