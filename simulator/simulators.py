"""Opens the simulator of a build's core, whether that is a processor or a Verilog design."""

import time
from collections.abc import Callable

from leakbench.simulator.cores import CORES
from leakbench.simulator.emulator import Emulator
from leakbench.simulator.rtl import DesignSimulator
from leakbench.targets.inputs import Frames, Inputs
from leakbench.targets.toolchain.build import Build

Simulator = Emulator | DesignSimulator
_TIMED_CALLS = 8


def simulator_of(build: Build, inputs: Inputs) -> Simulator:
    return (Emulator if build.platform.core in CORES else DesignSimulator)(build, inputs)


def seconds_of_call(inputs: Inputs, run: Callable[[Frames], object]) -> float:
    """Return how long `run` takes here for each of a few calls, once the code is decoded."""
    run(inputs.sample(_TIMED_CALLS))
    began = time.perf_counter()
    run(inputs.sample(_TIMED_CALLS))
    return (time.perf_counter() - began) / _TIMED_CALLS


def seconds_of_trace(build: Build, inputs: Inputs) -> float:
    """Return how long it takes here to record one call, without the lock-step engine."""
    simulator = simulator_of(build, inputs)
    return seconds_of_call(inputs, lambda frames: sum(1 for _ in simulator.record(frames)))
