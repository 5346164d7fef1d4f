"""What ctgrind or taint has seen of a function, and the verdict that follows from it."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from leakbench.ctcheck.coverage import never_executed
from leakbench.ctcheck.exploration import Exploration
from leakbench.ctcheck.public_values import PublicValues, size_of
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


def origin_name(slot: str) -> str:
    """Return how a finding names the secret in a slot."""
    return "prepare's seed" if slot == SEED else slot


@dataclass(frozen=True)
class Call:
    """One followed call: its frame as it was before, and its place in its series, from 1."""

    values: PublicValues
    frame: np.void
    number: int


@dataclass
class Evidence:
    """Gathers findings and coverage over all the calls and fixed values of one check."""

    build: Build
    declassified: dict[Declassification, None] = field(default_factory=dict)
    executed: set[int] = field(default_factory=set)  # addresses
    doubts: list[str] = field(default_factory=list)  # why finding nothing would be inconclusive
    failure: KernelError | None = None  # of a call with the held inputs
    misuse: KernelError | None = None  # of memory in such a call, which does not end the check
    calls: int = 0
    held_calls: int = 0  # for one fixed value, with random secrets and the held public values
    explorations: list[Exploration] = field(default_factory=list)
    _findings: dict[object, Finding] = field(default_factory=dict)
    _secrets: dict[object, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))
    _callers: dict[object, dict[Location, None]] = field(default_factory=lambda: defaultdict(dict))
    _values: dict[str, set[bytes]] = field(default_factory=lambda: defaultdict(set))

    @property
    def findings(self) -> list[Finding]:
        """One finding of each kind for a line, with all the secrets and callers that reach it."""
        return [
            first.model_copy(
                update={"secrets": [*self._secrets[key]], "callers": [*self._callers[key]]}
            )
            for key, first in self._findings.items()
        ]

    def add(self, finding: Finding, call: Call) -> None:
        key = finding.kind, finding.file, finding.line, finding.function
        if key not in self._findings:
            how = {
                "public": call.values.describe(call.frame),
                "call": call.number if call.number > 1 else None,
            }
            self._findings[key] = finding.model_copy(update=how)
        self._secrets[key] |= dict.fromkeys(finding.secrets)
        self._callers[key] |= dict.fromkeys(callers_in(finding.stack))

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
        sentences = [
            summary_of(findings) if findings else clean,
            "" if findings else self._varied_sentence(),
            "" if findings else held,
            f"{counted(len(missed), 'line')} never ran." if missed else "",
            self._budget_sentence(),
            f"{counted(len(failures), 'further call')} failed; the first time, "
            f"{str(failures[0]).rstrip('.')}."
            if failures
            else "",
        ]
        trusted = f"The code's {counted(len(self.declassified), 'declassification')}"
        outcome = Outcome(
            verdict="leak" if findings else "no-leak-found",
            summary=" ".join(filter(None, sentences)),
            findings=findings,
            declassified=[*self.declassified],
            never_executed=missed,
            assumptions=[
                *assumptions,
                *([held] if held else []),
                *([f"{trusted} may be trusted."] if self.declassified else []),
            ],
            metrics={
                "calls": self.calls,
                "held_calls": self.held_calls,
                "explored_calls": sum(each.calls for each in self.explorations),
                "failed_calls": len(failures),
                **metrics,
            },
        )
        if failure := self.failure or self.misuse:
            return cut_short([[outcome]], failure)[0]
        for doubt in dict.fromkeys(self.doubts):
            outcome = in_doubt(outcome, doubt)
        return unless_unread(outcome, unread)

    def _varied_sentence(self) -> str:
        parts = []
        for argument in self.build.manifest.slots:
            if taken := len(self._values.get(argument.name, ())):
                size = size_of(argument)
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
