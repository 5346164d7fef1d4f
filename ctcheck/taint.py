"""Implements taint: it tracks secret bits through the firmware itself, on an emulated core."""

import math
import re
from collections.abc import Sequence

from leakbench.ctcheck.check import JobContext
from leakbench.ctcheck.evidence import MARKED, Call, Evidence, origin_name
from leakbench.ctcheck.exploration import Series, Trial, explore
from leakbench.ctcheck.public_values import PublicValues
from leakbench.ctcheck.tracking import TrackingCheck, TrackingSettings
from leakbench.ctcheck.wording import timing_assumptions
from leakbench.errors import KernelError
from leakbench.metrics import Metrics, TaintMetrics
from leakbench.results import Declassification, Finding, Kind, Outcome, counted
from leakbench.simulator import _emulator
from leakbench.simulator.emulator import Attempt, Emulator
from leakbench.simulator.isa.effect import Leak
from leakbench.targets.faults import without_prepares_randombytes
from leakbench.targets.inputs import Inputs, cases_of
from leakbench.targets.manifests.manifest import SEED
from leakbench.targets.platforms.bare_metal import engine_in
from leakbench.targets.toolchain.build import Build, Capability
from leakbench.targets.toolchain.places import blamed

# One call shows every leak on its path, and more calls take more paths. So calls are made until
# they have run _INSTRUCTIONS: once with the held inputs, and once more with others.
FEWEST_CALLS, MOST_CALLS, _INSTRUCTIONS = 2, 16, 2_000_000
_EXPLORED_INSTRUCTIONS = 100_000_000  # the budget of a search for new code, which tracks no secret

# The run-time routines that stand in for an instruction, by what they compute. All but division
# count only on a core whose extensions can be chosen; elsewhere their findings are ordinary ones.
_ROUTINES = {
    "division": re.compile(
        r"__aeabi_(u?[il]div(mod)?|[fd]div)|__(hidden___)?u?(div|mod|divmod)[sdt][if][34]"
    ),
    "multiplication": re.compile(r"__mul[sdt]i3"),
    "shift": re.compile(r"__(ashl|ashr|lshr)[dt]i3"),
}
# A finding's detail, by its kind and by whether it leaks through the instruction's condition.
_DETAILS: dict[tuple[Kind, bool], str] = {
    ("branch", False): "A jump, or its target, depends on the secret.",
    ("branch", True): "A jump, or its target, depends on the secret.",
    ("address", False): "A memory address depends on the secret.",
    ("address", True): "Whether this access is made depends on the secret.",
    ("latency", False): (
        "This takes the secret, and its time on this core can depend on its operands."
    ),
    ("latency", True): "This takes several cycles, and whether it runs depends on the secret.",
}
_KINDS: dict[int, Kind] = {Leak.BRANCH: "branch", Leak.ADDRESS: "address", Leak.LATENCY: "latency"}
_ASSUMPTIONS = [
    "The real core times its instructions as the model of it does.",
    "The firmware's C library and run-time routines behave as those that were linked here.",
]


def tracker_for(emulator: Emulator) -> _emulator.Tracker:
    """Return a taint tracker that marks the manifest's secrets, and `prepare`'s seed.

    Bit k of its origins stands for slot k, and the bit after those for what the code itself marks.
    """
    slots, public, secret, seed = emulator.build.manifest.slots, [], [], []
    for k, slot in enumerate(slots):
        start, size = emulator.address_of(slot.name), emulator.inputs.dtype[slot.name].itemsize
        public += [(start, size, 0)] if slot.role != "output" else []
        if slot.role == "secret":
            secret += [(start + a, b - a, 1 << k) for a, b in slot.spans or [(0, size)]]
        elif slot.name == SEED:
            seed.append((start, size, 1 << k))
    prepared = emulator.build.manifest.prepare is not None
    before_call = public + secret if prepared else secret
    return _emulator.Tracker(secret + seed, before_call, 1 << len(slots))


class Taint(TrackingCheck):
    name = "taint"
    needs = Capability.EMULATION
    metrics_type = TaintMetrics

    def run(self, build: Build, settings: TrackingSettings, context: JobContext) -> list[Outcome]:
        manifest, cases = build.manifest, cases_of(build.manifest)
        evidence, instructions, stack = Evidence(build), 0, 0
        unread = [secret.name for secret in manifest.secrets]
        for done, case in enumerate(cases, start=1):
            inputs = Inputs(manifest, build.platform.pointer_size, settings.seed, case)
            emulator = Emulator(
                build, inputs, settings.assume, engine_in(context.platform_settings)
            )
            tracker = _EmulatedTracker(emulator, evidence)
            evidence.failure = tracker.follow_held_calls()
            if not evidence.failure:
                tracker.follow_further_calls()
                unread = [name for name in tracker.unread_secrets() if name in unread]
            tracker.finish()
            instructions += tracker.instructions
            stack = max(stack, tracker.emulator.stack_used)
            if evidence.failure:
                break
            context.advance(done, len(cases))
        clean = (
            f"No leak found in {counted(evidence.calls, 'simulated call')}: no branch, address or "
            "variable-time instruction of the model depended on the secret."
        )
        assumptions = [*timing_assumptions(settings.assume), *_ASSUMPTIONS]
        metrics: Metrics = {"instructions": instructions, "stack_bytes": stack}
        return [evidence.outcome(clean, assumptions, unread, metrics)]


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


class _EmulatedTracker:
    """Tracks the secrets in the emulator through the calls of one fixed value."""

    def __init__(self, emulator: Emulator, evidence: Evidence) -> None:
        self.emulator, self._evidence = emulator, evidence
        self._tracker, self._values = tracker_for(emulator), PublicValues(emulator.inputs)
        self._sites: dict[tuple[int, int, bool, tuple[int, ...]], Call] = {}
        self.instructions = 0

    def follow_held_calls(self) -> KernelError | None:
        """Track the calls with the held inputs. Return the failure of one, if one fails."""
        frames, made, count = self.emulator.inputs.sample(MOST_CALLS), 0, 1
        while made < count:
            (attempt,) = self._follow(Series(frames[made : made + 1]))
            if attempt.failure:
                return attempt.failure
            if not made:
                self.emulator.compare_with_unicorn(frames[:1], attempt)
                count = max(FEWEST_CALLS, min(MOST_CALLS, _INSTRUCTIONS // self.instructions))
            made += 1
        self._evidence.held_calls = min(self._evidence.held_calls or count, count)
        return None

    def follow_further_calls(self) -> None:
        """Search for public values that reach new code, and track the calls that are chosen."""
        exploration = explore(self.emulator.inputs, _Explorer(self.emulator))
        self._evidence.explorations.append(exploration)
        for series in exploration.required:
            self._follow_further(series, math.inf)
        limit = self.instructions + _INSTRUCTIONS
        for series in exploration.optional:
            self._follow_further(series, limit)

    def _follow_further(self, series: Series, limit: float) -> None:
        """Track a series that the search chose, and record a doubt if a call fails unexpectedly.

        A call that returned when it was tried can fail here, if it marks bytes that it may not.
        """
        for attempt in self._follow(series, limit):
            if not (attempt.returned or series.crashes):
                self._evidence.doubts.append(f"A call could not be followed: {attempt.failure}.")

    def _follow(self, series: Series, limit: float = math.inf) -> list[Attempt]:
        """Follow calls until one does not return, or `limit` instructions have run in all."""
        attempts: list[Attempt] = []
        for i in range(len(series.frames)):
            if self.instructions >= limit or (attempts and not attempts[-1].returned):
                break
            frame = series.frames[i : i + 1]
            attempts.append(
                self.emulator.attempt(frame.copy(), i > 0, self._tracker, series.crashes)
            )
            self.instructions += attempts[-1].instructions
            self._evidence.count(self._values, frame)
            call = Call(self._values, frame[0], i + 1)
            for (address, leak, conditional, callers), _ in self._tracker.findings:
                self._sites.setdefault((address, leak, conditional, tuple(callers)), call)
        return attempts

    def unread_secrets(self) -> list[str]:
        emulator, read = self.emulator, self._tracker.origins_read
        slots = enumerate(emulator.build.manifest.slots)
        unread = [slot.name for k, slot in slots if slot.role == "secret" and not read >> k & 1]
        return without_prepares_randombytes(unread, emulator.inputs, emulator.call)

    def finish(self) -> None:
        """Add what the tracker has gathered to the evidence."""
        emulator, evidence, build = self.emulator, self._evidence, self.emulator.build
        origins = {(*site[:3], tuple(site[3])): bits for site, bits in self._tracker.findings}
        for site, call in self._sites.items():
            address, leak, conditional, callers = site
            found = _finding(emulator, address, [*callers[::-1]], leak, conditional, origins[site])
            evidence.add(found, call)
        for address, reason in self._tracker.declassified.items():
            place = blamed(build.places.stack_at(address, ()))
            note = Declassification(**dict(place), reason=build.program.text_at(reason))
            evidence.declassified[note] = None
        applied = self._tracker.hooks_applied
        evidence.note_hooks(i for i in range(applied.bit_length()) if applied >> i & 1)
        evidence.executed.update(emulator.followed)
        unknown = [at for at in emulator.followed if not emulator.code[at].effect.understood]
        for address in unknown[:1]:
            place = blamed(build.places.stack_at(address, ()))
            text = emulator.code[address].text
            evidence.doubts.append(f"A secret cannot be followed through `{text}`, in {place}.")


def _names(build: Build, origins: int) -> list[str]:
    """Return the names of the secrets whose bits are set in `origins`."""
    names = [*(origin_name(slot.name) for slot in build.manifest.slots), MARKED]
    return [name for k, name in enumerate(names) if origins >> k & 1]


def _finding(
    emulator: Emulator, address: int, callers: list[int], leak: int, conditional: bool, origins: int
) -> Finding:
    build, kind = emulator.build, _KINDS[leak]
    detail = _DETAILS[kind, conditional]
    # Whatever such a routine does inside, it is one slow operation to its caller.
    chain = [address, *callers]
    routines = [
        (i, name, what)
        for i, name in enumerate(build.program.symbol_at(at) or "" for at in chain)
        for what, names in _ROUTINES.items()
        if names.fullmatch(name) and (what == "division" or build.platform.extensions)
    ]
    if routines and chain[routines[-1][0] + 1 :]:
        outermost, routine, what = routines[-1]
        address, *callers = chain[outermost + 1 :]
        kind, detail = "latency", f"The library's {what} {routine} takes the secret."
    stack = (build.places.of_branch if kind == "branch" else build.places.stack_at)(
        address, callers
    )
    text = emulator.code[address].text
    return Finding.at(
        blamed(stack),
        kind,
        detail=detail,
        stack=stack,
        instruction=text,
        address=address,
        secrets=_names(build, origins),
    )
