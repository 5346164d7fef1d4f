"""Reads an ELF file's memory image, its symbols, and the source lines that DWARF gives its code."""

import bisect
import io
import itertools
import os
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

# The endings of compilation units' names. GCC calls a link-time optimised unit "<artificial>".
_C_AND_ASSEMBLY = (".c", ".S", ".s", "<artificial>")
_LONGEST_TEXT = 1000
_SCOPES = ("DW_TAG_subprogram", "DW_TAG_inlined_subroutine", "DW_TAG_lexical_block")


@dataclass(frozen=True)
class Frame:
    function: str | None
    path: Path | None = None
    line: int | None = None


@dataclass(frozen=True)
class Section:
    name: str
    start: int
    contents: bytes
    writable: bool
    executable: bool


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


def _name(entry: Any) -> str | None:
    name = attribute(entry, "DW_AT_name")[0]
    return os.fsdecode(name) if name else None


class _Unit:
    """Reads one compilation unit's line table and functions."""

    def __init__(self, dwarf: Any, unit: Any, resolve: Callable[[Path], Path]) -> None:
        self._dwarf, self.top, self._resolve = dwarf, unit.get_top_DIE(), resolve

    @cached_property
    def _lines(self) -> Any:
        return self._dwarf.line_program_for_CU(self.top.cu)

    def is_from(self, folder: str) -> bool:
        return (_name(self.top) or "").startswith(folder)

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
        return [
            (self.ranges(child), child, self._scopes(child))
            for child in parent.iter_children()
            if child.tag in _SCOPES
        ]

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

        return descend(self._tree)

    def place(self, entry: Any, role: str) -> tuple[Path | None, int | None]:
        """Return the file and line of an entry's call or declaration, for `role` call or decl."""
        file, line = (attribute(entry, f"DW_AT_{role}_{part}")[0] for part in ("file", "line"))
        return self.files.get(file), line or None


class Program:
    """Reads an ELF file and answers queries about it. It is not thread-safe."""

    def __init__(self, path: Path, resolve: Callable[[Path], Path] = Path.resolve) -> None:
        self._resolve = resolve
        self._elf: Any = ELFFile(io.BytesIO(path.read_bytes()))
        self.header, self.word = self._elf.header, self._elf.elfclass // 8

    @cached_property
    def sections(self) -> list[Section]:
        """Return the sections that are in memory when the program starts."""
        return [
            Section(
                section.name,
                section["sh_addr"],
                section.data(),
                bool(flags & SH_FLAGS.SHF_WRITE),
                bool(flags & SH_FLAGS.SHF_EXECINSTR),
            )
            for section in self._elf.iter_sections()
            if (flags := section["sh_flags"]) & SH_FLAGS.SHF_ALLOC and section["sh_size"]
        ]

    def read(self, address: int, size: int) -> bytes:
        """Return up to `size` bytes at `address`."""
        for section in self.sections:
            if 0 <= (offset := address - section.start) < len(section.contents):
                return section.contents[offset : offset + size]
        return b""

    @cached_property
    def _symbols(self) -> list[Any]:
        table = self._elf.get_section_by_name(".symtab")
        return list(table.iter_symbols()) if isinstance(table, SymbolTableSection) else []

    @cached_property
    def _symbols_by_name(self) -> dict[str, Any]:
        """Return the symbols by name. A global one comes later in the table, so it wins."""
        return {symbol.name: symbol for symbol in self._symbols}

    @cached_property
    def _labels(self) -> list[tuple[int, bool, str]]:
        """Return (address, is global, name) of each function and each global assembly label."""
        thumb_bit = int(self._elf["e_machine"] == "EM_ARM")
        labels = []
        for symbol in self._symbols:
            kind, visible = symbol["st_info"]["type"], symbol["st_info"]["bind"] != "STB_LOCAL"
            is_code = kind == "STT_FUNC" or (kind == "STT_NOTYPE" and visible)
            if is_code and symbol["st_shndx"] != "SHN_UNDEF":
                labels.append((symbol["st_value"] & ~thumb_bit, visible, symbol.name))
        return sorted(labels, key=lambda label: (*label[:2], -len(label[2])))

    @cached_property
    def symbols(self) -> dict[str, int]:
        """Return each function's address. A global function wins over a static one of its name."""
        return {name: at for at, _, name in sorted(self._labels, key=lambda label: label[1])}

    @cached_property
    def _units(self) -> list[_Unit]:
        """Return the compilation units of C and assembly.

        That leaves out zig's run-time, whose unit is large and of no use to a user.
        """
        if not self._elf.has_dwarf_info(strict=True):
            return []
        dwarf = self._elf.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
        return [
            _Unit(dwarf, unit, self._resolve)
            for unit in dwarf.iter_CUs()
            if (_name(unit.get_top_DIE()) or "").endswith(_C_AND_ASSEMBLY)
            if "DW_AT_stmt_list" in unit.get_top_DIE().attributes
        ]

    @property
    def files(self) -> set[Path]:
        """Return every source file and header that a `Frame` can name."""
        return {path for unit in self._units for path in unit.files.values()}

    def frames(self, address: int) -> list[Frame]:
        """Return the source lines of an instruction: its own, then those it was inlined into."""
        if not (symbol := self.symbol_at(address)):
            return []
        for unit in self._units:
            spans = unit.ranges(unit.top)
            if (not spans or any(address in s for s in spans)) and (found := unit.line(address)):
                place, frames = found, []
                for entry in reversed(unit.functions_at(address)):
                    frames.append(Frame(_name(entry) or symbol, *place))
                    place = unit.place(entry, "call")
                return frames or [Frame(symbol, *place)]
        return [Frame(symbol)]

    def _definitions(self, name: str) -> Iterator[tuple[_Unit, Any]]:
        for unit in self._units:
            for entry in unit.top.iter_children() if str(_name(unit.top)).endswith(".c") else ():
                own = entry.attributes
                is_definition = entry.tag == "DW_TAG_subprogram" and "DW_AT_declaration" not in own
                if is_definition and "DW_AT_name" in own and _name(entry) == name:
                    yield unit, entry

    def _definition(self, name: str) -> tuple[_Unit, Any] | None:
        """Return a function's global definition, or else its first static one."""
        first = None
        for found in self._definitions(name):
            if "DW_AT_external" in found[1].attributes:
                return found
            first = first or found
        return first

    def function(self, name: str) -> Any | None:
        """Return the DWARF entry of the C function `name`, if there is one."""
        found = self._definition(name)
        return found[1] if found else None

    def always_called(self, name: str) -> bool:
        """Return whether exactly one function is named `name`, and is never inlined or cloned."""
        copies = [label for _, _, label in self._labels if label.partition(".")[0] == name]
        return copies == [name] and not any(
            entry.tag == "DW_TAG_inlined_subroutine" and _name(entry) == name
            for unit in self._units
            for entry in unit.linked_scopes()
        )

    def is_ambiguous(self, name: str) -> bool:
        """Return whether several functions have this name, and all are static."""
        visible = [is_global for _, is_global, label in self._labels if label == name]
        return len(visible) > 1 and not any(visible)

    def size_of(self, function: str) -> int:
        return int(self._symbols_by_name[function]["st_size"])

    def value_of(self, name: str) -> int | None:
        """Return a symbol's value, which for Thumb code is odd."""
        return (
            int(self._symbols_by_name[name]["st_value"]) if name in self._symbols_by_name else None
        )

    def constants(self, name: str) -> list[int]:
        """Return the 64-bit words of an array in an object file."""
        entry = self._symbols_by_name[name]
        data = self._elf.get_section(entry["st_shndx"]).data()[entry["st_value"] :]
        return [word for (word,) in struct.iter_unpack("<Q", data[: entry["st_size"]])]

    def text_at(self, address: int) -> str:
        return self.read(address, _LONGEST_TEXT).partition(b"\0")[0].decode(errors="replace")

    def symbol_at(self, address: int) -> str | None:
        index = bisect.bisect_right(self._labels, address, key=lambda label: label[0])
        return self._labels[index - 1][2] if index and self.read(address, 1) else None

    def code(self) -> Iterator[tuple[int, bytes]]:
        """Yield each function's address and bytes, as far as its size or the next symbol."""
        functions = {label[0] for label in self._labels}
        ends = {
            s["st_value"] + s["st_size"] * (s["st_info"]["type"] == "STT_FUNC")
            for s in self._symbols
            if s["st_info"]["type"] in ("STT_FUNC", "STT_OBJECT")
        }
        return self._cut_at(sorted(functions | ends), functions)

    def _cut_at(self, starts: list[int], functions: set[int]) -> Iterator[tuple[int, bytes]]:
        for section in (section for section in self.sections if section.executable):
            end = section.start + len(section.contents)
            inside = [start for start in starts if section.start <= start < end]
            for start, after in itertools.pairwise([*inside, end]):
                if start in functions:
                    yield start, section.contents[start - section.start : after - section.start]

    def code_by_unwind_table(self) -> Iterator[tuple[int, bytes]]:
        """Yield each function's address and bytes, as delimited by the unwind table.

        Unlike `code`, this works on a stripped shared library.
        """
        tables = [section for section in self.sections if section.name == ".eh_frame_hdr"]
        # The usual header says that the table is pairs of 32-bit offsets from its own address.
        starts = {
            table.start + offset
            for table in tables
            if table.contents[:4] == b"\x01\x1b\x03\x3b"
            for offset, _ in struct.iter_unpack("<ii", table.contents[12:])
        }
        functions = starts | {section.start for section in self.sections}
        return self._cut_at(sorted(functions), functions)

    def code_from(self, folder: str) -> list[range]:
        """Return the addresses of the code that was compiled from sources in `folder`."""
        own = (unit for unit in self._units if unit.is_from(folder))
        return [span for unit in own for span in unit.ranges(unit.top)]

    @property
    def imports(self) -> list[str]:
        """Return the symbols that the program takes from shared libraries."""
        table = self._elf.get_section_by_name(".dynsym")
        symbols = table.iter_symbols() if table else ()
        return [s.name for s in symbols if s.name and s["st_shndx"] == "SHN_UNDEF"]

    def lines(self, without: str | None = None) -> Iterator[tuple[range, Path, int]]:
        """Yield (addresses, file, line) for the code not compiled from the folder `without`."""
        for unit in self._units:
            if not (without and unit.is_from(without)):
                yield from unit.lines()

    def head(self, name: str) -> Frame:
        """Return the line at which the function `name` is defined, as far as it is known."""
        found = self._definition(name)
        return Frame(name, *found[0].place(found[1], "decl")) if found else Frame(name)
