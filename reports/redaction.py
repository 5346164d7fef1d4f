"""Removes the source and the secrets from a run.

The fields to keep are listed, rather than those to remove, so that a field added later stays out.
"""

import re
from collections.abc import Mapping
from typing import Any

from leakbench.locations import Location
from leakbench.metrics import Metrics
from leakbench.reports.project_paths import from_the_top
from leakbench.results import BuildRecord, Finding, Result, Run, RunWarning

LEFT_OUT = "[redacted]"
_MARK = "redacted"  # a key of the provenance's `report`
# The fields that are kept as they are.
_LOCATION_FIELDS = {"function", "file", "line"}
_FINDING_FIELDS = {
    *_LOCATION_FIELDS,
    *("kind", "samples", "cycle", "max_t", "secrets", "accepted", "call"),
    *("element", "cause", "remedy", "confirmed"),
}
_RESULT_FIELDS = {
    *("target", "platform", "compiler", "opt", "check", "channel", "order", "subject", "verdict"),
    *("family", "variant", "control", "simulated", "expected", "same_code_as"),
    *("histogram", "charts", "proof", "proof_required"),
}
_TEXT_METRICS = {
    *("unit", "window", "recording", "classes", "class_order", "plotted", "scope", "firmware"),
    *("windows", "model", "leakage", "elements_off"),
}
_QUOTED = re.compile(r'`[^`]*`?|(?<=after printing )".*')
_SECRET_METRICS = "fixed", "cut"
# Matches the values at which a grouped study splits a secret in two, in that study's sentences.
_CUTS = re.compile(
    r"(?<=values up to )\S+|(?<=calls on a side \()[^)]*|(?<=values lie past ).*?(?= to test)"
)
_ABSOLUTE = r"(-I|-L|-i[a-z]+|-[\w-]+=|@|)/{}/"
_FOLDERS_OF_WORD = re.compile("^" + _ABSOLUTE.format(".+"), re.DOTALL)
_FOLDERS_IN_TEXT = re.compile(r"(?<=[\s(='\",])" + _ABSOLUTE.format(r"[^\s:;,]+"))
_THROUGH_HOME = re.compile(r"(\.\./)+(root|(home|Users)/[^/]+)(?![^/])")


def is_redacted(run: Run) -> bool:
    return _MARK in run.provenance.report


def _only(record: Any, fields: set[str]) -> dict[str, Any]:
    return {name: getattr(record, name) for name in fields}


def _sentence(text: str | None) -> str | None:
    """Return the first line of a message, without quoted code or secret values.

    Messages quote code in backticks, and other programs' output after their first line.
    """
    return text and _CUTS.sub(LEFT_OUT, _QUOTED.sub(LEFT_OUT, text.partition("\n")[0]))


def _without_folders(value: Any) -> Any:
    """Return any JSON value with each absolute path cut to its last name, as it may name a user."""
    if isinstance(value, dict):
        return {key: _without_folders(each) for key, each in value.items()}
    if isinstance(value, list) and value and not isinstance(value[0], int | float):
        return [*map(_without_folders, value)]
    if not isinstance(value, str) or "/" not in value:
        return value
    value = _FOLDERS_IN_TEXT.sub(r"\1…/", _FOLDERS_OF_WORD.sub(r"\1…/", value))
    return _THROUGH_HOME.sub("…", value)


def _place(place: Location) -> Location:
    return Location(**_without_folders(_only(place, _LOCATION_FIELDS)))


def redact_finding(finding: Finding) -> Finding:
    return Finding(
        **_without_folders(_only(finding, _FINDING_FIELDS)),
        callers=[*map(_place, finding.callers)],
        detail=_sentence(finding.detail) or "",
        stack=[*map(_place, finding.stack)],
        partner=finding.partner and redact_finding(finding.partner),
    )


def _without_seeds(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values without any key that ends in "seed", at any depth."""
    return {
        key: _without_seeds(value) if isinstance(value, dict) else value
        for key, value in values.items()
        if not key.endswith("seed")
    }


def _settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a run's settings without seeds, or the options that hold an oscilloscope's address."""
    kept = _without_seeds(settings)
    if options := kept.get("oscilloscope_options"):
        kept["oscilloscope_options"] = dict.fromkeys(options, LEFT_OUT)
    return kept


def _metrics(metrics: Metrics) -> dict[str, Any]:
    return {
        key: value
        for key, value in _without_seeds(metrics).items()
        if key not in _SECRET_METRICS
        and (not isinstance(value, str) or key in _TEXT_METRICS or key.endswith("_sha256"))
    }


def _command(words: list[str]) -> list[str]:
    """Return a command line with a placeholder for its seed.

    Every command gets `--seed`, since its absence would give the default seed away.
    """
    kept = [
        word
        for before, word in zip(["", *words], words, strict=False)
        if "--seed" not in (before, word.partition("=")[0])
    ]
    return kept and [*kept, "--seed", "SEED"]


def _result(result: Result) -> Result:
    failed = "The build or a call failed. The message is left out, since it may quote either."
    trace = result.trace
    return Result(
        **_only(result, _RESULT_FIELDS),
        reason=failed if result.verdict == "error" else _sentence(result.reason),
        summary=_sentence(result.summary),
        detectable=_sentence(result.detectable),
        assumptions=[_sentence(each) or "" for each in result.assumptions],
        incomplete=_sentence(result.incomplete),
        findings=[*map(redact_finding, result.findings)],
        refuted=[*map(redact_finding, result.refuted)],
        proof_limit=_sentence(result.proof_limit),
        metrics=_metrics(result.metrics),
        declassified=[
            each.model_copy(update={"source": None, "reason": LEFT_OUT})
            for each in result.declassified
        ],
        never_executed=[*map(_place, result.never_executed)],
        trace=trace and trace.model_copy(update={"places": [*map(_place, trace.places)]}),
        command=_command(result.command),
    )


def _warning(warning: RunWarning) -> RunWarning:
    """Redact a warning, and the command at the end of its text, which may hold the seed."""
    warning = warning.with_command(_command(warning.command))
    return RunWarning(
        kind=warning.kind,
        text=warning.text,
        target=warning.target,
        findings=[*map(redact_finding, warning.findings)],
        command=warning.command,
    )


def _build(build: BuildRecord) -> BuildRecord:
    """Redact a build's macro values, Verilog parameters and hashes of the files that it reads.

    A macro or a design's parameter may hold a key, and so may a short file.
    """
    flags = [
        re.sub(r"=.*", f"={LEFT_OUT}", flag, flags=re.DOTALL)
        if before == "-D" or re.search(r"(^|,)-D|^-G|defsym|define-macro", flag)
        else flag
        for before, flag in zip(["", *build.flags], build.flags, strict=False)
    ]
    changed = {"flags": flags, "parameters": _without_seeds(build.parameters), "beside": {}}
    return build.model_copy(update=changed)


def redact(run: Run) -> Run:
    """Return the run without source text, machine code, secret values, the seed or home paths."""
    run = from_the_top(run)
    provenance = run.provenance
    changed = {
        "seed": 0,
        "settings": [*map(_settings, provenance.settings)],
        "builds": [*map(_build, provenance.builds)],
        "report": provenance.report | {_MARK: "source and secrets"},
    }
    kept = Run(
        provenance=provenance.model_copy(update=changed),
        costs=run.costs,
        stale=[entry.model_copy(update={"source": None}) for entry in run.stale],
        claims=[c.model_copy(update={"evidence": _sentence(c.evidence)}) for c in run.claims],
        warnings=[*map(_warning, run.warnings)],
        results=[*map(_result, run.results)],
    )
    return Run.model_validate(_without_folders(kept.model_dump()))
