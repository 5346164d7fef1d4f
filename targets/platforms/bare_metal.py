"""Defines the platforms that are emulated cores without an operating system."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from leakbench.leakage import LeakageSettings
from leakbench.settings import PlatformSettings
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.sources import HARNESS_DIR, LIBC_DIR
from leakbench.targets.toolchain.build import Build, Builder, Capability
from leakbench.targets.toolchain.compiled import SECTIONS, CompiledPlatform
from leakbench.targets.toolchain.compilers import (
    BUNDLED,
    Compiler,
    bundled_directory,
    find_compiler,
)
from leakbench.targets.toolchain.objects import Link
from leakbench.targets.toolchain.recipe import make_build

_WITHOUT_LINUX = [
    *("-fno-pic", "-fno-stack-protector", "-nostdinc", "-D_LIBC_LIMITS_H_"),
    *("-iwithprefix", "include", "-iwithprefix", "include-fixed"),  # GCC's own headers
]
_HARD_FLOAT = {"-mfloat-abi=softfp": "-mfloat-abi=hard", "-mabi=lp64": "-mabi=lp64d"}
# The configuration of libc++'s headers for a core without an operating system.
_LIBCXX_SETTINGS = [
    *(
        "ABI_VERSION=1",
        "ABI_NAMESPACE=__1",
        "DISABLE_VISIBILITY_ANNOTATIONS",
        "PSTL_BACKEND_SERIAL",
    ),
    "HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE",
    "ASSERTION_SEMANTIC_DEFAULT=_LIBCPP_ASSERTION_SEMANTIC_IGNORE",
    *(
        f"HAS_{part}=0"
        for part in ("THREADS", "MONOTONIC_CLOCK", "FILESYSTEM", "LOCALIZATION", "WIDE_CHARACTERS")
    ),
]


@dataclass(frozen=True)
class CpuFlags:
    """Holds the flags that select a core: for gcc and clang, and for zig, whose names differ."""

    gnu: Sequence[str]
    zig: Sequence[str]


Engine = Literal["auto", "unicorn"]


class EmulatorSettings(LeakageSettings):
    engine: Engine = "auto"


def engine_in(settings: PlatformSettings) -> Engine:
    """Return the engine that a platform's settings choose, if they have such a key."""
    return settings.engine if isinstance(settings, EmulatorSettings) else "auto"


@dataclass(frozen=True, kw_only=True)
class BareMetal(CompiledPlatform):
    """Builds for an emulated core without an operating system.

    Floats are passed in integer registers, except on AArch64 or with `hard_float`.
    """

    triple: str  # clang's target triple
    gcc: str  # a pattern for the triples of the GCCs that build for it
    rust: str  # Rust's name of the target
    plain: CpuFlags
    with_fpu: CpuFlags | None = None  # None unless the core's FPU is optional
    libgcc_has_fpu: bool = True  # whether GCC ships a libgcc with an FPU and soft-float calls
    can_pass_floats: bool = False  # whether it has a hard-float convention beside the usual one
    hard_float: bool = False
    offers: frozenset[Capability] = frozenset(
        {Capability.EMULATION, Capability.CYCLE_COUNTS, Capability.TRACES}
    )
    simulated: bool = True
    trace_source: str | None = "emulator"
    portable: bool = True
    settings_type: type[PlatformSettings] = EmulatorSettings

    def make(self, builder: Builder, manifest: Manifest, compiler: Compiler, opt: str) -> Build:
        return make_build(builder, manifest, self, compiler, opt)

    def accepts(self, compiler: Compiler) -> bool:
        return compiler.kind != "gcc" or bool(re.fullmatch(self.gcc, compiler.machine))

    def _cpu_flags(self, compiler: Compiler, fpu: bool) -> list[str]:
        machine = (fpu and self.with_fpu) or self.plain
        target = [f"--target={self.triple}"] if compiler.kind == "clang" else []
        flags = [*machine.zig] if compiler.kind == "zig" else [*target, *machine.gnu]
        return [_HARD_FLOAT.get(flag, flag) for flag in flags] if self.hard_float else flags

    def with_hard_float(self) -> "BareMetal | None":
        return replace(self, hard_float=True) if self.can_pass_floats else None

    def rust_target(self) -> str:
        hard = self.rust.replace("eabi", "eabihf").replace("imac", "gc")
        return hard if self.hard_float else self.rust

    def cxx_flags(self, compiler: Compiler) -> list[str]:
        """Only zig has a C++ library for these cores. The others get a few headers of ours."""
        library = ["-idirafter", str(LIBC_DIR / "include-c++")]
        if compiler.kind == "zig":
            headers = bundled_directory() / "lib" / "libcxx" / "include"
            library += [f"-I{headers}", *(f"-D_LIBCPP_{each}" for each in _LIBCXX_SETTINGS)]
        return ["-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics", *library]

    def flags(self, compiler: Compiler, fpu: bool) -> list[str]:
        # -fbuiltin, so that a small memcpy is inlined as it is in firmware with a C library.
        library = ["-ffreestanding", "-fbuiltin", "-idirafter", str(LIBC_DIR / "include")]
        # Our headers declare little. If an undeclared function is reached, the linker says so.
        lenient = "-Wno-error=implicit-function-declaration"
        # A gcc that targets Linux would otherwise emit code that needs Linux's run-time support,
        # and read the headers of Linux's C library.
        for_linux = "linux" in compiler.machine and compiler.kind == "gcc"
        standalone = _WITHOUT_LINUX if for_linux else []
        return [*self._cpu_flags(compiler, fpu), *standalone, *library, lenient, *SECTIONS]

    def runtime(self) -> tuple[list[Path], list[str]]:
        return [*sorted(LIBC_DIR.glob("*.c")), HARNESS_DIR / "bare_marks.c"], ["-fno-builtin"]

    def link(self, compiler: Compiler, fpu: bool) -> Link:
        script = HARNESS_DIR / "bare_metal.ld"
        if compiler.kind == "gcc":
            machine = self._cpu_flags(compiler, fpu and (self.libgcc_has_fpu or self.hard_float))
            flags = [*machine, "-nostdlib", "-static", "-Wl,--gc-sections", "-Wl,--build-id=none"]
            return Link(compiler, flags, ["-lgcc"], script)
        # A system's clang seldom comes with a linker and run-time routines for this core.
        zig = find_compiler(BUNDLED)
        abi = "eabihf" if self.hard_float else "eabi"
        machine = [flag.replace("eabihf", abi) for flag in self._cpu_flags(zig, fpu)]
        flags = [*machine, "-Wl,--gc-sections", "-Wl,-e,lb_invoke"]
        return Link(zig, flags, script=script)


def _arm(name: str, state: str, features: str = "", fpu: str = "") -> CpuFlags:
    floats = ["-mfloat-abi=softfp", f"-mfpu={fpu}"] if fpu else ["-mfloat-abi=soft"]
    cpu = name.replace("-", "_") + features
    # For plain eabi, zig turns NEON off whatever it is told. -mfloat-abi still sets the convention.
    abi = "eabihf" if fpu else "eabi"
    return CpuFlags(
        [f"-m{state}", f"-mcpu={name}", *floats],
        ["-target", f"{state}-freestanding-{abi}", f"-mcpu={cpu}", *floats],
    )


def _rv64(extensions: str) -> CpuFlags:
    common = ["-mabi=lp64", "-mcmodel=medany"]
    return CpuFlags(
        [f"-march=rv64i{extensions}", *common],
        [
            "-target",
            "riscv64-freestanding-none",
            f"-mcpu={'+'.join(['generic_rv64', *extensions])}",
            *common,
        ],
    )


def _arm_platform(
    name: str, triple: str, plain: CpuFlags, fpu: CpuFlags | None = None
) -> BareMetal:
    return BareMetal(
        name=name,
        core=name,
        pointer_size=4,
        elf_machine="EM_ARM",
        triple=f"{triple}-none-eabi",
        rust=f"{triple}-none-eabi",
        can_pass_floats="-mfloat-abi=softfp" in (fpu or plain).gnu,
        gcc="arm-none-eabi",
        usual_gcc="arm-none-eabi-gcc",
        plain=plain,
        with_fpu=fpu,
    )


CORTEX_M0 = _arm_platform("cortex-m0", "thumbv6m", _arm("cortex-m0", "thumb"))
CORTEX_M3 = _arm_platform("cortex-m3", "thumbv7m", _arm("cortex-m3", "thumb"))
CORTEX_M4 = _arm_platform(
    "cortex-m4",
    "thumbv7em",
    _arm("cortex-m4", "thumb"),
    _arm("cortex-m4", "thumb", "+vfp4d16sp", "fpv4-sp-d16"),
)
CORTEX_M33 = _arm_platform(
    "cortex-m33",
    "thumbv8m.main",
    _arm("cortex-m33", "thumb", "+dsp"),
    _arm("cortex-m33", "thumb", "+dsp+fp_armv8d16sp", "fpv5-sp-d16"),
)
CORTEX_A9 = _arm_platform("cortex-a9", "armv7a", _arm("cortex-a9", "arm", "+neon", "neon"))
RV64 = BareMetal(
    name="rv64",
    core="rv64",
    pointer_size=8,
    elf_machine="EM_RISCV",
    triple="riscv64-unknown-elf",
    rust="riscv64imac-unknown-none-elf",
    can_pass_floats=True,
    gcc="riscv.*",
    usual_gcc="riscv64-unknown-elf-gcc",
    plain=_rv64("mac"),
    with_fpu=_rv64("mafdc"),
    libgcc_has_fpu=False,
)
