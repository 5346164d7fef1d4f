"""Declares the types of the extension module that is built from native/."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakbench.simulator.cores.core import Core
from leakbench.simulator.isa.instruction import Instruction
from leakbench.simulator.memory import Layout, Segment

_Array = NDArray[Any]
_Mix = tuple[int, int, int]
_Decode = Callable[[int, bool, int], Instruction]
_Wiring = Callable[[int], object]  # returns an InstructionWiring

CODES_PER_BIT: int
POWER_OFFSET: int
WINDOW: int
LANES: int
NO_PARTNER: int

def draw_noise(table: _Array, seed: int, traces: _Array, starts: _Array, to: _Array, /) -> None: ...
def evaluate(op: int, bits: int, word: int, a: int, b: int, c: int, /) -> int: ...

class Fault:
    kind: str
    pc: int
    callers: list[int]
    preparing: bool
    number: int
    message: str

class Tally:
    instructions: int
    new_instructions: int
    preparing: int

class Recording:
    starts: list[int]
    traces: int
    fetch: NDArray[np.uint32]
    bus: NDArray[np.uint32]
    control: NDArray[np.uint16]
    address: NDArray[np.uint16]
    data: NDArray[np.uint16]
    power: NDArray[np.uint16]
    def add_power(
        self, noise: _Array, seed: int, traces: _Array, first: int, mix: _Mix | None = None, /
    ) -> None: ...

_Secrets = list[tuple[int, int, int]]

class Tracker:
    findings: list[tuple[tuple[int, int, bool, list[int]], int]]
    declassified: dict[int, int]
    origins_read: int
    hooks_applied: int
    declassified_secrets: int
    marks_vary: bool
    footprint: Footprint
    declassified_origin: int
    prepared_origin: int
    prepare_steering: int
    def secret_bits(self, address: int, /) -> int: ...
    def __init__(self, before_prepare: _Secrets, before_call: _Secrets, marked: int, /) -> None: ...

class Footprint:
    keeps_state: bool
    reads_prepared: bool

class SymbolicTrace:
    has_variables: bool
    free_inputs: list[tuple[int, int]]
    secret_inputs: list[tuple[int, int]]
    public_inputs: list[tuple[int, int]]
    watched: set[int]
    observations: bytes
    sites: list[tuple[int, int, bool, list[int]]]
    size: int
    inputs_hash: int
    cut_short: bool
    marks_vary: bool
    def cone(self, roots: list[int], /) -> tuple[bytes, bytes]: ...

class Probes:
    is_full: bool
    def __init__(self, choice: object, /) -> None: ...
    def scores(self) -> bytes: ...
    def words(self) -> bytes: ...
    def reached(self) -> NDArray[np.uint32]: ...

class Machine:
    followed: list[int]
    stack_used: int
    prepare_stack_used: int
    cycles: int
    samples: int
    longest_run: int
    initial_slots: list[int]
    unlifted: int | None
    def __init__(
        self,
        library: str,
        core: Core,
        layout: Layout,
        decode: _Decode,
        wiring: _Wiring | None = None,
        /,
    ) -> None: ...
    def observe(
        self, frames: _Array, probes: Probes, label: bool, first: int, in_unicorn: bool, /
    ) -> Fault | None: ...
    def record(
        self, frames: _Array, into: Recording, segment: Segment, samples: int, in_unicorn: bool, /
    ) -> Fault | None: ...
    def tally(
        self, frames: _Array, rows: _Array, whole: bool, digest: bool, in_unicorn: bool, /
    ) -> Fault | None: ...
    def attempt(
        self,
        frame: _Array,
        keep_static_data: bool,
        tracker: Tracker | None,
        in_unicorn: bool,
        most: int,
        symbolic: SymbolicTrace | None = None,
        /,
    ) -> tuple[Fault | None, Tally]: ...
    def changed_static_data(self) -> bool: ...
    def probe(self, first: int, cycles: int, terms: int = 0, /) -> None: ...
    def terms(self) -> NDArray[np.uint8]: ...
    def levels(self) -> NDArray[np.uint16]: ...
    def fetched(self) -> NDArray[np.uint32]: ...
    def attach(self, read: Callable[[int], int], write: Callable[[int, int], None], /) -> None: ...
    def boot(self, stack_pointer: int, entry: int, /) -> None: ...
    def resume(self) -> Fault | None: ...
    def pause(self) -> None: ...

class LaneSums:
    in_tiles: int
    other_address: NDArray[np.int32]
    first_address: NDArray[np.int32]
    witness: NDArray[np.int64]
    def __init__(
        self, fetch: _Array, bus: _Array, first: int, noise: _Array, seed: int, mix: _Mix, /
    ) -> None: ...
    def use(self, tiles: list[tuple[int, _Array, _Array]], /) -> None: ...

class LockStep:
    ended: bool
    max_instructions: int
    stack_used: int
    refusal: str
    refused_at: int
    def __init__(
        self,
        core: Core,
        layout: Layout,
        decode: _Decode,
        wiring: _Wiring | None,
        initial_slots: list[int],
        portable: bool,
        /,
    ) -> None: ...
    def time(self, frames: _Array, counts: _Array, /) -> bool: ...
    def record(self, frames: _Array, segment: Segment, /) -> bool: ...
    def copy_traces(
        self, lanes: _Array, segment: Segment, samples: int, into: Recording, /
    ) -> None: ...
    def start_sums(
        self, frames: _Array, segment: Segment, sums: LaneSums, traces: _Array, labels: _Array, /
    ) -> None: ...
    def observe(self, frames: _Array, probes: Probes, label: bool, first: int, /) -> bool: ...
    def resume(self) -> None: ...
    def finish(self) -> bool: ...
