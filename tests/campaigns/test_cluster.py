"""Runs on a real scheduler and two worker processes, which may not touch the client's files."""

import gc
import os
import signal
import subprocess
import sys
import time
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import CLEAN, KEY, OUT, ROOT, arg, command

from leakbench.campaigns import analyze_traces, load_campaign, make_campaign, run_campaign, runner
from leakbench.campaigns.cluster import connection, remote_check, stores, tasks
from leakbench.campaigns.tvla import slices
from leakbench.capture.generated import GeneratedSource
from leakbench.capture.store import writing
from leakbench.errors import ClusterError, InputError
from leakbench.results import load_run
from leakbench.targets.toolchain import objects

# Run by each worker as it starts. It hides the tests' folders, except those named `shared`.
BLINDFOLD = """
import os, re, sys
from posix import lstat, stat

hidden = re.compile(r"(^|-I)" + re.escape(os.environ["HIDDEN"]) + r"/test_(?!.*/shared)")

def look(path):
    if hidden.search(str(path)):
        raise FileNotFoundError(2, "No such file or directory", str(path))
    return path

def audit(event, details):
    if event == "open":
        look(details[0])
    elif event == "subprocess.Popen":
        for word in (*details[1], details[2]):
            look(word)

os.stat = lambda path, **more: stat(look(path), **more)
os.lstat = lambda path, **more: lstat(look(path), **more)
sys.addaudithook(audit)
"""
LOCAL = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
# A rare secret takes a longer path and more stack, and a mask sometimes takes one too.
RAGGED = """
__attribute__((noinline)) static void deep(volatile uint32_t *out) {
    volatile uint32_t room[64];
    room[out[1] & 63] = 1;
    out[2] = room[out[1] & 63];
}
void f(const uint32_t *key, volatile uint32_t *out, uint32_t mask) {
    if (mask & 1) out[3] = mask;
    if (key[0] & 1) out[0] = key[1];
    if (key[2] % 1500 == 7) deep(out);
    out[1] = key[3];
}
"""
MASKED = KEY, OUT, arg("mask", "random")
SLOW = """void f(const uint32_t *key, volatile uint32_t *out) {
    for (int i = 0; i < 500; i++) *out += *key;
}"""


def on_cluster(test):
    return pytest.mark.slow(pytest.mark.xdist_group("cluster")(test))


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Farm:
    def __init__(self, home):
        from distributed import Client

        self.home, self.processes, file = home, [], home / "scheduler.json"
        (home / "blindfold.py").write_text(BLINDFOLD)
        # The scheduler has no use for leakbench, and is denied it.
        self.scheduler = self._start(
            "scheduler", "--port", "0", "--scheduler-file", file, "--preload", self.without
        )
        self.client = Client(scheduler_file=str(file), set_as_default=False)
        self.address = self.client.scheduler.address

    @property
    def without(self):
        (self.home / "without.py").write_text("import sys; sys.modules['leakbench'] = None")
        return self.home / "without.py"

    def _start(self, role, *options):
        folder = self.home / str(len(self.processes))
        folder.mkdir()
        own = {"LEAKBENCH_CACHE": str(folder), "HIDDEN": str(self.home.parent)}
        words = [sys.executable, "-m", f"distributed.cli.dask_{role}", *LOCAL, *options]
        with (folder / "log").open("w") as log:
            started = subprocess.Popen(words, cwd=folder, env=os.environ | own, stderr=log)
        self.processes.append(started)
        return started

    def hire(self, count, preload=None):
        wanted = len(self.client.nthreads()) + count
        options = "--no-nanny", "--nthreads", "1", "--local-directory", "."
        for _ in range(count):
            self._start(
                "worker", self.address, *options, "--preload", preload or self.home / "blindfold.py"
            )
        until(lambda: len(self.client.nthreads()) == wanted)

    def busy(self):
        """Return the processes that are in the middle of a task."""
        found = self.client.run(lambda dask_worker: dask_worker.active_threads and os.getpid())
        return [process for process in self.processes if process.pid in found.values()]

    @contextmanager
    def counting(self):
        """Count, by kind, the tasks that end on the workers."""

        def ended(dask_scheduler):
            prefixes = dask_scheduler.task_prefixes.items()
            return {name: each.state_counts["memory"] for name, each in prefixes}

        counts, before = Counter(), Counter(self.client.run_on_scheduler(ended))
        yield counts
        after = Counter(self.client.run_on_scheduler(ended)) - before
        counts.update({name.removeprefix("leakbench_"): n for name, n in after.items()})

    def close(self):
        self.client.close()
        for process in self.processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    made = Farm(tmp_path_factory.mktemp("farm"))
    try:
        made.hire(2)
        yield made
    finally:
        made.close()


def whole_of(run):
    return run.model_dump(exclude={"provenance": {"started"}})


def both(farm, campaign, folder):
    """Return a run on the cluster, which equals one without, and the tasks that it took."""
    with farm.counting() as counts:
        spread = run_campaign(campaign, folder / "spread", scheduler=farm.address)
    assert whole_of(spread) == whole_of(run_campaign(campaign, folder / "local"))
    return spread, counts


def scattered(shop):
    """Return a manifest whose code lies above it, behind a link, and in an include folder."""
    shop.write(
        "real/pick.h", "static inline int pick(unsigned i) {\n    return table[i & 63];\n}\n"
    )
    (shop.path / "linked").symlink_to("real")
    shop.write("include/table.h", "extern volatile unsigned char table[64];\n")
    shop.write(
        "src/f.c",
        '#include <stdint.h>\n#include <leakbench.h>\n#include "table.h"\n'
        '#include "../linked/pick.h"\nvolatile unsigned char table[64];\n'
        "void f(uint32_t *key, uint32_t *out) {\n    out[0] = pick(key[0]) + sizeof __FILE__;\n"
        '    LB_DECLASSIFY_BYTES(out, 4, "public");\n}\n',
    )
    manifest = shop.target("", sources=["../src/f.c"], include_dirs=["../include"])
    return shop.write("manifests/f.toml", manifest.read_text())


@on_cluster
def test_results_that_take_longer_to_fetch_than_a_poll(farm, monkeypatch):
    with connection.connected(farm.address) as cluster, ThreadPoolExecutor(4) as pool:
        monkeypatch.setattr(connection, "_POLL", 0.002)
        sizes = pool.map(lambda _: len(cluster.call(bytes, 4 << 20)), range(16))
        assert [*sizes] == [4 << 20] * 16


@on_cluster
def test_builds_and_checks_need_none_of_the_clients_files(farm, shop, monkeypatch):
    checks = ["ctgrind", "taint", "dudect", "tvla", "chi2"]
    campaign = load_campaign(
        shop.write(
            "c.toml",
            f'targets = ["{scattered(shop)}"]\ntraces = 400\nopts = ["O2", "Os"]\n'
            f'[[runs]]\nchecks = {checks[1:]}\nplatforms = ["cortex-m4"]\n'
            '[[runs]]\nchecks = ["ctgrind"]\ncompilers = ["zig", "gcc"]\n',
        )
    )
    with monkeypatch.context() as patch, farm.counting() as counts:
        patch.setattr(objects, "compile_object", None)
        patch.setattr(GeneratedSource, "take_parts", None)
        spread = run_campaign(campaign, shop.path / "spread", scheduler=farm.address)
    assert counts == {"compile": 6, "check": len(campaign.jobs)}
    for result in (each for each in spread.results if each.check in ("ctgrind", "taint")):
        (found,) = result.findings
        assert (found.file, found.line, found.source) == (
            "../real/pick.h",
            2,
            "return table[i & 63];",
        )
        assert [each.file for each in result.declassified] == ["../src/f.c"]
    # Compiled afresh here, all is the same but GCC's table of files.
    for file in Path(os.environ["LEAKBENCH_CACHE"], "builds").glob("*.o"):
        if os.fsencode(shop.path) in file.read_bytes():
            file.unlink()
    runs = whole_of(spread), whole_of(run_campaign(campaign, shop.path / "local"))
    for build in (each for run in runs for each in run["provenance"]["builds"]):
        build["sha256"] *= build["compiler"] != "gcc"
    assert runs[0] == runs[1]


@on_cluster
def test_a_worker_finds_a_mark_in_the_sources_that_it_was_sent(farm, shop):
    manifest = scattered(shop)
    header = shop.path / "real/pick.h"
    header.write_text(header.read_text().replace("63];", "63]; // @read"))
    settings = {"observe": ["address@pick.h:read"], "by": ["key:bit0"], "traces": 1000}
    campaign = make_campaign([manifest], checks=["grouped"], **settings)
    run, counts = both(farm, campaign, shop.path)
    assert (counts["check"], run.results[0].verdict) == (1, "leak")


@on_cluster
def test_slices_add_up_though_a_worker_is_killed(farm, shop, monkeypatch):
    monkeypatch.setattr(slices, "_MOST", 700)
    campaign = make_campaign(
        [shop.target(RAGGED, MASKED)], checks=["tvla"], orders=[1, 2, 3], traces=20_001
    )
    killed = []

    def progress(step, done, total):
        if done > 6000 and not killed:
            killed.extend(farm.busy()[:1])
            for process in killed:
                process.kill()

    try:
        with farm.counting() as counts:
            spread = run_campaign(campaign, shop.path / "spread", None, progress, farm.address)
    finally:
        farm.hire(len(killed))
    assert killed
    assert counts["slice"] > 30 + 29  # the test by time, then that aligned by visit
    assert whole_of(spread) == whole_of(run_campaign(campaign, shop.path / "local"))
    metrics = spread.results[-3].metrics
    assert (metrics["traces"], metrics["aligned_leaking_samples"] > 0) == (20_001, True)
    assert metrics["stack_bytes"] > 256


@on_cluster
def test_slices_of_the_lock_step_engine(farm, shop):
    campaign = make_campaign([scattered(shop)], checks=["tvla"], orders=[1, 3], traces=3001)
    run, counts = both(farm, campaign, shop.path)
    assert counts["slice"] > 4
    assert {result.metrics["engine"] for result in run.results} == {"lock-step"}
    assert "../real/pick.h" in {each.file for result in run.results for each in result.findings}


@on_cluster
def test_stopping_early_and_a_crash_are_as_they_are_locally(farm, shop):
    crash = "void f(uint32_t *key, uint32_t *out) {\nif (key[0] % 3000 == 7) out[4] = 1;\n}"
    first, second = shop.target(SLOW), shop.target(crash)
    file = shop.write(
        "c.toml",
        'checks = ["tvla"]\nchannels = ["power"]\ntraces = 1_000_000\n'
        f'[[runs]]\ntargets = ["{first}"]\nstop_early = true\n[[runs]]\ntargets = ["{second}"]\n',
    )
    run, counts = both(farm, load_campaign(file), shop.path)
    stopped, crashed = run.results
    assert stopped.metrics["stopped_early"]
    assert f"{second.stem}.c:3" in crashed.reason
    assert counts["slice"] > 4


@on_cluster
def test_the_clients_memory_does_not_grow_with_the_slices(farm, shop, monkeypatch):
    campaign = make_campaign([shop.target(SLOW)], checks=["tvla"], orders=[3], traces=100)

    def peak(size):
        def progress(step, done, total):
            if done == 0:
                tracemalloc.reset_peak()
            elif done <= 100:
                peaks.append(tracemalloc.get_traced_memory()[1])

        peaks = []
        gc.collect()  # or what the last run left counts, whenever the collector has not come to it
        monkeypatch.setattr(slices, "_MOST", size)
        run_campaign(campaign, shop.path / "out", None, progress, farm.address)
        return peaks[-2]

    peak(100)
    tracemalloc.start()
    try:
        assert peak(2) < 1.5 * peak(20)
    finally:
        tracemalloc.stop()


@on_cluster
def test_what_stays_on_the_client(farm, shop, monkeypatch):
    monkeypatch.setattr(remote_check, "_system", lambda check: "another")
    checks = ["ctgrind", "dudect", "tvla"]
    campaign = make_campaign(
        ["cdt-binary-search"], checks=checks, opts=["O2"], traces=200, measurements=2000, store=True
    )
    with farm.counting() as counts:
        run = run_campaign(campaign, shop.path, scheduler=farm.address)
    del counts["compile"]
    assert counts == {"check": 2}  # emulated dudect, and ctgrind, which is declined
    assert [r.verdict for r in run.results if r.check == "ctgrind"] == ["leak"]
    assert "error" not in {result.verdict for result in run.results}
    assert [*shop.path.glob("traces/*.zarr")]


@on_cluster
def test_a_build_that_fails_is_explained_as_it_is_locally(farm, shop):
    campaign = make_campaign([shop.target("void f(void) { return nothing; }")], checks=["taint"])
    run, _ = both(farm, campaign, shop.path)
    assert "undeclared identifier 'nothing'" in run.results[0].reason


@on_cluster
def test_ctrl_c_stops_the_workers_and_the_run_resumes(farm, shop):
    file = shop.write(
        "c.toml",
        f'targets = ["{shop.target(SLOW)}"]\nchecks = ["taint", "dudect"]\n'
        'platforms = ["cortex-m4"]\ntraces = 1_000_000\n',
    )
    words = [Path(sys.executable).with_name("leakbench"), "run", file, "--out", "out"]
    for again in (False, True):
        with subprocess.Popen(
            [*words, "--scheduler", farm.address],
            cwd=shop.path,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
        ) as client:
            try:
                if again:
                    assert any("kept from the interrupted run" in line for line in client.stderr)
                until((shop.path / "out/results.json").exists)
                until(lambda: load_run(shop.path / "out").results and farm.busy())
                client.send_signal(signal.SIGINT)
                said = client.communicate(timeout=20)[1]
            finally:
                client.kill()
        assert (client.returncode, "Traceback" in said) == (130, False)
        until(lambda: not farm.busy())
        assert [(r.check, r.verdict) for r in load_run(shop.path / "out").results] == [
            ("taint", CLEAN)
        ]


def store_in(folder, ragged=False):
    rng, path = np.random.default_rng(5), folder / "t.zarr"
    labels = (rng.random(3000) < 0.35).astype(np.uint8)
    power = rng.integers(0, 50, (3000, 40)).astype(np.uint16)
    power[:, 10] += 500
    power[:, 20] += 90 * labels
    columns = {"labels": labels, "power": np.stack([np.roll(r, r[0] % 3) for r in power])}
    columns["power"][[50, 2500]] = 0
    if ragged:
        columns["lengths"] = rng.integers(30, 41, 3000)
    folder.mkdir(exist_ok=True)
    with writing(path, {"seed": 5}, {"id": "made up"}) as store:
        store.append(columns, {"excluded": [[0, 7], [900, 1000]]})
    return path


@on_cluster
@pytest.mark.parametrize(
    "options", [{"orders": [1, 2, 3], "samples": (3, 38)}, {"align": "5:15"}, {"stop_early": True}]
)
def test_a_store_is_analysed_as_it_is_locally(farm, tmp_path, monkeypatch, options):
    monkeypatch.setattr(stores, "_MOST_VALUES", 8000)
    path = store_in(tmp_path / "shared", ragged="orders" in options)
    with farm.counting() as counts:
        spread = analyze_traces(path, tmp_path / "spread", scheduler=farm.address, **options)
    assert whole_of(spread) == whole_of(analyze_traces(path, tmp_path / "local", **options))
    assert counts["sum"] > 3
    assert spread.results[0].verdict == "leak"
    assert spread.results[0].metrics["stopped_early"] == ("stop_early" in options)


@on_cluster
def test_a_store_that_the_workers_cannot_read(farm, tmp_path):
    done = command("analyze", store_in(tmp_path), "--scheduler", farm.address, cwd=tmp_path)
    assert (done.returncode, "cannot read the store" in done.stderr) == (2, True)


@on_cluster
def test_workers_of_another_version_are_refused(farm, tmp_path, monkeypatch):
    other = tasks.package_versions() | {"leakbench": "9.9"}
    monkeypatch.setattr(tasks, "package_versions", lambda: other)
    with pytest.raises(ClusterError, match=r"has leakbench 0\..*this machine has 9\.9"):
        run_campaign(make_campaign(["cdt-full-scan"]), tmp_path, scheduler=farm.address)


@on_cluster
def test_a_cluster_that_is_unfit_or_goes_away(tmp_path_factory, shop, monkeypatch):
    monkeypatch.setattr(connection, "_FIRST_WORKER", 0)
    monkeypatch.setattr(connection, "_NEXT_WORKER", 0)
    monkeypatch.setattr(connection, "_CONNECT", 1)
    monkeypatch.setattr(runner, "_SHORT", 0)
    campaign = make_campaign([shop.target(SLOW)], checks=["taint", "tvla"], traces=10**6)
    own = Farm(tmp_path_factory.mktemp("farm"))

    def fails(message, victim=None):
        def progress(step, done, total):
            if victim and step.startswith("tvla") and done:
                victim.kill()

        with pytest.raises(ClusterError, match=message):
            run_campaign(campaign, shop.path / "out", None, progress, own.address)

    try:
        fails("has no workers")
        own.hire(1, own.without)
        fails("a worker lacks leakbench")
        own.processes[-1].kill()
        until(lambda: not own.client.nthreads())
        own.hire(1)
        fails("has had no workers", own.processes[-1])
        own.hire(1)
        fails("the connection to the scheduler .* has ended", own.scheduler)
        fails("no Dask scheduler answers")
    finally:
        own.close()
    left = load_run(shop.path / "out")
    assert (left.provenance.complete, [r.check for r in left.results]) == (False, ["taint"])


def test_bad_usage(tmp_path, monkeypatch):
    run = partial(run_campaign, make_campaign(["cdt-full-scan"]), tmp_path)
    with pytest.raises(InputError, match="give a host and a port"):
        run(scheduler="127.0.0.1")
    np.save(tmp_path / "t.npy", np.zeros((4, 4)))
    with pytest.raises(InputError, match="not a trace store"):
        analyze_traces(tmp_path / "t.npy", tmp_path, scheduler="127.0.0.1")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match="pip install distributed"):
        run(scheduler="127.0.0.1")


def test_dask_is_not_imported_until_it_is_needed():
    script = "import sys, leakbench.cli.main, leakbench.campaigns; print('dask' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT / "docs") == b"False\n"
