"""Defines the platform aarch64, whose `cflags` may name a later architecture with `-march`."""

import re
from dataclasses import dataclass, replace

from leakbench.errors import BuildError
from leakbench.targets.platforms.bare_metal import BareMetal, CpuFlags

_MARCH = re.compile(r"-march=armv8(?:\.(\d))?-a((?:\+[a-z0-9]+)*)")
# Zig's names for the features of -march, where they differ.
_FEATURES = {"simd": "neon", "fp": "fp_armv8", "fp16": "fullfp16", "rdma": "rdm"}


def _cpu_flags(march: str) -> CpuFlags:
    if not (found := _MARCH.fullmatch(march)):
        raise BuildError(
            f"`cflags`: aarch64 has no model of {march}: give one such as -march=armv8.2-a+sha3"
        )
    cpu = f"-mcpu=generic+v8_{found[1]}a" if found[1] else "-mcpu=generic"
    for feature in found[2].split("+")[1:]:
        name = feature.removeprefix("no")
        cpu += ("+" if name == feature else "-") + _FEATURES.get(name, name)
    return CpuFlags([march], ["-target", "aarch64-freestanding-none", cpu])


@dataclass(frozen=True, kw_only=True)
class Aarch64(BareMetal):
    def with_march(self, flag: str) -> "Aarch64":
        return replace(self, plain=_cpu_flags(flag))


AARCH64 = Aarch64(
    name="aarch64",
    core="aarch64",
    pointer_size=8,
    elf_machine="EM_AARCH64",
    triple="aarch64-none-elf",
    rust="aarch64-unknown-none",
    gcc="aarch64.*",
    usual_gcc="aarch64-linux-gnu-gcc",
    plain=_cpu_flags("-march=armv8-a"),
)
