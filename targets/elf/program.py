"""Reads an ELF file's memory image, its symbols, and the source lines that DWARF gives its code."""

import bisect
import io
import itertools
import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from leakbench.targets.elf.dwarf import Unit, attribute, function_name, name_of, symbol_of
from leakbench.targets.elf.names import is_clone, is_named, readable

_LONGEST_TEXT = 1000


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


def _home_of(function: Any) -> str:
    """Return the name of the compilation unit that defines a function."""
    return name_of(attribute(function, "DW_AT_name")[1].cu.get_top_DIE()) or ""


class Program:
    """Reads an ELF file and answers queries about it. It is not thread-safe."""

    def __init__(self, file: Path | bytes, resolve: Callable[[Path], Path] = Path.resolve) -> None:
        self._resolve = resolve
        self._elf: Any = ELFFile(io.BytesIO(file if isinstance(file, bytes) else file.read_bytes()))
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

    def functions_named(self, name: str) -> list[tuple[str, int]]:
        """Return the symbol and the address of each function that a user means by `name`."""
        return [(symbol, at) for at, _, symbol in self._labels if is_named(symbol, name)]

    def symbols_at(self, address: int) -> list[str]:
        """Return the symbols of a function. It has several if a compiler has merged functions."""
        labels = (symbol for at, _, symbol in self._labels if at == address)
        return [symbol for symbol in labels if self.size_of(symbol)]

    def undefined_named(self, name: str) -> list[str]:
        """Return the symbols that an object file uses and lacks, and that `name` means."""
        lacked = (symbol.name for symbol in self._symbols if symbol["st_shndx"] == "SHN_UNDEF")
        return [symbol for symbol in lacked if is_named(symbol, name)]

    def is_static(self, symbol: str) -> bool:
        return bool(self._symbols_by_name[symbol]["st_info"]["bind"] == "STB_LOCAL")

    @cached_property
    def _units(self) -> list[Unit]:
        if not self._elf.has_dwarf_info(strict=True):
            return []
        dwarf = self._elf.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
        units = (Unit(dwarf, unit, self._resolve) for unit in dwarf.iter_CUs())
        return [unit for unit in units if unit.is_worth_reading]

    @cached_property
    def _unit_spans(self) -> list[tuple[range, Unit]]:
        """Return each run of a unit's code, in the order of their addresses."""
        runs = ((span, unit) for unit in reversed(self._units) for span in unit.spans if span)
        return sorted(runs, key=lambda run: run[0].start)

    def _units_at(self, address: int) -> list[Unit]:
        """Return the unit whose code has this address, and any whose addresses are unknown."""
        at = bisect.bisect_right(self._unit_spans, address, key=lambda run: run[0].start)
        found = [unit for span, unit in self._unit_spans[max(at - 1, 0) : at] if address in span]
        return found + self._unplaced_units

    @cached_property
    def _unplaced_units(self) -> list[Unit]:
        return [unit for unit in self._units if not unit.spans]

    @property
    def files(self) -> set[Path]:
        """Return every source file and header that a `Frame` can name."""
        return {path for unit in self._units for path in unit.files.values()}

    def frames(self, address: int) -> list[Frame]:
        """Return the source lines of an instruction: its own, then those it was inlined into."""
        if not (symbol := self.symbol_at(address)):
            return []
        for unit in self._units_at(address):
            if place := unit.line(address):
                frames = []
                for entry in reversed(unit.functions_at(address)):
                    frames.append(Frame(function_name(entry) or readable(symbol), *place))
                    place = unit.place(entry, "call")
                return frames or [Frame(readable(symbol), *place)]
        return [Frame(readable(symbol))]

    def _functions_at(self, address: int) -> list[tuple[Unit, Any]]:
        """Return the function at `address`, then each that is inlined there, with their unit."""
        units = (unit for unit in self._units_at(address) if not unit.name.endswith((".S", ".s")))
        return [(unit, entry) for unit in units for entry in unit.functions_at(address)]

    def function_at(self, address: int) -> Any | None:
        """Return the DWARF entry of the function that has this address, if there is one."""
        return next((entry for _, entry in self._functions_at(address)), None)

    def _definition(self, symbol: str) -> tuple[Unit, Any] | None:
        """Return the definition of a function that has this symbol, or of a static one in C."""
        own = self._functions_at(self.symbols[symbol])[:1] if symbol in self.symbols else []
        if own:
            return own[0]
        for unit in self._units:
            for entry in unit.top.iter_children() if unit.name.endswith(".c") else ():
                keys = entry.attributes
                is_definition = entry.tag == "DW_TAG_subprogram" and "DW_AT_declaration" not in keys
                if is_definition and "DW_AT_name" in keys and name_of(entry) == symbol:
                    return unit, entry
        return None

    def function(self, symbol: str) -> Any | None:
        """Return the DWARF entry of a function, if there is one."""
        found = self._definition(symbol)
        return found[1] if found else None

    @cached_property
    def _inlined(self) -> dict[tuple[str, str], None]:
        found: dict[tuple[str, str], None] = {}
        for unit in self._units:
            for entry in unit.linked_scopes():
                if entry.tag == "DW_TAG_inlined_subroutine" and (symbol := symbol_of(entry)):
                    found[symbol, _home_of(entry)] = None
        return found

    def inlined(self, name: str) -> list[tuple[str, str]]:
        """Return the symbol and the unit's name of each inlined function that `name` means."""
        return [found for found in self._inlined if is_named(found[0], name)]

    def cloned(self, name: str) -> list[tuple[str, str]]:
        """Return the same for each function that `name` means, and that has an altered copy."""
        clones = (
            (symbol.partition(".")[0], self.function_at(at))
            for at, _, symbol in self._labels
            if is_clone(symbol) and is_named(symbol.partition(".")[0], name)
        )
        return [(symbol, _home_of(entry)) for symbol, entry in clones if entry]

    def always_called(self, symbol: str) -> bool:
        """Return whether exactly one function has this symbol, and is never inlined or cloned."""
        copies = [label for _, _, label in self._labels if label.partition(".")[0] == symbol]
        return copies == [symbol] and not self.inlined(symbol)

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

    def object_at(self, address: int) -> tuple[str, int] | None:
        """Return the variable or the table that holds an address, and the offset into it."""
        for symbol in self._symbols:
            offset = address - symbol["st_value"]
            if symbol["st_info"]["type"] == "STT_OBJECT" and 0 <= offset < symbol["st_size"]:
                return symbol.name, offset
        return None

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
        return [span for unit in own for span in unit.spans]

    @property
    def imports(self) -> list[str]:
        """Return the symbols that the program takes from shared libraries."""
        table = self._elf.get_section_by_name(".dynsym")
        symbols = table.iter_symbols() if table else ()
        return [s.name for s in symbols if s.name and s["st_shndx"] == "SHN_UNDEF"]

    def lines(self, near: Iterable[int] | None = None) -> Iterator[tuple[range, Path, int]]:
        """Yield (addresses, file, line) for all code, or for the units at these addresses."""
        wanted = None if near is None else {unit for at in near for unit in self._units_at(at)}
        for unit in self._units:
            if wanted is None or unit in wanted:
                yield from unit.lines()

    def head(self, symbol: str) -> Frame:
        """Return the line at which a function is defined, as far as it is known."""
        found = self._definition(symbol)
        name = readable(symbol)
        return Frame(name, *found[0].place(found[1], "decl")) if found else Frame(name)

    def head_at(self, address: int) -> tuple[Path | None, int | None]:
        """Return the file and line that define the innermost function at an address."""
        found = self._functions_at(address)[-1:]
        return found[0][0].place(found[0][1], "decl") if found else (None, None)
