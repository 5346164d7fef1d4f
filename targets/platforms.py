"""The platforms that a target can be built for. A new one is a class, and a line at the end."""

import platform
import re
import struct
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from leakbench.targets.compilers import BUNDLED, Compiler, find_compiler
from leakbench.targets.cores import arm, riscv
from leakbench.targets.cores.core import Core
from leakbench.targets.sources import HARNESS_DIR, LIBC_DIR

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

    @property
    def usual_gcc(self) -> str: ...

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
    usual_gcc = "gcc"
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
        # Without errno, the harness imports no sqrt, which would have ctgrind watch all of libm.
        maths = ["-ffp-contract=off", "-fno-math-errno"]
        flags = ["-std=gnu11", *maths, f"-DLB_CALL_SECONDS={CALL_SECONDS}"]
        return sorted(HARNESS_DIR.glob("host_*.c")), flags

    def link(self, compiler: Compiler, fpu: bool) -> Link:
        # At a fixed address, a stack trace's numbers are the file's. Lazy binding would change
        # static data in a call, as if the function kept state.
        flags = [
            *self.flags(compiler, fpu),
            "-no-pie",
            "-Wl,--gc-sections",
            "-Wl,-wrap,main",
            "-Wl,-z,now",
        ]
        return Link(compiler, flags, ["-lm"])


@dataclass(frozen=True)
class Machine:
    """The flags that choose a core: for gcc and clang, and for zig, which has its own names."""

    gnu: Sequence[str]
    zig: Sequence[str]


@dataclass(frozen=True)
class BareMetal:
    """An emulated core with no operating system. Floats are passed in integer registers."""

    name: str
    core: Core
    triple: str  # for clang
    gcc: str  # a pattern for the triples of the GCCs that build for it
    plain: Machine
    with_fpu: Machine | None = None  # if that is a choice
    simulated: bool = True

    @property
    def pointer_size(self) -> int:
        return self.core.word

    @property
    def usual_gcc(self) -> str:
        return "riscv64-unknown-elf-gcc" if self.core is riscv.RV64 else "arm-none-eabi-gcc"

    def accepts(self, compiler: Compiler) -> bool:
        return compiler.kind != "gcc" or bool(re.fullmatch(self.gcc, compiler.machine))

    def _machine(self, compiler: Compiler, fpu: bool) -> list[str]:
        machine = (fpu and self.with_fpu) or self.plain
        if compiler.kind == "zig":
            return [*machine.zig]
        return [*([f"--target={self.triple}"] if compiler.kind == "clang" else []), *machine.gnu]

    def flags(self, compiler: Compiler, fpu: bool) -> list[str]:
        # -fbuiltin, so that a small memcpy is inlined as it is in firmware with a C library.
        library = ["-ffreestanding", "-fbuiltin", "-idirafter", str(LIBC_DIR / "include")]
        # Our headers declare little. If an undeclared function is reached, the linker says so.
        lenient = "-Wno-error=implicit-function-declaration"
        # A gcc that is made for Linux would otherwise call on it.
        alone = ["-fno-pic", "-fno-stack-protector"] * (
            "linux" in compiler.machine and compiler.kind == "gcc"
        )
        return [*self._machine(compiler, fpu), *library, *alone, lenient, *_SECTIONS]

    def runtime(self) -> tuple[list[Path], list[str]]:
        return [*sorted(LIBC_DIR.glob("*.c")), HARNESS_DIR / "bare_marks.c"], ["-fno-builtin"]

    def link(self, compiler: Compiler, fpu: bool) -> Link:
        script = HARNESS_DIR / "bare_metal.ld"
        if compiler.kind == "gcc":
            # RISC-V's libgcc with soft-float calls comes only without an FPU.
            machine = self._machine(compiler, fpu and self.core is not riscv.RV64)
            flags = [*machine, "-nostdlib", "-static", "-Wl,--gc-sections", "-Wl,--build-id=none"]
            return Link(compiler, flags, ["-lgcc"], script)
        # A system's clang seldom comes with a linker and run-time routines for this core.
        zig = find_compiler(BUNDLED)
        machine = [flag.replace("eabihf", "eabi") for flag in self._machine(zig, fpu)]
        flags = [*machine, "-Wl,--gc-sections", "-Wl,-e,lb_invoke"]
        return Link(zig, flags, script=script)


def _arm(name: str, state: str, features: str = "", fpu: str = "") -> Machine:
    floats = ["-mfloat-abi=softfp", f"-mfpu={fpu}"] if fpu else ["-mfloat-abi=soft"]
    cpu = name.replace("-", "_") + features
    # For plain eabi, zig turns NEON off whatever it is told. -mfloat-abi still sets the convention.
    abi = "eabihf" if fpu else "eabi"
    return Machine(
        [f"-m{state}", f"-mcpu={name}", *floats],
        ["-target", f"{state}-freestanding-{abi}", f"-mcpu={cpu}", *floats],
    )


def _cortex_m(name: str, core: Core, version: str, with_fpu: Machine | None = None) -> BareMetal:
    triple = f"thumb{version}-none-eabi"
    return BareMetal(name, core, triple, "arm-none-eabi", _arm(name, "thumb"), with_fpu)


def _rv64(extensions: str) -> Machine:
    common = ["-mabi=lp64", "-mcmodel=medany"]
    return Machine(
        [f"-march=rv64i{extensions}", *common],
        [
            "-target",
            "riscv64-freestanding-none",
            f"-mcpu={'+'.join(['generic_rv64', *extensions])}",
            *common,
        ],
    )


HOST: Platform = Host()
_EMULATED: list[Platform] = [
    _cortex_m("cortex-m0", arm.CORTEX_M0, "v6m"),
    _cortex_m("cortex-m3", arm.CORTEX_M3, "v7m"),
    _cortex_m(
        "cortex-m4", arm.CORTEX_M4, "v7em", _arm("cortex-m4", "thumb", "+vfp4d16sp", "fpv4-sp-d16")
    ),
    BareMetal(
        "cortex-a9",
        arm.CORTEX_A9,
        "armv7a-none-eabi",
        "arm-none-eabi",
        _arm("cortex-a9", "arm", "+neon", "neon"),
    ),
    BareMetal("rv64", riscv.RV64, "riscv64-unknown-elf", "riscv.*", _rv64("mac"), _rv64("mafdc")),
]
PLATFORMS: dict[str, Platform] = {each.name: each for each in (HOST, *_EMULATED)}
