"""Gathers everything that the HTML report and the CSV tables say about one run or several."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from leakbench.errors import InputError
from leakbench.reports.changes import Change, compare
from leakbench.reports.matrix import Matrix, Row, basis_of, is_study
from leakbench.reports.overview import Overview
from leakbench.reports.plain import assumptions_of, cell_of, name_of
from leakbench.reports.project_paths import from_the_top
from leakbench.reports.ranking import Ranked, current_results, rank
from leakbench.reports.redaction import is_redacted, redact, redact_finding
from leakbench.results import BuildRecord, Proof, Result, Run, RunWarning

# So that the summary fits one page, it lists fewer findings as its table grows, and a table of more
# variants than this is printed in two columns.
_MOST_IN_ONE_COLUMN = 12
_SUMMARY_ROWS, _FEWEST_HEADLINES, _MOST_HEADLINES = 14, 3, 8

_PROOFS: dict[Proof, str] = {
    "all-inputs": "for all inputs within their ranges",
    "all-secrets": "for all secrets at the public values that were tried",
}


def changes_between(before: Run, after: Run, redacted: bool) -> list[Change]:
    """Compare two runs, and redact the findings if asked.

    Redaction comes second, since findings are matched by their source text.
    """
    changes = compare(before, after)
    return [replace(c, finding=redact_finding(c.finding)) if redacted else c for c in changes]


class Assessment:
    """Holds the verdict matrix, ranked findings, changes and builds that a report presents.

    `results` are those of all runs, and `current` those that no later run has replaced.
    """

    def __init__(self, runs: Sequence[Run], names: Sequence[str], redacted: bool) -> None:
        if not runs or (names and len(names) != len(runs)):
            raise InputError("give at least one run, and a name for each run or for none")
        self.names = names or [f"run {number}" for number in range(1, len(runs) + 1)]
        self.redacted = redacted or any(map(is_redacted, runs))
        self.changes = changes_between(runs[0], runs[1], self.redacted) if len(runs) == 2 else None
        runs = [*map(redact if self.redacted else from_the_top, runs)]
        self.runs, self.matrix, ranked = runs, Matrix(runs), rank(runs)
        self.findings = [each for each in ranked if not each.control]
        self.control_findings = [each for each in ranked if each.control]
        self.results = [r for row in self.matrix.rows for r in row.results + row.studies]
        self.current = [result for _, result in current_results(runs)]
        self.about = {key: text for run in runs for key, text in run.provenance.report.items()}
        self.claims = next((run.claims for run in reversed(runs) if run.claims), [])
        self.targets: dict[str, list[Row]] = {}
        for row in self.matrix.rows:
            self.targets.setdefault(row.target, []).append(row)
        self.builds: dict[str, list[tuple[str, BuildRecord]]] = {}
        for name, run in zip(self.names, runs, strict=True):
            for build in run.provenance.builds:
                self.builds.setdefault(build.target, []).append((name, build))

    @cached_property
    def warnings(self) -> list[RunWarning]:
        """Return the last run's warnings, and earlier ones on targets that were not run again."""
        found, later = list[RunWarning](), set[str]()
        for run in reversed(self.runs):
            own = {result.target for result in run.results} - later
            found += [w for w in run.warnings if run is self.runs[-1] or w.target in own]
            later |= own
        return [*{warning.text: warning for warning in found}.values()]

    @cached_property
    def overview(self) -> Overview:
        return Overview(self.matrix, self.current, self.warnings)

    @cached_property
    def unexecuted(self) -> list[Result]:
        """Return, for each target with lines that never ran, the result that lists the most."""
        unproved = (result for result in self.current if result.proof != "all-inputs")
        ordered = sorted(unproved, key=lambda result: len(result.never_executed))
        return [*{result.target: result for result in ordered if result.never_executed}.values()]

    @property
    def assumptions(self) -> dict[str, list[str]]:
        """Return each assumption behind a verdict, with the checks that made it."""
        return assumptions_of(self.results)

    @property
    def tested(self) -> list[Result]:
        """Return the current results that found no leak, and have no proof."""
        return [r for r in self.current if r.verdict == "no-leak-found" and not r.proof]

    @property
    def proofs(self) -> str:
        """Return a sentence on what the current results' proofs mean, or "" if there are none."""
        kinds = [scope for p, scope in _PROOFS.items() if any(r.proof == p for r in self.current)]
        return (
            "“Proved” means no secret branch, address or variable-time operand, on the model of "
            f"the core and under the listed assumptions: {', or '.join(kinds)}."
            if kinds
            else ""
        )

    @property
    def verdicts(self) -> Counter[str]:
        return Counter(result.verdict for result in self.current)

    @property
    def bases(self) -> Counter[str]:
        """Count the current results by their basis: simulated, measured or recorded."""
        return Counter(map(basis_of, self.current))

    @property
    def scope(self) -> dict[tuple[str, str], list[Result]]:
        """Group the results by check and by basis, with the studies last."""
        groups: dict[tuple[str, str], list[Result]] = {}
        for result in sorted(self.results, key=is_study):
            groups.setdefault((result.check, basis_of(result)), []).append(result)
        return groups

    @cached_property
    def hashes(self) -> dict[str, dict[tuple[str, str], dict[str, None]]]:
        """Return, by target, each (artifact, SHA-256) and the builds or checks that used it."""
        found: dict[str, dict[tuple[str, str], dict[str, None]]] = {}

        def add(target: str, what: str, digest: object, use: str, name: str) -> None:
            uses = found.setdefault(target, {}).setdefault((what, str(digest)), {})
            uses[f"{use}, {name}" if self.runs[1:] else use] = None

        for name, run in zip(self.names, self.runs, strict=True):
            for build in run.provenance.builds:
                add(build.target, "manifest", build.manifest_sha256, build.manifest, name)
                add(build.target, "binary", build.sha256, cell_of(build), name)
            for r in run.results:
                for key, value in r.metrics.items():
                    if key.endswith("_sha256") and value:
                        add(r.target, key.removesuffix("_sha256"), value, name_of(r), name)
        return found

    @property
    def dense(self) -> bool:
        return len(self.targets) > _MOST_IN_ONE_COLUMN

    @property
    def headlines(self) -> list[Ranked]:
        """Return the findings for the summary page, in order of rank.

        If not all fit, each target's highest finding is chosen before any target's second.
        """
        firsts = {each.target: each.number for each in reversed(self.findings)}
        chosen = sorted(self.findings, key=lambda f: (f.accepted, f.number != firsts[f.target]))
        room = min(max(_SUMMARY_ROWS - len(self.targets), _FEWEST_HEADLINES), _MOST_HEADLINES)
        return sorted(chosen[:room], key=lambda each: each.number)
