import shutil

import pytest
from support import ARM_GCC, CLEAN, ROOT

from leakbench.campaigns import load_campaign, make_campaign, run_campaign
from leakbench.errors import InputError
from leakbench.results import load_run

LEAKY = "void f(const uint32_t *key, volatile uint32_t *out) { out[key[0] & 3] = 1; }"
TWIN = "void f(const uint32_t *key, volatile uint32_t *out) { out[0] = key[0]; }"


def test_runs_inherit_the_files_settings(shop):
    shop.target(LEAKY)
    text = """
        checks = ["tvla"]
        traces = 300
        seed = 4
        [[runs]]
        targets = ["../kernel0.toml"]
        opts = ["O2", "Os"]
        [[runs]]
        targets = "ntt-sams2"
        traces = 100"""
    path = shop.write("sub/mine.toml", text)
    campaign = load_campaign(path)
    assert (campaign.name, campaign.seed, load_campaign(path, seed=9).seed) == ("mine", 4, 9)
    assert [(job.manifest.name, job.opt, job.settings.traces) for job in campaign.jobs] == [
        ("kernel0", "O2", 300),
        ("kernel0", "Os", 300),
        ("ntt-sams2", "O2", 100),
    ]


def test_combinations_that_do_not_apply_are_left_out(shop):
    def cells(*targets, **settings):
        campaign = make_campaign(targets, **settings)
        return [
            (j.check.name, j.platform.name, j.compiler.name) for j in campaign.jobs
        ], campaign.notes

    assert cells("ntt-sams2") == (
        [
            ("ctgrind", "host", "zig"),
            ("dudect", "host", "zig"),
            ("taint", "cortex-m4", "zig"),
            ("dudect", "cortex-m4", "zig"),
        ],
        [],
    )
    assert cells("ntt-sams2", checks=["ctgrind", "tvla"], compilers=["gcc", ARM_GCC])[0] == [
        ("ctgrind", "host", "gcc"),
        ("tvla", "cortex-m4", ARM_GCC),
    ]
    _, notes = cells("ntt-sams2", shop.target(LEAKY, platforms=["rv64"]))
    assert notes == ["kernel0 is left out: none of the chosen checks applies to it"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "`targets` is missing"),
        ('targets = ["ntt-sams2"]\ntrace = 5', "did you mean `traces`"),
        ('[[runs]]\ntargets = ["ntt-sams2"]\ntraces = 0', r"`runs\[0\].traces` is 0"),
        ('targets = ["ntt-sams2"]\nchecks = ["dudetc"]', "did you mean `dudect`"),
        ('targets = ["ntt-sams2"]\nchecks = []', "at least 1 item"),
        ('targets = ["ntt-sams2"]\nchecks = "tvla"\nplatforms = "host"', "tvla runs on cortex-m0"),
        ('targets = ["ntt-sams2"]\ncompilers = ["no-such-cc"]', "not on PATH"),
        ('targets = ["ntt-sams2"]\n[[runs]]\n[[runs]]', "asks twice"),
        ('targets = ["kernel0.toml", "kernel1.toml"]', "both have the `name` same"),
        ('function = "f"', "is a manifest"),
    ],
)
def test_a_wrong_campaign(shop, text, message):
    shop.target(LEAKY, name="same")
    shop.target(TWIN, name="same")
    with pytest.raises(InputError, match=f"c.toml.*{message}"):
        load_campaign(shop.write("c.toml", text))


@pytest.mark.parametrize(
    ("code", "expected", "status"),
    [(LEAKY, None, 1), (LEAKY, "leak", 0), (LEAKY, "any", 0), (TWIN, None, 0), (TWIN, "leak", 1)],
)
def test_an_expectation_sets_the_exit_status_and_never_the_verdict(shop, code, expected, status):
    expect = [{"verdict": expected, "reason": "why"}] if expected else []
    run = shop.run(shop.target(code, expect=expect), checks=["tvla"], channels=["address"])
    assert (run.results[0].verdict, run.exit_status) == ("leak" if code == LEAKY else CLEAN, status)
    assert load_run(shop.path / "out") == run


def test_an_unexpected_leak_outranks_an_error(shop):
    assert shop.run(shop.target(LEAKY), shop.target("{"), checks=["tvla"]).exit_status == 1


def test_an_interrupted_run_resumes_for_builds_that_have_not_changed(shop):
    targets = [shop.target(TWIN), shop.target(TWIN), shop.target(TWIN)]
    out = shop.path / "out"

    def run(stop_at=None, **settings):
        measured = []

        def progress(step, done, total):
            if step.startswith(f"tvla {stop_at}"):
                raise KeyboardInterrupt
            if step.startswith("tvla") and not done:
                measured.append(step.split()[1])

        campaign = make_campaign(targets, checks=["tvla"], channels=["address"], **settings)
        return run_campaign(campaign, out, progress=progress), measured

    with pytest.raises(KeyboardInterrupt):
        run(stop_at="kernel2")
    partial = load_run(out)
    assert (len(partial.results), partial.exit_status) == (2, 3)
    assert "This run has not ended" in (out / "report.html").read_text()
    shutil.copytree(out, shop.path / "kept")

    shop.write("kernel1.c", "#include <stdint.h>\n" + LEAKY)
    resumed, measured = run()
    assert measured == ["kernel1", "kernel2"]
    assert [result.verdict for result in resumed.results] == [CLEAN, "leak", CLEAN]
    again, measured = run()
    assert (len(measured), again.results) == (3, resumed.results)
    shutil.copytree(shop.path / "kept", out, dirs_exist_ok=True)
    assert len(run(seed=1)[1]) == 3


def test_the_example(tmp_path):
    run = run_campaign(load_campaign(ROOT / "examples/campaign.toml"), tmp_path)
    verdicts = {(r.target, r.verdict) for r in run.results if r.check != "dudect"}
    assert verdicts == {("tag-early-exit", "leak"), ("tag-full", CLEAN)}
