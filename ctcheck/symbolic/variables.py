"""Gives the solver a variable for each element of an argument, within what the manifest allows."""

from collections.abc import Callable, Iterable
from functools import cache, reduce

import numpy as np
from bitwuzla import Kind

from leakbench.ctcheck.input_bytes import InputBytes, is_held, public_spans
from leakbench.ctcheck.symbolic.operations import Term, Terms
from leakbench.simulator.symbolic import SECRET
from leakbench.targets.inputs import Frames
from leakbench.targets.manifests.arguments import Argument

# The address of an input's byte, and which of two calls has it. Public bytes are the first's.
Byte = tuple[int, int]
# An argument's index among the slots, the positions of one value's shares in it, and the call.
_Value = tuple[int, tuple[int, ...], int]


def byte_of(address: int, origins: int, call: int) -> Byte:
    return address, call if origins & SECRET else 0


class Variables:
    """Relates the bytes that a call reads to the elements of its frame.

    A byte that no frame chooses may have any value. So may one that `prepare` can set, and a frame
    chooses that only if any value is valid there.
    """

    def __init__(self, terms: Terms, input_bytes: InputBytes) -> None:
        self._terms, self._emulator = terms, input_bytes.emulator
        self._slots, self._bytes = self._emulator.build.manifest.slots, input_bytes
        self._place = cache(self._place_of)
        self._shares, self._limits = cache(self._shares_by_position), cache(self._limits_of)

    def _type(self, slot: int) -> np.dtype[np.generic]:
        return self._emulator.inputs.dtype[self._slots[slot].name].base

    def _place_of(self, address: int) -> tuple[int, int, int] | None:
        """Return a byte's slot, its element and its place in that, if a frame chooses it."""
        if not (found := self._emulator.layout.slot_at(address)):
            return None
        slot = self._slots[found[0] - 1]  # a frame has the return value first
        inputs = self._emulator.inputs
        held = is_held(inputs, slot) and any(
            a <= found[1] < b for a, b in public_spans(inputs, slot)
        )
        limited = slot.range or slot.shares > 1 or held
        fixed_shares = slot.role == "public" and slot.shares > 1 and slot.name in inputs.case
        if slot.role == "output" or fixed_shares or (limited and self._bytes.may_be_prepared(slot)):
            return None
        return found[0] - 1, *divmod(found[1], self._type(found[0] - 1).itemsize)

    def _element(self, slot: int, position: int, call: int) -> Term:
        return self._terms.variable((slot, position, call), 8 * self._type(slot).itemsize)

    def term(self, byte: Byte) -> Term:
        """Return the 8 bits of a byte."""
        if place := self._place(byte[0]):
            return self._terms.field(self._element(*place[:2], byte[1]), 8 * place[2], 8)
        return self._terms.variable(byte, 8)

    def _shares_by_position(self, slot: int) -> dict[int, tuple[int, ...]]:
        argument = self._slots[slot]
        rows = argument.share_positions().T.tolist() if argument.shares > 1 else []
        return {position: tuple(row) for row in rows for position in row}

    def _values(self, read: Iterable[Byte]) -> list[_Value]:
        """Return the values that some bytes are part of, those of the first call first."""
        places = ((place, call) for address, call in read if (place := self._place(address)))
        values = {(slot, self._shares(slot).get(at, (at,)), call) for (slot, at, _), call in places}
        return sorted(values, key=lambda value: value[::-1])

    def limits(self, read: Iterable[Byte]) -> list[Term]:
        """Return formulas that keep the values behind some bytes within their ranges."""
        return [formula for value in self._values(read) for formula in self._limits(value)]

    def _limits_of(self, value: _Value) -> list[Term]:
        slot, positions, call = value
        terms, argument, dtype = self._terms, self._slots[slot], self._type(slot)
        bits, (low, high) = 8 * dtype.itemsize, argument.bounds
        shares = [self._element(slot, position, call) for position in positions]

        def at_most(term: Term, most: int) -> Term:
            return terms.of(Kind.BV_ULE, term, terms.constant(most, term.sort().bv_size()))

        # Draws keep to finite numbers, and to 32 bits of a size. A caller need not.
        if (
            not argument.range
            and (argument.is_float or argument.type == "usize")
            and not shares[1:]
        ):
            return []
        if argument.is_float:  # both zeros count as zero
            ends = np.array([low or -0.0, high or 0.0], dtype).view(f"u{dtype.itemsize}").tolist()
            least, most = (self._ordered(terms.constant(end, bits), bits) for end in ends)
            own = self._ordered(shares[0], bits)
            return [terms.of(Kind.BV_ULE, least, own), terms.of(Kind.BV_ULE, own, most)]
        size = argument.modulus or 1 << (argument.bits or bits)
        formulas = [at_most(share, size - 1) for share in shares]
        formulas += [at_most(share, 0) for share in shares[:-1] if argument.zero_masks]
        if high - low < size - 1:
            formulas.append(at_most(self._above_lowest(argument, shares, bits), int(high - low)))
        return formulas

    def _ordered(self, number: Term, bits: int) -> Term:
        """Return the bits of a float, changed so that they ascend as the numbers do."""
        terms = self._terms
        negative = terms.of(Kind.BV_ASHR, number, terms.constant(bits - 1, bits))
        flipped = terms.of(Kind.BV_OR, negative, terms.constant(1 << bits - 1, bits))
        return terms.of(Kind.BV_XOR, number, flipped)

    def _above_lowest(self, argument: Argument, shares: list[Term], bits: int) -> Term:
        """Return by how much the value that some shares make exceeds the lowest of its range."""
        terms, low = self._terms, int(argument.bounds[0])
        if not (modulus := argument.modulus):
            value = reduce(lambda a, b: terms.of(Kind.BV_XOR, a, b), shares)
            return terms.of(Kind.BV_SUB, value, terms.constant(low, bits))
        wide = bits + 8  # which holds the sum of 64 shares
        summands = [terms.constant(-low % modulus, wide), *(terms.widened(s, wide) for s in shares)]
        total = terms.of(Kind.BV_ADD, *summands)
        return terms.of(Kind.BV_UREM, total, terms.constant(modulus, wide))

    def frames(self, base: Frames, read: Iterable[Byte], value_of: Callable[[Term], int]) -> Frames:
        """Return a frame for each of two calls: `base`, with a model's values behind some bytes."""
        frames = np.repeat(base, 2)
        for slot, positions, call in self._values(read):
            elements = frames[self._slots[slot].name].view(f"u{self._type(slot).itemsize}")
            for position in positions:
                elements[call:, position] = value_of(self._element(slot, position, call))
        return frames
