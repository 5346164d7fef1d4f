"""The data of the page's figures, and what is said beside each."""

from collections import Counter
from collections.abc import Iterable

from leakbench.figures import Chart, Curve
from leakbench.reports.matrix import basis_of, efforts_of, platforms_of, title_of
from leakbench.reports.plain import cell_of
from leakbench.results import Result, counted

_DRAWN_METRICS = "parted_at", "samples", "recording", "unit"


def plot(result: Result) -> dict[str, object]:
    """Return what report.js needs of a result's t-trace or histogram."""
    metrics = {key: result.metrics.get(key) for key in _DRAWN_METRICS if key in result.metrics}
    drawn = result.model_dump(include={"trace", "histogram"})
    return drawn | {"metrics": metrics, "basis": basis_of(result)}


def caption(result: Result) -> str:
    amounts = [counted(number, noun) for noun, number in efforts_of(result).items()]
    return "; ".join([cell_of(result), *amounts])


def comparisons(results: Iterable[Result]) -> list[tuple[Chart, str, str]]:
    """Join the template attacks' charts of one title. Return each with its basis and platforms."""
    alike: dict[tuple[str, str], list[tuple[Result, Chart]]] = {}
    for result in (result for result in results if result.check == "template"):
        for chart in (chart for chart in result.charts if chart.curves):
            alike.setdefault((chart.title, basis_of(result)), []).append((result, chart))
    joined = []
    for (_, basis), group in alike.items():
        if not group[1:]:
            continue
        times = Counter(result.target for result, _ in group)
        builds = len({result.build_key[1:] for result, _ in group}) > 1
        curves: list[Curve] = []
        limits: dict[object, Curve] = {}
        for result, chart in group:
            name = result.target
            if times[name] > 1:
                name += f", {title_of(result).removeprefix('template ')}"
                name += f", {cell_of(result)}" * builds
            own = [curve for curve in chart.curves if not curve.limit]
            curves += [
                c.model_copy(update={"name": name + f": {c.name}" * (len(own) > 1)}) for c in own
            ]
            limits |= {(c.name, *c.y): c for c in chart.curves if c.limit}
        chart = group[0][1].model_copy(update={"curves": [*curves, *limits.values()]})
        joined.append((chart, basis, platforms_of(result for result, _ in group)))
    return joined
