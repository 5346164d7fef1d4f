"""Lifts the instructions of a program as the engines come to them, and drops dead flags.

Thumb code sets the flags in most instructions, and reads few of them. Computing them all would take
several times as long as the instructions' own results.
"""

from collections.abc import Iterator
from dataclasses import replace

from leakbench.simulator.isa.effect import ZERO, Z
from leakbench.simulator.isa.instruction import ALWAYS, Decode, Features, Fetched, Instruction
from leakbench.simulator.memory import Layout, Use

_LOOK_AHEAD = 12  # instructions, after which a flag counts as live

# An instruction's address, whether the core is in Thumb state there, and its IT state.
_Place = tuple[int, bool, int]


class Code:
    """Keeps the lifted instructions of one program. Threads may share it."""

    def __init__(self, decode: Decode, layout: Layout, features: Features, thumb: bool) -> None:
        self._decode, self._layout, self._features, self._thumb = decode, layout, features, thumb
        self._whole: dict[_Place, Instruction] = {}
        self._lifted: dict[tuple[_Place, bool], Instruction] = {}
        self._places: dict[int, _Place] = {}  # where an engine has come to each address

    def __call__(self, address: int, thumb: bool, it: int, all_flags: bool = False) -> Instruction:
        """Return an instruction for an engine. It lacks the flags that no later one reads.

        A wiring needs `all_flags`.
        """
        place = self._places[address] = address, thumb, it
        if (place, all_flags) not in self._lifted:
            instruction = self._decoded(place)
            written = frozenset(instruction.effect.flags_written)
            live = written if all_flags else self._live_after(place, written, _LOOK_AHEAD)
            effect = replace(instruction.effect, taps=[]).without(written - live)
            region = self._layout.region_at(address)
            if not region or region.use != Use.CODE:  # it may change
                effect = replace(effect, exact=False)
            self._lifted[place, all_flags] = replace(instruction, effect=effect)
        return self._lifted[place, all_flags]

    def __getitem__(self, address: int) -> Instruction:
        """Return the whole instruction at an address, as it ran if an engine has come to it."""
        return self._decoded(self._places.get(address, (address, self._thumb, 0)))

    def following(self, address: int, count: int) -> Iterator[tuple[int, Instruction]]:
        """Yield the next instructions in memory, up to the first that the core lacks."""
        instruction = self[address]
        for _ in range(count):
            address += instruction.size
            instruction = self._decoded((address, instruction.thumb, instruction.it))
            if not (instruction.beats and self._layout.region_at(address)):
                return
            yield address, instruction

    def _decoded(self, place: _Place) -> Instruction:
        if place not in self._whole:
            fetched = Fetched(self._layout.code_at(place[0]), *place)
            self._whole[place] = self._decode(fetched, self._features)
        return self._whole[place]

    def _live_after(self, place: _Place, flags: frozenset[int], ahead: int) -> frozenset[int]:
        """Return those of some flags whose values after an instruction may be read."""
        instruction = self._decoded(place)
        jump, following = instruction.effect.jump, []
        if not (flags and ahead) or (jump and jump.target.slot != ZERO):
            return flags
        if jump:
            following.append((jump.target.constant & ~1, bool(jump.target.constant & 1), 0))
        if not (jump and jump.taken.constant and instruction.condition == ALWAYS):
            following.append((place[0] + instruction.size, place[1], instruction.it))
        live = frozenset[int]()
        for each in following:
            live |= self._live_before(each, flags - live, ahead - 1)
        return live

    def _live_before(self, place: _Place, flags: frozenset[int], ahead: int) -> frozenset[int]:
        """Return those of some flags whose values before an instruction may be read."""
        instruction = self._decoded(place)
        effect, conditional = instruction.effect, instruction.condition != ALWAYS
        if not effect.understood:
            return flags
        read = flags & (
            effect.flags_read | ({Z + instruction.condition // 2} if conditional else set())
        )
        kept = flags - read if conditional else flags.difference(read, effect.flags_written)
        derived = {flag: sources & flags for flag, sources in effect.flags_written.items()}
        later = self._live_after(place, kept.union(f for f in derived if derived[f] - read), ahead)
        return read.union(later & kept, *(derived[flag] for flag in later if flag in derived))
