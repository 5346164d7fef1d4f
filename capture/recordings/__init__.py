"""Reads and writes files of recorded traces, as docs/traces.md describes."""
