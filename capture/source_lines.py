"""Finds the source line of each sample of a simulated trace."""

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.paths import Addresses
from leakbench.capture.reference import library_callers
from leakbench.locations import Location
from leakbench.targets.cache import sha256
from leakbench.targets.toolchain.places import Places, blamed

NO_LINE = 0  # the index of the empty place
# For each sample of a trace, an index into a `LineTable`'s `locations`.
Lines = NDArray[np.uint32]


class LineTable:
    """Numbers the source lines that paths reach, and looks each distinct path up once."""

    def __init__(self, places: Places | None) -> None:
        """Without `places`, as for a Verilog design, no sample has a line."""
        self._places = places
        self._indices = {Location(): NO_LINE}
        self._by_instruction: dict[int, int] = {}
        self._by_path: dict[str, Lines] = {}
        self.bytes = 0  # that the lines of all paths take

    @property
    def locations(self) -> list[Location]:
        return [*self._indices]

    def lines_of(self, path: Addresses) -> Lines:
        """Return the lines of a path's instructions. Equal paths get the same array."""
        key = sha256(path.tobytes())
        if key not in self._by_path:
            self._by_path[key] = self._look_up(path)
            self.bytes += self._by_path[key].nbytes
        return self._by_path[key]

    def _look_up(self, path: Addresses) -> Lines:
        if not self._places:
            return np.full(len(path), NO_LINE, np.uint32)
        callers = library_callers(path, self._places).astype(np.uint64)
        instructions, which = np.unique(callers << np.uint64(32) | path, return_inverse=True)
        indices = [self._index_of(each, self._places) for each in instructions.tolist()]
        return np.array(indices, np.uint32)[which]

    def _index_of(self, instruction: int, places: Places) -> int:
        """The low 32 bits are an address. In a library routine, the rest is that of its call."""
        if instruction not in self._by_instruction:
            caller, address = divmod(instruction, 1 << 32)
            location = blamed(places.stack_at(address, [caller] if caller else []))
            self._by_instruction[instruction] = self._indices.setdefault(
                location, len(self._indices)
            )
        return self._by_instruction[instruction]
