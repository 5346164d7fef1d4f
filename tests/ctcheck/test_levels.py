"""The constant-time kernels stay so at every level, under both compilers, on every platform.

That is over a thousand builds. `make long` runs them all, and `make test` one of each kernel
that is short enough to be traced whole.
"""

import itertools
import os

import catalogue
import numpy as np
import pytest
from support import CLEAN, PROCESSORS, gcc_for, runner, runs_on

from leakbench.results import Cell


def builds_of(number, target):
    platforms = [platform for platform in PROCESSORS if runs_on(target, platform)]
    every = [
        (target, platform, cc, opt)
        for platform, opt in itertools.product(platforms, ["O1", "O2", "O3", "Os"])
        for cc in ("zig", gcc_for(platform))
    ]
    if os.environ.get("EVERY_LEVEL"):
        return every
    return [] if target.window else [every[11 * number % len(every)]]


def behaviours(emulator, frames):
    """Return the distinct cycles, paths and addresses of calls that differ in their secrets."""
    for argument in emulator.inputs.manifest.args:
        if argument.role != "secret":
            frames[argument.name] = frames[argument.name][-1]
    cycles = emulator.time(frames.copy())[0].tolist()
    traces = [
        (made.fetch[start:end].tobytes(), made.bus[start:end].tobytes())
        for _, made in emulator.record(frames.copy())
        for start, end in itertools.pairwise(made.starts)
    ]
    return set(zip(cycles, traces, strict=True))


def accepted_at_once(emulator):
    """Return frames whose rounds are all accepted: the isochronous samplers declassify that."""
    frames, name = emulator.inputs.sample(24), emulator.inputs.manifest.name
    if name == "mldsa-sample-eta":
        frames["tape"] = frames["tape"] % 15 + frames["tape"] // 16 % 15 * 16
    if name == "falcon-samplerz":  # BerExp's number becomes 0
        frames["tape"][:, np.arange(frames["tape"].shape[1]) % 18 >= 10] = 0
    instructions = emulator.time(frames.copy())[1]
    return frames[instructions < instructions.min() * 1.05]


BUILDS = [build for pair in enumerate(catalogue.PROTECTED) for build in builds_of(*pair)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "platform", "cc", "opt"), BUILDS, ids=lambda value: getattr(value, "name", value)
)
def test_nothing_but_values_depends_on_the_secret(shop, target, platform, cc, opt):
    program = catalogue.check(target.name, platform, cc, opt)
    if platform == "host":
        assert shop.one("ctgrind", target.name, compilers=[cc], opts=[opt]).verdict == CLEAN
    elif target.variant == "isochronous":
        frames = accepted_at_once(program)
        assert len(frames) > 10
        assert len(behaviours(program, frames)) == 1
    else:
        cell = Cell(target=target.name, platform=platform, compiler=cc, opt=opt, check="dudect")
        leaks = len(behaviours(program, catalogue.extremes(program, 4))) > 1
        assert leaks == (target.expected(cell, None, None).verdict == "leak")


@pytest.mark.parametrize("name", ["ziggurat-hardened", "knuth-yao-lut"])
def test_that_comparison_tells_a_leaky_kernel(name):
    program = runner(name, "cortex-m4")
    assert (
        len(
            behaviours(
                program,
                accepted_at_once(program)[:2] if "zig" in name else program.inputs.sample(2),
            )
        )
        == 2
    )
