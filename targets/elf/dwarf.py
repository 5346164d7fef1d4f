"""Reads the lines, functions and inlined calls of one compilation unit from its DWARF."""

import bisect
import os
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from leakbench.targets.elf.names import readable

# The endings of compilation units' names. GCC calls a link-time optimised unit "<artificial>".
_C_AND_ASSEMBLY, _CXX = (".c", ".S", ".s", "<artificial>"), (".cpp", ".cc", ".cxx")
_RUST = 0x1C  # DW_LANG_Rust
# The entries in which a function may be defined. Rust puts every function inside a namespace.
_CONTAINERS = {
    f"DW_TAG_{tag}"
    for tag in ("namespace", "structure_type", "class_type", "union_type", "enumeration_type")
}
_SCOPES = ("DW_TAG_subprogram", "DW_TAG_inlined_subroutine", "DW_TAG_lexical_block")


def attribute(entry: Any, name: str) -> tuple[Any, Any]:
    """Return a DWARF attribute's value, or None, and the entry that has it.

    If `entry` lacks the attribute, its abstract origin or its specification is searched.
    """
    while name not in entry.attributes:
        links = [
            a for a in ("DW_AT_abstract_origin", "DW_AT_specification") if a in entry.attributes
        ]
        if not links:
            return None, entry
        entry = entry.get_DIE_from_attribute(links[0])
    return entry.attributes[name].value, entry


def name_of(entry: Any) -> str | None:
    name = attribute(entry, "DW_AT_name")[0]
    return os.fsdecode(name) if name else None


def symbol_of(function: Any) -> str | None:
    """Return the symbol that a function has, or would have if it were not inlined."""
    mangled = attribute(function, "DW_AT_linkage_name")[0]
    return os.fsdecode(mangled) if mangled and mangled[:2] in (b"_Z", b"_R") else name_of(function)


def function_name(function: Any) -> str | None:
    """Return a function's name, which in C++ and Rust is qualified."""
    symbol = symbol_of(function)
    return symbol and readable(symbol)


class Unit:
    """Reads one compilation unit's line table and functions."""

    def __init__(self, dwarf: Any, unit: Any, resolve: Callable[[Path], Path]) -> None:
        self._dwarf, self.top, self._resolve = dwarf, unit.get_top_DIE(), resolve

    @cached_property
    def _lines(self) -> Any:
        return self._dwarf.line_program_for_CU(self.top.cu)

    @property
    def name(self) -> str:
        return name_of(self.top) or ""

    @property
    def is_worth_reading(self) -> bool:
        """Return whether it has lines, and is not of the run-time library of zig, C++ or Rust.

        Those units are large, and of no use to a user.
        """
        if "DW_AT_stmt_list" not in self.top.attributes:
            return False
        if attribute(self.top, "DW_AT_language")[0] == _RUST:
            home = attribute(self.top, "DW_AT_comp_dir")[0] or b""
            return not home.startswith((b"/rustc/", b"/rust/"))
        is_cxx = self.name.endswith(_CXX) and "/lib/lib" not in self.name.partition("ziglang")[2]
        return is_cxx or self.name.endswith(_C_AND_ASSEMBLY)

    def is_from(self, folder: str) -> bool:
        return self.name.startswith(folder)

    def ranges(self, entry: Any) -> list[range]:
        values = {name: found.value for name, found in entry.attributes.items()}
        if "DW_AT_high_pc" in values:
            low, high = values["DW_AT_low_pc"], values["DW_AT_high_pc"]
            absolute = entry.attributes["DW_AT_high_pc"].form == "DW_FORM_addr"
            return [range(low & ~1 if absolute else low, high if absolute else low + high)]
        if "DW_AT_ranges" not in values:
            return []
        base = attribute(self.top, "DW_AT_low_pc")[0] or 0
        found = []
        for item in self._dwarf.range_lists().get_range_list_at_offset(
            values["DW_AT_ranges"], entry.cu
        ):
            if hasattr(item, "base_address"):
                base = item.base_address
            else:
                offset = 0 if item.is_absolute else base
                found.append(range(offset + item.begin_offset, offset + item.end_offset))
        return found

    @cached_property
    def spans(self) -> list[range]:
        """Return the addresses of its code, if it says what they are."""
        return self.ranges(self.top)

    @cached_property
    def files(self) -> dict[int, Path]:
        first = 0 if self._lines["version"] >= 5 else 1
        home = attribute(self.top, "DW_AT_comp_dir")[0] or b""
        folders = [home] * first + list(self._lines["include_directory"])
        return {
            number: self._resolve(
                Path(*map(os.fsdecode, (home, folders[file.dir_index], file.name)))
            )
            for number, file in enumerate(self._lines["file_entry"], start=first)
        }

    @cached_property
    def _rows(self) -> list[tuple[int, int, int, int]]:
        """Return the line table as sorted (start, end, file, line).

        Code that the compiler has merged from several lines has line 0.
        """
        rows = []
        start, file, line = None, 0, 0
        for entry in self._lines.get_entries():
            if state := entry.state:
                if start is not None and state.address > start:
                    rows.append((start, state.address, file, line))
                start = None if state.end_sequence else state.address
                file, line = state.file, state.line
        return sorted(rows)

    def line(self, address: int) -> tuple[Path | None, int | None] | None:
        index = bisect.bisect_right(self._rows, address, key=lambda row: row[0]) - 1
        if index < 0 or address >= self._rows[index][1]:
            return None
        return self.files.get(self._rows[index][2]), self._rows[index][3] or None

    def lines(self) -> Iterator[tuple[range, Path, int]]:
        for start, end, file, line in self._rows:
            if line and file in self.files:
                yield range(start, end), self.files[file], line

    def _scopes(self, parent: Any) -> list[tuple[list[range], Any, Any]]:
        scopes = []
        for child in parent.iter_children():
            if child.tag in _CONTAINERS:
                scopes += self._scopes(child)
            elif child.tag in _SCOPES and "DW_AT_declaration" not in child.attributes:
                inner = self._scopes(child)
                # GCC defines a lambda inside the function that has it, though its code is apart.
                apart = [each for each in inner if each[1].tag == "DW_TAG_subprogram"]
                scopes += [
                    (self.ranges(child), child, [e for e in inner if e not in apart]),
                    *apart,
                ]
        return scopes

    @cached_property
    def _tree(self) -> list[tuple[list[range], Any, Any]]:
        return self._scopes(self.top)

    def linked_scopes(self) -> Iterator[Any]:
        """Yield every scope of the functions that the linker kept. Dropped ones lie near 0."""
        waiting = [top for top in self._tree if any(span.start >= 0x1000 for span in top[0])]
        while waiting:
            _, entry, inner = waiting.pop()
            waiting += inner
            yield entry

    def functions_at(self, address: int) -> list[Any]:
        """Return the function at `address`, then each that is inlined there, outermost first."""

        def descend(scopes: list[tuple[list[range], Any, Any]]) -> list[Any]:
            for spans, entry, inner in scopes:
                block = entry.tag == "DW_TAG_lexical_block"
                inside = any(address in span for span in spans)
                if block and (found := descend(inner)):
                    return found
                if inside and not block:
                    return [entry, *descend(inner)]
            return []

        at = bisect.bisect_right(self._functions, address, key=lambda each: each[0].start)
        return descend([self._functions[at - 1][1]]) if at else []

    @cached_property
    def _functions(self) -> list[tuple[range, tuple[list[range], Any, Any]]]:
        """Return each run of a function's code with its scope, in the order of their addresses."""
        runs = ((span, scope) for scope in reversed(self._tree) for span in scope[0] if span)
        return sorted(runs, key=lambda run: run[0].start)

    def place(self, entry: Any, role: str) -> tuple[Path | None, int | None]:
        """Return the file and line of an entry's call or declaration, for `role` call or decl."""
        file, owner = attribute(entry, f"DW_AT_{role}_file")
        # After link-time optimisation, the declaration is in another unit, with its own files.
        unit = self if owner.cu is self.top.cu else Unit(self._dwarf, owner.cu, self._resolve)
        return unit.files.get(file), attribute(entry, f"DW_AT_{role}_line")[0] or None
