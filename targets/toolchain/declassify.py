"""Finds in a linked program the functions that a manifest's `[[declassify]]` tables name.

An entry that cannot be applied exactly is not applied at all, since making the wrong bytes public
would hide a leak.
"""

from dataclasses import dataclass, field
from typing import Any

from leakbench.errors import BuildError
from leakbench.targets.elf.dwarf import attribute, name_of
from leakbench.targets.elf.names import is_clone, is_named, readable
from leakbench.targets.elf.program import Program
from leakbench.targets.manifests.declassify import Declassify
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.toolchain.prototype import CType, parameters_of, type_of
from leakbench.tomlfile import BadKeyError, suggest

_NO_CALL = 3  # DW_CC_nocall, with which clang marks a function whose parameters it has changed
_LARGEST_IN_REGISTERS = 32  # bytes of a struct that some convention returns in registers
_MOST_PADDING = 64  # bytes that a scalar, or the alignment of a struct, takes on the stack
_ARGUMENT_REGISTERS = {"EM_ARM": 4, "EM_X86_64": 6}  # the other machines have 8


@dataclass(frozen=True)
class Hook:
    """Says what becomes public when the function at `address` is called or returns.

    The pointer to the `ranges` of bytes is in an argument `register`, counted from 0, or else in
    the word `stack_word` of the arguments on the stack.
    """

    entry: int  # the index of its [[declassify]] table
    symbol: str
    address: int
    at_call: bool
    result_words: int  # the registers of the result that become public
    returns_word: bool  # whether the function may leave a result in its first integer register
    ranges: list[tuple[int, int]]
    register: int | None
    stack_word: int
    argument_bytes: int  # an upper bound on those that lie on the stack, or 0 if it is not known


@dataclass
class Hooks:
    """Holds the hooks of one build, and for each entry that has none, the reason."""

    applied: list[Hook] = field(default_factory=list)
    unapplied: dict[int, str] = field(default_factory=dict)
    out_of_line: list[str] = field(default_factory=list)  # the functions that were not let inline


class _UnappliedError(Exception):
    """Says why an entry cannot be applied to this build, though it may be to another."""


def find_hooks(manifest: Manifest, program: Program) -> Hooks:
    """Return the hooks of a program, or raise BuildError for an entry that fits no build."""
    hooks = Hooks()
    for i, entry in enumerate(manifest.declassify):
        name = entry.function
        found = [each for each in program.functions_named(name) if not is_clone(each[0])]
        try:
            if not found:
                raise _UnappliedError(
                    "the compiler has inlined or copied that function, so name one that it calls "
                    "or is called by"
                    if program.inlined(name) or program.cloned(name)
                    else "this build has no function of that name"
                )
            for other in (symbol for _, at in found for symbol in program.symbols_at(at)):
                if not is_named(other.partition(".localalias")[0], name):
                    raise _UnappliedError(
                        f"its code is also that of {readable(other)}, which would become public too"
                    )
            own = [_hook(i, entry, *each, program) for each in found]
            # Valgrind knows a function by its symbol alone.
            shapes = {(h.symbol, h.register, h.stack_word, h.result_words) for h in own}
            if len(shapes) > len({hook.symbol for hook in own}):
                raise _UnappliedError("several static functions have that name, and they differ")
            hooks.applied += own
        except _UnappliedError as why:
            hooks.unapplied[i] = str(why)
        except BadKeyError as error:
            raise BuildError(
                f"{manifest.path.name}: `declassify[{i}].{error.key}`: {error}"
            ) from None
    return hooks


def _hook(index: int, entry: Declassify, symbol: str, address: int, program: Program) -> Hook:
    function, name = program.function_at(address), readable(symbol)
    result = type_of(function) if function else CType("integer", program.word)
    if entry.returns and (result.kind != "integer" or result.size > 2 * program.word):
        raise BadKeyError("returns", f"{name} returns {result}, and only an integer can be public")
    position = 0
    if entry.arg is not None:
        position = _position(entry.arg, function, name, program.word)
        if function and program.is_static(symbol) and _may_be_altered(function, position):
            raise _UnappliedError("the compiler has changed the parameters of that static function")
        # A large struct is returned through a pointer, which but on AArch64 is the first argument.
        position += result.kind == "struct" and program.header["e_machine"] != "EM_AARCH64"
    registers = _ARGUMENT_REGISTERS.get(program.header["e_machine"], 8)
    return Hook(
        entry=index,
        symbol=symbol,
        address=address,
        at_call=entry.at == "call",
        result_words=-(-result.size // program.word) if entry.returns else 0,
        returns_word=result.kind not in ("void", "float"),
        ranges=[(start, end) for start, end in entry.bytes or ()],
        register=position if position < registers else None,
        stack_word=max(position - registers, 0),
        argument_bytes=sum(
            type_of(each).struct_size + _MOST_PADDING
            for each in (parameters_of(function) if function else ())
        ),
    )


def _position(arg: int | str, function: Any | None, name: str, word: int) -> int:
    """Return the position of a pointer among a function's parameters, each of which is a word."""
    if function is None:
        if isinstance(arg, str):
            raise BadKeyError("arg", f"{name} has no debugging information: give a position from 0")
        return arg
    parameters = parameters_of(function)
    names = [name_of(parameter) or "" for parameter in parameters]
    if arg not in (*names, *range(len(names))):
        raise BadKeyError("arg", f"{name} has no parameter {arg}: {suggest(str(arg), names)}")
    position = names.index(arg) if isinstance(arg, str) else arg
    *before, own = map(type_of, parameters[: position + 1])
    if own.kind != "pointer":
        raise BadKeyError(
            "arg", f"`{names[position]}` of {name} is no pointer; positions count from 0"
        )
    unusual = (each.kind not in ("integer", "pointer") or each.size > word for each in before)
    result = type_of(function)
    if any(unusual) or (result.kind == "struct" and result.struct_size <= _LARGEST_IN_REGISTERS):
        raise BadKeyError(
            "arg",
            f"{name} must return no small struct, and take only pointers and integers of at most "
            f"{8 * word} bits before `{names[position]}`",
        )
    return position


def _may_be_altered(function: Any, position: int) -> bool:
    """Return whether the optimiser may have dropped or replaced a parameter up to this position."""
    own = [child for child in function.iter_children() if child.tag == "DW_TAG_formal_parameter"]
    placed = {name_of(each) for each in own if "DW_AT_location" in each.attributes}
    needed = map(name_of, parameters_of(function)[: position + 1])
    changed = attribute(function, "DW_AT_calling_convention")[0] == _NO_CALL
    return changed or not placed.issuperset(needed)
