"""isochrony passes a sound rejection sampler, and fails each way of breaking it."""

import pytest
from support import CLEAN, arg, command

from leakbench.campaigns import make_campaign
from leakbench.errors import InputError
from leakbench.targets import load_target

# A sample is the centre plus 0 to 7. A round is accepted with the chance 3/4, unless ACCEPT says
# otherwise, and AFTER may take time when it is.
SAMPLER = """
#include <leakbench.h>
static void wait(void) { __asm__ volatile("nop; nop; nop; nop"); }
void f(int32_t *out, const uint8_t *tape, int32_t centre, uint32_t sigma) {
    for (int i = 0; i < 32; i += 2) {
        int32_t z = tape[i] & 7;
        uint32_t accepted = tape[i + 1] < (ACCEPT);
        LB_DECLASSIFY(accepted, "a rejection");
        if (accepted) { AFTER; out[0] = centre + z; out[1] = !sigma; return; }
    }
}
"""
TAPE = arg("tape", "secret", "u8", 32)
PARAMETERS = (
    arg("centre", "secret", "i32", range=[-(10**6), 10**6]),
    arg("sigma", "secret", range=[1, 63]),
)


def sampler(shop, accept="192", after="", tape=TAPE, parameters=PARAMETERS):
    code = SAMPLER.replace("ACCEPT", accept).replace("AFTER", after)
    return shop.target(code, [arg("out", "output", "i32", 2), tape, *parameters])


def test_a_sound_sampler_fails_dudect_which_points_to_isochrony(shop):
    target = sampler(shop)
    result = shop.one("isochrony", target, traces=3000)
    assert result.verdict == CLEAN
    assert result.metrics["calls"] == 6000
    for name in ("`centre`", "`sigma`", "the output `out`", "may depend on `tape`"):
        assert name in result.text
    done = command("check", target, "--checks", "dudect", "--platform", "cortex-m4", cwd=shop.path)
    assert done.returncode == 1
    assert "--checks isochrony" in " ".join(done.stdout.split())
    assert "--checks isochrony" in (shop.path / "leakbench-out/check/report.html").read_text()


@pytest.mark.parametrize("platform", ["host", "cortex-m4"])
def test_dudect_points_to_it_only_where_something_is_declassified(shop, platform):
    run = shop.run(
        "ziggurat-isochronous",
        "knuth-yao",
        checks=["dudect"],
        platforms=[platform],
        measurements=30_000,
        traces=200,
    )
    pointed = {r.target: "isochrony" in (r.findings[0].remedy or "") for r in run.results}
    assert pointed == {"ziggurat-isochronous": True, "knuth-yao": False}


@pytest.mark.parametrize(
    ("accept", "after", "culprit"),
    [
        ("128 + sigma * 2", "", "secret parameter `sigma`"),
        ("centre & 64 ? 192 : 96", "", "secret parameter `centre`"),
        # The centre hides these in the output, unless it is held.
        ("192", "if (z == 7) wait()", "output `out`"),
        ("192", "if (z == 3) wait()", "output `out`"),
    ],
)
def test_a_broken_sampler_fails(shop, accept, after, culprit):
    result = shop.one("isochrony", sampler(shop, accept, after), traces=3000)
    assert (result.verdict, result.unexpected) == ("leak", True)
    assert culprit in result.text
    assert culprit in result.findings[0].detail


def test_a_parameter_that_is_held_is_not_called_clean(shop):
    held = PARAMETERS[0], PARAMETERS[1] | {"vary": "never"}
    result = shop.one("isochrony", sampler(shop, "128 + sigma * 2", parameters=held), traces=1000)
    assert result.verdict == "inconclusive"
    assert "`sigma` varied too little" in result.text


def test_too_few_calls_are_inconclusive(shop):
    assert shop.one("isochrony", sampler(shop), traces=30).verdict == "inconclusive"


KEYED = """void f(uint32_t *out, const uint8_t *tape, const uint8_t *key) {
    for (volatile int i = tape[0] & 3; i > 0; i--) {}
    if (key[1] & 1) __asm__ volatile("nop; nop; nop; nop; nop; nop; nop; nop");
    out[0] = tape[1];
}"""


def test_of_two_secret_buffers_the_manifest_must_say_which_is_the_randomness(shop):
    out, key = arg("out", "output", count=1), arg("key", "secret", "u8", 2)
    unmarked = shop.one("isochrony", shop.target(KEYED, [out, TAPE, key]), traces=2000)
    assert unmarked.verdict == "error"
    assert "`tape` and `key`" in unmarked.text
    for tape in (TAPE | {"randomness": True}, TAPE | {"role": "random"}):
        result = shop.one("isochrony", shop.target(KEYED, [out, tape, key]), traces=2000)
        assert result.text.startswith("Time depends on the secret parameter `key` (")
    with pytest.raises(InputError, match="randomness"):
        load_target(shop.target(KEYED, [out, TAPE | {"role": "public", "randomness": True}, key]))


@pytest.mark.slow
def test_a_returned_sample_of_supplied_random_bytes(shop):
    code = """#include <stddef.h>
    int randombytes(uint8_t *, size_t);
    int32_t f(const double *centre) {
        uint8_t byte = *(const volatile uint8_t *)centre;
        do randombytes(&byte, 1); while (byte >= (LIMIT));
        return byte & 3;
    }"""
    # Floating point takes a variable time in software, so the fraction is read from the bits.
    fraction = "(union { double d; uint64_t u; }){*centre}.u >> 41 & 1 ? 64 : 128"
    keys = {"randombytes": "secret", "returns": "i32"}
    centre = arg("centre", "secret", "f64", 1, range=[1024, 2047])
    leaky, sound = (
        shop.one(
            "isochrony", shop.target(code.replace("LIMIT", limit), [centre], **keys), traces=2000
        )
        for limit in (fraction, "128")
    )
    assert leaky.text.startswith("Time depends on the secret parameter `centre` (")
    assert sound.verdict == CLEAN
    assert "the return value" in sound.text


def test_it_takes_more_calls_by_default_and_its_command_keeps_a_given_number(shop):
    def calls(**settings):
        campaign = make_campaign(["falcon-samplerz"], checks=["isochrony", "tvla"], **settings)
        return {job.check.name: job.settings.traces for job in campaign.jobs}

    assert calls() == {"isochrony": 100_000, "tvla": 2000}
    assert calls(traces=2000) == {"isochrony": 2000, "tvla": 2000}
    assert shop.one("isochrony", sampler(shop), traces=2000).command[-2:] == ["--traces", "2000"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "verdict", "named"),
    [
        ("falcon-samplerz", CLEAN, "`inverse_sigmas`"),
        ("falcon-samplerz-leaky", "leak", "`inverse_sigmas`"),
        ("ziggurat-isochronous", CLEAN, "`out`"),
        ("ziggurat-original", "leak", "`out`"),
        ("mldsa-sample-eta", CLEAN, "`out`"),
    ],
)
def test_the_built_in_samplers(shop, name, verdict, named):
    result = shop.one("isochrony", name, traces=5000 if "falcon" in name else 20_000)
    assert (result.verdict, result.unexpected) == (verdict, False)
    assert named in result.text
