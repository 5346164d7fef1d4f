"""Makes the calls with the fixed secrets that traces are compared with, and finds their lines."""

import bisect
from collections.abc import Callable, Iterator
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


class Reference:
    """Lists the sites that some calls reach. A site is the nth execution of an instruction.

    It takes several calls if random inputs steer, since one call then misses many sites. With
    `fresh`, all calls but the first have fresh secrets.
    """

    def __init__(
        self,
        generate: Callable[[Numbers, Numbers], Iterator[_Paths]],
        places: Places,
        calls: int,
        fresh: bool = False,
    ) -> None:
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
                callers = library_callers(batch.fetch, places)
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
        starts, chains = self._calls
        address, callers = int(self.main[site]), chains[bisect.bisect(starts, site) - 1]
        if (address, *callers) not in self._stacks:
            self._stacks[address, *callers] = self._places.stack_at(address, callers)
        return self._stacks[address, *callers]

    @cached_property
    def _calls(self) -> tuple[list[int], list[tuple[int, ...]]]:
        """The samples at which the first call enters or returns to a function, and its callers."""
        addresses, which = np.unique(self.main, return_inverse=True)
        names = [self._places.function_at(at) or "" for at in addresses.tolist()]
        functions = np.unique(names, return_inverse=True)[1][which]
        starts, open_ = [0], [functions[0]]
        chains: list[tuple[int, ...]] = [()]
        for sample in (np.flatnonzero(np.diff(functions)) + 1).tolist():
            if functions[sample] in open_:
                depth = open_.index(functions[sample])
                chain, open_ = chains[-1][len(chains[-1]) - depth :], open_[: depth + 1]
            else:
                chain, open_ = (
                    (int(self.main[sample - 1]), *chains[-1]),
                    [*open_, functions[sample]],
                )
            starts.append(sample)
            chains.append(chain)
        return starts, chains

    def branch_at(self, site: int) -> list[Location]:
        address, caller = self._addresses[site].tolist()
        return self._places.of_branch(address, [caller] if caller else [])


def library_callers(fetch: Addresses, places: Places) -> Addresses:
    """Return, for each sample of a path in a library routine, the address of its call; else 0."""
    addresses, which = np.unique(fetch, return_inverse=True)
    users = np.array([places.in_users_code(at) for at in addresses.tolist()])[which]
    last = np.maximum.accumulate(np.where(users, np.arange(len(fetch)), -1))
    callers: Addresses = np.where(users | (last < 0), 0, fetch[last])
    return callers
