"""Defines the platforms that run Verilog: `rtl` in a simulation, and `cw305` on an FPGA."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import get_args

from leakbench.results import Channel
from leakbench.settings import SimulationSettings
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.platforms.scope_settings import BoardSettings
from leakbench.targets.toolchain.build import Build, Builder, Capability, Platform
from leakbench.targets.toolchain.compilers import Compiler
from leakbench.targets.verilog.design import make_design
from leakbench.targets.verilog.verilator import AS_WRITTEN, find_verilator


@dataclass(frozen=True, kw_only=True)
class Hardware(Platform):
    """Builds a design's simulation. An FPGA's replies are checked against it."""

    pointer_size: int = 4
    core: str | None = "verilator"
    visible: tuple[Channel, ...] = get_args(Channel)  # the channels that its instrument sees

    def runs(self, manifest: Manifest) -> bool:
        return bool(manifest.rtl) and manifest.allows(self.name)

    def toolchains(
        self, manifest: Manifest, compilers: Sequence[Compiler], levels: Sequence[str]
    ) -> list[tuple[Compiler, str]]:
        return [(find_verilator(), AS_WRITTEN)]

    def make(self, builder: Builder, manifest: Manifest, compiler: Compiler, opt: str) -> Build:
        return make_design(builder, manifest, self, compiler)

    def channels(self, manifest: Manifest) -> Collection[Channel]:
        return [each for each in self.visible if manifest.rtl and manifest.rtl.watches(each)]


RTL = Hardware(
    name="rtl",
    offers=frozenset({Capability.CYCLE_COUNTS, Capability.TRACES}),
    simulated=True,
    trace_source="toggles",
    settings_type=SimulationSettings,
)
CW305 = Hardware(
    name="cw305",
    offers=frozenset({Capability.TRACES}),
    simulated=False,
    trace_source="cw305",
    settings_type=BoardSettings,
    packages=("chipwhisperer",),
    visible=("power",),
)
