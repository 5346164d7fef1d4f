"""Both paths of the power sums, against Python's integers."""

import platform
from pathlib import Path

import numpy as np
import pytest

from leakbench.analysis import TTest, _statistics
from leakbench.analysis.moments import PowerSums, Ragged

# As in native/sums_avx2.hpp.
BAND, TILE, BATCH = 16, 4096, 16384

both_types = pytest.mark.parametrize("dtype", [np.int16, np.uint16])


@pytest.fixture
def paths(monkeypatch):
    def each():
        for portable in "01":
            monkeypatch.setenv("LEAKBENCH_PORTABLE", portable)
            yield

    return each


def ragged(rows, labels):
    starts = np.cumsum([0, *map(len, rows)])
    return Ragged(np.concatenate(rows), starts, np.asarray(labels, np.uint8))


def integers(low, high):
    """Return the stored sums by class, power and sample."""
    wide = high[..., 0].astype(object) + (high[..., 1].view(np.int64).astype(object) << 64)
    return np.concatenate([low.astype(object), wide], axis=1)


def expected(rows, labels):
    sums = np.zeros((2, 6, max(map(len, rows))), object)
    for row, label in zip(rows, labels, strict=True):
        sums[label, :, : len(row)] += np.cumprod([row.astype(object)] * 6, axis=0)
    return sums


def check(paths, rows, labels, truth=None):
    truth = expected(rows, labels) if truth is None else truth
    traces = ragged(rows, labels)
    for _ in paths():
        for powers in (2, 4, 6):
            sums = PowerSums(powers)
            sums.add(traces)
            assert np.array_equal(integers(sums.low, sums.high), truth[:, :powers])


def uniform(rng, dtype, shape):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def extremes(dtype):
    """Sixteen values: the ends of the range, and either side of where the top bit changes."""
    bits = [0, 1, 2, 255, 256, 4095, 4096, 32766, 32767, 32768, 32769, 32770, 61440, 65533, 65534]
    return np.array([*bits, 65535], np.uint16).view(dtype)


def test_the_variable_chooses_the_path_at_each_call(monkeypatch):
    monkeypatch.setenv("LEAKBENCH_PORTABLE", "1")
    assert not _statistics.vectorised()
    monkeypatch.delenv("LEAKBENCH_PORTABLE")
    if platform.system() == "Linux":
        flags = set(Path("/proc/cpuinfo").read_text().split())
        assert _statistics.vectorised() == ({"avx2", "fma"} <= flags)


@both_types
def test_a_full_band_of_every_value(paths, dtype):
    """Equal traces round the same way, which takes each partial sum to its bound."""
    row = np.arange(2**16, dtype=np.uint16).view(dtype)
    check(paths, [row] * BAND, [0] * BAND, BAND * expected([row], [0]))


@both_types
def test_every_pair_of_extremes(paths, dtype):
    first, second = (grid.ravel() for grid in np.meshgrid(extremes(dtype), extremes(dtype)))
    check(paths, [first, second] * BAND, [1] * 2 * BAND)


@both_types
@pytest.mark.parametrize("count", [BATCH - 1, BATCH, BATCH + 1, 2 * BATCH + BAND + 1])
def test_extremes_at_the_end_of_a_batch(paths, dtype, count):
    row = np.tile(extremes(dtype), 2)[:-1]
    check(paths, [row] * count, [1] * count, count * expected([row], [1]))


@both_types
def test_every_count_of_traces_up_to_two_bands(paths, dtype):
    rng = np.random.default_rng(1)
    for count in range(1, 2 * BAND + 2):
        check(paths, uniform(rng, dtype, (count, 37)), [count % 2] * count)


@both_types
def test_widths_at_the_ends_of_steps_and_tiles(paths, dtype):
    rng = np.random.default_rng(2)
    rows, labels = uniform(rng, dtype, (7, 2 * TILE + 17)), [0] * 7
    truth = expected(rows, labels)
    for width in [*range(1, 34), *(TILE + more for more in (-1, 0, 1, 4, 16)), 2 * TILE + 17]:
        check(paths, rows[:, :width], labels, truth[:, :, :width])


@both_types
@pytest.mark.parametrize("seed", range(4))
def test_ragged_traces(paths, dtype, seed):
    rng = np.random.default_rng(seed)
    long = [TILE - 1, TILE, TILE + 1, TILE + 21, *rng.integers(0, 2 * TILE + 50, 3)]
    lengths = rng.permutation([0, *rng.integers(0, 70, 150), *long])
    rows = [uniform(rng, dtype, length) for length in lengths]
    check(paths, rows, rng.integers(0, 2, len(rows)))


@both_types
def test_the_paths_agree_on_many_batches_of_ragged_traces(paths, dtype):
    rng = np.random.default_rng(5)
    starts = np.cumsum([0, *rng.integers(0, 100, 5 * BATCH)])
    labels = rng.integers(0, 2, 5 * BATCH, np.uint8)
    traces, found = Ragged(uniform(rng, dtype, starts[-1]), starts, labels), []
    for _ in paths():
        sums = PowerSums(6)
        sums.add(traces)
        sums.add(traces)
        found.append(integers(sums.low, sums.high))
    assert np.array_equal(*found)


@both_types
def test_a_billion_traces_of_extremes_do_not_overflow(paths, dtype):
    row = extremes(dtype)
    rows, labels = np.tile(row, (512, 1)), np.zeros(512)
    for _ in paths():
        test = TTest(3)
        for digit in f"{10**9 // 512:b}":
            test.merge(test)
            if digit == "1":
                test.update(rows, labels)
        state = test.exact_state()
        assert test.counts == (10**9, 0)
        assert np.array_equal(integers(state["low"], state["high"]), 10**9 * expected([row], [0]))
