"""Makes the calls with the fixed secrets that traces are compared with, and finds their lines."""

import bisect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from leakbench.analysis.paths import Addresses, Sites
from leakbench.results import Location
from leakbench.targets.inputs import HELD, Numbers
from leakbench.targets.toolchain.places import Places

FIRST_REFERENCE = 1 << 62  # a trace number that no test reaches
_MOST_SITES = 1 << 21  # where random values steer a design, each call has all new ones


class _Paths(Protocol):
    """The part of a batch that holds the instructions and the data addresses of its calls."""

    @property
    def fetch(self) -> Addresses: ...

    @property
    def bus(self) -> Addresses: ...


@dataclass(frozen=True)
class OpenCalls:
    """Says where a call is after some of its samples, for the samples that follow."""

    functions: list[str]  # those that have been entered and not left, outermost first
    callers: tuple[int, ...]  # the addresses of their calls, innermost first
    last: int  # the address of the last instruction
    last_of_user: int  # that of the last one in the user's code, or 0


class Reference:
    """Lists the sites that some calls reach. A site is the nth execution of an instruction.

    It takes several calls if random inputs steer, since one call then misses many sites. With
    `fresh`, all calls but the first have fresh secrets. `earlier` is needed if the traces begin in
    the middle of a call.
    """

    def __init__(
        self,
        generate: Callable[[Numbers, Numbers], Iterator[_Paths]],
        places: Places,
        calls: int,
        fresh: bool = False,
        earlier: OpenCalls | None = None,
    ) -> None:
        self._earlier = earlier
        self.sites, self.calls, self._places = Sites(), calls, places
        self._stacks: dict[tuple[int, ...], list[Location]] = {}
        found: list[Addresses] = []
        self.longest = 0
        for number in range(FIRST_REFERENCE, FIRST_REFERENCE + calls):
            if self.sites.count > _MOST_SITES:
                self.calls = number - FIRST_REFERENCE
                break
            reference_call = number if fresh and found else HELD
            batch = next(generate(np.array([number]), np.array([reference_call])))
            added = self.sites.extend(batch.fetch, batch.bus)
            if not found:
                self.bus = batch.bus.copy()  # the first call's data addresses
            self.longest = max(self.longest, len(batch.fetch))
            if added.size:
                callers = library_callers(
                    batch.fetch, places, earlier.last_of_user if earlier else 0
                )
                found.append(np.stack([batch.fetch, callers], axis=1)[added])
        self._addresses = np.concatenate(found)

    @property
    def main(self) -> Addresses:
        """The instructions of the first call."""
        return self._addresses[: self.sites.length, 0]

    def address_at(self, site: int) -> int:
        """Return a site's instruction or, in a library routine, its call."""
        address, caller = self._addresses[site].tolist()
        return int(caller or address)

    def instruction_at(self, site: int) -> tuple[int, int]:
        """Return the address of a site's instruction, and how many earlier sites have it."""
        addresses = self._addresses[: site + 1, 0]
        return int(addresses[site]), int(np.count_nonzero(addresses == addresses[site])) - 1

    def stack_at(self, site: int) -> list[Location]:
        """Return the source lines of a site."""
        address, caller = self._addresses[site].tolist()
        if (address, caller) not in self._stacks:
            self._stacks[address, caller] = self._places.stack_at(
                address, [caller] if caller else []
            )
        return self._stacks[address, caller]

    def whole_stack_at(self, site: int) -> list[Location]:
        """Return a site's source lines, with its callers if the first call shows them."""
        if site >= self.sites.length:
            return self.stack_at(site)
        starts, chains, _ = self._calls
        address, callers = int(self.main[site]), chains[bisect.bisect(starts, site) - 1]
        if (address, *callers) not in self._stacks:
            self._stacks[address, *callers] = self._places.stack_at(address, callers)
        return self._stacks[address, *callers]

    @cached_property
    def _calls(self) -> tuple[list[int], list[tuple[int, ...]], list[str]]:
        """The samples at which the first call enters or returns to a function, and its callers.

        The functions that are open at its end come last.
        """
        addresses, which = np.unique(self.main, return_inverse=True)
        named = [self._places.function_at(at) or "" for at in addresses.tolist()]
        names, numbers = np.unique(named, return_inverse=True)
        functions, earlier = numbers[which], self._earlier
        open_, chain = (earlier.functions, earlier.callers) if earlier else ([], ())
        starts, chains = [0, *(np.flatnonzero(np.diff(functions)) + 1).tolist()], []
        for sample in starts:
            if (name := str(names[functions[sample]])) in open_:
                depth = open_.index(name)
                chain, open_ = chain[len(chain) - depth :], open_[: depth + 1]
            else:
                caller = int(self.main[sample - 1]) if sample or not earlier else earlier.last
                chain, open_ = (caller, *chain) if open_ else (), [*open_, name]
            chains.append(chain)
        return starts, chains, open_

    @property
    def open_calls(self) -> OpenCalls:
        """Where the first call is at the end of its trace."""
        (_, chains, functions), last = self._calls, self.sites.length - 1
        return OpenCalls(functions, chains[-1], int(self.main[last]), self.address_at(last))

    def branch_at(self, site: int) -> list[Location]:
        address, caller = self._addresses[site].tolist()
        return self._places.of_branch(address, [caller] if caller else [])


def library_callers(fetch: Addresses, places: Places, before: int = 0) -> Addresses:
    """Return, for each sample of a path in a library routine, the address of its call; else 0.

    `before` is the last address of the user's code before the path begins.
    """
    addresses, which = np.unique(fetch, return_inverse=True)
    users = np.array([places.in_users_code(at) for at in addresses.tolist()])[which]
    last = np.maximum.accumulate(np.where(users, np.arange(len(fetch)), -1))
    callers: Addresses = np.where(users, 0, np.where(last < 0, before, fetch[last])).astype(
        np.uint32
    )
    return callers
