"""A platform that leakbench does not have: the RV64 core, with no compressed instructions."""

from dataclasses import replace

from leakbench.targets.platforms import register_platform
from leakbench.targets.platforms.bare_metal import RV64, CpuFlags

_COMMON = ["-mabi=lp64", "-mcmodel=medany"]
_FLAGS = CpuFlags(
    gnu=["-march=rv64im", *_COMMON],
    zig=["-target", "riscv64-freestanding-none", "-mcpu=generic_rv64+m", *_COMMON],
)
register_platform(replace(RV64, name="rv64im", plain=_FLAGS, with_fpu=None))
