"""Writes a run as SARIF 2.1.0.

A finding that several checks or builds share becomes one SARIF result, which names them all.
"""

import hashlib
import json
import os
import posixpath
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from leakbench.reports.plain import how_reached, identity, name_of
from leakbench.results import BuildRecord, Finding, Location, Run

Json = dict[str, Any]

_RULES = {
    "branch": "A branch depends on a secret.",
    "address": "A memory address depends on a secret.",
    "latency": "An instruction whose time depends on its operands takes a secret.",
    "timing": "The time of a call depends on a secret.",
    "power": "Power, simulated or measured, depends on a secret.",
}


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
        region: Json = {"startLine": place.line or 1}
        if place.source:
            region["snippet"] = {"text": place.source}
        artifact = {"uri": quote(os.fsencode(path)), "uriBaseId": "%SRCROOT%"}
        location["physicalLocation"] = {"artifactLocation": artifact, "region": region}
    if place.function:
        location["logicalLocations"] = [{"name": place.function, "kind": "function"}]
    return location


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
            f"{self.target}: {finding.detail or _RULES[finding.kind]}",
            f"The instruction is `{finding.instruction}`." if finding.instruction else "",
            f"The secret comes from {', '.join(finding.secrets)}." if finding.secrets else "",
            f"It leaks together with {finding.partner}." if finding.partner else "",
            f"It is reached {how_reached(finding)}." if how_reached(finding) else "",
            self.warning or f"Found by {'; '.join(self.cells)}.",
        ]
        key = json.dumps(identity(self.target, finding))
        suppressions = (
            [{"kind": "external", "justification": self.suppression_reason}]
            if self.suppression_reason
            else []
        )
        frames = [{"location": _location(place, self.build)} for place in finding.stack]
        return {
            "ruleId": finding.kind,
            "ruleIndex": [*_RULES].index(finding.kind),
            "level": "note" if self.suppression_reason else "warning" if self.warning else "error",
            "message": _message(" ".join(filter(None, words))),
            "locations": [_location(finding, self.build, default_to_manifest=True)],
            "stacks": [{"frames": frames}] if frames else [],
            "partialFingerprints": {"leakbench/v1": hashlib.sha256(key.encode()).hexdigest()},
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
            )
            alert = alerts.setdefault(
                key, _Alert(result.target, finding, builds.get(result.target), suppression_reason)
            )
            alert.finding = (
                alert.finding if alert.finding.secrets or not finding.secrets else finding
            )
            alert.cells.append(name_of(result))
    for warning in run.warnings:
        target = warning.target or ""
        for finding in warning.findings:
            key = target, finding.kind, finding.file, finding.line, finding.function, False
            alerts.setdefault(
                key, _Alert(target, finding, builds.get(target), None, [], warning.text)
            )
    return [*alerts.values()]


def write_sarif(run: Run, path: str | Path) -> None:
    """Write a run as SARIF, with paths relative to the directory that the run was started in."""
    failed = [r for r in run.results if not r.settled or (r.unexpected and not r.findings)]
    invocation = {
        "executionSuccessful": run.provenance.complete and all(r.settled for r in run.results),
        "exitCode": run.exit_status,
        "toolExecutionNotifications": [
            {
                "level": "error",
                "message": _message(
                    f"{r.target}, {name_of(r)}: {r.verdict}. {r.incomplete or r.text}"
                ),
            }
            for r in failed
        ],
        "toolConfigurationNotifications": [
            {"level": "warning", "message": _message(text)}
            for text in (*(entry.text for entry in run.stale), *(w.text for w in run.warnings))
        ],
    }
    rules = [
        {"id": kind, "shortDescription": {"text": text}, "properties": {"tags": ["security"]}}
        for kind, text in _RULES.items()
    ]
    driver = {
        "name": "leakbench",
        "version": run.provenance.versions.get("leakbench", ""),
        "rules": rules,
    }
    results = [alert.json() for alert in _alerts(run)]
    log = {
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "invocations": [invocation], "results": results}],
    }
    Path(path).write_text(json.dumps(log, indent=1) + "\n", encoding="utf-8")
