"""Builds a manifest's Verilog into a simulation, and finds the signals that it names."""

import os
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from leakbench.errors import BuildError
from leakbench.results import Location
from leakbench.targets.cache import cache_directory, sha256, stored_folder
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.manifests.wiring import Watched
from leakbench.targets.tables import FAMILIES
from leakbench.targets.toolchain.build import Build, Builder, Platform
from leakbench.targets.toolchain.compilers import Compiler
from leakbench.targets.toolchain.places import Places
from leakbench.targets.verilog.channels import Signal, assign_channels, unindexed
from leakbench.targets.verilog.netlist import Declaration, Netlist, read_netlist
from leakbench.targets.verilog.ports import Pin, Port, connect
from leakbench.targets.verilog.verilator import AS_WRITTEN, FLAGS, compile_design

_TIMEOUT_SECONDS = 60


class _DesignPlaces(Places):
    """Counts every address as the user's code.

    The `fetch` of a design's trace is a digest, and not an address in the simulation.
    """

    def in_users_code(self, address: int) -> bool:
        return True


@dataclass(frozen=True)
class Design(Build):
    """Holds the build of a Verilog design, whose program is its Verilator simulation."""

    ports: list[Port]
    watched: dict[Watched, list[Signal]]
    unwatched: list[str]
    files: dict[str, str]  # the hash of each file that it reads at power-on, by name
    gates_clock: bool
    head: Declaration  # the top module's declaration

    @cached_property
    def places(self) -> Places:
        return _DesignPlaces(self.manifest, self.program, self.function)

    @property
    def other_input_hashes(self) -> dict[str, str]:
        assert self.manifest.rtl
        wiring = sha256(self.manifest.rtl.model_dump_json().encode())[:16]
        return {"[rtl] table": wiring} | {f"file {name}": each for name, each in self.files.items()}

    @property
    def most_toggles(self) -> int:
        return sum(signal.toggles for signals in self.watched.values() for signal in signals)

    def place_of(self, signal: Signal | None) -> Location:
        """Return where a signal is declared, or where the top module is if `signal` is None."""
        name, declared = (signal.name, signal.declared) if signal else (self.function, self.head)
        # Verilator may cut a file's name at a space.
        if not (declared and declared.path.is_file()) or declared.path.is_relative_to(
            cache_directory()
        ):
            return Location(function=name)
        return Location(
            function=name,
            file=os.path.relpath(declared.path, self.manifest.directory),
            line=declared.line,
            source=(self.places.text_of(declared.path, declared.line) or "").strip()[:300] or None,
        )


def include_folders(manifest: Manifest) -> list[Path]:
    """Return the include path. Generated tables come first, and so replace the defaults."""
    own = [manifest.resolve(folder) for folder in (*manifest.include_dirs, ".")]
    if manifest.tables is None:
        return own
    family = FAMILIES[manifest.tables].model_validate(manifest.parameters)
    return [stored_folder(family.verilog()), *own]


def make_design(
    builder: Builder, manifest: Manifest, platform: Platform, verilator: Compiler
) -> Design:
    assert manifest.rtl
    top, directory = manifest.function, manifest.directory
    flags = [
        *FLAGS,
        *("--top-module", top),
        *(f"-I{os.path.relpath(folder, directory)}" for folder in include_folders(manifest)),
        *(f"-D{definition}" for definition in manifest.defines),
        *(f"-G{name}={_literal(value)}" for name, value in manifest.rtl.parameters.items()),
    ]
    sources = dict.fromkeys(
        os.path.relpath(manifest.resolve(s), directory) for s in manifest.sources
    )
    arguments = [*flags, *(f"./{source}" for source in sources)]
    netlist = read_netlist(verilator, arguments, directory, top, manifest.rtl.clock)
    path = compile_design(verilator, arguments, directory, netlist.variables)
    pins, signals, files = _query_simulation(path, manifest, netlist)
    ports, (watched, unwatched) = (
        connect(manifest, pins),
        assign_channels(manifest, signals, netlist),
    )
    made = platform, verilator, AS_WRITTEN, flags, top, None, path, builder
    own = ports, watched, unwatched, files, netlist.gates_clock, netlist.declared[""]
    return Design(manifest, manifest, *made, *own)


def _literal(number: int) -> str:
    """Return a Verilog literal, with a width if needed: Verilator takes a bare one as 32 bits."""
    return str(number) if -(2**31) <= number < 2**31 else f"64'h{number % 2**64:x}"


def _query_simulation(
    program: Path, manifest: Manifest, netlist: Netlist
) -> tuple[dict[str, Pin], dict[str, Signal], dict[str, str]]:
    """Ask the simulation for the top module's ports, all signals, and the files that it reads."""
    folder = manifest.directory
    listing = subprocess.run(
        [program, "list"], capture_output=True, cwd=folder, timeout=_TIMEOUT_SECONDS
    )
    if listing.returncode:
        raise BuildError(
            f"The simulation stopped: {listing.stderr.decode(errors='replace')[:1000]}"
        )
    pins, signals, files = {}, {}, {}
    declared = {unindexed(name): each for name, each in netlist.declared.items()} | netlist.declared
    for line in os.fsdecode(listing.stdout).splitlines():
        if line.startswith("< "):
            files[line[2:]] = sha256((folder / line[2:]).read_bytes())[:16]
            continue
        path, bits, size, elements = line.split()
        scope, _, name = path.partition(".")
        if scope == manifest.function:
            own = declared.get(name) or declared.get(unindexed(name))
            toggles = int(bits) * int(elements) * (1 + netlist.gates_clock)
            signals[name] = Signal(name, toggles, elements != "1", own)
            if own and own.direction and "." not in name:
                pins[name] = Pin(own.direction, int(bits), int(size))
                if elements != "1":
                    raise BuildError(f"The port {name} is an unpacked array: make it a packed one")
    return pins, signals, files
