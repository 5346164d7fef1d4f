"""Bad traces and clipped samples hide no leak, in recordings and on boards, and fake none."""

import numpy as np
import pytest
import test_recording_verdicts
from bench import LATE, MASKED, SHARES, ZERO_KEY, main_store, on_board
from support import CLEAN

from leakbench.analysis.outliers import screen
from leakbench.campaigns.analyze import analyze_traces
from leakbench.capture.boards.driver import Driver, Mode
from leakbench.capture.store import writing

TWINS = pytest.mark.parametrize(("leak", "verdict"), [(1, "leak"), (0, CLEAN)])
COUNT, AT = 2000, 50
judge = test_recording_verdicts.judge  # a fixture


def recording(gap):
    """Return traces whose noise has a deviation of 4, with a gap between the classes' means."""
    rng = np.random.default_rng(0)
    labels, traces = rng.integers(0, 2, COUNT), rng.normal(30_000, 4, (COUNT, 100))
    traces[:, AT] += gap * labels
    return traces, labels


@TWINS
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
@pytest.mark.parametrize(
    ("where", "value", "named"),
    [
        (np.s_[700], 0, "700"),
        (np.s_[0], 65_535, "0"),
        (np.s_[[3, 4, 1999], AT], 60_000, "3 to 4, 1999"),
        (np.s_[:500, 40:], 100, "0 to 499"),
        (np.s_[:1500], 0, "0 to 1499"),
    ],
    ids=["zeros", "the first", "glitches", "a first block cut short", "mostly zeros"],
)
def test_bad_traces_are_named_and_hide_no_leak(judge, where, value, named, dtype, leak, verdict):
    traces, labels = recording(8 * leak)
    traces[where] = value
    result = judge(traces.astype(dtype), labels)
    assert (result.verdict, result.metrics["outlier_traces"]) == (verdict, named), result.text
    assert result.metrics["verdict_with_outliers"] == CLEAN
    assert result.metrics["traces"] + result.metrics["outliers"] == COUNT
    assert named in result.summary


def test_a_glitch_hides_no_second_leak(judge):
    traces, labels = recording(8)
    traces[:, 70] += 4 * labels
    traces[700, 70] = 0
    result = judge(traces, labels)
    assert "from sample 50 to 70" in result.findings[-1].detail


def test_the_two_tests_share_alpha(judge):
    traces, labels = recording(0)
    usual, halved = (judge(traces, labels, alpha=alpha) for alpha in (1e-5, 5e-6))
    assert (usual.metrics["outliers"], "outlier" in usual.summary) == (0, False)
    spoilt = judge(np.vstack([traces, np.zeros(100)]), np.append(labels, 0))
    assert spoilt.metrics["threshold"] == halved.metrics["threshold"] > usual.metrics["threshold"]
    assert spoilt.metrics["alpha"] == 1e-5


@TWINS
@pytest.mark.parametrize("order", [2, 3])
def test_a_small_glitch_hides_no_leak_of_a_higher_order(judge, order, leak, verdict):
    traces, labels = recording(0)
    skewed = 4 * (np.random.default_rng(1).gamma(4, 0.5, COUNT) - 2)
    noise = {2: (1 + 0.5 * leak * labels), 3: 1 - 2 * leak * labels}[order]
    traces[:, AT] = 30_000 + noise * skewed
    traces[9, AT] += 150
    result = judge(traces, labels, orders=[order])
    assert (result.verdict, result.metrics["verdict_with_outliers"]) == (verdict, CLEAN)


@TWINS
def test_a_rare_leak_is_not_thrown_away(judge, leak, verdict):
    traces, labels = recording(0)
    rare = np.flatnonzero(labels if leak else np.ones(COUNT))[::15][:60]
    traces[rare, AT] += 500
    result = judge(traces, labels)
    assert (result.verdict, result.metrics["verdict_without_outliers"]) == (verdict, CLEAN)
    assert (result.metrics["outliers"], result.metrics["outliers_left_out"]) == (60, not leak)


@TWINS
def test_traces_are_not_aligned_with_a_bad_first_one(judge, leak, verdict):
    traces, labels = recording(4 * leak)
    traces[:, 20] += 200
    shifts = np.random.default_rng(1).integers(0, 25, COUNT)
    traces = np.stack([np.roll(trace, by) for trace, by in zip(traces, shifts, strict=True)])
    traces[0] = 0
    result = judge(traces, labels, align="10:50")
    assert (result.verdict, "of trace 1, the first" in result.summary) == (verdict, True)


def test_too_little_without_the_outliers_is_not_clean(judge):
    traces, labels = recording(0)
    for good, words in ((2, "too few are left"), (50, "No leak could stand out")):
        result = judge(traces * (np.arange(COUNT) < good)[:, None], labels)
        assert (result.verdict, words in result.reason) == ("inconclusive", True)
    alike = np.tile(np.arange(100), (COUNT, 1))
    alike[5, AT] = 900
    assert "are the same" in judge(alike, labels).reason


@TWINS
@pytest.mark.parametrize("study", ["snr", "grouped", "template", "bivariate"])
def test_the_studies(judge, study, leak, verdict):
    traces, labels = recording(0 if study == "bivariate" else 8 * leak)
    if study == "bivariate" and leak:
        traces[:, AT + 1] = 30_000 + (traces[:, AT] - 30_000) * (1 - 2 * labels)
    traces[[700, 701, 702, 703]] = 0
    result = judge(traces[:, 40:60].astype(np.uint16), labels, checks=[study])
    assert (result.verdict, result.metrics["outlier_traces"]) == (verdict, "700 to 703")
    assert result.metrics["outliers_left_out"]


@pytest.mark.parametrize("scale", [np.int16(1), 1 / 1024], ids=["codes", "floats"])
@pytest.mark.parametrize("sign", [1, -1])
def test_clipping_leaves_no_verdict(judge, scale, sign):
    traces, labels = recording(8)
    codes = (traces - 30_000).round().astype(np.int16)
    codes[:, AT] += 530
    assert judge(sign * codes * scale, labels).verdict == "leak"
    clipped = judge(sign * codes.clip(max=511) * scale, labels)
    assert (clipped.verdict, "1 sample (50) clipped" in clipped.reason) == ("inconclusive", True)
    assert judge(sign * codes.clip(max=511) * scale, labels, samples=(0, AT)).verdict == CLEAN
    partly = judge(sign * codes.clip(max=535) * scale, labels)
    assert (partly.verdict, "clipped" in partly.incomplete) == ("leak", True)


def test_a_store_gives_its_own_rows_and_range(tmp_path):
    traces, labels = recording(0)
    power = (traces - 29_500).astype(np.uint16)
    power[700], power[::10, 7] = 0, 1023
    with writing(tmp_path / "s", {}, {"bits": 10}) as store:
        store.append({"power": power, "labels": labels}, {"excluded": [[10, 30]]})
    (result,) = analyze_traces(tmp_path / "s", tmp_path, samples=(8, None)).results
    assert (result.verdict, result.metrics["outlier_traces"]) == (CLEAN, "700")
    (result,) = analyze_traces(tmp_path / "s", tmp_path).results
    assert (result.verdict, "(7) clipped" in result.reason) == ("inconclusive", True)


def test_good_traces_are_left_alone_in_blocks_of_any_size():
    rng = np.random.default_rng(0)
    for traces in (
        rng.normal(size=(60, 3000)),
        rng.normal(100 * np.sin(np.arange(300)), 0.4, (3000, 300)).round().astype(np.int8),
        rng.normal(size=(3000, 50)) + np.linspace(0, 40, 3000)[:, None],
        rng.normal(size=(3000, 50)) + 200 * rng.integers(0, 2, (3000, 1)),
        rng.integers(0, 256, (3000, 50), np.uint8),
    ):
        found = screen(lambda traces=traces: [traces], len(traces))
        assert (found.outlying.sum(), found.clipped.sum()) == (0, 0)
    heavy = rng.standard_t(2, (3000, 50))
    whole, split = (screen(lambda n=n: np.array_split(heavy, n), 3000) for n in (1, 77))
    assert whole.outlying.any()
    assert np.array_equal(whole.outlying, split.outlying)


def spoil(monkeypatch, chosen, crosstalk=0):
    """Add a large offset to each trace for which `chosen(mode, numbers)` holds."""
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    take = Driver.take

    def glitching(self, mode, first, count, window):
        taken = take(self, mode, first, count, window)
        taken.power[chosen(mode, first + np.arange(count))] += 50_000
        taken.power[taken.expected.labels[:count] == 1] += crosstalk
        return taken

    monkeypatch.setattr(Driver, "take", glitching)


@TWINS
@pytest.mark.slow
def test_on_a_board_that_is_resumed(shop, monkeypatch, leak, verdict):
    """The first trace of the campaign is bad, and so is one in 64 of each control."""
    spoil(
        monkeypatch,
        lambda mode, n: np.isin(n, (0, 230)) if mode == Mode.FIXED_VS_RANDOM else n % 64 == 0,
    )
    leaky = shop.target(LATE, ZERO_KEY, defines=["PAD=1"])
    target = leaky if leak else shop.target(SHARES, MASKED)
    assert on_board(shop, target, traces=150).metrics["outlier_traces"] == "0"
    result = on_board(shop, target, traces=300)
    assert (result.verdict, result.metrics["outlier_traces"]) == (verdict, "0, 230"), result.text
    assert (result.metrics["verdict_with_outliers"], result.metrics["traces"]) == (CLEAN, 298)
    assert [finding.line for finding in result.findings[:1]] == ([5] if leak else [])
    (again,) = analyze_traces(main_store(shop).path, shop.path / "again").results
    assert (again.verdict, again.metrics["max_t"]) == (verdict, result.metrics["max_t"])


def test_a_bad_trace_hides_no_failure_of_the_control(shop, monkeypatch):
    spoil(monkeypatch, lambda mode, n: (n % 64 == 0) & (mode == Mode.FIXED), crosstalk=100)
    result = on_board(shop, shop.target(SHARES, MASKED), traces=100)
    assert (result.verdict, "in both classes fails" in result.reason) == ("inconclusive", True)
