"""Evaluates lattice cryptography for side channels. docs/python.md lists the public API."""
