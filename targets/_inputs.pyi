from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def classes(seed: int, traces: _Array, labels: _Array, /) -> None: ...
def draw(plan: _Array, traces: _Array, reference_calls: _Array, frames: _Array, /) -> None: ...
