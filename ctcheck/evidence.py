"""Collects what ctgrind or taint has seen of a function, and derives the verdict from it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from leakbench.ctcheck.coverage import never_executed
from leakbench.ctcheck.exploration import Exploration
from leakbench.ctcheck.public_values import PublicValues, value_count
from leakbench.ctcheck.wording import held_sentence, listed, summary_of
from leakbench.errors import KernelError
from leakbench.metrics import Metrics
from leakbench.results import Declassification, Finding, Location, Outcome, counted
from leakbench.targets.inputs import Frames
from leakbench.targets.manifests.manifest import SEED
from leakbench.targets.toolchain.build import Build
from leakbench.targets.toolchain.places import callers_in
from leakbench.verdicts import cut_short, in_doubt, unless_unread

MARKED = "bytes that the code marks"
MOST_WITNESS_BYTES = 16 << 20  # of hexadecimal in one result; further witnesses are not stored


def origin_name(slot: str) -> str:
    """Return the name by which a finding refers to the secret in an argument."""
    return "prepare's seed" if slot == SEED else slot


@dataclass(frozen=True)
class Call:
    """Identifies a tracked call by its initial frame, and its place in its series, from 1."""

    values: PublicValues
    frame: np.void
    number: int


def _in_call(finding: Finding, call: Call) -> Finding:
    """Return a finding with the public values of a call, and that call's place in its series."""
    number = call.number if call.number > 1 else None
    return finding.model_copy(update={"public": call.values.describe(call.frame), "call": number})


@dataclass
class Evidence:
    """Gathers findings and coverage over all the calls and fixed values of one check."""

    build: Build
    declassified: dict[Declassification, None] = field(default_factory=dict)
    executed: set[int] = field(default_factory=set)  # addresses
    doubts: list[str] = field(default_factory=list)  # why finding nothing would be inconclusive
    failure: KernelError | None = None  # the failure of a call with the held inputs
    # A memory error in a call with the held inputs, after which the check goes on.
    memory_error: KernelError | None = None
    calls: int = 0
    held_calls: int = 0  # calls per fixed value, with random secrets and the held public values
    explorations: list[Exploration] = field(default_factory=list)
    _hooks: set[int] = field(default_factory=set)  # the [[declassify]] tables that were applied
    _findings: dict[object, Finding] = field(default_factory=dict)
    _confirmed: dict[object, Finding] = field(default_factory=dict)
    _refuted: list[tuple[Finding, Call]] = field(default_factory=list)
    _witness_bytes: int = 0
    _secrets: dict[object, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))
    _callers: dict[object, dict[Location, None]] = field(default_factory=lambda: defaultdict(dict))
    _values: dict[str, set[bytes]] = field(default_factory=lambda: defaultdict(set))

    @property
    def findings(self) -> list[Finding]:
        """Return one finding per kind and line, with all the secrets and callers that reach it."""
        return [
            self._confirmed.get(key, first).model_copy(
                update={
                    "secrets": [*self._secrets[key]],
                    "callers": [*self._callers[key]],
                    "confirmed": key in self._confirmed,
                }
            )
            for key, first in self._findings.items()
        ]

    def add(self, finding: Finding, call: Call) -> None:
        """Add a finding. The first of its kind on a line records the call's public values."""
        if (key := finding.line_key) not in self._findings:
            self._findings[key] = _in_call(finding, call)
        self._secrets[key] |= dict.fromkeys(finding.secrets)
        self._callers[key] |= dict.fromkeys(callers_in(finding.stack))

    def refute(self, finding: Finding, call: Call) -> None:
        """List a finding as refuted, unless another of its kind stands on its line."""
        self._refuted.append((finding, call))

    def reinstate_refuted(self) -> None:
        """Make findings of all that were refuted, since what that rested on does not hold."""
        while self._refuted:
            self.add(*self._refuted.pop(0))

    def confirm(self, finding: Finding, call: Call) -> None:
        """Let a finding that has a witness stand for its line, once that is added."""
        self._witness_bytes += sum(
            len(text) for each in finding.witness or () for text in each.values()
        )
        if self._witness_bytes > MOST_WITNESS_BYTES:
            finding = finding.model_copy(update={"witness": None})
        self._confirmed[finding.line_key] = _in_call(finding, call)

    def is_confirmed(self, finding: Finding) -> bool:
        return finding.line_key in self._confirmed

    def note_hooks(self, entries: Iterable[int]) -> None:
        """Note that the [[declassify]] tables with these indices were applied in a call."""
        build = self.build
        for entry in sorted(set(entries) - self._hooks):
            self._hooks.add(entry)
            for hook in (hook for hook in build.hooks.applied if hook.entry == entry):
                place = build.places.location(build.program.head(hook.symbol))
                reason = build.manifest.declassify[entry].reason
                self.declassified[Declassification(**dict(place), reason=reason)] = None

    def _unmatched(self) -> list[str]:
        """Return a sentence for each [[declassify]] table that no call has applied."""
        why = self.build.hooks.unapplied
        return [
            f"The [[declassify]] of {entry.function} matched nothing: "
            f"{why.get(i, 'no call came to that function')}."
            for i, entry in enumerate(self.build.manifest.declassify)
            if i not in self._hooks and (i in why or not self.failure)
        ]

    def count(self, values: PublicValues, frames: Frames) -> None:
        """Note that the secrets were followed through calls with these frames."""
        self.calls += len(frames)
        for argument in values.arguments:
            self._values[argument.name] |= {row.tobytes() for row in frames[argument.name]}

    def outcome(
        self, clean: str, assumptions: list[str], unread: list[str], metrics: Metrics
    ) -> Outcome:
        """Return the verdict. `clean` is the sentence for when nothing was found."""
        findings, missed = self.findings, never_executed(self.build, self.executed)
        failures = [failure for each in self.explorations for failure in each.failures]
        held = held_sentence(self.build.manifest, varied=self._values)
        unmatched = self._unmatched()
        lines = {each.line_key: _in_call(each, call) for each, call in self._refuted}
        refuted = [each for key, each in lines.items() if key not in self._findings]
        scope = ", for the public values that are held" if held else ""
        sentences = [
            summary_of(findings) if findings else clean,
            f"The solver refuted {counted(len(refuted), 'finding')}{scope}." if refuted else "",
            "" if findings else self._varied_sentence(),
            "" if findings else held,
            f"{counted(len(missed), 'line')} never ran." if missed else "",
            self._budget_sentence(),
            f"{counted(len(failures), 'further call')} failed; the first time, "
            f"{str(failures[0]).rstrip('.')}."
            if failures
            else "",
            *unmatched,
        ]
        kept = self.build.hooks.out_of_line
        trusted = f"The code's {counted(len(self.declassified), 'declassification')}"
        outcome = Outcome(
            verdict="leak" if findings else "no-leak-found",
            summary=" ".join(filter(None, sentences)),
            findings=findings,
            refuted=refuted,
            declassified=[*self.declassified],
            never_executed=missed,
            assumptions=[
                *assumptions,
                *([held] if held else []),
                *([f"{trusted} may be trusted."] if self.declassified else []),
                *(
                    [
                        f"Inlining {listed(kept)}, which this build prevents for its "
                        "[[declassify]], adds no leak."
                    ]
                    if kept
                    else []
                ),
            ],
            metrics={
                "calls": self.calls,
                "held_calls": self.held_calls,
                "explored_calls": sum(each.calls for each in self.explorations),
                "failed_calls": len(failures),
                **({"unmatched_declassify": "\n".join(unmatched)} if unmatched else {}),
                **metrics,
            },
        )
        if failure := self.failure or self.memory_error:
            return cut_short([[outcome]], failure)[0]
        for doubt in dict.fromkeys(self.doubts):
            outcome = in_doubt(outcome, doubt)
        return unless_unread(outcome, unread)

    def _varied_sentence(self) -> str:
        """Return a sentence on how many values each public argument took, or "" if none varied."""
        parts = []
        for argument in self.build.manifest.slots:
            if taken := len(self._values.get(argument.name, ())):
                size = value_count(argument)
                values = counted(taken, "value")
                if size and size < 2**16:
                    values = f"{'all' if taken == size else f'{taken:,} of'} its {size:,} values"
                parts.append(f"`{argument.name}` took {values}")
        return f"The public {listed(parts)}." if parts else ""

    def _budget_sentence(self) -> str:
        if not any(each.out_of_budget for each in self.explorations):
            return ""
        made = counted(sum(each.calls for each in self.explorations), "call")
        return f"The search for new code used up its budget after {made}."
