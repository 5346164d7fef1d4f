"""Reads the manifests that describe targets, and builds the targets for each platform."""

from leakbench.targets.draft import draft_manifest
from leakbench.targets.manifests.catalogue import list_targets, load_target, write_tables

__all__ = ["draft_manifest", "list_targets", "load_target", "write_tables"]
