"""Registers the platforms that a campaign can name.

Each describes itself through `Platform`, in targets/toolchain/build.py.
"""

from leakbench.targets.manifests.manifest import PLATFORM_NAMES
from leakbench.targets.platforms import bare_metal
from leakbench.targets.platforms.aarch64 import AARCH64
from leakbench.targets.platforms.boards import BOARDS
from leakbench.targets.platforms.hardware import CW305, RTL
from leakbench.targets.platforms.host import HOST
from leakbench.targets.platforms.rv32 import RV32
from leakbench.targets.platforms.simpleserial import SIMPLESERIAL
from leakbench.targets.toolchain.build import Platform

PLATFORMS: dict[str, Platform] = {}


def register_platform(platform: Platform) -> None:
    """Let campaigns and manifests name a platform."""
    if platform.name in PLATFORMS:
        raise ValueError(f"there is a platform named {platform.name} already")
    PLATFORMS[platform.name] = platform
    PLATFORM_NAMES.append(platform.name)


for _platform in (
    HOST,
    bare_metal.CORTEX_M0,
    bare_metal.CORTEX_M3,
    bare_metal.CORTEX_M4,
    bare_metal.CORTEX_M33,
    bare_metal.CORTEX_A9,
    AARCH64,
    RV32,
    bare_metal.RV64,
    *BOARDS.values(),
    SIMPLESERIAL,
    RTL,
    CW305,
):
    register_platform(_platform)
