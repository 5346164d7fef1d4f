"""Plans and runs campaigns, and holds the checks that work on traces: tvla and the studies."""

from leakbench.campaigns.analyze import analyze_traces
from leakbench.campaigns.calibration import calibrate
from leakbench.campaigns.estimate import estimate_campaign
from leakbench.campaigns.plan.baseline import accept_findings
from leakbench.campaigns.plan.campaign import load_campaign, make_campaign
from leakbench.campaigns.runner import run_campaign
from leakbench.campaigns.simulation import simulate
from leakbench.capture.recordings.export import export_traces

__all__ = [
    "accept_findings",
    "analyze_traces",
    "calibrate",
    "estimate_campaign",
    "export_traces",
    "load_campaign",
    "make_campaign",
    "run_campaign",
    "simulate",
]
