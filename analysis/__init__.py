"""Statistics on arrays."""

from leakbench.analysis.ttest import Assessment, TTest

__all__ = ["Assessment", "TTest"]
