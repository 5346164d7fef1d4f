"""Holds the tvla check, with one accumulator and one judge for the traces of any source."""
