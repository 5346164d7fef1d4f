"""Chooses the further calls that ctgrind and taint follow, beyond those with the held inputs.

Following secrets is slow, so calls are first made without it, to see which reach new code. Those
are followed, and so are the extremes and the usual values of the public arguments, since code can
also choose between a secret and a public value with no branch. docs/method.md has the budgets.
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
    """Calls that follow one another. The first starts from fresh static data."""

    frames: Frames
    optional: bool = False  # a budget may leave it out
    crashes: bool = False  # its last call is known not to return


@dataclass(frozen=True)
class Trial:
    """What a series did. It ends at a call that does not return, or where the budget does."""

    made: int
    new_code: int  # the calls up to the last one that reached code which none had before
    failures: list[KernelError]
    crashed: bool


class Explorer(Protocol):
    """Makes calls at full speed. It has already seen the calls with the held inputs."""

    @property
    def changed_static_data(self) -> bool:
        """Whether some call so far has left something for the next."""

    def may_steer(self, arguments: list[str]) -> bool:
        """Return False only if it is certain that other values of these reach no other code."""

    def renew_budget(self) -> None:
        """Begin a search for new code, which has a larger budget than the first values had."""

    def try_out(self, series: Sequence[Series]) -> list[Trial]: ...


@dataclass
class Exploration:
    """The series to follow, and an account of all that were tried."""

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
    numbers = values.of_numbers()
    usual = [*values.drawn(_FOLLOWED_DRAWS), *numbers[:SMALL_VALUES]]
    search.make([[each] for each in values.essential()], follow=True, optional=False)
    tried = search.found.calls
    search.make([[each] for each in usual], follow=True)
    rest = [*usual[search.found.calls - tried :], *numbers[SMALL_VALUES:], *values.of_buffers()]
    worked = list(search.worked)
    if explorer.may_steer([argument.name for argument in values.arguments]):
        search.renew_budget()
        search.make([[each] for each in rest])
        while search.make([[each] for each in values.drawn(_ROUND)]):
            pass
        search.found.out_of_budget = search.used_up
    if explorer.changed_static_data:
        search.renew_budget()
        search.make([[{}] * _SHORT_SERIES], follow=True, optional=False)
        search.make([[{}] * _LONG_SERIES])
        # What one value stores, another may use: forwards and back, each comes before each.
        search.make([worked + worked[::-1]] if worked else [], follow=True)
        search.make([[each, each] for each in worked], follow=True)
        search.found.out_of_budget |= search.used_up
    return search.found


class _Search:
    def __init__(self, inputs: Inputs, explorer: Explorer) -> None:
        self._explorer = explorer
        self._most = min(MOST_CALLS, _MOST_BYTES // inputs.dtype.itemsize)
        self.found = Exploration(PublicValues(inputs))
        self.used_up = False
        self._limit = self._most
        self.worked: list[Choice] = []  # each returned as expected, in a call of its own

    def renew_budget(self) -> None:
        self._explorer.renew_budget()
        self.used_up, self._limit = False, self.found.calls + self._most

    def make(
        self, plans: Sequence[list[Choice]], follow: bool = False, optional: bool = True
    ) -> bool:
        """Try a series for each plan. Return whether any reached new code."""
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
                batch, series, self._explorer.try_out(series), strict=True
            ):
                self._note(plan, each, trial, follow)
                reached |= trial.new_code > 0
        return reached

    def _within_budget(self, plans: Iterable[list[Choice]]) -> list[list[Choice]]:
        kept, left = [], 0 if self.used_up else self._limit - self.found.calls
        for plan in plans:
            kept += [plan[:left]] if left > 0 else []
            left -= len(plan)
        self.used_up |= left < 0
        return kept

    def _note(self, plan: list[Choice], series: Series, trial: Trial, follow: bool) -> None:
        found = self.found
        found.calls += trial.made
        found.failures += trial.failures
        self.used_up |= trial.made < len(plan) and not trial.crashed
        if len(plan) == trial.made == 1 and not trial.failures:
            self.worked += plan
        returned = trial.made - trial.crashed
        if trial.new_code:
            needed = trial.new_code if series.optional else max(trial.new_code, returned)
            found.chosen.append(Series(series.frames[:needed].copy(), crashes=needed > returned))
        if follow and returned > trial.new_code and (series.optional or not trial.new_code):
            found.chosen.append(Series(series.frames[:returned].copy(), series.optional))
