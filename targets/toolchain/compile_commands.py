"""Reads the flags of each source from a project's compile_commands.json.

The format is clang's "JSON Compilation Database". Only flags that mean the same to GCC and clang
are taken. The compiler, the platform and the level are the run's to choose.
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
_LONG_SPELLINGS = {
    "--include-directory": "-I",
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--include": "-include",
    "--imacros": "-imacros",
    "--std": "-std=",
}
_PORTABLE = re.compile(
    r"-std=.*|-f(no-)?(wrapv|strict-(aliasing|overflow)|(un)?signed-char|short-enums|exceptions|rtti"
    r"|unroll-loops|tree-(slp-)?vectorize|builtin(-.*)?|inline(-functions)?|jump-tables|fast-math)"
    r"|-ftrapv|-ffp-contract=(on|off|fast)"
)
# Of the flags that are left out, these change no branch or address that depends on data.
_HARMLESS = re.compile(
    r"-f(no-)?(pi[ce]|visibility.*|(function|data)-sections|diagnostics.*|color.*|message-length.*"
    r"|omit-frame-pointer|stack-(protector|clash).*|cf-protection.*|plt|common|.*unwind-tables"
    r"|.*-prefix-map=.*|semantic-interposition|freestanding|fat-lto-objects|pch.*|lto)"
    r"|-m(32|64|thumb|(no-)?omit-leaf-frame-pointer|(cpu|fpu|float-abi|abi|arch)=.*)",
    re.IGNORECASE,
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

    def left_out(self, source: Path) -> Iterator[str]:
        """Yield those of a source's flags that are never taken, and that may change its code."""
        for entry in self._entries.get(source, ()):
            for flag, *_ in self._options(*entry):
                taken = _PORTABLE.fullmatch(flag) or X86_EXTENSION.fullmatch(flag)
                if flag.startswith(("-f", "-m")) and not (taken or _HARMLESS.fullmatch(flag)):
                    yield flag

    def _taken(self, directory: Path, command: Any, on_x86: bool) -> Iterator[str]:
        for option in self._options(directory, command):
            flag = option[0]
            if flag.startswith(_WITH_A_VALUE) or _PORTABLE.fullmatch(flag):
                yield from anchored(option, directory)
            elif flag in ("-flto", "-fno-lto") or (on_x86 and X86_EXTENSION.fullmatch(flag)):
                yield flag

    def _options(self, directory: Path, command: Any) -> Iterator[list[str]]:
        """Yield each option of a command in one spelling. Only a file's name is a second word."""
        passed_on = (
            word.split(",")[1:] if word.startswith("-Wp,") else [word]
            for word in self._words(directory, command)
            if word not in ("-Xclang", "-Xpreprocessor")
        )
        words = itertools.chain.from_iterable(passed_on)
        for word in words:
            long, _, value = word.partition("=")
            if word == "-include-pch":  # the header that it was made of is included too
                next(words, "")
            elif word == "-mllvm":
                yield [f"{word} {next(words, '')}"]
            elif word in _WITH_A_VALUE or long in _LONG_SPELLINGS:
                flag, value = _LONG_SPELLINGS.get(long, word), value or next(words, "")
                yield [flag, value] if flag in ("-include", "-imacros") else [flag + value]
            else:
                yield ["-flto" if long == "-flto" else word]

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
