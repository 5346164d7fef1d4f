"""The verdict matrix: variants down, checks and channels across."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

from leakbench.results import Channel, CheckName, Result, Run

WORDS = {
    "leak": "leak",
    "no-leak-found": "none found",
    "inconclusive": "inconclusive",
    "skipped": "skipped",
    "error": "error",
}
_VARIANTS = ["leaky", "constant-time", "shuffled", "masked"]


class Column(NamedTuple):
    check: CheckName
    channel: Channel | None
    order: int | None

    @classmethod
    def of(cls, result: Result) -> "Column":
        return cls(result.check, result.channel, result.order)

    @property
    def title(self) -> str:
        higher = f", order {self.order}" if self.order and self.order > 1 else ""
        return f"{self.channel or self.check}{higher}"

    @property
    def rank(self) -> tuple[int, int, int]:
        channel = get_args(Channel).index(self.channel) if self.channel else 0
        return get_args(CheckName).index(self.check), self.order or 0, channel


@dataclass
class Row:
    """One target from one compiler and level. A cell has a result for each platform that ran it."""

    target: str
    family: str | None
    variant: str | None
    compiler: str
    opt: str
    run: int
    cells: dict[Column, list[Result]] = field(default_factory=dict)

    @property
    def results(self) -> list[Result]:
        columns = sorted(self.cells, key=lambda column: column.rank)
        return [result for column in columns for result in self.cells[column]]


class Matrix:
    """Rows are grouped by family, with the leaky variant before the protected ones."""

    def __init__(self, runs: Sequence[Run]) -> None:
        rows: dict[object, Row] = {}
        for number, run in enumerate(runs):
            for r in run.results:
                row = Row(r.target, r.family, r.variant, r.compiler, r.opt, number)
                row = rows.setdefault((r.target, r.compiler, r.opt, number), row)
                row.cells.setdefault(Column.of(r), []).append(r)
        families = list(dict.fromkeys(row.family for row in rows.values()))
        targets = list(dict.fromkeys(row.target for row in rows.values()))
        self.rows = sorted(
            rows.values(),
            key=lambda row: (
                families.index(row.family),
                [*_VARIANTS, row.variant].index(row.variant) if row.family else 0,
                targets.index(row.target),
            ),
        )
        columns = {column for row in self.rows for column in row.cells}
        self.columns = sorted(columns, key=lambda column: column.rank)

    def platforms(self, column: Column) -> list[str]:
        """Return the platforms behind a column, marked where they are simulated."""
        results = (result for row in self.rows for result in row.cells.get(column, []))
        return list(dict.fromkeys(platform_of(result) for result in results))


def platform_of(result: Result) -> str:
    return f"simulated {result.platform}" if result.simulated else result.platform
