"""Defines and validates a manifest's `[[args]]` table: an argument's type, role and values."""

import math
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, PlainValidator, PrivateAttr, model_validator

from leakbench.tomlfile import BadKeyError, Name, Table

TypeName = Literal["u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64", "usize", "f32", "f64"]
Variation = Literal["never", "by-class", "always"]

DRAWN = "drawn"  # in `fixed_values`: the seeded draw
MAX_SPANS = 1024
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
    shares: Annotated[int, Field(ge=1, le=64)] = 1
    modulus: Annotated[int, Field(ge=2, le=2**63)] | None = None
    zero_masks: bool = False
    vary: Variation | None = None
    ctype: str | None = None
    secret_bytes: (
        Annotated[
            list[Span | str], BeforeValidator(_spans), Field(min_length=1, max_length=MAX_SPANS)
        ]
        | None
    ) = None

    _opaque: bool = PrivateAttr(False)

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
        """Return the number of elements in all shares together."""
        return (self.count or 1) * self.shares

    @property
    def size(self) -> int:
        """Return the size of all its elements in bytes, on a platform with 64-bit pointers."""
        return self.elements * dtype_of(self.type, 8).itemsize

    @property
    def bounds(self) -> tuple[int | float, int | float]:
        """Return the lowest and the highest value that may be drawn."""
        if self.range:
            return self.range[0], self.range[1]
        return (0, self.modulus - 1) if self.modulus else limits_of(self.type)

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
        starts_empty = data.get("role") == "public" and not data.keys() & {"fixed_values", "vary"}
        made = handler({"type": "u8", "count": 1} | ({"fixed": 0} if starts_empty else {}) | data)
        made._opaque = True
        return made

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if self.vary and self.role == "output":
            raise BadKeyError("vary", "an output starts as zeros: remove it, or change the role")
        if self.ctype and not re.fullmatch(
            r"((struct|union|enum|unsigned|long) )*[A-Za-z_]\w*", self.ctype, re.ASCII
        ):
            raise BadKeyError("ctype", f"{self.ctype!r} is no name of a type: give it with no `*`")
        if self.secret_bytes and (self.role != "secret" or self.shares > 1 or not self.count):
            raise BadKeyError("secret_bytes", "it applies to a secret buffer that is not shared")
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
        for key in ("modulus", "zero_masks"):
            if getattr(self, key) and self.shares == 1:
                raise BadKeyError(key, "it applies to a shared value: add shares = 2, or remove it")
        if self.modulus and self.modulus - 1 > limits_of(self.type)[1]:
            raise BadKeyError("modulus", f"its shares do not fit {self.type}: use a wider type")
        return self

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        self._check_numbers("range", self.range or [])
        low, high = self.bounds
        if low > high or (self.range and not math.isfinite(high - low)):
            raise BadKeyError("range", "write it as [lowest, highest], a finite distance apart")
        if low == high and self.role == "secret":
            raise BadKeyError("range", "a secret of one value cannot be tested: widen it")
        if self.fixed is not None and self.fixed_values:
            raise BadKeyError("fixed", "give `fixed` or `fixed_values`, not both")
        key = "fixed" if self.fixed_values is None else "fixed_values"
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
        return self

    @property
    def held_values(self) -> list[Held | str]:
        """Return the values that the manifest gives for the fixed class, which may be none."""
        return self.fixed_values or ([] if self.fixed is None else [self.fixed])

    def _check_numbers(self, key: str, numbers: list[int | float]) -> None:
        low, high = (1 - self.modulus, self.modulus - 1) if self.modulus else limits_of(self.type)
        owner = f"the modulus {self.modulus}" if self.modulus else self.type
        for number in numbers:
            if isinstance(number, float) and not self.is_float:
                raise BadKeyError(key, f"{number} does not fit {self.type}: give a whole number")
            if not low <= number <= high:
                raise BadKeyError(key, f"{number} does not fit {owner}: use {low} to {high}")
