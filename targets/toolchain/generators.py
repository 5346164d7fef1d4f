"""Generates the random-number functions that a manifest has leakbench supply.

The linker's --wrap sends every call of such a function to ours, so a definition in the project's
own sources is left unused. replaced.py checks that it does.
"""

from collections.abc import Mapping

from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.manifests.rng import PQCLEAN_RANDOMBYTES, RANDOMBYTES, Parameter, Rng
from leakbench.targets.toolchain.harness import RNG_STATES

WRAPPED = "__wrap_"
# How the names of the supplied functions begin, and of those in lb_generator.h that they call.
SUPPLIED_PREFIXES = WRAPPED, "lb_next_", "lb_random_word", "lb_rotate"
_PQCLEAN = Rng(role="public", function=PQCLEAN_RANDOMBYTES, args=["buffer", "length"], returns=0)
_TYPES: dict[Parameter, str] = {
    "buffer": "unsigned char *",
    "length": "size_t ",
    "length32": "uint32_t ",
    "length64": "uint64_t ",
    "word": "uint32_t *",
    "word64": "uint64_t *",
    "unused": "uintptr_t ",
}


def _functions(manifest: Manifest) -> list[tuple[int, Rng]]:
    """Return each function to supply, with the number of its generator."""
    functions = [*enumerate(rng for rng in manifest.rngs if rng.function)]
    names = [rng.function for _, rng in functions]
    if RANDOMBYTES in names and _PQCLEAN.function not in names:
        functions.append((names.index(RANDOMBYTES), _PQCLEAN))
    return functions


def supplied_names(manifest: Manifest) -> list[str]:
    return [rng.name for _, rng in _functions(manifest)]


def _definition(generator: int, rng: Rng, symbol: str) -> str:
    length = next((f"a{i}" for i, kind in enumerate(rng.args) if kind.startswith("length")), "")
    fills = {
        "buffer": f"lb_next_bytes({generator}, a{{}}, (size_t){length});",
        "word": f"*a{{}} = lb_next_word({generator});",
        "word64": f"*a{{}} = lb_next_word64({generator});",
    }
    body = [fills[kind].format(i) for i, kind in enumerate(rng.args) if kind in fills]
    result, value = "intptr_t", length if rng.returns == "length" else str(rng.returns or 0)
    if str(rng.returns).startswith("u"):
        result = f"uint{str(rng.returns)[1:]}_t"
        value = f"lb_next_word{'64' if rng.returns == 'u64' else ''}({generator})"
    parameters = ", ".join(f"{_TYPES[kind]}a{i}" for i, kind in enumerate(rng.args)) or "void"
    statements = "".join(f"    {each}\n" for each in [*body, f"return ({result}){value};"])
    return f"{result} {WRAPPED}{symbol}({parameters})\n{{\n{statements}}}\n"


def generators_source(manifest: Manifest, symbols: Mapping[str, str]) -> str | None:
    """Return the C that defines the supplied functions, given the symbol of each by its name."""
    definitions = "\n".join(
        _definition(generator, rng, symbols[rng.name])
        for generator, rng in _functions(manifest)
        if rng.name in symbols
    )
    head = f'#include "lb_generator.h"\n\nvoid *{RNG_STATES}[LB_RNG_STATES];\n\n'
    return head + definitions if definitions else None
