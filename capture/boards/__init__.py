"""Captures traces with a ChipWhisperer. Only scope.py and link.py here use its Python package."""
