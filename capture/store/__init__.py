"""Reads and writes the trace store, whose format docs/traces.md describes."""

from leakbench.capture.store.group import (
    FORMAT,
    Store,
    check_store,
    disk_bytes,
    existing_store,
    open_store,
    writing,
)

__all__ = [
    "FORMAT",
    "Store",
    "check_store",
    "disk_bytes",
    "existing_store",
    "open_store",
    "writing",
]
