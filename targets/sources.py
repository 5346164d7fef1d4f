"""Locates the C and Verilog sources that ship with leakbench."""

from pathlib import Path

SOURCE_ROOT = Path(__file__).resolve().parent / "src"
RTL_ROOT = SOURCE_ROOT.parent / "rtl"
INCLUDE_DIR = SOURCE_ROOT / "include"
HARNESS_DIR = SOURCE_ROOT / "harness"
BOARDS_DIR = SOURCE_ROOT / "boards"
LIBC_DIR = SOURCE_ROOT / "libc"
