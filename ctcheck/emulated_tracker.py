"""Tracks the secrets through calls on an emulated core, and collects the sites where they leak."""

import math
from collections.abc import Collection, Sequence
from functools import cache, partial

import numpy as np

from leakbench.ctcheck.core_findings import KINDS, finding_at, secrets_named
from leakbench.ctcheck.evidence import Call, Evidence
from leakbench.ctcheck.exploration import Exploration, Series, Trial, explore
from leakbench.ctcheck.input_bytes import InputBytes
from leakbench.ctcheck.observed import in_words, ran_or_not
from leakbench.ctcheck.public_values import PublicValues
from leakbench.ctcheck.witnesses import Revealed, Suspect, Witnesses
from leakbench.errors import KernelError
from leakbench.results import Declassification
from leakbench.simulator import _emulator
from leakbench.simulator.emulator import Attempt, Emulator
from leakbench.simulator.symbolic import (
    REVEALS,
    Site,
    by_site,
    new_trace,
    observations_of,
    origins_by_site,
    sites_of,
)
from leakbench.targets.faults import without_prepares_randombytes
from leakbench.targets.inputs import Frames
from leakbench.targets.manifests.manifest import SEED
from leakbench.targets.toolchain.places import blamed

# One call shows every leak on its path, and more calls take more paths. So calls are made until
# they have run _INSTRUCTIONS: once with the held inputs, and once more with others.
FEWEST_CALLS, MOST_CALLS, _INSTRUCTIONS = 2, 16, 2_000_000
_EXPLORED_INSTRUCTIONS = 100_000_000  # the budget of a search for new code, which tracks no secret
_OBSERVED_INSTRUCTIONS = 20_000_000  # the budget of the draws that look for witnesses


def tracker_for(emulator: Emulator) -> _emulator.Tracker:
    """Return a taint tracker that marks the manifest's secrets, and `prepare`'s seed.

    Bit k of its origins stands for slot k, and the bit after those for what the code itself marks.
    """
    slots, public, secret, seed = emulator.build.manifest.slots, [], [], []
    for k, slot in enumerate(slots):
        start, size = emulator.address_of(slot.name), emulator.inputs.dtype[slot.name].itemsize
        public += [(start, size, 0)] if slot.role != "output" else []
        secret += [(*each, 1 << k) for each in InputBytes(emulator).secret(slot)]
        seed += [(start, size, 1 << k)] if slot.name == SEED else []
    prepared = emulator.build.manifest.prepare is not None
    before_call = public + secret if prepared else secret
    return _emulator.Tracker(secret + seed, before_call, 1 << len(slots))


class _Explorer:
    """Makes calls without a tracker, until they have run their budget of instructions."""

    def __init__(self, emulator: Emulator) -> None:
        self._emulator, self._left = emulator, _INSTRUCTIONS

    @property
    def changed_static_data(self) -> bool:
        return self._emulator.changed_static_data

    def may_affect_path(self, arguments: list[str]) -> bool:
        """Track the arguments as if secret, and return whether they may affect the path."""
        emulator = self._emulator
        if not arguments or emulator.build.manifest.prepare or self.changed_static_data:
            return bool(arguments)
        sizes = emulator.inputs.dtype
        marked = [(emulator.address_of(name), sizes[name].itemsize, 1) for name in arguments]
        tracker, frames = _emulator.Tracker([], marked, 0), emulator.inputs.sample(FEWEST_CALLS)
        for i in range(FEWEST_CALLS):
            emulator.attempt(frames[i : i + 1], tracker=tracker)
        return bool(tracker.findings or tracker.declassified)

    def renew_budget(self) -> None:
        self._left = _EXPLORED_INSTRUCTIONS

    def run_series(self, series: Sequence[Series]) -> list[Trial]:
        return [self._trial(each) for each in series]

    def _trial(self, series: Series) -> Trial:
        frames, made, new_code, failures, crashed = series.frames.copy(), 0, 0, [], False
        while made < len(frames) and not crashed and (self._left > 0 or not series.optional):
            attempt = self._emulator.attempt(frames[made : made + 1], made > 0, may_hang=True)
            made, crashed = made + 1, not attempt.returned
            new_code = made if attempt.reached_new_code else new_code
            failures += [attempt.failure] if attempt.failure else []
            self._left -= attempt.instructions + attempt.preparing
        return Trial(made, new_code, failures, crashed)


class _Observer:
    """Makes calls that record what some sites reveal, for witnesses."""

    def __init__(self, emulator: Emulator) -> None:
        self._emulator, self._left = emulator, _OBSERVED_INSTRUCTIONS

    @property
    def is_spent(self) -> bool:
        return self._left <= 0

    def observe(
        self, frames: Frames, calls: int, sites: Collection[Site]
    ) -> list[dict[Site, Revealed]]:
        trace = new_trace(InputBytes(self._emulator).public, {site[0] for site in sites})
        seen: list[dict[Site, Revealed]] = []
        for i in range(len(frames)):
            if i < 2 or not self.is_spent:
                seen.append(self._revealed(frames[i : i + 1], calls, trace))
        return seen

    def _revealed(
        self, frame: Frames, calls: int, trace: _emulator.SymbolicTrace
    ) -> dict[Site, Revealed]:
        """Return what the last of a series of calls on one frame reveals."""
        tracker = _emulator.Tracker([], [], 0)
        for made in range(calls):
            attempt = self._emulator.attempt(frame.copy(), made > 0, tracker, True, trace)
            self._left -= attempt.instructions + attempt.preparing
            if not attempt.instructions or (made + 1 < calls and not attempt.returned):
                return {}
        sites, observations = sites_of(trace), observations_of(trace)
        return {sites[k]: observations[own] for k, own in by_site(observations, REVEALS).items()}

    def in_words(self, site: Site, values: tuple[int, int]) -> list[str]:
        _, leak, conditional, _ = site
        if conditional:
            return ran_or_not(values)
        return in_words(self._emulator.build, KINDS[leak], values, self._argument_at)

    def _argument_at(self, address: int) -> tuple[str, int] | None:
        found = self._emulator.layout.slot_at(address)
        return found and ((self._emulator.inputs.dtype.names or ())[found[0]], found[1])


class EmulatedTracker:
    """Tracks the secrets in the emulator through the calls of one fixed value."""

    def __init__(
        self, emulator: Emulator, evidence: Evidence, footprint: _emulator.Footprint | None = None
    ) -> None:
        """The trackers of one build may share a `footprint`, which shows state between them."""
        self.emulator, self.evidence = emulator, evidence
        self.native, self.values = tracker_for(emulator), PublicValues(emulator.inputs)
        self.native.footprint = footprint or self.native.footprint
        self.witnesses = Witnesses(emulator.inputs, _Observer(emulator), evidence)
        self.suspects: dict[Site, Suspect] = {}
        self.returned: list[Frames] = []  # the frame of each call that was followed to its end
        self.exploration = Exploration(self.values)
        self.finding_at = cache(partial(finding_at, emulator))
        self.instructions = 0

    def follow_held_calls(self) -> KernelError | None:
        """Track the calls with the held inputs. Return the failure of one, if one fails."""
        frames, made, count = self.emulator.inputs.sample(MOST_CALLS), 0, 1
        while made < count:
            (attempt,) = self.follow(Series(frames[made : made + 1]))
            if attempt.failure:
                return attempt.failure
            if not made:
                self.emulator.compare_with_unicorn(frames[:1], attempt)
                count = max(FEWEST_CALLS, min(MOST_CALLS, _INSTRUCTIONS // self.instructions))
            made += 1
        self.evidence.held_calls = min(self.evidence.held_calls or count, count)
        return None

    def follow_further_calls(self) -> None:
        """Search for public values that reach new code, and track the calls that are chosen."""
        self.exploration = exploration = explore(self.emulator.inputs, _Explorer(self.emulator))
        self.evidence.explorations.append(exploration)
        for series in exploration.required:
            self._follow_further(series, math.inf)
        limit = self.instructions + _INSTRUCTIONS
        for series in exploration.optional:
            self._follow_further(series, limit)

    def _follow_further(self, series: Series, limit: float) -> None:
        """Track a series that the search chose, and record a doubt if a call fails unexpectedly.

        A call that returned when it was tried can fail here, if it marks bytes that it may not.
        """
        for attempt in self.follow(series, limit):
            if not (attempt.returned or series.crashes):
                self.evidence.doubts.append(f"A call could not be followed: {attempt.failure}.")

    def follow(
        self,
        series: Series,
        limit: float = math.inf,
        symbolic: _emulator.SymbolicTrace | None = None,
    ) -> list[Attempt]:
        """Follow calls until one does not return, or `limit` instructions have run in all."""
        attempts: list[Attempt] = []
        for i in range(len(series.frames)):
            if self.instructions >= limit or (attempts and not attempts[-1].returned):
                break
            frame = series.frames[i : i + 1]
            attempts.append(
                self.emulator.attempt(frame.copy(), i > 0, self.native, series.crashes, symbolic)
            )
            self.instructions += attempts[-1].instructions
            self.evidence.count(self.values, frame)
            self.returned += [frame] if attempts[-1].returned else []
            call = Call(self.values, frame[0], i + 1)
            for site in origins_by_site(self.native):
                if site not in self.suspects:
                    self.suspects[site] = Suspect(self.finding_at(site), call)
        return attempts

    def compare(self, frames: Frames, calls: int = 1) -> None:
        """Follow a series of calls on each of two inputs, and confirm where they differ."""
        for i in range(len(frames)):
            self.follow(Series(np.repeat(frames[i : i + 1], calls), crashes=True))
        self.witnesses.compare(frames, calls, self.suspects)

    def unread_secrets(self) -> list[str]:
        emulator, read = self.emulator, self.native.origins_read
        slots = enumerate(emulator.build.manifest.slots)
        unread = [slot.name for k, slot in slots if slot.role == "secret" and not read >> k & 1]
        return without_prepares_randombytes(unread, emulator.inputs, emulator.call)

    def finish(self, refuted: Collection[Site] = ()) -> None:
        """Add what the tracker has gathered to the evidence."""
        emulator, evidence, build = self.emulator, self.evidence, self.emulator.build
        origins = origins_by_site(self.native)
        for site, suspect in self.suspects.items():
            secrets = {"secrets": secrets_named(build, origins[site])}
            add = evidence.refute if site in refuted else evidence.add
            add(suspect.finding.model_copy(update=secrets), suspect.call)
        for address, reason in self.native.declassified.items():
            place = blamed(build.places.stack_at(address, ()))
            note = Declassification(**dict(place), reason=build.program.text_at(reason))
            evidence.declassified[note] = None
        applied = self.native.hooks_applied
        evidence.note_hooks(i for i in range(applied.bit_length()) if applied >> i & 1)
        evidence.executed.update(emulator.followed)
        unknown = [at for at in emulator.followed if not emulator.code[at].effect.understood]
        for address in unknown[:1]:
            place = blamed(build.places.stack_at(address, ()))
            text = emulator.code[address].text
            evidence.doubts.append(f"A secret cannot be followed through `{text}`, in {place}.")
