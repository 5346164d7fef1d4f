"""The platforms that a target can be built for. A new one is a class, and a line at the end."""

import platform
import struct
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from leakbench.targets import thumb
from leakbench.targets.compilers import BUNDLED, Compiler, find_compiler
from leakbench.targets.cores import Core
from leakbench.targets.sources import HARNESS_DIR, LIBC_DIR, SOURCE_ROOT

# Processor time that one call may take on the host before it counts as never returning.
CALL_SECONDS = 3
# So that the linker drops code that is never reached, and needs nothing that it calls.
_SECTIONS = ("-ffunction-sections", "-fdata-sections")


@dataclass(frozen=True)
class Link:
    """How to link: `flags` come before the objects and `libraries` after."""

    linker: Compiler
    flags: Sequence[str]
    libraries: Sequence[str] = ()
    script: Path | None = None


class Platform(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def pointer_size(self) -> int: ...

    @property
    def core(self) -> Core | None:
        """The core that emulates it, if it is emulated."""

    @property
    def simulated(self) -> bool:
        """Whether its figures come from a model."""

    def accepts(self, compiler: Compiler) -> bool: ...

    def flags(self, compiler: Compiler, fpu: bool) -> list[str]:
        """Return the flags for every file of a build."""

    def runtime(self) -> tuple[list[Path], list[str]]:
        """Return our own sources that every build links, and their further flags."""

    def link(self, compiler: Compiler, fpu: bool) -> Link: ...


class Host:
    """This machine. Its harness needs Linux."""

    name = "host"
    pointer_size = struct.calcsize("P")
    core = None
    simulated = False

    def accepts(self, compiler: Compiler) -> bool:
        native = compiler.machine.startswith(platform.machine()) and "linux" in compiler.machine
        return native and sys.platform == "linux"

    def flags(self, compiler: Compiler, fpu: bool) -> list[str]:
        # zig would use all that this CPU has, which may be more than valgrind knows.
        baseline = ["-mcpu=baseline"] if compiler.kind == "zig" else []
        # A tail call would take its line out of valgrind's stacks.
        return [*baseline, *_SECTIONS, "-fno-optimize-sibling-calls", "-DLEAKBENCH_HOST"]

    def runtime(self) -> tuple[list[Path], list[str]]:
        flags = ["-std=gnu11", "-ffp-contract=off", f"-DLB_CALL_SECONDS={CALL_SECONDS}"]
        return sorted(HARNESS_DIR.glob("host_*.c")), flags

    def link(self, compiler: Compiler, fpu: bool) -> Link:
        # At a fixed address, a stack trace's numbers are the file's.
        flags = [*self.flags(compiler, fpu), "-no-pie", "-Wl,--gc-sections", "-Wl,-wrap,main"]
        return Link(compiler, flags, ["-lm"])


@dataclass(frozen=True)
class CortexM:
    """Bare metal on an emulated Cortex-M. Floats are passed in core registers, FPU or not."""

    name: str
    core: Core
    triple: str
    pointer_size: int = 4
    simulated: bool = True

    def accepts(self, compiler: Compiler) -> bool:
        return compiler.kind != "gcc" or compiler.machine == "arm-none-eabi"

    def _machine(self, compiler: Compiler, fpu: bool) -> list[str]:
        floats = ["-mfloat-abi=softfp", "-mfpu=fpv4-sp-d16"] if fpu else ["-mfloat-abi=soft"]
        if compiler.kind == "zig":
            cpu = self.name.replace("-", "_") + ("+vfp4d16sp" if fpu else "")
            return ["-target", "thumb-freestanding-eabi", f"-mcpu={cpu}", *floats]
        target = [f"--target={self.triple}"] if compiler.kind == "clang" else []
        return [*target, "-mthumb", f"-mcpu={self.name}", *floats]

    def flags(self, compiler: Compiler, fpu: bool) -> list[str]:
        # -fbuiltin, so that a small memcpy is inlined as it is in firmware with a C library.
        library = ["-ffreestanding", "-fbuiltin", "-idirafter", str(LIBC_DIR / "include")]
        # Our headers declare little. If an undeclared function is reached, the linker says so.
        lenient = "-Wno-error=implicit-function-declaration"
        return [*self._machine(compiler, fpu), *library, lenient, *_SECTIONS]

    def runtime(self) -> tuple[list[Path], list[str]]:
        return [LIBC_DIR / "libc.c"], ["-fno-builtin"]

    def link(self, compiler: Compiler, fpu: bool) -> Link:
        script = SOURCE_ROOT / "arm" / "cortex-m.ld"
        if compiler.kind == "gcc":
            flags = [*self._machine(compiler, fpu), "-nostdlib", "-Wl,--gc-sections"]
            return Link(compiler, flags, ["-lgcc"], script)
        # A system's clang seldom comes with a linker and run-time routines for this core.
        zig = find_compiler(BUNDLED)
        flags = [*self._machine(zig, fpu), "-Wl,--gc-sections", "-Wl,-e,lb_invoke"]
        return Link(zig, flags, script=script)


HOST: Platform = Host()
PLATFORMS: dict[str, Platform] = {
    each.name: each
    for each in (HOST, CortexM("cortex-m4", thumb.cortex_m("M4"), "thumbv7em-none-eabi"))
}
