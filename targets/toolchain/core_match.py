"""Refuses flags and objects that are for another core than the platform's.

Such code may well run, but its verdict would rest on the wrong core's timing.
"""

import io
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from leakbench.errors import BuildError
from leakbench.targets.elf.archives import members_of
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.toolchain.build import Platform

# The values of Tag_CPU_arch, from the Addenda to the ABI for the Arm Architecture.
_ARCHITECTURES = {
    **dict.fromkeys(range(10), "Armv6 or older"),
    10: "Armv7",
    11: "Armv6-M",
    12: "Armv6-M",
    13: "Armv7E-M",
    14: "Armv8-A",
    15: "Armv8-R",
    16: "Armv8-M Baseline",
    17: "Armv8-M Mainline",
    21: "Armv8.1-M Mainline",
}
_ANY = "Armv6 or older"
_RISCV_FLOAT_ABI = 0x6  # the bits of e_flags
_CPU_FLAG = re.compile(r"(?:^|[\s,])-mcpu=([\w-]+)")


@dataclass(frozen=True)
class _Core:
    names: str  # a pattern for what -mcpu may say
    architecture: str
    older: tuple[str, ...] = ()  # the older architectures whose code it also runs


_CORES = {
    "cortex-m0": _Core("cortex-m0", "Armv6-M", (_ANY,)),
    "cortex-m3": _Core("cortex-m3", "Armv7-M", (_ANY, "Armv6-M", "Armv7")),
    "cortex-m4": _Core("cortex-m4", "Armv7E-M", (_ANY, "Armv6-M", "Armv7", "Armv7-M")),
    "cortex-m33": _Core(
        "cortex-m33",
        "Armv8-M Mainline",
        (_ANY, "Armv6-M", "Armv7", "Armv7-M", "Armv7E-M", "Armv8-M Baseline"),
    ),
    "cortex-a9": _Core("cortex-a9|generic.*", "Armv7-A", (_ANY, "Armv7")),
    "aarch64": _Core("cortex-a53|generic|baseline", ""),
    "rv32": _Core("(generic|baseline)(-rv32)?", ""),
    "rv64": _Core("(generic|baseline|rocket)(-rv64)?", ""),
}


def _wrong_core_error(manifest: Manifest, what: str, meant: str, platform: Platform) -> BuildError:
    own = [n for n, core in _CORES.items() if meant in (n, core.architecture)]
    advice = (
        f'Check it with --platform {own[0]}, and set platforms = ["{own[0]}"].'
        if own
        else "leakbench has no model of that core; its cores are " + ", ".join(_CORES) + "."
    )
    return BuildError(
        f"{manifest.path.name}: {what} is for {meant}, so a verdict with the timing of "
        f"{platform.name} would not hold for it. {advice}"
    )


def _other_cpu(names: Iterable[str], core: _Core) -> str | None:
    """Return the last of these CPU names, or None if there is none or it names `core`."""
    last = [name.lower().replace("_", "-") for name in names][-1:]
    return next((name for name in last if not re.fullmatch(core.names, name)), None)


def refuse_other_flags(manifest: Manifest, flags: Iterable[str], platform: Platform) -> None:
    """Refuse the user's flags if their -mcpu names another core."""
    core = _CORES.get(platform.core or "")
    if core and (other := _other_cpu(_CPU_FLAG.findall(" ".join(flags)), core)):
        raise _wrong_core_error(manifest, f"the flag -mcpu={other}", other, platform)


def _attributes(elf: Any) -> dict[str, Any]:
    section = elf.get_section_by_name(".ARM.attributes")
    parts = section.iter_subsections("aeabi") if section else ()
    scopes = (scope for part in parts for scope in part.iter_subsubsections("TAG_FILE"))
    return {each.tag: each.value for scope in scopes for each in scope.iter_attributes()}


def passes_floats_in_fpu(path: Path) -> bool:
    """Return whether an object, an archive or a program was built for a hard-float convention."""
    for contents in members_of(path):
        with suppress(ELFError):  # bitcode, or a file that the linker will refuse
            elf: Any = ELFFile(io.BytesIO(contents))
            if elf["e_machine"] == "EM_RISCV" and elf["e_flags"] & _RISCV_FLOAT_ABI:
                return True
            if elf["e_machine"] == "EM_ARM" and _attributes(elf).get("TAG_ABI_VFP_ARGS") == 1:
                return True
    return False


def _architecture_and_cpus(contents: bytes) -> tuple[str | None, list[str]]:
    """Return an object's Arm architecture, and the names that it gives its core."""
    try:
        elf: Any = ELFFile(io.BytesIO(contents))
        tags, strings = _attributes(elf), elf.get_section_by_name(".debug_str")
    except ELFError:
        return None, []  # bitcode, or a file that the linker will refuse
    # GCC's attribute names only the architecture, but its debugging information has its flags.
    recorded = re.findall(rb"GNU [^\0]* -mcpu=([\w-]+)", strings.data()) if strings else []
    named = [name for name in [tags.get("TAG_CPU_NAME", "")] if re.match("(?i)cortex", name)]
    number, architecture = tags.get("TAG_CPU_ARCH"), None
    if number is not None:
        architecture = _ARCHITECTURES.get(number, "a later Arm architecture")
        profile = chr(tags.get("TAG_CPU_ARCH_PROFILE", 0))
        architecture += f"-{profile}" if number == 10 and profile in "ARM" else ""
    return architecture, [*named, *(name.decode() for name in recorded[:1])]


def refuse_other_objects(manifest: Manifest, objects: dict[str, Path], platform: Platform) -> None:
    """Refuse objects and archives, given by name, whose attributes name another core.

    Code for an older core runs on a later one, and passes if the manifest names the platform.
    """
    core = _CORES.get(platform.core or "")
    if not (core and core.architecture):
        return
    intended = bool(manifest.platforms)
    for what, path in objects.items():
        for contents in members_of(path):
            architecture, names = _architecture_and_cpus(contents)
            if architecture in core.older and (intended or architecture == _ANY):
                continue
            differs = architecture if architecture not in (None, core.architecture) else None
            if other := _other_cpu(names, core) or differs:
                raise _wrong_core_error(manifest, what, other, platform)
