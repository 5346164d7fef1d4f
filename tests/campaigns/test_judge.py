"""The one judge draws its verdict from any source's traces, and from the facts that it states."""

import numpy as np
import pytest
from bench import MASKED, SHARES, main_store, on_board, with_crosstalk
from support import CLEAN

from leakbench.campaigns import analyze_traces
from leakbench.campaigns.tvla.evaluation import Evaluation, TvlaSettings
from leakbench.capture.batch import HALVES, Batch
from leakbench.capture.source import Facts, Monitor, TraceSource


class Rows(TraceSource):
    """A source of noise, of a kind that leakbench does not have. Class 1 has `leak` at sample 3."""

    channels = ("power",)
    control = None

    def __init__(self, leak=0, planned=600, noise=20, simulated=False, control=None, **facts):
        rng = np.random.default_rng(1)
        self.planned, self.simulated, self.control = planned, simulated, control
        self.labels = rng.integers(0, 2, planned).astype(np.uint8)
        self.rows = rng.normal(500, noise, (planned, 8)).astype(np.int16)
        self.rows[:, 3] += leak * self.labels
        self.lengths, self._facts = np.full(planned, 8), Facts(**facts)

    def feed(self, sink, monitor):
        for half, rows in zip(HALVES, np.array_split(np.arange(self.planned), 2), strict=True):
            own = self.rows[rows], self.labels[rows], self.lengths[rows]
            sink.add(Batch.of_rows("power", *own), half)
        return False

    def facts(self, channel):
        return self._facts


def judged(source):
    (outcome,) = Evaluation(source, TvlaSettings(channels="power")).run(Monitor())
    return outcome


@pytest.mark.parametrize("simulated", [False, True])
@pytest.mark.parametrize(
    ("source", "verdict", "words"),
    [
        ({}, CLEAN, "No leak found in 600"),
        ({"leak": 30}, "leak", "Leak in 600"),
        ({"planned": 8}, "inconclusive", "No leak could stand out"),
        ({"planned": 8, "halted": "The scope is gone."}, "inconclusive", "The scope is gone."),
        ({"noise": 0}, "inconclusive", "are the same"),
        ({"doubt": "The probe is loose."}, "inconclusive", "The probe is loose."),
        ({"limits": ["It misses the end."]}, CLEAN, "It misses the end."),
        ({"control": Rows()}, CLEAN, "No leak found"),
        ({"control": Rows(), "leak": 30}, "leak", "Leak in"),
        ({"control": Rows(leak=30)}, "inconclusive", "fixed secret in both classes fails"),
        ({"control": Rows(leak=30), "leak": 30}, "inconclusive", "decide nothing"),
    ],
)
def test_the_rules_hold_for_any_source(simulated, source, verdict, words):
    outcome = judged(Rows(simulated=simulated, **source))
    assert (outcome.verdict, words in outcome.text) == (verdict, True)


def test_a_leak_stands_despite_a_doubt_but_is_incomplete():
    outcome = judged(Rows(leak=30, doubt="The probe is loose."))
    assert (outcome.verdict, outcome.incomplete) == ("leak", "The probe is loose.")
    assert judged(Rows(leak=30)).incomplete is None


@pytest.mark.parametrize(("shorter", "verdict"), [(0, CLEAN), (2, "inconclusive"), (150, "leak")])
def test_other_lengths_in_one_class_are_never_clean(shorter, verdict):
    source = Rows()
    source.lengths_may_vary = True
    source.lengths[np.flatnonzero(source.labels)[:shorter]] = 7
    assert judged(source).verdict == verdict


@pytest.mark.parametrize(("crosstalk", "verdict"), [(True, "inconclusive"), (False, CLEAN)])
def test_a_boards_store_gets_the_boards_verdict(shop, monkeypatch, crosstalk, verdict):
    if crosstalk:
        with_crosstalk(monkeypatch)
    live = on_board(shop, shop.target(SHARES, MASKED))
    (again,) = analyze_traces(main_store(shop).path, out=shop.path / "again").results
    assert (live.verdict, again.verdict) == (verdict, verdict)
    assert again.metrics["control_max_t"] == pytest.approx(live.metrics["control_max_t"])
