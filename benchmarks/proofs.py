"""Measure the reach and the cost of taint's proofs on the catalogue, for `make bench`."""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from gate import seconds_of
from run import papers_kernels, verdict

from leakbench.campaigns import make_campaign
from leakbench.ctcheck.budget import Budget
from leakbench.ctcheck.emulated_tracker import EmulatedTracker
from leakbench.ctcheck.evidence import Evidence
from leakbench.ctcheck.prover import Prover
from leakbench.ctcheck.public_values import PublicValues
from leakbench.ctcheck.taint import TaintSettings
from leakbench.results import Proof
from leakbench.simulator.cores import CORES
from leakbench.simulator.emulator import Emulator
from leakbench.targets.inputs import Inputs, cases_of
from leakbench.targets.toolchain.build import Build, Builder

MOST_RATIO, MOST_SECONDS = 1.5, 10
HARDEST = "ziggurat-original", "ziggurat-isochronous", "ntt-shuffled"


class Measured(NamedTuple):
    """Holds the proof of one clean build, and its processor time as a multiple of plain taint's."""

    name: str
    proof: Proof | None
    is_straight: bool
    ratio: float


def is_straight_line(emulator: Emulator) -> bool:
    """Return whether extreme and random inputs all have one path, with the same addresses."""
    values = PublicValues(emulator.inputs)
    frames = values.frames([*values.essential(), *values.drawn(4), {}, {}])
    traces = (next(emulator.record(frames[i : i + 1]))[1] for i in range(len(frames)))
    return len({(trace.fetch.tobytes(), trace.bus.tobytes()) for trace in traces}) == 1


def measure(build: Build) -> Measured | None:
    """Return the figures of a build's first fixed value, or None if it leaks."""
    inputs = Inputs(build.manifest, build.platform.pointer_size, 0, cases_of(build.manifest)[0])
    straight = is_straight_line(Emulator(build, inputs))  # this lifts the code, for both timings
    began = time.thread_time()
    tracker = EmulatedTracker(Emulator(build, inputs), Evidence(build))
    tracker.follow_held_calls()
    tracker.follow_further_calls()
    plain = time.thread_time() - began
    if tracker.suspects:
        return None
    proof = Prover(tracker, Budget(TaintSettings().solver_seconds)).conclude().proof
    name = f"{build.manifest.name} on {build.platform.name}"
    return Measured(name, proof, straight, (time.thread_time() - began) / plain)


def main() -> int:
    builder = Builder()
    jobs = make_campaign(papers_kernels(), checks=["taint"], platforms=[*CORES], opts=["O2"]).jobs
    builds = (builder.build(job.manifest, job.platform, job.compiler, job.opt) for job in jobs)
    clean = [*filter(None, map(measure, builds))]
    print(
        f"taint's proofs of {len(clean)} clean builds of the catalogue, of {len(jobs)}, simulated"
    )
    for proof, count in Counter(each.proof for each in clean).most_common():
        print(f"  {proof or 'no proof'}: {count}")
    straight = sorted((each for each in clean if each.is_straight), key=lambda each: each.ratio)
    unproved = [each.name for each in straight if each.proof != "all-inputs"]
    met = [not unproved, straight[-1].ratio <= MOST_RATIO]
    print(
        f"  {len(straight)} have one path, and {len(unproved)} of those lack all-inputs", *unproved
    )
    print(f"    target 0: {verdict(met[0])}")
    print(
        f"  Their time with the proof is {straight[len(straight) // 2].ratio:.2f} times plain "
        f"taint's in the median, and {straight[-1].ratio:.2f} for {straight[-1].name}\n"
        f"    target {MOST_RATIO}: {verdict(met[1])}"
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in HARDEST:
            words = "check", name, "--checks", "taint"
            _, without, default = (
                seconds_of(folder, folder / "cache", *words, *more)
                for more in (["--solver-seconds", "0"], ["--solver-seconds", "0"], [])
            )
            met.append(default - without <= MOST_SECONDS)
            print(f"  The solver adds {default - without:.1f} s to a check of {name} at O2 and Oz")
            print(f"    target {MOST_SECONDS}: {verdict(met[-1])}")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
