"""Finds and runs Verilator, which is the compiler of the platforms that run Verilog."""

import shutil
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Final

from leakbench.errors import MissingToolError
from leakbench.targets.cache import cached, sha256
from leakbench.targets.sources import HARNESS_DIR
from leakbench.targets.toolchain.compilers import Compiler, find_compiler

NAME: Final = "verilator"
AS_WRITTEN = "as-written"  # stands for the optimisation level, which a design does not have
_OLDEST_VERSION = 5
_LIBRARY = "verilated.cpp", "verilated_dpi.cpp", "verilated_threads.cpp"
_INSTALL_HINT = "install it and a C++ compiler, as with `sudo apt-get install verilator g++`"


# Undefined (X) values are zero, so that a call depends on its inputs alone.
FLAGS = (
    *("-O3", "--no-timing", "--assert", "-Wno-fatal", "-Wno-lint", "-Wno-style"),
    *("--x-assign", "0", "--x-initial", "0"),
)
_BENCH_FLAGS = (
    *("-std=gnu++17", "-w", "-DVL_USER_FINISH", "-DVL_USER_STOP", "-DVL_USER_FATAL"),
    *("-DVL_USER_WARN", "-pthread", "-Wl,--wrap=fopen"),
)


def find_cxx() -> Compiler:
    """Return the C++ compiler that builds Verilator's output."""
    if not shutil.which("c++"):
        raise MissingToolError(f"Verilator needs c++ on PATH: {_INSTALL_HINT}")
    return find_compiler("c++")


def find_verilator() -> Compiler:
    """Return Verilator as a `Compiler`, whose command is empty if it is not on PATH."""
    path = shutil.which(NAME)
    return _identify(str(Path(path).absolute())) if path else Compiler(NAME, (), NAME, "", "")


@cache
def _identify(path: str) -> Compiler:
    printed = Compiler(NAME, (path,), NAME, "", "").run(["--version"], Path("/"), "identify itself")
    return Compiler(NAME, (path,), NAME, printed.decode(errors="replace").strip(), "")


def release_of(verilator: Compiler) -> tuple[int, ...]:
    """Return the version, such as (5, 6) for 5.006. Raise if Verilator is missing or too old."""
    if not verilator.command:
        raise MissingToolError(f"Verilator is not on PATH: {_INSTALL_HINT}")
    release = tuple(int(part) for part in verilator.version.split()[1].split("."))
    if release[0] < _OLDEST_VERSION:
        raise MissingToolError(f"{verilator.version} is too old: install version {_OLDEST_VERSION}")
    return release


def write_public(folder: Path, variables: Sequence[tuple[str, str]]) -> Path:
    """Write and return a Verilator config that keeps these (module, name) variables readable."""
    rules = (f'public_flat_rd -module "{module}" -var "{name}"\n' for module, name in variables)
    (path := folder / "public.vlt").write_text("`verilator_config\n" + "".join(rules))
    return path


def compile_design(
    verilator: Compiler, arguments: Sequence[str], directory: Path, shown: Sequence[tuple[str, str]]
) -> Path:
    """Return the test bench, linked with the design that `arguments` name.

    It can read the variables that are `shown`, by module and name. To show all would include
    genvars, for which some versions write C++ that does not compile.
    """
    cxx, sources = find_cxx(), sorted(HARNESS_DIR.glob("rtl_*"))
    printed = verilator.run(["--getenv", "VERILATOR_ROOT"], directory, "name its folder")
    include = Path(printed.decode().strip()) / "include"
    flags = [*_BENCH_FLAGS, f"-I{include}", f"-I{include / 'vltstd'}"]

    def compile_together(files: Sequence[object], more: list[str], folder: Path) -> None:
        """Compile the files as one unit, so that Verilator's headers are read once."""
        (folder / "all.cpp").write_text("".join(f'#include "{file}"\n' for file in files))
        cxx.run([*flags, "-I.", "all.cpp", *more], folder, "compile the simulation")

    def make_library(path: Path) -> None:
        compile_together(_LIBRARY, ["-O1", "-c", "-o", path.name], path.parent)

    library = cached([verilator, cxx, flags], ".o", make_library)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        output = [
            "--cc",
            "--prefix",
            "Vdesign",
            "--Mdir",
            scratch,
            str(write_public(folder, shown)),
        ]
        verilator.run([*output, *arguments], directory, "read the design")
        # Some versions comment multi-dimensional arrays out of the symbol table, yet they work.
        for table in folder.glob("Vdesign__Syms*.cpp"):
            table.write_bytes(table.read_bytes().replace(b"//UNSUP ", b""))
        for source in sources:
            shutil.copy(source, folder)
        code = sorted(file for file in folder.iterdir() if file.suffix in (".cpp", ".hpp", ".h"))

        def make(path: Path) -> None:
            units = [file.name for file in code if file.suffix == ".cpp"]
            compile_together(units, ["-O2", str(library), "-o", str(path)], folder)

        return cached([library, [sha256(file.read_bytes()) for file in code]], ".sim", make)
