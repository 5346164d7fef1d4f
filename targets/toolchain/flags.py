"""Interprets a manifest's `cflags`, and expands their response files."""

import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from leakbench.errors import BuildError
from leakbench.targets.manifests.languages import Language

_MAX_NESTING = 16  # of response files that name one another
# Flags that make the compiler read nothing but what the preprocessor's output shows. Any other
# may name a file, as -Wa,@FILE, -specs, -B, -fplugin and -fprofile-use do.
_SELF_CONTAINED = re.compile(
    r"-(?:[DUImg].*|W(?![alp],).*|w|std=.*|ansi|pedantic.*|pthread|nostdinc|i(?:system|quote).*"
    r"|f(?!.*(?:profile|plugin|probab|module|list))[\w+-]+(?:=[\w,+-]+)?)",
    re.DOTALL,
)


def expand_response_files(
    flags: Iterable[str], directory: Path, key: str = "cflags", depth: int = 0
) -> list[str]:
    """Return the flags with each `@FILE` replaced by those in that file. Errors name `key`."""
    whole = []
    for flag in flags:
        if not flag.startswith("@"):
            whole.append(flag)
            continue
        if depth == _MAX_NESTING:
            raise BuildError(f"`{key}`: the response file {flag[1:]} names itself")
        try:
            words = shlex.split((directory / flag[1:]).read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise BuildError(
                f"`{key}`: cannot read the response file {flag[1:]}: {error}"
            ) from None
        for level in (word for word in words if word.startswith("-O")):
            raise BuildError(f"`{key}`: {level} in {flag[1:]} would mislabel results: use --opt")
        whole += expand_response_files(words, directory, key, depth + 1)
    return whole


def are_self_contained(flags: Iterable[str]) -> bool:
    """Return whether these flags and the preprocessed text fully determine an object file."""
    return all(map(_SELF_CONTAINED.fullmatch, flags))


def out_of_line_options(symbols: Iterable[str]) -> list[str]:
    """Return LLVM's options, for clang or rustc, that keep these functions from being inlined."""
    changes = "-force-remove-attribute={}:alwaysinline", "-force-attribute={}:noinline"
    return [change.format(symbol) for symbol in dict.fromkeys(symbols) for change in changes]


def link_time_flags(flags: Iterable[str]) -> list[str]:
    """Return the flag that asks for link-time optimisation, unless a later one takes it back."""
    last = [flag for flag in flags if re.fullmatch(r"-f(no-)?lto(=.*)?", flag)][-1:]
    return [] if last == ["-fno-lto"] else last


def for_language(flags: Iterable[str], language: Language | None) -> list[str]:
    """Return the flags without a `-std=` that is for the other of C and C++."""
    is_cxx = language == "c++"
    return [flag for flag in flags if not flag.startswith("-std=") or ("++" in flag) == is_cxx]


def in_zigs_spelling(flag: str) -> str:
    """Return a flag as zig takes it. In the name of a processor, zig reads `-` as "without"."""
    found = re.fullmatch(r"-march=(x86-64(-v\d)?|\w+lake-(avx512|client|server))", flag)
    return f"-march={found[1].replace('-', '_')}" if found else flag
