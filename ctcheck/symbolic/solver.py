"""Asks Bitwuzla for inputs that satisfy a formula, within a budget of processor time."""

import time
from collections.abc import Iterable

import bitwuzla
from bitwuzla import Option, Result

from leakbench.ctcheck.budget import BoundError, Budget
from leakbench.ctcheck.symbolic.operations import Term, Terms
from leakbench.ctcheck.symbolic.variables import Byte, Variables
from leakbench.targets.inputs import Frames

# Bitwuzla expands a product or a quotient of at least so many bits only if an answer depends on it.
_LAZY_BITS = 16


class Solver:
    """Holds formulas over the inputs of one call, or of two that have the same public bytes."""

    def __init__(self, terms: Terms, variables: Variables) -> None:
        options = bitwuzla.Options()
        options.set(Option.PRODUCE_MODELS, True)
        options.set(Option.ABSTRACTION_BV_SIZE, _LAZY_BITS)
        self._solver, self._variables = bitwuzla.Bitwuzla(terms.manager, options), variables
        self._read: set[Byte] = set()

    def require(self, formula: Term, read: Iterable[Byte]) -> None:
        """Add a formula, and the ranges of the input bytes that it reads."""
        new = set(read) - self._read
        self._read |= new
        self._solver.assert_formula(formula, *self._variables.limits(new))

    def inputs(self, base: Frames, budget: Budget, share: float) -> Frames | None:
        """Return two frames that satisfy the formulas, or None if there are none.

        What the formulas do not read is as in `base`. If the solver has not decided within a
        `share` of the budget, this raises a BoundError.
        """
        end = time.thread_time() + budget.allowance(share)
        self._solver.configure_terminator(lambda: time.thread_time() > end)
        result = self._solver.check_sat()
        if result == Result.UNSAT:
            return None
        if result != Result.SAT:
            raise BoundError(budget.spent)
        value = self._solver.get_value
        return self._variables.frames(base, self._read, lambda term: int(value(term).value(16), 16))
