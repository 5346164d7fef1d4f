"""What GitHub reads: SARIF for code scanning, and the Markdown summary of a job."""

import json

import pytest
from made_up import everything, finding, result, run_of
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from leakbench.campaigns.line_hash import LineHashes
from leakbench.cli.main import app
from leakbench.errors import InputError
from leakbench.reports import write_sarif
from leakbench.reports.markdown import write_markdown
from leakbench.reports.own_files import refuse_others_files, remove_reports

MARKUP = "1. `a|b` *c* <img src=x> [d](e) @f www.g.example http://h.example &amp; \\|"
CALLS = """void __attribute__((noinline)) inner(uint32_t k, volatile uint32_t *out) {
    out[k % 4] = 1;
}
void f(const uint32_t *key, volatile uint32_t *out) {
    inner(*key, out);
    out[0] = 2;
}"""


def sarif(path):
    (run,) = json.loads(path.read_text())["runs"]
    return run


def hashes(tmp_path, text):
    (tmp_path / "file").write_bytes(text.encode())
    lines = LineHashes(tmp_path / "file")
    return [*filter(None, map(lines.of, range(100)))]


def test_a_line_hash_is_that_of_githubs_upload_action(tmp_path):
    def polynomial(*units):
        return f"{sum(unit * 37 ** (99 - i) for i, unit in enumerate(units)) % 2**64:x}:1"

    assert hashes(tmp_path, "") == ["c129715d7a2bc9a3:1"]
    assert hashes(tmp_path, " a\tσ\r\n\U0001d70e") == [
        polynomial(0x61, 0x3C3, 10, 0xD835, 0xDF0E, 0xFFFF),
        polynomial(0xD835, 0xDF0E, 0xFFFF),
    ]
    repeated = hashes(tmp_path, f"{'x' * 60}\n" * 4)
    assert [each.partition(":")[2] for each in repeated] == ["1", "2", "3", "1", "1"]


def test_an_alert_has_what_code_scanning_shows(shop):
    shop.run(shop.target(CALLS), checks=["taint", "dudect"], platforms=["cortex-m4"], traces=200)
    log = json.loads((shop.path / "out/results.sarif").read_text())
    assert log["$schema"].endswith("sarif-2.1.0.json")
    for rule in log["runs"][0]["tool"]["driver"]["rules"]:
        assert 0 < len(rule["fullDescription"]["text"]) <= 1024
        assert rule["help"]["text"].startswith(rule["fullDescription"]["text"] + " ")
        assert 0 < float(rule["properties"]["security-severity"]) <= 10
        assert "security" in rule["properties"]["tags"]
    (alert,) = log["runs"][0]["results"]
    steps = [step["location"] for step in alert["codeFlows"][0]["threadFlows"][0]["locations"]]
    assert [
        (s["physicalLocation"]["region"]["startLine"], s["message"]["text"]) for s in steps
    ] == [
        (6, "f calls inner."),
        (3, "A memory address depends on a secret."),
    ]
    own = LineHashes(shop.path / "kernel0.c").of(3)
    assert alert["partialFingerprints"]["primaryLocationLineHash"] == own


def test_a_stored_finding_without_a_line_hash_leaves_it_to_github(tmp_path):
    write_sarif(run_of(result("a", "taint", finding())), tmp_path / "a.sarif")
    (alert,) = sarif(tmp_path / "a.sarif")["results"]
    assert [*alert["partialFingerprints"]] == ["leakbench/v1"]


def test_github_gets_only_the_findings_that_need_attention(tmp_path):
    expected = {"verdict": "leak", "reason": "On purpose."}
    run_of(
        result("a", "taint", finding(line=1, accepted="Public."), finding(line=2)),
        result("a", "taint", finding(line=3, accepted="Public at Os alone."), opt="Os"),
        result("a", "taint", finding(line=3), opt="Oz"),
        result("b", "taint", finding(line=4), expected=expected),
    ).save(tmp_path)

    def lines(*options):
        CliRunner().invoke(app, ["report", str(tmp_path), *options], catch_exceptions=False)
        places = (alert["locations"][0] for alert in sarif(tmp_path / "results.sarif")["results"])
        return [place["physicalLocation"]["region"]["startLine"] for place in places]

    assert lines() == [1, 2, 3, 3, 4]
    assert lines("--github") == lines("--github") == [2, 3]
    assert "**Failed.**" in (tmp_path / "summary.md").read_text()
    with pytest.raises(InputError, match="cannot redact"):
        lines("--github", "--redact")
    remove_reports(tmp_path)
    assert not (tmp_path / "summary.md").exists()

    (tmp_path / "summary.md").write_text("My own notes.")
    refuse_others_files(tmp_path)
    remove_reports(tmp_path)
    with pytest.raises(InputError, match="did not write"):
        lines("--github")
    assert (tmp_path / "summary.md").read_text() == "My own notes."


def test_users_text_stays_text_in_the_summary(tmp_path):
    run = everything(MARKUP)
    more = run_of(result("a", "taint", finding(source=MARKUP), variant=MARKUP))
    write_markdown(run.model_copy(update={"results": run.results + more.results}), tmp_path / "s")
    blocks = MarkdownIt("commonmark").enable("table").parse((tmp_path / "s").read_text())
    spans = [span for block in blocks for span in block.children or ()]
    kinds = {span.type for span in spans if span.content != "<br>"}
    assert kinds == {"text", "code_inline", "strong_open", "strong_close"}
    assert "ordered_list_open" not in {block.type for block in blocks}
    for kind in ("text", "code_inline"):
        assert sum(span.content == MARKUP for span in spans if span.type == kind) >= 1
    assert any(span.content == "leak at Oz" for span in spans)


def test_the_summary_of_a_large_run_fits_githubs_limit(tmp_path):
    many = [result(f"t{n}", "taint", finding(source="x" * 5000)) for n in range(1000)]
    write_markdown(run_of(*many), tmp_path / "summary.md")
    assert (tmp_path / "summary.md").stat().st_size < 2**20 / 2
    assert (tmp_path / "summary.md").read_text().count("The report has 800 more.") == 2
