"""Finds the source lines that a check did not reach, and so says nothing about."""

import bisect
from pathlib import Path

from leakbench.results import Location
from leakbench.targets.elf.program import Frame
from leakbench.targets.toolchain.build import Build


def never_executed(build: Build, executed: set[int]) -> list[Location]:
    """Return the user's lines that never ran, in functions that were entered.

    A function that was never entered is represented by the line that calls it.
    """
    program, places, ran = build.program, build.places, sorted(executed)
    entered = {program.symbol_at(address) for address in ran}
    reached: set[tuple[Path, int]] = set()
    missed: dict[tuple[Path, int], int] = {}
    for span, path, line in program.lines(near=ran):
        if bisect.bisect_left(ran, span.start) < bisect.bisect_left(ran, span.stop):
            reached.add((path, line))
        elif program.symbol_at(span.start) in entered:
            missed.setdefault((path, line), span.start)
    # A line whose own code was skipped still ran if something that is inlined into it did.
    if missed.keys() - reached:
        reached |= {(f.path, f.line) for at in ran for f in places.frames(at) if f.path and f.line}
    frames = (
        Frame(places.frames(missed[key])[0].function, *key)
        for key in sorted(missed.keys() - reached)
        if key != program.head_at(missed[key])  # which may stand for a function's prologue alone
    )
    own = filter(places.is_users, frames)
    lines = map(places.location, own)
    return [line for line in lines if line.source not in ("{", "}")]
