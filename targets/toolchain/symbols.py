"""Finds the symbol of a function that a manifest names, which in C++ is mangled."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from leakbench.errors import BuildError
from leakbench.targets.elf.archives import members_of
from leakbench.targets.elf.names import signature_of
from leakbench.targets.elf.program import Program
from leakbench.targets.manifests.manifest import Manifest


def objects_with(text: str, files: Iterable[Path]) -> Iterator[Program]:
    """Yield each object in these files and archives that has some text, as in a symbol."""
    members = (member for path in files for member in members_of(path))
    return (Program(m) for m in members if m.startswith(b"\x7fELF") and text.encode() in m)


def mangled_part(name: str) -> str:
    """Return the text that a C++ function's symbol has for the last part of its name."""
    last = name.rpartition("::")[2]
    return f"{len(last)}{last}"


def listed_overloads(symbols: Iterable[str]) -> str:
    """Return a line for each symbol, with its signature."""
    return "\n".join(f"{symbol}: {signature_of(symbol)}"[:300] for symbol in symbols)


def symbol_for(name: str, programs: Iterable[Program], manifest: Manifest) -> str:
    """Return the symbol of the one function of this name, or else the name as a C symbol."""
    plain = name.removeprefix("::")
    found = {symbol for each in programs for symbol, _ in each.functions_named(name)}
    symbols = sorted(symbol for symbol in found if "." not in symbol)  # GCC's clones have a dot
    if plain in symbols or not symbols:
        return plain
    if symbols[1:]:
        raise BuildError(
            f"{manifest.path.name}: {name} is overloaded. Give the symbol of one in its place, or "
            "for `function` name the `header` that declares it, and the `args` will choose:\n"
            + listed_overloads(symbols[:10])
        )
    return symbols[0]
