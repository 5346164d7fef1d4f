"""Gives each micro-operation its meaning as a bit-vector term of the solver Bitwuzla.

simulator/native/operations.hpp defines the values, and a test holds the two equal.
"""

from collections.abc import Iterable
from functools import reduce
from typing import Any

from bitwuzla import Kind, TermManager

from leakbench.simulator.isa.effect import Op

Term = Any  # Bitwuzla has no type annotations

_PLAIN = {
    Op.AND: Kind.BV_AND,
    Op.OR: Kind.BV_OR,
    Op.XOR: Kind.BV_XOR,
    Op.ADD: Kind.BV_ADD,
    Op.SUBTRACT: Kind.BV_SUB,
    Op.MULTIPLY: Kind.BV_MUL,
    Op.SHIFT_LEFT: Kind.BV_SHL,
    Op.SHIFT_RIGHT: Kind.BV_SHR,
    Op.SHIFT_RIGHT_SIGNED: Kind.BV_ASHR,
    Op.ROTATE_RIGHT: Kind.BV_ROR,
}
_COMPARISONS = {Op.EQUAL: Kind.EQUAL, Op.LESS: Kind.BV_ULT, Op.LESS_SIGNED: Kind.BV_SLT}
_EXTENSIONS = {Op.MULTIPLY_HIGH: Kind.BV_ZERO_EXTEND, Op.MULTIPLY_HIGH_SIGNED: Kind.BV_SIGN_EXTEND}
_DIVISIONS = {Op.DIVIDE: Kind.BV_UDIV, Op.DIVIDE_SIGNED: Kind.BV_SDIV}


class Terms:
    """Makes terms for a core whose words have `word` bits."""

    def __init__(self, word: int) -> None:
        self.word, self.manager = word, TermManager()
        self._variables: dict[object, Term] = {}

    def of(self, kind: Kind, *operands: Term) -> Term:
        return self.manager.mk_term(kind, [*operands])

    def constant(self, value: int, bits: int) -> Term:
        return self.manager.mk_bv_value(self.manager.mk_bv_sort(bits), f"{value % 2**bits:x}", 16)

    def variable(self, key: object, bits: int) -> Term:
        """Return the one variable that a key names."""
        if key not in self._variables:
            self._variables[key] = self.manager.mk_const(self.manager.mk_bv_sort(bits))
        return self._variables[key]

    def field(self, term: Term, first: int, bits: int) -> Term:
        return self.manager.mk_term(Kind.BV_EXTRACT, [term], [first + bits - 1, first])

    def widened(self, term: Term, bits: int, kind: Kind = Kind.BV_ZERO_EXTEND) -> Term:
        return self.manager.mk_term(kind, [term], [bits - term.sort().bv_size()])

    def all_of(self, formulas: Iterable[Term]) -> Term:
        return self.of(Kind.AND, self.manager.mk_true(), self.manager.mk_true(), *formulas)

    def apply(self, op: Op, bits: int, a: Term, b: Term, c: Term) -> Term:
        """Return the result of a step, on each element of `bits` bits in the words."""
        if op == Op.COPY:
            return b
        if op == Op.SELECT:
            others = self.of(Kind.BV_AND, b, self.of(Kind.BV_NOT, c))
            return self.of(Kind.BV_OR, self.of(Kind.BV_AND, a, c), others)
        if bits == self.word or op < Op.SELECT:
            return self._on_element(op, self.word, a, b)
        elements = (
            self._on_element(op, bits, self.field(a, first, bits), self.field(b, first, bits))
            for first in reversed(range(0, self.word, bits))
        )
        return self.of(Kind.BV_CONCAT, *elements)

    def _on_element(self, op: Op, bits: int, a: Term, b: Term) -> Term:
        if op in _PLAIN:
            return self.of(_PLAIN[op], a, b)
        zero, ones = self.constant(0, bits), self.constant(-1, bits)
        if op in _COMPARISONS:
            return self.of(Kind.ITE, self.of(_COMPARISONS[op], a, b), ones, zero)
        if op in _EXTENSIONS:
            factors = (self.widened(each, 2 * bits, _EXTENSIONS[op]) for each in (a, b))
            return self.field(self.of(Kind.BV_MUL, *factors), bits, bits)
        if op in _DIVISIONS:
            quotient = self.of(_DIVISIONS[op], a, b)
            return self.of(Kind.ITE, self.of(Kind.EQUAL, b, zero), zero, quotient)
        if op == Op.SIGN_EXTEND:
            above = self.of(Kind.BV_AND, self.of(Kind.BV_NEG, b), self.constant(bits - 1, bits))
            return self.of(Kind.BV_ASHR, self.of(Kind.BV_SHL, a, above), above)
        each_bit = [self.field(a, k, 1) for k in range(bits)]
        if op == Op.COUNT_ONES:
            return self.of(Kind.BV_ADD, *(self.widened(bit, bits) for bit in each_bit))
        assert op == Op.LEADING_ZEROS

        def with_bit(lower: Term, k: int) -> Term:
            is_set = self.of(Kind.EQUAL, each_bit[k], self.constant(1, 1))
            return self.of(Kind.ITE, is_set, self.constant(bits - 1 - k, bits), lower)

        return reduce(with_bit, range(bits), self.constant(bits, bits))
