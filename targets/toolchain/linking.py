"""Links a manifest's objects with its prebuilt code, its `ldflags` and the run-time libraries."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.manifests.paths import anchored
from leakbench.targets.toolchain.compilers import ToolError
from leakbench.targets.toolchain.firmware import relocated_script
from leakbench.targets.toolchain.flags import expand_response_files
from leakbench.targets.toolchain.missing import explained_link, undefined_symbols
from leakbench.targets.toolchain.objects import link
from leakbench.targets.toolchain.translation import Translator


def _ldflags(manifest: Manifest, is_native: bool) -> list[str]:
    """Return the manifest's `ldflags`. On the host, a shared library is also found at run time."""
    given = expand_response_files(manifest.ldflags, manifest.directory, "ldflags")
    flags = anchored(given, manifest.directory)
    folders = [flag[2:] for flag in flags if flag.startswith("-L") and flag[2:]]
    return [*flags, *(f"-Wl,-rpath,{folder}" for folder in folders if is_native)]


def link_program(
    translator: Translator,
    objects: list[Path],
    rust: list[Path],
    libc: list[Path],
    wrapped: Iterable[str],
) -> Path:
    """Return the program of these objects, Rust's static libraries, and our C library.

    Calls of the `wrapped` symbols go to the harness.
    """
    manifest, platform = translator.manifest, translator.platform
    how = platform.link(translator.compiler, manifest.fpu)
    script = how.script.read_text(encoding="utf-8") if how.script else None
    if manifest.firmware and script:
        inputs, script = objects + libc, relocated_script(script)
    else:
        # Archives come before our C library, so that their own memcmp wins; and twice, since each
        # gives only the symbols that are undefined so far.
        archives = [*(path for path in manifest.prebuilt if path.suffix == ".a"), *rust]
        loose = [path for path in manifest.prebuilt if path not in archives]
        inputs = [*objects, *loose, *archives, *archives, *libc]
    ldflags, optimising = _ldflags(manifest, translator.is_native), translator.link_time_flags
    wraps = [f"-Wl,-wrap,{name}" for name in wrapped]
    how = replace(
        how, flags=[*how.flags, *optimising, *wraps], libraries=[*ldflags, *how.libraries]
    )
    while True:
        try:
            return link(how, inputs, script, translator.opt if optimising else "O2", not ldflags)
        except ToolError as error:
            undefined = "\n".join(undefined_symbols(error))
            needed = (library for names, library in how.on_demand if re.search(names, undefined))
            if not (more := [library for library in needed if library not in how.libraries]):
                raise explained_link(error, manifest, platform.name) from None
            how = replace(how, libraries=[*how.libraries, *more])
