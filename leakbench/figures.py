"""Defines the data behind a result's figures: t-traces, histograms, curves and heat maps."""

from leakbench.locations import Location
from leakbench.record import Record


class TracePlot(Record):
    """A thinned t-trace. `place` indexes `places`, and is -1 where no line can be named.

    `threshold` is a curve of (sample, |t|), since it rises where fewer traces reach a sample.
    """

    sample: list[int]
    t: list[float]
    place: list[int]
    places: list[Location]
    threshold: list[tuple[int, float]]


class Histogram(Record):
    """Times of the two classes, in bins of equal `width` from `start`; `beyond` is the rest."""

    start: int
    width: int
    fixed: list[int]
    random: list[int]
    beyond: int


class Curve(Record):
    """`low` and `high` bound each y, if they are given. A `limit` is a threshold or a baseline."""

    name: str
    x: list[float]
    y: list[float]
    low: list[float] = []
    high: list[float] = []
    limit: bool = False


class HeatMap(Record):
    """`z[row][column]` is at `y[row]` and `x[column]`."""

    x: list[int]
    y: list[int]
    z: list[list[float]]
    label: str
    threshold: float


class Chart(Record):
    """Curves, or a heat map. Charts with one title have the same axes, and may be drawn as one."""

    title: str
    x_label: str
    y_label: str
    log_x: bool = False
    log_y: bool = False
    curves: list[Curve] = []
    heat: HeatMap | None = None


class Group(Record):
    """The calls in which one thing was `observed`, and the range of the value in them.

    `beyond` of them have a value outside the range of the most common group.
    """

    observed: int
    calls: int
    lowest: float
    highest: float
    beyond: int
