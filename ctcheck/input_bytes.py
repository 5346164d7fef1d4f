"""Sorts the bytes of a call's arguments into secret ones, and public ones that vary or are held."""

from dataclasses import dataclass
from functools import cached_property

from leakbench.simulator.emulator import Emulator
from leakbench.simulator.symbolic import Range
from leakbench.targets.inputs import Frames, Inputs
from leakbench.targets.manifests.arguments import Argument
from leakbench.targets.manifests.manifest import CLASS, MASKS, SEED

Span = tuple[int, int]  # the first byte within an argument, and the one after the last


def given_to_call(inputs: Inputs) -> list[Argument]:
    """Return the inputs of the function under test, which leaves out those of `prepare` alone."""
    slots = inputs.manifest.slots
    return [s for s in slots if s.role != "output" and s.name not in (CLASS, SEED, MASKS)]


def secret_spans(inputs: Inputs, slot: Argument) -> list[Span]:
    whole = [(0, inputs.dtype[slot.name].itemsize)]
    return slot.spans or whole if slot.role == "secret" else []


def public_spans(inputs: Inputs, slot: Argument) -> list[Span]:
    edges = [edge for span in secret_spans(inputs, slot) for edge in span]
    edges = [0, *edges, inputs.dtype[slot.name].itemsize]
    return [(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b]


@dataclass(frozen=True)
class InputBytes:
    """Gives the emulated addresses of each kind of input byte, for one fixed value."""

    emulator: Emulator

    def _ranges(self, slot: Argument, spans: list[Span]) -> list[Range]:
        return [(self.emulator.address_of(slot.name) + a, b - a) for a, b in spans]

    def _public_of(self, slots: list[Argument]) -> list[Range]:
        inputs = self.emulator.inputs
        return [each for slot in slots for each in self._ranges(slot, public_spans(inputs, slot))]

    def secret(self, slot: Argument) -> list[Range]:
        return self._ranges(slot, secret_spans(self.emulator.inputs, slot))

    @property
    def public(self) -> list[Range]:
        return self._public_of(given_to_call(self.emulator.inputs))

    @property
    def prepared_outputs(self) -> list[Range]:
        """Return the outputs if `prepare` may fill them. Otherwise they begin as zeros."""
        manifest = self.emulator.build.manifest
        return self._public_of(
            [s for s in manifest.args if manifest.prepare and s.role == "output"]
        )

    @cached_property
    def set_by_prepare(self) -> set[str]:
        """Return the arguments that `prepare` changes, whose `range` then says nothing."""
        emulator = self.emulator
        if not emulator.build.manifest.prepare:
            return set()
        before = emulator.inputs.sample(2)
        after = emulator.prepared(before.copy())
        names = before.dtype.names or ()
        return {name for name in names if before[name].tobytes() != after[name].tobytes()}

    def _is_constant(self, slot: Argument) -> bool:
        """Return whether a public argument's range has only the value that it is given."""
        low, high = slot.bounds
        alone = low == high and slot.shares == 1 and all(each == low for each in slot.held_values)
        return alone and slot.name not in self.set_by_prepare

    @property
    def unknown(self) -> list[Range]:
        """Return the public bytes that a proof for all inputs must cover."""
        slots = given_to_call(self.emulator.inputs)
        return self._public_of([slot for slot in slots if not self._is_constant(slot)])

    @cached_property
    def held(self) -> list[Argument]:
        """Return the arguments whose public bytes the manifest holds at one value."""
        inputs = self.emulator.inputs

        def is_held(slot: Argument) -> bool:
            fixed = slot.name in inputs.case and slot.variation == "never" and slot.shares == 1
            return bool(public_spans(inputs, slot)) if slot.role == "secret" else fixed

        slots = filter(is_held, given_to_call(inputs))
        return [s for s in slots if s.name not in self.set_by_prepare and not self._is_constant(s)]

    @property
    def free(self) -> list[Range]:
        """Return the public bytes that may vary, and that a search may therefore choose."""
        held = self._public_of(self.held)
        return [each for each in self.unknown if each not in held]

    def with_distinct_public_bytes(self, frames: list[Frames]) -> list[Frames]:
        """Return one of some single frames for each value that their public bytes have."""
        inputs = self.emulator.inputs
        if inputs.manifest.prepare:  # which may compute those from the secrets
            return [*frames]
        spans = [(s.name, span) for s in given_to_call(inputs) for span in public_spans(inputs, s)]
        keys = (b"".join(f[name].tobytes()[a:b] for name, (a, b) in spans) for f in frames)
        return [*dict(zip(keys, frames, strict=True)).values()]
