"""Defines and validates a manifest's `[[args]]` table: an argument's type, role and values."""

import math
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, PlainValidator, PrivateAttr, model_validator

from leakbench.tomlfile import BadKeyError, Choices, Name, Table

TypeName = Literal["u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64", "usize", "f32", "f64"]
Variation = Literal["never", "by-class", "always"]

DRAWN = "drawn"  # in `fixed_values`: the seeded draw
MAX_SPANS = 1024
MAX_ARGUMENT_BYTES = 16 << 20
MAX_CASES = 64
_VARIATIONS: dict[str, Variation] = {
    "secret": "by-class",
    "public": "never",
    "random": "always",
    "output": "never",
}


def _number(value: Any) -> int | float:
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return value
    raise ValueError("give a number, without quotes")


def _fixed_value(value: Any) -> int | float | list[int | float]:
    return [_number(item) for item in value] if isinstance(value, list) else _number(value)


def _fixed_value_or_drawn(value: Any) -> int | float | list[int | float] | str:
    return DRAWN if value == DRAWN else _fixed_value(value)


def _spans(value: Any) -> Any:
    """Validate `secret_bytes` as a list of byte ranges or members. One may stand for the list."""
    bare = isinstance(value, str) or (isinstance(value, list) and value and type(value[0]) is int)
    spans = [value] if bare else value
    if not isinstance(spans, list) or not all(
        isinstance(span, str) or (isinstance(span, list) and [*map(type, span)] == [int, int])
        for span in spans
    ):
        raise ValueError("give pairs of bytes, such as [[0, 32], [64, 96]], or names of members")
    return spans


def _modulus(value: Any) -> Any:
    """Turn "2^k" into its value, since TOML has no integer for 2^63 or more."""
    power = re.fullmatch(r"2\s*(?:\^|\*\*)\s*(\d\d?)", value) if isinstance(value, str) else None
    number = 2 ** int(power[1]) if power else value
    if type(number) is not int or not (2 <= number <= 2**63 or number == 2**64):
        raise ValueError('give a number from 2 to 2^63, or a power of two up to "2^64"')
    return number


Span = list[int]
Number = Annotated[int | float, PlainValidator(_number)]
# One number for all elements, or a list of them.
Held = Annotated[int | float | list[int | float], PlainValidator(_fixed_value)]


def dtype_of(name: TypeName, pointer_size: int) -> np.dtype[Any]:
    """Return the little-endian NumPy type of a manifest's type. `pointer_size` is in bytes."""
    size = pointer_size if name == "usize" else int(name[1:]) // 8
    return np.dtype(f"<{name[0]}{size}")


def limits_of(name: TypeName) -> tuple[int | float, int | float]:
    """Return a type's range. That of usize is 32 bits, so all platforms get the same inputs."""
    dtype = dtype_of(name, 4)
    if dtype.kind == "f":
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    return np.iinfo(dtype).min, np.iinfo(dtype).max


class Argument(Table):
    """Describes one argument of the function under test. docs/manifest.md explains the keys."""

    name: Name = Field(description='a name, such as name = "key"')
    role: Literal["secret", "public", "random", "output"] = Field(
        description='role = "secret", "public", "random" or "output"'
    )
    type: TypeName = Field(description='the type of an element, such as type = "u8"')
    count: Annotated[int, Field(ge=1)] | None = None
    range: Annotated[list[Number], Field(min_length=2, max_length=2)] | None = None
    inout: bool = False
    fixed: Held | None = None
    fixed_values: (
        Annotated[
            list[Annotated[Held | str, PlainValidator(_fixed_value_or_drawn)]], Field(min_length=1)
        ]
        | None
    ) = None
    file: Annotated[Choices[str], Field(max_length=MAX_CASES)] | None = None
    shares: Annotated[int, Field(ge=1, le=64)] = 1
    modulus: Annotated[int, PlainValidator(_modulus)] | None = None
    bits: Annotated[int, Field(ge=1, le=64)] | None = None
    interleave: Annotated[int, Field(ge=1)] | None = None
    zero_masks: bool = False
    randomness: bool = False
    vary: Variation | None = None
    ctype: str | None = None
    secret_bytes: (
        Annotated[
            list[Span | str], BeforeValidator(_spans), Field(min_length=1, max_length=MAX_SPANS)
        ]
        | None
    ) = None

    _opaque: bool = PrivateAttr(False)
    _struct_elements: int = PrivateAttr(0)  # in the structs that hold its shares, once measured

    @property
    def is_opaque(self) -> bool:
        """Return whether it has a `ctype` and no `type`, so that each build must find its size."""
        return self._opaque

    @property
    def variation(self) -> Variation:
        """Return when its value is drawn anew: never, in the random class only, or always."""
        return self.vary or _VARIATIONS[self.role]

    @property
    def spans(self) -> list[tuple[int, int]]:
        """Return the numeric ranges of `secret_bytes`, sorted and merged.

        Struct members that it names are left out. The list is empty if all bytes are secret.
        """
        merged: list[tuple[int, int]] = []
        for start, end in sorted(
            span for span in self.secret_bytes or () if isinstance(span, list)
        ):
            if merged and start <= merged[-1][1]:
                start, end = merged[-1][0], max(end, merged.pop()[1])
            merged.append((start, end))
        return merged

    @property
    def is_float(self) -> bool:
        return self.type[0] == "f"

    @property
    def elements(self) -> int:
        """Return the number of elements in all shares, or in the structs that hold them."""
        return self._struct_elements or (self.count or 1) * self.shares

    @property
    def has_plain_shares(self) -> bool:
        """Return whether any shares are whole arrays in a row, which a board can draw."""
        unusual = self.interleave or self.bits or self.secret_bytes or self.modulus == 2**64
        return self.shares == 1 or not unusual

    def share_positions(self) -> NDArray[np.intp]:
        """Return the index in the buffer of each element, with a row for each share."""
        count = self.count or 1
        positions = np.arange(self.shares * count)
        if self._struct_elements:
            each = dtype_of(self.type, 8).itemsize
            spans = (span for span in self.secret_bytes or () if isinstance(span, list))
            positions = np.concatenate([np.arange(a // each, b // each) for a, b in spans])
        blocks = positions.reshape(-1, self.shares, self.interleave or count)
        return blocks.swapaxes(0, 1).reshape(self.shares, count)

    def in_structs(self, size: int, spans: list[Span]) -> Self:
        """Return a copy whose shares fill these spans of `size` bytes of structs, in order."""
        placed = self.model_copy(update={"secret_bytes": spans})
        placed._struct_elements = size // dtype_of(self.type, 8).itemsize
        return placed

    @property
    def size(self) -> int:
        """Return the size of all its elements in bytes, on a platform with 64-bit pointers."""
        return self.elements * dtype_of(self.type, 8).itemsize

    @property
    def bounds(self) -> tuple[int | float, int | float]:
        """Return the lowest and the highest value that may be drawn."""
        if self.range:
            return self.range[0], self.range[1]
        most = self._largest_share
        return limits_of(self.type) if most is None else (0, most)

    @property
    def _largest_share(self) -> int | None:
        """Return the largest value of a share, if `modulus` or `bits` limits it."""
        return self.modulus - 1 if self.modulus else self.bits and (1 << self.bits) - 1

    @property
    def is_fresh(self) -> bool:
        """Return whether its bytes change from call to call even in the fixed class."""
        masked = self.shares > 1 and not self.zero_masks and self.role != "output"
        return masked or self.variation == "always"

    @model_validator(mode="wrap")
    @classmethod
    def _from_ctype(cls, data: Any, handler: Callable[[Any], Self]) -> Self:
        """Treat an argument that has a `ctype` and no `type` as bytes, of a size not yet known."""
        if not (isinstance(data, dict) and "ctype" in data and "type" not in data):
            return handler(data)
        if clash := data.keys() & {"range", "shares"}:
            raise BadKeyError(min(clash), "it needs the `type` of an element beside the `ctype`")
        starts_empty = data.get("role") == "public" and not data.keys() & {
            "fixed_values",
            "file",
            "vary",
        }
        made = handler({"type": "u8", "count": 1} | ({"fixed": 0} if starts_empty else {}) | data)
        made._opaque = True
        return made

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if self.vary and self.role == "output":
            raise BadKeyError("vary", "an output starts as zeros: remove it, or change the role")
        if self.randomness and self.role not in ("secret", "output"):
            raise BadKeyError("randomness", "it marks a secret or an output: remove it")
        if self.ctype and not re.fullmatch(
            r"((struct|union|enum|unsigned|long) )*[A-Za-z_]\w*(::\w+|<[\w:<>, ]+>)*",
            self.ctype,
            re.ASCII,
        ):
            raise BadKeyError("ctype", f"{self.ctype!r} is no name of a type: give it with no `*`")
        if self.secret_bytes and (self.role != "secret" or not self.count):
            raise BadKeyError("secret_bytes", "it applies to a secret buffer")
        if self.secret_bytes and self.shares > 1 and not self.ctype:
            raise BadKeyError("secret_bytes", "with `shares`, it names members: add their `ctype`")
        for member in (span for span in self.secret_bytes or () if isinstance(span, str)):
            if not (
                self.ctype
                and re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*|\[\d+\])*", member, re.ASCII)
            ):
                raise BadKeyError("secret_bytes", f"{member!r} must name a member of the `ctype`")
        if not self.ctype:
            self.check_spans()
        return self

    def check_spans(self) -> None:
        """Raise an error unless each range of `secret_bytes` covers whole elements."""
        each = dtype_of(self.type, 8).itemsize
        size = self.size
        for start, end in (span for span in self.secret_bytes or () if isinstance(span, list)):
            if not 0 <= start < end <= size or start % each or end % each or self.type == "usize":
                raise BadKeyError(
                    "secret_bytes",
                    f"[{start}, {end}] is no run of whole elements in {size:,} bytes: "
                    "give its first "
                    "byte, and the one after its last",
                )

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if self.count is None and (self.role == "output" or self.inout or self.shares > 1):
            raise BadKeyError("count", "an output or a shared value is a buffer: add count = 1")
        if self.shares > 1 and self.is_float:
            raise BadKeyError("shares", "only integers can be shared: use an integer type")
        for key in ("modulus", "zero_masks", "bits", "interleave"):
            if getattr(self, key) and self.shares == 1:
                raise BadKeyError(key, "it applies to a shared value: add shares = 2, or remove it")
        if self.modulus and self.bits:
            raise BadKeyError("bits", "it is for XOR shares, and `modulus` for sums: remove one")
        low, high = limits_of(self.type)
        # Shares of a signed type may use all of its bits.
        if (most := self._largest_share) and most > high and most != high - low:
            key = "modulus" if self.modulus else "bits"
            raise BadKeyError(key, f"its shares do not fit {self.type}: use a wider type")
        if self.interleave and (self.count or 1) % self.interleave:
            raise BadKeyError("interleave", f"it must divide the `count` of {self.count}")
        return self

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        self._check_numbers("range", self.range or [])
        low, high = self.bounds
        too_wide = not math.isfinite(high - low) if self.is_float else high - low >= 2**64
        if low > high or (self.range and too_wide):
            raise BadKeyError("range", "write it as [lowest, highest], a finite distance apart")
        if low == high and self.role == "secret":
            raise BadKeyError("range", "a secret of one value cannot be tested: widen it")
        if self.fixed is not None and self.fixed_values:
            raise BadKeyError("fixed", "give `fixed` or `fixed_values`, not both")
        if self.file and self.held_values:
            raise BadKeyError("file", "give `file`, `fixed` or `fixed_values`, and not two of them")
        self.check_held("fixed" if self.fixed_values is None else "fixed_values")
        return self

    def check_held(self, key: str) -> None:
        """Raise an error that names `key` unless each of the `held_values` fits the argument."""
        for value in self.held_values:
            if self.role == "output" or self.variation == "always":
                kind = "fresh" if self.vary else self.role
                raise BadKeyError(key, f'a {kind} argument is not held: use role = "public"')
            if isinstance(value, str):
                continue
            if isinstance(value, list) and len(value) != (self.count or 1):
                raise BadKeyError(
                    key, f"it has {len(value)} elements: give {self.count or 1}, or one for all"
                )
            self._check_numbers(key, value if isinstance(value, list) else [value])

    @property
    def held_values(self) -> list[Held | str]:
        """Return the values that the manifest gives for the fixed class, which may be none."""
        return self.fixed_values or ([] if self.fixed is None else [self.fixed])

    def _check_numbers(self, key: str, numbers: list[int | float]) -> None:
        low, high = (1 - self.modulus, self.modulus - 1) if self.modulus else limits_of(self.type)
        owner = f"the modulus {self.modulus}" if self.modulus else self.type
        if self.bits:
            low, high, owner = 0, (1 << self.bits) - 1, f"{self.bits} bits"
        for number in numbers:
            if isinstance(number, float) and not self.is_float:
                raise BadKeyError(key, f"{number} does not fit {self.type}: give a whole number")
            if not low <= number <= high:
                raise BadKeyError(key, f"{number} does not fit {owner}: use {low} to {high}")
