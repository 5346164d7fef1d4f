"""Measures the cost of a call on an emulated core: modelled cycles, and memory of each kind."""

import numpy as np

from leakbench.results import Cost
from leakbench.simulator.emulator import Emulator
from leakbench.simulator.memory import PATIENCE
from leakbench.targets.inputs import Inputs, Numbers, cases_of
from leakbench.targets.toolchain import harness
from leakbench.targets.toolchain.build import Build

# The number of calls is chosen to run about this many instructions, within the bounds below.
_INSTRUCTIONS = 2_000_000
_FEWEST_CALLS, _MOST_CALLS = 4, 256
# The section with the reasons for declassifications, which only leakbench's builds have.
_REASONS_SECTION = ".lb_reasons"
_FRAME_BYTES = 64 << 20


def cost_of(build: Build, seed: int) -> Cost:
    """Return the cost of calls with random secrets, or raise the error of one that fails."""
    manifest, program = build.manifest, build.program
    inputs = Inputs(manifest, build.platform.pointer_size, seed, cases_of(manifest)[0])
    emulator = Emulator(build, inputs)

    def timed(calls: int) -> tuple[Numbers, Numbers]:
        numbers = np.arange(calls, dtype=np.int64)
        return emulator.time(inputs.frames(numbers, numbers))

    cycles, instructions = timed(1)
    affordable = min(_INSTRUCTIONS // int(instructions[0]), _FRAME_BYTES // inputs.dtype.itemsize)
    if instructions[0] <= PATIENCE:  # or else one call has to do
        cycles, instructions = timed(max(_FEWEST_CALLS, min(affordable, _MOST_CALLS)))

    counted = [section for section in program.sections if section.name != _REASONS_SECTION]

    def size(writable: bool, executable: bool) -> int:
        kind = writable, executable
        return sum(len(s.contents) for s in counted if (s.writable, s.executable) == kind)

    harness_bytes = (
        0 if manifest.firmware else sum(map(program.size_of, (harness.INVOKE, harness.PREPARE)))
    )
    return Cost(
        target=manifest.name,
        platform=build.platform.name,
        compiler=build.compiler.name,
        opt=build.opt,
        calls=len(cycles),
        cycles=round(cycles.mean()),
        fewest_cycles=int(cycles.min()),
        most_cycles=int(cycles.max()),
        instructions=round(instructions.mean()),
        code_bytes=size(False, True) - harness_bytes,
        table_bytes=size(False, False),
        static_bytes=size(True, False),
        stack_bytes=emulator.stack_used,
    )
