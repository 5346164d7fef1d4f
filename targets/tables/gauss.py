"""Generates the constants with which kernels evaluate the Gaussian function in fixed point."""

import itertools
import math
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from leakbench.settings import Value
from leakbench.targets.tables.family import (
    Family,
    TailCut,
    array,
    exact_decimal,
    header,
    limbs,
    macros,
    mp_context,
)

# By precision: the published tail cut, and the degree at which the series is within 2 ulp.
_TAIL_CUTS = {64: 9.2, 128: 13.0}
_DEGREES = {64: 20, 128: 34}
# For the form that squares: how often, which is even, and the degree. Their product reaches it.
_SQUARINGS = {64: (8, 8), 128: (12, 11)}


class Gauss(Family):
    presets: ClassVar[dict[str, dict[str, Value]]] = {
        f"{sigma}-{precision}": {"sigma": sigma, "precision": precision}
        for sigma in (215, 19600)
        for precision in _TAIL_CUTS
    }

    sigma: Annotated[float, Field(ge=2, le=1_000_000)] = 215.0
    precision: Literal[64, 128] = 64
    tail_cut: TailCut = Field(default_factory=lambda given: _TAIL_CUTS[given.get("precision", 64)])

    @property
    def largest(self) -> int:
        return math.ceil(round(self.sigma * self.tail_cut, 6))

    def sizes(self) -> dict[str, Value]:
        return {"largest": self.largest, "limbs": self.precision // 32}

    def headers(self) -> dict[str, str]:
        bits, degree = self.precision + 64, _DEGREES[self.precision]
        mp = mp_context()
        width = bits // 32 + 1

        def fixed(value: object) -> str:
            return limbs(int(mp.ldexp(value, bits)), width)

        def constant(comment: str, name: str, value: object) -> str:
            return (
                f"/* {comment} */\nstatic const lb_fixed lb_gauss_{name} =\n    {fixed(value)};\n"
            )

        leading = 2**bits // math.factorial(degree)
        correction = mp.mpf(2**bits) / (leading * math.factorial(degree))
        terms = next(n for n in itertools.count() if math.factorial(n) > 2 ** (bits - 32))
        squarings, short_degree = _SQUARINGS[self.precision]
        short_bits = self.precision + 32
        sizes = {
            "PRECISION": self.precision,
            "LIMBS": self.precision // 32,
            "DEGREE": degree,
            "TERMS": terms,
            "SQUARINGS": squarings,
            "SHORT_DEGREE": short_degree,
            "END": math.ceil(self.sigma * 2**14),
        }
        return header(
            "gauss/gauss_table.h",
            macros("LB_GAUSS", {name: f"{value}u" for name, value in sizes.items()}),
            "/* A fraction of LB_GAUSS_PRECISION + 64 bits, then a limb with the integer part. */\n"
            "typedef uint32_t lb_fixed[LB_GAUSS_LIMBS + 3];\n",
            constant(
                f"1 / (2 sigma^2), for sigma = {self.sigma}.",
                "scale",
                1 / (2 * exact_decimal(self.sigma) ** 2),
            ),
            constant("K = LB_GAUSS_PRECISION ln 2.", "k", self.precision * mp.ln2),
            constant("ln 2.", "ln2", mp.ln2),
            constant("log2(e).", "log2e", 1 / mp.ln2),
            constant("1 / LB_GAUSS_DEGREE!, rounded down.", "leading", mp.ldexp(leading, -bits)),
            array(
                "1/e, 1 and e, each times the factor that undoes that rounding.",
                "lb_fixed lb_gauss_corrected_powers[3]",
                (fixed(correction * mp.exp(b)) for b in (-1, 0, 1)),
            ),
            constant("e.", "e", mp.e),
            constant("1/e.", "inverse_e", 1 / mp.e),
            array(
                "1 / (i + 1).",
                "lb_fixed lb_gauss_reciprocals[LB_GAUSS_TERMS]",
                (fixed(mp.mpf(1) / (i + 1)) for i in range(terms)),
            ),
            array(
                f"2^{short_bits} / i!, from i = LB_GAUSS_SHORT_DEGREE down to 2.",
                "uint32_t lb_gauss_factorials[LB_GAUSS_SHORT_DEGREE - 1][LB_GAUSS_LIMBS + 1]",
                (
                    limbs(2**short_bits // math.factorial(i), short_bits // 32)
                    for i in range(short_degree, 1, -1)
                ),
            ),
        )
