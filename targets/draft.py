"""Drafts a manifest from a C prototype. Types come from the compiler, and roles are guessed."""

import io
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

from leakbench.errors import BuildError, InputError
from leakbench.targets.cache import stored
from leakbench.targets.elf.program import Program, attribute
from leakbench.targets.platforms.host import HOST
from leakbench.targets.sources import HARNESS_DIR, INCLUDE_DIR
from leakbench.targets.toolchain import harness
from leakbench.targets.toolchain.compilers import BUNDLED, find_compiler
from leakbench.targets.toolchain.objects import compile_source

_GUESSED_COUNT = 32
_LENGTH = re.compile(
    r"n|.*(len|length|size|count|bytes)|n_?(blocks|elems|words)|num_.*", re.IGNORECASE
)
_OUTPUT = re.compile(r"out(put)?|result|dst|dest|.*_out|out_.*", re.IGNORECASE)
_QUALIFIERS = re.compile(r"\b(const|volatile|static|_*restrict_*)\b")
_ENCODINGS = {4: "f", 5: "i", 6: "i"}  # DW_ATE_float, _signed, _signed_char; else unsigned


@dataclass(frozen=True)
class _Type:
    element: str | None  # the element type as a manifest names it; None for a struct
    ctype: str | None
    pointers: int
    const: bool


def _type_of(entry: Any) -> _Type | None:
    """Return a parameter's type or a function's result type; None if void or a function pointer."""
    pointers, const = 0, False
    names: list[str] = []
    while "DW_AT_type" in entry.attributes:
        entry = entry.get_DIE_from_attribute("DW_AT_type")
        tag, name = (
            entry.tag.removeprefix("DW_TAG_"),
            os.fsdecode(attribute(entry, "DW_AT_name")[0] or b""),
        )
        if tag == "pointer_type":
            pointers, names = pointers + 1, []
        const |= tag == "const_type" and pointers > 0
        names += [name] if tag == "typedef" else []
        if tag in ("structure_type", "union_type"):
            return _Type(
                None,
                [*names, f"{'union' if tag[0] == 'u' else 'struct'} {name}"][0],
                pointers,
                const,
            )
        if tag == "subroutine_type":
            return None
        if tag == "base_type":
            letter = _ENCODINGS.get(attribute(entry, "DW_AT_encoding")[0], "u")
            element = f"{letter}{8 * attribute(entry, 'DW_AT_byte_size')[0]}"
            return _Type("usize" if "size_t" in names else element, None, pointers, const)
    return _Type("u8", None, pointers, const) if pointers else None


class _Source:
    """Queries the bundled compiler about the declarations in one C file."""

    def __init__(self, path: Path, flags: list[str]) -> None:
        self._compiler, self._path = find_compiler(BUNDLED), path
        ours = [f"-I{INCLUDE_DIR}", f"-I{HARNESS_DIR / 'include'}"]
        self._flags = [*self._compiler.level_flags("O0"), *flags, *ours, "-include", str(path)]

    def compiled(self, text: str, what: str) -> Path:
        return compile_source(
            self._compiler, stored(text.encode(), ".c"), self._flags, Path.cwd(), what
        )

    def declaration(self, function: str) -> tuple[bool, list[str]]:
        """Return whether the function is static or renamed, and the text of each parameter."""
        probe = str(stored(function.encode(), ".c"))
        text = self._compiler.run(
            [*self._flags, "-E", "-P", probe], Path.cwd(), f"read {self._path.name}"
        ).decode(errors="replace")
        name = re.escape(text.split()[-1])
        # Match the name only after a type, so not in a call. Parameters may nest parentheses.
        found = re.finditer(
            rf"([\w*])\s*(?<!\w){name}\s*\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)\s*(?=[;{{_])",
            text,
        )
        heads = [
            (re.split(r"[;{}]", text[max(each.start() - 300, 0) : each.end(1)])[-1], each[2])
            for each in found
        ]
        heads = [
            (head, listed)
            for head, listed in heads
            if not re.search(r"\b(return|else|do)\b|=", head)
        ]
        if not heads:
            raise InputError(
                f"{self._path.name} neither defines nor declares a function {function}"
            )
        static = name != function or any(
            re.search(r"\b(static|inline)\b", head) for head, _ in heads
        )
        return static, max(
            (listed for _, listed in heads), key=lambda listed: (listed.count("["), len(listed))
        ).split(",")

    def prototype(self, function: str) -> Any:
        """Return the DWARF entry of the function's type."""
        made = self.compiled(f"__typeof__({function}) *lb_probe;\n", self._path.name)
        units = ELFFile(io.BytesIO(made.read_bytes())).get_dwarf_info().iter_CUs()
        entry = next(
            e
            for unit in units
            for e in unit.iter_DIEs()
            if attribute(e, "DW_AT_name")[0] == b"lb_probe"
        )
        while entry.tag != "DW_TAG_subroutine_type":
            entry = entry.get_DIE_from_attribute("DW_AT_type")
        return entry

    def count(self, text: str, name: str) -> int | None:
        """Return the length of an array parameter, declared directly or by a typedef, or None."""
        plain = _QUALIFIERS.sub("", text)
        bounds = re.findall(r"\[([^]]*)\]", plain)
        array = plain.rpartition(name)[0]
        is_array = f"!__builtin_types_compatible_p({array}, __typeof__(&**({array} *)0))"
        expression = (
            "*".join(f"({b})" for b in bounds)
            or f"{is_array} * sizeof({array}) / sizeof(**({array} *)0)"
        )
        try:
            (count,) = Program(self.compiled(harness.constants([expression]), "")).constants(
                harness.CONSTANTS
            )
        except BuildError:
            return None  # the length is not a constant
        return count or None


def _line(key: str, value: object, comment: str = "") -> str:
    return f"{key} = {json.dumps(value, ensure_ascii=False)}{f' # {comment}' if comment else ''}\n"


def _args_table(name: str, kind: _Type, count: int | None, role: str) -> str:
    text = f"\n[[args]]\n{_line('name', name)}{_line('role', role)}"
    if kind.ctype:
        text += _line("ctype", kind.ctype, "drawn at random: if it must be valid, add `prepare`")
        return text + (_line("count", count) if count else "")
    text += _line("type", kind.element)
    if kind.pointers:
        text += _line(
            "count", count or _GUESSED_COUNT, "" if count else "a guess: give the true number"
        )
        return text + (_line("inout", True) if role == "secret" and not kind.const else "")
    if role == "public":
        text += _line("fixed", _GUESSED_COUNT, "a guess, to go with the counts")
    return text


def _guess_role(name: str, kind: _Type) -> str:
    """Guess an argument's role. In doubt it is secret, which risks a false alarm but no miss."""
    if not kind.pointers:
        return "public" if kind.element == "usize" or _LENGTH.fullmatch(name) else "secret"
    return "output" if not kind.const and _OUTPUT.fullmatch(name) else "secret"


def draft_manifest(
    source: str | Path,
    function: str,
    include_dirs: Sequence[str | Path] = (),
    defines: Sequence[str] = (),
    directory: str | Path = ".",
) -> str:
    """Return the text of a manifest for `function`, with paths relative to `directory`."""
    path = Path(source).resolve()
    if not path.is_file() or path.suffix not in (".c", ".h"):
        raise InputError(f"{source} must exist, and be a .c or .h file")
    if not re.fullmatch(r"[A-Za-z_]\w*", function, re.ASCII):
        raise InputError(f"{function!r} is no C name: give the name alone")
    code = _Source(
        path,
        [
            *(f"-I{Path(d).resolve()}" for d in include_dirs),
            *(f"-D{d}" for d in defines),
            *HOST.flags(find_compiler(BUNDLED), False),
        ],
    )
    try:
        static, texts = code.declaration(function)
        prototype = code.prototype(function)
    except BuildError as error:
        raise InputError(
            f"{error}\nIf it needs headers or macros, give them with -I and -D."
        ) from None
    kinds = [
        _type_of(child)
        for child in prototype.iter_children()
        if child.tag == "DW_TAG_formal_parameter"
    ]
    if not kinds:
        raise InputError(
            f"{function} takes no argument, so nothing can be secret: test a wrapper that takes one"
        )
    arguments = []
    for i, (kind, text) in enumerate(zip(kinds, texts + [""] * len(kinds), strict=False)):
        if (
            not kind
            or kind.pointers > 1
            or (kind.ctype and not kind.pointers)
            or kind.element in ("i128", "u128", "f128")
        ):
            raise InputError(
                f"argument {i + 1} of {function} is neither a number nor a pointer to data: "
                "test a wrapper"
            )
        words = re.findall(r"[A-Za-z_]\w*", _QUALIFIERS.sub("", text.partition("[")[0]))
        name = (
            words[-1]
            if words[1:]
            and words[-1] not in ("int", "char", "long", "short")
            and words[-2] != "struct"
            else f"arg{i + 1}"
        )
        arguments.append((name, kind, code.count(text, name) if kind.pointers else None))
    roles = [_guess_role(name, kind) for name, kind, _ in arguments]
    if "secret" not in roles:  # assume that the function works in place
        roles[roles.index("output") if "output" in roles else 0] = "secret"

    def relative(place: str | Path) -> str:
        return os.path.relpath(Path(place).resolve(), Path(directory).resolve())

    text = "# A draft. The roles are guesses, and an argument may need a `range`: check each one.\n"
    text += "# Then run `leakbench check --sweep` on it: a leak may be in one build alone.\n"
    text += _line("name", function.replace("_", "-").strip("-") or function) + _line(
        "function", function
    )
    if path.suffix == ".h":
        text += _line("sources", [], "" if static else "add the files that define it")
    else:
        text += _line("sources", [relative(path)], "and any that it calls into")
    if static or path.suffix == ".h" or any(kind.ctype for _, kind, _ in arguments):
        text += _line("header", relative(path))
    if include_dirs:
        text += _line("include_dirs", [*map(relative, include_dirs)])
    if defines:
        text += _line("defines", [*defines])
    returned = _type_of(prototype)
    if returned and returned.element and not returned.pointers:
        text += _line(
            "returns", returned.element, "add `expect_return` if another value means failure"
        )
    return text + "".join(
        _args_table(*each, role) for each, role in zip(arguments, roles, strict=True)
    )
