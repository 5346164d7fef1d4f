"""Judges the claims of the papers behind the built-in targets, from the results of a run."""
