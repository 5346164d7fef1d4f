"""Lists the x86-64 instructions whose secret operands memcheck does not report.

targets/src/harness/host_watch.c puts a breakpoint on each, and asks memcheck about its operands.
"""

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from capstone import x86

from leakbench.ctcheck.host_code import Instruction, decode
from leakbench.results import Kind
from leakbench.settings import Assumed
from leakbench.targets.cache import cached, sha256, stored
from leakbench.targets.elf.program import Program


@dataclass(frozen=True)
class Watched:
    """Describes a class of instructions to watch: always, or only under the assumption `needs`."""

    names: re.Pattern[str]
    kind: Kind
    detail: str
    needs: Assumed | None = None


def _assumed(names: str, what: str, needs: Assumed) -> Watched:
    """Return a class of instructions that is variable-time only under `--assume needs`."""
    detail = f"{what} takes the secret, and --assume {needs} counts it as variable-time."
    return Watched(re.compile(names), "latency", detail, needs)


VECTOR_SHIFT = re.compile(r"v?ps(ll|rl|ra)v?[wdq]")
_PREFETCH = Watched(
    re.compile(r"prefetch\w*|clflush\w*|clwb|cldemote"),
    "address",
    "The address of a prefetch or of a cache flush depends on the secret.",
)
_SHIFT = _assumed(
    rf"s[ah][lr]x?|r[oc][lr]|sh[lr]d|{VECTOR_SHIFT.pattern}", "A shift's count", "variable-shift"
)
_CLASSES = [
    Watched(
        re.compile(r"i?div|v?(div|sqrt)[sp][sd]|fi?divr?p?|fsqrt|fprem1?"),
        "latency",
        "A division, whose time can depend on its operands, takes the secret.",
    ),
    Watched(
        re.compile(r"fsin|fcos|fsincos|fpa?tan|f2xm1|fyl2x(p1)?|fscale"),
        "latency",
        "A function of the x87 unit, whose time depends on its operands, takes the secret.",
    ),
    _PREFETCH,
    _assumed(r"i?mul|mulx|v?pmul\w+|v?pmadd\w+", "A multiplication", "variable-multiply"),
    _assumed(
        r"v?(h?add|h?sub|addsub|mul|dp|round|rcp|rsqrt)[sp][sd]|vfn?m(add|sub)\w+|v?cvt\w+"
        r"|fi?(add|subr?|mul)p?",
        "Floating-point arithmetic",
        "variable-float",
    ),
    _SHIFT,
]
# What the harness imports, and what only moves or compares bytes. If the program imports nothing
# else, no shared library can divide a secret.
_NO_ARITHMETIC = re.compile(
    r"_*(mem(cpy|move|set|cmp|chr)|str(n?cmp|n?len|chr|n?cpy)|(explicit_)?bzero|bcmp)(_chk)?"
    r"|(m|c|re)alloc|free|_?exit|abort|__assert_fail|__stack_chk_fail|__errno_location"
    r"|__libc_start_main|__gmon_start__|__cxa_finalize|_ITM_\w+|backtrace|clock_gettime|close|fork"
    r"|(__)?f?x?stat(64)?|get(auxval|rlimit|rusage)|dl_iterate_phdr|mmap|mprotect|open|perror"
    r"|setitimer|sigaction|sigaltstack|strtod|atof|sysconf|_*vsnprintf(_chk)?|waitpid|write"
)
# The general registers in the order in which the harness stores them, each with all its names.
_GENERAL = [
    *(f"r{number}[dwb]?" for number in range(8, 16)),
    *("[re]?dil?", "[re]?sil?", "[re]?bpl?", "[re]?bx|b[lh]", "[re]?dx|d[lh]", "[re]?ax|a[lh]"),
    *("[re]?cx|c[lh]", "[re]?spl?"),
]
_NO_REGISTER = len(_GENERAL)
# Offsets in the harness's stored registers.
_VECTORS = 8 * len(_GENERAL)
_X87 = _VECTORS + 16 * 32
_IN_REGISTER, _IN_MEMORY, _IN_THREAD, _IN_OBJECT, _NEXT_ADDRESS = 1, 2, 3, 4, 5
_PATH_BYTES = 4096
# Operands that cannot be watched: valgrind lacks AVX-512, and the harness stores no MMX register.
_UNSTORED = re.compile(r"zmm|\bmm\d|mm(1[6-9]|[23]\d)|\{")

# The words of the struct `operand` in lb_sites.h: kind, size, base, index, scale and offset.
Operand = list[int]


def class_of(instruction: Instruction, assume: Collection[Assumed]) -> Watched | None:
    """Return an instruction's class if it is watched under these assumptions, and else None."""
    found = next((each for each in _CLASSES if each.names.fullmatch(instruction.name)), None)
    return found if found and (found.needs is None or found.needs in assume) else None


def _register_index(name: str | None) -> int:
    """Return the index of a general register in _GENERAL, or _NO_REGISTER."""
    return next(
        (i for i, names in enumerate(_GENERAL) if re.fullmatch(names, name or "")), _NO_REGISTER
    )


def _stored_at(offset: int, size: int) -> Operand:
    return [_IN_REGISTER, size, 0, 0, 0, offset]


def _in_register(name: str, size: int) -> Operand:
    if name[1:3] == "mm":
        return _stored_at(_VECTORS + 32 * int(name[3:]), size)
    return _stored_at(8 * _register_index(name) + name.endswith("h"), size)


def _is_relative(operand: Any) -> bool:
    return bool(operand.type == x86.X86_OP_MEM and operand.mem.base == x86.X86_REG_RIP)


def _operand(found: Any, operand: Any, size: int | None = None) -> Operand:
    """Return the harness's description of one of Capstone's operands, of at most `size` bytes.

    An address that is relative to the instruction is given from the start of the loaded object,
    whose base the harness adds.
    """
    size = min(size or operand.size, operand.size)
    if operand.type == x86.X86_OP_REG:
        return _in_register(found.reg_name(operand.reg), size)
    memory = operand.mem
    base, index = (_register_index(found.reg_name(each)) for each in (memory.base, memory.index))
    kind = _IN_THREAD if memory.segment == x86.X86_REG_FS else _IN_MEMORY
    if _is_relative(operand):
        return [_IN_OBJECT, size, base, index, 0, memory.disp + found.address + found.size]
    return [kind, size, base, index, memory.scale, memory.disp % 2**64]


def _x87_operands(found: Any) -> tuple[int, list[Operand]]:
    """Return the x87 stack position that an instruction reads beside the top, and its operands."""
    name = found.mnemonic
    implied = 1 if re.fullmatch(r"fprem1?|fpatan|fyl2x\w*|fscale|\w+p", name) else 0
    place = max(map(int, re.findall(r"st\((\d)\)", found.op_str)), default=implied)
    in_memory = [_operand(found, each) for each in found.operands if each.type == x86.X86_OP_MEM]
    return place, [_stored_at(_X87, 16), *in_memory]


def _operands(found: Any, watched: Watched) -> list[Operand]:
    """Return the operands that decide an instruction's time or address."""
    name, last = found.mnemonic, found.operands[-1]
    if watched is _PREFETCH:
        names = (found.reg_name(each) for each in (last.mem.base, last.mem.index))
        return [_in_register(each, 8) for each in names if _register_index(each) != _NO_REGISTER]
    if watched is _SHIFT:
        by_lane = re.fullmatch(r"vps\w\wv[wdq]", name)
        counted = last.type != x86.X86_OP_IMM and found.operands[1:]
        return [_operand(found, last, None if by_lane else 8)] if counted else []
    if len(found.operands) == 1:
        high = [_in_register("rdx", last.size)] if "div" in name and last.size > 1 else []
        low = _in_register("rax", max(last.size, 2) if "div" in name else last.size)
        return [_operand(found, last), low, *high]
    if name == "mulx":
        return [_operand(found, last), _in_register("rdx", last.size)]
    sources = [each for each in found.operands if each.type != x86.X86_OP_IMM]
    if re.match(r"v?(sqrt|rsqrt|rcp|round|cvt)", name) or (name == "imul" and found.operands[2:]):
        sources = sources[-1:]
    elif not name.startswith("vf"):  # a fused multiply-add reads all three
        sources = sources[-2:]
    source_type = re.search(r"cvtt?(\w\w)2|(\w\w)$", name)
    size = {"ss": 4, "sd": 8}.get(source_type[1] or source_type[2]) if source_type else None
    return [_operand(found, each, size) for each in sources]


def _site(instruction: Instruction, watched: Watched) -> list[int] | None:
    """Return the words of the harness's struct `site`, or None if no operand is to be watched."""
    found = instruction.details()
    if instruction.name.startswith("f"):
        place, operands = _x87_operands(found)
    else:
        place, operands = -1, _operands(found, watched)
    return _site_words(found, operands, place)


def _site_words(found: Any, operands: list[Operand], place: int = -1) -> list[int] | None:
    words = [word for operand in operands for word in operand]
    relative = found.disp_offset if any(map(_is_relative, found.operands)) else 0
    head = [found.address, found.size, relative, place + 1]
    return [*head, *words, *[0] * (18 - len(words))] if operands else None


def _listing(path: str, instructions: Iterable[Instruction], assume: Collection[Assumed]) -> bytes:
    """Return the bytes of the harness's struct `listing`, or none if there is nothing to watch."""
    classes: dict[str, Watched | None] = {}
    sites = []
    for each in instructions:
        if each.name not in classes:
            classes[each.name] = class_of(each, assume)
        watched = classes[each.name]
        if watched and not _UNSTORED.search(each.operands) and (site := _site(each, watched)):
            sites.append(site)
    return listing_of(path, sites) if sites else b""


def listing_of(path: str, sites: Iterable[list[int]]) -> bytes:
    """Return the harness's struct `listing` for sites of a library, or with no path the program."""
    return (
        os.fsencode(path).ljust(_PATH_BYTES, b"\0") + np.array(sorted(sites), np.uint64).tobytes()
    )


def observed_site(
    instruction: Instruction, kind: Kind, assume: Collection[Assumed]
) -> tuple[Kind, list[int] | None]:
    """Return what an instruction with a finding reveals, and the `site` that records it."""
    found = instruction.details()
    if kind == "latency":
        watched = class_of(instruction, assume)
        return kind, _site(instruction, watched) if watched else None
    memory = [_operand(found, each) for each in found.operands if each.type == x86.X86_OP_MEM]
    if (
        kind == "branch"
        or not memory
        or found.group(x86.X86_GRP_JUMP)
        or found.group(x86.X86_GRP_CALL)
    ):
        return "branch", _site_words(found, [[_NEXT_ADDRESS, 0, 0, 0, 0, 0]])
    return kind, _site_words(found, [[where, 0, *rest] for where, _, *rest in memory])


def _library_listing(path: Path, assume: Collection[Assumed]) -> Path:
    """Return the cached file that lists a shared library's watched instructions."""

    def make(target: Path) -> None:
        functions = Program(path).code_by_unwind_table()
        target.write_bytes(_listing(str(path), decode(functions), assume))

    rules = sha256(Path(__file__).read_bytes())
    return cached([path, sha256(path.read_bytes()), sorted(assume), rules], ".watched", make)


@dataclass(frozen=True)
class Listing:
    """Names a file of watched instructions, of the program itself or of one shared library."""

    file: Path
    library: Path | None = None


def listings_for(
    program: Program,
    instructions: list[Instruction],
    libraries: Iterable[Path],
    assume: Collection[Assumed],
) -> list[Listing]:
    """Return the listings to watch. Libraries are left out if no import can do arithmetic."""
    listings = [Listing(stored(_listing("", instructions, assume), ".watched"))]
    if instructions and not all(map(_NO_ARITHMETIC.fullmatch, program.imports)):
        listings += [Listing(_library_listing(path, assume), path) for path in libraries]
    return [listing for listing in listings if listing.file.stat().st_size]
