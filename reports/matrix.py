"""Builds the verdict matrix, with a row for each build and a column for each check or channel."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, get_args

from leakbench.metrics import METRICS_OF_CHECK
from leakbench.results import Channel, Cost, Proof, Result, Run, Study

WORDS = {
    "leak": "leak",
    "no-leak-found": "none found",
    "inconclusive": "inconclusive",
    "skipped": "skipped",
    "error": "error",
    "held": "held",
    "refuted": "refuted",
    "not-testable": "not testable here",
}
PROOF_MARKS: dict[Proof | None, str] = {"all-inputs": "proved", "all-secrets": "proved*"}
PROOF_WORDS: dict[Proof | None, str] = {
    "all-inputs": "proved for all inputs",
    "all-secrets": "proved for all secrets",
}
VALUE_CHANNELS = ("data", "power")  # these leak values, and not timing, branches or addresses
_VARIANTS = ["leaky", "hardened", "isochronous", "constant-time", "shuffled", "masked"]


class Column(NamedTuple):
    """Identifies a check on one platform, or a channel and order of tvla on any platform."""

    check: str
    channel: Channel | None
    order: int | None
    platform: str | None

    @classmethod
    def of(cls, result: Result) -> "Column":
        platform = None if result.channel else result.platform
        return cls(result.check, result.channel, result.order, platform)

    @property
    def title(self) -> str:
        higher = f", order {self.order}" if self.order and self.order > 1 else ""
        return f"{self.channel or self.check}{higher}"

    @property
    def rank(self) -> tuple[int, int, int, tuple[bool, bool, str]]:
        """Return the key by which columns are sorted."""
        channel = get_args(Channel).index(self.channel) if self.channel else 0
        check = [*METRICS_OF_CHECK, self.check].index(self.check)
        return check, self.order or 0, channel, platform_rank(self.platform or "")


def platform_rank(platform: str) -> tuple[bool, bool, str]:
    """Return a sort key that puts the host first, then the Cortex-M cores, then the rest."""
    return platform != "host", not platform.startswith("cortex-m"), platform


def short(platform: str) -> str:
    """Return a platform's name without "cortex-", for narrow tables."""
    return platform.removeprefix("cortex-")


@dataclass
class Row:
    """Holds the results of one target, built with one compiler and optimisation level.

    A cell has a result for each platform that ran it. Studies are too many and too varied to have
    columns, so they are in `studies` and in no cell.
    """

    target: str
    family: str | None
    variant: str | None
    compiler: str
    opt: str
    run: int
    control: bool
    cells: dict[Column, list[Result]] = field(default_factory=dict)
    costs: dict[str, Cost] = field(default_factory=dict)  # by platform
    studies: list[Result] = field(default_factory=list)

    @property
    def results(self) -> list[Result]:
        columns = sorted(self.cells, key=lambda column: column.rank)
        return [result for column in columns for result in self.cells[column]]


class Matrix:
    """Arranges results in rows, grouped by family, from leaky to protected, and controls last."""

    def __init__(self, runs: Sequence[Run]) -> None:
        rows: dict[object, Row] = {}
        for number, run in enumerate(runs):
            for r in run.results:
                row = Row(r.target, r.family, r.variant, r.compiler, r.opt, number, r.control)
                row = rows.setdefault((r.target, r.compiler, r.opt, number), row)
                (row.studies if is_study(r) else row.cells.setdefault(Column.of(r), [])).append(r)
            for cost in run.costs:
                if found := rows.get((cost.target, cost.compiler, cost.opt, number)):
                    found.costs[cost.platform] = cost
        families = list(dict.fromkeys(row.family for row in rows.values()))
        targets = list(dict.fromkeys(row.target for row in rows.values()))
        self.rows = sorted(
            rows.values(),
            key=lambda row: (
                families.index(row.family),
                row.control,
                [*_VARIANTS, row.variant].index(row.variant) if row.family else 0,
                targets.index(row.target),
            ),
        )
        columns = {column for row in self.rows for column in row.cells}
        self.columns = sorted(columns, key=lambda column: column.rank)
        self.cores = sorted({core for row in self.rows for core in row.costs}, key=platform_rank)

    @cached_property
    def where(self) -> dict[str, str]:
        """Return, for each check, a phrase that names the platforms that it ran on."""
        results = [result for row in self.rows for result in row.results]
        checks = dict.fromkeys(column.check for column in self.columns)
        return {check: platforms_of(r for r in results if r.check == check) for check in checks}

    def is_mixed(self, column: Column) -> bool:
        """Return whether a column covers several platforms, so that its cells must name theirs."""
        return column.platform is None and "," in self.where[column.check]


def is_study(result: Result) -> bool:
    return result.check in get_args(Study)


def order_of(result: Result) -> int:
    return result.order or 1


def title_of(result: Result) -> str:
    """Return the check's name, with the channel, subject and order that identify this result."""
    subject = result.subject or ""
    channel = None if subject.split()[:1] == [result.channel] else result.channel
    higher = f", order {result.order}" if order_of(result) > 1 else ""
    return " ".join(filter(None, [result.check, channel, subject])) + higher


def short_title_of(result: Result) -> str:
    """Return what tells a result from the others of its build: for tvla, its channel and order."""
    column = Column.of(result)
    named = column if result.check == "tvla" else column._replace(channel=None)
    return title_of(result) if is_study(result) else named.title


def basis_of(result: Result) -> str:
    """Return how a result's data were obtained: simulated, recorded, measured or measured on host.

    Traces from a file are called recorded, since only the file's maker knows if they were measured.
    """
    if result.simulated or is_recorded(result):
        return "simulated" if result.simulated else "recorded"
    return "measured on host" if result.platform == "host" else "measured"


def numeric_metric(result: Result, metric: str) -> float:
    """Return a metric that is a number, or else 0."""
    value = result.metrics.get(metric)
    return value if isinstance(value, int | float) else 0


def sample_sizes(result: Result) -> dict[str, int]:
    """Return how many calls, timings and traces a result rests on, keyed by the singular noun."""
    nouns = {"calls": "call", "measurements": "timing", "traces": "trace"}
    return {noun: int(n) for key, noun in nouns.items() if (n := numeric_metric(result, key))}


def is_recorded(result: Result) -> bool:
    """Return whether a result is of a trace file, whose classes and source lines are not known."""
    return "recording" in result.metrics


def platform_of(result: Result) -> str:
    return f"simulated {result.platform}" if result.simulated else result.platform


def platforms_of(results: Iterable[Result]) -> str:
    """Name the platforms in one phrase, with those that are simulated marked once."""
    kinds = dict(
        sorted(
            {r.platform: r.simulated for r in results}.items(), key=lambda p: platform_rank(p[0])
        )
    )
    real, simulated = ([name for name in kinds if kinds[name] == kind] for kind in (False, True))
    return ", ".join([*real, *(f"simulated {name}" for name in simulated[:1]), *simulated[1:]])
