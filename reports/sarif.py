"""Writes a run as SARIF 2.1.0.

A finding that several checks or builds share becomes one SARIF result, which names them all.
"""

import hashlib
import json
import os
import posixpath
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import quote

from leakbench.reports.plain import cause_of, how_reached, identity, name_of
from leakbench.reports.project_paths import from_the_top
from leakbench.reports.sarif_rules import RULES, descriptors
from leakbench.reports.witnesses import confirmation
from leakbench.results import BuildRecord, Finding, Location, Run

Json = dict[str, Any]

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"


def _message(text: str) -> Json:
    """Return a SARIF message, with braces doubled so that they are not placeholders (3.11.5)."""
    return {"text": text.replace("{", "{{").replace("}", "}}")}


def _location(
    place: Location, build: BuildRecord | None, default_to_manifest: bool = False
) -> Json:
    """Return the SARIF location of a place in the source.

    With `default_to_manifest`, a place that has no file is put in the manifest, since viewers drop
    it otherwise.
    """
    location: Json = {}
    if file := place.file or (build.manifest if default_to_manifest and build else None):
        path = posixpath.normpath(posixpath.join(build.directory if build else "", file))
        line = place.line or 1
        region: Json = {"startLine": line, "startColumn": 1, "endLine": line}
        if place.source:
            region["snippet"] = {"text": place.source}
        artifact = {"uri": quote(os.fsencode(path)), "uriBaseId": "%SRCROOT%"}
        location["physicalLocation"] = {"artifactLocation": artifact, "region": region}
    if place.function:
        location["logicalLocations"] = [{"name": place.function, "kind": "function"}]
    return location


def _code_flows(finding: Finding, build: BuildRecord | None) -> list[Json]:
    """Return the calls that lead to a finding, from the function under test inwards.

    GitHub shows these, and not `stacks`. Each of their steps must have a file.
    """
    places = [place for place in reversed(finding.stack) if place.file]
    texts = [f"{outer.function} calls {inner.function}." for outer, inner in pairwise(places)]
    steps = [
        {"location": _location(place, build) | {"message": _message(text)}, "nestingLevel": depth}
        for depth, (place, text) in enumerate(
            zip(places, [*texts, RULES[finding.kind].short], strict=False)
        )
    ]
    return [{"threadFlows": [{"locations": steps}]}] if steps else []


@dataclass
class _Alert:
    """Holds one SARIF result: a finding, and the checks and builds that report it."""

    target: str
    finding: Finding
    build: BuildRecord | None
    suppression_reason: str | None  # the baseline's reason, or the manifest's
    cells: list[str] = field(default_factory=list)
    warning: str | None = None  # the sentence of the warning that it comes from

    def json(self) -> Json:
        finding = self.finding
        words = [
            f"{self.target}: {finding.detail or RULES[finding.kind].short}",
            f"The instruction is `{finding.instruction}`." if finding.instruction else "",
            f"The secret comes from {', '.join(finding.secrets)}." if finding.secrets else "",
            f"It leaks together with {finding.partner}." if finding.partner else "",
            finding.remedy or "",
            f"It is reached {how_reached(finding)}." if how_reached(finding) else "",
            f"It is {confirmation(finding)}." if confirmation(finding) else "",
            self.warning or f"Found by {'; '.join(self.cells)}.",
        ]
        cause = [finding.element] if cause_of(finding) else []
        key = json.dumps([*identity(self.target, finding), *cause])
        fingerprints = {"leakbench/v1": hashlib.sha256(key.encode()).hexdigest()}
        if finding.line_hash:
            fingerprints["primaryLocationLineHash"] = finding.line_hash
        suppressions = (
            [{"kind": "external", "justification": self.suppression_reason}]
            if self.suppression_reason
            else []
        )
        frames = [{"location": _location(place, self.build)} for place in finding.stack]
        return {
            "ruleId": finding.kind,
            "ruleIndex": [*RULES].index(finding.kind),
            "level": "note" if self.suppression_reason else "warning" if self.warning else "error",
            "message": _message(" ".join(filter(None, words))),
            "locations": [_location(finding, self.build, default_to_manifest=True)],
            "stacks": [{"frames": frames}] if frames else [],
            "codeFlows": _code_flows(finding, self.build),
            "partialFingerprints": fingerprints,
            "suppressions": suppressions,
        }


def _alerts(run: Run) -> list[_Alert]:
    builds = {build.target: build for build in run.provenance.builds}
    alerts: dict[object, _Alert] = {}
    for result in run.results:
        expected = result.expected.reason if result.expected.verdict != "no-leak-found" else None
        for finding in result.findings:
            suppression_reason = finding.accepted or expected
            key = (
                result.target,
                finding.kind,
                finding.file,
                finding.line,
                finding.function,
                bool(suppression_reason),
                cause_of(finding),
            )
            alert = alerts.setdefault(
                key, _Alert(result.target, finding, builds.get(result.target), suppression_reason)
            )
            alert.finding = max(
                alert.finding, finding, key=lambda f: (bool(f.secrets), bool(f.confirmed))
            )
            alert.cells.append(name_of(result))
    for warning in run.warnings:
        target = warning.target or ""
        for finding in warning.findings:
            key = target, finding.kind, finding.file, finding.line, finding.function, False, None
            alerts.setdefault(
                key, _Alert(target, finding, builds.get(target), None, [], warning.text)
            )
    return [*alerts.values()]


def write_sarif(run: Run, path: str | Path, *, suppressed: bool = True) -> None:
    """Write a run as SARIF, with paths from the top of its repository.

    Findings that are accepted or expected are marked as suppressed. GitHub ignores that mark, so
    for GitHub pass `suppressed=False`, which leaves them out.
    """
    run = from_the_top(run)
    failed = [r for r in run.results if not r.settled or (r.unexpected and not r.findings)]
    invocation = {
        "executionSuccessful": run.provenance.complete and all(r.settled for r in run.results),
        "exitCode": run.exit_status,
        "toolExecutionNotifications": [
            {
                "level": "error",
                "message": _message(
                    f"{r.target}, {name_of(r)}: {r.verdict}. {r.shortfall or r.text}"
                ),
            }
            for r in failed
        ],
        "toolConfigurationNotifications": [
            {"level": "warning", "message": _message(text)}
            for text in (*(entry.text for entry in run.stale), *(w.text for w in run.warnings))
        ],
    }
    driver = {
        "name": "leakbench",
        "version": run.provenance.versions.get("leakbench", ""),
        "rules": descriptors(),
    }
    results = [alert.json() for alert in _alerts(run) if suppressed or not alert.suppression_reason]
    log = {
        "version": "2.1.0",
        "$schema": _SCHEMA,
        "runs": [{"tool": {"driver": driver}, "invocations": [invocation], "results": results}],
    }
    Path(path).write_text(json.dumps(log, indent=1) + "\n", encoding="utf-8")
