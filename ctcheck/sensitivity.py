"""States what a check that found nothing would have caught 19 times in 20."""

from dataclasses import dataclass

from leakbench.analysis.sequence import POWER, detectable_effect, detectable_share
from leakbench.metrics import Metrics
from leakbench.results import Outcome


@dataclass(frozen=True)
class Sensitivity:
    """The smallest leak that would have been caught, in words and as a metric."""

    leak: str
    metrics: Metrics

    @classmethod
    def of_share(cls, trials: int, leak: str) -> "Sensitivity":
        """Return that of a check that sees a leak in any one trial. `leak` has {} for the share."""
        size = detectable_share(trials)
        return cls(leak.format(share(size)), {"detectable_share": size})

    @classmethod
    def of_t_test(cls, metrics: Metrics, of: str) -> "Sensitivity":
        """Return that of a t-test on the mean `of` something."""
        counts = metrics["class_0"], metrics["class_1"]
        # Of unbalanced classes, as many of each may be the better test.
        tests = (
            (metrics["threshold"], counts),
            (metrics.get("balanced_threshold"), [min(counts)] * 2),
        )
        size = min(detectable_effect(limit, sizes) for limit, sizes in tests if limit)
        return cls(gap(size, of), {"detectable_effect": size})

    def stated_in(self, outcome: Outcome) -> Outcome:
        stated = outcome.model_copy(update={"detectable": would_catch(self.leak)})
        return stated.with_metrics(self.metrics)


def would_catch(leak: str) -> str:
    return f"It would catch, with {POWER:.0%} power, {leak}."


def gap(effect: float, of: str = "a sample") -> str:
    return f"a gap of {effect:.2g} standard deviations in the mean of {of}"


def share(part: float) -> str:
    return f"{100 * part:.2g}%"
