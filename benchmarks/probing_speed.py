"""Measure the check probing against its targets, for `make bench`."""

import itertools
import sys
import tempfile
from pathlib import Path

from run import cost_of, verdict

from leakbench.results import load_run
from mutation.gadgets import MANIFEST, gadget, source

INSTRUCTIONS, CALLS, GADGET_SECONDS, NTT_SECONDS = 1000, 100_000, 10, 60


def long_gadget() -> str:
    """Return a clean gadget that is repeated until it has `INSTRUCTIONS`."""
    repeated = (gadget(0, repeats) for repeats in itertools.count(1))
    return source(next(ops for ops in repeated if len(ops) >= INSTRUCTIONS))


def main() -> int:
    met = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "gadget.S").write_text(long_gadget())
        (folder / "gadget.toml").write_text(MANIFEST)
        print("probing on simulated cortex-m4: the whole command, with both fixed values")
        for target, calls, most in (
            ("gadget.toml", CALLS, GADGET_SECONDS),
            ("ntt-masked", 2000, NTT_SECONDS),
        ):
            options = "--platform", "cortex-m4"
            cost_of(folder, target, 200, *options)  # fills the build cache
            summed = cost_of(folder, target, calls, *options, "--channel", "data")
            cost = cost_of(folder, target, calls, *options, check="probing")
            met.append(cost.processor_seconds <= most)
            print(f"  {target}, {calls:,} calls of {cost.samples:,} samples")
            print(f"    {load_run(folder / 'out').results[0].text}")
            print(
                f"    {cost.processor_seconds:.1f} CPU-seconds, target {most}: {verdict(met[-1])}"
            )
            times = cost.processor_seconds / summed.processor_seconds
            print(f"    {times:.1f} times tvla of `data`; {cost.peak_bytes / 1e6:.0f} MB")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
