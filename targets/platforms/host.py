"""Defines the platform `host`, which runs targets natively on this machine."""

import platform
import struct
import sys
from dataclasses import dataclass
from pathlib import Path

from leakbench.targets.manifests.manifest import MAX_INSTRUCTIONS, Manifest
from leakbench.targets.sources import HARNESS_DIR
from leakbench.targets.toolchain.build import Build, Builder, Capability
from leakbench.targets.toolchain.compiled import SECTIONS, CompiledPlatform
from leakbench.targets.toolchain.compilers import Compiler
from leakbench.targets.toolchain.harness import Callees
from leakbench.targets.toolchain.objects import Link
from leakbench.targets.toolchain.recipe import make_build

_CALL_SECONDS = 3
_CXX_RUNTIME = r"std::|operator (new|delete)|__cxa_|__gxx_|__cxxabi|__dynamic_cast"


def call_seconds(manifest: Manifest) -> int:
    """Return the processor time that a call may take, which grows with `max_instructions`."""
    return max(_CALL_SECONDS, -(-_CALL_SECONDS * manifest.max_instructions // MAX_INSTRUCTIONS))


@dataclass(frozen=True, kw_only=True)
class Host(CompiledPlatform):
    """Builds for this machine, with a harness that needs Linux."""

    def runs(self, manifest: Manifest) -> bool:
        return super().runs(manifest) and not self.own_keys(manifest).firmware

    def make(self, builder: Builder, manifest: Manifest, compiler: Compiler, opt: str) -> Build:
        return make_build(builder, manifest, self, compiler, opt)

    def generated_sources(self, manifest: Manifest, callees: Callees) -> list[str]:
        settings = f"{{{call_seconds(manifest)}, {int(manifest.prepare_on == 'host')}}}"
        return [f'#include "lb_host.h"\nconst lb_settings lb_the_settings = {settings};\n']

    def accepts(self, compiler: Compiler) -> bool:
        native = compiler.machine.startswith(platform.machine()) and "linux" in compiler.machine
        return native and sys.platform == "linux"

    def flags(self, compiler: Compiler, fpu: bool) -> list[str]:
        # zig would use every extension of this CPU, and valgrind may not support them all.
        baseline = ["-mcpu=baseline"] if compiler.kind == "zig" else []
        # A tail call would take its line out of valgrind's stacks.
        return [*baseline, *SECTIONS, "-fno-optimize-sibling-calls", "-DLEAKBENCH_HOST"]

    def runtime(self) -> tuple[list[Path], list[str]]:
        # Without errno, the harness imports no sqrt, which would have ctgrind watch all of libm.
        maths = ["-ffp-contract=off", "-fno-math-errno"]
        flags = ["-std=gnu11", *maths]
        return sorted(HARNESS_DIR.glob("host_*.c")), flags

    def link(self, compiler: Compiler, fpu: bool) -> Link:
        # Without PIE, a stack trace's addresses are the ELF file's. Lazy binding would change
        # static data in a call, as if the function kept state.
        flags = [
            *self.flags(compiler, fpu),
            "-no-pie",
            "-Wl,--gc-sections",
            "-Wl,-wrap,main",
            "-Wl,-z,now",
        ]
        # zig compiles these libraries the first time that it links them, which for C++ is slow.
        on_demand = [(_CXX_RUNTIME, "-lc++"), ("_Unwind_", "-lunwind")]
        if compiler.kind != "zig":
            on_demand = [(_CXX_RUNTIME, "-lstdc++")]
        return Link(compiler, flags, ["-lm"], on_demand=on_demand)


HOST = Host(
    name="host",
    offers=frozenset({Capability.NATIVE_EXECUTION}),
    pointer_size=struct.calcsize("P"),
    simulated=False,
    portable=True,
    usual_gcc="gcc",
)
