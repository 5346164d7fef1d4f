"""Turns the symbols of C++ and Rust functions into the names that their authors know."""

import fnmatch
import re
from functools import lru_cache

import pycxxfilt

_ANONYMOUS = "(anonymous namespace)::"
_OPERATOR = re.compile(r"\boperator(?!\w)")
# Rust's older mangling is that of C++, with a hash at the end and escapes for punctuation.
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}\b.*")
_RUST_ESCAPE = re.compile(r"(?:(?<![^:])_)?\$(\w+)\$")
_RUST_PUNCTUATION = dict(
    zip(("SP", "BP", "RF", "LT", "GT", "LP", "RP", "C"), "@*&<>(),", strict=True)
)


def signature_of(symbol: str) -> str:
    """Return a symbol demangled, with its parameters if it has any, or else as it is."""
    try:
        return (symbol.startswith(("_Z", "_R")) and pycxxfilt.demangle(symbol)) or symbol
    except ValueError:
        return symbol


@lru_cache(maxsize=1 << 14)
def readable(symbol: str) -> str:
    """Return a function's qualified name, without its parameters and its result type."""
    text = signature_of(symbol)
    if text == symbol or symbol.startswith("_R"):
        return text
    if _RUST_HASH.search(text):
        return _RUST_ESCAPE.sub(_unescaped, _RUST_HASH.sub("", text)).replace("..", "::")
    text = re.sub(r" \(\.[^()]*\)$", "", text.replace(_ANONYMOUS, ""))  # as in "f() (.cold)"
    depth = 0
    for at in reversed(range(text.rfind(")") + 1)):
        depth += (text[at] == ")") - (text[at] == "(")
        if not depth:
            return _without_result_type(text[:at])
    return text


def _unescaped(escape: re.Match[str]) -> str:
    is_code = re.fullmatch("u[0-9a-f]{1,5}", escape[1])
    return chr(int(escape[1][1:], 16)) if is_code else _RUST_PUNCTUATION.get(escape[1], escape[0])


def _without_result_type(text: str) -> str:
    """Drop the result type that the name of a template's instance begins with."""
    depth, start = 0, 0
    for at, character in enumerate(_OPERATOR.split(text)[0]):
        depth += (character in "<(") - (character in ">)")
        start = at + 1 if character == " " and not depth else start
    return text[start:]


def is_named(symbol: str, name: str) -> bool:
    """Return whether a user means this symbol by `name`, in which `*` stands for any text.

    A template's or a generic function's instances go by its name without their arguments.
    """
    name, shown = name.removeprefix("::"), readable(symbol)
    spellings = symbol, shown, re.sub(r"(?<=\w)(::)?<.*>$", "", shown)
    if "*" not in name:
        return name in spellings
    return any(fnmatch.fnmatchcase(each, name.replace("[", "[[]")) for each in spellings)


def is_clone(symbol: str) -> bool:
    """Return whether a symbol is a compiler's altered copy of a function, as f.constprop.0 is."""
    return bool({"constprop", "isra", "part", "cold", "specialized"} & {*symbol.split(".")[1:]})
