"""What the report makes of results: their rank, their changes and their reading."""

import re
from xml.etree import ElementTree

import pytest
from made_up import everything, finding, power, result, run_of, study

from leakbench.cli.terminal import print_run
from leakbench.reports import compare, write_all, write_junit
from leakbench.reports.matrix import Matrix
from leakbench.reports.ranking import rank
from leakbench.reports.reading import reading
from leakbench.reports.variants import families


def test_the_rank():
    run = run_of(
        result("excused", "taint", finding(accepted="public")),
        power("masked", 90.0, order=2),
        study("masked", "chi2"),
        study("shaped", "chi2"),
        power("faint", 8.0),
        study("faint", "template", metrics={"success": 0.55, "baseline": 0.5}),
        power("loud", 40.0),
        power("loud", 99.0, order=2),
        result("slow", "dudect", finding("timing", None, None)),
        result("slow", "taint", finding()),
        study("telling", "information", channel=None, subject="cycles", metrics={"bits": 2.0}),
        power("broken", 7.0),
        study("broken", "cpa", metrics={"parts": 4, "recovered_parts": 4}),
    )
    assert [(each.target, each.kind, each.grade) for each in rank([run])] == [
        ("broken", "power", "secret recovered"),
        ("telling", "timing", "time or flow"),
        ("slow", "branch", "time or flow"),
        ("slow", "timing", "time or flow"),
        ("loud", "power", "first order"),
        ("faint", "power", "first order"),
        ("shaped", "power", "order unknown"),
        ("masked", "power", "higher order"),
        ("excused", "branch", "accepted"),
    ]


def test_a_line_is_one_finding_and_so_is_all_power():
    run = run_of(
        result("a", "ctgrind", finding(), platform="host"),
        result("a", "taint", finding(), finding(line=6)),
        result("a", "taint", finding(), opt="Os"),
        power("a", 8.0, line=1),
        power("a", 9.0, line=2, opt="Os"),
    )
    found = [([line.finding.line for line in f.lines], len(f.results)) for f in rank([run])]
    assert found == [([5], 3), ([6], 1), ([2, 1], 2)]


BEFORE = result("a", "taint", finding(), metrics={"calls": 16})
CLEAN = result("a", "taint", metrics={"calls": 16})
OTHER = finding(source="if (other)")


@pytest.mark.parametrize(
    ("after", "statuses", "note"),
    [
        (CLEAN, ["fixed"], ""),
        (CLEAN | {"metrics": {"calls": 2}}, ["fixed"], "fewer calls than before (2 against 16)"),
        (CLEAN | {"metrics": {"calls": 16, "noise": 9}}, ["fixed"], "another noise"),
        (BEFORE | {"findings": [finding(line=50, source="if(key )")]}, ["still there"], ""),
        (BEFORE | {"findings": [OTHER]}, ["fixed", "new"], "still finds a leak"),
        (BEFORE | {"findings": [finding(), finding(line=9)]}, ["new"], "1 more line"),
        (BEFORE | {"findings": [OTHER], "incomplete": "gap"}, ["new", "not re-tested"], ""),
        (BEFORE | {"target": "b"}, ["new", "not re-tested"], "did not test"),
        *(
            (CLEAN | other, ["not re-tested"], "no full verdict from taint")
            for other in (
                {"verdict": "inconclusive"},
                {"check": "dudect"},
                {"opt": "Os"},
                {"platform": "rv64"},
                {"simulated": False},
            )
        ),
    ],
)
def test_what_became_of_a_finding(after, statuses, note):
    changes = compare(run_of(BEFORE), run_of(after))
    assert [change.status for change in changes] == statuses
    assert note in changes[0].note if note else not changes[0].note


def test_a_finding_stands_until_each_check_that_made_it_is_clean():
    before = run_of(BEFORE, BEFORE | {"platform": "rv64"})
    assert [change.status for change in compare(before, run_of(CLEAN))] == ["not re-tested"]
    (standing,) = rank([before, run_of(CLEAN)])
    assert [each.platform for each in standing.results] == ["rv64"]


def test_subjects_are_told_apart(tmp_path):
    sign, zero = (study("a", "grouped", subject=f"power by {v}") for v in ("sign", "zero"))
    after = run_of(sign | {"verdict": "no-leak-found"}, zero)
    changes = compare(run_of(sign, zero), after)
    assert [(change.status, change.place.split()[3]) for change in changes] == [
        ("fixed", "sign"),
        ("still there", "zero"),
    ]
    write_junit(after, tmp_path / "junit.xml")
    cases = ElementTree.parse(tmp_path / "junit.xml").iter("testcase")
    assert [case.get("name") for case in cases] == [
        f"grouped power by {value} (cortex-m4, zig, O2)" for value in ("sign", "zero")
    ]


def test_studies_have_their_own_words():
    matrix = Matrix([everything()])
    assert [column.check for column in matrix.columns] == ["taint", "tvla"]
    said = {row.target: reading(row) for row in matrix.rows}
    assert "not in pairs" not in said["masked"]
    assert "bivariate power, order 2" in said["masked"]
    assert said["plain"] == (
        "A leak shows in these simulated studies: grouped cycles by out. "
        "No leak found by grouped path by out."
    )


@pytest.mark.parametrize("first", ["leaky", "constant-time"])
def test_costs_are_set_against_a_twin_with_the_same_parameters(first):
    cost = everything().costs[0].model_dump()
    variants = {"a": first, "b": "masked", "b[batch=1]": "masked"}
    results = (result(name, "taint", family="f", variant=kind) for name, kind in variants.items())
    run = run_of(*results, costs=[cost | {"target": name} for name in variants])
    (family,) = families(Matrix([run]))
    assert [family.base(row, "cortex-m4") for row in family.rows] == [None, family.rows[0], None]


def test_the_terminal(capsys):
    print_run(everything("[b]mine"))
    printed = capsys.readouterr().out
    assert "grouped cycles by out (simulated cortex-m4, zig, O2): leak\n    Of [b]mine." in printed
    assert "not testable here: [b]mine" in printed


def test_a_run_of_studies_on_a_recording(tmp_path, capsys):
    only = study("t.trs", "snr", simulated=False, platform="recording", metrics={"recording": "t"})
    write_all(run_of(only), tmp_path)
    page = (tmp_path / "report.html").read_text().partition("<script>")[0]
    assert ('id="matrix"' in page, 'id="studies"' in page, "simulated" in page) == (
        False,
        True,
        False,
    )
    print_run(run_of(only))
    assert "Of t.trs." in capsys.readouterr().out


def test_a_control_has_no_rank():
    run = run_of(power("control", 99.0, control=True), power("mine", 7.0))
    assert [(each.label, each.target, each.grade) for each in rank([run])] == [
        ("F1", "mine", "first order"),
        ("C1", "control", "control"),
    ]


def test_power_findings_are_in_the_order_of_the_t_that_they_show(tmp_path):
    def whole(each, t):
        return each | {"metrics": {"max_t": t}}

    run = run_of(
        whole(power("a", 20.0), 90.0),  # most of its t lies where samples have no line
        power("a", 500.0) | {"channel": "data"},
        whole(power("b", 50.0), 10.0),  # its traces were aligned by instruction
        power("b", 30.0, opt="Os"),
        whole(power("c", 0), 40.0) | {"findings": []},
        whole(power("d", None), 30.0),  # all its leaking samples lie after paths have parted
    )
    assert [each.target for each in rank([run])] == ["b", "c", "d", "a"]
    write_all(run, tmp_path)
    page = (tmp_path / "report.html").read_text().partition("<script>")[0]
    assert re.findall(r">\|t\| ([\d.]+)<", page) == ["50.0", "40.0", "30.0", "20.0"] * 2
    assert re.findall(r"\|t\| reaches ([\d.]+)", page) == ["50.0", "40.0", "30.0", "20.0"]
