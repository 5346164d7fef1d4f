"""Defines the platform rv32, whose extensions a manifest can choose with `-march` in `cflags`."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from leakbench.errors import BuildError
from leakbench.targets.platforms.bare_metal import BareMetal, CpuFlags
from leakbench.targets.toolchain.compilers import Compiler
from leakbench.targets.toolchain.objects import Link

_LETTERS = "m", "a", "c"
_NAMED = "zicond", "zicsr", "zifencei", "zba", "zbb", "zbkb"  # in the order that GCC insists on
_MARCH = re.compile(r"rv32i([a-y]*)_?(z[a-z_]+)?")
_ABI = "-mabi=ilp32"


def _cpu_flags(extensions: Collection[str]) -> CpuFlags:
    letters, named = ([each for each in kind if each in extensions] for kind in (_LETTERS, _NAMED))
    cpu = "+".join(["generic_rv32", *letters, *named])
    return CpuFlags(
        ["_".join([f"-march=rv32i{''.join(letters)}", *named]), _ABI],
        ["-target", "riscv32-freestanding-none", f"-mcpu={cpu}", _ABI],
    )


def _extensions_in(flag: str) -> frozenset[str]:
    found = _MARCH.fullmatch(flag.removeprefix("-march=").lower())
    named = frozenset([*found[1], *(found[2] or "").split("_")]) - {""} if found else None
    if named is None or named.difference(_LETTERS, _NAMED):
        raise BuildError(
            f"`cflags`: rv32 has no model of {flag}: give rv32i with any of m, a and c, "
            f"and then any of _{', _'.join(_NAMED)}"
        )
    return named | {"i"}


@dataclass(frozen=True, kw_only=True)
class Rv32(BareMetal):
    def with_march(self, flag: str) -> "Rv32":
        extensions = _extensions_in(flag)
        return replace(self, extensions=extensions, plain=_cpu_flags(extensions))

    def rust_target(self) -> str:
        """Return the fullest of Rust's targets whose extensions the core has."""
        letters = next(each for each in ("imac", "imc", "im", "i") if self.extensions >= {*each})
        return self.rust.replace("imac", letters)

    def link(self, compiler: Compiler, fpu: bool) -> Link:
        """GCC has a libgcc only for some sets of the letters, and for no named extension."""
        letters = self.extensions & {*_LETTERS}
        letters = letters if letters >= {"a", "c"} else letters & {"m"}
        base = replace(self, plain=_cpu_flags(letters)) if compiler.kind == "gcc" else self
        return BareMetal.link(base, compiler, fpu)


RV32 = Rv32(
    name="rv32",
    core="rv32",
    pointer_size=4,
    elf_machine="EM_RISCV",
    triple="riscv32-unknown-elf",
    rust="riscv32imac-unknown-none-elf",
    gcc="riscv.*",
    usual_gcc="riscv64-unknown-elf-gcc",
    plain=_cpu_flags(_LETTERS),
    extensions=frozenset({"i", *_LETTERS}),
)
