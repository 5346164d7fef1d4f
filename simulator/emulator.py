"""Runs a cross-compiled build on an emulated core, for its simulated leakage, cycles or taint.

Three engines give the same results. The lock-step engine makes many calls at once, the interpreter
makes one, and Unicorn makes any that those two decline. With `engine="unicorn"`, it makes them all.
"""

import threading
from collections.abc import Collection, Hashable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Self, cast

import numpy as np
import unicorn
from numpy.typing import NDArray

from leakbench.analysis.grouping import Mask
from leakbench.analysis.timeline import last_where
from leakbench.elements import Switch
from leakbench.errors import BuildError, KernelError, LeakbenchError
from leakbench.leakage import Leakage, Mix
from leakbench.settings import Assumed
from leakbench.simulator import _emulator
from leakbench.simulator.code import Code
from leakbench.simulator.cores import CORES
from leakbench.simulator.cores.core import Core
from leakbench.simulator.cross_check import agrees_with_host
from leakbench.simulator.elements import conservative
from leakbench.simulator.faults import disagreement, explained, too_long
from leakbench.simulator.isa.instruction import Features
from leakbench.simulator.lockstep import (
    LANES,
    MIN_LANES,
    MOST_FRAME_BYTES,
    LockStep,
    even_slices,
    runs_of_lanes,
)
from leakbench.simulator.memory import (
    MAX_SAMPLES,
    PATIENCE,
    WHOLE_TRACE,
    Layout,
    Segment,
    Use,
    lay_out,
)
from leakbench.simulator.wiring import Model, Wiring
from leakbench.targets.faults import without_prepares_randombytes
from leakbench.targets.host.preparer import HostPreparer
from leakbench.targets.inputs import Frames, Inputs, Numbers, as_bytes
from leakbench.targets.platforms.bare_metal import Engine
from leakbench.targets.toolchain.build import Build
from leakbench.targets.toolchain.generators import WRAPPED

# A recording is yielded to the caller once it holds this many samples.
BATCH_SAMPLES = 1 << 20
# The lock-step engine logs about so many samples of all its lanes, which come in multiples of 32.
_LANE_SAMPLES, _FEWEST_LANES = 32 << 20, 32
_LONG_CALL = 4_000_000  # instructions, above which fewer calls are cross-checked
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
    after: bytes  # the arguments, as the call left them


def _contents(frames: Frames) -> bytes:
    """Return the bytes of some frames, without their padding."""
    return b"".join(frames[name].tobytes() for name in frames.dtype.names or ())


@lru_cache(maxsize=4)
def _code_slot(*key: Hashable) -> list[Code]:
    return []


def _shared_code(build: Build, core: Core, layout: Layout, features: Features) -> Code:
    """Return the lifted code of a build. Its checks follow one another, and lift it only once."""
    slot = _code_slot(build.path, build.code_hash, build.platform.core, features)
    if not slot:
        slot.append(Code(core.decode, layout, features, thumb=bool(core.code_bit)))
    return slot[0]


class Emulator:
    """Emulates one build on one test's inputs. Any number of threads may record at once."""

    unit = "modelled cycles"

    def __init__(
        self,
        build: Build,
        inputs: Inputs,
        assume: Collection[Assumed] = (),
        engine: Engine = "auto",
        leakage: Leakage | None = None,
    ) -> None:
        """Set up the build's core. `assume` names more instructions to treat as variable-time.

        A taint tracker then reports their secret operands too. With `leakage`, the channel `data`
        is that weighted sum of the core's elements.
        """
        if not (core := CORES.get(build.platform.core or "")):
            raise BuildError(f"{build.platform.name} is not emulated")
        for symbol, register in core.symbol_registers.items():
            if (value := build.program.value_of(symbol)) is not None:
                core = replace(core, setup=[*core.setup, (register, value)])
        self.build, self.inputs, self.core = build, inputs, core
        self.in_unicorn = engine == "unicorn"
        self.layout = layout = lay_out(build, inputs)
        self._threads = threading.local()
        self._lock = threading.Lock()
        self.stack_used = self.prepare_stack_used = 0
        self.changed_static_data = False  # by any call of `attempt` that returned
        features = Features(build.manifest.fpu, build.platform.extensions, frozenset(assume))
        self.code = _shared_code(build, core, layout, features)
        self.wiring = self.wiring_of(conservative, leakage) if leakage else None
        self._length = 0  # the samples of a trace, once one has been measured
        self._longest_run = 0  # in instructions, of the calls that were made one at a time
        self._preparer = (
            HostPreparer(build, inputs) if build.manifest.prepare_on == "host" else None
        )

    @property
    def mix(self) -> Mix:
        """Return how its channels add up to `power`."""
        return self.wiring.weights.mix if self.wiring and self.wiring.weights else Mix()

    def wiring_of(
        self, model: Model, weights: Leakage | None = None, off: Collection[Switch] = ()
    ) -> Wiring:
        """Return a wiring of its code. The conservative probes skip any supplied generator."""
        supplies = any(name.startswith(WRAPPED) for name in self.build.harness.symbols)
        skips = supplies and model is conservative and not weights
        return Wiring(self.core, self.code, self.build.places, model, weights, off, skips)

    def wired(self, wiring: Wiring) -> Self:
        """Return an emulator of the same calls that follows a wiring, with engines of its own."""
        other = copy(self)
        other.wiring, other._threads = wiring, threading.local()
        vars(other).pop("lanes", None)
        return other

    def ready(self, frames: Frames) -> Frames:
        """Run on `frames`, in place, a `prepare` that is for the host. Return them."""
        if self._preparer:
            self._preparer.prepare(frames)
        return frames

    @property
    def patience(self) -> int:
        """Return a limit of instructions past which a call is likely to be one that hangs."""
        return min(self.layout.max_instructions, max(PATIENCE, 8 * self._longest_run))

    @cached_property
    def lanes(self) -> LockStep | None:
        """Return the lock-step engine, unless it is turned off or the arguments are too large."""
        if self.in_unicorn or self.inputs.dtype.itemsize > MOST_FRAME_BYTES:
            return None
        return LockStep(self.core, self.layout, self.code, self.wiring, self._machine.initial_slots)

    def _lanes_for(self, frames: Frames) -> LockStep | None:
        lanes = self.lanes if len(frames) >= MIN_LANES else None
        if lanes:
            lanes.max_instructions = self.patience
        return lanes if lanes and lanes.attempts.worthwhile else None

    @property
    def unlifted(self) -> str | None:
        """Return an instruction that only Unicorn runs, if this thread has met one."""
        address = self._machine.unlifted
        return None if address is None else self.code[address].text

    @property
    def _machine(self) -> _emulator.Machine:
        local = self._threads
        if not hasattr(local, "machine"):
            decode = partial(self.code, all_flags=self.wiring is not None)
            local.machine = _emulator.Machine(
                unicorn_library(), self.core, self.layout, decode, self.wiring
            )
        return cast(_emulator.Machine, local.machine)

    @property
    def _recording(self) -> _emulator.Recording:
        """Return the calling thread's trace buffer, which each of its recordings reuses."""
        local = self._threads
        if not hasattr(local, "recording"):
            local.recording = _emulator.Recording()
        return cast(_emulator.Recording, local.recording)

    def note_calls(self, frames: Frames, stack_used: int) -> None:
        """Note the stack that calls in lock step have used, and check what they return."""
        with self._lock:
            self.stack_used = max(self.stack_used, stack_used)
        self.inputs.check_returns(frames)

    def _check_fault(self, fault: _emulator.Fault | None) -> None:
        """Raise a KernelError for a fault, or else note how much stack the calls used."""
        with self._lock:
            if fault:
                raise explained(fault, self.build, self.inputs, self.layout, self.code)
            self._longest_run = max(self._longest_run, self._machine.longest_run)
            self.stack_used = max(self.stack_used, self._machine.stack_used)
            self.prepare_stack_used = max(self.prepare_stack_used, self._machine.prepare_stack_used)

    def length_of(self, frame: Frames) -> int:
        """Return the samples in the trace of a call on a copy of one frame."""
        (_,) = self._record_singly(frame.copy(), Segment(end=2), self.in_unicorn)
        self._length = self._machine.samples
        return self._length

    def record(
        self,
        frames: Frames,
        segment: Segment = WHOLE_TRACE,
        batch_samples: int = BATCH_SAMPLES,
        held: Mask | None = None,
    ) -> Iterator[tuple[slice, _emulator.Recording]]:
        """Call the function on `frames`, in place, and yield slices of them with their traces.

        A recording is yielded once it has `batch_samples`, and is valid until this thread records
        again. `held` may mark the calls of the fixed class, which share a lane if they are equal.
        """
        fitting, rows, alike = 0, as_bytes(self.ready(frames)), np.zeros(len(frames), np.bool_)
        if held is not None and held.any():
            alike[held] = (rows[held] == rows[held.argmax()]).all(axis=1)
        if self._lanes_for(frames):
            fitting = min(_LANE_SAMPLES // (self._length or self.length_of(frames[:1])), LANES)
        in_lanes = fitting >= _FEWEST_LANES
        for run in runs_of_lanes(alike, fitting) if in_lanes else [slice(0, len(frames))]:
            some, lanes = frames[run], self._lanes_for(frames[run]) if in_lanes else None
            if lanes and (used := lanes.record(some, segment, alike[run])) is not None:
                self.note_calls(some, lanes.engine.stack_used)
                made = self._recorded_lanes(lanes, used, segment, batch_samples)
            else:
                made = self._record_singly(some, segment, self.in_unicorn, batch_samples)
            for part, recording in made:
                yield slice(run.start + part.start, run.start + part.stop), recording

    def record_in_unicorn(
        self, frames: Frames, segment: Segment = WHOLE_TRACE
    ) -> Iterator[tuple[slice, _emulator.Recording]]:
        """Yield what `record` does, whatever the engine, so that the two can be compared."""
        return self._record_singly(frames, segment, in_unicorn=True)

    def _recorded_lanes(
        self, lanes: LockStep, used: Numbers, segment: Segment, batch_samples: int
    ) -> Iterator[tuple[slice, _emulator.Recording]]:
        recording, done = self._recording, 0
        while done < len(used):
            lanes.engine.copy_traces(used[done:], segment, batch_samples, recording)
            yield slice(done, done := done + recording.traces), recording

    def _record_singly(
        self, frames: Frames, segment: Segment, in_unicorn: bool, batch_samples: int = BATCH_SAMPLES
    ) -> Iterator[tuple[slice, _emulator.Recording]]:
        recording, done = self._recording, 0
        self.ready(frames)
        while done < len(frames):
            left = as_bytes(frames)[done:]
            fault = self._machine.record(left, recording, segment, batch_samples, in_unicorn)
            if fault and fault.kind == "long":
                within = "" if segment.most == MAX_SAMPLES else " in this check"
                raise too_long(self.build, fault.number, segment.most, within)
            self._check_fault(fault)
            part = slice(done, done := done + recording.traces)
            self.inputs.check_returns(frames[part])
            yield part, recording

    def observe(
        self, frames: Frames, probes: _emulator.Probes, label: bool, first: int, in_lanes: bool
    ) -> bool:
        """Make calls of one class, numbered from `first`, and add them to the wiring's probes.

        Return false if they were to be made `in_lanes`, and cannot be. That spoils the probes.
        """
        rows = as_bytes(self.ready(frames))
        if not in_lanes:
            self._check_fault(self._machine.observe(rows, probes, label, first, self.in_unicorn))
            self.inputs.check_returns(frames)
            return True
        if not (lanes := self.lanes):
            return False
        lanes.max_instructions = self.patience
        if not lanes.engine.observe(rows, probes, label, first):
            return False
        lanes.engine.finish()
        self.note_calls(frames, lanes.engine.stack_used)
        return True

    def _tally(
        self, frames: Frames, whole: bool, digest: bool, in_unicorn: bool = False
    ) -> Numbers:
        """Call the function on `frames`, in place. Return rows of digests, cycles, instructions.

        A call gets either a digest or the two counts. `whole` makes a digest cover the whole call
        instead of the manifest's `window`. With a digest, Unicorn audits the lifted instructions.
        """
        rows, in_unicorn = np.zeros((len(frames), 3), np.uint64), in_unicorn or self.in_unicorn
        self._check_fault(
            self._machine.tally(as_bytes(self.ready(frames)), rows, whole, digest, in_unicorn)
        )
        self.inputs.check_returns(frames)
        return rows.view(np.int64).T

    def time(self, frames: Frames) -> tuple[Numbers, Numbers]:
        """Call the function on `frames`, in place. Return each call's cycles and instructions."""
        counts = np.empty((2, len(self.ready(frames))), np.int64)
        for run in even_slices(len(frames), LANES):
            some, lanes = frames[run], self._lanes_for(frames[run])
            if lanes and (timed := lanes.time(some)) is not None:
                self.note_calls(some, lanes.engine.stack_used)
            else:
                timed = self._tally(some, whole=True, digest=False)[1:]
            counts[:, run] = timed
        return counts[0], counts[1]

    def compare_engines(self, frames: Frames) -> None:
        """Time copies of some calls, and raise unless Unicorn gives the same results and counts."""
        if self.in_unicorn:
            return
        ours, theirs = frames.copy(), frames.copy()
        counts = self.time(ours)
        if self.unlifted:
            return
        expected = self._tally(theirs, whole=True, digest=False, in_unicorn=True)[1:]
        if _contents(ours) != _contents(theirs):
            raise disagreement("what a call returns")
        if not np.array_equal(counts, expected):
            raise disagreement("the cycles of a call")

    def probe(
        self, frame: Frames, cycles: int, terms: int = 0
    ) -> tuple[NDArray[np.uint32], NDArray[np.uint16], NDArray[np.uint8]]:
        """Call the function on a copy of one frame, and return a row for each of its first cycles.

        The three arrays have the instruction's address; `control`, `address` and `data`; and so
        many `terms` of the wiring. All are 0 in a cycle without a sample.
        """
        machine = self._machine
        machine.probe(0, cycles, terms)
        try:
            self._tally(frame.copy(), whole=True, digest=False)
            levels = machine.levels().reshape(cycles, 3)
            return machine.fetched(), levels, machine.terms().reshape(cycles, terms)
        finally:
            machine.probe(0, 0)

    def timeline(self, frame: Frames) -> NDArray[np.uint32]:
        """Call the function on one frame. Return the instruction's address for each cycle."""
        fetched, *_ = self.probe(frame, int(self.time(frame.copy())[0][0]))
        # Only an instruction's first cycles have samples, so carry its address over the others.
        return fetched[last_where(fetched != 0)]

    def attempt(
        self,
        frame: Frames,
        keep_static_data: bool = False,
        tracker: _emulator.Tracker | None = None,
        may_hang: bool = False,
        symbolic: _emulator.SymbolicTrace | None = None,
    ) -> Attempt:
        """Call the function on one frame, in place, and return a failure instead of raising it.

        With `keep_static_data`, static data stays as this thread's last call left it. A tracker
        follows the secrets, and keeps what it found before a failure. Beside one, a `symbolic`
        trace records the call. A call that `may_hang` is given only the emulator's `patience`.
        """
        most = self.patience if may_hang else self.layout.max_instructions
        try:
            self.ready(frame)
        except KernelError as error:  # of a `prepare` on the host
            return Attempt(0, 0, False, False, error.with_traceback(None), _contents(frame))
        fault, tally = self._machine.attempt(
            as_bytes(frame), keep_static_data, tracker, self.in_unicorn, most, symbolic
        )
        if not fault:
            self.changed_static_data |= self._machine.changed_static_data()
            # A call may store the value that a byte had, where another input would change it.
            self.changed_static_data |= bool(tracker and tracker.footprint.keeps_state)
        failure = None
        try:
            self._check_fault(fault)
            self.inputs.check_returns(frame)
        except KernelError as error:
            failure = error.with_traceback(None)  # a traceback would keep the native machine alive
        counts = tally.instructions, tally.preparing
        return Attempt(
            *counts, tally.new_instructions > 0, fault is None, failure, _contents(frame)
        )

    def compare_with_unicorn(self, frame: Frames, attempt: Attempt) -> None:
        """Make a first call again in Unicorn, and raise unless that ends as `attempt` did."""
        if not (self.in_unicorn or self.unlifted):
            again, most = self.ready(frame.copy()), self.layout.max_instructions
            fault, tally = self._machine.attempt(as_bytes(again), False, None, True, most)
            self._check_fault(fault)
            if (_contents(again), tally.instructions) != (attempt.after, attempt.instructions):
                raise disagreement("what a call returns")

    @property
    def followed(self) -> list[int]:
        """Return the addresses of the instructions that ran under a tracker on this thread."""
        return self._machine.followed

    def address_of(self, slot: str) -> int:
        """Return the emulated address of the argument or return value named `slot`."""
        return self.layout.slots[(self.inputs.dtype.names or ()).index(slot)].start

    def call(self, frames: Frames) -> Frames:
        """Call the function in Unicorn on a copy of `frames`, and return that copy."""
        after = frames.copy()
        self._tally(after, whole=True, digest=True, in_unicorn=True)
        return after

    def prepared(self, frames: Frames) -> Frames:
        """Run only the manifest's `prepare` on `frames`, in place, and return them."""
        local, prepare = self._threads, self.layout.prepare
        if prepare and not hasattr(local, "preparer"):
            stack = next(len(r.contents) for r in self.layout.regions if r.use == Use.STACK)
            alone = replace(
                self.layout, prepare=0, invoke=prepare, entry=prepare, stack_limit=stack
            )
            local.preparer = _emulator.Machine(unicorn_library(), self.core, alone, self.code)
        if prepare:
            rows = np.zeros((len(frames), 3), np.uint64)
            if fault := local.preparer.tally(as_bytes(frames), rows, True, False, self.in_unicorn):
                self.time(frames)  # fails in the same way, with a message that names `prepare`
                self._check_fault(fault)
        return self.ready(frames)

    def unread_secrets(self, whole: bool = True) -> list[str]:
        """Return the secrets whose change alters no operand and no loaded word.

        The whole call is examined if `whole` is true, and otherwise only the manifest's `window`.
        """

        def digest(frame: Frames) -> int:
            return int(self._tally(frame, whole, digest=True)[0, 0])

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
        is_long = self.time(self.inputs.sample(1))[1][0] > _LONG_CALL
        calls = min(self._probe_calls // 4, 2) if is_long else self._probe_calls // 4
        emulated = self.call(self.inputs.sample(calls))
        return calls if agrees_with_host(self.build, self.inputs, emulated) else 0
