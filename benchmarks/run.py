"""Measure leakbench against its targets for speed and memory. `make bench` runs this.

Peers run here, in the same minutes, and are compared by processor time.
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from rainbow_peer import rainbow_rate

from leakbench.campaigns import load_campaign
from leakbench.results import load_run

TARGET = "ntt-sams2"
TRACES = 20_000
SPEED_TARGET = 150
MEMORY_TARGET, WHOLE_SCHEME_TARGET = 10**9, 2 * 10**9

# A loop that gives four samples in each turn.
_LONGEST = """
    .syntax unified
    .thumb
    .global f
    .type f, %function
f:  ldr r1, =TURNS
    ldr r2, [r0]
1:  eor r3, r3, r2
    ror r2, r2, #7
    subs r1, #1
    bne 1b
    bx lr
"""
_LONGEST_MANIFEST = """
name = "longest"
function = "f"
sources = ["longest.S"]
defines = ["TURNS=%d"]
platforms = ["cortex-m4"]
args = [{ name = "key", role = "secret", type = "u32", count = 1 }]
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    processor_seconds: float
    peak_bytes: int
    samples: int


def cost_of(directory: Path, target: str, traces: int, *options: str, check: str = "tvla") -> Cost:
    """Run a whole command, and return what it and its children used."""
    program = Path(sys.executable).with_name("leakbench")
    command = [str(program), "check", target, "--checks", check, "--traces", str(traces), *options]
    began, quiet = time.monotonic(), subprocess.DEVNULL
    process = subprocess.Popen(
        [*command, "--out", "out"], cwd=directory, stdout=quiet, stderr=quiet
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1):
        raise SystemExit(f"{' '.join(command)} ended with status {process.returncode}")
    samples = load_run(directory / "out").results[0].metrics["samples"]
    assert isinstance(samples, int)
    used = usage.ru_utime + usage.ru_stime
    return Cost(time.monotonic() - began, used, usage.ru_maxrss * 1024, samples)


def papers_kernels() -> list[str]:
    """Return the kernels of the campaign `papers`, over which the catalogue's figures are taken."""
    return sorted({job.manifest.name for job in load_campaign("papers").jobs})


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        (directory / "longest.S").write_text(_LONGEST)
        (directory / "longest.toml").write_text(_LONGEST_MANIFEST % 124_999)
        (directory / "whole.toml").write_text(_LONGEST_MANIFEST % 4_999_999)
        cost_of(directory, TARGET, 200)  # fills the build cache
        few, many = (cost_of(directory, TARGET, traces) for traces in (TRACES // 10, TRACES))
        longest = cost_of(directory, "longest.toml", 200, "--order", "1,2,3")
        whole = cost_of(directory, "whole.toml", 200)
    # Last, since a child's peak memory is never reported as less than its parent's.
    theirs, ours = rainbow_rate(TARGET), TRACES / many.processor_seconds

    fast = ours >= SPEED_TARGET * theirs
    print(f"TVLA of {TARGET} on simulated cortex-m4, {many.samples:,} samples a trace")
    print(f"  Rainbow    {theirs:8.2f} traces per CPU-second (register distance, noise, sums)")
    print(f"  leakbench  {ours:8.2f} traces per CPU-second (four channels, the whole command)")
    print(f"  ratio      {ours / theirs:8.0f}x, target {SPEED_TARGET}x: {verdict(fast)}")
    print(f"  cores kept busy: {many.processor_seconds / many.seconds:.2f}")
    print("Peak memory, target under 1 GB")
    costs = {
        f"{TRACES // 10:,} traces": few,
        f"{TRACES:,} traces": many,
        f"{longest.samples:,} samples, orders 1 to 3": longest,
    }
    for name, cost in costs.items():
        small = cost.peak_bytes < MEMORY_TARGET
        print(f"  {name:34}{cost.peak_bytes / 1e6:5.0f} MB: {verdict(small)}")
    fits = whole.peak_bytes < WHOLE_SCHEME_TARGET
    print(f"{whole.samples:,} samples in passes, target under 2 GB")
    print(f"  {whole.peak_bytes / 1e6:.0f} MB, in {whole.seconds:.0f} s: {verdict(fits)}")
    return (
        0
        if fast and fits and all(cost.peak_bytes < MEMORY_TARGET for cost in costs.values())
        else 1
    )


if __name__ == "__main__":
    sys.exit(main())
