"""Generates the Knuth-Yao sampler's probability matrix, and the tables that shorten its walk."""

import itertools
from typing import Annotated

from pydantic import Field

from leakbench.settings import Value
from leakbench.targets.tables.family import (
    Batch,
    Family,
    array,
    exact_decimal,
    header,
    limbs,
    macros,
    mp_context,
)

_LOOKUP_BITS = 8


class _Matrix(Family):
    sigma: Annotated[float, Field(ge=1, le=250)] | None = None  # 11.31 / sqrt(2 pi) if not given
    precision: Annotated[int, Field(ge=32, le=256)] = 109

    @property
    def tape_per_sample(self) -> int:
        return self.precision // 8 + 1

    def rows(self) -> list[int]:
        """Return floor(2^precision * P(magnitude = i)) for each i, until that is zero."""
        mp = mp_context()
        sigma = (
            exact_decimal(self.sigma) if self.sigma else exact_decimal(11.31) / mp.sqrt(2 * mp.pi)
        )
        # Poisson's summation gives the sum over all integers in a few terms.
        total = sigma * mp.sqrt(2 * mp.pi) * mp.jtheta(3, 0, mp.exp(-2 * (mp.pi * sigma) ** 2))
        weights = ((2 if i else 1) * mp.exp(-(i**2) / (2 * sigma**2)) for i in itertools.count())
        return [
            *itertools.takewhile(bool, (int(mp.ldexp(w / total, self.precision)) for w in weights))
        ]

    def headers(self) -> dict[str, str]:
        rows = self.rows()
        columns = [
            sum((row >> shift & 1) << i for i, row in enumerate(rows))
            for shift in reversed(range(self.precision))
        ]
        words, bits = -(-len(rows) // 32), 8 if len(rows) < 128 else 16
        sizes = {
            "ROWS": len(rows),
            "COLUMNS": self.precision,
            "WORDS": words,
            "MISS": 1 << (bits - 1),
        }
        sigma = self.sigma or "11.31 / sqrt(2 pi)"
        return header(
            "knuth_yao/knuth_yao_table.h",
            macros("LB_KY", {name: f"{value}u" for name, value in sizes.items()}),
            array(
                f"Bit i of column c is binary digit c + 1 of P(magnitude = i), sigma = {sigma}.",
                "uint32_t lb_ky_columns[LB_KY_COLUMNS][LB_KY_WORDS]",
                (limbs(column, words) for column in columns),
            ),
            array(
                "The ones in each column.",
                f"uint{bits}_t lb_ky_weights[LB_KY_COLUMNS]",
                (c.bit_count() for c in columns),
            ),
            array(
                "Its bytes, but for leading zeros.",
                f"uint{bits}_t lb_ky_lengths[LB_KY_COLUMNS]",
                (-(-c.bit_length() // 8) for c in columns),
            ),
            array(
                "The row at which eight random bits end the walk, or LB_KY_MISS and its distance.",
                f"uint{bits}_t lb_ky_lookup[256]",
                (_walk(columns, prefix, sizes["MISS"]) for prefix in range(1 << _LOOKUP_BITS)),
            ),
        )


def _walk(columns: list[int], prefix: int, miss: int) -> int:
    """Return the row at which the random bits `prefix` end the walk, or `miss` + its distance."""
    distance = 0
    for i, column in enumerate(columns[:_LOOKUP_BITS]):
        distance = 2 * distance + (prefix >> i & 1)
        ones = [row for row in reversed(range(column.bit_length())) if column >> row & 1]
        if distance < len(ones):
            return ones[distance]
        distance -= len(ones)
    return miss + distance


class KnuthYao(_Matrix):
    batch: Batch = 16

    def sizes(self) -> dict[str, Value]:
        return {"tape_size": self.batch * self.tape_per_sample}


class RingLwe(_Matrix):
    def sizes(self) -> dict[str, Value]:
        return {
            "keygen_tape": 512 * self.tape_per_sample,
            "encrypt_tape": 768 * self.tape_per_sample,
        }
