"""Lays out the memory of an emulated call.

The address space is cut into windows of 32 MiB. Each region (code, data, the stack, an argument)
has a window to itself, so an overrun is caught.
"""

import itertools
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from leakbench.errors import BuildError
from leakbench.simulator import _emulator
from leakbench.targets.elf.program import Program, Section
from leakbench.targets.inputs import Inputs
from leakbench.targets.manifests.manifest import CLASS, Manifest
from leakbench.targets.manifests.rng import MAX_RNGS
from leakbench.targets.toolchain import harness
from leakbench.targets.toolchain.build import Build
from leakbench.targets.toolchain.declassify import Hook

MAX_SAMPLES = 20_000_000
# The instructions that a call may always run, where a lower limit than the manifest's saves time.
PATIENCE = 30_000_000

_HALT = 0x0A00_0000
_STACK_TOP = 0x3000_0000
_NOWHERE = 1  # no instruction is at an odd address
_HARNESS_STACK = 4096
# The table of pointers that lb_invoke() takes starts here, and their buffers follow.
_SLOTS = 0x6000_0000
_MARGIN = 4 << 20  # unmapped bytes of a window before its buffer


class Use(IntEnum):
    """Says what a region holds. The values match `Use` in native/layout.hpp."""

    CODE = 0
    DATA = 1
    STACK = 2
    ARGUMENT = 3
    CODE_AND_DATA = 4


@dataclass(frozen=True)
class Region:
    """Holds the initial contents of a range of memory.

    An argument's contents come from each call's frame, at `frame_offset`.
    """

    use: Use
    start: int
    contents: bytes
    frame_offset: int = 0


@dataclass(frozen=True)
class Layout:
    """Holds a call's memory and entry points. native/layout.hpp explains each field."""

    regions: list[Region]
    invoke: int = _NOWHERE
    prepare: int = 0
    declassify: int = _NOWHERE
    classify: int = _NOWHERE
    entry: int = _NOWHERE
    traced_function: int = _NOWHERE
    traced_call: int = 1
    stack_limit: int = 0
    table: int = 0
    halt: int = _HALT
    max_instructions: int = PATIENCE
    class_at: int = 0
    hooks: Sequence[Hook] = ()
    random_registers: Sequence[tuple[int, int]] = ()
    transient: Sequence[tuple[int, int]] = ()

    @property
    def slots(self) -> list[Region]:
        """Return the regions of the return value and the arguments, in the order of a frame."""
        return [region for region in self.regions if region.use == Use.ARGUMENT]

    def slot_at(self, address: int) -> tuple[int, int] | None:
        """Return the slot whose window holds `address`, and the offset from the slot's start."""
        found = (k for k, slot in enumerate(self.slots) if _window(slot.start) == _window(address))
        return next(((k, address - self.slots[k].start) for k in found), None)

    def region_at(self, address: int) -> Region | None:
        return next((r for r in self.regions if 0 <= address - r.start < len(r.contents)), None)

    def code_at(self, address: int) -> bytes:
        """Return the four bytes at `address`, padded with zeros where there is no memory."""
        if not (region := self.region_at(address)):
            return bytes(4)
        return region.contents[address - region.start : address - region.start + 4].ljust(4, b"\0")

    def below_stack(self, address: int) -> bool:
        """Return whether an invalid address is near enough below the stack to be an overflow."""
        return _STACK_TOP - 4 * _emulator.WINDOW <= address < _STACK_TOP


@dataclass(frozen=True)
class Segment:
    """Selects the samples of a trace from `first`, which is even, up to `end`.

    A trace of over `most` samples is an error.
    """

    first: int = 0
    end: int = MAX_SAMPLES
    most: int = MAX_SAMPLES


WHOLE_TRACE = Segment()


def _window(address: int) -> int:
    return address // _emulator.WINDOW


def _merged_region(sections: list[Section]) -> Region:
    """Return one region that holds these sections, which lie in the same window."""
    start = min(section.start for section in sections) & ~0xFFF
    image = bytearray(max(section.start + len(section.contents) for section in sections) - start)
    for section in sections:
        offset = section.start - start
        image[offset : offset + len(section.contents)] = section.contents
    executable, writable = (
        any(getattr(s, flag) for s in sections) for flag in ("executable", "writable")
    )
    return Region(
        (Use.CODE_AND_DATA if writable else Use.CODE) if executable else Use.DATA,
        start,
        bytes(image),
    )


def _regions_of(program: Program) -> dict[int, Region]:
    """Return a program's memory, by window."""
    pieces = []
    for section in program.sections:
        # A section that runs into the next window is split there.
        cut = -section.start % _emulator.WINDOW or _emulator.WINDOW
        pieces.append(replace(section, contents=section.contents[:cut]))
        if section.contents[cut:]:
            pieces.append(
                replace(section, start=section.start + cut, contents=section.contents[cut:])
            )
    pieces.sort(key=lambda piece: piece.start)
    return {
        key: _merged_region([*group])
        for key, group in itertools.groupby(pieces, lambda piece: _window(piece.start))
    }


def _peripherals(manifest: Manifest) -> dict[int, Region]:
    """Return by window the pages of all registers that the manifest's `rng` tables name."""
    values = {rng.address: 0 for rng in manifest.rng if rng.address is not None}
    values |= {address: value for rng in manifest.rng for address, value in rng.registers.items()}
    pages = [Section("", at & ~0xFFF, bytes(0x1000), True, False) for at in values]
    words = [
        Section("", at, value.to_bytes(4, "little"), True, False) for at, value in values.items()
    ]
    return {
        key: _merged_region([each for each in pages + words if _window(each.start) == key])
        for key in sorted(set(map(_window, values)))
    }


def lay_out(build: Build, inputs: Inputs) -> Layout:
    """Return the memory layout for calls of a build with these inputs."""
    manifest, symbols = build.manifest, build.harness.symbols
    window = build.window if build.platform.simulated else None  # a board traces the whole call
    regions = _regions_of(build.harness)
    if manifest.firmware:
        firmware = _regions_of(build.program)
        reserved = {*regions, _window(_HALT), _window(_STACK_TOP - 1)}
        if clash := [
            region for key, region in firmware.items() if key in reserved or region.start >> 32
        ]:
            raise BuildError(
                f"{manifest.firmware.name} has memory at {clash[0].start:#x}, "
                "which the emulator needs "
                "or lacks: link it elsewhere, or name its static library"
            )
        regions |= firmware
    peripherals = _peripherals(manifest)
    for key in peripherals.keys() & {*regions, _window(_HALT), _window(_STACK_TOP - 1)}:
        raise BuildError(
            f"{manifest.path.name}: `rng`: the register near {peripherals[key].start:#x} is within "
            "32 MiB of the program's own memory or its stack, where the emulator can have none"
        )
    regions |= peripherals
    free = (at for at in itertools.count(_SLOTS, _emulator.WINDOW) if _window(at) not in regions)
    table = next(free)
    slots = [
        Region(
            Use.ARGUMENT,
            next(free) + _MARGIN,
            bytes(inputs.dtype[name].itemsize),
            inputs.offset(name),
        )
        for name in inputs.dtype.names or ()
    ]
    pointer = {4: "I", 8: "Q"}[build.platform.pointer_size]
    pointers = struct.pack(f"<{len(slots)}{pointer}", *(slot.start for slot in slots))
    stack = (manifest.stack + _HARNESS_STACK + 0xFFF) & ~0xFFF
    starts = dict(zip(inputs.dtype.names or (), (slot.start for slot in slots), strict=True))
    transient = [(region.start, len(region.contents)) for region in peripherals.values()]
    if states := build.harness.value_of(harness.RNG_STATES):
        transient.append((states, (1 + MAX_RNGS) * build.platform.pointer_size))
    limit = manifest.max_instructions
    prepares = manifest.prepare and manifest.prepare_on != "host"
    return Layout(
        regions=[
            *regions.values(),
            Region(Use.STACK, _STACK_TOP - stack, bytes(stack)),
            Region(Use.DATA, table, pointers),
            *slots,
        ],
        invoke=symbols[harness.INVOKE],
        prepare=symbols[harness.PREPARE] if prepares else 0,
        declassify=symbols.get(harness.DECLASSIFY, _NOWHERE),
        classify=symbols.get(harness.CLASSIFY, _NOWHERE),
        entry=build.entry,
        traced_function=build.entry if window is None else build.program.symbols[window],
        traced_call=manifest.window_call,
        stack_limit=manifest.stack,
        table=table,
        max_instructions=min(limit, PATIENCE) if build.hangs else limit,
        class_at=starts.get(CLASS, 0),
        hooks=build.hooks.applied,
        random_registers=[
            (r.address, starts[r.name]) for r in manifest.rng if r.address is not None
        ],
        transient=transient,
    )
