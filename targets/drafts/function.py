"""Drafts a manifest from a C prototype. Types come from the compiler, and roles are guessed."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from leakbench.errors import BuildError, InputError
from leakbench.targets.drafts.declarations import (
    QUALIFIERS,
    Declarations,
    DeclaredType,
    declared_type,
    parameter_types,
)
from leakbench.targets.drafts.toml_text import toml_line

_GUESSED_COUNT = 32
_LENGTH = re.compile(
    r"n|.*(len|length|size|count|bytes)|n_?(blocks|elems|words)|num_.*", re.IGNORECASE
)
_OUTPUT = re.compile(r"out(put)?|result|dst|dest|.*_out|out_.*", re.IGNORECASE)


def _args_table(name: str, kind: DeclaredType, count: int | None, role: str) -> str:
    text = f"\n[[args]]\n{toml_line('name', name)}{toml_line('role', role)}"
    if kind.ctype:
        text += toml_line(
            "ctype", kind.ctype, "drawn at random: if it must be valid, add `prepare`"
        )
        return text + (toml_line("count", count) if count else "")
    text += toml_line("type", kind.element)
    if kind.pointers:
        text += toml_line(
            "count", count or _GUESSED_COUNT, "" if count else "a guess: give the true number"
        )
        return text + (toml_line("inout", True) if role == "secret" and not kind.const else "")
    if role == "public":
        text += toml_line("fixed", _GUESSED_COUNT, "a guess, to go with the counts")
    return text


def _guess_role(name: str, kind: DeclaredType) -> str:
    """Guess an argument's role. In doubt it is secret, which risks a false alarm but no miss."""
    if not kind.pointers:
        return "public" if kind.element == "usize" or _LENGTH.fullmatch(name) else "secret"
    return "output" if not kind.const and _OUTPUT.fullmatch(name) else "secret"


def draft_manifest(
    source: str | Path,
    function: str,
    include_dirs: Sequence[str | Path] = (),
    defines: Sequence[str] = (),
    directory: str | Path = ".",
) -> str:
    """Return the text of a manifest for `function`, with paths relative to `directory`."""
    path = Path(source).resolve()
    if not path.is_file() or path.suffix not in (".c", ".h"):
        raise InputError(f"{source} must exist, and be a .c or .h file")
    if not re.fullmatch(r"[A-Za-z_]\w*", function, re.ASCII):
        raise InputError(f"{function!r} is no C name: give the name alone")
    code = Declarations(
        path,
        [
            *(f"-I{Path(d).resolve()}" for d in include_dirs),
            *(f"-D{d}" for d in defines),
        ],
    )
    try:
        static, texts = code.declaration(function)
        prototype = code.prototype(function)
    except BuildError as error:
        raise InputError(
            f"{error}\nIf it needs headers or macros, give them with -I and -D."
        ) from None
    kinds = parameter_types(prototype)
    if not kinds:
        raise InputError(
            f"{function} takes no argument, so nothing can be secret: test a wrapper that takes one"
        )
    arguments = []
    for i, (kind, text) in enumerate(zip(kinds, texts + [""] * len(kinds), strict=False)):
        if (
            not kind
            or kind.pointers > 1
            or (kind.ctype and not kind.pointers)
            or kind.element in ("i128", "u128", "f128")
        ):
            raise InputError(
                f"argument {i + 1} of {function} is neither a number nor a pointer to data: "
                "test a wrapper"
            )
        words = re.findall(r"[A-Za-z_]\w*", QUALIFIERS.sub("", text.partition("[")[0]))
        name = (
            words[-1]
            if words[1:]
            and words[-1] not in ("int", "char", "long", "short")
            and words[-2] != "struct"
            else f"arg{i + 1}"
        )
        arguments.append((name, kind, code.count(text, name) if kind.pointers else None))
    roles = [_guess_role(name, kind) for name, kind, _ in arguments]
    if "secret" not in roles:  # assume that the function works in place
        roles[roles.index("output") if "output" in roles else 0] = "secret"

    def relative(place: str | Path) -> str:
        return os.path.relpath(Path(place).resolve(), Path(directory).resolve())

    text = "# A draft. The roles are guesses, and an argument may need a `range`: check each one.\n"
    text += "# Then run `leakbench check --sweep` on it: a leak may be in one build alone.\n"
    text += toml_line("name", function.replace("_", "-").strip("-") or function) + toml_line(
        "function", function
    )
    if path.suffix == ".h":
        text += toml_line("sources", [], "" if static else "add the files that define it")
    else:
        text += toml_line("sources", [relative(path)], "and any that it calls into")
    if static or path.suffix == ".h" or any(kind.ctype for _, kind, _ in arguments):
        text += toml_line("header", relative(path))
    if include_dirs:
        text += toml_line("include_dirs", [*map(relative, include_dirs)])
    if defines:
        text += toml_line("defines", [*defines])
    returned = declared_type(prototype)
    if returned and returned.element and not returned.pointers:
        text += toml_line(
            "returns", returned.element, "add `expect_return` if another value means failure"
        )
    return text + "".join(
        _args_table(*each, role) for each, role in zip(arguments, roles, strict=True)
    )
