"""Compiles one file or links one program, through the cache."""

import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from leakbench.targets.cache import cached, sha256, stored
from leakbench.targets.elf.archives import members_of
from leakbench.targets.manifests.languages import language_of
from leakbench.targets.sources import BOARDS_DIR, HARNESS_DIR, INCLUDE_DIR, LIBC_DIR, SOURCE_ROOT
from leakbench.targets.toolchain.compilers import Compiler

# Compiles on another machine, given a compiler, its arguments, its folder and the preprocessed
# text. It returns the object, or None to have the file compiled here.
RemoteCompile = Callable[[Compiler, list[str], Path, bytes], bytes | None]

# Signs that the compiler reads more than the preprocessed text: the assembler's .include or
# .incbin, in any case and even across adjacent string literals, or GCC's note of a precompiled
# header.
_LITERAL_BREAK = rb'(?:"(?:\s|#[^\n]*\n)*")*'
_READS_OTHER_FILES = re.compile(
    b"|".join(
        [
            *(
                _LITERAL_BREAK.join(re.escape(bytes([c])) for c in word)
                for word in (b".include", b".incbin")
            ),
            b"pch_preprocess",
        ]
    ),
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Link:
    """Holds a linker, its `flags`, which precede the objects, and `libraries`, which follow."""

    linker: Compiler
    flags: Sequence[str]
    libraries: Sequence[str] = ()
    script: Path | None = None
    # Further libraries, each of which is linked if a symbol that matches its pattern is undefined.
    on_demand: Sequence[tuple[str, str]] = ()


def compile_source(
    compiler: Compiler,
    source: Path,
    flags: Sequence[str],
    directory: Path,
    what: str,
    elsewhere: RemoteCompile | None = None,
    self_contained: bool = True,
) -> Path:
    """Compile a source and return the object file. It is cached only if `self_contained`.

    `self_contained` says that the flags name no further file for the compiler to read. `what` names
    the source in error messages.
    """
    doing = f"compile {what}"
    language = language_of(source)
    is_c = language in ("c", "c++")
    own = compiler.language_flags(language) if is_c else [f"-I{source.parent}"]
    arguments = [*flags, *own, str(source)]

    def make(target: Path) -> Path:
        return compile_object(compiler, arguments, directory, doing, target)

    def obtain(target: Path) -> object:
        made = elsewhere(compiler, arguments, directory, text) if elsewhere else None
        return target.write_bytes(made) if made else make(target)

    # The preprocessed text holds every header, whichever the search path finds today. It does not
    # hold what the assembler includes, so such a file is assembled each time.
    notes = ["-fpch-preprocess"] if compiler.kind == "gcc" else []
    cacheable = is_c and self_contained
    text = compiler.run([*arguments, *notes, "-E"], directory, doing) if cacheable else b""
    if cacheable and not _READS_OTHER_FILES.search(text):
        return cached([compiler, arguments, directory, sha256(text)], ".o", obtain)
    with tempfile.TemporaryDirectory() as scratch:
        return stored(make(Path(scratch) / "object.o").read_bytes(), ".o")


def compile_object(
    compiler: Compiler, arguments: list[str], directory: Path, doing: str, target: Path
) -> Path:
    compiler.run([*arguments, "-c", *_output(compiler, target)], directory, doing)
    return target


def compile_harness_source(compiler: Compiler, source: Path, flags: list[str]) -> Path:
    """Compile a file of the harness, whose headers are known without a run of the preprocessor."""
    arguments = [*flags, *compiler.language_flags(language_of(source)), "-c", str(source)]

    def make(target: Path) -> None:
        compiler.run([*arguments, *_output(compiler, target)], SOURCE_ROOT, "compile the harness")

    folders = BOARDS_DIR, HARNESS_DIR, INCLUDE_DIR, LIBC_DIR
    files = [source, *(h for folder in folders for h in sorted(folder.rglob("*.h")))]
    return cached([compiler, arguments, [sha256(file.read_bytes()) for file in files]], ".o", make)


def _output(compiler: Compiler, target: Path) -> list[str]:
    """Return the output flags. A dependency file turns off zig's cache, which misses `.include`."""
    depend = ["-MD", "-MF", str(target.with_suffix(".d"))] if compiler.kind == "zig" else []
    return [*depend, "-o", str(target)]


def link(
    how: Link,
    inputs: list[Path],
    script: str | None,
    level: str = "O2",
    self_contained: bool = True,
) -> Path:
    """Link `inputs` and return the program. `level` matters only for link-time optimisation.

    The link is cached only if `self_contained`, which says that it reads no other file of the
    user's.
    """
    scripted = ["-T", str(stored(script.encode(), ".ld"))] if script else []
    flags = [*how.linker.level_flags(level), *how.flags, *scripted]
    arguments = [*flags, *map(str, inputs), *how.libraries]

    def make(target: Path) -> None:
        how.linker.run([*arguments, "-o", str(target)], SOURCE_ROOT, "link")

    if not self_contained:
        with tempfile.TemporaryDirectory() as scratch:
            make(program := Path(scratch) / "program.elf")
            return cached(sha256(program.read_bytes()), ".elf", lambda to: shutil.copy(program, to))
    read = [sha256(member) for path in dict.fromkeys(inputs) for member in members_of(path)]
    return cached([how.linker, arguments, read], ".elf", make)
