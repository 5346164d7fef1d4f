"""Reads the flags of each source from a project's compile_commands.json.

The format is clang's "JSON Compilation Database". Only flags that say how a source is to be read
are taken, since the compiler, the platform and the level are the run's to choose.
"""

import itertools
import json
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from leakbench.errors import BuildError
from leakbench.targets.manifests.paths import anchored, located

MAX_BYTES = 256 << 20
_WITH_A_VALUE = "-I", "-D", "-U", "-isystem", "-iquote", "-idirafter", "-include", "-imacros"
_DIALECT = re.compile(
    r"-std=.*|-f(no-)?(wrapv|strict-aliasing|(un)?signed-char|short-enums|exceptions|rtti)"
)
# These choose which of a library's back ends is compiled, so the host's build needs them too.
X86_EXTENSION = re.compile(
    r"-m(no-)?(s?sse.*|avx.*|bmi2?|v?aes|v?pclmul.*|popcnt|lzcnt|fma|adx|sha|gfni|rdrnd|rdseed)"
    r"|-march=(?!armv|rv).*"
)

Flags = tuple[str, ...]


class CompileCommands:
    """Holds a compilation database, and gives the flags of its sources."""

    def __init__(self, path: Path) -> None:
        self._name = path.name
        self._entries: dict[Path, list[tuple[Path, Any]]] = defaultdict(list)
        if path.stat().st_size > MAX_BYTES:
            raise BuildError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB")
        try:
            for entry in json.loads(path.read_bytes()):
                directory = path.parent / entry["directory"]
                command = entry.get("arguments") or entry["command"]
                self._entries[located(directory / entry["file"])].append((directory, command))
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise BuildError(
                f"`compile_commands`: {path} is no list of entries that each have a `directory`, a "
                f"`file`, and `arguments` or a `command`: {error!r}"
            ) from None

    def __contains__(self, source: Path) -> bool:
        return source in self._entries

    def flags_of(self, source: Path, defines: list[str], on_x86: bool) -> Flags:
        """Return a source's flags. If it is built in several ways, `defines` chooses among them."""
        ways = {tuple(self._taken(*entry, on_x86)): None for entry in self._entries[source]}
        wanted = {f"-D{definition}" for definition in defines}
        agreement = {way: len(wanted.intersection(way)) for way in ways}
        best = [way for way in ways if agreement[way] == max(agreement.values())]
        # A static and a shared library, say, differ only in macros that the latter adds.
        plainest = min(best, key=len)
        shared = set(plainest).intersection(*best)
        if shared == set(plainest):
            return plainest
        differences = dict.fromkeys(" ".join(f for f in way if f not in shared) for way in best)
        raise BuildError(
            f"`compile_commands`: {self._name} builds {source.name} in {len(best)} ways, with: "
            f"{'; '.join(each[:200] for each in [*differences][:8])}. Choose one by giving "
            "its macros in `defines`."
        )

    def _taken(self, directory: Path, command: Any, on_x86: bool) -> Iterator[str]:
        words = self._words(directory, command)
        for word in words:
            if word in _WITH_A_VALUE:
                value = next(words, "")
                is_file = word in ("-include", "-imacros")
                yield from anchored([word, value] if is_file else [word + value], directory)
            elif word == "-Xclang":
                next(words, "")
            elif word.startswith(_WITH_A_VALUE) or _DIALECT.fullmatch(word):
                yield from anchored([word], directory)
            elif on_x86 and X86_EXTENSION.fullmatch(word):
                yield word

    def _words(self, directory: Path, command: Any) -> Iterator[str]:
        """Return the words of a command, with those of its response files in their place."""
        try:
            words = shlex.split(command) if isinstance(command, str) else [*map(str, command)]
            parts = [
                shlex.split(os.fsdecode((directory / w[1:]).read_bytes())) if w[:1] == "@" else [w]
                for w in words
            ]
        except (OSError, ValueError, TypeError) as error:
            raise BuildError(
                f"`compile_commands`: a command of {self._name} cannot be read: {error}"
            ) from None
        return itertools.chain.from_iterable(parts)
