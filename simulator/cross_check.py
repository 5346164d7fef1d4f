"""Compares emulated calls with the same calls of the host build."""

import numpy as np

from leakbench.errors import BuildError, KernelError
from leakbench.targets.host.program import HostProgram
from leakbench.targets.inputs import Frames, Inputs, first_difference
from leakbench.targets.platforms.host import HOST
from leakbench.targets.toolchain.build import Build


def agrees_with_host(build: Build, inputs: Inputs, emulated: Frames) -> bool:
    """Return whether there is a host build, and raise unless its results are `emulated`.

    Those are the frames of `inputs.sample`, as the emulated calls left them.
    """
    try:
        host = build.for_platform(HOST)
    except BuildError:
        return False
    # A struct that is laid out differently gets different values.
    if not host or host.manifest.args != build.manifest.args:
        return False
    on_host = Inputs(inputs.manifest, host.platform.pointer_size, inputs.seed, inputs.case)
    structs = {argument.name for argument in host.manifest.args if argument.is_opaque}
    compared = [name for name in emulated.dtype.names or () if name not in structs]
    try:
        native = HostProgram(host, on_host).call(on_host.sample(len(emulated)))
    except KernelError as error:
        raise KernelError(f"The host build, run to check the outputs, failed: {error}") from None
    if difference := first_difference(emulated, native, compared):
        name, frame, element = difference
        here, there = (np.ravel(side[name][frame])[element] for side in (emulated, native))
        raise KernelError(
            f"The emulated and the host build disagree: element {element} of `{name}` is "
            f"{here} on {build.platform.name} and {there} on the host. Look for undefined "
            "behaviour, or reliance on the size of long, the sign of char or the rounding of "
            "floats (see -ffp-contract); if they are meant to differ, set "
            f'platforms = ["{build.platform.name}"]'
        )
    return True
