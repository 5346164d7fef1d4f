"""Runs a cross-compiled build in Unicorn, to record its simulated leakage or count its cycles."""

import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
import unicorn
from numpy.typing import NDArray

from leakbench.errors import BuildError, KernelError, LeakbenchError
from leakbench.results import counted
from leakbench.settings import Assumed
from leakbench.simulator import _emulator
from leakbench.simulator.cores import CORES
from leakbench.simulator.isa.instruction import Instruction
from leakbench.simulator.memory import MAX_INSTRUCTIONS, MAX_SAMPLES, Use, lay_out
from leakbench.targets.faults import outside_buffer, without_prepares_randombytes
from leakbench.targets.host.program import HostProgram
from leakbench.targets.inputs import Frames, Inputs, Numbers, as_bytes, first_difference
from leakbench.targets.platforms.host import HOST
from leakbench.targets.toolchain.build import Build
from leakbench.targets.toolchain.harness import RANDOMBYTES_STATE

# A recording is yielded to the caller once it holds this many samples.
BATCH_SAMPLES = 1 << 20
RECORDING_SAMPLES = BATCH_SAMPLES + MAX_SAMPLES
_PROBE_CALLS = 32


def unicorn_library() -> str:
    """Return the path of the shared library inside the unicorn package."""
    found = sorted((Path(unicorn.__file__).parent / "lib").glob("libunicorn.*2*"))
    if not found:
        raise LeakbenchError("the unicorn package lacks its library: install it from its wheel")
    return str(found[0])


@dataclass(frozen=True)
class Attempt:
    """Holds the outcome of one call that was allowed to fail."""

    instructions: int
    preparing: int  # instructions run by `prepare`, which `instructions` leaves out
    reached_new_code: bool
    returned: bool  # true even if the manifest does not expect the value that was returned
    failure: KernelError | None


class Emulator:
    """Emulates one build on one test's inputs. Any number of threads may record at once."""

    unit = "modelled cycles"

    def __init__(self, build: Build, inputs: Inputs, assume: Collection[Assumed] = ()) -> None:
        """Set up the build's core. `assume` names more instructions to treat as variable-time.

        A taint tracker then reports their secret operands too.
        """
        if not (core := CORES.get(build.platform.core or "")):
            raise BuildError(f"{build.platform.name} is not emulated")
        for symbol, register in core.symbol_registers.items():
            if (value := build.program.value_of(symbol)) is not None:
                core = replace(core, setup=[*core.setup, (register, value)])
        self.build, self.inputs, self.core = build, inputs, core
        self.layout = layout = lay_out(build, inputs)
        self._threads = threading.local()
        self._lock = threading.Lock()
        self.stack_used = self.prepare_stack_used = 0
        self.changed_static_data = False  # by any call of `attempt` that returned
        decoded: dict[int, Instruction] = {}

        # A closure, not a method: the machines hold it, and must not keep the emulator alive.
        def decode(address: int, thumb: bool = False) -> Instruction:
            if address not in decoded:
                text = layout.code_at(address)
                found = core.decode(text, address, thumb, build.manifest.fpu)
                found.flow.assume(assume)
                decoded[address] = found
            return decoded[address]

        self.decode = decode

    @property
    def _machine(self) -> _emulator.Machine:
        local = self._threads
        if not hasattr(local, "machine"):
            local.machine = _emulator.Machine(
                unicorn_library(), self.core, self.layout, self.decode
            )
        return cast(_emulator.Machine, local.machine)

    @property
    def recording(self) -> _emulator.Recording:
        """Return the calling thread's trace buffer, which each of its recordings reuses."""
        local = self._threads
        if not hasattr(local, "recording"):
            local.recording = _emulator.Recording(RECORDING_SAMPLES)
        return cast(_emulator.Recording, local.recording)

    def note_stack(self, used: int) -> None:
        """Raise `stack_used` to `used` bytes, for calls that were made by another engine."""
        with self._lock:
            self.stack_used = max(self.stack_used, used)

    def _check_fault(self, fault: _emulator.Fault | None) -> None:
        """Raise a KernelError for a fault, or else note how much stack the calls used."""
        with self._lock:
            if fault:
                raise self._explain(fault)
            self.stack_used = max(self.stack_used, self._machine.stack_used)
            self.prepare_stack_used = max(self.prepare_stack_used, self._machine.prepare_stack_used)

    def record(self, frames: Frames) -> Iterator[tuple[slice, _emulator.Recording]]:
        """Call the function on `frames`, in place, and yield slices of them with their traces.

        A recording is valid until this thread records again.
        """
        recording, done = self.recording, 0
        while done < len(frames):
            self._check_fault(self._machine.record(as_bytes(frames)[done:], recording))
            part = slice(done, done + len(recording.starts) - 1)
            self.inputs.check_returns(frames[part])
            yield part, recording
            done = part.stop

    def _tally(self, frames: Frames, whole: bool, audit: bool) -> NDArray[np.int64]:
        """Call the function on `frames`, in place. Return rows of digests, cycles, instructions.

        Digests are made only with `audit`, and the two counts only without. `whole` makes a digest
        cover the whole call instead of the manifest's `window`.
        """
        rows = np.zeros((len(frames), 3), np.uint64)
        self._check_fault(self._machine.tally(as_bytes(frames), rows, whole, audit))
        self.inputs.check_returns(frames)
        return rows.view(np.int64).T

    def time(self, frames: Frames) -> tuple[Numbers, Numbers]:
        """Call the function on `frames`, in place. Return each call's cycles and instructions."""
        _, cycles, instructions = self._tally(frames, whole=True, audit=False)
        return cycles, instructions

    def timeline(self, frame: Frames) -> NDArray[np.uint32]:
        """Call the function on one frame. Return the instruction's address for each cycle."""
        self._machine.probe(0, int(self.time(frame.copy())[0][0]))
        self.time(frame.copy())
        fetched = self._machine.fetched()
        self._machine.probe(0, 0)
        # Only an instruction's first cycles have samples, so carry its address over the others.
        begun = np.maximum.accumulate(np.where(fetched, np.arange(len(fetched)), 0))
        return fetched[begun]

    def attempt(
        self,
        frame: Frames,
        keep_static_data: bool = False,
        tracker: _emulator.Tracker | None = None,
    ) -> Attempt:
        """Call the function on one frame, in place, and return a failure instead of raising it.

        With `keep_static_data`, static data stays as this thread's last call left it. A tracker
        follows the secrets, and keeps what it found before a failure.
        """
        fault, tally = self._machine.attempt(as_bytes(frame), keep_static_data, tracker)
        if not fault:
            # The harness points the state of randombytes() at an argument in every call, so a
            # change of that pointer does not count.
            generator = self.build.harness.value_of(RANDOMBYTES_STATE) or 0
            self.changed_static_data |= self._machine.changed_static_data(generator)
        failure = None
        try:
            self._check_fault(fault)
            self.inputs.check_returns(frame)
        except KernelError as error:
            failure = error.with_traceback(None)  # a traceback would keep the native machine alive
        counts = tally.instructions, tally.preparing
        return Attempt(*counts, tally.new_instructions > 0, fault is None, failure)

    @property
    def followed(self) -> list[int]:
        """Return the addresses of the instructions that ran under a tracker on this thread."""
        return self._machine.followed

    def address_of(self, slot: str) -> int:
        """Return the emulated address of the argument or return value named `slot`."""
        return self.layout.slots[(self.inputs.dtype.names or ()).index(slot)].start

    def call(self, frames: Frames) -> Frames:
        """Call the function on a copy of `frames`, and return it as the calls left it."""
        after = frames.copy()
        self._tally(after, whole=True, audit=True)
        return after

    def prepared(self, frames: Frames) -> Frames:
        """Run only the manifest's `prepare` on `frames`, in place, and return them."""
        local, prepare = self._threads, self.layout.prepare
        if prepare and not hasattr(local, "preparer"):
            stack = next(len(r.contents) for r in self.layout.regions if r.use == Use.STACK)
            alone = replace(
                self.layout, prepare=0, invoke=prepare, entry=prepare, stack_limit=stack
            )
            local.preparer = _emulator.Machine(unicorn_library(), self.core, alone, self.decode)
        if prepare:
            rows = np.zeros((len(frames), 3), np.uint64)
            if fault := local.preparer.tally(as_bytes(frames), rows, True, False):
                self.time(frames)  # fails in the same way, with a message that names `prepare`
                self._check_fault(fault)
        return frames

    def unread_secrets(self, whole: bool = True) -> list[str]:
        """Return the secrets whose change alters no operand and no loaded word.

        The whole call is examined if `whole` is true, and otherwise only the manifest's `window`.
        """

        def digest(frame: Frames) -> int:
            return int(self._tally(frame, whole, audit=True)[0, 0])

        def unread(name: str) -> bool:
            fixed, fresh = self.inputs.differing_in(name, self._probe_calls)
            pairs = (slice(i, i + 1) for i in range(len(fixed)))
            return all(digest(fixed[i]) == digest(fresh[i]) for i in pairs)

        found = [name for name in self.build.manifest.tested if unread(name)]
        return without_prepares_randombytes(found, self.inputs, self.call) if whole else found

    @property
    def _probe_calls(self) -> int:
        return _PROBE_CALLS if self.inputs.dtype.itemsize < 1 << 20 else 4

    def cross_check(self) -> int:
        """Compare some calls with the host build's. Return how many: 0 without a host build."""
        calls = self._probe_calls // 4
        emulated = self.call(self.inputs.sample(calls))
        host = self.build.for_platform(HOST)
        # A struct that is laid out differently gets different values.
        if not host or host.manifest.args != self.build.manifest.args:
            return 0
        inputs = Inputs(
            self.inputs.manifest, host.platform.pointer_size, self.inputs.seed, self.inputs.case
        )
        structs = {argument.name for argument in host.manifest.args if argument.is_opaque}
        compared = [name for name in emulated.dtype.names or () if name not in structs]
        try:
            native = HostProgram(host, inputs).call(inputs.sample(calls))
        except KernelError as error:
            raise KernelError(
                f"The host build, run to check the outputs, failed: {error}"
            ) from None
        if difference := first_difference(emulated, native, compared):
            name, frame, element = difference
            here, there = (np.ravel(side[name][frame])[element] for side in (emulated, native))
            raise KernelError(
                f"The emulated and the host build disagree: element {element} of `{name}` is "
                f"{here} on {self.build.platform.name} and {there} on the host. Look for undefined "
                "behaviour, or reliance on the size of long, the sign of char or the rounding of "
                "floats (see -ffp-contract); if they are meant to differ, set "
                f'platforms = ["{self.build.platform.name}"]'
            )
        return calls

    def _explain(self, fault: _emulator.Fault) -> KernelError:
        """Return the error that tells the user of a fault, with the call stack if it has one."""
        manifest = self.build.manifest
        function = manifest.prepare if fault.preparing else manifest.function
        if fault.kind == "long":
            return KernelError(
                f"{function} gives traces of {fault.number:,} samples, and the limit is "
                f"{MAX_SAMPLES:,}: trace an inner function with `window`, or a smaller batch"
            )
        if fault.kind == "untraced":
            return KernelError(
                f"{function} made {counted(fault.number, 'call')} of {self.build.window}, and the "
                f"manifest's `window` is call {self.build.manifest.window_call}: nothing was traced"
            )
        stack = self.build.places.stack_at(fault.pc, fault.callers[::-1])
        return KernelError(f"{function} {self._describe(fault)}", stack)

    def _describe(self, fault: _emulator.Fault) -> str:
        """Return what the function did wrong, as a phrase that follows its name."""
        instruction, address = self.decode(fault.pc), fault.number
        if fault.kind in ("read", "write"):
            verb = "wrote" if fault.kind == "write" else "read"
            if slot := self.layout.slot_at(address):
                return outside_buffer(self.inputs, *slot, verb)
            if self.layout.below_stack(address):
                size = self.build.manifest.stack
                return f"overflowed its stack of {size:,} bytes, which the key `stack` sets"
            if fault.kind == "write" and self.build.program.read(address, 1):
                return f"crashed: it wrote to read-only memory at {address:#x}"
            return f"crashed: it {verb} the invalid address {address:#x}"
        if fault.kind == "stopped" and (symbol := self.build.program.symbol_at(fault.pc)) in (
            "exit",
            "abort",
        ):
            return f"called {symbol}"
        return {
            "endless": f"did not return within {MAX_INSTRUCTIONS:,} instructions",
            "fetch": f"crashed: it jumped to the invalid address {address:#x}",
            "unaligned": f"crashed: `{instruction.text}` cannot use the unaligned {address:#x}",
            "refused": f"cannot run `{instruction.text}`: {instruction.refusal}",
            "unmodelled": f"ran `{instruction.text}`, which the model lacks: {fault.message}",
            "stopped": f"crashed at `{instruction.text}`: a trap, an unaligned access, or an "
            "instruction that the core lacks",
        }[fault.kind]
