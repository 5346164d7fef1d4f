"""Counts each term of a leakage model in each cycle of a call, for a fit to real traces."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.moments import Counts
from leakbench.analysis.timeline import Timeline, combined
from leakbench.leakage import ADDRESS, FITTED, Leakage
from leakbench.simulator.elements import conservative
from leakbench.simulator.emulator import Emulator
from leakbench.simulator.wiring import Wiring
from leakbench.targets.inputs import Frames


@dataclass(frozen=True)
class CallTerms:
    """Holds what one call does in each of its modelled cycles."""

    fetch: NDArray[np.uint32]  # the instruction's address, or 0 in a cycle without a sample
    terms: NDArray[np.uint8]  # in bits, with a column for each of FITTED
    default: NDArray[np.uint16]  # the power of the default model, in bits
    unknown: NDArray[np.bool_]  # whether a wire changes from what it held before the call


def _stacks(fetch: NDArray[np.uint32], returns: Mapping[int, int]) -> Counts:
    """Return a key of each cycle's call stack. `returns` has the return address of each call."""
    events = np.flatnonzero(np.isin(fetch, [*returns, *returns.values()]))
    stack, keys = [(0, 0)], [0]
    for address in fetch[events].tolist():
        if address == stack[-1][0]:
            stack.pop()
        if address in returns:
            stack.append((returns[address], hash((stack[-1][1], address))))
        keys.append(stack[-1][1])
    return np.repeat(np.array(keys, np.int64), np.diff(events, prepend=0, append=len(fetch)))


class TermCounter:
    """Emulates calls with all terms kept apart."""

    def __init__(self, emulator: Emulator) -> None:
        ones: dict[str, dict[str, float]] = {
            kind: {term.element: 1.0 for term in FITTED if term.kind == kind}
            for kind in ("value", "transition")
        }
        weights = Leakage(format=2, value=ones["value"], transition=ones["transition"])
        wiring = Wiring(emulator.core, emulator.code, None, conservative, weights, apart=True)
        self._emulator = emulator.wired(wiring)

    def timeline(self, call: CallTerms) -> Timeline:
        """Return what the instructions alone say of the cycles of a call."""
        fetch, addresses = call.fetch, np.unique(call.fetch)
        ran = {at: self._emulator.code[at] for at in addresses.tolist() if at}
        names = [ran[at].mnemonic.removesuffix(".w") if at else "" for at in addresses.tolist()]
        mnemonics = np.array([zlib.crc32(name.encode()) for name in names])
        returns = {at: at + each.size for at, each in ran.items() if each.calls}
        of_bus = [k for k, term in enumerate(FITTED) if term.element == "address-bus"]
        accesses = combined(*call.terms[:, of_bus].T)
        return Timeline.of(
            fetch, mnemonics[np.searchsorted(addresses, fetch)], _stacks(fetch, returns), accesses
        )

    def __call__(self, frame: Frames, cycles: int) -> CallTerms:
        """Return the first `cycles` cycles of a call on a copy of one frame."""
        fetch, channels, terms = self._emulator.probe(frame, cycles, len(FITTED) + 1)
        terms[:, FITTED.index(ADDRESS)] = channels[:, 1]
        default = channels.sum(axis=1, dtype=np.uint16)
        return CallTerms(fetch, terms[:, :-1], default, terms[:, -1] > 0)
