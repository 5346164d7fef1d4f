"""Searches the paths of a function with a solver, which chooses inputs that are then run.

It looks for two secrets that differ at an instruction, for branches that never went one way, and
for turns of a loop in which a branch never did. Then it asks for an input that takes none of the
known paths, until there is none.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise

import numpy as np

from leakbench.ctcheck.budget import BoundError, Budget
from leakbench.ctcheck.emulated_tracker import EmulatedTracker
from leakbench.ctcheck.exploration import Series
from leakbench.ctcheck.input_bytes import InputBytes
from leakbench.ctcheck.symbolic.operations import Terms
from leakbench.ctcheck.symbolic.path import Formula, Indices, Path, Point
from leakbench.ctcheck.symbolic.solver import Solver
from leakbench.ctcheck.symbolic.variables import Variables
from leakbench.results import counted
from leakbench.simulator.isa.effect import Leak
from leakbench.simulator.symbolic import SECRET, STEERS, Site, Unknowns, new_trace
from leakbench.targets.inputs import Frames

MOST_PATHS, MOST_ROUNDS = 1024, 32
_MOST_RECORDED = 12 << 20  # terms and observations of all paths, of 24 bytes each
_TRIES = 3  # paths on which one instruction gets a question that no proof needs
_ENDS = 32  # of the times that a branch ran, so many of the first and of the last are asked about
_QUICK = 0.15  # of the budget, for one question that no proof needs


class PathSearch:
    """Searches the paths that the secrets and the `unknowns` can take.

    Each call that it makes is tracked as any other is, so its findings are ordinary ones.
    """

    def __init__(
        self,
        tracker: EmulatedTracker,
        input_bytes: InputBytes,
        unknowns: Unknowns,
        budget: Budget,
    ) -> None:
        self._tracker, self._public, self._unknowns = tracker, input_bytes.public, unknowns
        self._budget = budget
        self._terms = Terms(8 * tracker.emulator.build.platform.pointer_size)
        self._variables = Variables(self._terms, input_bytes)
        self._paths: dict[bytes, Path] = {}
        self._waiting: deque[Path] = deque()
        self._unturned: list[Path] = []  # those whose loops have not been asked about
        self._turns: dict[tuple[Site, int], set[int]] = defaultdict(set)  # outcomes, by the turn
        self._recorded = 0
        self._outcomes: dict[Point, set[int]] = defaultdict(set)
        self._tries: Counter[tuple[str, object]] = Counter()
        self._may_leak: set[Point] = set()  # two secrets differ there, or the solver cannot say
        self._gap = ""  # why the known paths can never be shown to be all

    @property
    def paths(self) -> int:
        return len(self._paths)

    @property
    def may_leak(self) -> list[Site]:
        """Return the sites at which two secrets were not shown to do the same."""
        sites = {site: None for path in self._paths.values() for site in path.revealed}
        return [site for site in sites if site[:3] in self._may_leak]

    def run(self, seeds: Iterable[Frames]) -> None:
        """Search from some calls on. Unless every path is then covered, raise a BoundError."""
        for frame in seeds:
            self._follow(frame)
            self._examine_new_paths()
        while self._unturned:
            self._seek_other_turns(self._unturned.pop())
        uncovered, excluded = Solver(self._terms, self._variables), 0
        while self._is_worth_covering:
            if self._gap:
                raise BoundError(self._gap)
            paths = [*self._paths.values()]
            for path in paths[excluded:]:
                self._budget.allowance()
                uncovered.require(*path.left())
            excluded = len(paths)
            if (frames := uncovered.inputs(paths[0].frame, self._budget, share=1)) is None:
                return
            if not self._follow(frames[:1]):
                raise BoundError(
                    "the path depends on values that the solver cannot choose, such as those of "
                    "floating-point instructions, a random register or `prepare`"
                )
            self._examine_new_paths()
        raise BoundError("the function may leak")

    @property
    def _is_worth_covering(self) -> bool:
        """Return whether covering every path could give a proof, refute a finding or find one.

        Paths that part on a secret are too many to cover for the last of these.
        """
        return not self._may_leak or bool(self.refuted()) or not self._parts

    def refuted(self) -> set[Site]:
        """Return the findings' sites that do not leak on the known paths."""
        confirmed = self._tracker.evidence.is_confirmed
        sites = {
            s for s, suspect in self._tracker.suspects.items() if not confirmed(suspect.finding)
        }
        sites = {site for site in sites if site[:3] not in self._may_leak}
        return {site for site in sites if self._is_alike(site)} if sites and self._parts else sites

    @property
    def _parts(self) -> bool:
        """Return whether two secrets may take different paths."""
        leaking = {address for address, _, _ in self._may_leak}
        return any(
            path.sites[site][0] in leaking
            for path in self._paths.values()
            for site in np.unique(path.steering["site"][path.steering["origins"] & SECRET != 0])
        )

    def _is_alike(self, site: Site) -> bool:
        """Return whether a site reveals the same values on every path, as far as each comes."""
        sequences = []
        for path in self._paths.values():
            own = path.observations[path.revealed.get(site, [])]
            varies = (own["origins"] != 0) & (own["roles"] & STEERS == 0)
            if site[0] not in path.trace.watched or varies.any():
                return False
            sequences.append(own["value"].tobytes())
        return all(b.startswith(a) for a, b in pairwise(sorted(sequences, key=len)))

    def _follow(self, frame: Frames) -> bool:
        """Track and record a call, and return whether its path is new."""
        self._budget.allowance()
        if len(self._paths) == MOST_PATHS or self._recorded > _MOST_RECORDED:
            raise BoundError("there are more paths than the solver keeps")
        tracker = self._tracker
        trace = new_trace(self._public, {site[0] for site in tracker.suspects}, self._unknowns)
        (attempt,) = tracker.follow(Series(frame, crashes=True), symbolic=trace)
        path = Path(frame, trace, self._terms, self._variables)
        first = next(iter(self._paths.values()), path)
        footprint = tracker.native.footprint
        gaps = {
            f"a call failed: {str(attempt.failure).rstrip('.')}": not attempt.returned,
            "a call is too long for the solver": trace.cut_short,
            "an input decides which bytes are declassified, or marked secret": trace.marks_vary,
            "the call reads static data that `prepare` has set": footprint.reads_prepared,
            "the public inputs that `prepare` sets change with the secrets": (
                not self._unknowns.public and trace.inputs_hash != first.trace.inputs_hash
            ),
            f"declassified values decide the path over {counted(MOST_ROUNDS, 'time')} in a call": (
                path.rounds > MOST_ROUNDS
            ),
        }
        self._gap = self._gap or next((why for why, holds in gaps.items() if holds), "")
        if path.identity in self._paths:
            return False
        self._paths[path.identity] = path
        self._waiting.append(path)
        self._unturned.append(path)
        self._recorded += trace.size + len(path.observations)
        for site, own in path.revealed.items():
            if _is_jump(site):
                values = path.observations["value"][own]
                self._outcomes[site[:3]].update(np.unique(values).tolist())
                for turn, value in enumerate(values[:_ENDS].tolist()):
                    self._turns[site, turn].add(value)
        return True

    def _examine_new_paths(self) -> None:
        while self._waiting:
            path = self._waiting.popleft()
            origins = path.observations["origins"]
            for site, own in path.revealed.items():
                if len(secret := own[origins[own] & SECRET != 0]):
                    self._seek_difference(path, site, secret)
            for site, own in path.revealed.items():
                if _is_jump(site) and len(public := own[origins[own] & ~np.uint8(SECRET) != 0]):
                    self._seek_other_way(path, site[:3], public)

    def _solve(self, path: Path, formula: Formula, share: float) -> Frames | None:
        solver = Solver(self._terms, self._variables)
        solver.require(*formula)
        return solver.inputs(path.frame, self._budget, share)

    def _may_try(self, question: str, point: object) -> bool:
        self._tries[question, point] += 1
        return self._tries[question, point] <= _TRIES

    def _is_confirmed(self, site: Site) -> bool:
        return self._tracker.evidence.is_confirmed(self._tracker.finding_at(site))

    def _seek_difference(self, path: Path, site: Site, own: Indices) -> None:
        """Look for two secrets that differ at a site, and note it unless there are none."""
        point = site[:3]
        self._budget.allowance()
        if not self._is_confirmed(site) and self._may_try("difference", point):
            # The first time that it ran, wherever the path leads, is the easiest question.
            with suppress(BoundError):
                self._show_difference(path, path.difference(own[:1], on_path=False), _QUICK)
        if not self._is_confirmed(site) and self._tries["failed", point] < _TRIES:
            with suppress(BoundError):
                if not self._show_difference(path, path.difference(own, on_path=True), 0.4):
                    return
            self._tries["failed", point] += 1
        self._may_leak.add(point)

    def _show_difference(self, path: Path, formula: Formula, share: float) -> bool:
        """Run two inputs that satisfy a formula, and return whether there are any."""
        if (frames := self._solve(path, formula, share)) is not None:
            self._tracker.compare(frames)
        return frames is not None

    def _seek_other_way(self, path: Path, point: Point, own: Indices) -> None:
        """Run inputs with which a branch goes a way that it never has."""
        own, known = np.union1d(own[:_ENDS], own[-_ENDS:]), self._outcomes[point]
        if (0 in known and len(known) > 1) or not self._may_try("other way", point):
            return
        # The path may pin an input, as a loop does its length. Off the path, the input is free.
        for on_path in (True, False):
            self._budget.allowance()
            ways = 0
            with suppress(BoundError):
                while ways < len(known) and not (0 in known and len(known) > 1):
                    ways, formula = len(known), path.other_value(own, known, on_path)
                    if (frames := self._solve(path, formula, _QUICK)) is not None:
                        self._follow(frames[:1])

    def _seek_other_turns(self, path: Path) -> None:
        """Run inputs with which a branch goes a new way in one of the first times that it runs.

        That leads, byte by byte, through a comparison of public strings.
        """
        origins = path.observations["origins"]
        for site, own in path.revealed.items():
            turns = [
                k for k, at in enumerate(own[:_ENDS]) if origins[at] and not origins[at] & SECRET
            ]
            while _is_jump(site) and (
                turns := [k for k in turns if len(self._turns[site, k]) == 1]
            ):
                self._budget.allowance()
                frames = None
                with suppress(BoundError):
                    if self._may_try("turns", (site, turns[-1], len(turns))):
                        frames = self._solve(path, path.other_value(own[turns], None, True), _QUICK)
                if frames is None or not self._follow(frames[:1]):
                    break
                self._examine_new_paths()


def _is_jump(site: Site) -> bool:
    """Return whether a site is a jump, or the condition of an instruction."""
    _, leak, conditional, _ = site
    return conditional or leak == Leak.BRANCH
