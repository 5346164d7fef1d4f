"""Parameters of targets, from manifests, campaign files and the command line."""

import json

import pytest
from support import CLEAN, arg, command, runs_on

from leakbench.campaigns import load_campaign, make_campaign, run_campaign
from leakbench.errors import InputError
from leakbench.results import load_run
from leakbench.targets import list_targets, load_target


def test_the_command_line_sets_them_and_the_tables_follow(tmp_path):
    options = "--checks", "dudect", "--platform", "cortex-m4", "--traces", "200", "--out", "out"
    done = command(
        "check",
        "cdt-full-scan",
        "ntt-sams2",
        "--param",
        "sigma=3.33, batch=4",
        *options,
        cwd=tmp_path,
    )
    run = load_run(tmp_path / "out")
    assert done.returncode == 0
    assert [r.target for r in run.results] == [
        "cdt-full-scan[sigma=3.33,tail_cut=9.42,batch=4]",
        "ntt-sams2",
    ]
    assert run.costs[0].table_bytes == 32 * 8
    assert run.provenance.builds[0].parameters["precision"] == 64
    assert "sigma = 3.33" in (tmp_path / "out/report.html").read_text()


def test_a_campaign_compares_settings_of_one_target(shop):
    text = """
        targets = ["cdt-full-scan"]
        checks = ["ctgrind"]
        parameters = { batch = 2, sign = "key" }
        runs = [{}, { parameters = { preset = "8.5-128", batch = 16 } }]"""
    path = shop.write("c.toml", text)
    assert [job.manifest.name for job in load_campaign(path).jobs] == [
        "cdt-full-scan[batch=2,sign=key]",
        "cdt-full-scan[precision=128,tail_cut=12.94,sign=key]",
    ]
    changed = load_campaign(path, parameters={"sign": "fresh"})
    assert changed.jobs[0].manifest.name == "cdt-full-scan[batch=2]"


def test_a_default_value_leaves_the_name_alone():
    assert (
        load_target("ziggurat-hardened", parameters={"sigma": 215, "preset": "215-64"}).name
        == "ziggurat-hardened"
    )


def test_a_users_manifest_has_them_too(shop):
    code = (
        "void f(const uint32_t *key, uint32_t *out) { for (int i = 0; i < N; i++) *out ^= key[i]; }"
    )
    args = arg("key", "secret", count="$n"), arg("out", "output", count=1)
    target = shop.target(code, args, parameters={"n": 4}, defines={"N": "$n"})
    result = shop.one("ctgrind", target, parameters={"n": 300})
    assert (result.target, result.verdict) == ("kernel0[n=300]", CLEAN)
    with pytest.raises(InputError, match="`n` is 'many': give a number"):
        make_campaign([target], parameters={"n": "many"})
    with pytest.raises(
        InputError, match=r"`args\[0\].count` is '\$n', which is no parameter.*`nn`"
    ):
        load_target(shop.target(code, args, parameters={"nn": 4}))


@pytest.mark.parametrize(
    ("target", "assignment", "message"),
    [
        ("cdt-full-scan", "sigma", "write NAME=VALUE"),
        ("cdt-full-scan", "sigma=3,33", "with a point for decimals"),
        ("cdt-full-scan", "sigm=3", "did you mean `sigma`?"),
        ("cdt-full-scan", "sigma=wide", "`sigma` is 'wide'"),
        ("cdt-full-scan", "sigma=nan", "give a number or a string"),
        ("cdt-full-scan", "sigma=50000", "the limit is 262,144"),
        ("cdt-full-scan", "precision=100", "64, 128, 192 or 256"),
        ("cdt-full-scan", "preset=big", "8.5-64, 8.5-128, 3.33-64"),
        ("cdt-merge-exchange", "batch=0", "greater than or equal to 1"),
        ("ziggurat-original", "sigma=2,rectangles=12", "`rectangles` is 12"),
        ("saber-ntt", "rank=4", "at most 12"),
        ("ntt-sams2", "n=512", "they have none"),
    ],
)
def test_a_wrong_one_is_bad_usage(tmp_path, target, assignment, message):
    done = command("check", target, "--param", assignment, cwd=tmp_path)
    assert (done.returncode, message in done.stderr, done.stderr.count("\n")) == (2, True, 1)


def test_the_tables_command_writes_headers(tmp_path):
    done = command(
        "tables", "ziggurat-hardened", "--param", "preset=19600-128", "--out", "t", cwd=tmp_path
    )
    assert done.stdout.split() == [
        str(tmp_path / "t" / f"{name}_table.h") for name in ("gauss", "ziggurat")
    ]
    assert "sigma = 19600" in (tmp_path / "t/ziggurat_table.h").read_text()
    assert command("tables", "ntt-sams2", cwd=tmp_path).returncode == 2


def test_list_shows_them(tmp_path):
    listed = {t["name"]: t for t in json.loads(command("list", "--json", cwd=tmp_path).stdout)}
    assert listed["saber-ntt"]["parameters"] == {"rank": 1, "eta": 4}
    assert listed["ntt-neon"]["platforms"] == ["host", "cortex-a9", "aarch64"]


def test_papers_or_standards_has_each_target_in_every_check_that_applies():
    jobs = {
        (job.manifest.name.partition("[")[0], job.check.name, job.platform.name)
        for name in ("papers", "standards")
        for job in load_campaign(name).jobs
    }
    for target in (each for each in list_targets() if not each.rtl):
        core = "cortex-m4" if runs_on(target, "cortex-m4") else "cortex-a9"
        wanted = [("ctgrind", "host"), ("dudect", "host"), ("dudect", core), ("tvla", core)]
        if target.is_control and target.name != "ntt-masked-zero-masks":
            wanted = [("probing", core)]
        assert {(target.name, *pair) for pair in wanted} <= jobs
        assert target.expect


@pytest.mark.long
def test_every_verdict_of_standards_is_expected(tmp_path):
    run = run_campaign(load_campaign("standards"), tmp_path)
    assert run.exit_status == 0
    assert all(result.decided for result in run.results)
