"""Reads and writes files of recorded traces. docs/traces.md is the manual."""
