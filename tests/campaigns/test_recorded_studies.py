"""The studies, alignment and early stopping, on recorded traces."""

import hashlib

import numpy as np
import pytest
import trsfile
from bench import SHARES, UNMASKED, main_store, on_board
from support import CLEAN, command

from leakbench.analysis import weight
from leakbench.campaigns import analyze_traces
from leakbench.campaigns.studies.models import _sbox
from leakbench.errors import InputError
from leakbench.reports import compare
from leakbench.results import load_run


def recording(path, leaks=True, jitter=0, count=1200):
    """The S-box's outputs from sample 60, the class at 30, and its shares at 10 and 90."""
    rng = np.random.default_rng(0)
    key, text = rng.integers(0, 256, 4, np.uint8), rng.integers(0, 256, (count, 4), np.uint8)
    labels, mask, other = rng.integers(0, 2, (3, count))
    traces = rng.normal(size=(count, 120)) + 20 * rng.normal(size=120)
    traces[:, 60:64] += weight(_sbox()[text ^ key]) * leaks
    traces[:, 30] += 2 * labels * leaks
    traces[:, [10, 90]] += 4 * np.stack([mask, mask ^ (other & labels if leaks else other)], axis=1)
    traces = np.stack(
        [
            np.roll(trace, rng.integers(-jitter, jitter + 1) * (i > 0))
            for i, trace in enumerate(traces)
        ]
    )
    np.savez(
        path, traces=traces.astype("<f4"), textin=text, key=np.tile(key, (count, 1)), labels=labels
    )
    return path, key.tolist()


@pytest.mark.parametrize(("leaks", "verdict"), [(True, "leak"), (False, CLEAN)])
def test_each_study_tells_the_twins_apart(tmp_path, leaks, verdict):
    path, key = recording(tmp_path / "a.npz", leaks)
    checks = ["tvla", "grouped", "chi2", "bivariate", "snr", "cpa", "template"]
    run = analyze_traces(path, tmp_path / "out", checks=checks, model="aes-sbox", samples=(5, 100))
    assert [(r.check, r.verdict) for r in run.results] == [(check, verdict) for check in checks]
    assert all(bool(r.detectable) != leaks and not r.simulated for r in run.results)
    digest = hashlib.sha256(np.load(path)["traces"].tobytes()).hexdigest()
    assert {r.metrics["traces_sha256"] for r in run.results} == {digest}
    if leaks:
        assert [r.metrics["at_sample"] for r in run.results[:5]] == [30, 30, 30, 10, 30]
        assert (run.results[3].metrics["with_sample"], run.results[5].recovered) == (90, key)


def test_alignment_lets_correlation_find_the_key_and_the_command_says_how(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path, key = recording(tmp_path / "a.npz", jitter=12, count=200)
    (before,) = analyze_traces(path, "out", checks=["cpa"], model="aes-sbox").results
    (after,) = analyze_traces(
        path, "out", checks=["cpa"], model="aes-sbox", align="20:55", shift=15
    ).results
    assert (before.metrics["recovered_parts"], after.recovered) == (0, key)
    assert command(*after.command[1:], "--out", "again", cwd=tmp_path).returncode == 0
    assert load_run("again").results == [after]


@pytest.mark.parametrize(("column", "verdict"), [(0, CLEAN), (1, "leak")])
def test_a_study_uses_the_field_that_is_named_though_there_are_labels(tmp_path, column, verdict):
    path, _ = recording(tmp_path / "a.npz")
    arrays = dict(np.load(path))
    arrays["labels"] = np.stack([arrays["labels"][::-1], arrays["labels"]], axis=1)
    np.savez(path, **arrays)
    run = analyze_traces(path, tmp_path / "out", checks=["grouped"], field=f"labels[{column}]")
    assert run.results[0].verdict == verdict


def test_titles_do_not_hide_the_fields_from_an_attack(tmp_path):
    path, key = recording(tmp_path / "a.npz", count=200)
    arrays, parameters = np.load(path), trsfile.parametermap.TraceParameterMap
    with trsfile.open(str(tmp_path / "a.trs"), "w") as file:
        for wave, text in zip(arrays["traces"], arrays["textin"], strict=True):
            given = {"INPUT": trsfile.traceparameter.ByteArrayParameter(bytes(text))}
            file.append(trsfile.Trace(trsfile.SampleCoding.FLOAT, wave, parameters(given), "title"))
    run = analyze_traces(tmp_path / "a.trs", tmp_path / "out", checks=["cpa"], model="aes-sbox")
    assert run.results[0].recovered == key


def test_without_the_key_there_are_guesses_and_no_verdict(tmp_path):
    path, key = recording(tmp_path / "a.npz")
    np.savez(tmp_path / "b.npz", **{name: np.load(path)[name] for name in ("traces", "textin")})
    (result,) = analyze_traces(
        tmp_path / "b.npz", tmp_path / "out", checks=["cpa"], model="aes-sbox"
    ).results
    assert (result.verdict, result.recovered) == ("inconclusive", key)


def test_values_may_come_from_a_text_file(tmp_path):
    path, key = recording(tmp_path / "a.npz")
    weights = weight(_sbox()[np.load(path)["textin"][:, 2] ^ key[2]])
    (tmp_path / "w.txt").write_text("\r\n".join(map(str, weights)))
    (result,) = analyze_traces(
        path, tmp_path / "out", checks=["snr"], labels=tmp_path / "w.txt"
    ).results
    assert (result.metrics["at_sample"], result.metrics["snr"]) == (62, pytest.approx(2, rel=0.2))


@pytest.mark.parametrize(("leaks", "traces"), [(True, 100), (False, 1200)])
def test_it_stops_early_only_on_a_leak(tmp_path, leaks, traces):
    path, _ = recording(tmp_path / "a.npz", leaks)
    (result,) = analyze_traces(path, tmp_path / "out", stop_early=True).results
    assert (result.verdict, result.metrics["traces"]) == ("leak" if leaks else CLEAN, traces)


def test_sorted_classes_and_dead_traces_give_no_verdict(tmp_path):
    labels = np.arange(2000) // 1000
    np.savez(tmp_path / "drift.npz", traces=np.arange(2000.0)[:, None] + np.zeros(3), labels=labels)
    np.savez(
        tmp_path / "dead.npz",
        traces=np.ones((2000, 3)),
        labels=np.random.default_rng(0).permutation(labels),
    )
    for name, checks, why in (
        ("drift", ["chi2", "grouped", "snr", "template"], "random order"),
        ("dead", ["chi2", "grouped", "bivariate", "snr", "template"], "are the same"),
    ):
        run = analyze_traces(tmp_path / f"{name}.npz", tmp_path / "out", checks=checks)
        assert {(r.verdict, why in r.reason) for r in run.results} == {("inconclusive", True)}


def test_sorted_values_and_a_glitch_hide_nothing(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(3000) // 1500
    traces = rng.normal(size=(3000, 3000)).astype("f4")
    traces[:, 7] += 2 * labels
    np.savez(tmp_path / "sorted.npz", traces=traces, labels=labels)
    traces[0] = 3000
    np.savez(tmp_path / "glitch.npz", traces=traces[:, :9], labels=labels)
    for name, check in (("sorted", "snr"), ("glitch", "chi2")):
        (result,) = analyze_traces(
            tmp_path / f"{name}.npz", tmp_path / "out", checks=[check], interleaved=True
        ).results
        assert (result.verdict, result.metrics["at_sample"]) == ("leak", 7)


def test_a_leak_is_not_fixed_by_looking_elsewhere(tmp_path):
    path, _ = recording(tmp_path / "a.npz")
    before, after = (analyze_traces(path, tmp_path / "out", samples=(0, end)) for end in (40, 20))
    assert [change.status for change in compare(before, after)] == ["not re-tested"]


def test_a_boards_store_has_its_arguments_and_cycles(shop):
    on_board(shop, shop.target(SHARES, UNMASKED), traces=500)
    run = analyze_traces(
        main_store(shop).path,
        shop.path / "study",
        checks=["grouped", "information"],
        by=["key[2]:weight"],
    )
    assert [(r.subject.split()[0], r.verdict) for r in run.results] == [
        ("cycles", CLEAN),
        ("power", "leak"),
        ("cycles", CLEAN),
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"checks": ["information"]}, "does not record cycles"),
        ({"checks": ["snr"], "by": ["textin[4]"]}, "the last element is 3"),
        ({"checks": ["snr"], "by": ["plain"]}, "has no field `plain`"),
        ({"checks": ["snr"], "observe": ["data"]}, "nothing of what `observe` names"),
        (
            {"checks": ["cpa"], "model": "aes-sbox", "secret": "textin"},
            "differs between the traces",
        ),
        ({"checks": ["dudect"]}, "`checks"),
        ({"align": "100:200"}, "0:120"),
        ({"allign": "0:9"}, "did you mean `align`"),
    ],
)
def test_bad_settings(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        analyze_traces(recording(tmp_path / "a.npz", count=100)[0], tmp_path / "out", **settings)
