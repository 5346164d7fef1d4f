"""The types of the figures that each check reports. docs/results.md says what each key means.

At run time, metrics are plain dictionaries. Every key is optional, since a check that ends early
has fewer figures, and a key has the same type in every check that reports it.
"""

from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict

# Strict JSON has no infinity. A t this large is stored in its place, beside a flag.
T_CAP = 1e6


class CtgrindMetrics(TypedDict, total=False):
    calls: int
    held_calls: int
    explored_calls: int
    failed_calls: int
    unmatched_declassify: str  # a sentence on each line
    detectable_share: float


class TaintMetrics(CtgrindMetrics, total=False):
    instructions: int
    stack_bytes: int


class LargestT(TypedDict, total=False):
    max_t: float
    max_t_capped: bool


class _Statistical(TypedDict, total=False):
    alpha: float
    cross_checked: int
    detectable_effect: float


class _FixedAgainstRandom(TypedDict, total=False):
    fixed: str
    fixed_values: int
    threshold: float | None


class _TwoClasses(_Statistical, _FixedAgainstRandom, LargestT, total=False):
    class_0: int
    class_1: int
    detectable_share: float


class DudectMetrics(_TwoClasses, total=False):
    measurements: int
    median: int | None
    unit: str
    effect: float
    effect_error: float | None
    mean_error: float | None
    test_order: int | None
    crop: float


class OutlierMetrics(TypedDict, total=False):
    """The screening of measured traces adds these."""

    clipped_samples: int
    outliers: int
    outlier_traces: str
    outliers_left_out: bool
    verdict_with_outliers: str
    verdict_without_outliers: str


class RecordingMetrics(TypedDict, total=False):
    """These identify the traces of a file or a store, and their classes."""

    recording: str
    classes: str
    traces_sha256: str
    labels_sha256: str


class _OnTraces(OutlierMetrics, RecordingMetrics, _Statistical, total=False):
    traces: int
    engine: str
    noise: float | None
    leakage: str
    at_sample: int
    leaking_samples: int


class _OfEmulator(TypedDict, total=False):
    unicorn_because: str | None
    passes: int
    stack_bytes: int
    window: str
    window_call: int


class _OfDesign(TypedDict, total=False):
    control_signals: int
    address_signals: int
    data_signals: int
    unwatched_signals: int
    most_toggles: int


class _OfBoard(TypedDict, total=False):
    scope: str
    scope_model: str
    serial_number: str
    clock: float
    samples_per_cycle: int | float
    offset: int
    settle: int
    gain: float | None
    partial: bool
    batch: bool
    stitched: int
    segments: int
    streamed: bool
    fewest_cycles: int | None
    most_cycles: int | None
    firmware: str
    failed_captures: int
    no_replies: int
    bad_replies: int
    stale_replies: int
    wrong_replies: int
    usb_errors: int
    resets: int
    controls: int
    control_max_t: float
    known_leak_t: float | None
    drifted_controls: int
    excluded_traces: int


class TvlaMetrics(_TwoClasses, _OnTraces, _OfEmulator, _OfDesign, _OfBoard, total=False):
    samples: int
    shortest: int
    parted_at: int | None
    classic_samples: int | None
    classic_leak: bool | None
    aligned_max_t: float
    aligned_leaking_samples: int
    traces_to_detection: int | None
    stopped_early: bool
    class_order: str
    plotted: str
    balanced_max_t: float
    balanced_threshold: float | None
    drift_t: float


class ProbingMetrics(_TwoClasses, _OfEmulator, total=False):
    calls: int
    engine: str
    samples: int
    tests: int
    leaking_probes: int
    thin_share: float
    pair_window: int
    elements_off: str


class StudyMetrics(_OnTraces, total=False):
    """Every study may report these. One that observes no traces counts `calls`."""

    calls: int


class GroupedMetrics(StudyMetrics, LargestT, total=False):
    threshold: float | None
    cut: float
    each_group: int


class IsochronyMetrics(GroupedMetrics, total=False):
    tests: int


class Chi2Metrics(StudyMetrics, _FixedAgainstRandom, total=False):
    samples: int
    max_chi2: float


class BivariateMetrics(StudyMetrics, _FixedAgainstRandom, LargestT, total=False):
    windows: str
    with_sample: int
    pairs: int
    leaking_pairs: int


class SnrMetrics(StudyMetrics, total=False):
    snr: float
    snr_by_chance: float
    values: int


class InformationMetrics(StudyMetrics, total=False):
    bits: float
    bits_low: float
    bits_high: float
    entropy: float
    distinct: int
    lower_bound: bool


class CpaMetrics(StudyMetrics, total=False):
    model: str
    model_sha256: str
    parts: int
    guesses: int
    significant_parts: int
    recovered_parts: int
    traces_to_recovery: int | None
    max_r: float


class TemplateMetrics(StudyMetrics, total=False):
    held_out: int
    points: int
    success: float
    success_low: float
    success_high: float
    baseline: float


@with_config(ConfigDict(extra="allow", allow_inf_nan=False))
class Metrics(
    TaintMetrics,
    DudectMetrics,
    TvlaMetrics,
    ProbingMetrics,
    IsochronyMetrics,
    Chi2Metrics,
    BivariateMetrics,
    SnrMetrics,
    InformationMetrics,
    CpaMetrics,
    TemplateMetrics,
    total=False,
):
    """The metrics of a result of any check."""


# The checks that a result, an expectation or a baseline may name, in the order of the reports.
METRICS_OF_CHECK: dict[str, type] = {
    "ctgrind": CtgrindMetrics,
    "taint": TaintMetrics,
    "dudect": DudectMetrics,
    "tvla": TvlaMetrics,
    "probing": ProbingMetrics,
    "isochrony": IsochronyMetrics,
    "grouped": GroupedMetrics,
    "chi2": Chi2Metrics,
    "bivariate": BivariateMetrics,
    "snr": SnrMetrics,
    "information": InformationMetrics,
    "cpa": CpaMetrics,
    "template": TemplateMetrics,
}


def capped_t(t: float) -> LargestT:
    """Return the metrics that hold the size of a t, which may be infinite."""
    return {"max_t": min(abs(t), T_CAP), "max_t_capped": abs(t) > T_CAP}
