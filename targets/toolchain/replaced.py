"""Finds the project's random-number functions, and checks that the supplied ones replace them.

A generator of the project's own that ran in the place of ours could hide a leak.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from leakbench.errors import BuildError
from leakbench.targets.elf.program import Program
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.manifests.rng import RANDOMBYTES_NAMES
from leakbench.targets.sources import HARNESS_DIR
from leakbench.targets.toolchain.generators import WRAPPED, supplied_names
from leakbench.targets.toolchain.symbols import listed_overloads, objects_with


@dataclass(frozen=True)
class Replaced:
    """Describes the functions that a build replaces. `files` have the project's machine code."""

    manifest: Manifest
    files: Sequence[Path]

    def _objects(self, name: str) -> Iterator[Program]:
        return objects_with(name.rpartition("::")[2], self.files)

    @cached_property
    def symbols(self) -> dict[str, str]:
        """Return the symbol of each function by its name. In C++ it is the mangled one."""
        found = {name: self._symbol(name) for name in supplied_names(self.manifest)}
        return {name: symbol for name, symbol in found.items() if "::" not in symbol}

    def _symbol(self, name: str) -> str:
        used = {symbol for each in self._objects(name) for symbol in each.undefined_named(name)}
        if name in used or not used:
            return name
        if len(used) > 1:
            raise BuildError(
                f"{self.manifest.path.name}: {name} is overloaded, so give one symbol as the "
                "`function` of each [[rng]] table:\n" + listed_overloads(sorted(used))
            )
        return used.pop()

    def defines_one(self, file: Path) -> bool:
        """Return whether a file defines one of the functions."""
        wanted = self.symbols.values()
        return any(s in each.symbols for s in wanted for each in objects_with(f"{s}\0", [file]))

    def notes(self, program: Program) -> list[str]:
        """Return a sentence on each [[rng]] table whose function the linked program never calls.

        It raises BuildError if the program has kept a function of the project's own.
        """
        symbols, idle = self.symbols, []
        has_randombytes = any(WRAPPED + name in program.symbols for name in RANDOMBYTES_NAMES)
        for name in supplied_names(self.manifest):
            symbol = symbols.get(name, name)
            if not (is_called := WRAPPED + symbol in program.symbols):
                if name in RANDOMBYTES_NAMES and has_randombytes:
                    continue  # the project's function may be no more than a call of the other
                idle.append(name)
            if self._has_own(program, name, symbol if is_called else name):
                raise BuildError(
                    f"{self.manifest.path.name}: {name} cannot be supplied, since it is "
                    "called from "
                    "the file that defines it. Take that file out of `sources`, or supply what it "
                    "draws from"
                )
        return [
            f"The [[rng]] table of {rng.name} matched nothing: no code calls that function."
            for rng in self.manifest.rng
            if rng.name in idle
        ]

    def _has_own(self, program: Program, name: str, sought: str) -> bool:
        """Return whether a program has a function of the project's, whole or inlined."""
        if all(each.undefined_named(sought) for each in self._objects(name)):
            return False  # which saves reading the debugging information
        ours = str(HARNESS_DIR)  # the harness may have a static function of the same name
        spans = program.code_from(ours)
        return any(
            all(at not in span for span in spans) for _, at in program.functions_named(sought)
        ) or any(not unit.startswith(ours) for _, unit in program.inlined(sought))
