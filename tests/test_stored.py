"""Results that a released leakbench stored open whole."""

import json

import pytest
from support import ROOT

from leakbench.errors import InputError
from leakbench.reports import write_report
from leakbench.results import load_run

STORED = ROOT / "tests/stored/results-1.json"


def holds(new, old):
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_format_1(tmp_path):
    run = load_run(STORED)
    assert holds(run.model_dump(mode="json"), json.loads(STORED.read_bytes()))
    write_report([run], tmp_path / "report.html")
    assert "if (tag[i] != guess[i]) {" in (tmp_path / "report.html").read_text()


def test_a_damaged_file_is_refused(tmp_path):
    (tmp_path / "results.json").write_bytes(STORED.read_bytes()[:2000])
    with pytest.raises(InputError, match="not JSON"):
        load_run(tmp_path)
    (tmp_path / "results.json").write_text('{"format": 1, "results": [{"target": "x"}]}')
    with pytest.raises(InputError, match=r"results\.0\.platform"):
        load_run(tmp_path)
