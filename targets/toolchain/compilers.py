"""Finds and runs the compilers that `--cc` can name: the bundled zig, or a gcc or clang on PATH."""

import importlib.util
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

from leakbench.errors import BuildError, InputError
from leakbench.targets.manifests.languages import Language

BUNDLED = "zig"
# The compiler of a target that is all Rust. The bundled one builds its harness, and links it.
RUSTC = "rustc"
PREBUILT = "prebuilt"  # the level of a target of which only the harness is compiled
_TIMEOUT_SECONDS = 600
_MESSAGE_LINES = 30
_ENVIRONMENT_VARIABLES = "CCC_OVERRIDE_OPTIONS", "COMPILER_PATH", "GCC_EXEC_PREFIX", "LIBRARY_PATH"


class ToolError(BuildError):
    """Reports that a compiler or a linker failed. `output` is all that it printed."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


def run_tool(
    name: str,
    command: Sequence[str],
    directory: Path,
    doing: str,
    environment: Mapping[str, str] | None = None,
) -> bytes:
    """Return the output of a compiler, or raise ToolError that it could not do `doing`."""
    try:
        done = subprocess.run(
            command,
            cwd=directory,
            env=environment and {**os.environ, **environment},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise ToolError(f"{name} took over {_TIMEOUT_SECONDS} seconds to {doing}") from None
    if done.returncode:
        output = done.stderr.decode(errors="replace")
        lines = output.splitlines()
        # Many warnings must not push the first error out of sight.
        first = next((i for i, line in enumerate(lines) if "error" in line.lower()), 0)
        shown = [line[:400] for line in lines[max(first - 5, 0) :][:_MESSAGE_LINES]]
        raise ToolError("\n".join([f"{name} could not {doing}:", *shown]), output)
    return done.stdout


@dataclass(frozen=True)
class Compiler:
    name: str
    command: tuple[str, ...]
    kind: Literal["zig", "clang", "gcc", "verilator", "none"]
    version: str
    machine: str  # the triple that it builds for by default
    stamp: str = ""  # changes with its program, its configuration files and its environment

    def level_flags(self, level: str) -> list[str]:
        """Return the flags that give `level` its usual meaning, and DWARF that valgrind reads."""
        level = "O2" if level == PREBUILT else level
        flags = [f"-{level}", "-g", "-gdwarf-4"]
        if self.kind == "zig":
            # zig cc builds O1 and O3 as O2, and Oz as Os. At O0 it adds sanitizers and a stack
            # protector; above, NDEBUG and a frame pointer. Undo all that.
            flags += ["-Xclang", f"-{level}", "-fno-sanitize=all", "-fno-stack-protector"]
            flags += ["-UNDEBUG"] + ([] if level == "O0" else ["-fomit-frame-pointer"])
        return flags

    @property
    def keep_statics(self) -> list[str]:
        """Return flags that keep stores to static data which nothing in the same file reads."""
        if self.kind == "gcc":
            return ["-fno-ipa-reference-addressable"]
        major = re.search(r"version (\d+)", self.version)
        return ["-fkeep-persistent-storage-variables"] if major and int(major[1]) >= 17 else []

    def run(self, arguments: Sequence[str], directory: Path, doing: str) -> bytes:
        """Return the compiler's output, or raise BuildError that it could not do `doing`."""
        # Only as `zig c++` does zig search the headers of its C++ library.
        for_cxx = self.kind == "zig" and "-xc++" in arguments
        command = (self.command[0], "c++") if for_cxx else self.command
        return run_tool(self.name, [*command, *arguments], directory, doing)

    def language_flags(self, language: Language | None) -> list[str]:
        """Return the flag that names a source's language, which g++ takes for C++ otherwise."""
        named = language == "c++" or (language == "c" and "++" in Path(self.command[0]).name)
        return [f"-x{language}"] if named else []


def bundled_directory() -> Path:
    spec = importlib.util.find_spec("ziglang")
    if not spec or not spec.origin:
        raise InputError("the bundled compiler is missing: reinstall leakbench to get ziglang")
    return Path(spec.origin).resolve().parent


def find_compiler(name: str) -> Compiler:
    if name == RUSTC:
        return replace(find_compiler(BUNDLED), name=RUSTC)
    if name == BUNDLED:
        return _identify(name, (str(bundled_directory() / "zig"), "cc"))
    path = shutil.which(name)
    if not path:
        raise InputError(f"the compiler {name} is not on PATH: install it, or use the bundled zig")
    return _identify(name, (str(Path(path).absolute()),))


@cache
def _identify(name: str, command: tuple[str, ...]) -> Compiler:
    def ask(*question: str) -> str:
        asked = Compiler(name, command, "gcc", "", "").run(question, Path("/"), "identify itself")
        return asked.decode(errors="replace").strip()

    try:
        (version, _, more), machine = ask("--version").partition("\n"), ask("-dumpmachine")
        files = [command[0], *re.findall(r"(?m)^Configuration file: (.*)", more)]
        changed = [(found.st_size, found.st_mtime_ns) for found in map(os.stat, files)]
    except (BuildError, OSError) as error:
        raise InputError(f"{name} is not a gcc or clang: {error}") from None
    stamp = repr([changed, [os.environ.get(variable) for variable in _ENVIRONMENT_VARIABLES]])
    if name == BUNDLED:
        return Compiler(name, command, "zig", version, machine, stamp)
    return Compiler(
        name, command, "clang" if "clang" in version else "gcc", version, machine, stamp
    )
