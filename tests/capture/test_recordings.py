"""Every format gives the t of its traces, and its own library reads what is exported."""

import errno
import os
import tracemalloc
import zipfile
from pathlib import Path

import chipwhisperer as cw
import h5py
import numpy as np
import pytest
import trsfile
from scipy.stats import ttest_ind
from trsfile.parametermap import TraceParameterMap
from trsfile.traceparameter import ByteArrayParameter, ShortArrayParameter
from typer.testing import CliRunner

from leakbench.campaigns import analyze
from leakbench.campaigns.analyze import analyze_traces
from leakbench.capture.recordings import files, npy, table
from leakbench.capture.recordings.export import export_traces
from leakbench.capture.recordings.formats import open_recordings
from leakbench.capture.store import writing
from leakbench.cli.recordings import app
from leakbench.errors import InputError
from leakbench.reports import write_all
from leakbench.results import load_run

RNG = np.random.default_rng(1)
LABELS = RNG.permutation(np.arange(200) % 2).astype(np.uint8)
TRACES = RNG.integers(20, 60, (200, 24)).astype(np.uint16)
TRACES[:, 7] += 30 * LABELS
INPUTS = RNG.integers(0, 256, (200, 16), np.uint8) * LABELS[:, None]
KEY = np.arange(16, dtype=np.uint8)


@pytest.fixture(autouse=True)
def _small_blocks(tmp_path, monkeypatch):
    """Every file spans several blocks. Reports are drawn only where a test asks."""
    monkeypatch.chdir(tmp_path)
    for module in (table, npy):
        monkeypatch.setattr(module, "BLOCK_VALUES", 1700)
    monkeypatch.setattr(analyze, "write_all", lambda run, directory: None)
    np.save("labels.npy", LABELS)


def assert_found(path, kept=slice(None), **options):
    (result,) = analyze_traces(path, "out", **options).results
    traces, labels = TRACES[kept].astype(float), LABELS[kept]
    t = ttest_ind(traces[labels == 0], traces[labels == 1], equal_var=False).statistic
    assert (result.verdict, result.metrics["at_sample"]) == ("leak", 7)
    assert result.metrics["traces"] == len(traces)
    if result.metrics["plotted"] == "all":
        assert result.trace.t == pytest.approx(t[result.trace.sample], abs=0.006)
    assert result.metrics["max_t"] == pytest.approx(abs(t[7]), rel=1e-9)
    return result


def refused(message, path, **options):
    with pytest.raises(InputError, match=message):
        analyze_traces(path, "out", **options)
    assert not Path("out/results.json").exists()


def make_project():
    project = cw.create_project("p")
    project.traces.seg_len, project.traces.seg_ind_max = 90, 89
    for wave, text in zip(TRACES, INPUTS, strict=True):
        project.traces.append(cw.Trace(wave, text, text[::-1], None))
    project.save()
    return project


def make_trs(path="t.trs", legacy=False):
    with trsfile.open(path, "w", engine="TrsEngine") as traces:
        for wave, text, label in zip(TRACES, INPUTS, LABELS, strict=True):
            data = TraceParameterMap()
            data["LEGACY_DATA" if legacy else "INPUT"] = ByteArrayParameter(text.tobytes())
            if not legacy:
                data["TVLA:SET_INDEX"] = ShortArrayParameter([int(label)])
            title = ["fixed", "random"][label]
            traces.append(trsfile.Trace(trsfile.SampleCoding.SHORT, wave, data, title))


def make_store(state=None):
    provenance = {
        "target": "mine",
        "platform": "cortex-m4",
        "simulated": True,
        "fields": [{"name": "poly", "dtype": "<i2", "offset": 2, "count": 7}],
    }
    columns = {"power": TRACES, "control": TRACES * 0, "labels": LABELS, "inputs": INPUTS}
    with writing("s", {}, provenance) as store:
        store.append(columns | {"outputs": INPUTS[:, ::-1]}, state)


@pytest.mark.parametrize("dtype", ["i1", ">u2", "<i4", ">i8", "u8", "f2", ">f4", "f8", "g"])
@pytest.mark.parametrize("order", "CF")
def test_numpy(dtype, order):
    traces = np.array(TRACES, dtype, order=order)
    np.save("t.npy", traces)
    assert_found("t.npy", labels="labels.npy")
    np.savez_compressed("t.npz", waves=traces, plaintext=INPUTS, meta=np.array({}, object))
    assert assert_found("t.npz").metrics["classes"] == "the value of `plaintext` that repeats"


def test_a_project_and_its_zip():
    make_project().export("p.zip")
    assert len(list(Path("p_data/traces").glob("*.cfg"))) == 3
    Path("p.cwp").write_text(Path("p.cwp").read_text().replace("/", "\\"), newline="\r\n")
    assert_found("p.cwp")
    before = set(Path().rglob("*"))
    assert_found("p.zip")
    assert set(Path().rglob("*")) == before
    Path("p.cwp").write_text(Path("p.cwp").read_text().replace("enabled0 = True", "enabled0 = no"))
    assert "1 disabled segment" in assert_found("p.cwp", slice(90, None)).summary
    max(Path("p_data/traces").glob("*traces.npy")).unlink()
    with pytest.raises(InputError, match=r"traces\.npy, which is missing"):
        analyze_traces("p.cwp", "out")


def test_trs():
    make_trs()
    assert assert_found("t.trs").metrics["classes"] == "`TVLA:SET_INDEX`"
    for field in ("INPUT", "INPUT[2:9]", "title"):
        assert_found("t.trs", field=field)
    make_trs("old.trs", legacy=True)
    assert_found("old.trs")


def test_hdf5():
    records = np.zeros(200, [("plaintext", "u1", 16), ("key", "u1", 16), ("desync", "u4")])
    records["plaintext"], records["key"] = INPUTS, KEY
    with h5py.File("ascad.h5", "w") as file:
        for group in ("Profiling_traces", "Attack_traces"):
            file[f"{group}/traces"] = TRACES.astype("i1")
            file[f"{group}/metadata"], file[f"{group}/labels"] = records, np.arange(200)
    refused("--array, of `Attack_traces/traces`, `Profiling_traces/traces`", "ascad.h5")
    refused("200 different labels", "ascad.h5", array="Attack_traces", field="labels")
    refused("no field `x`.*`plaintext`", "ascad.h5", array="Attack_traces", field="x")
    assert_found("ascad.h5", array="Attack_traces")
    with h5py.File("t.ets", "w") as file:
        file.create_dataset("traces", data=TRACES, dtype=">f4", chunks=(33, 5), compression="gzip")
        file["metadata/plaintext"] = INPUTS
        file["metadata/set"] = [["fixed", "random"][label] for label in LABELS]
    assert_found("t.ets")
    assert_found("t.ets", field="set")


def test_a_store():
    make_store({"excluded": [[10, 90], [195, 200]]})
    kept = np.r_[:10, 90:195]
    for field in (None, "poly"):
        result = assert_found("s", kept, array="power", field=field)
    assert (result.target, result.platform, result.simulated) == ("mine", "cortex-m4", True)
    assert "115 simulated traces" in result.summary
    assert "85 traces taken while the set-up was dead" in result.summary
    verdicts = [(r.channel, r.verdict) for r in analyze_traces("s", "out").results]
    assert verdicts == [("control", "no-leak-found"), ("power", "leak")]
    assert "85 traces" in export_traces("s", "e.npy").notes[0]
    np.testing.assert_array_equal(np.load("e.npy"), TRACES[kept], strict=True)
    np.testing.assert_array_equal(np.load("e_labels.npy"), LABELS[kept], strict=True)


@pytest.mark.parametrize("name", ["t.npy", "t.npz", "t.trs", "t.h5"])
def test_a_truncated_file(name):
    np.save("t.npy", TRACES)
    np.savez("t.npz", TRACES)
    make_trs()
    with h5py.File("t.h5", "w") as file:
        file["traces"] = TRACES
    for size in (Path(name).stat().st_size - 1, 2000, 9, 0):
        os.truncate(name, size)
        refused("truncated|cannot be read as HDF5", name, labels="labels.npy")


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def spoiled(value, dtype=float):
    traces = TRACES.astype(dtype)
    traces[150, 3] = value
    return traces


@pytest.mark.parametrize(
    ("traces", "labels", "message"),
    [
        (spoiled(np.nan), LABELS, "sample 3 of trace 150 is nan"),
        (spoiled(-np.inf, "f2"), LABELS, "sample 3 of trace 150 is -inf"),
        (spoiled(1e200), LABELS, "sample 3 of trace 150 is 1e"),
        (spoiled(2**60, "i8"), LABELS, "sample 3 of trace 150"),
        (TRACES.astype(complex), LABELS, "not real numbers"),
        (TRACES[0], LABELS, r"shape \(24,\)"),
        (TRACES[:0], LABELS, "has 0 traces"),
        (TRACES.T, LABELS, r"200 labels, and t.npy 24 traces. Is it saved as \(samples, traces"),
        (TRACES, LABELS * 0, "single class"),
        (TRACES, np.r_[LABELS[1:], 2], "3 different labels"),
        (TRACES, np.r_[LABELS[1:], np.nan], "NaN"),
        (TRACES, TRACES, "no single one repeats"),
        (np.array([[Touch()]]), LABELS, "pickled"),
        (TRACES, np.array([Touch()] * 200), "pickled"),
    ],
)
def test_bad_arrays(traces, labels, message):
    np.save("t.npy", traces)
    np.save("labels.npy", labels)
    refused(message, "t.npy", labels="labels.npy")
    assert not Path("unpickled").exists()


def test_bad_archives(monkeypatch):
    np.savez("t.npz", traces=TRACES, plaintext=INPUTS, key=INPUTS[::-1], short=LABELS[1:])
    refused("give different classes", "t.npz")
    refused("199 rows of `short`", "t.npz", field="short")
    data = Path("t.npz").read_bytes()
    Path("bad.npz").write_bytes(data.replace(TRACES[150].tobytes(), TRACES[151].tobytes()))
    refused("damaged: Bad CRC", "bad.npz", labels="labels.npy")
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr("notes.txt", bytes(2000))
    refused("no ChipWhisperer project", "t.zip")
    monkeypatch.setattr(files, "MOST_EXPANDED", 1000)
    for name in ("t.zip", "t.npz"):
        refused("past the limit", name)


@pytest.mark.parametrize("order", "CF")
def test_a_compressed_array_streams(monkeypatch, order):
    for module in (table, npy):
        monkeypatch.setattr(module, "BLOCK_VALUES", 1 << 14)
    np.savez_compressed("t.npz", np.ones((4000, 250), order=order))
    tracemalloc.start()
    with open_recordings(Path("t.npz")) as (recording,):
        total = sum(block.sum() for block in recording.blocks())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (total, peak < 2_000_000) == (1_000_000, True)


def test_export_to_a_project():
    make_store()
    export_traces("s", "my copy.cwp")
    project = cw.open_project("my copy.cwp")
    np.testing.assert_array_equal(list(project.waves), TRACES)
    np.testing.assert_array_equal(list(project.textins), INPUTS)
    np.testing.assert_array_equal(project.traces[199].textout, INPUTS[199, ::-1])
    result = assert_found("my copy.cwp")
    assert (result.simulated, result.metrics["classes"]) == (True, "`labels`")


def test_export_to_trs():
    make_store()
    export_traces("s", "e.trs")
    with trsfile.open("e.trs", "r") as traces:
        np.testing.assert_array_equal([trace.samples for trace in traces], TRACES)
        np.testing.assert_array_equal([t.parameters["INPUT"].value for t in traces], INPUTS)
    assert assert_found("e.trs").simulated
    for number, (values, note) in enumerate([([[0, 65535]], ""), ([[0.1, 2]], "rounded")]):
        np.save("t.npy", values)
        notes = export_traces("t.npy", f"{number}.trs").notes
        assert [note in each for each in notes] == [True] * bool(note)
        with trsfile.open(f"{number}.trs", "r") as traces:
            np.testing.assert_allclose(traces[0].samples, values[0], rtol=1e-7)


@pytest.mark.parametrize(("name", "mine"), [("e.npy", "e_labels.npy"), ("e.cwp", "e_data")])
def test_export_is_whole_and_replaces_nothing(name, mine, monkeypatch):
    def fails(message, source):
        before = set(Path().rglob("*"))
        with pytest.raises(InputError, match=message):
            export_traces(source, name)
        assert set(Path().rglob("*")) == before

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    make_store()
    for taken in (Path(name), Path(mine)):
        taken.write_text("mine")
        fails("exists", "s")
        assert taken.read_text() == "mine"
        taken.unlink()
    np.save("t.npy", spoiled(np.nan))
    fails("nan", "t.npy")
    monkeypatch.setattr(os, "fsync", full)
    fails("No space", "s")


def test_the_commands(monkeypatch):
    def run(words):
        return CliRunner().invoke(app, words.split())

    monkeypatch.setattr(analyze, "write_all", write_all)
    make_trs()
    assert "Wrote 200 traces to e.npy" in run("export t.trs e.npy").output
    done = run("analyze e.npy --labels e_INPUT.npy --order 1,2 --samples 5: --out o")
    assert (done.exit_code, "The classes differ at sample 7." in done.output) == (1, True)
    assert [(r.check, r.order, r.verdict) for r in load_run("o").results] == [
        ("tvla", 1, "leak"),
        ("tvla", 2, "no-leak-found"),
    ]
    page = Path("o/report.html").read_text().partition("<script>")[0]
    assert "power traces differ between the classes" in page
    assert "simulated" not in page.replace('"simulated": false', "")
    assert Path("o/junit.xml").exists()
    done = run("analyze t.trs --samples 8:")
    assert (done.exit_code, "No leak found in 200 traces" in done.output) == (0, True)
    for option in ("--order 4", "--samples 9", "--samples 0:25", "--alpha 2", "--jobs 0"):
        assert isinstance(run(f"analyze t.trs {option}").exception, InputError)
