"""Where the C that ships with leakbench lies."""

from pathlib import Path

SOURCE_ROOT = Path(__file__).resolve().parent / "src"
INCLUDE_DIR = SOURCE_ROOT / "include"
HARNESS_DIR = SOURCE_ROOT / "harness"
LIBC_DIR = SOURCE_ROOT / "libc"
