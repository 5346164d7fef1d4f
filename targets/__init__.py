"""Reads the manifests that describe targets, and builds the targets for each platform."""

from leakbench.targets.drafts.function import draft_manifest
from leakbench.targets.drafts.scheme import draft_scheme
from leakbench.targets.manifests.catalogue import list_targets, load_target, write_tables

__all__ = ["draft_manifest", "draft_scheme", "list_targets", "load_target", "write_tables"]
