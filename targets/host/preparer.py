"""Runs a manifest's `prepare` on the host, for calls that a core or a board is to make."""

import numpy as np

from leakbench.errors import BuildError
from leakbench.targets.host.program import HostProgram
from leakbench.targets.inputs import Frames, Inputs
from leakbench.targets.manifests.manifest import CLASS
from leakbench.targets.platforms.host import HOST
from leakbench.targets.toolchain.build import Build
from leakbench.targets.toolchain.harness import PREPARED


class HostPreparer:
    """Prepares the frames of one build and test with the host's build of the same target."""

    def __init__(self, build: Build, inputs: Inputs) -> None:
        key = f'{build.manifest.path.name}: prepare_on = "host"'
        try:
            host = build.for_platform(HOST)
        except BuildError as error:
            raise BuildError(f"{key} needs the host's build, which fails. {error}") from None
        if not host:
            raise BuildError(f"{key} needs a build for the host, and there is none")
        for ours, theirs in zip(build.manifest.args, host.manifest.args, strict=True):
            if ours != theirs:
                raise BuildError(
                    f"{key} cannot fill `{ours.name}`, since {build.platform.name} lays its "
                    "`ctype` "
                    "out otherwise: remove that key"
                )
        own = Inputs(inputs.manifest, host.platform.pointer_size, inputs.seed, inputs.case)
        self._program = HostProgram(host, own)

    def prepare(self, frames: Frames) -> None:
        """Prepare, in place, those of the frames that are not prepared yet."""
        rows, names = np.flatnonzero(frames[CLASS][:, 0] & PREPARED == 0), frames.dtype.names or ()
        if not rows.size:
            return
        given = np.zeros(len(rows), self._program.inputs.dtype)
        for name in names:
            given[name] = frames[name][rows]
        made = self._program.prepared(given)
        for name in names:
            frames[name][rows] = made[name]
