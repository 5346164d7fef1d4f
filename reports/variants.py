"""Sets the variants of a family, or the builds of one target, side by side."""

from dataclasses import dataclass
from functools import cached_property

from leakbench.reports.matrix import Column, Matrix, Row, platform_rank
from leakbench.results import Result


@dataclass
class Family:
    """Holds the rows of the verdict matrix that the report compares with each other."""

    name: str
    rows: list[Row]

    @property
    def cores(self) -> list[str]:
        return sorted({core for row in self.rows for core in row.costs}, key=platform_rank)

    def base(self, row: Row, core: str) -> Row | None:
        """Return the row that a row's cost is compared with, or None if there is no other.

        That is the first leaky variant, or the same target in an earlier run. A masked variant
        that has neither is compared with the first constant-time one.
        """
        bases = ("leaky", "constant-time") if row.variant == "masked" else ("leaky",)
        alike = (
            other
            for other in self.rows
            if (other.compiler, other.opt) == (row.compiler, row.opt)
            and (other.variant in bases or other.target == row.target)
            # A name ends in its changed parameters, such as the size of a batch.
            and other.target.partition("[")[2] == row.target.partition("[")[2]
            and core in other.costs
            and other.costs[core].cycles
        )
        first = next(alike, None)
        return None if first is row else first

    @cached_property
    def _column(self) -> Column | None:
        """Return the column whose t-traces are plotted.

        It is the one whose verdicts tell the rows apart best, and then the one that most rows have.
        """
        verdicts: dict[Column, list[str]] = {}
        for row in self.rows:
            for column, (result, *_) in row.cells.items():
                if result.trace:
                    verdicts.setdefault(column, []).append(result.verdict)
        return max(
            verdicts,
            key=lambda c: (
                len(set(verdicts[c])),
                len(verdicts[c]),
                -(c.order or 1),
                c.channel == "power",
            ),
            default=None,
        )

    def plotted(self, row: Row) -> Result | None:
        """Return the result whose t-trace is plotted for a row, if there is one."""
        results = row.cells.get(self._column, []) if self._column and self.rows[1:] else []
        return next((result for result in results if result.trace), None)


def families(matrix: Matrix) -> list[Family]:
    """Group the rows by family, and return the families that have a cost or several rows."""
    found: dict[str, list[Row]] = {}
    for row in matrix.rows:
        found.setdefault(row.family or row.target, []).append(row)
    return [Family(name, rows) for name, rows in found.items() if rows[1:] or rows[0].costs]
