"""Decides what the calls of one fixed value prove, and which of their findings are refuted.

docs/proofs.md has the argument. The solver is loaded only if taint alone does not settle it.
"""

from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

from leakbench.ctcheck.budget import BoundError, Budget
from leakbench.ctcheck.emulated_tracker import EmulatedTracker
from leakbench.ctcheck.input_bytes import InputBytes
from leakbench.ctcheck.wording import listed
from leakbench.results import Proof, counted
from leakbench.simulator import _emulator
from leakbench.simulator.isa.effect import Leak
from leakbench.simulator.symbolic import DECLASSIFIED, PUBLIC, SECRET, Range, Site
from leakbench.targets.inputs import Frames
from leakbench.targets.manifests.manifest import SEED

if TYPE_CHECKING:
    from leakbench.ctcheck.symbolic.search import PathSearch

_MOST_SEEDS = 16  # calls that reached new code, from which the solver goes on
_STATE = "state is kept between calls, in static data"
_PREPARED = "the call reads static data that `prepare` has set"


@dataclass(frozen=True)
class Conclusion:
    """Holds the strongest proof that holds if there is no finding, and why no stronger one does."""

    proof: Proof | None
    limit: str = ""  # a clause
    paths: int = 0  # that the solver has covered, if it was needed
    refuted: set[Site] = field(default_factory=set)


@dataclass(frozen=True)
class _Dependence:
    """Says what one call depends on, when no rule of the taint may use an input's value."""

    steering: int  # the origins of all that decides a branch or an address
    secret_sites: list[Site]
    is_whole: bool  # the call returned, and no input decided which bytes it marked

    @property
    def is_proof(self) -> bool:
        return self.is_whole and not (self.steering or self.secret_sites)


class Prover:
    """Draws the conclusion from a tracker's calls, and makes those that the solver chooses."""

    def __init__(self, tracker: EmulatedTracker, budget: Budget) -> None:
        self._tracker, self._budget = tracker, budget
        self._bytes = InputBytes(tracker.emulator)

    def conclude(self) -> Conclusion:
        found = self._for_all_inputs()
        if self._tracker.native.keeps_state:
            return Conclusion(None, _STATE)
        if found.proof or self._tracker.suspects:
            return found
        try:
            self._cover_declassified_values()
        except BoundError as bound:
            return Conclusion(None, str(bound))
        keeps_state = self._tracker.native.keeps_state
        return Conclusion(None, _STATE) if keeps_state else Conclusion("all-secrets", found.limit)

    def _dependence(self, frame: Frames, unknown: list[Range]) -> _Dependence:
        """Track one call with the secrets, the declassified values and `unknown` all marked."""
        emulator, given = self._tracker.emulator, self._bytes
        slots = emulator.build.manifest.slots
        secret = [(*each, SECRET) for slot in slots for each in given.secret(slot)]
        seeds = [(emulator.address_of(s.name), s.size, SECRET) for s in slots if s.name == SEED]
        public = [(*each, 0) for each in given.public] + [(*each, PUBLIC) for each in unknown]
        outputs = [(*each, SECRET | PUBLIC) for each in given.prepared_outputs]
        marks = public + secret + outputs
        tracker = _emulator.Tracker(secret + seeds, marks, SECRET, DECLASSIFIED)
        attempt = emulator.attempt(frame.copy(), tracker=tracker)
        findings = [((*site[:3], tuple(site[3])), origins) for site, origins in tracker.findings]
        return _Dependence(
            reduce(or_, (origins for site, origins in findings if site[1] != Leak.LATENCY), 0),
            [site for site, origins in findings if origins & SECRET],
            attempt.returned and not tracker.marks_vary,
        )

    def _for_all_inputs(self) -> Conclusion:
        """Try to cover every value of the secrets, and of the public inputs that are not held."""
        tracker, given = self._tracker, self._bytes
        base = tracker.returned[0]
        dependence, limit = self._dependence(base, given.unknown), ""
        if not dependence.is_proof and given.held:
            names = listed([f"`{slot.name}`" for slot in given.held])
            limit = f"the manifest holds public bytes of {names}, and the path may depend on them"
            dependence = self._dependence(base, given.free)
        if dependence.is_proof:
            limit = limit or (_PREPARED if tracker.native.reads_prepared else "")
            return Conclusion("all-secrets" if limit else "all-inputs", limit)
        confirmed = tracker.evidence.is_confirmed
        sites = [*tracker.suspects, *dependence.secret_sites]
        settled = sites and all(confirmed(tracker.finding_at(site)) for site in sites)
        if settled and not dependence.steering & ~SECRET:
            return Conclusion(None)
        chosen = (series.frames for series in tracker.exploration.required if not series.crashes)
        seeds = [base, *(frames for frames in chosen if len(frames) == 1)][:_MOST_SEEDS]
        try:
            # If declassified values matter, they may have to be covered again at each public value.
            with self._budget.in_use(0.7 if tracker.native.declassified_secrets else 1):
                search = self._search([*given.free, *given.prepared_outputs], seeds)
        except BoundError as bound:
            return Conclusion(None, str(bound))
        if search.may_leak:
            return Conclusion(None, self._undecided(search), refuted=search.refuted())
        proof: Proof = "all-secrets" if limit else "all-inputs"
        return Conclusion(proof, limit, search.paths, search.refuted())

    def _search(self, free: list[Range], seeds: list[Frames]) -> "PathSearch":
        """Return a search that has covered every path, or raise a BoundError."""
        self._budget.allowance()
        from leakbench.ctcheck.symbolic.search import PathSearch

        search = PathSearch(self._tracker, self._bytes, free, self._budget)
        try:
            search.run(seeds)
        except BoundError as bound:
            why = self._undecided(search) if search.may_leak else bound
            raise BoundError(f"after {counted(search.paths, 'path')}, {why}") from None
        return search

    def _undecided(self, search: "PathSearch") -> str:
        place = self._tracker.finding_at(search.may_leak[0])
        return f"the solver could not rule out a leak in {place}"

    def _cover_declassified_values(self) -> None:
        """Raise a BoundError unless no declassified value can hide a leak from the calls made."""
        tracker = self._tracker
        if not (tracker.native.declassified_secrets or tracker.native.marks_vary):
            return
        for frame in self._bytes.with_distinct_public_bytes(tracker.returned):
            if self._dependence(frame, []).is_proof:
                continue
            try:
                with self._budget.in_use():
                    if (search := self._search([], [frame])).may_leak:
                        raise BoundError(self._undecided(search))
            except BoundError as bound:
                raise BoundError(
                    f"a declassified value steers the call, and not all its outcomes were covered: "
                    f"{bound}"
                ) from None
