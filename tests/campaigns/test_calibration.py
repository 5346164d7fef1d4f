"""`calibrate` recovers known weights, and refuses traces that their inputs do not explain."""

import itertools

import numpy as np
import pytest
from mixer import ARGS, CHIP, MIXER, long_trace, recovered
from support import Workshop, command

from leakbench.analysis.aligned import Split, whitened
from leakbench.campaigns import calibrate, simulate
from leakbench.capture.store import open_store
from leakbench.errors import InputError, NoFitError
from leakbench.leakage import leakage_of

pytestmark = pytest.mark.xdist_group("calibration")


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    """Return a shop, a target, and its store from a virtual board that leaks as CHIP says."""
    shop = Workshop(tmp_path_factory.mktemp("bench"), itertools.count())
    target, chip = shop.target(MIXER, ARGS), shop.write("chip.toml", CHIP)
    settings = {"scope": "virtual", "traces": 400, "control_every": 0, "leakage": chip}
    result = shop.one("tvla", target, platforms="cwlite-arm", **settings)
    assert (result.metrics["leakage"], result.metrics["noise"]) == ("chip.toml", 3)
    (store,) = (p for p in (shop.path / "out/traces").glob("*.zarr") if "control" not in p.name)
    return shop, target, store


@pytest.fixture(scope="module")
def arrays(bench):
    """Return the store's random traces and their keys, as another tool would have saved them."""
    store = open_store(bench[2])
    rows = store.read("labels", slice(None)) == 1
    (key,) = (each for each in store.provenance["fields"] if each["name"] == "key")
    keys = store.read("inputs", slice(None))[rows, key["offset"] :][:, : 4 * key["count"]]
    return store.read("power", slice(None))[rows].astype(float), keys


def from_file(bench, tmp_path, traces, keys, **options):
    np.savez(tmp_path / "scope.npz", traces=traces, textin=keys)
    given = {"inputs": {"key": "textin"}, "samples_per_cycle": 4, "platform": "cwlite-arm"}
    return calibrate(bench[1], tmp_path / "scope.npz", tmp_path / "fit.toml", **given | options)


@pytest.mark.slow
def test_the_command_recovers_the_weights_and_the_noise_of_a_store(bench):
    shop, target, store = bench
    done = command("calibrate", target, store, "--out", "fit.toml", cwd=shop.path)
    assert (done.returncode, "simulated traces" in done.stdout) == (0, True), done.stderr
    model = leakage_of(str(shop.path / "fit.toml"))
    recovered(model)
    assert (model.fit.inverted, model.fit.simulated) == (True, True)
    assert abs(model.fit.data_r2_of_shuffled) < 0.01 < model.fit.data_r2_of_default
    assert model.fit.data_r2_of_default < model.fit.data_r2
    assert "vector-unit" in model.fit.unexercised
    assert "Recorded against predicted" in (shop.path / "fit.html").read_text()
    assert simulate(target, 2, leakage=shop.path / "fit.toml").traces.any()


def test_a_file_may_have_the_other_polarity_and_begin_early(bench, arrays, tmp_path):
    traces, keys = arrays
    early = np.random.default_rng(0).normal(traces.mean(), traces.std(), (len(traces), 123))
    made = from_file(bench, tmp_path, 5 - 0.01 * np.hstack([early, traces]), keys)
    recovered(made.model)
    assert not made.model.fit.inverted


@pytest.mark.parametrize("wrong", ["inputs", "binary", "traces", "second half"])
def test_traces_that_the_inputs_do_not_explain_give_no_file(bench, arrays, tmp_path, wrong):
    (traces, keys), rng = (each[:96].copy() for each in arrays), np.random.default_rng(1)
    if wrong == "inputs":
        keys = rng.permutation(keys)
    elif wrong == "traces":
        traces = rng.normal(size=traces.shape)
    elif wrong == "second half":
        half = traces.shape[1] // 2
        traces[:, half:] = rng.permutation(traces[:, half:])
    with pytest.raises(NoFitError, match="No model was written"):
        from_file(bench, tmp_path, traces, keys, opt="O0" if wrong == "binary" else "O2")
    assert [each.name for each in tmp_path.iterdir()] == ["scope.npz"]


@pytest.mark.slow
def test_one_ringing_trace_with_no_trigger_and_other_timing_is_aligned(shop):
    target, recording, _ = long_trace(shop, rounds=150, before=700)
    made = calibrate(target, recording, shop.path / "fit.toml", samples_per_cycle=1)
    recovered(made.model)
    assert made.model.fit.traces == 1


def test_a_held_out_sample_reaches_nothing_that_the_alignment_sees():
    traces, split = (
        np.random.default_rng(2).normal(size=(1, 1000)).astype("f4"),
        Split.of(1, 1000, 0),
    )
    ours, theirs = (whitened([each], [split])[0] for each in (traces, traces + split.cycles))
    assert split.cycles.sum() == 192
    assert np.array_equal(ours[:, split.seen], theirs[:, split.seen])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": {}}, "does not say what `key` was"),
        ({"inputs": {"kye": "textin"}}, "did you mean `key`"),
        ({"inputs": {"key": "textin", "out": "textin"}}, "gives another `out`"),
        ({"inputs": {"key": "plain"}}, "has no field `plain`"),
        ({"samples_per_cycle": None}, "give --samples-per-cycle"),
        ({"samples_per_cycle": 0.5}, "from 1 to"),
        ({"samples": (0, 20)}, "fewer than 9 cycles"),
        ({"platform": "host"}, "cannot emulate"),
    ],
)
def test_wrong_options_are_refused(bench, arrays, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        from_file(bench, tmp_path, *arrays, **options)


def test_a_store_of_another_build_and_a_file_that_exists_are_refused(bench, tmp_path):
    _, target, store = bench
    with pytest.raises(InputError, match="another binary"):
        calibrate(target, store, tmp_path / "fit.toml", opt="O0")
    (tmp_path / "fit.html").write_text("mine")
    with pytest.raises(InputError, match="replaces no file"):
        calibrate(target, store, tmp_path / "fit.toml")


def test_a_boards_store_does_not_mix_models(bench):
    shop, target, _ = bench
    settings = {"scope": "virtual", "control_every": 0, "noise": 3.0, "leakage": "elements"}
    with pytest.raises(InputError, match="leakage"):
        shop.one("tvla", target, platforms="cwlite-arm", **settings)
