"""The solver's meaning of each micro-operation is the engines'."""

import itertools
import random

import bitwuzla
import pytest

from leakbench.ctcheck.symbolic.operations import Terms
from leakbench.simulator import _emulator
from leakbench.simulator.isa.effect import Op


@pytest.mark.parametrize("word", [32, 64])
def test_every_operation_on_edges_and_random_values(word):
    rng, terms = random.Random(word), Terms(word)
    solver = bitwuzla.Bitwuzla(terms.manager)
    sizes = [bits for bits in (8, 16, 32, 64) if bits <= word]
    for op, bits in itertools.product((op for op in Op if op < Op.MIX), sizes):
        if op <= Op.SELECT and bits < word:
            continue
        edges = [0, 1, 7, bits - 1, bits, bits + 1, 2 ** (bits - 1), 2**bits - 1, None]
        for pair in itertools.product(edges, repeat=2):
            a, b, c = (
                sum(
                    (rng.getrandbits(bits) if e is None else e) << at for at in range(0, word, bits)
                )
                for e in (*pair, None)
            )
            made = terms.apply(op, bits, *(terms.constant(each, word) for each in (a, b, c)))
            value = int(solver.simplify_term(made).value(16), 16)
            assert value == _emulator.evaluate(op, bits, word // 8, a, b, c), (op, bits, a, b)
