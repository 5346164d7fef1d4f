"""Compares two runs, to tell which findings were fixed and which are new."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from leakbench.reports.matrix import sample_sizes, title_of
from leakbench.reports.plain import cause_of, identity, name_of, pair_of
from leakbench.reports.ranking import findings_of, is_conclusive, rerun_key
from leakbench.results import Finding, Result, Run, counted

Status = Literal["fixed", "new", "still there", "not re-tested"]
_Occurrences = list[tuple[Result, Finding]]
# Metrics that change what a check can see.
_CONDITIONS = (
    "noise",
    "alpha",
    "window",
    "window_call",
    "windows",
    "fixed",
    "fixed_values",
    "model",
    "model_sha256",
    "leakage",
    "elements_off",
    "pair_window",
)


@dataclass(frozen=True)
class Change:
    """Records what became of one finding between two runs.

    `finding` is the later run's version, if that run has one. `note` qualifies the status.
    """

    status: Status
    target: str
    finding: Finding
    checks: tuple[str, ...]
    note: str = ""

    @property
    def place(self) -> str:
        finding = self.finding
        if not (finding.file or finding.function):
            return "; ".join(self.checks)
        where = f" ({finding.element})" if finding.cause else ""
        return " with ".join(map(str, pair_of(finding))) + where


def _by_identity(run: Run) -> dict[object, _Occurrences]:
    """Group a run's findings by a key that survives moving or reformatting their lines."""
    seen: dict[object, _Occurrences] = {}
    for result in run.results:
        for finding in findings_of(result):
            key = frozenset(identity(result.target, each) for each in pair_of(finding))
            # Two leaks without a source file differ only in the subject of their study.
            study = None if finding.file else result.subject and title_of(result)
            seen.setdefault((key, study, cause_of(finding)), []).append((result, finding))
    return seen


def _listed(words: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(words))


def _caveats(old: Result, new: Result) -> Iterable[str]:
    """Yield the reasons why a finding's absence from `new` may not mean that it was fixed."""
    for noun, before in sample_sizes(old).items():
        if (after := sample_sizes(new).get(noun, 0)) < before:
            yield f"{new.check} took fewer {noun}s than before ({after:,} against {before:,})"
    for key in _CONDITIONS:
        if old.metrics.get(key) != new.metrics.get(key):
            yield f"{new.check} ran with another {key}"
    if new.verdict == "leak":
        yield f"{new.check} still finds a leak in this target"


def _tested_hash(run: Run, result: Result) -> object:
    """Return the hash of the recording or the binary that a result tested."""
    hashes = (b.sha256 for b in run.provenance.builds if b.build_key == result.build_key)
    return result.metrics.get("traces_sha256") or next(hashes, None)


def _status_of_absent(
    seen: _Occurrences, later: dict[object, Result], before: Run, after: Run
) -> tuple[Status, str]:
    """Return the status and the note of a finding that only the earlier run has."""
    if missing := [name_of(old) for old, _ in seen if rerun_key(old) not in later]:
        return "not re-tested", f"The later run has no full verdict from {_listed(missing)}."
    caveats = _listed(each for old, _ in seen for each in _caveats(old, later[rerun_key(old)]))
    if any(
        _tested_hash(before, old) == _tested_hash(after, later[rerun_key(old)]) is not None
        for old, _ in seen
    ):
        same = "The binary or recording is the same, so nothing was fixed: the test has changed."
        return "not re-tested", same + (caveats and f" Also, {caveats}.")
    return "fixed", caveats and f"But {caveats}."


def _line_count(seen: _Occurrences) -> int:
    """Return on how many lines a finding's source text leaks, in the result that has the most."""
    lines = {(id(result), finding.line) for result, finding in seen}
    return max(Counter(result for result, _ in lines).values())


def compare(before: Run, after: Run) -> list[Change]:
    """Return each finding of either run, with what became of it."""
    old, new = _by_identity(before), _by_identity(after)
    earlier, later = (
        {rerun_key(r): r for r in run.results if is_conclusive(r)} for run in (before, after)
    )
    changes = []
    for key, seen in (old | new).items():
        status: Status
        if key not in new:
            status, note = _status_of_absent(seen, later, before, after)
        elif key not in old:
            tested = any(rerun_key(result) in earlier for result, _ in seen)
            status, note = "new", "" if tested else "The earlier run did not test for it."
        elif (more := _line_count(seen) - _line_count(old[key])) > 0:
            status, note = (
                "new",
                f"This text leaked before, and now does on {counted(more, 'more line')}.",
            )
        else:
            status, note = "still there", ""
        checks = tuple(dict.fromkeys(name_of(result) for result, _ in seen))
        changes.append(Change(status, seen[0][0].target, seen[0][1], checks, note))
    return sorted(
        changes, key=lambda c: (get_args(Status).index(c.status), c.finding.kind == "power")
    )


def tally(changes: Iterable[Change]) -> str:
    counts = Counter(change.status for change in changes)
    return ", ".join(f"{counts[status]:,} {status}" for status in get_args(Status))
