"""Names the element and the partner behind samples of a simulated trace that tvla found to leak."""

from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np

from leakbench.campaigns.probing.causes import Cause
from leakbench.campaigns.probing.counting import threshold
from leakbench.campaigns.probing.findings import Describer
from leakbench.capture.emulated import EmulatedSource
from leakbench.capture.reference import Reference
from leakbench.results import Finding
from leakbench.simulator.elements import MOST_SAMPLES, positional
from leakbench.simulator.probes import Choice, Probes, Records, Site, by_class

# The calls of each attempt. Only the samples that are still unexplained get the next.
_CALLS = 256, 2048, 16_384
# The samples that all calls of an attempt may have: in lock step, and one call at a time.
_BUDGETS = {True: 1 << 30, False: 1 << 22}
_ALPHA = 1e-3  # the chance of naming an element at a sample where none leaks by itself


class SampleCauses:
    """Makes some of a source's calls again, and tests each term of a leaking sample by itself."""

    def __init__(self, source: EmulatedSource) -> None:
        own = source.emulator
        self._source, self._wiring = source, own.wiring or own.wiring_of(positional)
        self._emulator = own.wired(self._wiring)
        self._known: dict[Site, Finding | None] = {}

    @cached_property
    def _whole(self) -> Reference:
        """The reference call from its first sample on."""
        return (
            self._source.whole_reference() if self._source.first_sample else self._source.reference
        )

    def _site(self, sample: int) -> Site:
        address, earlier = self._source.reference.instruction_at(sample)
        before = np.count_nonzero(self._whole.main[: self._source.first_sample] == address)
        return address, int(before + earlier) // len(self._emulator.code[address].beats)

    def explained(self, findings: Mapping[int, Finding], order: int) -> list[Finding]:
        """Return findings, each given with its sample, with the causes that can be told."""
        if self._source.length > MOST_SAMPLES:
            return [*findings.values()]
        sites = {sample: self._site(sample) for sample in findings}
        self._look_into({*sites.values()} - self._known.keys(), order)
        return [
            _with_cause(finding, self._known.get(sites[at])) for at, finding in findings.items()
        ]

    def _look_into(self, sites: set[Site], order: int) -> None:
        source, causes = self._source, dict[Site, Cause]()
        budget = _BUDGETS[source.in_lock_step] // source.length
        # A leak of a higher order is mostly that of a sum, which no number of calls would place.
        for calls in sorted(
            {min(n, source.planned, budget) for n in _CALLS[: 3 if order == 1 else 1]}
        ):
            if left := sorted(sites - causes.keys()):
                probes = Probes(self._emulator, Choice(sites=left))
                probes.add(partial(by_class, source.inputs, range(calls)))
                scores = probes.scores
                for site in left:
                    own = scores[(scores["address"] == site[0]) & (scores["visit"] == site[1])]
                    causes |= {site: cause} if (cause := self._cause(own)) else {}
        describer = Describer(self._emulator, self._whole)
        placed = {cause: describer.placed(cause) for cause in causes.values()}
        has_shares = any(secret.shares > 1 for secret in source.build.manifest.secrets)
        meetings = {c: f for c, f in placed.items() if c.kind == "transition" and has_shares}
        placed |= zip(meetings, describer.worded(meetings), strict=True)
        self._known |= {site: placed[cause] for site, cause in causes.items()}
        self._known |= dict.fromkeys(sites - causes.keys() if order == 1 else ())

    def _cause(self, scores: Records) -> Cause | None:
        """Return a value whose weight leaks, or else the transition whose distance leaks most."""
        leaking = scores[scores["weight"] > threshold(_ALPHA, len(scores))]
        leaking["bit"] = leaking["pair"] = 0  # a trace has only the weights
        causes = [Cause.of(self._wiring, score, 0) for score in leaking]
        if values := [cause for cause in causes if cause.kind == "value"]:
            return min(values, key=lambda cause: cause.rank)
        return min(causes, key=lambda cause: (-cause.score, cause.rank), default=None)


def _with_cause(finding: Finding, cause: Finding | None) -> Finding:
    if not cause:
        return finding
    added = {
        "element": cause.element,
        "partner": cause.partner,
        "detail": cause.detail or finding.detail,
    }
    return finding.model_copy(update=added)
