"""Reads, applies and updates a baseline: a file of accepted findings, as in docs/ci.md.

An entry names a line by its text and its function, so that it survives when the line moves.
"""

import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import tomlkit
from pydantic import Field, PrivateAttr, StringConstraints

from leakbench.campaigns.registry import checks_named
from leakbench.errors import InputError
from leakbench.results import Channel, Finding, Kind, Result, Run, RunWarning, Stale, counted
from leakbench.settings import CheckName, Order
from leakbench.targets.toolchain.places import callers_in
from leakbench.tomlfile import Choices, Many, Table, parse, read_toml

_PLACE = "kind", "file", "function", "source"
_CONDITIONS = "check", "platform", "compiler", "opt", "channel", "order"

Key = tuple[str, Kind, str | None, str | None, str]


class Entry(Table):
    """Holds one `[[accepted]]` table. A condition that is left out matches everything."""

    target: str = Field(description='the target\'s name, such as target = "my-ntt"')
    kind: Kind = Field(description='the finding\'s kind, such as kind = "branch"')
    file: str | None = None
    function: str | None = None
    source: str | None = None
    lines: Annotated[int, Field(ge=1)] = 1
    check: Choices[CheckName] | None = None
    platform: Choices[str] | None = None
    compiler: Choices[str] | None = None
    opt: Choices[str] | None = None
    channel: Choices[Channel] | None = None
    order: Choices[Order] | None = None
    secrets: Many[str] | None = None
    callers: Many[str] | None = None
    causes: Many[str] = Field(default=[])
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] = Field(
        description='why it is harmless, as reason = "…"'
    )

    def covers(self, result: Result) -> bool:
        """Return whether a result meets the entry's conditions, such as check and platform."""
        allowed = ((getattr(self, key), getattr(result, key)) for key in _CONDITIONS)
        return all(choices is None or value in choices for choices, value in allowed)

    def admits(self, finding: Finding) -> bool:
        """Return whether the entry allows a finding's cause, and its every secret and caller."""
        if finding.cause and _without_spaces(_cause(finding)) not in map(
            _without_spaces, self.causes
        ):
            return False
        secrets = self.secrets is None or {*finding.secrets} <= {*self.secrets}
        reviewed = Counter(map(_without_spaces, self.callers or ()))
        callers = (
            self.callers is None or Counter(map(_without_spaces, _callers(finding))) <= reviewed
        )
        return secrets and callers

    @property
    def is_loose(self) -> bool:
        """Return whether the entry lists neither secrets nor callers, and so accepts any."""
        return self.secrets is None and self.callers is None


def _without_spaces(text: str) -> str:
    """Return the text without white space, so that reformatted code still matches."""
    return "".join(text.split())


def _callers(finding: Finding) -> list[str]:
    """Return each calling line as its function and its text, which survive when the line moves."""
    places = finding.callers or (callers_in(finding.stack) if finding.stack else [])
    return sorted(f"{place.function}: {place.source or ''}".strip() for place in {*places})


def _cause(finding: Finding) -> str:
    """Return a cause that probing found, in words that survive when its lines move."""
    partner = finding.partner
    after = f" after {partner.function}: {partner.source or ''}".rstrip() if partner else ""
    return f"{finding.cause} in {finding.element}{after}"


def _key(target: str, place: Finding | Entry) -> Key:
    """Return what an entry and a finding must share to match. It has no line number."""
    return target, place.kind, place.file, place.function, _without_spaces(place.source or "")


def _lines(result: Result) -> dict[Key, set[int | None]]:
    """Return the numbers of the lines on which a result has findings, by their key."""
    lines = defaultdict(set)
    for finding in result.findings:
        lines[_key(result.target, finding)].add(finding.line)
    return lines


class Baseline(Table):
    """Holds the entries of a baseline file, and matches findings against them."""

    format: Literal[1, 2] = Field(description="format = 2")
    accepted: list[Entry] = Field(default=[])

    _name: str = PrivateAttr()
    _entries: dict[Key, list[Entry]] = PrivateAttr()

    def apply(self, result: Result) -> Result:
        """Return the result with the reason of each finding that is accepted.

        If more lines with the same text leak than the entry accepts, the new one cannot be told
        from the others, so none of them is accepted.
        """
        lines = _lines(result)

        def reason(finding: Finding) -> str | None:
            count = len(lines[_key(result.target, finding)])
            return next((entry.reason for entry in self.matching(result, finding, count)), None)

        findings = [f.model_copy(update={"accepted": reason(f)}) for f in result.findings]
        return Result(**result.model_dump(exclude={"findings"}), findings=findings)

    def matching(self, result: Result, finding: Finding, lines: int) -> list[Entry]:
        """Return the entries that accept a finding, given that `lines` lines with its text leak."""
        entries = self._entries.get(_key(result.target, finding), ())
        return [e for e in entries if e.covers(result) and e.admits(finding) and e.lines >= lines]

    @property
    def warnings(self) -> list[RunWarning]:
        loose = sum(entry.is_loose for entry in self.accepted)
        text = (
            f"{self._name} accepts any secret and any caller for {counted(loose, 'finding')}. "
            "`leakbench accept` on this run's results tightens such entries to what it found."
        )
        return [RunWarning(kind="baseline", text=text)] if loose else []

    def stale(self, results: Iterable[Result]) -> list[Stale]:
        """Return the entries whose finding is absent from complete results that would show it."""
        by_target = defaultdict(list)
        for result in results:
            by_target[result.target].append((result, _lines(result)))
        found = []
        for entry in self.accepted:
            key = _key(entry.target, entry)
            relevant = [
                (result, lines)
                for result, lines in by_target[entry.target]
                if entry.covers(result) and _would_find(result.check, entry.kind)
            ]
            complete = all(result.decided and not result.incomplete for result, _ in relevant)
            if relevant and complete and all(key not in lines for _, lines in relevant):
                found.append(
                    Stale(baseline=self._name, **entry.model_dump(include=set(Stale.model_fields)))
                )
        return found


def _would_find(check: str, kind: Kind) -> bool:
    return any(kind in each.finds for each in checks_named([check]))


def load_baseline(path: Path) -> Baseline:
    baseline = parse(Baseline, read_toml(path), str(path))
    baseline._name, baseline._entries = path.name, {}
    for entry in baseline.accepted:
        baseline._entries.setdefault(_key(entry.target, entry), []).append(entry)
    return baseline


def _entry_keys(seen: list[tuple[Result, Finding, int]]) -> dict[str, Any]:
    """Return the keys of an entry that accepts these findings of one line, and no more."""
    keys: dict[str, Any] = {}
    if (lines := max(count for _, _, count in seen)) > 1:
        keys["lines"] = lines
    for condition in _CONDITIONS:
        values = [*dict.fromkeys(getattr(result, condition) for result, _, _ in seen)]
        if None not in values:
            keys[condition] = values if values[1:] else values[0]
    callers: Counter[str] = Counter()
    for _, finding, _ in seen:
        callers |= Counter(_callers(finding))
    secrets = sorted({secret for _, finding, _ in seen for secret in finding.secrets})
    if causes := sorted({_cause(finding) for _, finding, _ in seen if finding.cause}):
        keys["causes"] = causes
    # Only ctgrind, taint and probing can tell secrets apart.
    return (
        keys | ({"secrets": secrets} if secrets else {}) | {"callers": sorted(callers.elements())}
    )


def accept_findings(run: Run, path: str | Path, reason: str) -> int:
    """Add the findings of a run's unexpected leaks to a baseline file. Return how many entries."""
    return update_baseline(run, Path(path), reason)[0]


def update_baseline(run: Run, file: Path, reason: str) -> tuple[int, int]:
    """Add a run's unexpected findings to a baseline, and tighten entries that accept too much.

    Return the number of entries that were added, and the number that were tightened.
    """
    if not reason.strip():
        raise InputError("the reason is empty: say why these findings are harmless")
    baseline = load_baseline(file) if file.exists() else None
    new: dict[object, list[tuple[Result, Finding, int]]] = defaultdict(list)
    loose: dict[int, list[tuple[Result, Finding, int]]] = defaultdict(list)
    for result in map(baseline.apply, run.results) if baseline else run.results:
        lines = _lines(result)
        for finding in result.findings:
            key = _key(result.target, finding)
            seen = result, finding, len(lines[key])
            if result.unexpected and not finding.accepted:
                # Channels and orders are kept apart, lest one entry accept all their pairs.
                new[key, result.channel, result.order].append(seen)
            if baseline:
                for entry in (entry for entry in baseline.matching(*seen) if entry.is_loose):
                    loose[baseline.accepted.index(entry)].append(seen)

    text = file.read_text("utf-8-sig") if baseline else "format = 2"
    document = tomlkit.parse(text.rstrip("\n") + "\n")
    if not document.get("accepted"):
        document.pop("accepted", None)
    entries = document.get("accepted", tomlkit.aot())
    for number, findings in loose.items():
        tighter = _entry_keys(findings)
        for name in ("channel", "order", "secrets", "callers"):
            if name in tighter and name not in entries[number]:
                entries[number][name] = tighter[name]
    for findings in new.values():
        result, finding, _ = findings[0]
        place = {key: text for key in _PLACE if (text := getattr(finding, key)) is not None}
        entries.append(
            {"target": result.target, **place, **_entry_keys(findings), "reason": reason}
        )
    if new or loose:
        document["format"] = 2
        document.setdefault("accepted", entries)
    if new or loose or not baseline:
        _replace_atomically(file, tomlkit.dumps(document))
    return len(new), len(loose)


def _replace_atomically(file: Path, text: str) -> None:
    """Replace the file atomically, so that a full disk loses no entry."""
    target = file.resolve()
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        draft = Path(scratch, target.name)
        draft.write_text(text, encoding="utf-8")
        load_baseline(draft)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
