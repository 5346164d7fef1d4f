"""Builds a Rust file or crate into a static library, with the user's own toolchain.

The user's code is built as an ordinary Rust library. rustc then bundles it, with all that it
depends on, under targets/src/libc/runtime.rs, which adds what a crate without `std` leaves to its
program.
"""

import json
import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from leakbench.errors import BuildError, MissingToolError
from leakbench.targets.cache import cache_directory, cached, sha256, stored
from leakbench.targets.elf.archives import members_of
from leakbench.targets.manifests.languages import CRATE
from leakbench.targets.sources import LIBC_DIR
from leakbench.targets.toolchain.compilers import RUSTC, ToolError, run_tool
from leakbench.targets.toolchain.flags import out_of_line_options

INSTALL_ADVICE = "install Rust, as with rustup"
_RUNTIME = LIBC_DIR / "runtime.rs"
_BITCODE = b"BC\xc0\xde"
# Adds our flags for each crate of the target. Cargo's own ways to give flags replace one another,
# so with those either ours or the project's would be lost.
_RUSTC_WRAPPER = b"""#!/bin/sh
case "$*" in
*" --emit=dep-info"*" --target "*) RUSTC_BOOTSTRAP=$LB_UNSTABLE exec "$@" "@$LB_FLAGS_FILE" ;;
esac
exec "$@"
"""
# What the run-time leaves out if rustc says that the user's code has its own.
_CLASHES = {
    "own_panic_handler": re.compile(r"duplicate lang item.*panic_impl"),
    "own_allocator": re.compile(r"conflicts with global allocator"),
}


def _ask_rustc(directory: Path, *question: str) -> str:
    if not shutil.which(RUSTC):
        raise MissingToolError(f"rustc is not on PATH: {INSTALL_ADVICE}.")
    return run_tool(RUSTC, [RUSTC, *question], directory, "identify itself").decode().strip()


def rustc_version(directory: Path) -> str:
    """Return the version of the rustc that a folder gets, which rust-toolchain.toml can choose."""
    return _ask_rustc(directory, "--version")


def has_target(target: str, directory: Path) -> bool:
    """Return whether Rust's standard library for a target is installed."""
    folder = Path(_ask_rustc(directory, "--print", "target-libdir", "--target", target))
    return any(folder.glob("libcore-*.rlib"))


@dataclass(frozen=True)
class RustBuild:
    """Builds one .rs file or Cargo.toml at one level. Without a `target`, it is for the host."""

    source: Path
    features: tuple[str, ...]
    default_features: bool
    level: str
    target: str | None
    lto: bool
    merges_functions: bool  # whether functions with the same code may become one
    out_of_line: tuple[str, ...] = ()  # the symbols of functions that must not be inlined

    @cached_property
    def version(self) -> str:
        return rustc_version(self.source.parent)

    @cached_property
    def _triple(self) -> str:
        folder = self.source.parent
        if not self.target:
            return _ask_rustc(folder, "-vV").partition("host: ")[2].split()[0]
        if not has_target(self.target, folder):
            raise MissingToolError(
                f"Rust's standard library for {self.target} is not installed: run "
                f"`rustup target add {self.target}`."
            )
        return self.target

    @property
    def _code_flags(self) -> list[str]:
        """Return the flags for all crates. Stacks on the host need unwind tables."""
        options = [f"-Cllvm-args={option}" for option in out_of_line_options(self.out_of_line)]
        options += [] if self.merges_functions else ["-Zmerge-functions=disabled"]
        return [*([] if self.target else ["-Cforce-unwind-tables=yes"]), *options]

    @property
    def _unstable(self) -> str:
        """Return the value of RUSTC_BOOTSTRAP, with which a stable rustc takes a -Z flag."""
        return os.environ.get("RUSTC_BOOTSTRAP", "") if self.merges_functions else "1"

    @property
    def flags(self) -> list[str]:
        return [
            *(f"--target={self._triple}", f"-Copt-level={self.level[1:]}", "-Cdebuginfo=2"),
            *("-Cpanic=abort", *self._code_flags),
        ]

    def static_library(self) -> Path:
        with tempfile.TemporaryDirectory() as scratch:
            files = self._crate() if self.source.name == CRATE else [self._file(Path(scratch))]
            read = [sha256(path.read_bytes()) for path in sorted([*files, _RUNTIME])]
            key = [self.version, self.flags, self.lto, sorted(read)]
            return cached(key, ".a", lambda target: self._bundle(files, target))

    def _rustc(self, arguments: list[str], doing: str) -> None:
        common = ["--edition=2021", "-Cdebug-assertions=off", "--cap-lints=allow", *self.flags]
        environment = {"RUSTC_BOOTSTRAP": self._unstable}
        run_tool(RUSTC, [RUSTC, *common, *arguments], self.source.parent, doing, environment)

    def _file(self, scratch: Path) -> Path:
        """Compile a single file, and return its library."""
        name = "_" * self.source.stem[:1].isdigit() + re.sub(r"\W", "_", self.source.stem)
        library = scratch / f"lib{name}.rlib"
        arguments = ["--crate-type=rlib", f"--crate-name={name}", str(self.source)]
        arguments += [f'--cfg=feature="{feature}"' for feature in self.features]
        self._rustc([*arguments, "-o", str(library)], f"compile {self.source.name}")
        return library

    def _crate(self) -> list[Path]:
        """Build a crate in its release profile. Return its dependencies' files, then its own."""
        profile = {"OPT_LEVEL": self.level[1:], "DEBUG": "2", "PANIC": "abort", "STRIP": "none"}
        profile |= {"SPLIT_DEBUGINFO": "off"} | ({"LTO": "fat"} if self.lto else {})
        folder = cache_directory() / f"cargo-{sha256(repr(self).encode())[:16]}"
        command = [
            *("cargo", "rustc", "--lib", "--release", "--crate-type=rlib", "--quiet"),
            *(
                f"--manifest-path={self.source}",
                f"--target={self._triple}",
                f"--target-dir={folder}",
            ),
            *([] if self.default_features else ["--no-default-features"]),
            "--message-format=json-render-diagnostics",
            *(f"--features={feature}" for feature in self.features),
        ]
        if not shutil.which("cargo"):
            raise MissingToolError(f"cargo is not on PATH: {INSTALL_ADVICE}.")
        environment = {f"CARGO_PROFILE_RELEASE_{key}": value for key, value in profile.items()}
        wrapper = stored(_RUSTC_WRAPPER, ".sh")
        wrapper.chmod(0o755)
        environment |= {
            "RUSTC_WRAPPER": str(wrapper),
            "LB_FLAGS_FILE": str(
                stored("".join(f"{f}\n" for f in self._code_flags).encode(), ".txt")
            ),
            "LB_UNSTABLE": self._unstable,
        }
        output = run_tool("cargo", command, self.source.parent, f"build {self.source}", environment)
        messages = (json.loads(line) for line in output.splitlines() if line.startswith(b"{"))
        # Cargo reports a crate after all that it depends on.
        names = (name for message in messages for name in message.get("filenames", ()))
        return [Path(name) for name in names if name.endswith((".rlib", ".so"))]

    def _bundle(self, files: list[Path], target: Path) -> None:
        """Write the static library, given the files of the dependencies and then of the code."""
        # A crate whose profile asks for link-time optimisation holds bitcode, and no machine code.
        lto = self.lto or any(member.startswith(_BITCODE) for member in members_of(files[-1]))
        arguments = [
            *("--crate-type=staticlib", str(_RUNTIME), "-o", str(target)),
            *(f"--extern=under_test={files[-1]}", *(["-Clto"] if lto else [])),
            *dict.fromkeys(f"-Ldependency={path.parent}" for path in files),
        ]
        while True:
            try:
                return self._rustc(arguments, f"make a static library of {self.source.name}")
            except ToolError as error:
                clashes = (name for name, text in _CLASHES.items() if text.search(error.output))
                if not (more := {f"--cfg={name}" for name in clashes}.difference(arguments)):
                    raise
                arguments += more


def explained_rust(error: ToolError, platform: str) -> BuildError:
    """Return rustc's error, with advice before it if the code needs `std` on a core."""
    if "can't find crate for `std`" not in error.output:
        return error
    return BuildError(
        f"The code uses `std`, which {platform} lacks: build it as `#![no_std]`, as "
        "default_features = false may do, or set "
        f'platforms = ["host"].\n{error}'
    )
