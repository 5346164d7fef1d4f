"""Asks a solver about recorded calls: for paths that never ran, witnesses and refutations."""
