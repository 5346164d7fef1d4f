"""Measure what leakbench adds to a board's trace. `make bench` runs this.

A campaign runs on the virtual bench. The time inside the virtual scope is taken out, and so is that
of chipwhisperer's scope class, which is printed. What is left is the emulator's check of each
reply, the serial link, the store with its syncs, the sums, and one alignment for the lines.
"""

import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from leakbench.campaigns import make_campaign, run_campaign
from leakbench.capture.boards.bench import library
from leakbench.capture.boards.virtual.lite import Lite

_TRACES, _SAMPLES, _MOST = 6400, 24_400, 2e-3
# 6,100 cycles, or a little less.
_KERNEL = """
#include <stdint.h>
void mix(uint32_t *x) {
#pragma nounroll
    for (int i = 0; i < 508; i++) x[i & 63] = x[i & 63] * 33 + i;
}
"""
_MANIFEST = """
name = "mix"
function = "mix"
sources = ["mix.c"]
args = [{ name = "x", role = "secret", type = "u32", count = 64 }]
"""


class Clock:
    """Real time, which stands still inside the bench."""

    def __init__(self) -> None:
        self._inside = 0.0
        self.spent: defaultdict[type, float] = defaultdict(float)

    def now(self) -> float:
        return time.perf_counter() - self._inside

    def leave_out(self, owner: type, name: str) -> None:
        method: Callable[..., Any] = getattr(owner, name)

        def timed(*arguments: Any, **keywords: Any) -> Any:
            began = self.now()
            result = method(*arguments, **keywords)
            seconds = self.now() - began
            self._inside += seconds
            self.spent[owner] += seconds
            return result

        setattr(owner, name, timed)


def main() -> int:
    clock, marks = Clock(), []
    for transfer in ("control_write", "control_read"):
        clock.leave_out(Lite, transfer)
    scope = library().scopes.OpenADC
    for step in ("arm", "capture", "get_last_trace"):
        clock.leave_out(scope, step)

    def mark(step: str, done: int, total: int) -> None:
        if step != "build" and total > _TRACES:
            marks.append((done, clock.now()))

    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        (directory / "mix.c").write_text(_KERNEL)
        (directory / "mix.toml").write_text(_MANIFEST)
        campaign = make_campaign(
            [directory / "mix.toml"],
            checks=["tvla"],
            platforms=["cwlite-arm"],
            scope="virtual",
            traces=_TRACES,
            samples=_SAMPLES,
            control_every=0,
        )
        (result,) = run_campaign(campaign, directory / "out", progress=mark).results
    traces, seconds = np.diff(np.array(marks), axis=0).T
    each = seconds.sum() / traces.sum()
    early, late = (np.median(part) for part in np.array_split(seconds / traces, 10)[::9])
    print(f"A board's traces of {_SAMPLES:,} samples, of {result.metrics['most_cycles']:,} cycles")
    print(f"  our own work, under 2 ms: {1e3 * each:.2f} ms: {'met' if each < _MOST else 'MISSED'}")
    print(f"  in the first and last tenth: {1e3 * early:.2f} and {1e3 * late:.2f} ms")
    print(f"  chipwhisperer's scope class besides: {1e3 * clock.spent[scope] / _TRACES:.2f} ms")
    return int(each >= _MOST)


if __name__ == "__main__":
    sys.exit(main())
