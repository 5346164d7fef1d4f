"""Generates the C that calls a manifest's function. Its only user text is C names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from leakbench.targets.manifests.arguments import Argument, TypeName
from leakbench.targets.manifests.manifest import CLASS, MASKS, SEED, Manifest

INVOKE, PREPARE = "lb_invoke", "lb_prepare"
DECLASSIFY, CLASSIFY = "lb_declassify", "lb_classify"
CONSTANTS, RNG_STATES = "lb_constants", "lb_randombytes_state"
PREPARED = 2  # a bit of a frame's class, which says that `prepare` has run on it
WRAPPER = "lb_kernel"
INCLUDES = "#include <stddef.h>\n#include <stdint.h>\n\n"


@dataclass(frozen=True)
class Callees:
    """Holds the symbols that the harness calls: that at which a trace begins, and `prepare`'s.

    `addresses` has those of the symbols, if they are in another program.
    """

    entry: str
    prepare: str | None
    addresses: Mapping[str, int] = field(default_factory=dict)

    def declared(self, symbol: str, name: str, prototype: str) -> str:
        """Return C that declares a symbol as `name`, and a macro `CALL_name` that calls it."""
        at = self.addresses.get(symbol)
        callee = f"LB_EXACTLY({name})" if at is None else f"((__typeof__(&{name})){at:#x}ul)"
        return f'{prototype} __asm__("{symbol}");\n#define CALL_{name} {callee}\n'


def c_type(name: TypeName | None) -> str:
    special = {None: "void", "usize": "size_t", "f32": "float", "f64": "double"}
    return special.get(name) or f"{'u' if str(name)[0] == 'u' else ''}int{str(name)[1:]}_t"


def parameter_type(argument: Argument) -> str:
    return c_type(argument.type) + (" *" if argument.count else " ")


def _parameters(manifest: Manifest) -> list[str]:
    return [f"{parameter_type(a)}lb_arg{i}" for i, a in enumerate(manifest.args)]


def signature(manifest: Manifest, name: str) -> str:
    parameters = ", ".join(_parameters(manifest)) or "void"
    return f"{c_type(manifest.returns)} {name}({parameters})"


def prepare_signature(manifest: Manifest, name: str | None) -> str:
    masks = ["uint8_t *"] if manifest.prepare_masks else []
    parameters = ["int", "uint64_t", *masks, *(parameter_type(a).rstrip() for a in manifest.args)]
    return f"void {name}({', '.join(parameters)})"


def _slots(manifest: Manifest) -> dict[str, str]:
    return {argument.name: f"slot[{k}]" for k, argument in enumerate(manifest.slots, start=1)}


def _arguments(manifest: Manifest) -> list[str]:
    slot = _slots(manifest)
    return [
        slot[a.name] if a.count else f"*({parameter_type(a)}*){slot[a.name]}" for a in manifest.args
    ]


def _seeding(manifest: Manifest, source: str | None = None) -> str:
    """Return C that points each supplied generator at its own slot, or at the slot `source`."""
    slot, rngs = _slots(manifest), [rng for rng in manifest.rngs if rng.function]
    return "".join(
        f"{RNG_STATES}[{i}] = {slot[source or rng.name]}; " for i, rng in enumerate(rngs)
    )


# For AArch64, zig's linker sends a call of a function that only jumps straight on to that jump's
# target. The emulator must see the function begin, so the call goes through a pointer.
_EXACTLY = """#ifdef __aarch64__
#define LB_EXACTLY(f) ((__typeof__(&f) volatile){f})
#else
#define LB_EXACTLY(f) f
#endif
"""


def _caller_source(
    manifest: Manifest, callees: Callees, name: str, call: str, first: str = ""
) -> str:
    """Return the C function `name`, which gives `call` the arguments of the function under test.

    `first` is a statement to run before that.
    """
    keep = f"*({c_type(manifest.returns)} *)slot[0] = " if manifest.returns else ""
    return (
        f"{_EXACTLY}extern void *{RNG_STATES}[];\n"
        f"{callees.declared(callees.entry, 'lb_function', signature(manifest, 'lb_function'))}\n"
        f"void {name}(void *const *slot)\n{{\n    {first}{_seeding(manifest)}\n"
        f"    {keep}{call}({', '.join(_arguments(manifest))});\n"
        '    __asm__ volatile(""); /* no tail call: a trace ends where the function returns to */\n'
        "}\n"
    )


def invoker(manifest: Manifest, callees: Callees) -> str:
    """Return the C of lb_invoke() and lb_prepare(), which fetch the arguments outside a trace."""
    declared, preparing = "", "(void)slot;"
    if symbol := callees.prepare:
        slot = _slots(manifest)
        declared = callees.declared(symbol, "lb_own", prepare_signature(manifest, "lb_own"))
        given = [label := f"*(int32_t *){slot[CLASS]}", f"*(uint64_t *){slot[SEED]}"]
        given += [slot[MASKS]] if manifest.prepare_masks else []
        given += _arguments(manifest)
        preparing = f"{_seeding(manifest, SEED)}\n    CALL_lb_own({', '.join(given)});"
        if manifest.prepare_on == "host":
            preparing = (
                f"if ({label} & {PREPARED}) return;\n    {preparing}\n    {label} |= {PREPARED};"
            )
    return (
        f"{INCLUDES}{_caller_source(manifest, callees, INVOKE, 'CALL_lb_function')}\n{declared}"
        f"void {PREPARE}(void *const *slot)\n{{\n    {preparing}\n}}\n"
    )


def triggered_call(manifest: Manifest, callees: Callees) -> str:
    """Return the C of lb_triggered(), which on a board makes the call between trigger edges."""
    set_callee = "lb_bracketed.function = (void (*)(void))lb_function;\n    "
    # Cast through an integer, since a compiler may refuse to call a function as another type.
    bracket = "((__typeof__(&lb_function))(uintptr_t)lb_bracket)"
    return _caller_source(manifest, callees, "lb_triggered", bracket, set_callee)


def constants(expressions: Sequence[str]) -> str:
    """Return C source whose object file holds the value of each expression, in 64 bits."""
    array = f"const uint64_t {CONSTANTS}[]"  # which without `extern` would be static in C++
    return f"{INCLUDES}extern {array};\n{array} = {{{', '.join(expressions)}}};\n"
