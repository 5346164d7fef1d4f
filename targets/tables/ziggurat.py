"""Generates the rectangles of the discrete Ziggurat sampler.

Rectangle r, from 1 at the top, covers the integers 0 to x[r] and the heights y[r] to y[r − 1]. All
have one size, the smallest with which they reach the height 1.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, Self

from pydantic import model_validator

from leakbench.settings import Value
from leakbench.targets.tables.family import (
    Batch,
    array,
    exact_decimal,
    header,
    limbs,
    macros,
    mp_context,
    rounds_for,
)
from leakbench.targets.tables.gauss import Gauss
from leakbench.tomlfile import BadKeyError


@dataclass(frozen=True)
class Rectangles:
    size: Any
    x: list[int]
    y: list[Any]


def _stack(context: Any, sigma: Any, largest: int, count: int, size: Any) -> Rectangles | None:
    """Stack rectangles of one size from the bottom. Return None if one below the top passes 1."""
    x, y = [largest], [0]
    for _ in range(count):
        if y[-1] >= 1:
            return None
        if y[-1]:
            x.append(min(int(sigma * context.sqrt(-2 * context.log(y[-1]))), largest))
        y.append(y[-1] + size / (x[-1] + 1))
    return Rectangles(size, [0, *reversed(x)], y[::-1])


def _bisect(context: Any, sigma: Any, largest: int, count: int, steps: int) -> Rectangles | None:
    """Return the smallest rectangles that reach the height 1, found by bisecting their size."""
    low, high = 0 * sigma, 0 * sigma + largest + 1  # in the precision of sigma
    for _ in range(steps):
        middle = (low + high) / 2
        found = _stack(context, sigma, largest, count, middle)
        low, high = (middle, high) if found and found.y[0] < 1 else (low, middle)
    return _stack(context, sigma, largest, count, high)


@cache
def _precise_rectangles(
    sigma: float, largest: int, count: int, precision: int
) -> Rectangles | None:
    context = mp_context(256)
    return _bisect(context, context.mpf(exact_decimal(sigma)), largest, count, precision + 96)


class Ziggurat(Gauss):
    rectangles: Literal[4, 8, 16, 32, 64, 128, 256] = 64
    batch: Batch = 8

    def _approximate_rectangles(self) -> Rectangles | None:
        return _bisect(math, self.sigma, self.largest, self.rectangles, 56)

    @model_validator(mode="after")
    def _check(self) -> Self:
        found = self._approximate_rectangles()
        if not found or found.y[0] - found.y[1] >= 1:
            raise BadKeyError("rectangles", "so many do not fit under this curve: use fewer")
        return self

    def sizes(self) -> dict[str, Value]:
        found = self._approximate_rectangles()
        assert found
        # The acceptance rate is the area under the curve, up to the tail cut, over the rectangles'.
        area = self.sigma * math.sqrt(math.pi / 2) * math.erf(self.tail_cut / math.sqrt(2))
        rounds = rounds_for(self.batch, area / (self.rectangles * found.size))
        return {"tape_size": rounds * (2 + self.precision // 4)}

    def table(self) -> Rectangles:
        found = _precise_rectangles(self.sigma, self.largest, self.rectangles, self.precision)
        assert found
        return found

    def headers(self) -> dict[str, str]:
        table = self.table()
        return super().headers() | header(
            "ziggurat/ziggurat_table.h",
            macros("LB_ZIGGURAT", {"RECTANGLES": f"{self.rectangles}u"}),
            array(
                f"The integers in rectangle r, for sigma = {self.sigma}, cut at {self.tail_cut}.",
                "uint32_t lb_ziggurat_widths[LB_ZIGGURAT_RECTANGLES + 1]",
                [0, *(x + 1 for x in table.x[1:])],
            ),
            array(
                "The fraction of its lower edge. Entry 0 is the top, whose integer part is 1.",
                f"uint32_t lb_ziggurat_heights[LB_ZIGGURAT_RECTANGLES + 1][{self.precision // 32}]",
                (
                    limbs(int(mp_context().ldexp(y, self.precision)), self.precision // 32)
                    for y in table.y
                ),
            ),
        )
