"""Merges the leaks of all checks, platforms and builds into findings, and ranks them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from leakbench.elements import WORDING
from leakbench.reports.matrix import VALUE_CHANNELS, is_study, numeric_metric, order_of
from leakbench.reports.plain import cause_of, pair_of
from leakbench.results import Excerpt, Finding, Kind, Result, Run

GRADES = ("secret recovered", "time or flow", "first order", "higher order")
_RECOVERED = 0.5  # the least `recovered_fraction` that earns the grade "secret recovered"
_KINDS: dict[str | None, Kind] = {None: "timing", "control": "branch", "address": "address"}
_TITLES = {
    "branch": "A branch depends on the secret",
    "address": "A memory address depends on the secret",
    "latency": "A variable-time instruction takes the secret",
    "timing": "The time of a call depends on the secret",
    "power": "Power depends on the secret",
}


def _title_of_cause(finding: Finding) -> str:
    """Return the title of a finding of probing."""
    if finding.cause != "transition":
        unmasked = finding.cause == "value"
        return "A value is not masked" if unmasked else "Shares lie side by side in one word"
    places = {str(name): wording.place for name, wording in WORDING.items()}
    return f"Two values meet {places.get(finding.element or '', 'in the core')}"


def findings_of(result: Result) -> list[Finding]:
    """Return a result's findings. A leak that names no line gets one finding without a location."""
    if result.verdict != "leak":
        return []
    kind = "power" if result.channel in VALUE_CHANNELS else _KINDS[result.channel]
    return result.findings or [Finding(kind=kind)]


def rerun_key(result: Result) -> object:
    """Return a key that two results share if they are the same check of the same build."""
    return result.build_key, result.simulated, result.check, result.slot


def is_conclusive(result: Result) -> bool:
    """Return whether a result has a verdict and is complete, so that it lists every finding."""
    return result.decided and not result.incomplete


def recovered_fraction(result: Result) -> float:
    """Return how much of the secret an attack recovered, from 0 to 1.

    That is the share of the secret's parts, or how far the success rate is from guessing to 100%.
    """
    if result.verdict != "leak":
        return 0
    if parts := numeric_metric(result, "parts"):
        return numeric_metric(result, "recovered_parts") / parts
    success, baseline = numeric_metric(result, "success"), numeric_metric(result, "baseline")
    return (success - baseline) / (1 - baseline) if success > baseline and baseline < 1 else 0


class Occurrence(NamedTuple):
    """Pairs a finding with one result that reports it, and with excerpts of the code there."""

    result: Result
    finding: Finding
    excerpt: Excerpt | None
    partner_excerpt: Excerpt | None

    @property
    def max_t(self) -> float | None:
        """Return the largest |t| on this line, or for power with none, that of the trace."""
        whole = self.result.metrics.get("max_t") if self.finding.kind == "power" else None
        return self.finding.max_t or whole

    @property
    def strength(self) -> tuple[int, bool, bool, bool, float]:
        """Return a sort key that favours a lower order, tvla, the channel `power`, then higher |t|.

        `data` has no noise, so its t cannot be compared with that of `power`.
        """
        result, size = self.result, self.max_t or 0
        tvla, noisy = result.check == "tvla", result.channel == "power"
        return -order_of(result), size > 0, tvla, noisy, size

    @property
    def instruction(self) -> str | None:
        """Return the instruction's text. Some stored findings have it in their excerpt alone."""
        code = self.excerpt.code if self.excerpt else []
        listed = (text for address, text, _ in code if address == self.finding.address)
        return self.finding.instruction or next(listed, None)


@dataclass
class Line:
    """Collects the results that report one source line, or one pair of lines."""

    occurrences: list[Occurrence] = field(default_factory=list)

    @cached_property
    def shown(self) -> list[Occurrence]:
        """Return the best-documented occurrence of each build that has an excerpt, best first.

        If no build has an excerpt, return the best occurrence alone.
        """
        fullest = sorted(
            self.occurrences,
            key=lambda s: (bool(s.excerpt), bool(s.finding.secrets), s.strength),
            reverse=True,
        )
        builds: dict[object, Occurrence] = {}
        for occurrence in (each for each in fullest if each.excerpt):
            builds.setdefault(occurrence.result.build_key, occurrence)
        return [*builds.values()] or fullest[:1]

    @property
    def finding(self) -> Finding:
        return self.shown[0].finding

    @cached_property
    def strongest(self) -> Occurrence:
        return max(self.occurrences, key=lambda occurrence: occurrence.strength)

    @cached_property
    def witnessed(self) -> Occurrence:
        """Return the occurrence with the best witness, or if none has one, any that sought one."""
        return max(
            (*self.shown, *self.occurrences),
            key=lambda s: (
                bool(s.finding.witness),
                {None: 0, False: 1, True: 2}[s.finding.confirmed],
            ),
        )


@dataclass
class Ranked:
    """Describes one finding of the report: a leaking line of a target, with its rank.

    All lines of a target that leak in power are one finding, unless probing has told their causes
    apart. Then each cause is one.
    """

    run: int
    target: str
    kind: Kind
    accepted: bool
    control: bool  # whether the target is meant to leak; then `number` is no rank
    lines: list[Line] = field(default_factory=list)
    number: int = 0

    @property
    def label(self) -> str:
        return f"{'C' if self.control else 'F'}{self.number}"

    @cached_property
    def results(self) -> list[Result]:
        """Return the results that show this finding, with the most successful attack first."""
        found = {id(s.result): s.result for line in self.lines for s in line.occurrences}
        line = self.lines[0]
        first = (line.strongest if self.kind == "power" else line.shown[0]).result
        return sorted(found.values(), key=lambda r: (-recovered_fraction(r), r is not first))

    @property
    def unexpected(self) -> bool:
        """Return whether it is neither accepted by a baseline nor expected by the manifest."""
        return not self.accepted and any(result.unexpected for result in self.results)

    @property
    def placed(self) -> list[Line]:
        """Return the lines that have a known file or function."""
        return [line for line in self.lines if line.finding.file or line.finding.function]

    @cached_property
    def order(self) -> int:
        """Return the lowest order that leaks, or 0 if only χ² does, as it tests all at once."""
        return min((order_of(r) for r in self.results if r.check != "chi2"), default=0)

    @property
    def max_t(self) -> float | None:
        """Return the |t| by which a power finding is ranked, which is the one shown beside it."""
        return self.lines[0].strongest.max_t if self.tier >= 2 else None

    @property
    def tier(self) -> int:
        """Return the severity as an index of GRADES, where 0 is the worst."""
        if recovered_fraction(self.results[0]) >= _RECOVERED:
            return 0
        return 1 if self.kind != "power" else 2 if self.order <= 1 else 3

    @property
    def grade(self) -> str:
        if self.control or self.accepted:
            return "control" if self.control else "accepted"
        return "order unknown" if self.tier == 2 and not self.order else GRADES[self.tier]

    @property
    def title(self) -> str:
        best = self.results[0]
        if self.tier == 0 and best.check == "cpa":
            got, parts = (numeric_metric(best, key) for key in ("recovered_parts", "parts"))
            return f"Correlation recovers {got:,} of the secret's {parts:,} parts"
        if self.tier == 0:
            value = (best.subject or "").partition(" by ")[2] or "a secret value"
            success = numeric_metric(best, "success")
            return f"Templates read {value} from {success:.1%} of single traces"
        if self.kind != "power" and not self.placed and all(map(is_study, self.results)):
            subjects = dict.fromkeys(result.subject or result.check for result in self.results)
            return f"A value shows in the time or flow of a call: {'; '.join(subjects)}"
        if self.kind == "branch" and best.compiler == "verilator":
            return "A control signal depends on the secret"
        if (finding := self.lines[0].finding).cause and self.kind == "power" and self.tier < 3:
            return _title_of_cause(finding)
        return _TITLES[self.kind] + (f", at order {self.order}" if self.tier == 3 else "")


def current_results(runs: Sequence[Run]) -> Iterator[tuple[int, Result]]:
    """Yield the results that no later run has replaced, each with its run's number."""
    numbered = [(number, result) for number, run in enumerate(runs) for result in run.results]
    tried = {rerun_key(result): number for number, result in numbered}
    judged = {rerun_key(result): number for number, result in numbered if is_conclusive(result)}
    for number, result in numbered:
        if (judged if result.decided else tried).get(rerun_key(result), 0) <= number:
            yield number, result


def _merged(runs: Sequence[Run]) -> list[Ranked]:
    excerpts = [{(e.build_key, e.address): e for e in run.excerpts}.get for run in runs]
    merged: dict[object, Ranked] = {}
    lines: dict[object, Line] = {}
    for number, result in current_results(runs):
        for f in findings_of(result):
            place = None if f.kind == "timing" else (f.file, f.line, f.function)
            head = number, result.target, f.kind, bool(f.accepted), result.control
            key = head, cause_of(f) if f.kind == "power" else place
            ranked = merged.setdefault(key, Ranked(*head))
            pair = key, *((each.file, each.line, each.function) for each in pair_of(f))
            if pair not in lines:
                ranked.lines.append(lines.setdefault(pair, Line()))
            own, other = (
                excerpts[number]((result.build_key, at.address))
                if at and at.address is not None
                else None
                for at in (f, f.partner)
            )
            lines[pair].occurrences.append(Occurrence(result, f, own, other))
    for ranked in merged.values():
        ranked.lines.sort(
            key=lambda line: (
                bool(line.finding.file or line.finding.function),
                line.strongest.strength,
            ),
            reverse=True,
        )
    return [*merged.values()]


def rank(runs: Sequence[Run]) -> list[Ranked]:
    """Return the findings of the runs, in the order that docs/report.md describes.

    Those of controls come last, and are numbered apart.
    """
    findings = _merged(runs)
    targets: dict[str, list[Result]] = {}
    for _, result in current_results(runs):
        targets.setdefault(result.target, []).extend([result] if result.verdict == "leak" else [])
    weights = {
        target: (
            -max(map(recovered_fraction, leaks), default=0),
            *(-max((numeric_metric(r, key) for r in leaks), default=0) for key in ("bits", "snr")),
            -len(leaks),
            position,
        )
        for position, (target, leaks) in enumerate(targets.items())
    }

    def order(each: Ranked) -> tuple[object, ...]:
        size = [recovered_fraction(each.results[0]), 0, each.max_t, each.max_t][each.tier] or 0
        within = each.kind == "timing", -len(each.results)
        return each.control, each.accepted, each.tier, -size, weights[each.target], within

    findings.sort(key=order)
    for _, alike in groupby(findings, key=lambda each: each.control):
        for number, each in enumerate(alike, start=1):
            each.number = number
    return findings
