"""Zarr projects, ot-sca's databases and sets of .npy files give exactly what was put in them."""

import json
import os
import pickle
import shutil
import sqlite3
import tracemalloc
import zipfile
from contextlib import closing
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import zarr
from scipy.stats import ttest_ind
from typer.testing import CliRunner
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec

from leakbench.campaigns import analyze
from leakbench.campaigns.analyze import analyze_traces
from leakbench.campaigns.studies.models import load_model
from leakbench.capture.recordings import npy, ot_sca, table, zarr_array
from leakbench.capture.recordings.export import export_traces
from leakbench.capture.recordings.formats import open_recordings
from leakbench.capture.recordings.pickled import plain_value
from leakbench.capture.store import writing
from leakbench.cli.recordings import app
from leakbench.errors import InputError
from leakbench.results import load_run

RNG = np.random.default_rng(2)
COUNT, WIDTH = 200, 12
LABELS = RNG.permutation(np.arange(COUNT) % 2).astype(np.uint8)
CLEAN = RNG.normal(2000, 9, (COUNT, WIDTH)).astype(np.uint16)
LEAKY = CLEAN + np.outer(LABELS, 20 * (np.arange(WIDTH) == 7)).astype(np.uint16)
RANDOM = RNG.integers(0, 256, (COUNT, 2), np.uint8)
INPUTS = np.where(LABELS[:, None], RANDOM, np.uint8(90))
KEY = np.array([43, 126], np.uint8)
KEYS = np.tile(KEY, (COUNT, 1))


@pytest.fixture(autouse=True)
def _small_blocks(tmp_path, monkeypatch):
    """Every file spans several blocks, and no report is drawn."""
    monkeypatch.chdir(tmp_path)
    for module in (table, npy):
        monkeypatch.setattr(module, "BLOCK_VALUES", 850)
    monkeypatch.setattr(ot_sca, "_SURVEY_ROWS", 64)
    monkeypatch.setattr(analyze, "write_all", lambda run, directory: None)


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def write_json(path, value):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(value))


def edit_json(path, change):
    value = json.loads(Path(path).read_text())
    change(value)
    write_json(path, value)


def make_project(traces=LEAKY, inputs=INPUTS, keys=KEYS, tall=90, path="p"):
    """Write a project as ChipWhisperer lays it out, with spare rows that would spoil any test."""
    size, about = 2 * tall * -(-len(traces) // tall), {}
    columns = {"traces": traces, "plaintexts": inputs, "ciphertexts": None, "keys": keys}
    for name, values in columns.items():
        about[name] = {"exists": int(values is not None)}
        if values is None:
            continue
        width = values.shape[1]
        metadata = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": [size, width],
            "data_type": values.dtype.name,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [tall, width]}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": 0,
            "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
        }
        write_json(f"{path}/{name}/zarr.json", metadata)
        for number, first in enumerate(range(0, len(values), tall)):
            rows = values[first : first + tall]
            Path(f"{path}/{name}/c/{number}").mkdir(parents=True)
            padded = np.pad(rows, [(0, tall - len(rows)), (0, 0)], constant_values=255)
            padded.tofile(f"{path}/{name}/c/{number}/0")
    attributes = {"len": len(traces), "size": size, **about}
    write_json(
        f"{path}/zarr.json", {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    )
    return path


def make_zip(traces=LEAKY, inputs=INPUTS):
    return shutil.make_archive("p", "zip", make_project(traces, inputs))


def make_database(waves=LEAKY, inputs=INPUTS, keys=KEYS, samples=WIDTH, path="t.db"):
    """Write a database with ot-sca's tables. Without `samples`, it has no metadata."""
    Path(path).unlink(missing_ok=True)
    with closing(sqlite3.connect(path, isolation_level="DEFERRED")) as database:
        database.execute("PRAGMA synchronous = OFF")
        database.execute(
            "CREATE TABLE traces (trace_id INTEGER PRIMARY KEY, wave BLOB, plaintext BLOB, "
            "ciphertext BLOB, key BLOB, x_pos INTEGER, y_pos INTEGER)"
        )
        database.execute("CREATE TABLE metadata (data BLOB)")
        rows = [[each.tobytes() for each in row] for row in zip(waves, inputs, keys, strict=True)]
        database.executemany("INSERT INTO traces VALUES (NULL, ?, ?, NULL, ?, 0, 0)", rows)
        if samples:
            scopes = {"husky": {"num_samples": 2 * samples}}
            about = {"cfg": scopes, "num_samples": samples, "notes": Touch(), "again": scopes}
            blob = pickle.dumps(pickle.dumps(about).decode("latin1"))
            database.execute("INSERT INTO metadata VALUES (?)", [blob])
        database.commit()
    return path


def run_sql(script, path="t.db"):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"PRAGMA synchronous = OFF; {script}")


def make_set(traces=LEAKY, inputs=INPUTS, key=KEY):
    for name, values in {"traces": traces / 4096, "textin": inputs, "key": key}.items():
        np.save(f"lab_1_{name}.npy", values)
    return "lab_1_traces.npy"


def make_npz(traces=LEAKY, inputs=INPUTS, key=KEY):
    np.savez("t.npz", trace_array=traces, textin_array=inputs, key=key, time=np.arange(WIDTH))
    return "t.npz"


MAKERS = [make_project, make_zip, make_database, make_set, make_npz]


def whole(each):
    return np.concatenate([*each.blocks()])


def contents(path, **options):
    with open_recordings(Path(path), **options) as (recording,):
        fields = {name: whole(each) for name, each in recording.fields.items()}
        return whole(recording), fields, " ".join(recording.notes)


def result_of(path, **options):
    (result,) = analyze_traces(path, "out", jobs=1, **options).results
    return result


def assert_found(path, **options):
    result = result_of(path, **options)
    t = ttest_ind(*(LEAKY[c == LABELS, 7].astype(float) for c in (0, 1)), equal_var=False)
    assert (result.verdict, result.metrics["at_sample"]) == ("leak", 7)
    assert result.metrics["max_t"] == pytest.approx(abs(t.statistic), rel=1e-9)
    return result


def refused(message, path, **options):
    with pytest.raises(InputError, match=message):
        analyze_traces(path, "refused", **options)
    assert not Path("refused/results.json").exists()
    assert not Path("unpickled").exists()


def files_here():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("make", MAKERS)
def test_a_leak_is_found_and_exported(make):
    path = make()
    before = files_here()
    contents(path)
    assert files_here() == before
    assert_found(path)
    export_traces(path, "e.cwp")
    samples, fields, _ = contents("e.cwp")
    np.testing.assert_array_equal(samples, LEAKY / (4096 if make is make_set else 1))
    np.testing.assert_array_equal(fields["textin"], INPUTS)
    np.testing.assert_array_equal(fields["key"], KEYS)


@pytest.mark.parametrize("make", MAKERS)
def test_the_clean_twin(make):
    result = result_of(make(CLEAN))
    assert (result.verdict, result.metrics["traces"]) == ("no-leak-found", COUNT)


@pytest.mark.parametrize("make", MAKERS)
def test_cpa_recovers_the_key(make):
    traces, model = CLEAN.copy(), load_model("aes-sbox")
    for part, byte in enumerate(KEY):
        leakage = model({"input": RANDOM.astype(np.int64)}, part, np.int64(byte))
        traces[:, 3 + part] += 9 * leakage.astype(np.uint16)
    result = result_of(make(traces, RANDOM), checks=["cpa"], model="aes-sbox")
    assert (result.verdict, result.metrics["recovered_parts"]) == ("leak", 2)


def test_zarr_reads_the_project_of_these_tests():
    np.testing.assert_array_equal(
        zarr.open_group(make_project(), mode="r")["traces"][:COUNT], LEAKY
    )


@pytest.mark.parametrize(
    ("version", "options"),
    [
        (3, {"compressors": None, "serializer": BytesCodec(endian="big")}),
        (3, {"chunks": (150, 5), "chunk_key_encoding": {"name": "v2"}}),
        (3, {"compressors": [GzipCodec(), Crc32cCodec()], "filters": TransposeCodec(order=(1, 0))}),
        (3, {"compressors": BloscCodec(), "chunks": (300, 20)}),
        (2, {"compressors": None, "chunk_key_encoding": {"name": "v2", "separator": "/"}}),
        (2, {"compressors": None, "order": "F", "dtype": ">f4"}),
        (2, {"compressors": numcodecs.Blosc(), "chunks": (150, 7)}),
        (2, {"compressors": numcodecs.Zlib()}),
    ],
)
def test_what_zarr_writes(version, options):
    group = zarr.create_group("g", zarr_format=version, attributes={"len": COUNT - 9})
    options = {"chunks": (150, WIDTH), "dtype": "i2"} | options
    group.create_array("traces", shape=LEAKY.shape, **options)[:] = LEAKY
    group.create_array("labels", data=LABELS, compressors=options.get("compressors", "auto"))
    samples, fields, _ = contents("g")
    np.testing.assert_array_equal(samples, LEAKY[:-9])
    np.testing.assert_array_equal(fields["labels"][:, 0], LABELS[:-9])
    chunk = min(each for each in Path("g/traces").rglob("*0") if each.is_file())
    os.truncate(chunk, chunk.stat().st_size - 1)
    with pytest.raises(InputError, match=r"0 is truncated or damaged"):
        contents("g")


@pytest.mark.parametrize("codec", [numcodecs.Zstd(), numcodecs.Blosc(), numcodecs.Zlib()])
def test_a_chunk_that_expands_to_another_size(codec):
    zarr.create_group("g", zarr_format=2).create_array("traces", data=LEAKY, compressors=codec)
    for size in (LEAKY.nbytes - 2, LEAKY.nbytes + 2):
        Path("g/traces/0.0").write_bytes(codec.encode(bytes(size)))
        with pytest.raises(InputError, match="truncated or damaged"):
            contents("g")


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_zipped_projects():
    make_project(path="all/leaky")
    np.testing.assert_array_equal(contents(shutil.make_archive("one", "zip", ".", "all"))[0], LEAKY)
    make_project(CLEAN, path="all/clean")
    shutil.make_archive("two", "zip", "all")
    refused("--array, of `clean/traces`, `leaky/traces`", "two.zip")
    with zipfile.ZipFile("two.zip", "a") as archive:
        for chunk in Path("all/leaky/traces").glob("c/*/0"):
            archive.write(chunk, str(chunk).replace("all/leaky", "clean"))
    np.testing.assert_array_equal(contents("two.zip", array="clean")[0], LEAKY)
    data = Path("two.zip").read_bytes()
    Path("two.zip").write_bytes(data.replace(LEAKY[199].tobytes(), LEAKY[0].tobytes()))
    with pytest.raises(InputError, match="Bad CRC"):
        contents("two.zip", array="clean")


def test_missing_chunks():
    make_project(CLEAN)
    Path("p/plaintexts/c/2/0").unlink()
    _, fields, notes = contents("p")
    np.testing.assert_array_equal(fields["plaintexts"], INPUTS * (np.arange(COUNT) < 180)[:, None])
    assert "`plaintexts` lacks the chunks of 20 traces" in notes
    np.save("labels.npy", LABELS)
    shutil.rmtree("p/keys/c")
    result = result_of("p", labels="labels.npy")
    assert (result.verdict, "`keys` in p has no chunks" in result.summary) == (
        "no-leak-found",
        True,
    )
    Path("p/plaintexts/c/0/0").unlink()
    result = result_of("p", labels="labels.npy")
    assert (result.verdict, "may also have been lost" in result.reason) == ("inconclusive", True)
    Path("p/traces/c/1/0").unlink()
    refused("lacks the chunk c/1/0, of traces 90 to 179", "p")


def test_a_project_without_keys():
    assert [*contents(make_project(keys=None))[1]] == ["plaintexts"]
    edit_json("p/zarr.json", lambda group: group["attributes"]["plaintexts"].update(exists=0))
    refused("It has no fields", "p")


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("", {"attributes": {"len": 1000}}, "540 rows, and `len` is 1,000"),
        ("", {"attributes": {"len": 0}}, "has 0 traces"),
        ("", {"attributes": {"len": "200"}}, "`len` is not a number"),
        ("", {"attributes": {}}, "lacks the chunk c/3/0"),
        ("", {"attributes": {"masks": {"exists": 1}}}, "`masks` is missing"),
        ("", {"attributes": []}, "zarr.json is truncated or damaged"),
        ("traces", {"shape": [540, "12"]}, "metadata that is damaged"),
        ("traces", {"data_type": "int32"}, "has 2,160 bytes, not 4,320"),
        ("traces", {"data_type": "complex64", "fill_value": [0, 0]}, "real numbers"),
        ("traces", {"codecs": [{"name": "sharding_indexed"}]}, "needs sharding_indexed"),
        ("traces", {"shape": [540, 10**9]}, "chunks, past the limit"),
        ("plaintexts", {"shape": [150, 2]}, "200 traces, and 150 rows of `plaintexts`"),
    ],
)
def test_damaged_projects(file, change, message):
    edit_json(Path(make_project(), file, "zarr.json"), lambda metadata: metadata.update(change))
    refused(message, "p")


def test_a_pickled_zarr_array():
    zarr.create_group("g", zarr_format=2).create_array("traces", data=LEAKY, compressors=None)
    edit_json("g/traces/.zarray", lambda metadata: metadata.update(filters=[{"id": "pickle"}]))
    Path("g/traces/0.0").write_bytes(pickle.dumps(Touch()))
    refused("needs the filter pickle", "g")
    refused("single Zarr array", "g/traces")


def test_a_store_is_not_taken_for_a_project():
    with writing("s", {}, {"simulated": True}) as store:
        store.append({"power": LEAKY, "labels": LABELS}, {"excluded": [[0, 10]]})
    np.testing.assert_array_equal(contents("s")[0], LEAKY[10:])
    refused("holds a trace store in s: give", shutil.make_archive("s", "zip", ".", "s"))
    refused("not a trace store", make_project(), scheduler="local")
    Path("empty").mkdir()
    refused("not a leakbench trace store", "empty")


@pytest.mark.parametrize("make", [make_project, make_database])
def test_memory_is_bounded(make, monkeypatch):
    for module in (table, npy):
        monkeypatch.setattr(module, "BLOCK_VALUES", 1 << 15)
    monkeypatch.setattr(zarr_array, "MOST_HELD", 1 << 20)
    options = {"tall": 256} if make is make_project else {"samples": 10_000}
    path = make(np.ones((COUNT, 10_000), np.uint16), **options)
    tracemalloc.start()
    with open_recordings(Path(path)) as (recording,):
        total = sum(int(block.sum()) for block in recording.blocks())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (total, peak < 1_000_000) == (2_000_000, True)
    if make is make_project:
        edit_json("p/traces/zarr.json", lambda array: array["codecs"].append({"name": "zstd"}))
        refused("needs 4 MiB in memory at once", "p")


@pytest.mark.parametrize("samples", [WIDTH, None])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "float32", "float64"])
def test_waves_that_are_not_uint16(dtype, samples):
    waves = (LEAKY - (1900.0 if dtype in ("uint8", "int32") else 2000.0)).astype(dtype)
    path = make_database(waves, samples=samples)
    refused("does not record the type of its samples.*--dtype", path)
    found, _, notes = contents(path, dtype=dtype)
    np.testing.assert_array_equal(found, waves, strict=True)
    assert notes == f"The samples were read as {dtype}."


def test_the_type_of_waves_is_stated():
    path = make_database(LEAKY + 30_000, samples=None)
    assert "read as uint16" in assert_found(path).summary
    assert "metadata gives each 16 bits" in contents(make_database(), dtype="uint8")[2]
    refused("give a type of NumPy", path, dtype="object")
    refused(
        "22 bytes, which are not a whole number of int32", make_database(LEAKY[:, 1:]), dtype="i4"
    )
    refused("leave out --dtype", make_npz(), dtype="uint16")


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_plain_values_of_a_pickle(protocol):
    inner = {"n": 5, "list": [1, (2, 3), {4}], "gain": np.float64(2)}
    data = pickle.dumps({"a": inner, "b": Touch(), "n": 70_000, "c": inner}, protocol)
    plain = {"n": 5, "list": None, "gain": None}
    assert plain_value(data) == {"a": plain, "b": None, "n": 70_000, "c": plain}
    assert {plain_value(data[:end]) for end in range(0, len(data), 7)} == {None}
    assert not Path("unpickled").exists()


def test_waves_of_unequal_length():
    lengths = WIDTH - RANDOM[:, 0] % 3
    for traces, verdict in ((LEAKY, "leak"), (CLEAN, "no-leak-found")):
        path = make_database([wave[:n] for wave, n in zip(traces, lengths, strict=True)])
        samples, fields, _ = contents(path)
        np.testing.assert_array_equal(samples, traces * (np.arange(WIDTH) < lengths[:, None]))
        np.testing.assert_array_equal(fields["lengths"][:, 0], lengths)
        assert result_of(path).verdict == verdict


def test_a_database_that_was_edited():
    path = make_database(path="a?b#%41.db")
    run_sql(
        "DELETE FROM traces WHERE trace_id BETWEEN 61 AND 70; PRAGMA journal_mode = WAL;"
        "UPDATE traces SET key = NULL, x_pos = 4 WHERE trace_id = 150",
        path,
    )
    kept, before = np.r_[:60, 70:COUNT], files_here()
    samples, fields, notes = contents(path)
    np.testing.assert_array_equal(samples, LEAKY[kept])
    np.testing.assert_array_equal(fields.pop("plaintext"), INPUTS[kept])
    assert (fields, files_here()) == ({}, before)
    assert "`key` is left out: trace 139 of" in notes
    assert "several positions" in notes


def test_a_database_that_is_still_written():
    with open_recordings(Path(make_database())) as (recording,):
        blocks = recording.blocks()
        first = next(blocks)
        run_sql("INSERT INTO traces (wave) VALUES (x'0102')")
        np.testing.assert_array_equal(np.concatenate([first, *blocks]), LEAKY)
        run_sql("DELETE FROM traces WHERE trace_id = 3")
        with pytest.raises(InputError, match="changed while it was read"):
            whole(recording)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("DELETE FROM traces", "has no traces"),
        ("UPDATE traces SET wave = NULL WHERE trace_id = 8", "trace 7 of t.db has no wave"),
        ("UPDATE traces SET wave = 'text' WHERE trace_id = 8", "trace 7 of t.db has no wave"),
        ("UPDATE traces SET plaintext = x'01' WHERE trace_id = 8", "trace 7 .* 1 byte of"),
        ("ALTER TABLE traces RENAME TO t; CREATE VIEW traces AS SELECT * FROM t", "not ot-sca's"),
    ],
)
def test_wrong_databases(script, message):
    make_database()
    run_sql(script)
    refused(message, "t.db")


def test_damaged_databases(monkeypatch):
    size = Path(make_database()).stat().st_size
    monkeypatch.setattr(ot_sca, "MOST_TRACES", 100)
    refused("over the limit of 100 traces", "t.db")
    for end in (size - 1, size - 4096, 200):
        os.truncate("t.db", end)
        refused("truncated", "t.db")
    Path("t.db").write_text("version https://git-lfs.github.com/spec/v1\n")
    refused("git lfs pull", "t.db")


@pytest.mark.parametrize("make", [make_set, make_npz])
def test_one_key_for_all_traces(make):
    key = np.arange(16, dtype=np.uint8)
    for count, shape in ((COUNT, (16,)), (COUNT, (1, 16)), (16, (1, 16))):
        path = make(LEAKY[:count], INPUTS[:count], key.reshape(shape))
        np.testing.assert_array_equal(contents(path)[1]["key"], np.tile(key, (count, 1)))
    for own in (key[:, None], RANDOM[:, 0]):
        path = make(LEAKY[: len(own)], INPUTS[: len(own)], own)
        np.testing.assert_array_equal(contents(path)[1]["key"].ravel(), own.ravel())
    for count, inputs in ((16, INPUTS[:16]), (COUNT, np.tile(INPUTS, COUNT // 2))):
        path = make(LEAKY[:count], inputs, LABELS[:count])
        refused(rf"shape \(1, {count}\) if it is one key for all", path, field="key")
        assert "`key` is left out" in contents(path)[2]


def test_files_of_a_set_that_cannot_be_used():
    path = make_set(key=np.array([Touch()]))
    np.save("lab_1_2_labels.npy", LABELS[::-1])  # of another set
    assert "lab_1_key.npy holds pickled objects" in assert_found(path).summary
    assert "pickled" in " ".join(export_traces(path, "e.npy").notes)
    make_set(inputs=INPUTS[1:], key=INPUTS[::-1])
    refused("200 traces, and 199 rows of `textin`", path)
    os.truncate("lab_1_textin.npy", 200)
    refused("lab_1_textin.npy is truncated", path)
    np.save("labels.npy", LABELS)
    assert_found(path, labels="labels.npy")
    for name in ("textin", "key"):
        Path(f"lab_1_{name}.npy").unlink()
    refused("There is no lab_1_textin.npy or lab_1_key.npy beside it", path)


@pytest.mark.parametrize("file", ["l.npy", "l.txt"])
def test_a_column_of_labels(file):
    np.save("t.npy", LEAKY)
    columns = np.stack([LABELS, LABELS[::-1], RNG.permutation(COUNT)], axis=1)
    (np.save if file == "l.npy" else np.savetxt)(file, columns)
    assert assert_found("t.npy", labels=file, field="[0]").metrics["classes"] == f"{file}[0]"
    assert result_of("t.npy", labels=file, field="[1]").verdict == "no-leak-found"
    assert result_of("t.npy", labels=file, field="[0]", checks=["grouped"]).verdict == "leak"
    refused(r"there is no `\[3\]`: l.* has 3 ", "t.npy", labels=file, field="[3]")
    refused("200 different|two classes", "t.npy", labels=file, field="[2]")
    refused("a column of --labels", "t.npy", field="[0]")


def test_elements_of_an_input():
    path = make_set()
    assert_found(path, labels="lab_1_textin.npy", field="[0:2]")
    np.save("lab_1_classes.npy", np.stack([LABELS[::-1], LABELS], axis=1))
    assert result_of(path, field="classes[1]", checks=["grouped"]).verdict == "leak"


def test_the_commands():
    make_database(LEAKY.astype(np.float32))
    done = CliRunner().invoke(app, ["analyze", "t.db", "--dtype", "float32", "--out", "o"])
    assert done.exit_code == 1
    assert load_run("o").results[0].command[2:5] == ["t.db", "--dtype", "float32"]
    CliRunner().invoke(app, ["export", "t.db", "e.npy", "--dtype", "float32"])
    np.testing.assert_array_equal(np.load("e.npy"), LEAKY)


@pytest.mark.parametrize(
    "labels", [np.zeros(90, int), np.array([None] * 100)], ids=["short", "pickled"]
)
def test_no_other_field_stands_in_for_labels_that_are_lost(tmp_path, labels):
    rng = np.random.default_rng(0)
    arrays = {"traces": rng.normal(size=(100, 9)), "key": rng.integers(0, 2, (100, 1))}
    np.savez(tmp_path / "a.npz", labels=labels, **arrays)
    with pytest.raises(InputError, match="Give --labels FILE or --field NAME"):
        analyze_traces(tmp_path / "a.npz", tmp_path / "out")
