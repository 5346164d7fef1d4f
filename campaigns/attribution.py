"""Pin leaking samples on source lines, and never on a line that they may not belong to."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from leakbench.analysis.moments import Counts
from leakbench.analysis.thinning import thin
from leakbench.analysis.ttest import Assessment
from leakbench.campaigns.capture import Capture
from leakbench.campaigns.departures import Departures
from leakbench.exhibits import TracePlot
from leakbench.results import T_CAP, Channel, Finding, Kind, Location, Metrics, counted
from leakbench.targets.places import blamed, callers_in

VALUES = "data", "power"
_PLOT_BUCKETS = 1000
KINDS: dict[Channel, Kind] = {
    "control": "branch",
    "address": "address",
    "data": "power",
    "power": "power",
}
_DETAILS: dict[Kind, str] = {
    "branch": "Paths part here, depending on the secret.",
    "address": "The address that is accessed here depends on the secret.",
    "power": "The values that are handled here, or that they replace, depend on the secret.",
}


class Attribution:
    """Says where a capture's leaks lie. This one names source lines."""

    follows_instructions = True

    def __init__(self, capture: Capture) -> None:
        self.capture = capture

    def metrics(self) -> Metrics:
        paths = self.capture.paths
        return {"parted_at": paths.aligned - 1 if paths.parted.any() else None}

    def place_of(self, sample: int) -> Location | None:
        capture = self.capture
        return (
            blamed(capture.reference.stack_at(sample)) if sample < capture.paths.aligned else None
        )

    def aside(self, channel: Channel) -> str:
        """Return what must be said beside finding nothing, after a space."""
        return ""

    def doubt(self, channel: Channel) -> str | None:
        """Return why finding nothing on this channel would not mean much."""
        return None

    def findings(
        self,
        channel: Channel,
        order: int,
        assessment: Assessment,
        departures: Departures,
        visits: Assessment | None,
    ) -> tuple[list[Finding], str | None]:
        """Return a leak's findings, and why there may be more, if there may."""
        return _lines_of(self.capture, channel, assessment, departures, visits), None


def _lines_of(
    capture: Capture,
    channel: Channel,
    assessment: Assessment,
    departures: Departures,
    visits: Assessment | None,
) -> list[Finding]:
    """Return the lines behind a leak on one channel. `visits` are by site, not by sample."""
    if visits and visits.leaking.size:
        lines = _by_line(capture, "power", visits.leaking, visits, len(visits.t))
        return lines + _by_line(capture, "branch", departures.branches, None)
    aligned, leaking = capture.paths.aligned, assessment.leaking
    # Past the first parting, one sample is different instructions in different traces.
    placed, unplaced = leaking[leaking < aligned], int((leaking >= aligned).sum())
    findings = []
    if channel in VALUES:
        findings += _by_line(capture, "power", placed, assessment)
    elif channel == "address":
        # The bus also toggles on the access after a secret one, which is not to blame.
        varying = placed[capture.paths.moved[:, placed].any(axis=0)]
        accesses = np.union1d(departures.accesses, varying)
        findings += _by_line(capture, "address", accesses, assessment)
    findings += _by_line(capture, "branch", departures.branches, None)
    # Addresses are compared by instruction, so those that are named account for later samples.
    unplaced = 0 if channel == "address" and departures.accesses.size else unplaced
    if not departures.branches.size and (unplaced or not findings):
        detail = (
            "Paths first part here, which is not shown to depend on the secret. The leak lies "
            "after it, where samples cannot be given a line."
        )
        stack = capture.reference.branch_at(aligned - 1)
        findings.append(Finding.at(blamed(stack), KINDS[channel], detail=detail, stack=stack))
    elif unplaced:
        first = len(findings) - sum(finding.kind == "branch" for finding in findings)
        note = f" {counted(unplaced, 'later sample')} over the threshold cannot be given a line."
        findings[first] = findings[first].model_copy(update={"detail": _DETAILS["branch"] + note})
    return findings


def _by_line(
    capture: Capture, kind: Kind, samples: Counts, assessment: Assessment | None, aligned: int = 0
) -> list[Finding]:
    """Return a finding for each line: the strongest first if there is a t, else the earliest."""
    stack_at = capture.reference.branch_at if kind == "branch" else capture.reference.stack_at
    lines: dict[Location, list[int]] = defaultdict(list)
    for sample in samples.tolist():
        lines[blamed(stack_at(sample))].append(sample)
    aligned = aligned or capture.paths.aligned
    findings = []
    for place, group in lines.items():
        comparable = [sample for sample in group if sample < aligned] if assessment else []
        sizes = np.abs(assessment.t[comparable]) if assessment else np.zeros(0)
        peak = comparable[int(sizes.argmax())] if comparable else group[0]
        # Each stack is made once, so its identity stands for it.
        stacks = {id(each): each for each in map(capture.reference.whole_stack_at, group)}
        callers = dict.fromkeys(call for each in stacks.values() for call in callers_in(each))
        findings.append(
            Finding.at(
                place,
                kind,
                detail=_DETAILS[kind],
                stack=stack_at(peak),
                callers=[*callers],
                address=capture.reference.address_at(peak),
                samples=len(group),
                max_t=min(float(sizes.max()), T_CAP) if comparable else None,
            )
        )
    return sorted(findings, key=lambda finding: -(finding.max_t or 0))


def plot_of(
    assessment: Assessment, place_at: Callable[[int], Location | None], start: int = 0
) -> TracePlot:
    """Return the thinned t-trace. A sample that too few traces reach to be judged is drawn as 0."""
    t = np.where(np.isfinite(assessment.threshold), assessment.t, 0).clip(-T_CAP, T_CAP)
    samples = thin(t, _PLOT_BUCKETS).tolist()
    places: dict[Location, int] = {}
    place = [places.setdefault(at, len(places)) if at else -1 for at in map(place_at, samples)]
    limit = assessment.threshold.clip(max=T_CAP).round(2)
    return TracePlot(
        sample=[start + sample for sample in samples],
        t=t[samples].round(2).tolist(),
        place=place,
        places=[*places],
        threshold=[(start + s, limit[s]) for s in thin(limit, _PLOT_BUCKETS).tolist()],
    )
