"""Lists the emulated cores, under the names by which platforms ask for them."""

from leakbench.simulator.cores import arm, rocket
from leakbench.simulator.cores.core import Core

CORES: dict[str, Core] = {
    "cortex-m0": arm.CORTEX_M0,
    "cortex-m3": arm.CORTEX_M3,
    "cortex-m4": arm.CORTEX_M4,
    "cortex-a9": arm.CORTEX_A9,
    "rv64": rocket.RV64,
}
