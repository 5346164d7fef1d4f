"""Defines ChipWhisperer's target boards as platforms. targets/src/boards/ has their firmware."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from leakbench.errors import BuildError
from leakbench.results import Channel
from leakbench.settings import PlatformSettings
from leakbench.targets.cache import stored
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.platforms.bare_metal import CORTEX_M0, CORTEX_M4
from leakbench.targets.platforms.image import RAM, Image, MemoryMap, firmware_source
from leakbench.targets.platforms.scope_settings import MicrocontrollerSettings
from leakbench.targets.sources import BOARDS_DIR
from leakbench.targets.toolchain.build import Build, Builder, Capability
from leakbench.targets.toolchain.compiled import CompiledPlatform
from leakbench.targets.toolchain.compilers import Compiler
from leakbench.targets.toolchain.harness import Callees
from leakbench.targets.toolchain.objects import Link
from leakbench.targets.toolchain.recipe import make_build

TRIGGER_LEAD_CYCLES = 4  # cycles from the firmware's trigger to the function's first instruction
_SHARED_SOURCES = ("start.c", "serial.c", "commands.c", "draw.c", "bracket.S")


@dataclass(frozen=True, kw_only=True)
class Board(CompiledPlatform):
    """Builds firmware for a target board, compiled as for `base`, which emulates the same core."""

    base: CompiledPlatform
    chip: str
    memory: MemoryMap
    has_fpu: bool
    scope: str  # the model of ChipWhisperer scope that it is sold with
    timer_overhead: int = 8  # the modelled cycles that its timer counts besides the function's
    offers: frozenset[Capability] = frozenset({Capability.TRACES})
    pointer_size: int = 4
    simulated: bool = False
    trace_source: str | None = "board"
    settings_type: type[PlatformSettings] = MicrocontrollerSettings
    packages: tuple[str, ...] = ("chipwhisperer",)
    usual_gcc: str = "arm-none-eabi-gcc"

    @property
    def is_stm32(self) -> bool:
        return self.chip.startswith("STM32")

    def runs(self, manifest: Manifest) -> bool:
        """Return whether the manifest allows this board, or the emulated core that it has."""
        return not manifest.uses_registers and (super().runs(manifest) or self.base.runs(manifest))

    def channels(self, manifest: Manifest) -> Collection[Channel]:
        return ["power"]

    def why_unusable(self, compiler: Compiler, level: str) -> str | None:
        return self.base.why_unusable(compiler, level)

    def make(self, builder: Builder, manifest: Manifest, compiler: Compiler, opt: str) -> Build:
        if firmware := self.own_keys(manifest).firmware:
            raise BuildError(
                f"{firmware.name} is linked already, and {self.name} needs "
                "leakbench's own firmware around the function: name its sources, objects or "
                "static library"
            )
        return make_build(builder, manifest, self, compiler, opt)

    def own_keys(self, manifest: Manifest) -> Manifest:
        return manifest.on(self.base.name, self.name)

    def with_hard_float(self) -> "Board | None":
        base = self.base.with_hard_float()
        return replace(self, base=base) if base else None

    def rust_target(self) -> str | None:
        return self.base.rust_target()

    def cxx_flags(self, compiler: Compiler) -> list[str]:
        return self.base.cxx_flags(compiler)

    def generated_sources(self, manifest: Manifest, callees: Callees) -> list[str]:
        if manifest.fpu and not self.has_fpu:
            raise BuildError(
                f"{manifest.name} has fpu = true or hard-float code, and {self.name} has no FPU"
            )
        return [firmware_source(manifest, callees, self.pointer_size)]

    def image(self, program: Path) -> Image:
        return Image(program, self.name, self.memory)

    def finished(self, program: Path, manifest: Manifest) -> Path:
        image = self.image(program)
        image.check_fit(manifest.name)
        return image.stamped()

    def accepts(self, compiler: Compiler) -> bool:
        return self.base.accepts(compiler)

    def flags(self, compiler: Compiler, fpu: bool) -> list[str]:
        return self.base.flags(compiler, fpu)

    def runtime(self) -> tuple[list[Path], list[str]]:
        sources, flags = self.base.runtime()
        own = [
            BOARDS_DIR / name
            for name in (*_SHARED_SOURCES, "stm32.c" if self.is_stm32 else "sam4s.c")
        ]
        return [*sources, *own], [
            *flags,
            f"-I{BOARDS_DIR}",
            f"-DLB_{self.chip}",
            f"-DLB_HEAP_BYTES={self.memory.ram // 4}",
        ]

    def link(self, compiler: Compiler, fpu: bool) -> Link:
        how = self.base.link(compiler, fpu)
        flash, stack_top = self.memory.flash_start, RAM + self.memory.ram
        places = f"lb_flash = {flash:#x};\nlb_stack_top = {stack_top:#x};\n"
        script = stored(places.encode() + (BOARDS_DIR / "board.ld").read_bytes(), ".ld")
        return replace(how, flags=[*how.flags, "-Wl,-e,lb_reset"], script=script)


BOARDS = {
    board.name: board
    for board in (
        Board(
            name="cwlite-arm",
            base=CORTEX_M4,
            core=CORTEX_M4.core,
            chip="STM32F3",
            memory=MemoryMap(0x0800_0000, 256 << 10, 40 << 10),
            has_fpu=True,
            scope="lite",
        ),
        Board(
            name="cw308-stm32f4",
            base=CORTEX_M4,
            core=CORTEX_M4.core,
            chip="STM32F4",
            memory=MemoryMap(0x0800_0000, 1024 << 10, 128 << 10),
            has_fpu=True,
            scope="lite",
        ),
        Board(
            name="cwhusky-sam4s",
            base=CORTEX_M4,
            core=CORTEX_M4.core,
            chip="SAM4S",
            memory=MemoryMap(0x0040_0000, 128 << 10, 64 << 10),
            has_fpu=False,
            scope="husky",
        ),
        Board(
            name="cwnano",
            base=CORTEX_M0,
            core=CORTEX_M0.core,
            chip="STM32F0",
            memory=MemoryMap(0x0800_0000, 32 << 10, 4 << 10),
            has_fpu=False,
            scope="nano",
            timer_overhead=10,
        ),
    )
}
