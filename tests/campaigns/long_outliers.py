"""Judging with and without outliers holds α, in simulated recordings that do not leak.

`pytest -s` prints the counts.
"""

from functools import partial

import numpy as np
import pytest

from leakbench.analysis.outliers import screen
from leakbench.campaigns.analyze import _Analysis, _Options
from leakbench.capture.recordings.blocks import add_blocks
from leakbench.capture.recordings.recording import Recording
from leakbench.capture.recordings.table import Table

RUNS, TRACES, SAMPLES, ALPHA = 2000, 400, 20, 0.2


def zeroed(rng):
    return rng.normal(500, 4, (TRACES, SAMPLES)) * (rng.random((TRACES, 1)) > 0.02)


def glitched(rng):
    return rng.normal(500, 4, (TRACES, SAMPLES)) + 400 * (rng.random((TRACES, SAMPLES)) < 0.005)


def bad_first_block(rng):
    return rng.normal(500, 4, (TRACES, SAMPLES)) + 300 * (np.arange(TRACES) < 80)[:, None]


def heavy_tailed(rng):
    return rng.standard_t(2, (TRACES, SAMPLES))


def two_valued(rng):
    return 100.0 * (rng.random((TRACES, SAMPLES)) < 0.04) + rng.integers(0, 2, (TRACES, SAMPLES))


@pytest.mark.parametrize("draw", [zeroed, glitched, bad_first_block, heavy_tailed, two_valued])
def test_false_alarms(tmp_path, draw):
    rng, alarms, screened = np.random.default_rng(0), np.zeros(3, int), 0
    options = _Options(checks=["tvla"], orders=[1, 2, 3], alpha=ALPHA)
    for _ in range(RUNS):
        labels = {"labels": Table.of(rng.integers(0, 2, TRACES))}
        recording = Recording(tmp_path, Table.of(draw(rng)), labels)
        analysis = _Analysis([recording], range(SAMPLES), (None, None), False, options, None)
        results = [*analysis.results(partial(add_blocks, 1))]
        alarms += [result.verdict == "leak" for result in results]
        screened += results[0].metrics["outliers"] > 0
    print(f"\n{draw.__name__}: {screened} of {RUNS} had outliers; alarms by order: {alarms}")
    assert screened > 0.9 * RUNS
    assert alarms.max() <= ALPHA * RUNS


@pytest.mark.parametrize(("traces", "samples"), [(50, 5000), (2000, 5000), (20_000, 500)])
def test_normal_noise_seldom_has_an_outlier(traces, samples):
    rng, runs, flagged = np.random.default_rng(0), 20, 0
    for _ in range(runs):
        noise = rng.standard_normal((traces, samples), np.float32)
        found = screen(lambda noise=noise: [noise], traces)
        flagged += int(found.outlying.sum())
        assert not found.clipped.any()
    print(f"\n{traces} traces of {samples}: {flagged} outliers in {runs} recordings")
    assert flagged <= runs // 4
