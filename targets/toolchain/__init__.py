"""Compiles and links a manifest's C and assembly with a generated harness."""
