"""Defines what a platform is, the builds that it makes, and the builder that shares their work."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast, get_args

from leakbench.errors import BuildError
from leakbench.results import BuildRecord, Channel
from leakbench.settings import PlatformSettings
from leakbench.targets.cache import sha256
from leakbench.targets.elf.program import Program
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.sources import SOURCE_ROOT
from leakbench.targets.toolchain import harness
from leakbench.targets.toolchain.compilers import BUNDLED, Compiler, find_compiler
from leakbench.targets.toolchain.objects import Elsewhere
from leakbench.targets.toolchain.places import Places

T = TypeVar("T")


class Capability(Enum):
    """Something that a platform offers, and that a check may need."""

    NATIVE_EXECUTION = auto()  # it runs on this machine: under valgrind, or against the real clock
    EMULATION = auto()  # each instruction of a call can be followed
    CYCLE_COUNTS = auto()  # a model gives the cycles of each call
    TRACES = auto()  # its `trace_source` yields leakage traces


@dataclass(frozen=True, kw_only=True)
class Platform(ABC):
    """Somewhere that a target runs. It builds targets, and says what it offers to the checks."""

    name: str
    offers: frozenset[Capability]
    pointer_size: int
    simulated: bool  # whether its figures come from a model
    core: str | None = None  # the name under which simulator/ knows what runs its builds
    trace_source: str | None = None  # the name under which capture/ knows what yields its traces
    portable: bool = False  # whether a cluster's worker can run its builds
    settings_type: type[PlatformSettings] = PlatformSettings
    packages: tuple[str, ...] = ()  # whose versions a run on it records

    @abstractmethod
    def runs(self, manifest: Manifest) -> bool:
        """Return whether the target is of a kind that it runs, and its manifest allows that."""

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
        """Return a sentence if a compiler that a sweep has found can build nothing for it."""
        return None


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

    def for_platform(self, platform: Platform) -> "Build | None":
        """Return the same target built for another platform, if it can be."""
        compilers = [self.compiler, find_compiler(BUNDLED)]
        toolchains = platform.toolchains(self.described, compilers, [self.opt])
        if not (toolchains and platform.runs(self.described)):
            return None
        try:
            return self.builder.build(self.described, platform, toolchains[0][0], self.opt)
        except BuildError:
            return None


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
        made = self.once(key, lambda: replace(platform.make(self, manifest, compiler, opt)))
        return replace(made)
