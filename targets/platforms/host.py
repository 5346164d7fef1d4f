"""Defines the platform `host`, which runs targets natively on this machine."""

import platform
import struct
import sys
from dataclasses import dataclass
from pathlib import Path

from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.sources import HARNESS_DIR
from leakbench.targets.toolchain.build import Capability
from leakbench.targets.toolchain.compilers import Compiler
from leakbench.targets.toolchain.objects import Link
from leakbench.targets.toolchain.recipe import SECTIONS, CompiledPlatform

# Processor time that one call may take on the host before it counts as never returning.
CALL_SECONDS = 3


@dataclass(frozen=True, kw_only=True)
class Host(CompiledPlatform):
    """Builds for this machine, with a harness that needs Linux."""

    def runs(self, manifest: Manifest) -> bool:
        return super().runs(manifest) and not manifest.firmware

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
        flags = ["-std=gnu11", *maths, f"-DLB_CALL_SECONDS={CALL_SECONDS}"]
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
        return Link(compiler, flags, ["-lm"])


HOST = Host(
    name="host",
    offers=frozenset({Capability.NATIVE_EXECUTION}),
    pointer_size=struct.calcsize("P"),
    simulated=False,
    portable=True,
    usual_gcc="gcc",
)
