"""Tells the kinds of file that a manifest can name apart, by their suffixes."""

from pathlib import PurePath
from typing import Literal

Language = Literal["c", "c++", "assembly", "rust", "prebuilt", "verilog"]

CRATE = "Cargo.toml"
_LANGUAGES: dict[str, Language] = {
    ".c": "c",
    **dict.fromkeys((".cpp", ".cc", ".cxx"), "c++"),
    **dict.fromkeys((".S", ".s"), "assembly"),
    ".rs": "rust",
    **dict.fromkeys((".a", ".o", ".elf"), "prebuilt"),
    **dict.fromkeys((".v", ".sv"), "verilog"),
}
CXX_HEADERS = ".hpp", ".hh", ".hxx"


def language_of(path: str | PurePath) -> Language | None:
    """Return the language of a source, or None if leakbench cannot build such a file."""
    path = PurePath(path)
    return "rust" if path.name == CRATE else _LANGUAGES.get(path.suffix)
