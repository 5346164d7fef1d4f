"""Defines the base class of the platforms that build C, C++, Rust and assembly."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from leakbench.errors import BuildError
from leakbench.targets.cache import stored
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.toolchain.build import Capability, Platform
from leakbench.targets.toolchain.compilers import PREBUILT, RUSTC, Compiler, find_compiler
from leakbench.targets.toolchain.harness import Callees
from leakbench.targets.toolchain.objects import Link, compile_harness_source, link

# So that the linker drops code that is never reached, and needs nothing that it calls.
SECTIONS = ("-ffunction-sections", "-fdata-sections")

_EMPTY_PROGRAM = b"""#include <string.h>
int __wrap_main(void) { return 0; }
void lb_invoke(void) {}
"""


@dataclass(frozen=True, kw_only=True)
class CompiledPlatform(Platform):
    """Builds targets from sources. A subclass gives its flags, runtime and linker."""

    usual_gcc: str  # the usual command name of the GCC for this platform
    elf_machine: str | None = None  # the e_machine that prebuilt firmware must have

    @abstractmethod
    def accepts(self, compiler: Compiler) -> bool:
        """Return whether the compiler can build for this platform."""

    @abstractmethod
    def flags(self, compiler: Compiler, fpu: bool) -> list[str]:
        """Return the flags for every file of a build."""

    @abstractmethod
    def runtime(self) -> tuple[list[Path], list[str]]:
        """Return our own sources that every build links, and their further flags."""

    @abstractmethod
    def link(self, compiler: Compiler, fpu: bool) -> Link:
        """Return how a build is linked."""

    def with_march(self, flag: str) -> "CompiledPlatform | None":
        """Return the platform with the options of its core that `-march` chooses, if it has any.

        The flag is then the platform's to give, since zig spells it differently.
        """
        return None

    def with_hard_float(self) -> "CompiledPlatform | None":
        """Return the platform with floats passed in FPU registers, if that is a choice it has."""
        return None

    def cxx_flags(self, compiler: Compiler) -> list[str]:
        """Return the further flags for C++ files."""
        return []

    def rust_target(self) -> str | None:
        """Return Rust's name of the target, or None for the machine that rustc runs on."""
        return None

    def own_keys(self, manifest: Manifest) -> Manifest:
        """Return a manifest with the `[platform.NAME]` tables that apply here added to it."""
        return manifest.on(self.name)

    def generated_sources(self, manifest: Manifest, callees: Callees) -> list[str]:
        """Return the text of each C file that its runtime needs for this target."""
        return []

    def finished(self, program: Path, manifest: Manifest) -> Path:
        """Return the file to run, given the one that the linker wrote."""
        return program

    def runs(self, manifest: Manifest) -> bool:
        has_registers = Capability.EMULATION in self.offers or not manifest.uses_registers
        return not manifest.own_platform and manifest.allows(self.name) and has_registers

    def toolchains(
        self, manifest: Manifest, compilers: Sequence[Compiler], levels: Sequence[str]
    ) -> list[tuple[Compiler, str]]:
        manifest = self.own_keys(manifest)
        if manifest.is_all_rust:
            rustc = find_compiler(RUSTC)
            return [(rustc, level) for level in levels if self.accepts(rustc)]
        fitting = [each for each in compilers if each.name != RUSTC and self.accepts(each)]
        if manifest.is_compiled:
            return [*itertools.product(fitting, levels)]
        return [(compiler, PREBUILT) for compiler in fitting[:1]]  # one build will do

    @cached_property
    def _empty_program_errors(self) -> dict[tuple[Compiler, str], str | None]:
        return {}

    def why_unusable(self, compiler: Compiler, level: str) -> str | None:
        if compiler.kind == "zig":
            return None
        for tried in ["O2", *([level] if level == "Oz" else [])]:  # every compiler has the others
            if (compiler, tried) not in self._empty_program_errors:
                self._empty_program_errors[compiler, tried] = _empty_program_error(
                    self, compiler, tried
                )
            if problem := self._empty_program_errors[compiler, tried]:
                when = f" at {tried}" if tried == "Oz" else ""
                return (
                    f"The sweep leaves out {compiler.name} on {self.name}{when}, where it cannot "
                    f"build an empty program: {problem.rstrip('.')}"
                )
        return None


def _empty_program_error(platform: CompiledPlatform, compiler: Compiler, level: str) -> str | None:
    """Return the compiler's error if it cannot build an empty program, and otherwise None."""
    flags = [*compiler.level_flags(level), *platform.flags(compiler, False)]
    how = platform.link(compiler, False)
    script = how.script.read_text(encoding="utf-8") if how.script else None
    try:
        link(how, [compile_harness_source(compiler, stored(_EMPTY_PROGRAM, ".c"), flags)], script)
    except BuildError as error:
        return " ".join(str(error).splitlines()[1:3]) or str(error)
    return None
