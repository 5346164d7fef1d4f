"""Makes the calls of a study in the emulator."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.grouping import Mask
from leakbench.analysis.moments import Counts
from leakbench.campaigns.studies.arguments import unshared, with_fresh_public_buffers
from leakbench.campaigns.studies.calls import (
    BLOCK_SAMPLES,
    FIRST_PILOT,
    MOST_CALLS,
    OUTPUT,
    Array,
    InputMode,
    Key,
    Notes,
    Site,
)
from leakbench.campaigns.studies.columns import TraceMatrix
from leakbench.campaigns.studies.observers import code_at, observer_of
from leakbench.campaigns.studies.settings import StudySettings
from leakbench.capture.checkpoint import Acquisition, CaptureSettings
from leakbench.capture.emulated import EmulatedSource
from leakbench.capture.reference import Reference
from leakbench.ctcheck.check import JobContext
from leakbench.errors import InputError
from leakbench.subjects import Secret
from leakbench.targets.inputs import (
    HELD,
    RETURN,
    Case,
    Frames,
    Inputs,
    Numbers,
    cases_of,
    describe_case,
)
from leakbench.targets.manifests.arguments import Argument
from leakbench.targets.platforms.bare_metal import EmulatorSettings
from leakbench.targets.toolchain.build import Build
from leakbench.tomlfile import suggest

T = TypeVar("T")

_FRAME_BYTES = 16 << 20
_MOST_REFERENCES, _REFERENCE_SAMPLES = 400, 1 << 22
_MOST_INPUT_BYTES = 1 << 30
_MOST_SAMPLES = 500_000  # of a trace; a study holds all of them at once


class EmulatedCallSource:
    """Implements CallSource by running a build in the emulator, on a pool of threads."""

    can_acquire = True

    def __init__(
        self,
        build: Build,
        settings: StudySettings,
        emulator_settings: EmulatorSettings,
        pool: ThreadPoolExecutor,
        context: JobContext,
    ) -> None:
        if settings.traces > MOST_CALLS:
            raise InputError(f"a study makes at most {MOST_CALLS:,} calls: lower `traces`")
        self.build, self.settings = build, settings
        self._emulator_settings, self.noise = emulator_settings, emulator_settings.noise
        self._pool, self._jobs, self._advance = pool, context.cores, context.advance

    def source(self, inputs: Inputs, noise: float) -> EmulatedSource:
        wanted = CaptureSettings(
            **self.settings.model_dump(include=set(CaptureSettings.model_fields))
        )
        emulator_settings = self._emulator_settings.model_copy(update={"noise": noise})
        return EmulatedSource(
            Acquisition(self.build, inputs, wanted, emulator_settings),
            _MOST_SAMPLES,
            " for a study",
        )

    def calls(self, draw: InputMode) -> list["EmulatedCalls"]:
        cases = cases_of(self.build.manifest)
        chosen = cases if draw == "classes" else cases[:1]
        return [
            EmulatedCalls(self, draw, case, range(self.settings.traces), len(chosen))
            for case in chosen
        ]

    def pilot(self, draw: InputMode, count: int) -> "EmulatedCalls":
        case = cases_of(self.build.manifest)[0]
        return EmulatedCalls(self, draw, case, range(FIRST_PILOT, FIRST_PILOT + count), 1)

    def map_blocks(self, work: Callable[[Numbers], T], rows: Numbers, size: int) -> Iterator[T]:
        """Yield `work` of each block of `size` rows in order, with at most a block a core ahead."""
        pending: deque[Future[T]] = deque()
        for first in range(0, len(rows), size):
            pending.append(self._pool.submit(work, rows[first : first + size]))
            if len(pending) > self._jobs:
                yield pending.popleft().result()
                self._advance(first, len(rows))
        while pending:
            yield pending.popleft().result()


class EmulatedCalls:
    """Implements Calls for numbered emulated calls, which are run again for each question."""

    simulated = True

    def __init__(
        self, owner: EmulatedCallSource, draw: InputMode, case: Case, numbers: range, cases: int
    ) -> None:
        build, settings = owner.build, owner.settings
        self.owner, self.count, self._first = owner, len(numbers), numbers.start
        self._draw, self._manifest = "fresh" if numbers.start else draw, build.manifest
        if draw == "held":
            self._manifest = with_fresh_public_buffers(build.manifest)
        self.inputs = Inputs(self._manifest, build.platform.pointer_size, settings.seed, case)
        self.notes = Notes()
        if draw == "classes":
            self.notes.metrics = {
                "fixed": describe_case(build.manifest, case),
                "fixed_values": cases,
            }
        if build.window:
            self.notes.summary_suffix = (
                f" Traces cover call {build.manifest.window_call} of {build.manifest.window} alone."
            )

    @cached_property
    def source(self) -> EmulatedSource:
        return self.owner.source(self.inputs, self.owner.noise)

    def draw(self, rows: Numbers) -> tuple[Numbers, Numbers]:
        """Return the numbers of these calls, and of the calls whose secrets they take."""
        numbers = rows + self._first
        if self._draw == "classes":
            return numbers, self.inputs.reference_calls(numbers)
        return numbers, numbers if self._draw == "fresh" else np.full(len(rows), HELD)

    def in_blocks(self, work: Callable[[Numbers], T], rows: Numbers, samples: int) -> Iterator[T]:
        """Yield `work` of each block of `rows` in order. `samples`, a row's width, sizes blocks."""
        return self.owner.map_blocks(work, rows, self._size_for(samples))

    def _size_for(self, samples: int) -> int:
        fitting = min(BLOCK_SAMPLES // samples, _FRAME_BYTES // self.inputs.dtype.itemsize)
        return max(1, min(fitting, 4096, -(-self.count // 4)))

    @cached_property
    def reference(self) -> Reference:
        length = Reference(self.source.generate, self.owner.build.places, 1).sites.length
        calls = min(
            _MOST_REFERENCES, 2 + self.owner.settings.traces // 4, 2 + _REFERENCE_SAMPLES // length
        )
        return Reference(self.source.generate, self.owner.build.places, calls, fresh=True)

    def classes(self) -> tuple[NDArray[np.uint8], Mask]:
        return self.inputs.labels(np.arange(self.count) + self._first), np.ones(
            self.count, np.bool_
        )

    def _collect(
        self, read: Callable[[Frames, Frames, Numbers], list[Array]], call: bool
    ) -> list[Array]:
        """Return what `read` takes from the arguments before and after each call, and its cycles.

        Unless `call` is true, the function is not run, and only the arguments before it are valid.
        """
        emulator = self.source.emulator

        def work(rows: Numbers) -> list[Array]:
            before = emulator.prepared(self.inputs.frames(*self.draw(rows)))
            if not call:
                return [each.copy() for each in read(before, before, rows)]
            after = self.inputs.frames(*self.draw(rows))
            return [each.copy() for each in read(before, after, emulator.time(after)[0])]

        parts = self.in_blocks(work, np.arange(self.count), 1)
        return [np.concatenate(each) for each in zip(*parts, strict=True)]

    def _argument(self, name: str) -> tuple[Argument | None, bool]:
        """Return an argument, or None for the return value, and whether to read it afterwards."""
        manifest = self._manifest
        args = {argument.name: argument for argument in manifest.args}
        if name == OUTPUT and name not in args:
            outputs = [a for a in manifest.args if a.role == "output" or a.inout]
            if outputs or manifest.returns:
                return next(iter(outputs), None), True
        if name == RETURN and manifest.returns:
            return None, True
        if name not in args:
            raise InputError(
                f"{manifest.name} has no `{name}`: {suggest(name, args)}, and after a colon any "
                "of zero, sign, magnitude, weight or bit0 to bit63"
            )
        return args[name], args[name].role == "output"

    def _unshared_elements(
        self, names: Sequence[str], elements: Sequence[int | slice]
    ) -> list[Array]:
        """Return these elements of these arguments in every call, with shares recombined."""
        found = [self._argument(name) for name in names]

        def read(before: Frames, after: Frames, cycles: Numbers) -> list[Array]:
            recombined = (unshared(a, after if is_output else before) for a, is_output in found)
            return [
                cycles,
                *(values[:, at] for values, at in zip(recombined, elements, strict=True)),
            ]

        call = any(is_output for _, is_output in found)
        cycles, *values = self._collect(read, call)
        if call:
            self._cycles = cycles
        return values

    @cached_property
    def _cycles(self) -> Counts:
        return self._collect(lambda before, after, cycles: [cycles], True)[0]

    def check_order(self, values: Array) -> None:
        """Do nothing, since emulated calls do not drift."""

    def elements(self, secrets: Sequence[Secret]) -> list[Array]:
        for secret in secrets:
            argument, _ = self._argument(secret.name)
            if secret.element >= (count := (argument and argument.count) or 1):
                raise InputError(f"there is no `{secret.text}`: the last element is {count - 1}")
        return self._unshared_elements([s.name for s in secrets], [s.element for s in secrets])

    def observed(self, names: Sequence[str]) -> list[Counts]:
        traced = [name for name in names if name != "cycles"]
        observers = [observer_of(name, self.owner.build) for name in traced]

        def work(rows: Numbers) -> list[list[Counts]]:
            return [
                [observer(batch) for observer in observers]
                for batch in self.source.capture(*self.draw(rows))
            ]

        found = {}
        if traced:
            parts = self.in_blocks(work, np.arange(self.count), 1)
            columns = zip(*(batch for part in parts for batch in part), strict=True)
            found = dict(zip(traced, map(np.concatenate, columns), strict=True))
        for name, values in found.items():
            if "@" in name and not values.any():
                raise InputError(f"{name} observes nothing: no such instruction of that line ran")
        return [self._cycles if name == "cycles" else found[name] for name in names]

    def site_of(self, observed: str) -> Site | None:
        build, reference = self.owner.build, self.reference
        sites = np.flatnonzero(np.isin(reference.main, code_at(observed, build)))
        if not sites.size:
            return None
        accesses = sites[reference.bus[sites] != 0]
        site = int((accesses if accesses.size and observed.startswith("address") else sites)[0])
        return Site(reference.whole_stack_at(site), reference.address_at(site))

    def traces(self, by_visit: bool, noiseless: bool = False) -> TraceMatrix:
        source = self.owner.source(self.inputs, 0.0) if noiseless else self.source
        return TraceMatrix(self, source, by_visit)

    def key(self, name: str | None) -> Key:
        manifest = self._manifest
        secret, _ = self._argument(name or manifest.secrets[0].name)
        if not secret or secret.role != "secret" or secret.is_float:
            raise InputError(f"`secret` must name a secret argument of integers, not `{name}`")
        known = [a.name for a in manifest.args if a.role in ("public", "output")]
        if self.count * self.inputs.dtype.itemsize > _MOST_INPUT_BYTES:
            raise InputError("the arguments of so many calls pass 1 GiB: lower `traces`")
        truth, *inputs = self._unshared_elements(
            [secret.name, *known], [slice(None)] * (1 + len(known))
        )
        low, high = (0, secret.modulus - 1) if secret.modulus else secret.bounds
        return Key(
            secret.name,
            dict(zip(known, inputs, strict=True)),
            truth,
            truth.shape[1],
            (int(low), int(high)),
        )

    def shares(self) -> list[Array]:
        shared = next((a for a in self._manifest.secrets if a.shares > 1), None)
        if not shared:
            return []
        firsts = shared.share_positions()[:, 0]
        return self._collect(
            lambda before, *_: [before[shared.name][:, at] for at in firsts], False
        )
