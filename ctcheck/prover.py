"""Decides what the calls of one fixed value prove, and which of their findings are refuted.

docs/proofs.md has the argument. The solver is loaded only if taint alone does not settle it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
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
from leakbench.simulator.symbolic import (
    DECLASSIFIED,
    PUBLIC,
    SECRET,
    Range,
    Site,
    Unknowns,
    origins_by_site,
)
from leakbench.targets.inputs import Frames
from leakbench.targets.manifests.arguments import Held
from leakbench.targets.manifests.manifest import CLASS, MASKS, SEED

if TYPE_CHECKING:
    from leakbench.ctcheck.symbolic.search import PathSearch

_MOST_SEEDS = 16  # calls that reached new code, from which the solver goes on
# A further origin: bytes that `prepare` may have derived from a secret without leaving taint.
_UNTRACKED = 8
_PREPARED = "the call depends on static data or an output that `prepare` may derive from a secret"


@dataclass(frozen=True)
class Conclusion:
    """Holds the strongest proof that holds if there is no finding, and why no stronger one does."""

    proof: Proof | None
    limit: str = ""  # a clause
    paths: int = 0  # that the solver has covered, if it was needed
    refuted: set[Site] = field(default_factory=set)
    held: list[Held | None] = field(default_factory=list)  # the values of arguments that are held


@dataclass(frozen=True)
class _Dependence:
    """Says what one call depends on, when no rule of the taint may use an input's value."""

    steering: int  # the origins of all that decides a branch or an address
    secret_sites: dict[Site, int]  # with the origins of each
    is_whole: bool  # the call returned, and no input decided which bytes it marked
    prepare_steering: int

    @property
    def is_proof(self) -> bool:
        return self.is_whole and not (self.steering or self.secret_sites)


class Prover:
    """Draws the conclusion from a tracker's calls, and makes those that the solver chooses."""

    def __init__(self, tracker: EmulatedTracker, budget: Budget) -> None:
        self._tracker, self._budget = tracker, budget
        self._bytes = InputBytes(tracker.emulator)

    def conclude(self, earlier: Iterable[Conclusion] = ()) -> Conclusion:
        """Return what holds for single calls. The tracker's footprint says if state undoes that.

        The solver's proof for an `earlier` fixed value stands, if only its secrets were others.
        """
        case, sites = self._tracker.emulator.inputs.case, self._tracker.suspects.keys()
        held = [case.get(slot.name) for slot in self._bytes.held]
        for known in earlier:
            if known.paths and known.held == held and sites <= known.refuted:
                return known
        found = replace(self._for_all_inputs(), held=held)
        if found.proof or self._tracker.suspects or self._tracker.native.footprint.keeps_state:
            return found
        try:
            self._cover_all_secrets()
        except BoundError as bound:
            return Conclusion(None, str(bound))
        return Conclusion("all-secrets", found.limit)

    def _untracked(self, prepare_steering: int) -> list[Range]:
        """Return the bytes that the taint of `prepare` says too little about.

        It is not followed on the host. On a core, its other paths may write anywhere.
        """
        if self._tracker.emulator.build.manifest.prepare_on == "host":
            return self._bytes.outputs
        return [*self._bytes.outputs, *self._bytes.static_data] if prepare_steering else []

    def _dependence(
        self, frame: Frames, unknowns: Unknowns, is_general: bool = True
    ) -> _Dependence:
        """Track one call with the secrets, the declassified values and the `unknowns` marked.

        If it `is_general`, so are the public values that `prepare` gets or declassifies.
        """
        emulator, given = self._tracker.emulator, self._bytes
        slots = emulator.build.manifest.slots
        secret = [(*each, SECRET) for slot in slots for each in given.secret(slot)]
        public = [(*each, PUBLIC) for each in unknowns.public]
        own = {SEED: SECRET, **dict.fromkeys((CLASS, MASKS) if is_general else (), PUBLIC)}
        of_prepare = [
            (emulator.address_of(s.name), s.size, own[s.name]) for s in slots if s.name in own
        ]
        tracker = _emulator.Tracker(
            public + secret + of_prepare,
            [(*each, 0) for each in given.public]
            + [*public, *secret, *((*each, SECRET | _UNTRACKED) for each in unknowns.secret)],
            SECRET,
        )
        tracker.declassified_origin, tracker.prepared_origin = (
            DECLASSIFIED,
            PUBLIC if is_general else 0,
        )
        tracker.footprint = self._tracker.native.footprint
        attempt = emulator.attempt(frame.copy(), tracker=tracker)
        findings = origins_by_site(tracker).items()
        return _Dependence(
            reduce(or_, (origins for site, origins in findings if site[1] != Leak.LATENCY), 0),
            {site: origins for site, origins in findings if origins & SECRET},
            attempt.returned and not tracker.marks_vary,
            tracker.prepare_steering,
        )

    def _for_all_inputs(self) -> Conclusion:
        """Try to cover every value of the secrets, and of the public inputs that are not held."""
        tracker, given = self._tracker, self._bytes
        base, limit = tracker.returned[0], ""
        unknowns = Unknowns(given.unknown, self._untracked(tracker.native.prepare_steering))
        dependence = self._dependence(base, unknowns)
        if dependence.prepare_steering and not unknowns.secret:
            unknowns = Unknowns(given.unknown, self._untracked(dependence.prepare_steering))
            dependence = self._dependence(base, unknowns)
        if not dependence.is_proof and given.held:
            names = listed([f"`{slot.name}`" for slot in given.held])
            limit = f"the manifest holds public bytes of {names}, and the path may depend on them"
            dependence = self._dependence(base, Unknowns(given.free, unknowns.secret))
        if dependence.is_proof:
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
                outputs = given.outputs if tracker.emulator.build.manifest.prepare else []
                search = self._search(Unknowns([*given.free, *outputs], unknowns.secret), seeds)
        except BoundError as bound:
            return Conclusion(None, str(bound))
        if search.may_leak:
            return Conclusion(None, self._undecided(search), refuted=search.refuted())
        proof: Proof = "all-secrets" if limit else "all-inputs"
        return Conclusion(proof, limit, search.paths, search.refuted())

    def _search(self, unknowns: Unknowns, seeds: list[Frames]) -> "PathSearch":
        """Return a search that has covered every path, or raise a BoundError."""
        self._budget.allowance()
        from leakbench.ctcheck.symbolic.search import PathSearch

        search = PathSearch(self._tracker, self._bytes, unknowns, self._budget)
        try:
            search.run(seeds)
        except BoundError as bound:
            why = self._undecided(search) if search.may_leak else bound
            raise BoundError(f"after {counted(search.paths, 'path')}, {why}") from None
        return search

    def _undecided(self, search: "PathSearch") -> str:
        place = self._tracker.finding_at(search.may_leak[0])
        return f"the solver could not rule out a leak in {place}"

    def _cover_all_secrets(self) -> None:
        """Raise a BoundError unless the calls that were made stand for every secret.

        A declassified value may hide a leak from them, and so may a secret branch in `prepare`.
        """
        tracker = self._tracker
        unknowns = Unknowns(secret=self._untracked(tracker.native.prepare_steering))
        if not (
            tracker.native.declassified_secrets or tracker.native.marks_vary or unknowns.secret
        ):
            return
        for frame in self._bytes.with_distinct_public_bytes(tracker.returned):
            if (dependence := self._dependence(frame, unknowns, is_general=False)).is_proof:
                continue
            if any(origins & _UNTRACKED for origins in dependence.secret_sites.values()):
                raise BoundError(_PREPARED)
            try:
                with self._budget.in_use():
                    if (search := self._search(unknowns, [frame])).may_leak:
                        raise BoundError(self._undecided(search))
            except BoundError as bound:
                raise BoundError(
                    f"a declassified value steers the call, and not all its outcomes were covered: "
                    f"{bound}"
                ) from None
