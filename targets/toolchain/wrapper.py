"""Generates the function that calls a manifest's `function` after its `header`, in C or in C++."""

from leakbench.targets.manifests.arguments import Argument
from leakbench.targets.manifests.languages import CXX_HEADERS, language_of
from leakbench.targets.manifests.manifest import Manifest
from leakbench.targets.toolchain.harness import INCLUDES, WRAPPER, c_type, parameter_type, signature

# An inlined function whose result is dropped loses the code behind that result, leaks included. So
# the result, if there is one, is asked for in a register; for a struct (class 12 and up), its
# address is. A store would put it on the bus, where it could meet another share. The call may be
# a statement macro.
_KEEP_RESULT = """\
#define LB_CALL __extension__({{ {call}; }})
    __extension__ __auto_type lb_result = __builtin_choose_expr(
        __builtin_types_compatible_p(__typeof__(LB_CALL), void), (LB_CALL, 0), LB_CALL);
    __asm__ volatile("" : : "r"(__builtin_choose_expr(
        __builtin_classify_type(lb_result) < 12, lb_result, &lb_result)) : "memory");
"""
_C_DIAGNOSTICS = """\
#pragma GCC diagnostic error "-Wimplicit-function-declaration"
#pragma GCC diagnostic error "-Wint-conversion"
/* A buffer may stand for a struct, or for another name of its type. */
#pragma GCC diagnostic ignored "-Wincompatible-pointer-types"
#pragma GCC diagnostic ignored "-Wpointer-sign"
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
"""


def is_cxx(manifest: Manifest) -> bool:
    """Return whether the `header` is C++: by its suffix, the function's name or the sources."""
    header = manifest.header or ""
    if header.endswith(CXX_HEADERS) or language_of(header) == "c++" or "::" in manifest.function:
        return True
    return bool(manifest.sources_in("c++")) and not manifest.sources_in("c")


def _converted(i: int, argument: Argument) -> str:
    """Return C that converts argument i to its `ctype`: as a pointer, or with the same bits."""
    name, ctype = f"lb_arg{i}", argument.ctype
    if not ctype or argument.count:
        return f"({ctype} *){name}" if ctype else name
    return f"((union {{ {parameter_type(argument)}from; {ctype} to; }}){{{name}}}).to"


def in_c(manifest: Manifest) -> str:
    """Return the wrapper in C. It is built with the manifest's header, so that macros resolve."""
    call = (
        f"{manifest.function}({', '.join(_converted(*pair) for pair in enumerate(manifest.args))})"
    )
    body = f"    return {call};\n" if manifest.returns else _KEEP_RESULT.format(call=call)
    return f"{INCLUDES}{_C_DIAGNOSTICS}\n{signature(manifest, WRAPPER)}\n{{\n{body}}}\n"


def _cxx_argument(i: int, argument: Argument, adapting: bool) -> str:
    name, ctype = f"lb_arg{i}", argument.ctype
    if not argument.count:
        return f"lb::same_bits<{ctype}>({name})" if ctype else name
    if not adapting:
        return _converted(i, argument)
    element = c_type(argument.type)
    count = f"{argument.elements} * sizeof({element}) / sizeof({ctype or element})"
    return f"lb::buffer<{ctype or element}, {count}>{{{_converted(i, argument)}}}"


def in_cxx(manifest: Manifest, adapting: bool) -> str:
    """Return the wrapper in C++.

    With `adapting`, a buffer also becomes a reference or a span, as lb_wrapper.hpp says. Without,
    it is a plain pointer, from which templates and overloads are resolved.
    """
    arguments = [_cxx_argument(i, argument, adapting) for i, argument in enumerate(manifest.args)]
    callee, owner = manifest.function, manifest.function.rpartition("::")[0]
    if owner and manifest.args and manifest.args[0].name == "this":
        callee, arguments = f"(({owner} *)lb_arg0)->{callee}", arguments[1:]
    call = f"{callee}({', '.join(arguments)})"
    body = f"return {call};" if manifest.returns else f"(void)({call}, lb::keep_result());"
    return (
        f'#include <lb_wrapper.hpp>\n\nextern "C" {signature(manifest, WRAPPER)}\n{{\n    '
        f"{body}\n}}\n"
    )


def name_probe(manifest: Manifest) -> str:
    """Return text that the preprocessor turns into the real names of the window and function."""
    return f"{manifest.window or 0} {manifest.function}\n"
