"""Judges the claims of the papers by the results of a run."""
