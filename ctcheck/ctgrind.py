"""Implements ctgrind: secrets are marked undefined, and memcheck finds what depends on them."""

import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from leakbench.ctcheck.check import JobContext
from leakbench.ctcheck.evidence import MARKED, Call, Evidence, origin_name
from leakbench.ctcheck.exploration import Exploration, Series, explore
from leakbench.ctcheck.host_code import Instruction, instructions_under_test, is_x86
from leakbench.ctcheck.host_explorer import HostExplorer, changes_results, one_by_one
from leakbench.ctcheck.host_findings import HostFindings
from leakbench.ctcheck.host_observer import HostObserver, HostSite
from leakbench.ctcheck.memcheck import MemcheckRun, run_memcheck
from leakbench.ctcheck.public_values import PublicValues
from leakbench.ctcheck.tracking import TrackingCheck, TrackingSettings
from leakbench.ctcheck.watches import Listing, listings_for
from leakbench.ctcheck.witnesses import Suspect, Witnesses
from leakbench.ctcheck.wording import timing_assumptions
from leakbench.errors import KernelError, MissingToolError
from leakbench.metrics import CtgrindMetrics
from leakbench.results import Outcome, counted
from leakbench.targets.host.program import HostProgram
from leakbench.targets.inputs import Frames, Inputs, cases_of
from leakbench.targets.manifests.manifest import SEED
from leakbench.targets.toolchain.build import Build, Capability

# Calls with the held inputs. One call shows every leak on its path, and more calls take more paths.
CALLS = 16

_NO_VALGRIND = "valgrind is not on PATH: install it, as with `apt install valgrind`."
_DATA_IN_CODE = (
    "Divisions and prefetches were not watched, since data among the code reads as one: move it "
    "to .rodata, or give its function a .size."
)
_ASSUMPTIONS = [
    "Code that is chosen by the processor's features is the same as under valgrind, which has no "
    "AVX-512 and its own string and memory functions.",
    "The operating system, and code that is loaded or generated while the function runs, do no "
    "variable-time arithmetic on secrets.",
]
_NOT_X86 = (
    "No division, prefetch or other variable-time instruction takes a secret: these are watched "
    "only on x86-64."
)
_NO_COVERAGE = (
    "The calls reached all code that matters. Which lines ran is known only on x86-64, and if no "
    "data lies among the code."
)


def valgrind_version() -> str | None:
    path = shutil.which("valgrind")
    if not path:
        return None
    done = subprocess.run([path, "--version"], capture_output=True, text=True)
    return done.stdout.strip().removeprefix("valgrind-")


class Ctgrind(TrackingCheck[TrackingSettings]):
    name = "ctgrind"
    needs = Capability.NATIVE_EXECUTION
    settings_type = TrackingSettings
    metrics_type = CtgrindMetrics

    def versions(self) -> dict[str, str]:
        return {"valgrind": valgrind_version() or "not found"}

    def run(self, build: Build, settings: TrackingSettings, context: JobContext) -> list[Outcome]:
        valgrind = shutil.which("valgrind")
        if not valgrind:
            return [Outcome(verdict="skipped", reason=_NO_VALGRIND)]
        manifest, cases = build.manifest, cases_of(build.manifest)
        evidence, instructions = Evidence(build, held_calls=CALLS), instructions_under_test(build)
        unread, covered = [secret.name for secret in manifest.secrets], True
        for done, case in enumerate(cases, start=1):
            inputs = Inputs(manifest, build.platform.pointer_size, settings.seed, case)
            tracker = _MemcheckTracker(
                valgrind, HostProgram(build, inputs), instructions, settings, evidence
            )
            tracker.follow()
            tracker.witnesses.draw(tracker.suspects)
            covered &= tracker.explorer.sees_coverage
            if evidence.failure:
                break
            unread = [name for name in tracker.unread_secrets() if name in unread]
            context.advance(done, len(cases))
        watched = is_x86(build.program)
        seen = "branch, address or watched instruction" if watched else "branch or address"
        clean = (
            f"No leak found in {counted(evidence.calls, 'call')}: no {seen} depended on the secret."
        )
        assumptions = [
            *(timing_assumptions(settings.assume) if watched else [_NOT_X86]),
            *_ASSUMPTIONS,
            *([] if covered else [_NO_COVERAGE]),
        ]
        return [evidence.outcome(clean, assumptions, unread, {})]

    def compare(
        self,
        inputs: Inputs,
        frames: Frames,
        calls: int,
        evidence: Evidence,
        settings: TrackingSettings,
        context: JobContext,
    ) -> None:
        if not (valgrind := shutil.which("valgrind")):
            raise MissingToolError(_NO_VALGRIND)
        program, code = HostProgram(evidence.build, inputs), instructions_under_test(evidence.build)
        tracker = _MemcheckTracker(valgrind, program, code, settings, evidence)
        for i in range(len(frames)):
            tracker.follow_series([Series(np.repeat(frames[i : i + 1], calls))], held=0)
        tracker.witnesses.compare(frames, calls, tracker.suspects)


class _MemcheckTracker:
    """Tracks the secrets under memcheck through the calls of one fixed value."""

    def __init__(
        self,
        valgrind: str,
        program: HostProgram,
        instructions: list[Instruction],
        settings: TrackingSettings,
        evidence: Evidence,
    ) -> None:
        self._valgrind, self._program, self._evidence = valgrind, program, evidence
        self._held = program.inputs.sample(CALLS)
        self.explorer = HostExplorer(program, instructions)
        # Run without valgrind first, to catch a crash or a hang quickly.
        evidence.failure = self.explorer.begin(self._held)
        self._listings = self._watchable(
            listings_for(
                program.build.program, instructions, self.explorer.libraries, settings.assume
            )
        )
        self._findings = HostFindings(program.build, self._listings, settings.assume)
        self._exploration = Exploration(PublicValues(program.inputs))
        observer = HostObserver(program, settings.assume)
        self.witnesses = Witnesses(program.inputs, observer, evidence)
        self.suspects: dict[HostSite, Suspect] = {}

    def _watchable(self, listings: list[Listing]) -> list[Listing]:
        """Return the listings, less the program's own if its breakpoints would overwrite data."""
        own = [listing.file for listing in listings if not listing.library]

        def watched() -> Frames:
            return self._program.launch("run", self._held, own)[1]

        if (
            own
            and not self._evidence.failure
            and changes_results(self._program, self._held, watched)
        ):
            self._evidence.doubts.append(_DATA_IN_CODE)
            return [listing for listing in listings if listing.library]
        return listings

    def follow(self) -> None:
        """Track the secrets through the calls with the held inputs, and those that explore adds."""
        evidence, held = self._evidence, one_by_one(self._held)
        if evidence.failure:
            self.follow_series([replace(series, crashes=True) for series in held], held=CALLS)
            return
        self._exploration = found = explore(self._program.inputs, self.explorer)
        evidence.explorations.append(found)
        evidence.executed.update(self.explorer.executed)
        held = [replace(s, repeats=r) for s, r in zip(held, self.explorer.repeating, strict=True)]
        returning = [series for series in found.required if not series.crashes]
        self.follow_series([*held, *returning, *found.optional], held=CALLS)
        for series in found.required:
            if series.crashes and not evidence.failure:
                self.follow_series([series], held=0)

    def unread_secrets(self) -> list[str]:
        further = [s.frames[:1] for s in self._exploration.chosen if not s.crashes]
        frames = np.concatenate([self._held, *further], dtype=self._held.dtype)
        return self._program.unread_secrets(frames)

    def follow_series(self, series: Sequence[Series], held: int) -> None:
        """Run these series under memcheck. The first `held` calls have the held inputs."""
        evidence, values = self._evidence, self._exploration.values
        calls = [Call(values, frame, i + 1) for s in series for i, frame in enumerate(s.frames)]
        origins = self._origins()
        combined = self._run(series, sum(origins), rehearse=False)
        for call in (calls[number] for number in combined.begun):
            evidence.count(values, np.array([call.frame], call.frame.dtype))
        evidence.declassified |= dict.fromkeys(self._findings.declassifications(combined))
        evidence.note_hooks(int(entry) for (entry,) in combined.events["hook"])
        if held and not series[0].crashes:
            evidence.held_calls = min(evidence.held_calls, sum(n < held for n in combined.begun))
        memory_errors = self._findings.memory_errors(combined)
        self._note_problems(combined, memory_errors, held, series[-1].crashes)
        if not combined.events["marked"]:
            del origins[1]
        for secrets, seen in self._by_origin(series, combined, origins, bool(memory_errors)):
            for number, finding, site in self._findings.of(seen):
                evidence.add(finding.model_copy(update={"secrets": secrets}), calls[number])
                # Only valgrind applies a [[declassify]], in whose values a witness must agree.
                if site and not combined.events["hook"]:
                    self.suspects.setdefault(site, Suspect(finding, calls[number]))

    def _note_problems(
        self,
        run: MemcheckRun,
        memory_errors: list[tuple[int, KernelError]],
        held: int,
        crashes: bool,
    ) -> None:
        """Record a run's failure and its memory errors in the evidence.

        One in a call with the held inputs fails the check. In any other call, a memory error is
        only counted, and a failure puts a clean verdict in doubt.
        """
        evidence = self._evidence
        if run.failure and not crashes:
            failure = KernelError(
                "The code runs alone, but not under valgrind, which lacks some instruction sets, "
                f"such as AVX-512: {run.failure}"
            )
            if all(number < held for number in run.begun):
                evidence.failure = failure
            else:
                evidence.doubts.append(f"A further call could not be followed. {failure}.")
        for number, memory_error in dict(reversed(memory_errors)).items():
            if number >= held and not crashes:
                self._exploration.failures.append(memory_error)
        early = [memory_error for number, memory_error in memory_errors if number < held]
        evidence.memory_error = evidence.memory_error or next(iter(early), None)

    def _origins(self) -> dict[int, str]:
        """Return the name of each source of secrets, keyed by the harness's bit for it."""
        manifest = self._program.inputs.manifest
        seed = None if manifest.prepare_on == "host" else SEED  # whose work then stays in the frame
        slots = enumerate(manifest.slots, start=1)
        secret = {1 << k: s.name for k, s in slots if s.role == "secret" or s.name == seed}
        return {**{bit: origin_name(name) for bit, name in secret.items()}, 1: MARKED}

    def _by_origin(
        self,
        series: Sequence[Series],
        combined: MemcheckRun,
        origins: dict[int, str],
        has_memory_errors: bool,
    ) -> Iterator[tuple[list[str], MemcheckRun]]:
        """Yield runs, each with the secrets that its findings are known to come from.

        Memcheck cannot tell secrets apart, so a run that leaks is repeated with each one alone. A
        run that uses uninitialised memory is repeated after a rehearsal (the same calls with
        nothing secret), which lets memcheck tell that memory from a secret.
        """
        runs = (
            [combined, self._run(series, sum(origins), rehearse=True)]
            if has_memory_errors
            else [combined]
        )
        yield from (([*origins.values()] if len(origins) == 1 else [], each) for each in runs)
        if len(origins) > 1 and any(self._findings.of(each) for each in runs):
            for bit, name in origins.items():
                yield [name], self._run(series, bit, rehearse=has_memory_errors)

    def _run(self, series: Sequence[Series], origins: int, rehearse: bool) -> MemcheckRun:
        files = [listing.file for listing in self._listings]
        return run_memcheck(self._valgrind, self._program, series, files, origins, rehearse)
