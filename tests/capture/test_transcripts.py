"""`doctor --record` and `--replay`. Each file in transcripts/ must replay as it was recorded."""

import gzip
from pathlib import Path

import pytest
from bench import FAULTS, inject
from support import command

from leakbench.capture.boards import scope
from leakbench.capture.boards.transcripts.file import Transcript
from leakbench.capture.boards.virtual import openadc
from leakbench.capture.boards.virtual.controller import stall
from leakbench.cli.self_test import lines_of, record_bench, replay_bench
from leakbench.errors import InputError

KEPT = sorted(Path(__file__).with_name("transcripts").glob("*.gz"))
VIRTUAL = {"scope": "virtual"}


@pytest.mark.parametrize("path", KEPT, ids=lambda path: path.name)
def test_a_kept_transcript(path):
    """Where a fix has changed the outcome, a text file beside the transcript has the right one."""
    (recorded,) = Transcript(path).of_kind("outcome")
    corrected = path.with_suffix(".txt")
    expected = corrected.read_text().splitlines() if corrected.exists() else recorded.text
    assert lines_of(replay_bench(path)) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("platform", "target"),
    [("cwhusky-sam4s", None), ("cw305", "rtl-binary-search")],
)
def test_a_bench_with_faults_is_replayed(shop, monkeypatch, platform, target):
    write, writes = openadc.OpenAdc.write_memory, iter(range(10**6))

    def failing(device, address, data):
        if address == openadc.SETTINGS and next(writes) == 40:
            raise stall()
        write(device, address, data)

    with monkeypatch.context() as patch:
        inject(patch, 0.005 if target else 0.1, FAULTS[:-1])
        patch.setattr(openadc.OpenAdc, "write_memory", failing)
        recorded = record_bench(platform, target, VIRTUAL, shop.path / "bench.gz")
    assert ("failed captures" in recorded[-1].cure, "1 usb errors" in recorded[-1].cure) == (
        True,
        True,
    )
    monkeypatch.setattr(openadc.OpenAdc, "__init__", None)
    assert replay_bench(shop.path / "bench.gz") == recorded


def test_a_failure_is_replayed_and_a_fix_shows(shop, monkeypatch):
    """The bench flags an error that the driver does not know, though its samples are good."""
    with monkeypatch.context() as patch:
        patch.setattr(scope, "_HARMLESS", ())
        (failed,) = record_bench("cwhusky-sam4s", None, VIRTUAL, shop.path / "bench.gz")
        assert (failed.found, "loses samples" in failed.cure) == (None, True)
        assert replay_bench(shop.path / "bench.gz") == [failed]
    (fixed,) = replay_bench(shop.path / "bench.gz")
    assert "loses samples" not in fixed.cure


def test_a_driver_that_has_changed_still_replays(monkeypatch):
    arm = scope.Scope.arm

    def more_careful(self, shot, seconds):
        assert self.device.adc.samples
        arm(self, shot, seconds)

    monkeypatch.setattr(scope.Scope, "arm", more_careful)
    assert all(need.found for need in replay_bench(KEPT[0]))


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"text", "cannot be read as a transcript"),
        (gzip.compress(b"{}" * 99)[:-9], "cannot be read as a transcript"),
        (gzip.compress(b""), "no transcript of format 1"),
        (gzip.compress(b'{"format": 2}'), "no transcript of format 1 .format"),
        (gzip.compress(b'{"platform": "host", "simulated": false}'), "host is no board"),
        (
            gzip.compress(b'{"platform": "cwnano", "simulated": false, "target": "a.toml"}'),
            "name that with --target",
        ),
    ],
    ids=range(6),
)
def test_a_wrong_file_is_refused(shop, contents, words):
    (shop.path / "bench.gz").write_bytes(contents)
    with pytest.raises(InputError, match=words):
        replay_bench(shop.path / "bench.gz")


def test_no_file_is_replaced(shop):
    mine = shop.write("bench.gz", "mine")
    done = command(
        "doctor", "--platform", "cwnano", "--scope", "virtual", "--record", mine, cwd=shop.path
    )
    assert (done.returncode, "File exists" in done.stderr, mine.read_text()) == (2, True, "mine")
