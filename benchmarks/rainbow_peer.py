"""The same TVLA capture in Rainbow, on the binary that leakbench builds."""

import time

import numpy as np

from leakbench.simulator.emulator import Emulator
from leakbench.targets import load_target
from leakbench.targets.inputs import Inputs
from leakbench.targets.platforms import PLATFORMS
from leakbench.targets.toolchain.build import Builder
from leakbench.targets.toolchain.compilers import BUNDLED, find_compiler

_TRACES = 12
_BUFFER, _HALT = 0x6000_0000, 0x0A00_0000


def rainbow_rate(target: str) -> float:
    """Return Rainbow's traces per CPU-second on a target with one buffer, without its start-up."""
    from rainbow import HammingDistance, TraceConfig
    from rainbow.generics import rainbow_cortexm

    made = Builder().build(
        load_target(target), PLATFORMS["cortex-m4"], find_compiler(BUNDLED), "O2"
    )
    inputs = Inputs(made.manifest, made.platform.pointer_size, 0, {})
    name, frames = made.manifest.args[0].name, inputs.sample(1 + _TRACES)
    expected = Emulator(made, inputs).call(frames)[name]

    device = rainbow_cortexm(trace_config=TraceConfig(register=HammingDistance()))
    device.load(str(made.path))
    device.setup()
    device.map_space(_HALT, _HALT + 4)
    noise, sums, began = np.random.default_rng(0), np.zeros((2, 1)), 0.0
    for number, frame in enumerate(frames[name]):
        if number == 1:  # the first call fills its caches
            began = time.process_time()
        device.reset()
        device[_BUFFER] = frame.tobytes()
        device["r0"], device["lr"] = _BUFFER, _HALT | 1
        device.start(made.entry, _HALT)
        trace = np.array([event["register"] for event in device.trace], float)
        trace += noise.normal(0, 4, len(trace))
        sums = sums + np.stack([trace, trace**2])
        if device[_BUFFER : _BUFFER + frame.nbytes] != expected[number].tobytes():
            raise SystemExit("Rainbow and leakbench disagree on the result of the NTT")
    return _TRACES / (time.process_time() - began)
