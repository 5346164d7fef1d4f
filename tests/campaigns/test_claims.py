"""Tests the judging of the papers' claims, and the studies on the built-in targets."""

import json

import pytest
from support import CLEAN, ROOT

from leakbench.campaigns import load_campaign, run_campaign
from leakbench.campaigns.papers.claims import judge_claims
from leakbench.campaigns.studies.observers import code_at
from leakbench.reports import write_report
from leakbench.results import Result, Run, load_run
from leakbench.subjects import line_of
from leakbench.targets.toolchain.build import Builder

slow = pytest.mark.slow


def test_a_claim_without_its_results_is_not_testable():
    cell = {
        "target": "ziggurat-original[batch=1]",
        "platform": "cortex-m4",
        "compiler": "zig",
        "opt": "O2",
    }
    failed = Result(
        **cell,
        check="grouped",
        subject="cycles by output:zero",
        verdict="error",
        reason="It crashed.",
    )
    first, *rest = judge_claims(Run(results=[failed]))
    assert (first.status, "It crashed." in first.evidence) == ("not-testable", True)
    assert {(claim.status, "has no result" in claim.evidence) for claim in rest} == {
        ("not-testable", True)
    }


def test_each_claim_has_its_paper_its_place_and_what_was_published():
    claims = judge_claims(Run(results=[]))
    assert all(claim.place and claim.published for claim in claims)
    assert [claim.paper for claim in claims if not claim.title] == [claims[-1].paper] * 3
    assert not [claim for claim in claims if claim.claim.startswith(("Its ", "That "))]
    (m4,) = (claim for claim in claims if claim.claim.endswith("Toom-Cook, on cortex-m4."))
    assert all(figure in m4.published for figure in ("184,000", "212,000", "1.15"))


def test_the_claims_name_lines_by_marks_that_exist():
    observed = [
        (job, name)
        for job in load_campaign("claims").jobs
        for name in job.selection.setting("observe") or []
        if line_of(name)
    ]
    assert len(observed) == 3
    for job, name in observed:
        assert isinstance(line_of(name).line, str)
        built = Builder().build(job.manifest, job.platform, job.compiler, job.opt)
        assert code_at(name, built).size


def test_stored_results_that_name_a_line_by_number_are_judged_and_rendered(shop):
    subject = "address@ziggurat_hardened.c:8 by output:magnitude"
    stored = json.loads((ROOT / "tests/stored/results-1.json").read_text())
    stored["results"].append(
        {
            "target": "ziggurat-hardened[batch=1]",
            "platform": "cortex-m4",
            "compiler": "zig",
            "opt": "O2",
            "check": "information",
            "subject": subject,
            "verdict": "leak",
            "metrics": {"calls": 400_000, "bits": 0.502, "bits_low": 0.497, "bits_high": 0.506},
        }
    )
    run = load_run(shop.write("results.json", json.dumps(stored)))
    (claim,) = (each for each in judge_claims(run) if "table reads" in each.claim)
    assert (claim.status, "0.502 bits" in claim.evidence) == ("refuted", True)
    write_report([run], shop.path / "report.html")
    assert subject in (shop.path / "report.html").read_text()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return run_campaign(load_campaign("claims"), tmp_path_factory.mktemp("claims"))


def statuses(run):
    return "".join(claim.status[0] for claim in judge_claims(run))


@pytest.mark.long
@pytest.mark.xdist_group("claims")
def test_the_claims(run):
    assert (run.exit_status, run.claims) == (0, judge_claims(run))
    assert statuses(run) == "hhrr" "hrhhh" "hhrhhn" "rh" "hhh" "rhr"  # fmt: skip
    assert "39 magnitudes" in run.claims[14].evidence
    assert all(claim.results for claim in run.claims)


@pytest.mark.long
@pytest.mark.xdist_group("claims")
def test_other_results_give_other_statuses(run):
    def mirrored(result):
        curves = [
            c.model_copy(
                update={"low": [100 - y for y in c.high], "high": [100 - y for y in c.low]}
            )
            for chart in result.charts[:1]
            for c in chart.curves
        ]
        groups = [g.model_copy(update={"beyond": 0, "calls": g.calls + 1}) for g in result.groups]
        charts = [chart.model_copy(update={"curves": curves}) for chart in result.charts[:1]]
        verdict = CLEAN if result.verdict == "leak" else "leak"
        return result.model_copy(update={"verdict": verdict, "charts": charts, "groups": groups})

    costs = [cost.model_copy(update={"cycles": 10**7 - cost.cycles}) for cost in run.costs]
    other = run.model_copy(update={"results": [*map(mirrored, run.results)], "costs": costs})
    # The shuffled sampler has one leak either way, the sign's bias is exact, and its curves are
    # equal.
    assert statuses(other) == "rrhh" "rhrrr" "rrhrrn" "rr" "rrr" "hhh"  # fmt: skip


@pytest.mark.long
@pytest.mark.xdist_group("claims")
@pytest.mark.parametrize(
    ("target", "observed", "bits"),
    [
        ("knuth-yao", "runs@", 1.244),
        ("knuth-yao", "cycles", 3.309),
        ("ziggurat-hardened", "path", 0.0165),
        ("ziggurat-hardened", "address@", 0.504),
        ("ziggurat-hardened", "runs@", 0),
    ],
)
def test_the_information_is_the_exact_one(run, target, observed, bits):
    (found,) = (
        r
        for r in run.results
        if r.target == f"{target}[batch=1]" and r.subject.startswith(observed)
    )
    assert (
        found.metrics["bits_low"]
        <= bits
        <= found.metrics["bits_high"]
        < found.metrics["bits_low"] + 0.02
    )
    assert found.verdict == ("leak" if bits else CLEAN)


@pytest.mark.long
@pytest.mark.xdist_group("claims")
def test_templates_read_the_full_scan_until_noise_hides_it(run):
    (scan,) = (r for r in run.results if (r.target, r.check) == ("cdt-full-scan", "template"))
    success = scan.charts[0].curves[0].y
    assert success == sorted(success, reverse=True)
    assert success[0] > 95 > 20 > success[-1]


@slow
def test_the_masked_ntt_leaks_in_pairs_alone(shop):
    run = shop.run(
        "ntt-masked", checks=["tvla", "bivariate"], channels=["power"], orders=[1, 2], traces=2000
    )
    assert ([r.verdict for r in run.results], run.exit_status) == ([CLEAN, CLEAN, "leak"], 0)
    finding = run.results[-1].findings[0]
    assert [each.stack[-1].source for each in (finding, finding.partner)] == [
        "lb_ntt_sams2(shares);",
        "lb_ntt_sams2(shares + LB_NTT_N);",
    ]


@slow
def test_correlation_recovers_ring_lwes_key_unless_it_is_masked(shop):
    plain, masked = shop.run(
        "rlwe-decrypt-ct", "rlwe-decrypt-masked", checks=["cpa"], model="rlwe-product", traces=200
    ).results
    assert (plain.verdict, plain.metrics["recovered_parts"]) == ("leak", 256)
    assert (masked.verdict, masked.metrics["recovered_parts"] < 3) == (CLEAN, True)
