"""The examples in the docs work."""

import re
import subprocess
import sys

import numpy as np
import pytest
from support import CLEAN, ROOT

from leakbench.campaigns import estimate_campaign, load_campaign, make_campaign
from leakbench.campaigns.studies.models import load_model
from leakbench.reports import write_report
from leakbench.results import load_run
from leakbench.targets import load_target


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_manifests(shop):
    shop.write("ntt.c", "void ntt(short *poly) { for (int i = 0; i < 256; i++) poly[i] *= 3; }")
    for text in (*blocks("README.md", "toml"), "\n".join(blocks("docs/manifest.md", "toml"))):
        assert shop.one("ctgrind", shop.write("ntt.toml", text)).verdict == CLEAN


def test_the_design(shop):
    shop.write("tag_check.v", (ROOT / "examples/rtl/tag_check.v").read_text())
    (text,) = blocks("docs/rtl.md", "toml")
    assert shop.one("dudect", shop.write("design.toml", text)).verdict == CLEAN


def test_the_campaign(shop):
    (text,) = blocks("docs/campaigns.md", "toml")
    assert len(load_campaign(shop.write("c.toml", text)).jobs) == 18


def test_the_campaign_on_a_board(shop):
    (text,) = blocks("docs/boards.md", "toml")
    (estimate,) = estimate_campaign(load_campaign(shop.write("week.toml", text)), shop.path)
    assert (estimate.seconds, "streamed" in estimate.how) == (
        pytest.approx(160 * 3600, rel=1e-3),
        True,
    )


def test_the_manifest_of_a_users_firmware(shop):
    (text,) = blocks("docs/simpleserial.md", "toml")
    shop.write("simpleserial-aes.hex", ":0100000000FF\n:00000001FF\n")
    campaign = make_campaign([shop.write("aes.toml", text)], checks=["tvla"])
    (estimate,) = estimate_campaign(campaign, shop.path)
    assert (campaign.jobs[0].platform.name, estimate.traces) == ("simpleserial", 2000)


def test_the_results(shop):
    (text,) = blocks("docs/results.md", "json")
    write_report([load_run(shop.write("results.json", text))], shop.path / "report.html")
    assert "ntt.c:24" in (shop.path / "report.html").read_text()


def test_the_studies(shop):
    model, script = blocks("docs/studies.md", "python")
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True 0.5\n"
    inputs, guess = (
        {"c1": np.array([[9], [7000]]), "c2": np.array([[5], [77]])},
        np.array([[3], [4000]]),
    )
    theirs = load_model(f"{shop.write('model.py', model)}:product")
    assert np.array_equal(theirs(inputs, 0, guess), load_model("rlwe-product")(inputs, 0, guess))


def test_the_python(tmp_path):
    script = "\n".join(blocks("docs/python.md", "python"))
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert "tvla address leak search_vartime (cdt_binary_search.c:13)" in printed
    assert re.search(r"^True \w+ \(\S+\.[ch]:\d+\)$", printed, re.MULTILINE)
    assert printed.endswith("(2, 100) [42]\n")


def test_the_manifest_of_a_library_with_its_declassifications_and_generators(shop):
    for name in ("src/kem.c", "src/main.c", "asm/ntt.S", "build/compile_commands.json"):
        shop.write(name, "")
    (shop.path / "key.bin").write_bytes(bytes(2400))
    text = "\n".join([*blocks("docs/libraries.md", "toml"), *blocks("docs/inputs.md", "toml")])
    manifest = load_target(shop.write("kem.toml", text))
    assert manifest.on("cortex-m4").sources == ["src/kem.c", "asm/ntt.S"]
    assert (len(manifest.declassify), manifest.rng[1].registers) == (2, {0x50060804: 1})


def test_the_manifest_of_a_sampler(shop):
    shop.write(
        "sampler.c",
        """void sample(int *z, const unsigned char *tape, double centre, double sigma) {
            while (*tape++ > 140 * sigma) {}
            *z = (int)centre + *tape % 4;
        }""",
    )
    (text,) = blocks("docs/isochrony.md", "toml")
    result = shop.one("isochrony", shop.write("s.toml", text), traces=2000)
    assert result.verdict == "leak"
    assert "`sigma`" in result.text
