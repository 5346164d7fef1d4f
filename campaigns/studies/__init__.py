"""Implements the studies: checks that say what leaks, how much, and whether it can be exploited."""
