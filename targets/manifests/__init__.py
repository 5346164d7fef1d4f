"""Reads and validates manifests, and lists the built-in ones."""
