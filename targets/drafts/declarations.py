"""Asks the bundled compiler about the declarations in a C file."""

import io
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

from leakbench.errors import BuildError, InputError
from leakbench.targets.cache import stored
from leakbench.targets.elf.dwarf import attribute
from leakbench.targets.elf.program import Program
from leakbench.targets.platforms.host import HOST
from leakbench.targets.sources import HARNESS_DIR, INCLUDE_DIR
from leakbench.targets.toolchain import harness
from leakbench.targets.toolchain.compilers import BUNDLED, find_compiler
from leakbench.targets.toolchain.objects import compile_source
from leakbench.targets.toolchain.prototype import parameters_of

QUALIFIERS = re.compile(r"\b(const|volatile|static|_*restrict_*)\b")


_ENCODINGS = {4: "f", 5: "i", 6: "i"}  # DW_ATE_float, _signed, _signed_char; else unsigned


@dataclass(frozen=True)
class DeclaredType:
    """Holds a parameter's or a result's type, in the terms of a manifest."""

    element: str | None  # the element type as a manifest names it; None for a struct
    ctype: str | None
    pointers: int
    const: bool


def declared_type(entry: Any) -> DeclaredType | None:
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
            return DeclaredType(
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
            return DeclaredType("usize" if "size_t" in names else element, None, pointers, const)
    return DeclaredType("u8", None, pointers, const) if pointers else None


class Declarations:
    """Queries the bundled compiler about the declarations in one C file."""

    def __init__(self, path: Path, flags: list[str]) -> None:
        self._compiler, self._path = find_compiler(BUNDLED), path
        ours = [f"-I{INCLUDE_DIR}", f"-I{HARNESS_DIR / 'include'}"]
        self._flags = [
            *self._compiler.level_flags("O0"),
            *flags,
            *HOST.flags(self._compiler, False),
            *ours,
            "-include",
            str(path),
        ]

    def compiled(self, text: str, what: str) -> Path:
        return compile_source(
            self._compiler, stored(text.encode(), ".c"), self._flags, Path.cwd(), what
        )

    def macros(self) -> dict[str, str]:
        """Return the text of each macro without parameters that is defined after the file."""
        arguments = [*self._flags, "-E", "-dM", str(stored(b"", ".c"))]
        text = self._compiler.run(arguments, Path.cwd(), f"read {self._path.name}")
        return dict(re.findall(r"(?m)^#define (\w+) (.*)", text.decode(errors="replace")))

    def constants(self, expressions: list[str]) -> list[int]:
        """Return the values of constant expressions, or raise BuildError if one is none."""
        made = self.compiled(harness.constants(expressions), f"the sizes in {self._path.name}")
        return Program(made).constants(harness.CONSTANTS)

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
        plain = QUALIFIERS.sub("", text)
        bounds = re.findall(r"\[([^]]*)\]", plain)
        array = plain.rpartition(name)[0]
        is_array = f"!__builtin_types_compatible_p({array}, __typeof__(&**({array} *)0))"
        expression = (
            "*".join(f"({b})" for b in bounds)
            or f"{is_array} * sizeof({array}) / sizeof(**({array} *)0)"
        )
        try:
            (count,) = self.constants([expression])
        except BuildError:
            return None  # the length is not a constant
        return count or None


def parameter_types(prototype: Any) -> list[DeclaredType | None]:
    """Return the type of each parameter of what `Declarations.prototype` gives."""
    return [*map(declared_type, parameters_of(prototype))]
