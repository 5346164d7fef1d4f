"""Makes one build: it compiles a manifest's sources and harness, links them, and checks them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import cast

from leakbench.errors import BuildError
from leakbench.targets.cache import stored
from leakbench.targets.elf.names import readable
from leakbench.targets.manifests.languages import Language
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.sources import HARNESS_DIR, LIBC_DIR, SOURCE_ROOT
from leakbench.targets.toolchain import harness, wrapper
from leakbench.targets.toolchain.build import Build, Builder
from leakbench.targets.toolchain.compiled import CompiledPlatform
from leakbench.targets.toolchain.compilers import BUNDLED, RUSTC, Compiler, ToolError, find_compiler
from leakbench.targets.toolchain.core_match import (
    passes_floats_in_fpu,
    refuse_other_flags,
    refuse_other_objects,
)
from leakbench.targets.toolchain.declassify import Hooks, find_hooks
from leakbench.targets.toolchain.firmware import callees_in
from leakbench.targets.toolchain.flags import expand_response_files
from leakbench.targets.toolchain.generators import generators_source, supplied_names
from leakbench.targets.toolchain.harness import Callees
from leakbench.targets.toolchain.linking import link_program
from leakbench.targets.toolchain.missing import (
    undefined_function_hint,
)
from leakbench.targets.toolchain.objects import compile_harness_source, compile_source
from leakbench.targets.toolchain.prototype import check_prepare, check_prototype
from leakbench.targets.toolchain.replaced import Replaced
from leakbench.targets.toolchain.rust import RustBuild, explained_rust
from leakbench.targets.toolchain.structs import with_sizes
from leakbench.targets.toolchain.symbols import mangled_part, objects_with, symbol_for
from leakbench.targets.toolchain.translation import Translator
from leakbench.targets.toolchain.valgrind_wrappers import wrappers_source

_MUST_BE_INLINED = re.compile(r"inlining failed in call to \W*always_inline\W+(\w+)")  # GCC's error
_HARD_FLOAT_FLAGS = "-mfloat-abi=hard", "-mabi=lp64d"


def make_build(
    builder: Builder,
    manifest: Manifest,
    platform: CompiledPlatform,
    compiler: Compiler,
    opt: str,
    dudect: Path | None = None,
) -> Build:
    """Build a target. `dudect` is another dudect.h for the host's harness."""
    own = platform.own_keys(manifest)
    cflags = expand_response_files(own.cflags, own.directory)
    chosen = [flag for flag in cflags if flag.startswith("-march=")]
    if chosen and (tailored := platform.with_march(chosen[-1])):
        platform, cflags = tailored, [flag for flag in cflags if flag not in chosen]
    asked = any(flag in cflags for flag in _HARD_FLOAT_FLAGS)
    if (hard := platform.with_hard_float()) and (
        asked or any(map(passes_floats_in_fpu, own.prebuilt))
    ):
        platform, own = hard, own.model_copy(update={"fpu": True})
    refuse_other_flags(own, cflags, platform)
    for_c = find_compiler(BUNDLED) if compiler.name == RUSTC else compiler
    recipe = _Recipe(
        manifest, compiler, Translator(builder, own, platform, for_c, opt, cflags), dudect
    )
    return recipe.make()


def with_dudect_header(build: Build, header: Path) -> Build:
    """Return the same host build, with another dudect.h in its harness."""
    platform = cast(CompiledPlatform, build.platform)
    return make_build(
        build.builder, build.unsized_manifest, platform, build.compiler, build.opt, header
    )


@dataclass(frozen=True)
class _Recipe:
    """Compiles and links one build: one manifest, platform, compiler and level."""

    loaded: Manifest
    compiler: Compiler  # the one that results name
    translator: Translator
    dudect: Path | None

    @cached_property
    def manifest(self) -> Manifest:
        translator = self.translator
        return with_sizes(translator.manifest, translator.evaluate, self.platform.pointer_size)

    @property
    def platform(self) -> CompiledPlatform:
        return self.translator.platform

    def make(self) -> Build:
        built, entries = self._linked(), self.manifest.declassify
        if not entries:
            return built
        # A function that is inlined has no return at which its result could become public.
        program = built.program
        inlined = [
            found
            for name in (entry.function for entry in entries)
            for found in (*program.inlined(name), *program.cloned(name))
        ]
        recipe, built = self._with_out_of_line(inlined) if inlined else (self, built)
        hooks = find_hooks(self.manifest, built.program)
        if self.translator.is_native and built.program.header["e_machine"] != "EM_X86_64":
            why = "on the host, that needs x86-64"
            hooks = Hooks(unapplied=dict.fromkeys(range(len(entries)), why))
        elif self.translator.is_native and hooks.applied:
            built = recipe._linked([wrappers_source(hooks.applied)])
            hooks = find_hooks(self.manifest, built.program)
        symbols = dict.fromkeys(symbol for symbol, _ in inlined)
        hooks.out_of_line = [readable(each) for each in symbols if not built.program.inlined(each)]
        return replace(built, hooks=hooks)

    def _with_out_of_line(self, functions: list[tuple[str, str]]) -> tuple["_Recipe", Build]:
        """Return the recipe that keeps those of some functions out of line that it can."""
        recipe = replace(self, translator=replace(self.translator, out_of_line=functions))
        try:
            return recipe, recipe._linked()
        except ToolError as error:
            refused = _MUST_BE_INLINED.findall(error.output)
            if (rest := [each for each in functions if each[0] not in refused]) == functions:
                raise
            return self._with_out_of_line(rest)

    def _linked(self, assembly: Sequence[str] = ()) -> Build:
        """Return the build, with the text of further assembly files in its harness."""
        manifest, translator = self.manifest, self.translator
        objects = self._objects(translator)
        replaced = self._replaced(objects)
        if translator.link_time_flags and replaced.symbols:
            # The optimiser would inline a project's own generator before the linker replaces it.
            pairs = zip(objects, replaced.files, strict=False)
            objects = [plain if replaced.defines_one(plain) else each for each, plain in pairs]
        function, window = (
            translator.expanded_names() if manifest.header else (manifest.function, manifest.window)
        )
        callees = self._callees()
        own, libc = self._harness(callees, replaced, assembly)
        libraries, wrapped = self._rust_libraries(), replaced.symbols.values()
        linked = link_program(translator, objects + own, libraries, libc, wrapped)
        path = self.platform.finished(linked, manifest)
        language: Language = "c++" if manifest.sources_in("c++") else "c"
        rust = self._rust
        flags = rust.flags if rust and manifest.is_all_rust else translator.flags(None, language)
        made = self.platform, self.compiler, translator.opt, flags, function, window, path
        built = Build(
            self.loaded,
            manifest,
            *made,
            translator.builder,
            rust_version=rust.version if rust else "",
        )
        program = built.program
        if callees.entry not in program.symbols:
            raise BuildError(undefined_function_hint(manifest))
        function = self._symbol_after_header(function, built) if manifest.header else callees.entry
        built = replace(
            built, function=function, window=window and symbol_for(window, [program], manifest)
        )
        _check_build(built, callees)
        return replace(built, notes=[*translator.notes(), *replaced.notes(program)])

    def _replaced(self, objects: list[Path]) -> Replaced:
        if not supplied_names(self.manifest):
            return Replaced(self.manifest, [])
        if self.translator.link_time_flags:
            objects = self._objects(self.translator.without_lto())
        return Replaced(self.manifest, [*objects, *self.manifest.prebuilt, *self._rust_libraries()])

    def _symbol_after_header(self, function: str, built: Build) -> str:
        """Return the function's symbol. The compiler has chosen among any overloads."""
        found = {symbol for symbol, _ in built.program.functions_named(function)}
        return found.pop() if len(found) == 1 else function.removeprefix("::")

    def _objects(self, translator: Translator) -> list[Path]:
        """Return the objects of the user's sources, with that of the call after a `header`."""
        manifest = self.manifest
        # A header that is one of the sources is built as part of the wrapper, not twice.
        sources = [
            s for s in manifest.sources_in("c", "c++", "assembly") if s != manifest.header_path
        ]
        compiled = {source: translator.object_of(source) for source in sources}
        # Without flags of the user's, a C file is built for the platform's own core.
        assembled = manifest.sources_in("assembly")
        given = {s: made for s, made in compiled.items() if translator.cflags or s in assembled}
        given |= {path: path for path in manifest.prebuilt}
        refuse_other_objects(manifest, {s.name: made for s, made in given.items()}, self.platform)
        return [*compiled.values(), *([translator.wrapper(manifest)] if manifest.header else [])]

    @cached_property
    def _rust(self) -> RustBuild | None:
        manifest, translator = self.manifest, self.translator
        for source in manifest.sources_in("rust"):
            target, lto = self.platform.rust_target(), bool(translator.link_time_flags)
            kept = tuple(symbol for symbol, _ in translator.out_of_line)
            return RustBuild(
                source=source,
                features=tuple(manifest.features),
                default_features=manifest.default_features,
                level=translator.opt,
                target=target,
                lto=lto,
                merges_functions=not manifest.declassify,
                out_of_line=kept,
            )
        return None

    def _rust_libraries(self) -> list[Path]:
        if not (rust := self._rust):
            return []
        try:
            return [self.translator.builder.once(rust, rust.static_library)]
        except ToolError as error:
            raise explained_rust(error, self.platform.name) from None

    def _callees(self) -> Callees:
        manifest = self.manifest
        if manifest.firmware:
            return callees_in(manifest, self.platform, self.platform.elf_machine)
        entry = harness.WRAPPER if manifest.header else self._symbol(manifest.function)
        prepares_here = manifest.prepare_on != "host" or self.translator.is_native
        return Callees(
            entry, self._symbol(manifest.prepare) if manifest.prepare and prepares_here else None
        )

    def _symbol(self, name: str) -> str:
        """Return the symbol of a function that the harness calls."""
        symbol = symbol_for(
            name, objects_with(mangled_part(name), self._cxx_objects()), self.manifest
        )
        if "::" in symbol:
            raise BuildError(
                f"{self.manifest.path.name}: no source defines {name}. Check its name and "
                "`sources`; "
                "if it is inline or a template, name the file that defines it as `header`."
            )
        return symbol

    def _cxx_objects(self) -> Iterator[Path]:
        """Yield the files that may hold C++, as machine code, whose symbols can be read."""
        yield from map(self.translator.without_lto().object_of, self.manifest.sources_in("c++"))
        yield from self.manifest.prebuilt

    def _harness(
        self, callees: Callees, replaced: Replaced, assembly: Sequence[str]
    ) -> tuple[list[Path], list[Path]]:
        """Return the objects of the harness, and those of the C library."""
        manifest, compiler = self.manifest, self.translator.compiler
        sources, flags = self.platform.runtime()
        flags = [*compiler.level_flags("O2"), *self.translator.common_flags, *flags]
        texts = [
            *self.platform.generated_sources(manifest, callees),
            generators_source(manifest, replaced.symbols),
        ]
        sources = [
            stored(harness.invoker(manifest, callees).encode(), ".c"),
            *sources,
            *(stored(text.encode(), ".c") for text in texts if text),
            *(stored(text.encode(), ".s") for text in assembly),
        ]

        def compiled(source: Path) -> Path:
            if (
                self.dudect and source.name == "host_time.c"
            ):  # the user's header may read other files
                with_header = [*flags, f"-iquote{self.dudect.parent}"]
                return compile_source(compiler, source, with_header, SOURCE_ROOT, "the harness")
            return compile_harness_source(compiler, source, [*flags, f"-I{HARNESS_DIR}"])

        made = [(source.parent == LIBC_DIR, compiled(source)) for source in sources]
        return [each for libc, each in made if not libc], [each for libc, each in made if libc]


def _check_build(built: Build, callees: Callees) -> None:
    """Raise BuildError unless the linked functions and their prototypes fit the manifest."""
    manifest, program, word = built.manifest, built.program, built.platform.pointer_size
    # After a C++ header, the compiler has checked the call, and converted what it had to.
    if not (manifest.header and wrapper.is_cxx(manifest)):
        check_prototype(manifest, program.function(built.function), word)
    if callees.prepare:
        check_prepare(manifest, program.function(callees.prepare), word)
    if built.window and built.platform.simulated and not program.always_called(built.window):
        raise BuildError(
            f"{manifest.path.name}: `window`: {readable(built.window)} is not linked, or the "
            "compiler has inlined or copied it. Check its name, and make it noinline and not "
            "static. With -flto, GCC needs noipa."
        )
