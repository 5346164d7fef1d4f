"""Compares a manifest's arguments with the prototype that the compiler recorded in DWARF.

The linker checks no prototype, and a call with the wrong one would be tested on garbage.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

from leakbench.errors import BuildError
from leakbench.targets.elf.dwarf import attribute
from leakbench.targets.manifests.arguments import Argument, TypeName, dtype_of
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.toolchain.harness import prepare_signature

_TRANSPARENT = {
    f"DW_TAG_{tag}" for tag in ("typedef", "const_type", "volatile_type", "restrict_type")
}
_POINTERS = {f"DW_TAG_{tag}_type" for tag in ("pointer", "reference", "rvalue_reference")}
_FLOAT_ENCODING = 4


@dataclass(frozen=True)
class CType:
    """Holds what decides how a value is passed: its kind, its size and what it points to."""

    kind: Literal["void", "integer", "float", "pointer", "struct"]
    size: int = 0
    target: "CType | None" = None
    struct_size: int = 0

    def __str__(self) -> str:
        return f"{8 * self.size}-bit {self.kind}" if self.size else self.kind


def _size_of(aggregate: Any) -> int:
    """Return the bytes of a struct or an array, or 0 if they are not known."""
    size: int | None = attribute(aggregate, "DW_AT_byte_size")[0]
    if size or aggregate.tag != "DW_TAG_array_type":
        return size or 0
    counts = [attribute(each, "DW_AT_count")[0] for each in aggregate.iter_children()]
    element = type_of(aggregate, follow=False)
    known = all(isinstance(count, int) for count in counts)
    return math.prod(counts) * (element.size or element.struct_size) if known else 0


def type_of(entry: Any, follow: bool = True) -> CType:
    """Return the type of a parameter, or that which a function returns."""
    while True:
        value, owner = attribute(entry, "DW_AT_type")
        if value is None:
            return CType("void")
        entry = owner.get_DIE_from_attribute("DW_AT_type")
        if entry.tag not in _TRANSPARENT:
            break
    if entry.tag in _POINTERS:
        return CType("pointer", target=type_of(entry, follow=False) if follow else None)
    if entry.tag not in ("DW_TAG_base_type", "DW_TAG_enumeration_type"):
        return CType("struct", struct_size=_size_of(entry))
    is_float = attribute(entry, "DW_AT_encoding")[0] == _FLOAT_ENCODING
    return CType("float" if is_float else "integer", attribute(entry, "DW_AT_byte_size")[0])


def parameters_of(function: Any) -> list[Any]:
    """Return the DWARF entries of a function's parameters, as its source declares them."""
    if "DW_AT_abstract_origin" in function.attributes:
        return parameters_of(function.get_DIE_from_attribute("DW_AT_abstract_origin"))
    return [child for child in function.iter_children() if child.tag == "DW_TAG_formal_parameter"]


def _declared(name: TypeName, pointer_size: int) -> CType:
    return CType("float" if name[0] == "f" else "integer", dtype_of(name, pointer_size).itemsize)


def _passed_alike(ours: CType, theirs: CType) -> bool:
    """Return whether two types are passed the same way, as all integers of up to 32 bits are."""
    return ours.kind == theirs.kind and max(ours.size, 4) == max(theirs.size, 4)


def _mismatch(argument: Argument, actual: CType, strict: bool, pointer_size: int) -> str | None:
    """Return the argument's wrong key and its fix, or None if it fits the parameter `actual`.

    `strict` says that the call is compiled with a header, which converts the values.
    """
    ours = _declared(argument.type, pointer_size)
    if actual.kind == "struct":
        return "type`: the function takes a struct by value: add its `ctype`, or test a wrapper"
    if actual.target is None:
        if argument.count:
            return f"count`: the function takes a {actual} by value: remove `count`"
        if strict or _passed_alike(ours, actual):
            return None
        return f"type`: the function takes a {actual}: use that type, or usize for a size_t"
    if not argument.count:
        return "count`: the function takes a pointer: add `count`, the number of elements"
    as_bytes = not strict and 1 in (ours.size, actual.target.size)
    if actual.target.size and actual.target != ours and not as_bytes:
        return f"type`: the function takes a pointer to {actual.target}s: use that type"
    return None


def check_prototype(manifest: Manifest, function: Any | None, pointer_size: int) -> None:
    """Raise an error if `function`, a DWARF entry, cannot be called as the manifest says."""

    def refuse(problem: str) -> NoReturn:
        raise BuildError(f"{manifest.path.name}: `{problem}")

    if function is None:
        return
    strict = manifest.header is not None
    parameters = [*map(type_of, parameters_of(function))]
    if len(parameters) != len(manifest.args):
        children = function.iter_children()
        if strict or any(child.tag == "DW_TAG_unspecified_parameters" for child in children):
            return  # variadic, or behind a macro whose call the compiler has accepted
        refuse(
            f"args`: {manifest.function} takes {len(parameters)} and the manifest lists "
            f"{len(manifest.args)}: give one [[args]] table for each, in order"
        )
    for i, (argument, actual) in enumerate(zip(manifest.args, parameters, strict=True)):
        if not argument.ctype and (problem := _mismatch(argument, actual, strict, pointer_size)):
            refuse(f"args[{i}].{problem}")
    returned = type_of(function)
    if returned.kind == "struct" and not strict:
        refuse("function`: it returns a struct by value: name its `header`, or test a wrapper")
    declared = manifest.returns and _declared(manifest.returns, pointer_size)
    # The bits above a narrow result are garbage.
    if (
        declared
        and not strict
        and (not _passed_alike(declared, returned) or declared.size > returned.size)
    ):
        refuse(f"returns`: the function returns {returned}: use that type, or remove the key")


def check_prepare(manifest: Manifest, function: Any | None, pointer_size: int) -> None:
    """Raise an error if `function`, a DWARF entry, cannot be called as the manifest's `prepare`.

    `prepare` takes the class, a seed and any masks before the arguments.
    """
    if function is None:
        return
    parameters = [*map(type_of, parameters_of(function))]
    given = [
        CType("integer", 4),
        CType("integer", 8),
        *([CType("pointer")] if manifest.prepare_masks else []),
        *(CType("pointer") if a.count else _declared(a.type, pointer_size) for a in manifest.args),
    ]
    if len(parameters) != len(given) or not all(map(_passed_alike, given, parameters)):
        masks = "a pointer to the `prepare_masks` and " if manifest.prepare_masks else ""
        raise BuildError(
            f"{manifest.path.name}: `prepare`: {manifest.prepare} must take an int for the class "
            f"and a uint64_t for the seed, then {masks}the arguments of {manifest.function}, each "
            f"value as its `type`: {prepare_signature(manifest, manifest.prepare)}"
        )
