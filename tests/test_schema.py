"""The shipped JSON Schema is that of the types, and fits what leakbench writes and has written."""

import json

import pytest
from jsonschema import Draft202012Validator
from support import ROOT

from leakbench.metrics import METRICS_OF_CHECK
from leakbench.schema import SCHEMA_FILE, results_schema

SCHEMA = json.loads(SCHEMA_FILE.read_text(encoding="utf-8"))
STORED = ROOT / "tests/stored/results-1.json"


def complaints(document):
    return [error.message for error in Draft202012Validator(SCHEMA).iter_errors(document)]


def test_the_shipped_schema_is_current():
    Draft202012Validator.check_schema(SCHEMA)
    assert results_schema() == SCHEMA, "run `make gen`"


def test_released_results_fit():
    assert not complaints(json.loads(STORED.read_text()))


def test_the_results_of_every_check_fit(shop):
    studies = {"by": "key[0]", "model": "aes-sbox", "windows": ["0:2", "2:4"]}
    code = """void f(const uint8_t *key, const uint8_t *input, uint8_t *out) {
        out[0] = input[0] ^ key[0];
        for (volatile int i = key[0] & 3; i; i--) {}
    }"""
    roles = {"key": "secret", "input": "public", "out": "output"}
    args = [{"name": name, "role": role, "type": "u8", "count": 1} for name, role in roles.items()]
    target = shop.target(code, args)
    shop.run(target, checks=[*METRICS_OF_CHECK], traces=600, measurements=20_000, **studies)
    written = json.loads((shop.path / "out/results.json").read_text())
    assert {each["check"] for each in written["results"] if each["metrics"]} == {*METRICS_OF_CHECK}
    assert not complaints(written)


@pytest.mark.parametrize(
    "change",
    [
        {"verdict": "secure"},
        {"check": "tvla", "metrics": {"max_t": "large"}},
        {"check": "taint", "metrics": {"max_t": 5.0}},
    ],
)
def test_a_wrong_result_does_not_fit(change):
    document = json.loads(STORED.read_text())
    document["results"][0] |= change
    assert complaints(document)
