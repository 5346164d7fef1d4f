"""The samplers give the exact distribution, and Ring-LWE fails as often as it should."""

import math
import shutil

import numpy as np
import pytest
import scipy.stats
from support import arg, runner

from leakbench.campaigns.studies.arguments import unshared
from leakbench.targets.sources import SOURCE_ROOT

pytestmark = pytest.mark.slow
RARE = 1e-4  # a p-value below this fails
RING_SIGMA = 11.31 / math.sqrt(2 * math.pi)
ZIGGURATS = ["ziggurat-original", "ziggurat-hardened", "ziggurat-isochronous"]


def draw(target, count, held=(), **parameters):
    program, rng, made = runner(target, "host", **parameters), np.random.default_rng(1), []
    output = program.inputs.manifest.args[0]
    frames = program.inputs.sample(max(1, min(count, 1 << 20) // output.count))
    for name, value in dict(held).items():
        frames[name] = value
    while sum(map(len, made)) < count:
        frames["tape"] = np.frombuffer(rng.bytes(frames["tape"].size), np.uint8).reshape(
            len(frames), -1
        )
        made.append(unshared(output, program.call(frames)).ravel().copy())
    return np.concatenate(made)


def gaussian(sigma, centre=0):
    """Return the values within 14 sigma, and the chance of each."""
    values = np.arange(-int(14 * sigma), int(14 * sigma) + 1) + round(centre)
    weights = np.exp(-(((values - centre) / sigma) ** 2) / 2)
    return values, weights / weights.sum()


def chi_squared(samples, values, chances):
    """Neighbours share a bin until it expects 500 samples."""
    assert values[0] <= samples.min() <= samples.max() <= values[-1]
    counts = np.bincount(samples - values[0], minlength=len(values))
    reached = np.cumsum(chances) * len(samples) // 500
    bins = np.unique(reached.clip(1, reached[-1] - 1), return_inverse=True)[1]
    return scipy.stats.chisquare(
        np.bincount(bins, counts), np.bincount(bins, chances) * len(samples)
    ).pvalue


def zero_test(samples, values, chances):
    return scipy.stats.binomtest(
        int((samples == 0).sum()), len(samples), chances[values == 0][0]
    ).pvalue


@pytest.mark.parametrize(
    ("name", "sigma", "parameters"),
    [
        ("cdt-binary-search", 8.5, {"batch": 4096}),
        ("cdt-full-scan", 8.5, {"batch": 4096, "preset": "8.5-128"}),
        ("cdt-masked", 8.5, {"batch": 4096, "preset": "8.5-128"}),
        ("cdt-merge-exchange", 8.5, {"batch": 512}),
        ("cdt-merge-exchange", 3.33, {"batch": 512, "preset": "3.33-64", "sign": "key"}),
        *(
            (f"knuth-yao{form}", RING_SIGMA, {"batch": 4096})
            for form in ("", "-lut", "-shuffled", "-ct")
        ),
        *((name, 215, {"batch": 4096, "preset": "215-128"}) for name in ZIGGURATS),
        ("ziggurat-hardened", 3.33, {"batch": 4096, "sigma": 3.33, "rectangles": 8}),
        *(
            (name, 19600, {"batch": 65536, "sigma": 19600})
            for name in ("cdt-binary-search", *ZIGGURATS)
        ),
    ],
)
def test_a_sampler_gives_its_gaussian(name, sigma, parameters):
    samples = draw(name, 10**7 if sigma == 19600 else 10**6, **parameters)
    assert chi_squared(samples, *gaussian(sigma)) > RARE
    assert zero_test(samples, *gaussian(sigma)) > RARE
    assert chi_squared(samples, *gaussian(1.02 * sigma)) < RARE


def test_the_zero_test_rejects_a_sampler_that_takes_zero_with_both_signs(tmp_path):
    for folder in ("common", "gauss", "ziggurat"):
        shutil.copytree(SOURCE_ROOT / folder, tmp_path / folder)
    header = tmp_path / "ziggurat/ziggurat_round.h"
    header.write_text(header.read_text().replace("return negative |", "return 1 | negative |"))
    samples = draw(tmp_path / "ziggurat/ziggurat-hardened.toml", 10**7, batch=65536, sigma=19600)
    assert zero_test(samples, *gaussian(19600)) < 1e-20
    assert chi_squared(samples, *gaussian(19600)) > RARE  # which is why zero has its own test


@pytest.mark.parametrize(
    ("name", "sigma", "centre"),
    [
        ("falcon-samplerz", 1.28, -0.3),
        ("falcon-samplerz", 1.82, 1.0),
        ("falcon-samplerz-leaky", 1.5, 0.5),
    ],
)
def test_samplerz_gives_its_gaussian(name, sigma, centre):
    held = {"centres": int(centre * 2**48), "inverse_sigmas": int(2**63 / sigma)}
    samples = draw(name, 10**6, held, batch=4096)
    assert chi_squared(samples, *gaussian(sigma, centre)) > RARE
    assert zero_test(samples, *gaussian(sigma, centre)) > RARE
    assert chi_squared(samples, *gaussian(1.02 * sigma, centre)) < RARE
    assert chi_squared(samples, *gaussian(sigma, centre + 0.02)) < RARE


@pytest.mark.parametrize("eta", [2, 4])
def test_ml_dsas_coefficients_are_uniform(eta):
    counts = np.bincount(draw("mldsa-sample-eta", 10**6, eta=eta) + eta)
    assert len(counts) == 2 * eta + 1
    assert scipy.stats.chisquare(counts).pvalue > RARE


@pytest.mark.parametrize("name", ["mlkem-cbd", "mlkem-cbd-masked"])
@pytest.mark.parametrize("eta", [2, 3])
def test_the_centred_binomial(name, eta):
    samples = (draw(name, 10**6, eta=eta).astype(int) + eta) % 3329 - eta
    values = np.arange(-eta, eta + 1)
    chances = scipy.stats.binom.pmf(values + eta, 2 * eta, 0.5)
    assert scipy.stats.chisquare(np.bincount(samples + eta), chances * len(samples)).pvalue > RARE
    assert zero_test(samples, values, chances) > RARE


def bit_failure_rate():
    """The noise is e3 and 512 products of two samples; its distribution comes by convolution."""
    values, chances = gaussian(RING_SIGMA)
    size = 1 << 15
    single = np.bincount(values % size, chances, size)
    product = np.bincount(
        np.outer(values, values).ravel() % size, np.outer(chances, chances).ravel(), size
    )
    noise = np.fft.irfft(np.fft.rfft(product) ** 512 * np.fft.rfft(single))
    signed = (np.arange(size) + size // 2) % size - size // 2
    decoded = [((signed + 3840 * bit) % 7681 - 1921) % 7681 < 3840 for bit in (0, 1)]
    return (noise[decoded[0]].sum() + noise[~decoded[1]].sum()) / 2


ROUND_TRIPS = """
#include "rlwe.h"
static uint64_t state;
static uint64_t next(void) {
    uint64_t x = state += 0x9E3779B97F4A7C15u;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9u;
    x = (x ^ x >> 27) * 0x94D049BB133111EBu;
    return x ^ x >> 31;
}
void f(uint64_t seed, uint16_t *wrong_bits) {
    static uint64_t tape[5 * LB_RLWE_TAPE_PER_POLY / 8 + 4];
    const uint8_t *bytes = (const uint8_t *)tape, *message = bytes + 5 * LB_RLWE_TAPE_PER_POLY;
    lb_rlwe_poly a, p, r2, c1, c2;
    uint8_t decrypted[32], masked[64];
    uint16_t shares[512];
    uint32_t random[LB_RLWE_MASKED_WORDS];
    state = seed;
    for (int trip = 0; trip < 1000; trip++) {
        for (unsigned i = 0; i < sizeof tape / 8; i++) tape[i] = next();
        for (int i = 0; i < 256; i++) a[i] = next() % 7681;
        lb_rlwe_keygen_vartime(p, r2, a, bytes);
        lb_rlwe_encrypt_vartime(c1, c2, a, p, message, bytes + 2 * LB_RLWE_TAPE_PER_POLY);
        lb_rlwe_decrypt_vartime(decrypted, c1, c2, r2);
        for (int i = 0; i < 256; i++) shares[i] = next() % 7681;
        for (int i = 0; i < 256; i++) shares[256 + i] = (7681 + r2[i] - shares[i]) % 7681;
        for (unsigned i = 0; i < LB_RLWE_MASKED_WORDS; i++) random[i] = next();
        lb_rlwe_decrypt_masked(masked, c1, c2, shares, random);
        for (int i = 0; i < 32; i++)
            if ((masked[i] ^ masked[32 + i]) != decrypted[i]) __builtin_trap();
        for (int i = 0; i < 32; i++)
            wrong_bits[trip] += __builtin_popcount(decrypted[i] ^ message[i]);
    }
}"""


def test_ring_lwe_fails_at_the_computed_rate(shop):
    """The masked decryption must give the same bits, right or wrong, or the call traps."""
    rate = bit_failure_rate()
    assert rate == pytest.approx(3.47e-5, rel=0.005)
    parts = "rlwe/rlwe_[vpm]*.c", "knuth_yao/knuth_yao_lut.c", "ntt/ntt_sams2.c", "masking/*.c"
    target = shop.target(
        ROUND_TRIPS,
        [arg("seed", "secret", "u64"), arg("wrong_bits", "output", "u16", 1000)],
        sources=["kernel0.c", *(str(SOURCE_ROOT / part) for part in parts)],
        include_dirs=[
            str(SOURCE_ROOT / folder)
            for folder in ("common", "rlwe", "knuth_yao", "ntt", "masking")
        ],
    )
    program = runner(target, "host")
    wrong = program.call(program.inputs.sample(60))["wrong_bits"].ravel()
    failed = int(np.count_nonzero(wrong))
    assert scipy.stats.binomtest(failed, len(wrong), 1 - (1 - rate) ** 256).pvalue > RARE
    assert scipy.stats.binomtest(int(wrong.sum()), 256 * len(wrong), rate).pvalue > RARE
