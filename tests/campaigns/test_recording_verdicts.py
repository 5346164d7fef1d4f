"""Verdicts allow for how recorded classes lie, and labels are read as people save them."""

import numpy as np
import pytest
from scipy.stats import ttest_ind

from leakbench.campaigns import analyze
from leakbench.campaigns.analyze import analyze_traces
from leakbench.capture.recordings import table
from leakbench.capture.recordings.label_text import read_labels
from leakbench.capture.recordings.layout import layout_of
from leakbench.capture.store import writing
from leakbench.errors import InputError

CLEAN = "no-leak-found"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def judge(tmp_path, monkeypatch):
    monkeypatch.setattr(analyze, "write_all", lambda run, directory: None)

    def run(traces, labels, **options):
        np.savez(tmp_path / "t.npz", traces=traces, labels=labels)
        return analyze_traces(tmp_path / "t.npz", tmp_path, **options).results[-1]

    return run


def noisy(rng, labels, leak=0.0):
    traces = rng.normal(size=(len(labels), 20))
    traces[:, 3] += leak * labels
    return traces


def test_unbalanced_classes(judge, rng):
    labels = rng.permutation(np.arange(5000) >= 100)
    traces = noisy(rng, labels, 1.3)
    result = judge(traces, labels)
    t = ttest_ind(traces[labels, 3], traces[~labels, 3], equal_var=False).statistic
    assert result.verdict == "leak"
    assert result.metrics["max_t"] == pytest.approx(t)
    assert t < result.metrics["threshold"]
    assert "unbalanced: 100 and 4,900" in result.summary
    # An event that the small class happens to miss has a large t, and is no leak.
    rare = judge(rng.random((5000, 200)) < 0.02, labels)
    assert (rare.verdict, rare.metrics["max_t"] > 9) == (CLEAN, True)


@pytest.mark.parametrize("run", [2000, 100])
def test_classes_in_runs(judge, rng, run):
    labels = np.arange(4000) // run % 2
    drift = (np.arange(4000) % (2 * run) / run)[:, None]
    drifting = judge(noisy(rng, labels) + drift, labels)
    assert (drifting.verdict, "drift could explain" in drifting.reason) == ("inconclusive", True)
    for leak, verdict in ((1, "leak"), (0, CLEAN)):
        result = judge(noisy(rng, labels, leak), labels)
        assert (result.verdict, "not interleaved" in result.summary) == (verdict, True)
        assert result.metrics["classic_leak"] == bool(leak)
    weak = noisy(rng, labels, 0.22)
    assert judge(weak, labels).verdict == "inconclusive"
    assert judge(weak, labels, interleaved=True).verdict == "leak"


def test_drift_does_not_matter_in_random_order(judge, rng):
    labels = rng.integers(0, 2, 4000)
    assert judge(noisy(rng, labels) + np.linspace(0, 9, 4000)[:, None], labels).verdict == CLEAN


def test_the_order_of_classes(rng):
    def order(labels):
        return layout_of(labels.astype(np.uint8), 0).order

    assert {order(rng.random(3000) < p) for p in (0.5, 0.1, 0.015) for _ in range(100)} == {
        "random"
    }
    assert order(np.arange(3000) % 2) == "alternating"
    assert order(rng.random(3000) < np.linspace(0.35, 0.65, 3000)) == "sorted"


def test_no_verdict_where_no_leak_could_stand_out(judge, rng):
    for small in (1, 39):
        labels = rng.permutation(np.arange(1000) < small)
        assert "No leak could stand out" in judge(noisy(rng, labels), labels).reason
    labels = rng.integers(0, 2, 500)
    assert "are the same" in judge(np.full((500, 20), 1023), labels).reason
    constant = judge(np.outer(labels, [0, 1]), labels)
    assert (constant.verdict, constant.metrics["max_t_capped"]) == ("leak", True)


def test_second_order_and_any_number_of_cores(judge, rng, monkeypatch):
    monkeypatch.setattr(table, "BLOCK_VALUES", 5000)
    labels = rng.integers(0, 2, 3000)
    traces = noisy(rng, labels)
    traces[:, 5] *= 1 + labels
    assert judge(traces, labels).verdict == CLEAN
    one, four = (judge(traces, labels, orders=[2], jobs=jobs) for jobs in (1, 4))
    assert (one.verdict, one.metrics["at_sample"], one.metrics["classic_samples"]) == ("leak", 5, 1)
    assert one == four


@pytest.mark.parametrize(
    ("case", "verdicts"),
    [
        ("by chance", ["inconclusive", CLEAN]),
        ("by class", ["leak", "leak"]),
        ("rarely", ["inconclusive", "inconclusive"]),
    ],
)
def test_unequal_lengths(tmp_path, judge, rng, case, verdicts):
    labels = rng.integers(0, 2, 600, np.uint8)
    share = {"by chance": 0.5, "by class": 0.15 * labels, "rarely": 0.01 * labels}[case]
    lengths = 20 + 5 * (rng.random(600) < share)
    inside = (np.arange(25) < lengths[:, None]).astype(np.uint16)
    power = rng.integers(900, 1000, (600, 25), np.uint16) * inside
    with writing(tmp_path / "s", {}, {"simulated": True}) as store:
        store.append({"control": inside, "power": power, "labels": labels, "lengths": lengths})
    results = analyze_traces(tmp_path / "s", tmp_path).results
    assert [result.verdict for result in results] == verdicts
    assert (results[1].metrics["shortest"], results[1].metrics["samples"]) == (20, 25)


@pytest.mark.parametrize(
    "text",
    [
        "1\n0\n0\n1\n1",
        "\ufefflabel\r\n1\r\n0\r\n0\r\n1\r\n1\r\n\r\n\r\n",
        "1,0,0,1,1,\n",
        "[1 0 0 1 1]",
        "10011\n",
        "# saved by numpy\n1.0e+00\n0.0e+00\n0.0e+00\n1.0e+00\n1.0e+00\n",
        'Run of today\n\n"trace";"class";"note"\n0;1,0;a b\n1;0,0;\n2;0,0;\n3;1,0;\n4;1,0;\n;;\n',
        ",0\n0,1\n1,0\n2,0\n3,1\n4,1\n",
        "1\t2\n2\t1\n3\t1\n4\t2\n5\t2\n",
        "set\nRandom\nfixed\nFIXED\nrandom\nrandom\n",
        "True\nFalse\nFalse\nTrue\nTrue\n",
    ],
)
def test_label_files(tmp_path, text):
    (tmp_path / "l.csv").write_bytes(text.encode())
    assert read_labels(tmp_path / "l.csv", None).tolist() == [1, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "no labels"),
        (b"trace,label\n0,\n1,\n2,\n", "line 2 has no label"),
        (b"0\n1\n2\n", "line 3 has the label '2'"),
        (b"0\n0\nNA\n", "line 3 has no label"),
        (b"0\n0\nO\n", "line 3 has the label 'O'"),
        (b"a,b\n0,1\n1,1\n0,0\n", "--field, of `a`, `b`"),
        (b"trace,label\n0,0\n2,0\n1,1\n3,1\n", "line 4 has trace 1 after trace 2"),
        ("0\n1\n".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_bad_label_files(tmp_path, data, message):
    (tmp_path / "l.csv").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_labels(tmp_path / "l.csv", None)
