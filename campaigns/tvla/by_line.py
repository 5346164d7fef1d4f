"""Attributes leaking samples to source lines, and never to a line that they may not belong to."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from leakbench.analysis.moments import Counts
from leakbench.analysis.paths import PathTally
from leakbench.analysis.ttest import Assessment
from leakbench.campaigns.probing.samples import SampleCauses
from leakbench.campaigns.tvla.accumulator import Accumulator
from leakbench.campaigns.tvla.assessment import Assessed
from leakbench.campaigns.tvla.attribution import KINDS, VALUES, Attribution
from leakbench.campaigns.tvla.divergence import Divergence, exact_divergence, significant_divergence
from leakbench.campaigns.tvla.visits import VisitSink
from leakbench.capture.reference import Reference
from leakbench.capture.source import KnownPaths
from leakbench.locations import Location
from leakbench.metrics import T_CAP, TvlaMetrics
from leakbench.results import Channel, Finding, Kind, counted
from leakbench.targets.toolchain.places import blamed, callers_in

_DETAILS: dict[Kind, str] = {
    "branch": "Paths part here, depending on the secret.",
    "address": "The address that is accessed here depends on the secret.",
    "power": "The values that are handled here, or that they replace, depend on the secret.",
}

# Returns findings, which it is given by their strongest samples, with their causes.
_Explain = Callable[[Mapping[int, Finding]], list[Finding]]


class ByPath(Attribution):
    """Compares the paths, addresses and lengths of calls, of a source that knows them."""

    def __init__(self, calls: KnownPaths, accumulator: Accumulator, alpha: float | None) -> None:
        """Without an `alpha`, only the secret varies, and any difference is a leak."""
        self.calls, self.paths, self._gathered = calls, accumulator.paths, accumulator.visits
        self.divergence = (
            significant_divergence(accumulator, calls, alpha)
            if alpha
            else exact_divergence(accumulator, calls.reference)
        )

    def causes(self, assessed: Assessed) -> list[str]:
        found, channel = self.divergence, assessed.channel
        causes = {
            "the path": channel == "control" and found.branches.size > 0,
            "the sequence of addresses": channel == "address" and found.bus,
            "the length of a trace": found.length,
        }
        return [f"{what} depends on the secret" for what, shown in causes.items() if shown]


class ByLine(ByPath):
    """Names the source lines of a processor's leaks."""

    _visits: Mapping[Channel, Assessment] = {}
    sample_causes: SampleCauses | None = None  # without it, findings name no element

    def align_by_visit(self, channels: Sequence[Channel], alpha: float) -> None:
        """If paths diverge, compare like instructions. That may take the same traces again."""
        values = [channel for channel in channels if channel in VALUES]
        if values and self.paths.first_branch.any():
            sink, traces = self._gathered, self.paths.traces.sum()
            if not sink or sink.traces != traces:
                sink = VisitSink(values, self.calls.reference)
                self.calls.take(range(traces), sink)
            self._visits = {channel: test.assess(alpha) for channel, test in sink.tests.items()}

    def by_visit(self, channel: Channel) -> Assessment | None:
        return self._visits.get(channel)

    def metrics(self) -> TvlaMetrics:
        return {
            "parted_at": self.calls.first_sample + self.paths.aligned - 1
            if self.paths.first_branch.any()
            else None
        }

    def place_of(self, sample: int) -> Location | None:
        return (
            blamed(self.calls.reference.stack_at(sample)) if sample < self.paths.aligned else None
        )

    def findings(self, assessed: Assessed) -> tuple[list[Finding], str | None]:
        channel = assessed.channel
        visits = self.by_visit(channel) if assessed.order == 1 else None
        reference = self.calls.reference
        causes = self.sample_causes
        explain = partial(causes.explained, order=assessed.order) if causes else None
        return _lines_of(
            self.paths, reference, channel, assessed.whole, self.divergence, visits, explain
        ), None


def _lines_of(
    paths: PathTally,
    reference: Reference,
    channel: Channel,
    assessment: Assessment,
    divergence: Divergence,
    visits: Assessment | None,
    explain: _Explain | None,
) -> list[Finding]:
    """Return the lines behind a leak on one channel. `visits` are by site, not by sample."""
    if visits and visits.leaking.size:
        lines = _by_line(reference, "power", visits.leaking, visits, len(visits.t), explain)
        return lines + _by_line(reference, "branch", divergence.branches, None, 0)
    aligned, leaking = paths.aligned, assessment.leaking
    # Once paths have diverged, a sample is a different instruction in different traces.
    placed, unplaced = leaking[leaking < aligned], int((leaking >= aligned).sum())
    findings = []
    if channel in VALUES:
        findings += _by_line(reference, "power", placed, assessment, aligned, explain)
    elif channel == "address":
        # The bus also toggles on the access after a secret one, which is not to blame.
        varying = placed[paths.other_address[:, placed].any(axis=0)]
        accesses = np.union1d(divergence.accesses, varying)
        findings += _by_line(reference, "address", accesses, assessment, aligned)
    findings += _by_line(reference, "branch", divergence.branches, None, 0)
    # Addresses are compared by instruction, so those that are named account for later samples.
    unplaced = 0 if channel == "address" and divergence.accesses.size else unplaced
    if not divergence.branches.size and (unplaced or not findings):
        detail = (
            "Paths first part here, which is not shown to depend on the secret. The leak lies "
            "after it, where samples cannot be given a line."
        )
        stack = reference.branch_at(aligned - 1)
        findings.append(Finding.at(blamed(stack), KINDS[channel], detail=detail, stack=stack))
    elif unplaced:
        first = len(findings) - sum(finding.kind == "branch" for finding in findings)
        note = f" {counted(unplaced, 'later sample')} over the threshold cannot be given a line."
        findings[first] = findings[first].model_copy(update={"detail": _DETAILS["branch"] + note})
    return findings


def _by_line(
    reference: Reference,
    kind: Kind,
    samples: Counts,
    assessment: Assessment | None,
    aligned: int,
    explain: _Explain | None = None,
) -> list[Finding]:
    """Return a finding for each line: the strongest first if there is a t, else the earliest."""
    stack_at = reference.branch_at if kind == "branch" else reference.stack_at
    lines: dict[Location, list[int]] = defaultdict(list)
    for sample in samples.tolist():
        lines[blamed(stack_at(sample))].append(sample)
    findings = {}
    for place, group in lines.items():
        comparable = [sample for sample in group if sample < aligned] if assessment else []
        sizes = np.abs(assessment.t[comparable]) if assessment else np.zeros(0)
        peak = comparable[int(sizes.argmax())] if comparable else group[0]
        # Each stack is made once, so its identity stands for it.
        stacks = {id(each): each for each in map(reference.whole_stack_at, group)}
        callers = dict.fromkeys(call for each in stacks.values() for call in callers_in(each))
        findings[peak] = Finding.at(
            place,
            kind,
            detail=_DETAILS[kind],
            stack=stack_at(peak),
            callers=[*callers],
            address=reference.address_at(peak),
            samples=len(group),
            max_t=min(float(sizes.max()), T_CAP) if comparable else None,
        )
    return sorted(
        explain(findings) if explain else findings.values(),
        key=lambda finding: -(finding.max_t or 0),
    )
