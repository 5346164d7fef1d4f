"""The trace store keeps every committed batch, whatever stops its writer."""

import errno
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import zarr
from support import ROOT

from leakbench.capture.store import check_store, open_store, writing
from leakbench.errors import InputError, LeakbenchError

IDENTITY = {"binary": "ab12", "settings": {"seed": 0, "channels": ("power",)}}
PROVENANCE = {"target": "t"}
# Rows and samples. They straddle chunks both ways, and grow and shrink.
SHAPES = [(5, 30), (14, 1500), (3, 8)]
CALLS = [(os, "pwrite"), (os, "fsync"), (Path, "replace"), (Path, "mkdir")]


def batch(number, shapes=SHAPES):
    rows, width = shapes[number]
    rng = np.random.default_rng(number)
    return {
        "power": rng.integers(1, 4096, (rows, width), np.uint16),
        "fetch": rng.integers(1, 2**32, (rows, width), np.uint32),
        "lengths": np.full(rows, width),
    }


def expected(batches, shapes=SHAPES):
    parts = [batch(number, shapes) for number in range(batches)]
    width = max(width for _, width in shapes[:batches])

    def padded(a):
        return a if a.ndim == 1 else np.pad(a, ((0, 0), (0, width - a.shape[1])))

    return {name: np.concatenate([padded(part[name]) for part in parts]) for name in parts[0]}


def fill(path, shapes=SHAPES, done=None):
    with writing(path, IDENTITY, PROVENANCE) as store:
        for number in range(store.state.get("batches", 0), len(shapes)):
            store.append(batch(number, shapes), {"batches": number + 1})
            if done is not None:
                done.append(number)


def assert_holds(path, batches, shapes=SHAPES, plain=False):
    store = open_store(path)
    assert store.state.get("batches", 0) == batches
    assert store.rows == sum(rows for rows, _ in shapes[:batches])
    for name, values in (expected(batches, shapes) if batches else {}).items():
        np.testing.assert_array_equal(store.read(name, slice(None)), values, strict=True)
        if plain:
            np.testing.assert_array_equal(zarr.open_group(path, mode="r")[name][:], values)


@pytest.fixture
def fast(monkeypatch):
    """Syncing matters only to a power cut."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@contextmanager
def failing(at, error, lasting=True):
    """Make the `at`-th call that changes the disk fail, and if `lasting`, all later ones."""
    count, hit = itertools.count(), []

    def wrapped(real):
        def call(*args, **more):
            number = next(count)
            if number == at or (lasting and number > at):
                hit.append(number)
                raise error
            return real(*args, **more)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in CALLS:
            patch.setattr(owner, name, wrapped(getattr(owner, name)))
        yield hit


def test_rows_read_back_here_and_in_zarr(tmp_path):
    fill(tmp_path / "s")
    assert_holds(tmp_path / "s", 3, plain=True)
    store, whole = open_store(tmp_path / "s"), expected(3)
    assert (store.columns, store.provenance) == (list(whole), PROVENANCE)
    for rows in (slice(4, 17), slice(16, 99), slice(7, 7), slice(-2, None)):
        for name in whole:
            np.testing.assert_array_equal(store.read(name, rows), whole[name][rows])
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "s/fetch")[:], whole["fetch"])


@pytest.mark.parametrize(
    ("error", "lasting"), [(OSError(errno.ENOSPC, "full"), True), (KeyboardInterrupt(), False)]
)
def test_a_full_disk_at_every_write_and_ctrl_c(tmp_path, fast, error, lasting):
    for at in itertools.count(step=1 if lasting else 3):
        path, done, raised = tmp_path / str(at), [], None
        with failing(at, error, lasting) as hit:
            try:
                fill(path, done=done)
            except (LeakbenchError, KeyboardInterrupt) as caught:
                raised = caught
        if not hit:
            break
        if lasting and len(done) < len(SHAPES):
            assert "the disk is full" in str(raised)
            assert "the same command resumes" in str(raised)
        check_store(path, IDENTITY)
        if (path / "zarr.json").exists():
            kept = open_store(path).state.get("batches", 0)
            assert kept in (len(done), len(done) + 1)
            assert_holds(path, kept)
        fill(path)
        assert_holds(path, 3)
    assert at > 50


def test_ctrl_c_waits_until_a_syncing_thread_has_started(tmp_path, fast, monkeypatch):
    start, started = threading.Thread.start, []

    def interrupted(thread):
        signal.raise_signal(signal.SIGINT)
        start(thread)
        started.append(thread)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", interrupted)
            with pytest.raises(KeyboardInterrupt):
                fill(tmp_path)
    finally:
        signal.signal(signal.SIGINT, before)
    assert started
    fill(tmp_path)
    assert_holds(tmp_path, 3)


def test_a_lost_batch_never_shows_through(tmp_path, fast):
    shapes = [(5, 30), (30, 20), (2, 3000)]
    fill(tmp_path, shapes[:1])
    committed = (tmp_path / "zarr.json").read_bytes()
    fill(tmp_path, [(5, 30), (40, 3000)])
    (tmp_path / "zarr.json").write_bytes(committed)
    assert_holds(tmp_path, 1, shapes, plain=True)
    fill(tmp_path, shapes)
    assert_holds(tmp_path, 3, shapes, plain=True)


def test_data_is_on_disk_before_its_commit(tmp_path, monkeypatch):
    unsynced, commits = set(), []
    pwrite, rename = os.pwrite, Path.replace

    def written(descriptor, *more):
        unsynced.add(os.fstat(descriptor).st_ino)
        return pwrite(descriptor, *more)

    def renamed(draft, path):
        if path == tmp_path / "zarr.json":
            commits.append(set(unsynced))
        unsynced.add(path.parent.stat().st_ino)
        return rename(draft, path)

    monkeypatch.setattr(os, "pwrite", written)
    monkeypatch.setattr(os, "fsync", lambda file: unsynced.discard(os.fstat(file).st_ino))
    monkeypatch.setattr(Path, "replace", renamed)
    fill(tmp_path)
    assert commits == [set()] * 4


WRITER = """
import sys
import numpy as np
from leakbench.capture.store import writing
with writing(sys.argv[1], {}, {}) as store:
    while True:
        rows = np.arange(store.rows, store.rows + 7, dtype=np.uint32)[:, None].repeat(500, 1)
        store.append({"power": rows.astype(np.uint16), "bus": rows}, {"rows": store.rows + 7})
        print(store.rows, flush=True)
"""


def test_sigkill_and_a_second_writer(tmp_path):
    for delay in (0.0, 0.013, 0.031):
        command = [sys.executable, "-c", WRITER, tmp_path]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
            try:
                told = int(writer.stdout.readline())
                with pytest.raises(InputError, match="another writer"), writing(tmp_path, {}, {}):
                    pass
                with pytest.raises(InputError, match="another writer"):
                    check_store(tmp_path, {})
                assert open_store(tmp_path).read("bus", slice(told - 1, told))[0, 0] == told - 1
                time.sleep(delay)
            finally:
                writer.send_signal(signal.SIGKILL)
            told = int([told, *writer.stdout.read().split()][-1])
        check_store(tmp_path, {})
        store = open_store(tmp_path)
        assert store.rows == store.state["rows"] in (told, told + 7)
        for name in store.columns:
            assert (store.read(name, slice(None)) == np.arange(store.rows)[:, None]).all()


def test_a_changed_identity_is_named(tmp_path):
    fill(tmp_path)
    other = {"binary": "cd34", "settings": {"seed": 1, "channels": ["power"]}, "gain": None}
    message = (
        '`binary` was "ab12" and is now "cd34"; `settings.seed` was 0 and is now 1; `gain` was '
        "unset and is now null. Choose another --out, or delete the store"
    )
    with pytest.raises(InputError, match=message):
        check_store(tmp_path, other)
    with pytest.raises(InputError, match=message), writing(tmp_path, other, {}):
        pass
    assert_holds(tmp_path, 3)


def test_what_is_not_a_store_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text("mine")
    for path in (tmp_path, tmp_path / "notes"):
        for attempt in (open_store, lambda p: check_store(p, {}), fill):
            with pytest.raises(InputError, match="not a leakbench trace store"):
                attempt(path)
    check_store(tmp_path / "absent", {})
    assert [entry.name for entry in tmp_path.iterdir()] == ["notes"]


def test_a_later_format_or_damage_is_refused(tmp_path):
    fill(tmp_path)
    (tmp_path / "lengths/c.0").unlink()
    for name in ("power", "fetch"):
        os.truncate(tmp_path / name / "c.0.0", 100)
    for name in ("lengths", "power", "fetch"):
        with pytest.raises(InputError, match="damaged"):
            open_store(tmp_path).read(name, slice(None))
    group = json.loads((tmp_path / "zarr.json").read_text())
    group["attributes"]["leakbench"] = {"format": 3}
    (tmp_path / "zarr.json").write_text(json.dumps(group))
    with pytest.raises(InputError, match="its format is 3"):
        open_store(tmp_path)


@pytest.mark.parametrize("name", ["power/c.0.0", "fetch/c.0.0", "lengths/c.0"])
@pytest.mark.parametrize("damage", ["zeros", "one bit"])
def test_a_changed_chunk_is_noticed_here_and_in_zarr(tmp_path, fast, name, damage):
    fill(tmp_path)
    data, column = bytearray((tmp_path / name).read_bytes()), name.partition("/")[0]
    data[40] ^= 1
    (tmp_path / name).write_bytes(bytes(len(data)) if damage == "zeros" else data)
    with pytest.raises(InputError, match=f"damaged: .*{name} is cut short or corrupt"):
        open_store(tmp_path).read(column, slice(2))
    with pytest.raises((ValueError, RuntimeError)):
        zarr.open_group(tmp_path, mode="r")[column][:]


def test_a_lost_chunk_of_long_traces_is_not_read_as_zeros(tmp_path, fast):
    fill(tmp_path)
    (tmp_path / "power/c.0.1").unlink()
    assert open_store(tmp_path).read("power", slice(5))[:, :30].all()
    with pytest.raises(InputError, match=r"c\.0\.1 is missing"):
        open_store(tmp_path).read("power", slice(None))


def test_state_snapshots_and_wrong_batches(tmp_path):
    with writing(tmp_path, IDENTITY, PROVENANCE) as store:
        store.append(batch(0), {"a": 1})
        before = open_store(tmp_path)
        store.append(batch(1))
        assert store.state == {"a": 1}
        store.set_state({"excluded": [(0, 2)]})
        for wrong in ({"lengths": np.zeros(5)}, {"lengths": np.arange(4)}, {"new": np.arange(5)}):
            with pytest.raises(ValueError, match=r"changed|rows|columns"):
                store.append(batch(0) | wrong)
    assert (before.rows, before.read("power", slice(None)).shape) == (5, (5, 30))
    assert (open_store(tmp_path).rows, open_store(tmp_path).state) == (19, {"excluded": [[0, 2]]})
    with pytest.raises(ValueError, match="not open for writing"):
        before.append(batch(0))


def test_format_1_is_extended_in_its_own_format(tmp_path):
    path = shutil.copytree(ROOT / "tests/stored/store-1.zarr", tmp_path / "s")
    rows = {name: open_store(path).read(name, slice(None)) for name in open_store(path).columns}
    with pytest.raises(InputError, match="`model` was 1 and is now 2"):
        check_store(path, {"seed": 0, "model": 2})
    with writing(path, {"seed": 0, "model": 1}, {}) as store:
        store.append(rows)
    assert (open_store(path).format, open_store(path).keeps_prepared_inputs) == (1, False)
    for name, values in rows.items():
        twice = np.concatenate([values, values])
        np.testing.assert_array_equal(open_store(path).read(name, slice(None)), twice)
        np.testing.assert_array_equal(zarr.open_group(path, mode="r")[name][:], twice)


@pytest.mark.parametrize("number", [1, 2])
def test_each_format(number):
    path = ROOT / f"tests/stored/store-{number}.zarr"
    assert open_store(path).format == number
    store, rows = open_store(path), np.arange(6)
    assert (store.rows, store.identity, store.state) == (6, {"seed": 0}, {"excluded": [[2, 3]]})
    assert store.provenance["fields"] == [{"name": "key", "dtype": "<u2", "offset": 0, "count": 1}]
    ramp = (10 * rows[:, None] + np.arange(4)) * (np.arange(4) < 3 + (rows[:, None] >= 4))
    whole = {
        "power": ramp.astype(np.uint16),
        "fetch": ramp.astype(np.uint32) << 16,
        "labels": (rows % 2).astype(np.uint8),
        "inputs": np.stack([rows, rows + 1], 1).astype(np.uint8),
        "outputs": np.stack([rows + 2, rows + 3], 1).astype(np.uint8),
        "cycles": rows + 100,
    }
    assert store.columns == list(whole)
    for name, values in whole.items():
        np.testing.assert_array_equal(store.read(name, slice(None)), values, strict=True)
        np.testing.assert_array_equal(zarr.open_group(path, mode="r")[name][:], values)
