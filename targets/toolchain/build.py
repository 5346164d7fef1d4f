"""Defines what a platform is, the builds that it makes, and the builder that shares their work."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast, get_args

from leakbench.results import BuildRecord, Channel
from leakbench.settings import PlatformSettings
from leakbench.targets.cache import sha256
from leakbench.targets.elf.program import Program
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.sources import SOURCE_ROOT
from leakbench.targets.toolchain import harness
from leakbench.targets.toolchain.compilers import BUNDLED, PREBUILT, Compiler, find_compiler
from leakbench.targets.toolchain.declassify import Hooks
from leakbench.targets.toolchain.objects import RemoteCompile
from leakbench.targets.toolchain.places import Places

T = TypeVar("T")


class Capability(Enum):
    """Names something that a platform offers, and that a check may need."""

    NATIVE_EXECUTION = auto()  # it runs on this machine: under valgrind, or against the real clock
    EMULATION = auto()  # each instruction of a call can be followed
    CYCLE_COUNTS = auto()  # a model gives the cycles of each call
    TRACES = auto()  # its `trace_source` yields leakage traces


@dataclass(frozen=True, kw_only=True)
class Platform(ABC):
    """Describes where targets run: it builds them, and says what it offers to the checks."""

    name: str
    offers: frozenset[Capability]
    pointer_size: int
    simulated: bool  # whether its figures come from a model
    core: str | None = None  # the name of the model in simulator/ that runs its builds
    extensions: frozenset[str] = frozenset()  # those of its core, if they can be chosen
    trace_source: str | None = None  # the name of the source in capture/ that yields its traces
    portable: bool = False  # whether a cluster's worker can run its builds
    settings_type: type[PlatformSettings] = PlatformSettings
    packages: tuple[str, ...] = ()  # the Python packages whose versions a run on it records

    @abstractmethod
    def runs(self, manifest: Manifest) -> bool:
        """Return whether this platform runs this kind of target, and the manifest allows it."""

    @abstractmethod
    def toolchains(
        self, manifest: Manifest, compilers: Sequence[Compiler], levels: Sequence[str]
    ) -> list[tuple[Compiler, str]]:
        """Return the compiler and the level of each build of a target, given those of the run."""

    @abstractmethod
    def make(self, builder: "Builder", manifest: Manifest, compiler: Compiler, opt: str) -> "Build":
        """Build a target. `Builder.build` calls this once for each build of a run."""

    def channels(self, manifest: Manifest) -> Collection[Channel]:
        """Return the channels that the target's traces have."""
        return get_args(Channel)

    def why_unusable(self, compiler: Compiler, level: str) -> str | None:
        """Return why a compiler that a sweep found cannot build for this platform, or None."""
        return None


@dataclass(frozen=True)
class Build:
    """Holds a linked program, and what it was made from."""

    unsized_manifest: Manifest  # the manifest as it was loaded
    manifest: Manifest  # the same with this platform's table added, and each `ctype` sized
    platform: Platform
    compiler: Compiler
    opt: str
    flags: list[str]
    function: str  # its symbol, after macro expansion, as many libraries prefix their names
    window: str | None  # likewise the symbol of the manifest's `window` function
    path: Path
    builder: "Builder"
    hooks: Hooks = field(default_factory=Hooks, kw_only=True)
    rust_version: str = field(default="", kw_only=True)
    notes: Sequence[str] = field(default=(), kw_only=True)
    # Whether a call of this target is known to run out of `max_instructions` on this platform.
    hangs: bool = field(default=False, kw_only=True)

    @cached_property
    def harness(self) -> Program:
        """Return the program that leakbench linked, which is `program` unless that is firmware."""
        return Program(self.path)

    @cached_property
    def program(self) -> Program:
        return Program(self.manifest.firmware) if self.manifest.firmware else self.harness

    @cached_property
    def places(self) -> Places:
        return Places(self.manifest, self.program, self.function)

    @property
    def entry(self) -> int:
        """Return the address of the function under test, or of its wrapper if it has one."""
        return self.program.symbols[harness.WRAPPER if self.manifest.header else self.function]

    @cached_property
    def code_hash(self) -> str:
        """Return a hash of what is in memory when the program starts, less the linker's notes."""
        loaded = (s for s in self.program.sections if not s.name.startswith(".note"))
        return sha256(b"".join(s.start.to_bytes(8) + s.contents for s in loaded))

    @property
    def contents_hash(self) -> str:
        """Return the hash by which a store knows it. That of the file varies with its folder."""
        return sha256(b"".join(s.start.to_bytes(8) + s.contents for s in self.program.sections))

    @property
    def other_input_hashes(self) -> dict[str, str]:
        """Return hashes, by name, of the inputs other than the program that decide its traces."""
        return {}

    @cached_property
    def record(self) -> BuildRecord:
        return BuildRecord(
            target=self.manifest.name,
            platform=self.platform.name,
            compiler=self.compiler.name,
            opt=self.opt,
            compiler_version="; ".join(filter(None, [self.rust_version, self.compiler.version])),
            flags=[flag.replace(str(SOURCE_ROOT), "<leakbench>") for flag in self.flags],
            sha256=sha256((self.manifest.firmware or self.path).read_bytes()),
            manifest=self.manifest.path.name,
            directory=os.path.relpath(self.manifest.directory),
            parameters=self.manifest.parameters,
            manifest_sha256=sha256(b"".join(map(Path.read_bytes, self.manifest.files))),
            beside=self.other_input_hashes,
            notes=[*self.notes],
        )

    def for_platform(self, platform: Platform) -> "Build | None":
        """Return the same target built for another platform, or None if that does not run it."""
        compilers = [self.compiler, find_compiler(BUNDLED)]
        level = "O2" if self.opt == PREBUILT else self.opt
        toolchains = platform.toolchains(self.unsized_manifest, compilers, [level])
        if not (toolchains and platform.runs(self.unsized_manifest)):
            return None
        return self.builder.build(self.unsized_manifest, platform, *toolchains[0])


class Builder:
    """Makes and memoises the builds of one run, from any thread.

    A source that it has compiled once is not read again.
    """

    def __init__(self, elsewhere: RemoteCompile | None = None) -> None:
        self.elsewhere = elsewhere
        self._made: dict[object, Any] = {}
        self._locks: dict[object, threading.Lock] = {}

    def once(self, key: object, make: Callable[[], T]) -> T:
        """Return the result of `make`, which is called only the first time that `key` is seen."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._made:
                self._made[key] = make()
        return cast(T, self._made[key])

    def build(self, manifest: Manifest, platform: Platform, compiler: Compiler, opt: str) -> Build:
        """Return a fresh copy of the build, since its `Program` is not thread-safe."""
        key = manifest.path, manifest.name, platform.name, compiler, opt
        made = self.once(key, lambda: replace(platform.make(self, manifest, compiler, opt)))
        return replace(made)
