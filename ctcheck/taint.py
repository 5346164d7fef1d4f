"""Implements taint: it tracks secret bits through the firmware itself, on an emulated core."""

from typing import Annotated

from pydantic import Field

from leakbench.ctcheck.budget import Budget
from leakbench.ctcheck.check import JobContext
from leakbench.ctcheck.emulated_tracker import EmulatedTracker
from leakbench.ctcheck.evidence import Evidence
from leakbench.ctcheck.prover import Conclusion, Prover
from leakbench.ctcheck.sensitivity import Sensitivity
from leakbench.ctcheck.tracking import TrackingCheck, TrackingSettings
from leakbench.ctcheck.wording import timing_assumptions
from leakbench.metrics import Metrics, TaintMetrics
from leakbench.results import Outcome, Proof, counted
from leakbench.simulator import _emulator
from leakbench.simulator.emulator import Emulator
from leakbench.targets.inputs import Frames, Inputs, cases_of
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.platforms.bare_metal import engine_in
from leakbench.targets.toolchain.build import Build, Capability

_ASSUMPTIONS = [
    "The real core times its instructions as the model of it does.",
    "The firmware's C library and run-time routines behave as those that were linked here.",
]
_PROOF_ASSUMPTIONS = [
    "A proof trusts that each instruction does what its lifted form says, and that the code does "
    "not change itself.",
    "A proof is for arguments that do not overlap, and outputs and a stack that begin as zeros.",
]
_STRENGTH: list[Proof | None] = [None, "all-secrets", "all-inputs"]
_CAUGHT = {
    "all-inputs": "one input showed it",
    "all-secrets": "one secret showed it while every public input keeps its first value",
}


class TaintSettings(TrackingSettings):
    require_proof: bool = False
    solver_seconds: Annotated[float, Field(ge=0, le=86_400)] = 4.0  # of processor time


class Taint(TrackingCheck[TaintSettings]):
    name = "taint"
    needs = Capability.EMULATION
    settings_type = TaintSettings
    metrics_type = TaintMetrics

    def run(self, build: Build, settings: TaintSettings, context: JobContext) -> list[Outcome]:
        manifest, cases = build.manifest, cases_of(build.manifest)
        evidence, instructions, stack = Evidence(build), 0, 0
        unread = [secret.name for secret in manifest.secrets]
        budget, conclusions = Budget(settings.solver_seconds), list[Conclusion]()
        footprint = _emulator.Footprint()
        for done, case in enumerate(cases, start=1):
            inputs = Inputs(manifest, build.platform.pointer_size, settings.seed, case)
            tracker = EmulatedTracker(
                _emulator_for(inputs, build, settings, context), evidence, footprint
            )
            evidence.failure, conclusion = tracker.follow_held_calls(), Conclusion(None)
            if not evidence.failure:
                tracker.follow_further_calls()
                tracker.witnesses.draw(tracker.suspects)
                conclusion = Prover(tracker, budget).conclude(conclusions)
                unread = [name for name in tracker.unread_secrets() if name in unread]
            tracker.witnesses.draw(tracker.suspects)
            tracker.finish(conclusion.refuted)
            conclusions.append(conclusion)
            instructions += tracker.instructions
            stack = max(stack, tracker.emulator.stack_used)
            if evidence.failure:
                break
            context.advance(done, len(cases))
        weakest = min(conclusions, key=lambda each: _STRENGTH.index(each.proof))
        if footprint.keeps_state:
            weakest = Conclusion(None, "state is kept between calls, in static data")
            evidence.reinstate_refuted()
        clean = (
            f"No leak found in {counted(evidence.calls, 'simulated call')}: no branch, address or "
            f"variable-time instruction of the model depended on the secret. {_in_words(weakest)}"
        )
        assumptions = [*timing_assumptions(settings.assume), *_ASSUMPTIONS]
        metrics: Metrics = {"instructions": instructions, "stack_bytes": stack}
        outcome = evidence.outcome(clean, assumptions, unread, metrics)
        return [_with_proof(outcome, weakest, manifest, settings.require_proof)]

    def compare(
        self,
        inputs: Inputs,
        frames: Frames,
        calls: int,
        evidence: Evidence,
        settings: TaintSettings,
        context: JobContext,
    ) -> None:
        tracker = EmulatedTracker(
            _emulator_for(inputs, evidence.build, settings, context), evidence
        )
        tracker.compare(frames, calls)
        tracker.finish()

    def for_other_level(self, settings: TaintSettings) -> TaintSettings:
        return settings.model_copy(update={"solver_seconds": settings.solver_seconds / 2})

    def sensitivity(self, outcome: Outcome, build: Build) -> Sensitivity:
        if not outcome.proof:
            return super().sensitivity(outcome, build)
        leak = f"a leak of any size, even if only {_CAUGHT[outcome.proof]}"
        return Sensitivity(leak, {"detectable_share": 0.0})


def _emulator_for(
    inputs: Inputs, build: Build, settings: TaintSettings, context: JobContext
) -> Emulator:
    return Emulator(build, inputs, settings.assume, engine_in(context.platform_settings))


def _in_words(conclusion: Conclusion) -> str:
    """Return sentences on what is proved, and on why no more is."""
    if not conclusion.proof:
        return f"That is tested and not proved: {conclusion.limit}."
    paths = f" on {counted(conclusion.paths, 'path')}," if conclusion.paths else ""
    proved = f"Under the listed assumptions, that is proved{paths}"
    if conclusion.proof == "all-inputs":
        return f"{proved} for all inputs within their ranges."
    return (
        f"{proved} for all secrets, at the public values that were tried. It is not proved for "
        f"all inputs: {conclusion.limit}."
    )


def _trusted(outcome: Outcome, conclusion: Conclusion, manifest: Manifest) -> list[str]:
    """Return what a proof or a refutation assumes, beyond what a test does."""
    if not (conclusion.proof or outcome.refuted):
        return []
    further = {
        "The `registers` of an `rng` keep the values that the manifest gives them.": any(
            rng.registers for rng in manifest.rngs
        ),
        "The real random-number functions give no stream that the supplied ones cannot.": (
            conclusion.paths or outcome.refuted
        )
        and any(rng.function for rng in manifest.rngs),
    }
    return [*_PROOF_ASSUMPTIONS, *(sentence for sentence, applies in further.items() if applies)]


def _with_proof(
    outcome: Outcome, conclusion: Conclusion, manifest: Manifest, required: bool
) -> Outcome:
    """Return a clean outcome with its proof, and any other as it is."""
    if outcome.verdict != "no-leak-found":
        return outcome
    proved = {
        "proof": conclusion.proof,
        "proof_limit": conclusion.limit or None,
        "proof_required": required,
        "assumptions": [*outcome.assumptions, *_trusted(outcome, conclusion, manifest)],
    }
    return outcome.model_copy(update=proved)
