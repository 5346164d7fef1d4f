"""What a row of verdicts means, in plain words."""

from leakbench.reports.matrix import Column, Row
from leakbench.results import Result, counted

_VALUES = ("data", "power")


def _names(results: list[Result]) -> str:
    return ", ".join(dict.fromkeys(Column.of(result).title for result in results))


def _effort(results: list[Result]) -> str:
    """Return the least that any of the results rests on, of each kind."""
    parts = []
    for key, noun in (("calls", "call"), ("measurements", "timing"), ("traces", "simulated trace")):
        counts = [count for r in results if isinstance(count := r.metrics.get(key), int)]
        parts += [counted(min(counts), noun)] if counts else []
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def reading(row: Row) -> str:
    decided = [result for result in row.results if result.decided]
    flow = [result for result in decided if result.channel not in _VALUES]
    values = [result for result in decided if result.channel in _VALUES]
    sentences = [_of_flow(flow), _of_values(values)]
    if missing := [result for result in row.results if not result.decided]:
        sentences.append(f"There is no verdict from {_names(missing)}.")
    return " ".join(filter(None, sentences))


def _of_flow(results: list[Result]) -> str:
    leaks = [result for result in results if result.verdict == "leak"]
    if leaks:
        clean = [result for result in results if result.verdict != "leak"]
        missed = (
            f" Nothing was found by {_names(clean)}, which does not undo that." if clean else ""
        )
        return (
            "Not constant-time: its timing, branches or addresses depend on the secret "
            f"({_names(leaks)}).{missed}"
        )
    if results:
        luck = " The source is not written to be constant-time, so another compiler may leak."
        return (
            f"No timing, branch or address leak found ({_names(results)}), in {_effort(results)}."
            + luck * (results[0].variant == "leaky")
        )
    return ""


def _of_values(results: list[Result]) -> str:
    if not results:
        return ""
    leaks = [result for result in results if result.verdict == "leak"]
    if leaks:
        order = min(result.order or 1 for result in leaks)
        channels = " and ".join(dict.fromkeys(str(r.channel) for r in leaks if r.order == order))
        return f"Its simulated {channels} traces depend on the secret, at order {order}."
    orders = sorted({result.order or 1 for result in results})
    channels = " or ".join(dict.fromkeys(str(result.channel) for result in results))
    return (
        f"No {channels} leak found at order {', '.join(map(str, orders))}, in {_effort(results)}; "
        "samples were tested one at a time, not in pairs."
    )
