"""Words what an instruction did in each of a witness's two calls."""

from collections.abc import Callable

from leakbench.results import Kind
from leakbench.targets.toolchain.build import Build
from leakbench.targets.toolchain.places import blamed


def ran_or_not(values: tuple[int, int]) -> list[str]:
    return ["runs the instruction" if value else "skips the instruction" for value in values]


def in_words(
    build: Build,
    kind: Kind,
    values: tuple[int, int],
    argument_at: Callable[[int], tuple[str, int] | None] = lambda address: None,
) -> list[str]:
    """Return a phrase for each of two jumps' targets, addresses or operands.

    A target of zero stands for no jump. `argument_at` may give an address's argument and offset.
    """
    if kind == "latency":
        return [f"has the operand {value:#x}" for value in values]
    if kind == "branch":
        return [_jump(build, value) for value in values]
    one, other = (argument_at(value) or build.program.object_at(value) for value in values)
    if one and other:
        return [f"accesses byte {offset:,} of {name}" for name, offset in (one, other)]
    # The stack and the heap of a host lie elsewhere in each run.
    lowest = min(values)
    return [f"accesses an address A{f' + {v - lowest:,}' if v > lowest else ''}" for v in values]


def _jump(build: Build, target: int) -> str:
    if not target:
        return "does not jump"
    address = target & ~1 if build.platform.core else target
    if not build.program.symbol_at(address):
        return "jumps out of the program"
    place = blamed(build.places.stack_at(address, ()))
    return f"jumps to {address:#x}" + (f", in {place}" if place.line else "")
