"""Generates the constants of Falcon's SamplerZ, in fixed point."""

import itertools
import math
from fractions import Fraction
from typing import Literal

from leakbench.settings import Value
from leakbench.targets.tables.family import (
    Batch,
    Family,
    array,
    header,
    macros,
    mp_context,
    rounds_for,
)

# These are from version 1.2 of the specification.
_SIGMA_MAX = Fraction("1.8205")
_SIGMA_MIN = {512: Fraction("1.277833697"), 1024: Fraction("1.298280334")}
_DEPTH, _PRECISION, _ROUND_BYTES = 18, 72, 18
_SERIES = (
    0x00000004741183A3,
    0x00000036548CFC06,
    0x0000024FDCBF140A,
    0x0000171D939DE045,
    0x0000D00CF58F6F84,
    0x000680681CF796E3,
    0x002D82D8305B0FEA,
    0x011111110E066FD0,
    0x0555555555070F00,
    0x155555555581FF00,
    0x400000000002B400,
    0x7FFFFFFFFFFF4800,
    0x8000000000000000,
)


def reverse_cumulative_table() -> list[int]:
    """Return 2^72 P(base sample > i), from chances that are each rounded down."""
    mp = mp_context()
    variance = (mp.mpf(_SIGMA_MAX.numerator) / _SIGMA_MAX.denominator) ** 2
    weights = [mp.exp(-(i**2) / (2 * variance)) for i in range(_DEPTH + 1)]
    chances = (int(mp.ldexp(weight / sum(weights), _PRECISION)) for weight in weights[:0:-1])
    return [*itertools.accumulate(chances)][::-1]


def _u64(number: int) -> str:
    return f"{number:#018x}u"


class Falcon(Family):
    degree: Literal[512, 1024] = 512
    batch: Batch = 8

    @property
    def _inverse_sigmas(self) -> dict[str, int]:
        return {
            "inverse_sigma_max": math.ceil(2**63 / _SIGMA_MAX),
            "inverse_sigma_min": math.floor(2**63 / _SIGMA_MIN[self.degree]),
        }

    def sizes(self) -> dict[str, Value]:
        # A round is accepted at the rate of the area under the curve, over that of the candidates.
        area = math.sqrt(2 * math.pi)
        rate = _SIGMA_MIN[self.degree] * area / (_SIGMA_MAX * area + 1)
        return {"tape_size": _ROUND_BYTES * rounds_for(self.batch, rate), **self._inverse_sigmas}

    def headers(self) -> dict[str, str]:
        mp, table = mp_context(), reverse_cumulative_table()
        times_63 = {name.upper(): value for name, value in self._inverse_sigmas.items()} | {
            "SIGMA_MIN": math.floor(2**63 * _SIGMA_MIN[self.degree]),
            "LOG2_E": int(2**63 / mp.ln2),
        }
        times_56 = {"LN_2": int(2**56 * mp.ln2), "SCALE": round(2**55 / _SIGMA_MAX**2)}
        return header(
            "falcon/falcon_table.h",
            macros("LB_FALCON", {"DEPTH": f"{_DEPTH}u", "TERMS": f"{len(_SERIES)}u"}),
            f"/* 2^63 times 1 / sigma_max, 1 / sigma_min, sigma_min and log2(e), for Falcon-"
            f"{self.degree}. */\n" + macros("LB_FALCON", {k: _u64(v) for k, v in times_63.items()}),
            "/* 2^56 times ln 2 and 1 / (2 sigma_max^2). */\n"
            + macros("LB_FALCON", {k: _u64(v) for k, v in times_56.items()}),
            array(
                "2^72 P(base sample > i): its top 8 bits.",
                "uint8_t lb_falcon_table_high[LB_FALCON_DEPTH]",
                (entry >> 64 for entry in table),
            ),
            array(
                "Its other 64 bits.",
                "uint64_t lb_falcon_table_low[LB_FALCON_DEPTH]",
                (_u64(entry % 2**64) for entry in table),
            ),
            array(
                "The polynomial of ApproxExp, for 2^63 exp(-x) up to ln 2, the highest term first.",
                "uint64_t lb_falcon_series[LB_FALCON_TERMS]",
                map(_u64, _SERIES),
            ),
        )
