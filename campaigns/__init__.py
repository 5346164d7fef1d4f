"""Campaigns: their files, their scheduling, and the tvla check with its trace sources."""

from leakbench.campaigns.campaign import load_campaign, make_campaign
from leakbench.campaigns.runner import run_campaign

__all__ = ["load_campaign", "make_campaign", "run_campaign"]
