"""Declares the types of the extension module that is built from native/."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakbench.simulator.cores.core import Core
from leakbench.simulator.isa.instruction import Instruction
from leakbench.simulator.isa.lifting import Lifted
from leakbench.simulator.memory import Layout

_Array = NDArray[Any]

CODES_PER_BIT: int
WINDOW: int
LANES: int
VECTORS: str

def draw_noise(table: _Array, seed: int, traces: _Array, starts: _Array, to: _Array, /) -> None: ...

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
    fetch: NDArray[np.uint32]
    bus: NDArray[np.uint32]
    control: NDArray[np.uint16]
    address: NDArray[np.uint16]
    data: NDArray[np.uint16]
    power: NDArray[np.uint16]
    def __init__(self, samples: int, /) -> None: ...
    def add_power(self, noise: _Array, seed: int, traces: _Array, /) -> None: ...

_Secrets = list[tuple[int, int, int]]

class Tracker:
    findings: list[tuple[tuple[int, int, bool, list[int]], int]]
    declassified: dict[int, int]
    origins_read: int
    def secret_bits(self, address: int, /) -> int: ...
    def __init__(self, before_prepare: _Secrets, before_call: _Secrets, marked: int, /) -> None: ...

class Machine:
    followed: list[int]
    stack_used: int
    prepare_stack_used: int
    cycles: int
    def __init__(
        self,
        library: str,
        core: Core,
        layout: Layout,
        decode: Callable[[int, bool], Instruction],
        /,
    ) -> None: ...
    def record(self, frames: _Array, into: Recording, /) -> Fault | None: ...
    def tally(self, frames: _Array, rows: _Array, whole: bool, audit: bool, /) -> Fault | None: ...
    def attempt(
        self, frame: _Array, keep_static_data: bool, tracker: Tracker | None, /
    ) -> tuple[Fault | None, Tally]: ...
    def changed_static_data(self, ignored: int, /) -> bool: ...
    def probe(self, first: int, cycles: int, /) -> None: ...
    def levels(self) -> NDArray[np.uint16]: ...
    def fetched(self) -> NDArray[np.uint32]: ...
    def attach(self, read: Callable[[int], int], write: Callable[[int, int], None], /) -> None: ...
    def boot(self, stack_pointer: int, entry: int, /) -> None: ...
    def resume(self) -> Fault | None: ...
    def pause(self) -> None: ...

class LockStep:
    ended: bool
    all_alive: bool
    alive: list[int]
    other_address: NDArray[np.int32]
    first_address: NDArray[np.int32]
    witness: NDArray[np.int64]
    stack_used: int
    drop_reason: str
    drop_pc: int
    def __init__(
        self,
        layout: Layout,
        aligned_only: bool,
        lift: Callable[[int], Lifted],
        fetch: _Array,
        bus: _Array,
        noise: _Array,
        seed: int,
        portable: bool,
        /,
    ) -> None: ...
    def start(self, frames: _Array, traces: _Array, labels: _Array, /) -> None: ...
    def sum(self, tiles: list[tuple[int, _Array, _Array]], /) -> int: ...
    def record(self, into: Recording, /) -> bool: ...
    def finish(self) -> None: ...
