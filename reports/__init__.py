"""Reports, drawn from stored results alone."""

from leakbench.reports.html import REPORT_FILE, write_report

__all__ = ["REPORT_FILE", "write_report"]
