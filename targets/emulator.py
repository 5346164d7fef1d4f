"""Run a cross-compiled build in Unicorn, and record its simulated leakage."""

import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import unicorn
from numpy.typing import NDArray
from scipy.special import ndtri

from leakbench.errors import BuildError, KernelError, LeakbenchError
from leakbench.targets import _emulator
from leakbench.targets.build import Build
from leakbench.targets.cores import Instruction
from leakbench.targets.faults import outside_buffer
from leakbench.targets.host import HostProgram
from leakbench.targets.inputs import Frames, Inputs, as_bytes, first_difference
from leakbench.targets.memory import MAX_INSTRUCTIONS, MAX_SAMPLES, Use, lay_out

# A recording is handed over once it holds this many samples.
BATCH_SAMPLES = 1 << 20
_PROBES = 32


@cache
def noise_table(deviation: float) -> NDArray[np.int16]:
    """Return 65,536 evenly spaced quantiles of Gaussian noise, in codes; `deviation` is in bits."""
    quantiles = ndtri((np.arange(65536) + 0.5) / 65536)
    table: NDArray[np.int16] = np.rint(quantiles * deviation * _emulator.CODES_PER_BIT).astype("i2")
    return table


def _library() -> str:
    found = sorted((Path(unicorn.__file__).parent / "lib").glob("libunicorn.*2*"))
    if not found:
        raise LeakbenchError("the unicorn package lacks its library: install it from its wheel")
    return str(found[0])


class Emulator:
    """One build with one test's inputs. Any number of threads may record at once."""

    def __init__(self, build: Build, inputs: Inputs) -> None:
        core = build.platform.core
        if core is None:
            raise BuildError(f"{build.platform.name} is not emulated")
        self.build, self.inputs, self._core = build, inputs, core
        self._layout = lay_out(build, inputs)
        self._threads = threading.local()
        self._explaining = threading.Lock()
        self.stack_used = 0
        code = next(region for region in self._layout.regions if region.use == Use.CODE)

        # A closure, not a method: the machines hold it, and must not keep the emulator alive.
        @cache
        def decode(address: int) -> Instruction:
            offset = address - code.start
            return core.decode(code.contents[offset : offset + 4], address, build.manifest.fpu)

        self.decode = decode

    def record(
        self, frames: Frames, audit: bool = False
    ) -> Iterator[tuple[slice, _emulator.Recording]]:
        """Call the function on `frames`, in place. Yield runs of them, each with its traces.

        A recording is valid until this thread records again.
        """
        own = self._threads
        if not hasattr(own, "machine"):
            own.machine = _emulator.Machine(_library(), self._core, self._layout, self.decode)
            own.recording = _emulator.Recording(BATCH_SAMPLES + MAX_SAMPLES)
        done = 0
        while done < len(frames):
            fault = own.machine.record(as_bytes(frames)[done:], own.recording, audit)
            with self._explaining:
                if fault:
                    raise self._explain(fault)
                self.stack_used = max(self.stack_used, own.machine.stack_used)
            part = slice(done, done + len(own.recording.digests))
            self.inputs.check_returns(frames[part])
            yield part, own.recording
            done = part.stop

    def _audit(self, frames: Frames) -> list[int]:
        return [digest for _, made in self.record(frames, audit=True) for digest in made.digests]

    def call(self, frames: Frames) -> Frames:
        """Return the frames as calls leave them."""
        after = frames.copy()
        self._audit(after)
        return after

    def unread_secrets(self) -> list[str]:
        """Return the secrets whose change alters no operand and no loaded word."""

        def unread(name: str) -> bool:
            fixed, fresh = self.inputs.twins(name, self._probes)
            pairs = (slice(i, i + 1) for i in range(len(fixed)))
            return all(self._audit(fixed[i]) == self._audit(fresh[i]) for i in pairs)

        return [secret.name for secret in self.build.manifest.secrets if unread(secret.name)]

    @property
    def _probes(self) -> int:
        return _PROBES if self.inputs.dtype.itemsize < 1 << 20 else 4

    def cross_check(self) -> int:
        """Compare some calls with the host build's. Return how many: 0 if there is none."""
        calls = self._probes // 4
        ours = self.call(self.inputs.sample(calls))
        host = self.build.on_host()
        if not host:
            return 0
        inputs = self.inputs.for_pointer_size(host.platform.pointer_size)
        try:
            theirs = HostProgram(host, inputs).call(inputs.sample(calls))
        except KernelError as error:
            raise KernelError(
                f"The host build, run to check the outputs, failed: {error}"
            ) from None
        if difference := first_difference(ours, theirs):
            name, frame, element = difference
            here, there = (np.ravel(side[name][frame])[element] for side in (ours, theirs))
            raise KernelError(
                f"The emulated and the host build disagree: element {element} of `{name}` is "
                f"{here} on {self.build.platform.name} and {there} on the host. Look for undefined "
                "behaviour, or reliance on the size of long, the sign of char or the rounding of "
                "floats (see -ffp-contract); if they are meant to differ, set "
                f'platforms = ["{self.build.platform.name}"]'
            )
        return calls

    def _explain(self, fault: _emulator.Fault) -> KernelError:
        function, places = self.build.manifest.function, self.build.places
        if fault.kind == "long":
            return KernelError(
                f"{function} gives traces of {fault.number:,} samples, and the limit is "
                f"{MAX_SAMPLES:,}: test an inner function, or a smaller batch"
            )
        frames = places.frames(fault.pc)
        if not places.in_users_code(fault.pc):  # add the call of this library routine
            call = next(filter(places.in_users_code, dict.fromkeys(reversed(fault.trail))), 0)
            frames = frames + places.frames(call)
        return KernelError(f"{function} {self._describe(fault)}", places.stack(frames))

    def _describe(self, fault: _emulator.Fault) -> str:
        instruction, address = self.decode(fault.pc), fault.number
        if fault.kind in ("read", "write"):
            verb = "wrote" if fault.kind == "write" else "read"
            if slot := self._layout.slot_at(address):
                return outside_buffer(self.inputs, *slot, verb)
            if self._layout.below_stack(address):
                size = self.build.manifest.stack
                return f"overflowed its stack of {size:,} bytes, which the key `stack` sets"
            if fault.kind == "write" and self.build.program.read(address, 1):
                return f"crashed: it wrote to read-only memory at {address:#x}"
            return f"crashed: it {verb} the invalid address {address:#x}"
        return {
            "endless": f"did not return within {MAX_INSTRUCTIONS:,} instructions",
            "fetch": f"crashed: it jumped to the invalid address {address:#x}",
            "unaligned": f"crashed: `{instruction.text}` cannot use the unaligned {address:#x}",
            "refused": f"cannot run `{instruction.text}`: {instruction.refusal}",
            "unmodelled": f"ran `{instruction.text}`, which the model lacks: {fault.message}",
            "stopped": f"crashed at `{instruction.text}`: a trap, or an instruction the core lacks",
        }[fault.kind]
