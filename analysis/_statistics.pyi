from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def add_signed(
    samples: _Array, starts: _Array, labels: _Array, label: int, low: _Array, high: _Array, /
) -> None: ...
def add_unsigned(
    samples: _Array, starts: _Array, labels: _Array, label: int, low: _Array, high: _Array, /
) -> None: ...
def add_by_site(
    samples: _Array, starts: _Array, labels: _Array, sites: _Array, sums: _Array, /
) -> None: ...
def warp(
    predicted: _Array,
    observed: _Array,
    seen: _Array,
    outside: _Array,
    stalled: _Array,
    costs: _Array,
    low: _Array,
    scores: _Array,
    path: _Array,
    /,
) -> None: ...
def warp_given(
    given: _Array, costs: _Array, low: _Array, scores: _Array, path: _Array, /
) -> None: ...
def vectorised() -> bool: ...
def add_wide(total: _Array, more: _Array, /) -> None: ...
def central_moments(counts: _Array, low: _Array, high: _Array, out: _Array, /) -> None: ...
def float_moments(
    samples: _Array, starts: _Array, labels: _Array, label: int, origin: _Array, out: _Array, /
) -> None: ...

class PathComparer:
    def extend(self, fetch: _Array, bus: _Array, /) -> list[int]: ...
    def locate(self, fetch: _Array, starts: _Array, sites: _Array, /) -> None: ...
    def add(
        self,
        fetch: _Array,
        bus: _Array,
        starts: _Array,
        labels: _Array,
        numbers: _Array,
        counts: _Array,
        witness: _Array,
        sites: _Array,
        /,
    ) -> None: ...
