"""Sorts the bytes of a call's arguments into secret ones, and public ones that vary or are held."""

from dataclasses import dataclass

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


def is_held(inputs: Inputs, slot: Argument) -> bool:
    """Return whether the manifest holds the public bytes of an argument at one value."""
    fixed = slot.name in inputs.case and slot.variation == "never"
    return bool(public_spans(inputs, slot)) if slot.role == "secret" else fixed and slot.shares == 1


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
    def outputs(self) -> list[Range]:
        return self._public_of([s for s in self.emulator.build.manifest.args if s.role == "output"])

    @property
    def static_data(self) -> list[Range]:
        """Return the program's writable data."""
        sections = self.emulator.build.program.sections
        return [(each.start, len(each.contents)) for each in sections if each.writable]

    def may_be_prepared(self, slot: Argument) -> bool:
        """Return whether `prepare` can change an argument, whose `range` then says nothing."""
        return bool(self.emulator.build.manifest.prepare and slot.count)

    def _is_constant(self, slot: Argument) -> bool:
        """Return whether a public argument's range has only the value that it is given."""
        low, high = slot.bounds
        alone = low == high and slot.shares == 1 and all(each == low for each in slot.held_values)
        return alone and not self.may_be_prepared(slot)

    @property
    def unknown(self) -> list[Range]:
        """Return the public bytes that a proof for all inputs must cover."""
        slots = given_to_call(self.emulator.inputs)
        return self._public_of([slot for slot in slots if not self._is_constant(slot)])

    @property
    def held(self) -> list[Argument]:
        """Return the arguments whose public bytes are known to be at their held value."""
        inputs = self.emulator.inputs
        slots = (slot for slot in given_to_call(inputs) if is_held(inputs, slot))
        return [s for s in slots if not self.may_be_prepared(s) and not self._is_constant(s)]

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
