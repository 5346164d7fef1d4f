"""Copies of the protected kernels, and the places in them where a leak can be planted."""

import re
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit

from leakbench.targets import load_target
from leakbench.targets.host.program import HostProgram
from leakbench.targets.inputs import Frames, Inputs, cases_of
from leakbench.targets.manifests.parameters import apply_parameters
from leakbench.targets.platforms.host import HOST
from leakbench.targets.toolchain.build import Build, Builder
from leakbench.targets.toolchain.compilers import BUNDLED, find_compiler
from leakbench.tomlfile import read_toml

# Those that declassify nothing and are constant-time in every build, with short calls.
KERNELS: dict[str, dict[str, int]] = {
    "cdt-full-scan": {"batch": 2},
    "cdt-merge-exchange": {"batch": 2},
    "cshake256": {"size": 32},
    "gauss-exp-ct": {},
    "knuth-yao-ct": {"batch": 1},
    "lea-ctr": {"size": 32},
    "mlkem-cbd": {},
    "mlkem-compress": {},
    "mlkem-ntt": {},
    "ntt-masked": {},
    "ntt-sams2": {},
    "ntt-sams2-inverse": {},
    "ntt-shuffled": {},
}
EXTRA = "lb_extra"  # an added argument, and the global variable through which any line reads it
WITNESSES = 32
_SEED = 1  # the checks use 0, and so never see the witnesses

_VALUE = r"\w+(?:\[[^;=]*?\])*"
_STATEMENT = re.compile(
    rf" +(?:(?:const )?(?:u?int\d+_t|unsigned|size_t) )?({_VALUE}) (?:[-+^|&]|<<|>>)?= [^;]*;"
)
_COUNTER = re.compile(r" +for \((?:unsigned|size_t|u?int\d+_t|int) (\w+) = .*\{")
_HEAD = re.compile(r"(?:static |inline )*(\w+) \*?\w+\(")
_RECORD = """{{ extern uint32_t *lb_extra; uint32_t *lb_at = lb_extra + 4 * {}, lb_v = {};
lb_at[0]++; lb_at[1] = lb_v; lb_at[2] = (lb_at[2] ^ (lb_v & 1)) * 0x9e3779b1u + (lb_at[2] >> 15);
lb_at[3] = (lb_at[3] ^ lb_v) * 0x9e3779b1u + (lb_at[3] >> 15); }}"""


@dataclass(frozen=True)
class Place:
    """A line after which a statement can be planted, and an integer that is in scope there."""

    file: str
    line: int
    value: str  # a C expression of type uint32_t
    returns: str  # the type of the function that it is in
    is_counter: bool


@dataclass(frozen=True)
class Observed:
    """What a place's value did in the calls with each witness's secret."""

    place: Place
    last: list[int]  # its last value in each call
    parities: list[int]  # a hash of all its lowest bits in each call
    varies: bool  # whether any of its values depends on the secret

    def twins(self, of: list[int]) -> tuple[int, int] | None:
        """Return two witnesses for which these figures differ."""
        return next(((0, i) for i, each in enumerate(of) if each != of[0]), None)


def write_kernel(
    name: str,
    folder: Path,
    planted: Mapping[Place, str],
    extra: Mapping[str, Any] | None = None,
    counts_calls: bool = False,
) -> Path:
    """Copy a kernel, with a statement added after each place. Return the copy's manifest.

    With `extra`, the function takes that as one more argument. With `counts_calls`, the global
    variable lb_calls holds the number of the call.
    """
    original = load_target(name)
    for source in (original.directory, *map(original.resolve, original.include_dirs)):
        shutil.copytree(source, folder / source.name, dirs_exist_ok=True)
    home = folder / original.directory.name
    for place in sorted(planted, key=lambda place: -place.line):
        lines = (folder / place.file).read_text().splitlines()
        lines.insert(place.line, " ".join(planted[place].split()))
        (folder / place.file).write_text("\n".join(lines) + "\n")
    table = apply_parameters(read_toml(original.path), KERNELS[name], name)
    table = {key: value for key, value in table.items() if key != "expect"} | {"name": name}
    if extra or counts_calls:
        (home / "mutant.h").write_text(_wrapper(table, extra, counts_calls))
        added = [{"name": EXTRA, **extra}] if extra else []
        table |= {"header": "mutant.h", "function": "lb_mutant", "args": [*table["args"], *added]}
    manifest = home / "mutant.toml"
    manifest.write_text(tomlkit.dumps(table))
    return manifest


def _wrapper(table: Mapping[str, Any], extra: Mapping[str, Any] | None, counts_calls: bool) -> str:
    names = [f"a{i}" for i in range(len(table["args"]))]
    call = f"{table['function']}({', '.join(names)})"
    kept, result = (f"__auto_type r = {call}", "r") if "returns" in table else (call, "(void)0")
    steps = [
        *(["lb_calls++"] if counts_calls else []),
        *([f"{EXTRA} = more", kept, f"{EXTRA} = 0"] if extra else [kept]),
    ]
    pointer = "*" if extra and "count" in extra else ""
    return (
        f'#include "{table["header"]}"\nuint32_t {pointer}{EXTRA}, lb_calls;\n'
        f"#define lb_mutant({', '.join([*names, *(['more'] if extra else [])])}) "
        f"__extension__({{ {'; '.join(steps)}; {result}; }})\n"
    )


def witnesses(made: Build) -> tuple[Inputs, Frames]:
    """Return frames that differ in their secrets alone, and are the same on every platform."""
    inputs = Inputs(made.manifest, made.platform.pointer_size, _SEED, cases_of(made.manifest)[0])
    numbers = np.arange(WITNESSES, dtype=np.int64)
    frames = inputs.frames(numbers, numbers)
    for argument in made.manifest.args:
        if argument.role != "secret":
            frames[argument.name] = frames[argument.name][0]
    return inputs, frames


def _places_in(path: Path) -> list[Place]:
    places, returns = [], ""
    for number, text in enumerate(path.read_text().splitlines(), start=1):
        returns = head[1] if (head := _HEAD.match(text)) else returns
        found = _STATEMENT.fullmatch(text) or _COUNTER.fullmatch(text)
        if found and not re.search(r"\+\+|--", found[1]):
            file, value = f"{path.parent.name}/{path.name}", f"((uint32_t)({found[1]}))"
            places.append(Place(file, number, value, returns, found.re is _COUNTER))
    return places


@cache
def observe(name: str) -> list[Observed]:
    """Return the places that a kernel reaches, with what their values do.

    An instrumented build records the values, so which are secret is known without any check.
    """
    original = load_target(name, parameters=KERNELS[name])
    plain = Builder().build(original, HOST, find_compiler(BUNDLED), "O0")
    folders = {original.directory, *map(original.resolve, original.include_dirs)}
    files = sorted(path for path in plain.program.files if path.parent in folders)
    places = [place for path in files for place in _places_in(path)]
    records = {place: _RECORD.format(i, place.value) for i, place in enumerate(places)}
    extra = {"role": "output", "type": "u32", "count": 4 * len(places)}
    with tempfile.TemporaryDirectory() as folder:
        manifest = load_target(write_kernel(name, Path(folder), records, extra))
        made = Builder().build(manifest, HOST, find_compiler(BUNDLED), "O1")
        inputs, frames = witnesses(made)
        seen = HostProgram(made, inputs).call(frames)[EXTRA].reshape(WITNESSES, -1, 4)
    return [
        Observed(place, last.tolist(), parities.tolist(), len(set(values)) > 1)
        for place, (runs, last, parities, values) in zip(
            places, seen.transpose(1, 2, 0), strict=True
        )
        if runs.all()
    ]
