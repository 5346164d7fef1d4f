"""Compile and link a manifest with its harness, for one platform, compiler and level."""

import os
import shutil
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

from leakbench.errors import BuildError
from leakbench.results import BuildRecord
from leakbench.targets import harness, image
from leakbench.targets.boards import Board
from leakbench.targets.cache import sha256, stored
from leakbench.targets.compilers import BUNDLED, Compiler, find_compiler
from leakbench.targets.core_match import refuse_other_flags, refuse_other_objects
from leakbench.targets.firmware import addresses_in, moved_aside
from leakbench.targets.flags import are_self_contained, expanded, link_time_flags
from leakbench.targets.manifest import Manifest
from leakbench.targets.objects import Elsewhere, compile_own, compile_source, link
from leakbench.targets.places import Places
from leakbench.targets.platforms import HOST, Platform
from leakbench.targets.program import Program
from leakbench.targets.prototype import check_prepare, check_prototype
from leakbench.targets.sources import HARNESS_DIR, INCLUDE_DIR, LIBC_DIR, SOURCE_ROOT
from leakbench.targets.structs import with_sizes
from leakbench.targets.tables import headers_for

T = TypeVar("T")


@dataclass(frozen=True)
class Build:
    """A linked program, and what it was made from."""

    described: Manifest
    manifest: Manifest  # the same, with this platform's sizes
    platform: Platform
    compiler: Compiler
    opt: str
    flags: list[str]
    function: str  # after macros: many libraries put a prefix on their names
    window: str | None  # likewise
    path: Path
    builder: "Builder"

    @cached_property
    def harness(self) -> Program:
        """What was linked here. Unless the manifest names firmware, that is the whole program."""
        return Program(self.path)

    @cached_property
    def program(self) -> Program:
        return Program(self.manifest.firmware) if self.manifest.firmware else self.harness

    @cached_property
    def places(self) -> Places:
        return Places(self.manifest, self.program, self.function)

    @property
    def entry(self) -> int:
        """The address of the function under test."""
        return self.program.symbols[harness.entry_name(self.manifest)]

    @cached_property
    def code_hash(self) -> str:
        """A hash of what is in memory when the program starts, less the linker's notes."""
        loaded = (s for s in self.program.sections if not s.name.startswith(".note"))
        return sha256(b"".join(s.start.to_bytes(8) + s.contents for s in loaded))

    @property
    def beside_program(self) -> dict[str, str]:
        """Hashes of what else decides its traces, by name."""
        return {}

    @cached_property
    def record(self) -> BuildRecord:
        return BuildRecord(
            target=self.manifest.name,
            platform=self.platform.name,
            compiler=self.compiler.name,
            opt=self.opt,
            compiler_version=self.compiler.version,
            flags=[flag.replace(str(SOURCE_ROOT), "<leakbench>") for flag in self.flags],
            sha256=sha256((self.manifest.firmware or self.path).read_bytes()),
            manifest=self.manifest.path.name,
            directory=os.path.relpath(self.manifest.directory),
            parameters=self.manifest.parameters,
            manifest_sha256=sha256(self.manifest.path.read_bytes()),
            beside=self.beside_program,
        )

    def on_host(self) -> "Build | None":
        """Return the same target built for this machine, if it can be."""
        compiler = self.compiler if HOST.accepts(self.compiler) else find_compiler(BUNDLED)
        if not (self.manifest.runs_on(HOST.name) and HOST.accepts(compiler)):
            return None
        try:
            return self.builder.build(self.described, HOST, compiler, self.opt)
        except BuildError:
            return None

    def with_dudect(self, header: Path) -> "Build":
        """Return the same host build, with another dudect.h in its harness."""
        return _Recipe(self.builder, self.described, self.platform, self.compiler, self.opt).make(
            header
        )


class Builder:
    """The builds of one run, for any thread. What it has once compiled, it does not read again."""

    def __init__(self, elsewhere: Elsewhere | None = None) -> None:
        self.elsewhere = elsewhere
        self._made: dict[object, Any] = {}
        self._locks: dict[object, threading.Lock] = {}

    def once(self, key: object, make: Callable[[], T]) -> T:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._made:
                self._made[key] = make()
        return cast(T, self._made[key])

    def build(self, manifest: Manifest, platform: Platform, compiler: Compiler, opt: str) -> Build:
        """Return a build that is the caller's own: its program is not for two threads at once."""
        key = manifest.path, manifest.name, platform.name, compiler, opt
        if manifest.rtl:
            from leakbench.targets.hardware.design import make_design  # which builds on this

            return replace(self.once(key, lambda: make_design(self, manifest, platform, compiler)))
        recipe = _Recipe(self, manifest, platform, compiler, opt)
        return replace(self.once(key, lambda: replace(recipe.make())))


def build(manifest: Manifest, platform: Platform, compiler: Compiler, opt: str) -> Build:
    return Builder().build(manifest, platform, compiler, opt)


@dataclass(frozen=True)
class _Recipe:
    builder: Builder
    manifest: Manifest
    platform: Platform
    compiler: Compiler
    opt: str

    @property
    def _common(self) -> list[str]:
        ours = [f"-I{INCLUDE_DIR}", f"-I{HARNESS_DIR / 'include'}", "-DLEAKBENCH"]
        return [*self.platform.flags(self.compiler, self.manifest.fpu), *ours]

    @cached_property
    def _cflags(self) -> list[str]:
        return expanded(self.manifest.cflags, self.manifest.directory)

    @cached_property
    def _flags(self) -> list[str]:
        manifest = self.manifest
        tables = headers_for(manifest.tables, manifest.parameters)
        return [
            *self.compiler.level_flags(self.opt),
            *(f"-I{manifest.resolve(folder)}" for folder in manifest.include_dirs),
            *self._common,
            *(f"-D{definition}" for definition in manifest.defines),
            *(flag for header in tables for flag in ("-include", str(header))),
            *self._cflags,
        ]

    @property
    def _with_header(self) -> list[str]:
        return [
            *self._flags,
            *self.compiler.keep_statics,
            "-include",
            str(self.manifest.header_path),
        ]

    def _compile(self, source: Path, flags: list[str], what: str) -> Path:
        job = self.compiler, source, tuple(flags), self.manifest.directory
        how = what, self.builder.elsewhere, are_self_contained(self._cflags)
        return self.builder.once(job, lambda: compile_source(*job, *how))

    def _object_of(self, source: Path) -> Path:
        what, gcc = source.name, self.platform.usual_gcc
        if source.suffix != ".c" and self.platform is HOST:
            what += " for the host (if it is for another machine, set `platforms`)"
        elif source.suffix != ".c" and self.compiler.kind != "gcc":
            try:
                return self._compile(
                    source,
                    self._flags,
                    f"{what} (GNU's assembler accepts more, and is used if {gcc} is on PATH: "
                    "`leakbench doctor` says how to get it)",
                )
            except BuildError:
                if not shutil.which(gcc):
                    raise
            return replace(self, compiler=find_compiler(gcc))._object_of(source)
        return self._compile(source, self._flags, what)

    def _evaluate(self, expressions: Sequence[str]) -> list[int]:
        source = stored(harness.constants(expressions).encode(), ".c")
        what = f"the `ctype` and members that the manifest names, after {self.manifest.header}"
        made = self._compile(source, [*self._with_header, "-fno-lto"], what)
        return Program(made).constants(harness.CONSTANTS)

    def _harness(self, manifest: Manifest, dudect: Path | None) -> tuple[list[Path], list[Path]]:
        """Return the objects of the harness, and those of the C library."""
        sources, flags = self.platform.runtime()
        flags = [*self.compiler.level_flags("O2"), *self._common, *flags]
        addresses = addresses_in(manifest, self.platform) if manifest.firmware else None
        jobs = [(stored(harness.invoker(manifest, addresses).encode(), ".c"), flags)]
        jobs += [(source, flags) for source in sources]
        if isinstance(self.platform, Board):
            jobs.append((stored(image.generated(manifest, self.platform).encode(), ".c"), flags))
        if manifest.randombytes:
            size = {"usize": "size_t", "u64": "uint64_t"}[manifest.randombytes_size]
            jobs.append((HARNESS_DIR / "randombytes.c", [*flags, f"-DLB_RANDOMBYTES_SIZE={size}"]))

        def compiled(source: Path, own: list[str]) -> Path:
            if dudect and source.name == "host_time.c":  # the user's header may read other files
                with_header = [*own, f"-iquote{dudect.parent}"]
                return compile_source(
                    self.compiler, source, with_header, SOURCE_ROOT, "the harness"
                )
            return compile_own(self.compiler, source, own)

        made = [(job[0].parent == LIBC_DIR, compiled(*job)) for job in jobs]
        return [each for libc, each in made if not libc], [each for libc, each in made if libc]

    def make(self, dudect: Path | None = None) -> Build:
        board = self.platform if isinstance(self.platform, Board) else None
        if board:
            image.refuse_unfit(self.manifest, board)
        refuse_other_flags(self.manifest, self._cflags, self.platform)
        manifest = with_sizes(self.manifest, self._evaluate, self.platform.pointer_size)
        sources = dict.fromkeys(manifest.resolve(source) for source in manifest.sources)
        # A header that is one of the sources is built as part of the wrapper, not twice.
        skipped = [manifest.header_path, *manifest.prebuilt]
        compiled = {source: self._object_of(source) for source in sources if source not in skipped}
        # Without flags of the user's, a C file is built for the platform's own core.
        given = {s: made for s, made in compiled.items() if s.suffix != ".c" or self._cflags}
        given |= {path: path for path in manifest.prebuilt}
        refuse_other_objects(manifest, {s.name: made for s, made in given.items()}, self.platform)
        objects = list(compiled.values())
        function, window = manifest.function, manifest.window
        if manifest.header:
            what = f"a call of {function} with the manifest's `args`, after {manifest.header}"
            wrapper = stored(harness.wrapper(manifest).encode(), ".c")
            objects.append(self._compile(wrapper, self._with_header, what))
            probe = str(stored(harness.name_probe(manifest).encode(), ".c"))
            text = self.compiler.run(
                [*self._with_header, "-E", "-P", probe], manifest.directory, what
            )
            inner, function = (word.decode(errors="replace") for word in text.split()[-2:])
            window = window and inner
        own, libc = self._harness(manifest, dudect)
        path = self._link(objects + own, libc)
        if board:
            linked = image.Image(path, board)
            linked.check_fit(manifest.name)
            path = linked.stamped()
        made = self.platform, self.compiler, self.opt, self._flags, function, window, path
        built = Build(self.manifest, manifest, *made, self.builder)
        _vet(built)
        return built

    def _link(self, objects: list[Path], libc: list[Path]) -> Path:
        manifest, how = self.manifest, self.platform.link(self.compiler, self.manifest.fpu)
        script = how.script.read_text(encoding="utf-8") if how.script else None
        optimising = link_time_flags(self._cflags)
        how, level = replace(how, flags=[*how.flags, *optimising]), self.opt if optimising else "O2"
        try:
            if manifest.firmware and script:
                return link(how, objects + libc, moved_aside(script))
            # Archives come before our C library, so that their own memcmp wins; and twice, since
            # each gives only what has been asked for.
            archives = [path for path in manifest.prebuilt if path.suffix == ".a"]
            loose = [path for path in manifest.prebuilt if path not in archives]
            return link(how, [*objects, *loose, *archives, *archives, *libc], script, level)
        except BuildError as error:
            said = f"{error}\n"
            missing = {
                manifest.function: _undefined(manifest),
                manifest.prepare: (
                    f"`prepare`: no source defines {manifest.prepare}, or it is static."
                ),
                "randombytes": _NO_RANDOMBYTES,
                "PQCLEAN_randombytes": _NO_RANDOMBYTES,
            }
            hints = [
                hint
                for name, hint in missing.items()
                if f"undefined symbol: {name}\n" in said or f"reference to `{name}'" in said
            ]
            if manifest.prebuilt:
                hints.append(
                    f"If the prebuilt code is not for {self.platform.name}, set `platforms`. "
                    "On a core, it must pass floats in integer registers."
                )
            raise BuildError("\n".join([*hints, str(error)])) from None


_NO_RANDOMBYTES = (
    'To have randombytes() supplied, give its role: randombytes = "secret" or "random".'
)


def _vet(built: Build) -> None:
    manifest, program = built.manifest, built.program
    if harness.entry_name(manifest) not in program.symbols:
        raise BuildError(_undefined(manifest))
    check_prototype(manifest, program.function(built.function), built.platform.pointer_size)
    if manifest.prepare:
        check_prepare(manifest, program.function(manifest.prepare), built.platform.pointer_size)
    if built.window and built.platform.simulated and not program.always_called(built.window):
        raise BuildError(
            f"{manifest.path.name}: `window`: {built.window} is not linked, or the compiler has "
            "inlined or copied it. Check its name, and make it noinline and not static."
        )


def _undefined(manifest: Manifest) -> str:
    return (
        f"{manifest.path.name}: `function`: no source defines {manifest.function}. Check its name "
        "and `sources`; if it is static or a macro, name the file that defines it as `header`."
    )
