"""Computes side-channel statistics on NumPy arrays: leakage tests, SNR, CPA and templates."""

from leakbench.analysis.alignment import align, align_visits
from leakbench.analysis.bivariate import BivariateTest
from leakbench.analysis.chisquared import ChiSquared
from leakbench.analysis.correlation import correlation_attack, weight
from leakbench.analysis.grouping import grouped_test
from leakbench.analysis.information import mutual_information
from leakbench.analysis.sequence import detectable_effect, detection_curve
from leakbench.analysis.snr import SNR
from leakbench.analysis.templates import Templates
from leakbench.analysis.ttest import Assessment, TTest

__all__ = [
    "SNR",
    "Assessment",
    "BivariateTest",
    "ChiSquared",
    "TTest",
    "Templates",
    "align",
    "align_visits",
    "correlation_attack",
    "detectable_effect",
    "detection_curve",
    "grouped_test",
    "mutual_information",
    "weight",
]
