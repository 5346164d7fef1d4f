"""A check that leakbench does not have: does the depth of the stack depend on the secret?"""

from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from leakbench.campaigns.registry import register_check
from leakbench.ctcheck.check import Check
from leakbench.results import Finding, Outcome
from leakbench.settings import SeededSettings
from leakbench.simulator.emulator import Emulator
from leakbench.targets.inputs import Inputs
from leakbench.targets.toolchain.build import Capability


class StackSettings(SeededSettings):
    stack_calls: Annotated[int, Field(ge=2)] = 16


class StackMetrics(TypedDict, total=False):
    calls: int
    depths: int


class StackDepth(Check[StackSettings]):
    name = "stack-depth"
    needs = Capability.EMULATION
    settings_type = StackSettings
    metrics_type = StackMetrics
    finds = ("address",)

    def run(self, build, settings, context):
        inputs, depths = (
            Inputs(build.manifest, build.platform.pointer_size, settings.seed, {}),
            set(),
        )
        for frame in inputs.sample(settings.stack_calls)[:, None]:
            emulator = Emulator(build, inputs)
            emulator.time(frame)
            depths.add(emulator.stack_used)
        metrics = {"calls": settings.stack_calls, "depths": len(depths)}
        if len(depths) == 1:
            return [Outcome(verdict="no-leak-found", summary="One depth.", metrics=metrics)]
        found = [Finding(kind="address", function=build.function)]
        return [Outcome(verdict="leak", summary="Many depths.", findings=found, metrics=metrics)]


register_check(StackDepth())
