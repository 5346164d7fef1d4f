"""Turns the symbolic trace of one call into formulas: which inputs take its path, and what then."""

from collections.abc import Callable, Collection
from functools import cached_property

import numpy as np
from bitwuzla import Kind
from numpy.typing import NDArray

from leakbench.ctcheck.budget import BoundError
from leakbench.ctcheck.symbolic.operations import Term, Terms
from leakbench.ctcheck.symbolic.variables import Byte, Variables, byte_of
from leakbench.simulator import _emulator
from leakbench.simulator.isa.effect import Op
from leakbench.simulator.symbolic import (
    DECLASSIFIED,
    DECLASSIFIES,
    REVEALS,
    STEERS,
    Leaf,
    Site,
    by_site,
    cone_of,
    observations_of,
    sites_of,
)
from leakbench.targets.inputs import Frames

# A site without its callers: an instruction, and one way in which it can leak.
Point = tuple[int, int, bool]
Indices = NDArray[np.intp]
Formula = tuple[Term, set[Byte]]  # with the input bytes that it reads

# The solver cannot be stopped while it expands a formula into gates, so its size is limited.
_MOST_COST = 40_000
_COSTS = np.ones(256, np.int64)
_COSTS[[Op.ADD, Op.SUBTRACT, Op.LESS, Op.LESS_SIGNED]] = 3
_COSTS[Op.MULTIPLY : Op.DIVIDE_SIGNED + 1] = _COSTS[[Op.LEADING_ZEROS, Op.COUNT_ONES]] = 30


class Path:
    """Holds one recorded call. Its formulas may speak of two calls, numbered 0 and 1."""

    def __init__(
        self, frame: Frames, trace: _emulator.SymbolicTrace, terms: Terms, variables: Variables
    ) -> None:
        self.frame, self.trace, self._terms, self._variables = frame, trace, terms, variables
        self.observations, self.sites = observations_of(trace), sites_of(trace)
        self._made: tuple[dict[int, Term], dict[int, Term]] = {}, {}

    def _with_role(self, role: int) -> Indices:
        return np.flatnonzero(self.observations["roles"] & role)

    @cached_property
    def steering(self) -> NDArray[np.void]:
        """Return the observations that decide the path."""
        return self.observations[self._with_role(STEERS)]

    @property
    def identity(self) -> bytes:
        """Return bytes that two calls share if, and only if, they take the same path."""
        return self.steering["value"].tobytes()

    @cached_property
    def revealed(self) -> dict[Site, Indices]:
        """Return the indices of the observations that each site reveals."""
        return {self.sites[k]: own for k, own in by_site(self.observations, REVEALS).items()}

    @property
    def rounds(self) -> int:
        """Return how often a value is declassified and the path then depends on such a value."""
        roles, origins = self.observations["roles"], self.observations["origins"]
        steered = (roles & STEERS != 0) & (origins & DECLASSIFIED != 0)
        turns = steered[steered | (roles & DECLASSIFIES != 0)]
        return int(np.count_nonzero(turns[1:] & ~turns[:-1]))

    def _translate(self, indices: Indices, calls: int) -> set[Byte]:
        """Make the terms behind some observations, and return the input bytes that they read."""
        numbers, cone = cone_of(self.trace, np.unique(self.observations["term"][indices]).tolist())
        if calls * (_COSTS[cone["op"]].sum() + len(indices)) > _MOST_COST:
            raise BoundError("the formula is too large for the solver")
        rows = [*zip(numbers.tolist(), cone.tolist(), strict=True)]
        for call, made in enumerate(self._made[:calls]):
            for number, row in rows:
                if number not in made:
                    made[number] = self._term(call, *row[:-1])
        leaves = cone[cone["op"] == Leaf.INPUT][["number", "origins"]].tolist()
        return {byte_of(at, origins, call) for at, origins in leaves for call in range(calls)}

    def _term(
        self, call: int, number: int, a: int, b: int, c: int, op: int, bits: int, origins: int
    ) -> Term:
        terms, made = self._terms, self._made[call]
        if op < Op.MIX:
            return terms.apply(Op(op), bits, made[a], made[b], made[c])
        if op == Leaf.CONSTANT:
            return terms.constant(number, terms.word)
        if op == Leaf.INPUT:
            return terms.widened(self._variables.term(byte_of(number, origins, call)), terms.word)
        if op == Leaf.FRESH:
            key = Leaf.FRESH.name, byte_of(number, origins, call)
            return terms.widened(terms.variable(key, 8), terms.word)
        # Of a result that is not computed, it is only known that equal operands give equal ones.
        first, own = (terms.variable((Op.MIX.name, number, k), terms.word) for k in (0, call))
        same = terms.all_of(terms.of(Kind.EQUAL, self._made[0][k], made[k]) for k in (a, b, c))
        return terms.of(Kind.ITE, same, first, own)

    def _is(self, index: int, call: int, value: int | None = None) -> Term:
        """Return that an observation has a value, by default the one that it had in the trace."""
        row, terms = self.observations[index], self._terms
        constant = terms.constant(int(row["value"]) if value is None else value, terms.word)
        return terms.of(Kind.EQUAL, self._made[call][int(row["term"])], constant)

    def _is_same(self, index: int) -> Term:
        term = int(self.observations["term"][index])
        return self._terms.of(Kind.EQUAL, self._made[0][term], self._made[1][term])

    def _at_any(
        self,
        goals: Indices,
        before: Indices,
        holds: Callable[[int], Term],
        goal: Callable[[int], Term],
    ) -> Term:
        """Return that some goal is met, while each observation before that one holds."""
        terms, formula = self._terms, self._terms.manager.mk_false()
        parts = np.split(before, np.searchsorted(before, goals))
        for index, earlier in reversed([*zip(goals.tolist(), parts, strict=False)]):
            met = terms.of(Kind.OR, goal(index), formula)
            formula = terms.all_of([*map(holds, earlier.tolist()), met])
        return formula

    def _before(self, goals: Indices, role: int) -> Indices:
        indices = self._with_role(role)
        return indices[: np.searchsorted(indices, goals[-1])]

    def left(self) -> Formula:
        """Return that a call does not take this path."""
        steering = self._with_role(STEERS)
        read, terms = self._translate(steering, 1), self._terms
        return terms.of(Kind.NOT, terms.all_of(self._is(k, 0) for k in steering.tolist())), read

    def other_value(self, goals: Indices, known: Collection[int] | None, on_path: bool) -> Formula:
        """Return that one of some observations has none of the `known` values, or not its own.

        With `on_path`, the call also follows this path as far as that observation.
        """
        before, terms = self._before(goals, STEERS if on_path else 0), self._terms
        read = self._translate(np.concatenate([before, goals]), 1)

        def is_new(index: int) -> Term:
            values = [None] if known is None else known
            return terms.all_of(terms.of(Kind.NOT, self._is(index, 0, value)) for value in values)

        return self._at_any(goals, before, lambda index: self._is(index, 0), is_new), read

    def difference(self, goals: Indices, on_path: bool) -> Formula:
        """Return that two calls differ in one of some observations.

        Up to there they declassify the same values, and with `on_path` both follow this path.
        """
        before = self._before(goals, DECLASSIFIES | (STEERS if on_path else 0))
        read, terms = self._translate(np.concatenate([before, goals]), 2), self._terms

        def holds(index: int) -> Term:
            if self.observations["roles"][index] & DECLASSIFIES:
                return self._is_same(index)
            return terms.all_of(self._is(index, call) for call in (0, 1))

        def differs(index: int) -> Term:
            return terms.of(Kind.NOT, self._is_same(index))

        return self._at_any(goals, before, holds, differs), read
