"""Compiles the C, C++ and assembly of one build: its sources, and the call after its `header`."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from leakbench.errors import BuildError
from leakbench.targets.cache import stored
from leakbench.targets.elf.program import Program
from leakbench.targets.manifests.languages import Language, language_of
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.sources import HARNESS_DIR, INCLUDE_DIR
from leakbench.targets.tables import headers_for
from leakbench.targets.toolchain import harness, wrapper
from leakbench.targets.toolchain.build import Builder, Capability
from leakbench.targets.toolchain.compile_commands import CompileCommands
from leakbench.targets.toolchain.compiled import CompiledPlatform
from leakbench.targets.toolchain.compilers import Compiler, ToolError, find_compiler
from leakbench.targets.toolchain.flags import (
    are_self_contained,
    for_language,
    in_zigs_spelling,
    link_time_flags,
    out_of_line_options,
)
from leakbench.targets.toolchain.missing import explained_compile
from leakbench.targets.toolchain.objects import compile_source


@dataclass(frozen=True)
class Translator:
    """Compiles the files of one manifest, for one platform, compiler and level.

    `out_of_line` has the symbol of each function that must not be inlined, with the name of the
    compilation unit that defines it.
    """

    builder: Builder
    manifest: Manifest
    platform: CompiledPlatform
    compiler: Compiler
    opt: str
    cflags: Sequence[str]
    out_of_line: Sequence[tuple[str, str]] = ()

    @property
    def common_flags(self) -> list[str]:
        """Return the flags that the harness shares with the user's code."""
        ours = [f"-I{INCLUDE_DIR}", f"-I{HARNESS_DIR / 'include'}", "-DLEAKBENCH"]
        return [*self.platform.flags(self.compiler, self.manifest.fpu), *ours]

    def flags(self, source: Path | None, language: Language | None) -> list[str]:
        """Return the flags of a source, or with None those of a file that leakbench generates."""
        manifest = self.manifest
        tables = headers_for(manifest.tables, manifest.parameters)
        flags = [
            *self.compiler.level_flags(self.opt),
            *(self.platform.cxx_flags(self.compiler) if language == "c++" else []),
            *(f"-I{manifest.resolve(folder)}" for folder in manifest.include_dirs),
            *self.common_flags,
            *self._from_database(source, language),
            *(f"-D{definition}" for definition in manifest.defines),
            *(flag for header in tables for flag in ("-include", str(header))),
            *self.cflags,
        ]
        if self.compiler.kind == "zig":
            flags = [*map(in_zigs_spelling, flags)]
        # A function that is merged with a declassified one would be declassified too.
        if self.compiler.kind == "gcc" and manifest.declassify:
            flags.append("-fno-ipa-icf")
        if self.compiler.kind != "gcc" and language != "assembly":
            options = out_of_line_options(symbol for symbol, _ in self.out_of_line)
            flags += [word for option in options for word in ("-mllvm", option)]
        return for_language(flags, language)

    @cached_property
    def link_time_flags(self) -> list[str]:
        """Return the flag that has the link optimised, if the flags of any source ask for that."""
        own = [self._from_database(source, language_of(source)) for source in self._in_database]
        asked = (link_time_flags([*flags, *self.cflags]) for flags in [[], *own])
        return next(filter(None, asked), [])

    def without_lto(self) -> "Translator":
        """Return a translator whose objects are machine code, so that their symbols can be read."""
        return replace(self, cflags=[*self.cflags, "-fno-lto"]) if self.link_time_flags else self

    def notes(self) -> list[str]:
        """Return a sentence on the flags in `compile_commands` that the build lacks, if any."""
        if not (name := self.manifest.compile_commands):
            return []
        flags = (flag for each in self._in_database for flag in self._database(name).left_out(each))
        given = " ".join(self.cflags)
        lacked = " ".join(dict.fromkeys(flag for flag in flags if flag not in given))
        note = f"The build lacks these flags of {name}, which may change the code: {lacked}."
        return [f"{note} Add those that matter to `cflags`."] if lacked else []

    def _database(self, name: str) -> CompileCommands:
        path = self.manifest.resolve(name)
        return self.builder.once(path, lambda: CompileCommands(path))

    @cached_property
    def _in_database(self) -> list[Path]:
        """Return the sources that `compile_commands` has."""
        manifest, name = self.manifest, self.manifest.compile_commands
        files = [manifest.header_path, *manifest.sources_in("c", "c++")]
        return [each for each in files if name and each and each in self._database(name)]

    def _from_database(self, source: Path | None, language: Language | None) -> Sequence[str]:
        """Return a file's flags in `compile_commands`, or those of the first source there."""
        manifest = self.manifest
        if not manifest.compile_commands:
            return []
        database = self._database(manifest.compile_commands)
        if not (source and source in database):
            like = self._sources_by_language.get(language, [])
            others = [manifest.header_path, *like, *manifest.sources_in("c", "c++", "assembly")]
            source = next((each for each in others if each and each in database), None)
        if not source:
            raise BuildError(
                f"{manifest.path.name}: `compile_commands`: {manifest.compile_commands} has none "
                "of the `sources`. If the project has moved since its build, build it again"
            )
        on_x86 = self.is_native and self.compiler.machine.startswith("x86_64")
        return database.flags_of(source, manifest.defines, on_x86)

    @cached_property
    def _sources_by_language(self) -> dict[Language | None, list[Path]]:
        return {"c": self.manifest.sources_in("c"), "c++": self.manifest.sources_in("c++")}

    @property
    def is_native(self) -> bool:
        return Capability.NATIVE_EXECUTION in self.platform.offers

    def _compile(self, source: Path, flags: list[str], what: str) -> Path:
        job = self.compiler, self._with_noipa(source), tuple(flags), self.manifest.directory
        how = what, self.builder.elsewhere, are_self_contained(self.cflags)
        try:
            return self.builder.once(job, lambda: compile_source(*job, *how))
        except ToolError as error:
            raise explained_compile(error, self.manifest, self.platform.name) from None

    def _with_noipa(self, source: Path) -> Path:
        """Return a source, or one that includes it and tells GCC to keep its functions as they are.

        GCC has no option for one function, but takes an attribute even after the definition.
        """
        own = [symbol for symbol, unit in self.out_of_line if Path(unit).name == source.name]
        if not own or self.compiler.kind != "gcc" or language_of(source) != "c":
            return source
        lines = (f"__typeof__({symbol}) {symbol} __attribute__((noipa));\n" for symbol in own)
        return stored(f'#include "{source}"\n{"".join(lines)}'.encode(), ".c")

    def object_of(self, source: Path) -> Path:
        what, gcc, language = source.name, self.platform.usual_gcc, language_of(source)
        flags = self.flags(source, language)
        if language == "assembly" and self.is_native:
            what += " for the host (if it is for another machine, set `platforms`)"
        elif language == "assembly" and self.compiler.kind != "gcc":
            try:
                return self._compile(
                    source,
                    flags,
                    f"{what} (GNU's assembler accepts more, and is used if {gcc} is on PATH: "
                    "`leakbench doctor` says how to get it)",
                )
            except BuildError:
                if not shutil.which(gcc):
                    raise
            return replace(self, compiler=find_compiler(gcc)).object_of(source)
        return self._compile(source, flags, what)

    def _after_header(self, text: str) -> tuple[Path, list[str]]:
        """Return a file that holds `text`, and the flags that put the `header` before it."""
        is_cxx = wrapper.is_cxx(self.manifest)
        flags = [*self.flags(None, "c++" if is_cxx else "c"), *self.compiler.keep_statics]
        source = stored(text.encode(), ".cpp" if is_cxx else ".c")
        return source, [*flags, "-include", str(self.manifest.header_path)]

    def evaluate(self, expressions: Sequence[str]) -> list[int]:
        """Return the values of constant expressions, compiled after the manifest's header."""
        source, flags = self._after_header(harness.constants(expressions))
        what = f"the `ctype` and members that the manifest names, after {self.manifest.header}"
        return Program(self._compile(source, [*flags, "-fno-lto"], what)).constants(
            harness.CONSTANTS
        )

    def wrapper(self, sized: Manifest) -> Path:
        """Return the object that calls the function after the header."""
        what = f"a call of {sized.function} with the manifest's `args`, after {sized.header}"
        if not wrapper.is_cxx(sized):
            return self._compile(*self._after_header(wrapper.in_c(sized)), what)
        try:
            return self._compile(*self._after_header(wrapper.in_cxx(sized, adapting=False)), what)
        except ToolError:
            return self._compile(*self._after_header(wrapper.in_cxx(sized, adapting=True)), what)

    def expanded_names(self) -> tuple[str, str | None]:
        """Return the names of the function and of the window, after the header's macros."""
        manifest = self.manifest
        probe, flags = self._after_header(wrapper.name_probe(manifest))
        flags += self.compiler.language_flags(language_of(probe))
        doing = f"read {manifest.header}"
        text = self.compiler.run([*flags, "-E", "-P", str(probe)], manifest.directory, doing)
        window, function = (word.decode(errors="replace") for word in text.split()[-2:])
        return function, manifest.window and window
