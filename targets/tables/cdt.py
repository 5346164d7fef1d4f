"""Generates the cumulative distribution table (CDT) of the discrete Gaussian samplers."""

import itertools
import math
import zlib
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from leakbench.settings import Value
from leakbench.targets.tables.family import (
    Batch,
    Family,
    TailCut,
    array,
    exact_decimal,
    header,
    limbs,
    macros,
    mp_context,
)
from leakbench.tomlfile import BadKeyError

MAX_DEPTH = 1 << 18
# The published tail cuts, by sigma and precision.
_PUBLISHED_TAIL_CUTS = {(8.5, 64): 9.06, (8.5, 128): 12.94, (3.33, 64): 9.42}
_GUARD_BITS = 192


def _tail_cut(given: dict[str, Any]) -> float:
    """Return the published tail cut, or else where the density falls under 2^-precision."""
    sigma, precision = given.get("sigma", 0), given.get("precision", 64)
    return _PUBLISHED_TAIL_CUTS.get(
        (sigma, precision), math.ceil(100 * math.sqrt(precision * math.log(4))) / 100
    )


class Cdt(Family):
    presets: ClassVar[dict[str, dict[str, Value]]] = {
        f"{sigma}-{precision}": {"sigma": sigma, "precision": precision}
        for sigma, precision in _PUBLISHED_TAIL_CUTS
    }

    sigma: Annotated[float, Field(ge=1, le=100_000)] = 8.5
    precision: Literal[64, 128, 192, 256] = 64
    tail_cut: TailCut = Field(default_factory=_tail_cut)
    batch: Batch = 16
    sign: Literal["fresh", "key"] = "fresh"

    @property
    def depth(self) -> int:
        # Rounded first, since a decimal such as 9.2 has no exact binary form.
        return math.ceil(round(self.sigma * self.tail_cut, 6))

    @property
    def levels(self) -> int:
        """Return the number of bits in a magnitude."""
        return (self.depth - 1).bit_length()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.depth > MAX_DEPTH:
            raise BadKeyError(
                "sigma",
                f"times `tail_cut` it makes {self.depth:,} entries, and the limit is {MAX_DEPTH:,}",
            )
        return self

    def sizes(self) -> dict[str, Value]:
        records = (self.batch + self.depth) * (self.precision // 8 + 8)
        random_words = self.levels * (self.precision + 1) + 2 ** (self.levels - 1) - 1
        return {
            "tape_size": self.batch * (self.precision // 8 + (self.sign == "fresh")),
            "sort_stack": records + 4096,
            "masked_stack": 8 * self.depth + 16384,
            "random_words": math.ceil(self.batch / 32) * random_words,
        }

    def table(self) -> list[int]:
        """Return floor(2^precision * P(magnitude < i)) for each magnitude i.

        Zero has weight 1 and every other magnitude 2ρ(i), since it stands for both signs.
        """
        mp = mp_context()
        bits = self.precision + _GUARD_BITS
        first = mp.exp(-1 / (2 * exact_decimal(self.sigma) ** 2))
        step, growth = int(mp.ldexp(first, bits)), int(mp.ldexp(first**2, bits))
        density, weights = 1 << bits, [0, 1 << bits]
        for _ in range(1, self.depth):  # ρ(i + 1) = ρ(i) ρ(1)^(2i + 1)
            density, step = density * step >> bits, step * growth >> bits
            weights.append(2 * density + 1)  # never zero, so that every entry fits
        *below, total = itertools.accumulate(weights)
        return [(part << self.precision) // total for part in below]

    def headers(self) -> dict[str, str]:
        words = self.precision // 64
        counts = {"DEPTH": self.depth, "LEVELS": self.levels, "WORDS": words, "BATCH": self.batch}
        sizes = {name: f"{count}u" for name, count in counts.items()}
        return header(
            "cdt/cdt_table.h",
            macros("LB_CDT", sizes | {"SIGN_FROM_KEY": int(self.sign == "key")}),
            array(
                f"floor(2^{self.precision} P(magnitude < i)), for sigma = {self.sigma} and a tail "
                f"cut of {self.tail_cut}.",
                "uint64_t lb_cdt_table[LB_CDT_DEPTH][LB_CDT_WORDS]",
                (limbs(entry, words, 64) for entry in self.table()),
            ),
        )

    def checksum(self) -> int:
        """Return the CRC-32 of the little-endian entries, by which a board names its table."""
        size = self.precision // 8
        return zlib.crc32(b"".join(entry.to_bytes(size, "little") for entry in self.table()))

    def verilog(self) -> dict[str, str]:
        values = {
            "PRECISION": self.precision,
            "DEPTH": self.depth,
            "BATCH": self.batch,
            "SIGN_FROM_KEY": int(self.sign == "key"),
            "CHECKSUM": f"32'h{self.checksum():08x}",
        }
        defines = "".join(f"`define LB_CDT_{name} {value}\n" for name, value in values.items())
        # Statements, since tools limit the length of a macro and the width of a constant.
        entries = "".join(
            f"entries[{i}] = {self.precision}'h{entry:0{self.precision // 4}x};\n"
            for i, entry in enumerate(self.table())
        )
        return {
            "cdt_table.vh": "// Generated by leakbench. Do not edit.\n"
            f"`ifndef LB_CDT_TABLE_VH\n`define LB_CDT_TABLE_VH\n{defines}`endif\n\n"
            f"// For lb_cdt_rom: floor(2^{self.precision} P(magnitude < i)), for sigma = "
            f"{self.sigma} and a tail cut of {self.tail_cut}.\n"
            f"`ifdef LB_CDT_ENTRIES\n{entries}`endif\n"
        }
