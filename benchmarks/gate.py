"""Measure the constant-time gate against its targets for speed. `make bench` runs this.

Whole commands are timed, with leakbench's own cache empty and the bundled compiler's warm.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from leakbench.campaigns import make_campaign
from leakbench.ctcheck.check import JobContext
from leakbench.results import Outcome, load_run
from leakbench.targets.toolchain.build import Builder

# A chain of dependent additions takes a cycle each. In one_more, every secret but the fixed one
# adds another; the chain hides the time that a wrong prediction of that jump takes.
_KERNELS = """
#include <stdint.h>
#ifdef __x86_64__
#define ADD(x) __asm__ volatile(".rept 50\\n add %0, %0\\n .endr" : "+r"(x))
uint32_t constant(uint32_t key) { ADD(key); return key; }
uint32_t one_more(uint32_t key) {
    uint32_t x = key;
    ADD(x);
    __asm__ volatile("test %1, %1\\n jz 1f\\n add %0, %0\\n 1:" : "+&r"(x) : "r"(key) : "cc");
    return x;
}
#endif
uint32_t long_one(uint32_t key) {
    for (volatile uint32_t i = 0; i < 250000; i++) key = key * 33 + i;
    return key;
}
"""
_MANIFEST = """
name = "{0}"
function = "{0}"
sources = ["kernels.c"]
returns = "u32"
args = [{{ name = "key", role = "secret", type = "u32", fixed = 0 }}]
"""
_missed: list[str] = []


def report(what: str, figure: str, met: bool) -> None:
    _missed.extend([what] * (not met))
    print(f"  {what:58}{figure}: {'met' if met else 'MISSED'}", flush=True)


def seconds_of(directory: Path, cache: Path, *arguments: str) -> float:
    program = Path(sys.executable).with_name("leakbench")
    began = time.monotonic()
    done = subprocess.run(
        [program, *arguments, "--out", "out"],
        cwd=directory,
        env=os.environ | {"LEAKBENCH_CACHE": str(cache)},
        capture_output=True,
    )
    if done.returncode:
        raise SystemExit(f"leakbench {' '.join(arguments)} ended with status {done.returncode}")
    return time.monotonic() - began


def commands(directory: Path) -> None:
    cache = directory / "cache"
    seconds_of(directory, cache, "check", "mlkem-cbd", "--checks", "ctgrind,taint")  # the harness
    for check in ("ctgrind", "taint"):
        names = "ntt-sams2", "ntt-reference", "mlkem-ntt"
        _, middle, _ = sorted(
            seconds_of(directory, cache, "check", name, "--checks", check, "--opt", "O2")
            for name in names
        )
        report(f"{check} of an NTT, build included, at most 2 s", f"{middle:.1f} s", middle <= 2)
    default, named = (
        seconds_of(directory, cache, "check", "ntt-sams2", *more) for more in ([], ["--opt", "O2"])
    )
    ratio = default / named
    report("a default check of an NTT, at most 1.5 times O2's", f"{ratio:.2f} times", ratio <= 1.5)
    taken = seconds_of(directory, cache, "check", "long_one.toml", "--checks", "taint", "--opt=O2")
    followed = load_run(directory / "out").results[0].metrics["instructions"]
    assert isinstance(followed, int)
    report(
        (f"taint of {followed:,} instructions, at most 10 s"),
        f"{taken:.1f} s",
        followed >= 2_000_000 and taken <= 10,
    )
    taken = seconds_of(directory, directory / "empty", "run", "gate")
    report("the catalogue's gate, at most 180 s", f"{taken:.0f} s", taken <= 180)


def timed(manifest: Path, seed: int, measurements: int) -> tuple[Outcome, float, float]:
    """Return dudect's outcome, its seconds, and the processor seconds of its harness."""
    (job,) = make_campaign(
        [manifest], checks=["dudect"], platforms=["host"], seed=seed, measurements=measurements
    ).jobs
    built = Builder().build(job.manifest, job.platform, job.compiler, job.opt)
    began, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
    (outcome,) = job.check.run(built, job.settings, JobContext(job.platform_settings))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (
        outcome,
        time.monotonic() - began,
        after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime,
    )


def clock(directory: Path) -> None:
    outcome, _, used = timed(directory / "constant.toml", 0, 20_000_000)
    rate = int(outcome.metrics["measurements"] or 0) / used / 1e6
    report("dudect of 50 cycles, at least 4 million a CPU-second", f"{rate:.1f} million", rate >= 4)
    outcome, taken, _ = timed(directory / "one_more.toml", 0, 20_000_000)
    report(
        "dudect finds one cycle, within 1 s",
        (f"{outcome.verdict} of {outcome.metrics['effect']:.1f} in {taken:.2f} s"),
        outcome.verdict == "leak" and taken <= 1,
    )
    verdicts = [
        timed(directory / "constant.toml", seed, 1_000_000)[0].verdict for seed in range(100)
    ]
    alarms, undecided = verdicts.count("leak"), verdicts.count("inconclusive")
    report(
        ("dudect of a constant function, no alarm in 100 runs"),
        f"{alarms}, and {undecided} inconclusive",
        not alarms,
    )


def main() -> int:
    print("The constant-time gate")
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        (directory / "kernels.c").write_text(_KERNELS)
        for name in ("constant", "one_more", "long_one"):
            (directory / f"{name}.toml").write_text(_MANIFEST.format(name))
        clock(directory)
        commands(directory)
    return int(bool(_missed))


if __name__ == "__main__":
    sys.exit(main())
