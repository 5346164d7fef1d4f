"""Explains in plain words what a row of the verdict matrix means."""

from leakbench.reports.matrix import (
    PROOF_WORDS,
    VALUE_CHANNELS,
    Row,
    is_recorded,
    is_study,
    order_of,
    platforms_of,
    sample_sizes,
    short_title_of,
)
from leakbench.results import Result, counted


def _names(results: list[Result], placed: bool = False) -> str:
    """Name the checks and channels; if `placed`, with the platforms of each."""
    titles: dict[str, list[Result]] = {}
    for result in results:
        titles.setdefault(short_title_of(result), []).append(result)
    if not placed:
        return ("; " if any(map(is_study, results)) else ", ").join(titles)
    places: dict[str, list[str]] = {}
    for title, group in titles.items():
        places.setdefault(platforms_of(group), []).append(title)
    return "; ".join(f"{', '.join(names)} on {where}" for where, names in places.items())


def effort(results: list[Result]) -> str:
    """Return a phrase with the fewest calls, timings and traces that any of the results used."""
    least: dict[str, int] = {}
    for result in results:
        for noun, count in sample_sizes(result).items():
            kind = f"simulated {noun}" if result.simulated else noun
            least[kind] = min(count, least.get(kind, count))
    parts = [counted(count, kind) for kind, count in least.items()]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def reading(row: Row) -> str:
    """Return the sentences that sum up a row's verdicts and their limits."""
    decided = [result for result in row.results if result.decided]
    flow = [result for result in decided if result.channel not in VALUE_CHANNELS]
    values = [result for result in decided if result.channel in VALUE_CHANNELS]
    studies = [result for result in row.studies if result.decided]
    paired = any(result.check == "bivariate" for result in studies)
    probed = [result for result in values if result.check == "probing"]
    sentences = [
        "This is a control, which is meant to leak." if row.control else "",
        _describe_timing(flow),
        _describe_values([result for result in values if result.check != "probing"], paired),
        _describe_probing(probed),
        _describe_studies(studies),
    ]
    decided += studies
    windows = dict.fromkeys(
        f"call {r.metrics['window_call']} of {r.metrics['window']}"
        for r in decided
        if "window" in r.metrics
    )
    sentences += [f"The traces cover {window} alone." for window in windows]
    if any(r.metrics.get("partial") for r in decided):
        sentences.append("The board's traces cover only a part of the call.")
    if any(finding.kind == "timing" for r in values for finding in r.findings):
        sentences.append(
            "Not constant-time: on the board, the length of a call depends on the secret."
        )
    if any(r.metrics.get("class_order") in ("runs", "sorted") for r in decided):
        sentences.append("The classes are not interleaved, which can fake a leak.")
    if missing := [result for result in row.results + row.studies if not result.decided]:
        sentences.append(f"There is no verdict from {_names(missing, placed=True)}.")
    return " ".join(filter(None, sentences))


def _describe_timing(results: list[Result]) -> str:
    """Sum up the results on timing, branches and addresses."""
    leaks = [result for result in results if result.verdict == "leak"]
    if leaks:
        clean = [result for result in results if result.verdict != "leak"]
        missed = (
            f" Nothing was found by {_names(clean, placed=True)}, which does not undo that."
            if clean
            else ""
        )
        causes = dict.fromkeys(r.expected.reason for r in leaks if r.expected.verdict == "leak")
        return (
            "Not constant-time: its timing, branches or addresses depend on the secret "
            f"({_names(leaks, placed=bool(clean))}).{''.join(f' {c}' for c in causes if c)}{missed}"
        )
    if results:
        caveat = " The source is not written to be constant-time, so another compiler may leak."
        return (
            f"No timing, branch or address leak found ({_names(results)}), in {effort(results)}."
            + "".join(
                f" On {platforms_of(own)}, that is {words}, under the listed assumptions."
                for proof, words in PROOF_WORDS.items()
                if (own := [result for result in results if result.proof == proof])
            )
            + (caveat if results[0].variant == "leaky" else "")
        )
    return ""


def _describe_values(results: list[Result], paired: bool) -> str:
    """Sum up the results on data and power. `paired` says that a bivariate study also ran."""
    if not results:
        return ""
    leaks = [result for result in results if result.verdict == "leak"]
    if leaks:
        order = min(result.order or 1 for result in leaks)
        channels = " and ".join(dict.fromkeys(str(r.channel) for r in leaks if r.order == order))
        kind = "simulated " if all(result.simulated for result in leaks) else ""
        cause = "differ between the classes" if is_recorded(leaks[0]) else "depend on the secret"
        return f"Its {kind}{channels} traces {cause}, at order {order}."
    orders = sorted({result.order or 1 for result in results})
    channels = " or ".join(dict.fromkeys(str(result.channel) for result in results))
    return (
        f"No {channels} leak found at order {', '.join(map(str, orders))}, in {effort(results)}"
        + (
            ", one sample at a time."
            if paired
            else "; samples were tested one at a time, not in pairs."
        )
    )


def _describe_probing(results: list[Result]) -> str:
    """Sum up the results of probing."""
    if leaks := [result for result in results if result.verdict == "leak"]:
        order = min(map(order_of, leaks))
        found = (f.element or "" for r in leaks if order_of(r) == order for f in r.findings)
        return (
            f"In a model of the core, probing finds a leak at order {order}, in "
            f"{', '.join(dict.fromkeys(found))}."
        )
    orders = ", ".join(map(str, sorted({*map(order_of, results)})))
    clean = (
        f"In a model of the core, probing found no leak at order {orders}, in {effort(results)}."
    )
    return clean if results else ""


def _describe_studies(results: list[Result]) -> str:
    """Sum up the studies' results.

    A study may look at any value, so its leak says nothing of constant time as a whole.
    """
    leaks = [result for result in results if result.verdict == "leak"]
    clean = [result for result in results if result.verdict != "leak"]
    kind = "simulated " if all(result.simulated for result in leaks) else ""
    amount = f", in {effort(clean)}" if effort(clean) else ""
    sentences = [
        f"A leak shows in these {kind}studies: {_names(leaks)}." if leaks else "",
        f"No leak found by {_names(clean)}{amount}." if clean else "",
    ]
    return " ".join(filter(None, sentences))
