"""Follows the largest |t| of a test as its traces come in, and says whether it may stop."""

import math
from collections.abc import Sequence

from leakbench.analysis.sequence import Look, early_alpha, look, traces_to_detection
from leakbench.campaigns.tvla.accumulator import Accumulator
from leakbench.capture.batch import HALVES
from leakbench.capture.source import TraceSource
from leakbench.figures import Chart, Curve
from leakbench.metrics import T_CAP
from leakbench.results import Outcome, Slot


class Convergence:
    """Takes an interim look at each checkpoint. The looks spend α only if it may stop early."""

    def __init__(
        self, source: TraceSource, orders: Sequence[int], alpha: float, may_stop: bool
    ) -> None:
        self._looks, self._orders = source.looks, orders
        self._alpha, self._may_stop = alpha, may_stop
        self._early = early_alpha(alpha, source.planned) if may_stop else alpha
        self.stopped = False

    def look(self, accumulator: Accumulator) -> bool:
        """Record a look, in place of any at as many traces, and return whether to stop."""
        latest = []
        for channel, tests in accumulator.tests.items():
            watched = ["balanced"] if "balanced" in tests else HALVES
            found = look([tests[group] for group in watched], self._early)
            for order in self._orders:
                looks, new = self._looks.setdefault(Slot(channel, order), []), found[order - 1]
                looks[:] = [*(each for each in looks if each.traces < new.traces), new]
                latest.append(new)
        return self._may_stop and all(each.leaks for each in latest)

    @property
    def alpha(self) -> float:
        """The level of the verdict."""
        if self.stopped:
            return self._early
        return self._alpha / 2 if self._may_stop else self._alpha

    def drawn_on(self, outcome: Outcome) -> Outcome:
        """Add the looks before the verdict, and its own, to an outcome."""
        metrics = outcome.metrics
        traces, threshold = metrics["traces"], metrics["threshold"]
        if threshold is None:
            return outcome
        earlier = self._looks.get(outcome.slot, [])
        looks = [each for each in earlier if each.traces < traces and math.isfinite(each.threshold)]
        looks.append(Look(traces, metrics["max_t"], threshold))
        x = [float(each.traces) for each in looks]
        sizes = [round(min(each.t, T_CAP), 2) for each in looks]
        limits = [round(min(each.threshold, T_CAP), 2) for each in looks]
        chart = Chart(
            title="Largest |t| against the number of traces",
            x_label="traces",
            y_label="largest |t|",
            log_x=True,
            log_y=max(sizes) > 20 * threshold and min(sizes) > 0,
            curves=[
                Curve(name="largest |t|", x=x, y=sizes),
                Curve(name="threshold", x=x, y=limits, limit=True),
            ],
        )
        changes: dict[str, object] = {
            "charts": [chart] if len(looks) > 1 and max(sizes) > 0 else []
        }
        if self.stopped and outcome.summary:
            changes["summary"] = f"{outcome.summary} It stopped early."
        more = {"traces_to_detection": traces_to_detection(looks), "stopped_early": self.stopped}
        return outcome.model_copy(update=changes).with_metrics(more)
