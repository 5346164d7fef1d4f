"""Manifests, builds, platforms and the emulator."""

from leakbench.targets.draft import draft_manifest
from leakbench.targets.manifests.catalogue import list_targets, load_target, write_tables

__all__ = ["draft_manifest", "list_targets", "load_target", "write_tables"]
