"""Find the slowest and the fastest kernel of the catalogue for tvla, for `make bench`.

A figure is the samples per CPU-second that first-order `power` takes in once a test is under way,
over those of Rainbow on the NTT. Rainbow's time for a sample hardly depends on the kernel.
"""

import time

from rainbow_peer import rainbow_rate
from run import TARGET, papers_kernels

from leakbench.campaigns.tvla.accumulator import Accumulator
from leakbench.capture.checkpoint import Acquisition, CaptureSettings
from leakbench.capture.emulated import EmulatedSource
from leakbench.targets import load_target
from leakbench.targets.inputs import Inputs, cases_of
from leakbench.targets.platforms import PLATFORMS
from leakbench.targets.platforms.bare_metal import EmulatorSettings
from leakbench.targets.toolchain.build import Build, Builder
from leakbench.targets.toolchain.compilers import BUNDLED, find_compiler

_CORES = "cortex-m4", "aarch64", "rv32"
_SECONDS, _TRACES = 0.2, 1920  # whole batches of so many traces are timed for at least so long
_AIM = 10_000


def samples_per_second(build: Build) -> tuple[float, int]:
    """Return that rate, and the samples of a trace with the fixed secrets."""
    inputs = Inputs(build.manifest, build.platform.pointer_size, 0, cases_of(build.manifest)[0])
    settings = CaptureSettings(channels=["power"])
    source = EmulatedSource(Acquisition(build, inputs, settings, EmulatorSettings()))
    size = _TRACES if not source.lane_sums() else 1024
    sink = Accumulator.for_source(source, 1)
    source.take(range(64), Accumulator.for_source(source, 1))  # this lifts the code
    began, done = time.process_time(), 0
    while time.process_time() - began < _SECONDS:
        source.take(range(done, done := done + size), sink)
    seconds = time.process_time() - began
    samples = sum(length * count for each in sink.lengths.classes for length, count in each.items())
    return samples / seconds, source.length


def main() -> None:
    measured = {
        (target.name, core): samples_per_second(
            Builder().build(target, PLATFORMS[core], find_compiler(BUNDLED), "O2")
        )
        for target in map(load_target, papers_kernels())
        for core in _CORES
        if PLATFORMS[core].runs(target) and not target.window
    }
    theirs = rainbow_rate(TARGET) * measured[TARGET, "cortex-m4"][1]
    ratios = sorted((rate / theirs, key) for key, (rate, _) in measured.items())
    print(f"{len(ratios)} builds against Rainbow, in samples per CPU-second; the aim is {_AIM:,}x")
    for name, (ratio, (target, core)) in zip(
        ("worst", "median", "best"), (ratios[0], ratios[len(ratios) // 2], ratios[-1]), strict=True
    ):
        print(f"  {name:8}{ratio:8,.0f}x  {target} on {core}")
    print(f"  {sum(ratio >= _AIM for ratio, _ in ratios)} reach the aim")


if __name__ == "__main__":
    main()
