"""The trace store. docs/traces.md describes its format."""

from leakbench.capture.store.group import (
    FORMAT,
    Store,
    check_store,
    disk_bytes,
    made_store,
    open_store,
    writing,
)

__all__ = ["FORMAT", "Store", "check_store", "disk_bytes", "made_store", "open_store", "writing"]
