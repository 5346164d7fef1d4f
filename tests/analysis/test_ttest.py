import doctest

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from scalib.metrics import Ttest

from leakbench.analysis import TTest, ttest
from leakbench.analysis.moments import Ragged
from leakbench.analysis.thinning import thin
from leakbench.errors import InputError


def data(dtype=np.int16, traces=3000, samples=300, scale=200, offset=2000):
    rng = np.random.default_rng(1)
    labels = rng.integers(0, 2, traces)
    values = offset + scale * (rng.gamma(4, size=(traces, samples)) / 4 + 0.05 * labels[:, None])
    return values.astype(dtype), labels


def fitted(traces, labels, order=3):
    test = TTest(order)
    test.update(traces, labels)
    return test


def textbook(traces, labels, order):
    """The higher-order t of Schneider and Moradi, by preprocessing each trace."""
    parts = []
    for label in (0, 1):
        x = traces[labels == label].astype(np.longdouble)
        x = x - x.mean(0)
        parts.append(x**2 if order == 2 else (x / x.std(0)) ** 3)
    a, b = parts
    return ((a.mean(0) - b.mean(0)) / np.sqrt(a.var(0) / len(a) + b.var(0) / len(b))).astype(float)


def test_docstring_example():
    assert doctest.testmod(ttest) == (0, 3)


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [
        (np.int8, 20, -100),
        (np.uint8, 20, 100),
        (np.int16, 200, 2000),
        (np.int16, 9000, -32768),
        (np.uint16, 100, 64000),
        (np.int32, 200, -2000),
        (np.int64, 10**6, 10**9),
        (np.float32, 0.01, -0.5),
        (np.float64, 1e-6, 0),
    ],
)
def test_agrees_with_scipy_and_the_textbook(dtype, scale, offset):
    traces, labels = data(dtype, scale=scale, offset=offset)
    t = fitted(traces, labels).t
    wide = traces.astype(float)
    welch = scipy.stats.ttest_ind(wide[labels == 0], wide[labels == 1], equal_var=False).statistic
    assert t.shape == (3, 300)
    np.testing.assert_allclose(t[0], welch, rtol=1e-9, atol=1e-9)
    for order in (2, 3):
        np.testing.assert_allclose(t[order - 1], textbook(traces, labels, order), atol=1e-9)


def test_agrees_with_scalib_at_orders_two_and_three():
    traces, labels = data()
    peer = Ttest(d=3)
    peer.fit_u(traces, labels.astype(np.uint16))
    np.testing.assert_allclose(fitted(traces, labels).t[1:], peer.get_ttest()[1:], atol=1e-9)


def test_a_large_offset_costs_floats_no_digits():
    traces, labels = data(offset=0)
    np.testing.assert_allclose(fitted(traces + 1e12, labels).t, fitted(traces, labels).t, atol=1e-9)


@given(st.lists(st.integers(0, 400), max_size=6), st.sampled_from([np.int16, np.float64]))
def test_batches_and_merges_change_nothing(cuts, dtype):
    traces, labels = data(dtype, traces=400, samples=20, scale=9000, offset=-32768)
    streamed, merged = TTest(3), TTest(3)
    pieces = list(zip(np.split(traces, sorted(cuts)), np.split(labels, sorted(cuts)), strict=True))
    for piece in pieces:
        streamed.update(*piece)
    for piece in reversed(pieces):
        merged.merge(fitted(*piece))
    for test in (streamed, merged):
        tolerance = 0 if dtype is np.int16 else 1e-9
        np.testing.assert_allclose(test.t, fitted(traces, labels).t, rtol=0, atol=tolerance)


def test_integer_and_float_batches_mix():
    traces, labels = data()
    test = fitted(traces[:1000], labels[:1000])
    test.update(traces[1000:].astype(float), labels[1000:])
    np.testing.assert_allclose(test.t, fitted(traces, labels).t, atol=1e-9)


def test_strided_and_big_endian_arrays():
    traces, labels = data()
    expected = fitted(traces, labels).t[:, ::2]
    np.testing.assert_array_equal(fitted(traces[:, ::2], labels).t, expected)
    np.testing.assert_array_equal(fitted(traces.astype(">i2")[:, ::2], labels == 1).t, expected)


def test_sums_stay_exact_at_the_limit_of_traces():
    traces = np.array([[65535], [0], [65535], [65535], [0], [0], [65535], [0]], np.uint16)
    labels = np.array([0, 0, 0, 0, 1, 1, 1, 1])
    test = fitted(traces, labels)
    for _ in range(28):
        test.merge(test)
    assert test.counts == (2**30, 2**30)
    np.testing.assert_allclose(test.t[2], textbook(traces, labels, 3) * 2**14, rtol=1e-9)
    with pytest.raises(InputError, match="at most"):
        test.update(traces, labels)


@pytest.mark.parametrize("unit", [1, 0.1])
def test_constant_samples(unit):
    labels = np.arange(200) % 2
    flipping = np.arange(200) // 2 % 2
    columns = [np.full(200, 7), 3 + labels, 1 + 2 * flipping]
    test = fitted(np.stack(columns, axis=1) * unit, labels)
    np.testing.assert_allclose(test.t, [[0, -np.inf, 0], [0, 0, 0], [0, 0, 0]], atol=1e-9)
    assert [list(each.leaking) for each in test.assess()] == [[1], [], []]


@pytest.mark.parametrize("dtype", [np.int16, np.float64])
def test_each_sample_of_unequal_traces_is_judged_on_those_that_reach_it(dtype):
    traces, labels = data(dtype, traces=600, samples=12)
    lengths = np.random.default_rng(2).integers(1, 13, 600)
    order = np.argsort(lengths)  # so that later batches are wider
    test = ttest.RaggedTTest(3)
    for part in np.split(order, 6):
        samples = np.concatenate([traces[i, : lengths[i]] for i in part])
        starts = np.concatenate([[0], np.cumsum(lengths[part])])
        test.add(Ragged(samples, starts, labels[part].astype(np.uint8)))
    for s in range(12):
        alone = fitted(traces[lengths > s, s : s + 1], labels[lengths > s])
        np.testing.assert_allclose(test.t[:, s], alone.t[:, 0], atol=1e-9)


@pytest.mark.parametrize(
    ("traces", "labels", "message"),
    [
        ([1, 2], [0, 1], "shape"),
        ([[1], [2, 3]], [0, 1], "same length"),
        ([["a"], ["b"]], [0, 1], "real numbers"),
        ([[1], [2]], [0], "2 traces"),
        ([[1], [2]], [0, 2], "0 or 1, not 2"),
        ([[1.0], [np.nan]], [0, 1], "sample 0 of trace 1 is nan"),
        ([[1, 2], [3, 4]], [0, 1], "2 samples, and earlier ones 1"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_lost(traces, labels, message):
    test = fitted([[1], [2], [4], [8]], [0, 1, 0, 1])
    before = test.t
    with pytest.raises(InputError, match=message):
        test.update(traces, labels)
    np.testing.assert_array_equal(test.t, before)


def test_misuse():
    with pytest.raises(InputError, match="1, 2 or 3"):
        TTest(4)
    with pytest.raises(InputError, match="order"):
        TTest(1).merge(TTest(2))
    with pytest.raises(InputError, match="0 of class 1"):
        _ = fitted([[1], [2]], [0, 0]).t


def test_thinning_keeps_narrow_peaks():
    values = np.random.default_rng(3).normal(size=100_003)
    values[[5, 50_001, 100_001]] = 9, -9, 8
    kept = thin(values, 1000)
    assert len(kept) <= 2002
    assert {0, 5, 50_001, 100_001, 100_002} <= set(kept)
    assert list(thin(np.zeros(5000), 1000)) == [0, 4999]
    assert list(thin(np.ones(1), 1000)) == [0]
