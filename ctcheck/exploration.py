"""Chooses the further calls that ctgrind and taint follow, beyond those with the held inputs.

Following secrets is slow, so calls are first made without it, to see which reach new code. Those
are followed, and so are the extremes and the usual values of the public arguments, since code can
also choose between a secret and a public value with no branch. docs/coverage.md has the budgets.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from leakbench.ctcheck.public_values import SMALL_VALUES, Choice, PublicValues
from leakbench.errors import KernelError
from leakbench.targets.inputs import Frames, Inputs

MOST_CALLS = 4096
_MOST_BYTES = 256 << 20  # of all their frames
_ROUND = 64  # calls
_FOLLOWED_DRAWS = 4
_SHORT_SERIES, _LONG_SERIES = 4, 300


@dataclass(frozen=True)
class Series:
    """Holds consecutive calls that share static data. The first starts from fresh static data."""

    frames: Frames
    optional: bool = False  # a budget may leave it out
    crashes: bool = False  # its last call is known not to return
    repeats: bool = False  # it is one call with the held inputs, and reaches no new code


@dataclass(frozen=True)
class Trial:
    """Holds the outcome of a series, which ends early at a crash or at the end of the budget."""

    made: int  # the number of calls that were begun
    new_code: int  # the number of calls up to and including the last that reached new code
    failures: list[KernelError]
    crashed: bool


class Explorer(Protocol):
    """Makes calls without tracking secrets, to see which reach new code.

    It has already seen the calls with the held inputs.
    """

    @property
    def changed_static_data(self) -> bool:
        """Return whether any call so far has changed static data, which the next call may read."""

    def may_affect_path(self, arguments: list[str]) -> bool:
        """Return False only if other values of these arguments certainly reach no other code."""

    def renew_budget(self) -> None:
        """Reset the budget for a search for new code, which is larger than the initial budget."""

    def run_series(self, series: Sequence[Series]) -> list[Trial]:
        """Run each series, and return its outcome."""


@dataclass
class Exploration:
    """Holds the series that were chosen for tracking, and totals of all calls that were tried."""

    values: PublicValues
    chosen: list[Series] = field(default_factory=list)
    calls: int = 0
    failures: list[KernelError] = field(default_factory=list)
    out_of_budget: bool = False

    @property
    def required(self) -> list[Series]:
        return [series for series in self.chosen if not series.optional]

    @property
    def optional(self) -> list[Series]:
        return [series for series in self.chosen if series.optional]


def explore(inputs: Inputs, explorer: Explorer) -> Exploration:
    """Try further calls for as long as they reach new code, and return those to follow."""
    search = _Search(inputs, explorer)
    values = search.found.values
    numbers = values.for_scalars()
    usual = [*values.drawn(_FOLLOWED_DRAWS), *numbers[:SMALL_VALUES]]
    search.try_plans([[each] for each in values.essential()], follow=True, optional=False)
    tried = search.found.calls
    search.try_plans([[each] for each in usual], follow=True)
    rest = [*usual[search.found.calls - tried :], *numbers[SMALL_VALUES:], *values.for_buffers()]
    succeeded = list(search.succeeded)
    if explorer.may_affect_path([argument.name for argument in values.arguments]):
        search.renew_budget()
        search.try_plans([[each] for each in rest])
        while search.try_plans([[each] for each in values.drawn(_ROUND)]):
            pass
        search.found.out_of_budget = search.used_up
    if explorer.changed_static_data:
        search.renew_budget()
        search.try_plans([[{}] * _SHORT_SERIES], follow=True, optional=False)
        search.try_plans([[{}] * _LONG_SERIES])
        # A call may use what an earlier one stored. Running the values forwards and then backwards
        # puts each before every other.
        search.try_plans([succeeded + succeeded[::-1]] if succeeded else [], follow=True)
        search.try_plans([[each, each] for each in succeeded], follow=True)
        search.found.out_of_budget |= search.used_up
    return search.found


class _Search:
    """Tries series of calls within a budget, and collects in `found` those worth tracking."""

    def __init__(self, inputs: Inputs, explorer: Explorer) -> None:
        self._explorer = explorer
        self._most = min(MOST_CALLS, _MOST_BYTES // inputs.dtype.itemsize)
        self.found = Exploration(PublicValues(inputs))
        self.used_up = False
        self._limit = self._most
        self.succeeded: list[Choice] = []  # values with which a single call returned as expected

    def renew_budget(self) -> None:
        self._explorer.renew_budget()
        self.used_up, self._limit = False, self.found.calls + self._most

    def try_plans(
        self, plans: Sequence[list[Choice]], follow: bool = False, optional: bool = True
    ) -> bool:
        """Try a series for each plan, and return whether any reached new code.

        A plan lists the public values of each call. With `follow`, a series is chosen for tracking
        even if it reaches no new code. The budget limits only `optional` series.
        """
        found, reached = self.found, False
        for first in range(0, len(plans), _ROUND):
            batch = plans[first : first + _ROUND]
            batch = self._within_budget(batch) if optional else batch
            if not batch:
                break
            frames = found.values.frames([choice for plan in batch for choice in plan])
            parts = np.split(frames, np.cumsum([len(plan) for plan in batch])[:-1])
            series = [Series(part, optional) for part in parts]
            for plan, each, trial in zip(
                batch, series, self._explorer.run_series(series), strict=True
            ):
                self._record_trial(plan, each, trial, follow)
                reached |= trial.new_code > 0
        return reached

    def _within_budget(self, plans: Iterable[list[Choice]]) -> list[list[Choice]]:
        """Return the plans, cut to the number of calls that the budget has left."""
        kept, left = [], 0 if self.used_up else self._limit - self.found.calls
        for plan in plans:
            kept += [plan[:left]] if left > 0 else []
            left -= len(plan)
        self.used_up |= left < 0
        return kept

    def _record_trial(self, plan: list[Choice], series: Series, trial: Trial, follow: bool) -> None:
        """Count a trial's calls and failures, and choose which of its calls to track."""
        found = self.found
        found.calls += trial.made
        found.failures += trial.failures
        self.used_up |= trial.made < len(plan) and not trial.crashed
        if len(plan) == trial.made == 1 and not trial.failures:
            self.succeeded += plan
        returned = trial.made - trial.crashed
        if trial.new_code:
            needed = trial.new_code if series.optional else max(trial.new_code, returned)
            found.chosen.append(Series(series.frames[:needed].copy(), crashes=needed > returned))
        if follow and returned > trial.new_code and (series.optional or not trial.new_code):
            found.chosen.append(Series(series.frames[:returned].copy(), series.optional))
