"""One function for each claim: from results to a status, and the evidence in words."""

import math
from itertools import pairwise
from typing import Literal

from leakbench.campaigns.papers.evidence import CitedResults, MissingError
from leakbench.figures import Curve
from leakbench.results import Result
from leakbench.targets.tables.cdt import Cdt

Judgement = tuple[Literal["held", "refuted", "not-testable"], str]

_HARDENED = "ziggurat-hardened[batch=1]"
# A call is far more often fast than slow. So many slow ones cannot pass all fast ones by chance.
_BEYOND = 10


def _leaks(*results: Result) -> bool:
    return any(result.verdict == "leak" for result in results)


def _by(held: bool, evidence: str) -> Judgement:
    return "held" if held else "refuted", evidence


def _bits(result: Result) -> str:
    m = result.metrics
    return f"{m['bits']:.3f} bits ({m['bits_low']:.3f} to {m['bits_high']:.3f})"


def _calls(result: Result) -> str:
    return f"{result.metrics['calls']:,} simulated calls"


def zeros_show(e: CitedResults) -> Judgement:
    original, isochronous = (
        e.one(f"ziggurat-{name}[batch=1]", "grouped", subject="cycles by output:zero")
        for name in ("original", "isochronous")
    )
    return _by(
        _leaks(original), f"{original.text} As a control, ziggurat-isochronous: {isochronous.text}"
    )


def two_timings(e: CitedResults) -> Judgement:
    """A call of two rounds takes longer than any of one, so the fastest calls are those of one."""
    cycles, rounds = (
        e.starting(_HARDENED, "information", start) for start in ("cycles by", "runs@")
    )
    left, times = rounds.groups[0].calls, list[str]()
    for group in cycles.groups:
        if left > 0:
            left, times = left - group.calls, [*times, f"{group.observed:,}"]
    more = "" if left == 0 else ", and further times"
    return _by(
        left == 0 and len(times) == 2,
        f"Of {_calls(cycles)}, the {rounds.groups[0].calls:,} that accept in their first "
        "round take "
        f"{' or '.join(times)} modelled cycles{more}. Each rejected round adds to that. "
        f"{rounds.text}",
    )


def any_value(e: CitedResults) -> Judgement:
    cycles, path = (
        e.starting(_HARDENED, "information", start) for start in ("cycles by", "path by")
    )
    if len(cycles.groups) < 2:
        raise MissingError(f"All of {_calls(cycles)} took one time.")
    fast, slow = cycles.groups[:2]
    return _by(
        slow.beyond < _BEYOND,
        f"The {fast.calls:,} simulated calls on the fast path give magnitudes up to "
        f"{fast.highest:g}. "
        f"Of the {slow.calls:,} on the slow one, {slow.beyond:,} lie beyond that, up to "
        f"{slow.highest:g}. The path gives {_bits(path)} of the magnitude.",
    )


def table_reads(e: CitedResults) -> Judgement:
    found = e.starting(_HARDENED, "information", "address@")
    evidence = (
        f"The address of the rectangle's entry gives {_bits(found)} of the magnitude, "
        f"in {_calls(found)}."
    )
    return _by(not _leaks(found), evidence)


def _timing(e: CitedResults, target: str, core: str) -> tuple[bool, str]:
    taint, dudect = (e.one(target, check, platform=core) for check in ("taint", "dudect"))
    where = (
        f" taint finds `{taint.findings[0].instruction}` in {taint.findings[0]}."
        if taint.findings
        else " taint finds no leak."
    )
    return _leaks(taint, dudect), f"{dudect.text}{where}"


def gaussian_function(core: str, e: CitedResults) -> Judgement:
    leaks, evidence = _timing(e, "gauss-exp-published", core)
    if leaks:
        evidence += (
            " With products of 16-bit halves, as in gauss-exp-ct: "
            f"{_timing(e, 'gauss-exp-ct', core)[1]}"
        )
    return _by(not leaks, evidence)


def fixed_pattern(family: str, e: CitedResults) -> Judgement:
    merge, search = (
        e.one(f"{family}-{name}", "tvla", channel="address")
        for name in ("merge-exchange", "binary-search")
    )
    return _by(
        _leaks(search) and not _leaks(merge),
        f"Merge-exchange: {merge.text} Binary search: {search.text}",
    )


def fixed_cycles(e: CitedResults) -> Judgement:
    merge, search = (e.one(f"rtl-{name}", "dudect") for name in ("merge-exchange", "binary-search"))
    return _by(
        not _leaks(merge, search), f"Merge-exchange: {merge.text} Binary search: {search.text}"
    )


def no_power(e: CitedResults) -> Judgement:
    data, power, search = (
        e.one(f"rtl-{name}", "tvla", channel=channel)
        for name, channel in (
            ("merge-exchange", "data"),
            ("merge-exchange", "power"),
            ("binary-search", "power"),
        )
    )
    signals = ", ".join(finding.function or "" for finding in power.findings[:4])
    return _by(
        not _leaks(data, power),
        f"Merge-exchange on data: {data.text} On power: {power.text}"
        + f" The strongest signals are {signals}." * bool(signals)
        + f" Binary search on power: {search.text}",
    )


def _curve(result: Result) -> Curve:
    if not result.charts:
        raise MissingError(f"{result.target} was tried at one noise alone.")
    return result.charts[0].curves[0]


def _compared(first: Result, second: Result) -> tuple[bool, bool, str]:
    """Whether templates do clearly better on the first at some noise; clearly worse; and how
    well."""
    a, b = _curve(first), _curve(second)
    if a.x != b.x:
        raise MissingError(f"{first.target} and {second.target} were tried at different noises.")
    noises, ours, theirs = (", ".join(f"{v:.0f}" for v in values) for values in (a.x, a.y, b.y))
    return (
        any(low > high for low, high in zip(a.low, b.high, strict=True)),
        any(high < low for high, low in zip(a.high, b.low, strict=True)),
        f"At noises of {noises} bits, templates succeed on {ours}% of "
        f"{first.metrics['held_out']:,} simulated traces of {first.target}, "
        f"and on {theirs}% for {second.target}.",
    )


def less_power(batch: str, e: CitedResults) -> Judgement:
    merge, search = (
        e.one(f"cdt-{name}{batch}", "template", subject="power by output:value")
        for name in ("merge-exchange", "binary-search")
    )
    better, worse, evidence = _compared(merge, search)
    if not (better or worse):
        return "not-testable", f"{evidence} The 95% intervals overlap at every noise."
    if not better:
        power = e.one("cdt-merge-exchange", "tvla", channel="power")
        evidence += f" That is for linear templates, in software. tvla on power: {power.text}"
    return _by(not better, evidence)


def _signs(e: CitedResults) -> list[Result]:
    names = ("cdt-merge-exchange[batch=2,sign=key]", "cdt-merge-exchange[batch=2]")
    return [e.one(name, "template", subject="power by output:sign") for name in names]


def sign_bias(e: CitedResults) -> Judgement:
    """A magnitude whose keys are odd in number has one more of one sign."""
    family = Cdt.model_validate(e.build(_signs(e)[0]).parameters)
    bounds = [*family.table(), 2**family.precision]
    odd = sum((high - low) % 2 for low, high in pairwise(bounds[1:]))
    distance = math.log2(odd) - family.precision - 1 if odd else -math.inf
    return (
        "not-testable",
        f"No sample could show it. By this build's table, {odd} magnitudes have an odd number of "
        f"keys, so the statistical distance from an independent sign is 2^{distance:.1f}.",
    )


def sign_power(e: CitedResults) -> Judgement:
    reused, fresh = _signs(e)
    better, _, evidence = _compared(reused, fresh)
    if not better and min(_curve(fresh).high) >= 100:
        return (
            "not-testable",
            f"{evidence} A fresh sign is always read too, so nothing can be worse.",
        )
    return _by(not better, evidence + " Either way, the sign leaks." * _leaks(fresh))


def shuffling(e: CitedResults) -> Judgement:
    time = e.one("knuth-yao-shuffled", "grouped", subject="cycles by output:magnitude")
    shuffled, plain = (e.one(f"knuth-yao-{name}", "template") for name in ("shuffled", "lut"))
    columns, cycles = (
        e.starting("knuth-yao[batch=1]", "information", start) for start in ("runs@", "cycles by")
    )
    return _by(
        not _leaks(time, shuffled),
        f"A shuffle hides places, not values. For the first of 16 shuffled samples: {time.text} "
        f"One plain walk's columns give {_bits(columns)} of its magnitude, and its cycles "
        f"{_bits(cycles)}. {_compared(shuffled, plain)[2]}",
    )


def sams2(e: CitedResults) -> Judgement:
    results = [
        r
        for name in ("ntt-sams2", "ntt-neon")
        for c in ("taint", "dudect")
        for r in e.all(name, check=c)
    ]
    if leaks := [r for r in results if _leaks(r)]:
        return "refuted", " ".join(f"{r.target} on {r.platform}: {r.text}" for r in leaks)
    cores = ", ".join(dict.fromkeys(r.platform for r in results))
    calls = min(int(r.metrics["measurements"] or 0) for r in results if r.check == "dudect")
    return "held", (
        f"In the scalar and the NEON transform, taint finds no leak, nor does dudect in {calls:,} "
        f"calls each, on the simulated {cores}."
    )


def _cycles(e: CitedResults, target: str, core: str) -> int:
    return e.cost(e.one(target, "dudect", platform=core)).cycles


def saber_faster(core: str, e: CitedResults) -> Judgement:
    ntt, toom = (_cycles(e, name, core) for name in ("saber-ntt", "saber-toom-cook"))
    return _by(
        ntt < toom,
        f"{ntt:,} modelled cycles against {toom:,} for Toom-Cook: a ratio of {toom / ntt:.2f}.",
    )


def saber_price(e: CitedResults) -> Judgement:
    core = "cortex-m3"
    (leaks, evidence), (still, _) = (
        _timing(e, name, core) for name in ("saber-ntt", "saber-ntt-m3")
    )
    if not leaks:
        return "held", evidence
    short, toom = (_cycles(e, name, core) for name in ("saber-ntt-m3", "saber-toom-cook"))
    return _by(
        short < toom and not still,
        f"{evidence} Without long multiplications, "
        f"{'it still leaks' if still else 'no leak is found'}, "
        f"and it takes {short:,} modelled cycles against {toom:,} for Toom-Cook.",
    )
