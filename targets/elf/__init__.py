"""Reads ELF files, their DWARF information, and static libraries."""
