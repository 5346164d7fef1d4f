"""Compiles a C file on a Dask worker, into the same code that the client would produce.

The worker gets the files that the preprocessor read on the client, and recreates them under a
temporary folder. It declines unless it has the same compiler and gets the same preprocessed text.
"""

import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from leakbench.campaigns.cluster.connection import Cluster
from leakbench.errors import LeakbenchError
from leakbench.targets.cache import sha256
from leakbench.targets.toolchain.compilers import Compiler, bundled_directory, find_compiler
from leakbench.targets.toolchain.objects import compile_object

_LINE_MARKER = re.compile(rb'^# \d+ "(.*)"', re.MULTILINE)
_BEFORE_PATH = re.compile(r"^(-I|-iquote|-isystem|-idirafter|-include|)(?=/)")


@dataclass(frozen=True)
class _TranslationUnit:
    """Holds all that a worker needs to compile one C file."""

    compiler: Compiler
    arguments: list[str]
    directory: Path
    files: dict[Path, bytes]
    bundled: Path  # where zig's own headers are on the client
    digest: str  # of the preprocessed text


def compile_on(
    cluster: Cluster, compiler: Compiler, arguments: list[str], directory: Path, text: bytes
) -> bytes | None:
    """Return the object of a file whose preprocessed text is `text`, if a worker can make it."""
    if cluster.closed or any(argument.endswith("=native") for argument in arguments):
        return None
    bundled = bundled_directory()
    named = {directory / os.fsdecode(name) for name in _LINE_MARKER.findall(text)}
    files = {p: p.read_bytes() for p in named if p.is_file() and not p.is_relative_to(bundled)}
    unit = _TranslationUnit(compiler, arguments, directory, files, bundled, sha256(text))
    return cluster.call(_compile, unit)


def _compile(unit: _TranslationUnit) -> bytes | None:
    try:
        with tempfile.TemporaryDirectory(prefix="leakbench-") as scratch:
            return _compile_under(Path(scratch).resolve(), unit)
    except (LeakbenchError, OSError):
        return None  # the client tries, and reports an error with the user's own paths


def _compile_under(scratch: Path, unit: _TranslationUnit) -> bytes | None:
    """Recreate the files under `scratch`, and return their object code, or None to decline."""
    compiler, root = find_compiler(unit.compiler.name), scratch / "root"
    same_machine = compiler.machine == unit.compiler.machine or "-target" in unit.arguments
    if compiler.version != unit.compiler.version or not same_machine:
        return None
    directory = Path(f"{root}{unit.directory}")
    directory.mkdir(parents=True)
    for path, contents in unit.files.items():
        copy = Path(f"{root}{path}")
        if not copy.resolve().is_relative_to(root):
            return None
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(contents)
    moved = {str(root): "", str(bundled_directory()): str(unit.bundled)}
    arguments = [_BEFORE_PATH.sub(lambda flag: f"{flag[0]}{root}", a) for a in unit.arguments]
    arguments += [f"-ffile-prefix-map={here}={there}" for here, there in moved.items()]
    text = compiler.run([*arguments, "-E"], directory, "preprocess")
    for here, there in moved.items():
        text = text.replace(os.fsencode(here), os.fsencode(there))
    if sha256(text) != unit.digest:
        return None
    return compile_object(compiler, arguments, directory, "compile", scratch / "o.o").read_bytes()
