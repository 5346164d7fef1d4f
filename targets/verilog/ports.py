"""Maps a manifest's arguments to a design's ports, and packs their values into port words."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leakbench.errors import BuildError
from leakbench.targets.manifests.arguments import Argument, dtype_of
from leakbench.targets.manifests.manifest import Manifest
from leakbench.tomlfile import suggest

Bytes = NDArray[np.uint8]


class Pin(NamedTuple):
    """Describes a port of the top module. `size` is the bytes that Verilator keeps it in."""

    direction: str | None
    bits: int
    size: int


@dataclass(frozen=True)
class Port:
    """Carries an argument through a port, as `words` words of `packed` elements of `field` bits."""

    argument: Argument
    streams: bool
    size: int
    field: int
    packed: int

    @property
    def is_output(self) -> bool:
        return self.argument.role == "output"

    @property
    def words(self) -> int:
        return -(-self.argument.elements // self.packed)

    def encode(self, values: NDArray[Any]) -> Bytes:
        """Return the words of each row of `values`. A last word that is not full ends in zeros."""
        padded = np.pad(values, ((0, 0), (0, self.words * self.packed - values.shape[1])))
        bits = _resized(_bits(padded[..., None].view(np.uint8)), self.field, values.dtype.kind)
        words = _resized(bits.reshape(len(values), self.words, -1), 8 * self.size, "u")
        return np.packbits(words, axis=-1, bitorder="little").reshape(len(values), -1)

    def decode(self, words: Bytes, dtype: np.dtype[Any]) -> NDArray[Any]:
        bits = _bits(words.reshape(len(words), self.words, self.size))
        fields = bits[..., : self.packed * self.field].reshape(len(words), -1, self.field)
        whole = _resized(fields[:, : self.argument.elements], 8 * dtype.itemsize, dtype.kind)
        return np.packbits(whole, axis=-1, bitorder="little").view(dtype)[..., 0]


def _bits(data: Bytes) -> Bytes:
    return np.unpackbits(data, axis=-1, bitorder="little")


def _resized(bits: Bytes, width: int, kind: str) -> Bytes:
    """Truncate or extend the last axis to `width` bits, with sign extension if `kind` is "i"."""
    more = [(0, 0), (0, 0), (0, max(width - bits.shape[-1], 0))]
    return np.pad(bits[..., :width], more, "edge" if kind == "i" else "constant")


def connect(manifest: Manifest, pins: Mapping[str, Pin]) -> list[Port]:
    """Return the port of each argument, or refuse a manifest that does not fit the module."""
    assert manifest.rtl
    used: set[str] = set()

    def take(key: str, name: str, direction: str, single: bool) -> Pin:
        pin, prefix = pins.get(name), f"{manifest.path.name}: `{key}`: "
        if pin is None:
            problem = f"{manifest.function} has no port {name}: {suggest(name, pins)}"
        elif pin.direction != direction or (single and pin.bits != 1):
            problem = f"the port {name} must be an {direction}{' of one bit' if single else ''}"
        elif name in used:
            problem = f"the port {name} is in use already, as part of a handshake"
        else:
            used.add(name)
            return pin
        raise BuildError(prefix + problem)

    for key in ("clock", "reset", "start", "ready"):
        take(
            f"rtl.{key}", getattr(manifest.rtl, key), "output" if key == "ready" else "input", True
        )
    ports = []
    for i, argument in enumerate(manifest.args):
        key, name = f"args[{i}]", argument.name
        along, back = ("output", "input") if argument.role == "output" else ("input", "output")
        pin = take(key, name, along, single=False)
        if streams := f"{name}_valid" in pins and f"{name}_ready" in pins:
            take(key, f"{name}_valid", along, single=True)
            take(key, f"{name}_ready", back, single=True)
        try:
            ports.append(_port(argument, pin, streams))
        except ValueError as error:
            raise BuildError(f"{manifest.path.name}: `{key}`: {error}") from None
    if loose := [n for n, pin in pins.items() if pin.direction != "output" and n not in used]:
        raise BuildError(
            f"{manifest.path.name}: nothing drives the port {', '.join(loose)}: give each an "
            '[[args]] table, such as one with role = "public" and fixed = 0'
        )
    return ports


def _port(argument: Argument, pin: Pin, streams: bool) -> Port:
    dtype = dtype_of(argument.type, 4)
    own, has = 8 * dtype.itemsize, f"the port {argument.name} has {pin.bits:,} bits"
    packed = argument.elements if not streams else 1 if pin.bits % own else pin.bits // own
    field, rest = divmod(pin.bits, packed)
    if rest or field > own:
        or_stream = "" if streams else f", or give the module {argument.name}_valid and _ready"
        raise ValueError(
            f"{has}, and the argument has {argument.elements:,} of {own}: change its `count` or "
            f"`type`{or_stream}"
        )
    if argument.role != "output" and field < own:
        low = -(2 ** (field - 1)) * (dtype.kind == "i")
        held = [v for v in argument.held_values if not isinstance(v, str)]
        drawn = len(held) < len(argument.held_values) or argument.variation != "never" or not held
        values = [*np.hstack([0, *held]).tolist(), *(argument.bounds if drawn else ())]
        values += [argument.modulus - 1] if argument.modulus else []
        if argument.is_float or min(values) < low or max(values) >= low + 2**field:
            fitting = f"[{low}, {low + 2**field - 1}]"
            raise ValueError(f"{has}, which its values do not fit: give it range = {fitting}")
    return Port(argument, streams, pin.size, field, packed)
