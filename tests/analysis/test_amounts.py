"""SNR, mutual information, correlation and templates, on arrays."""

import numpy as np
import pytest
from Crypto.Cipher import AES
from scalib.metrics import SNR as OracleSNR  # noqa: N811
from scipy import stats

from leakbench.analysis import SNR, Templates, correlation_attack, mutual_information, weight
from leakbench.campaigns.studies.models import _sbox, aes_sbox, rlwe_product
from leakbench.errors import InputError


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_the_snr_is_scalibs(rng):
    values, traces = rng.integers(0, 8, 4000, np.uint16), rng.integers(-50, 50, (4000, 5), np.int16)
    traces[:, 3] += 10 * values.astype(np.int16)
    ours, oracle = SNR(range(8)), OracleSNR(8)
    for part in np.split(np.arange(4000), [5, 2500]):
        ours.update(traces[part], values[part])
    oracle.fit_u(traces, values[:, None])
    assert ours.snr == pytest.approx(oracle.get_snr()[0], rel=1e-3)
    assert ours.snr[3] == pytest.approx(525 / 833.25, rel=0.1)
    assert np.delete(ours.snr, 3).max() < 3 * ours.floor


def test_a_sample_that_is_constant_or_fixed_by_the_value():
    sums = SNR([-1, 5])
    sums.update([[3, 0.1], [3, 0.7], [3, 0.1], [3, 0.7]], [-1, 5, -1, 5])
    assert sums.snr.tolist() == [0, np.inf]


def exact_bits(joint):
    rows, columns = joint.sum(axis=1), joint.sum(axis=0)
    return sum(
        sign * stats.entropy(p.ravel(), base=2)
        for sign, p in ((1, rows), (1, columns), (-1, joint))
    )


@pytest.mark.parametrize("slope", [0, 0.05, 1])
def test_the_interval_holds_the_exact_information(rng, slope):
    x, y = np.ogrid[:12, :100]
    joint = 0.7**x * np.exp(-((y / 40) ** 2) - slope * (y / 8 - x) ** 2)
    joint /= joint.sum()
    draws = [np.divmod(rng.choice(joint.size, 10_000, p=joint.ravel()), 100) for _ in range(20)]
    found, exact = [mutual_information(*draw) for draw in draws], exact_bits(joint)
    assert all(each.low <= exact + 1e-12 <= each.high for each in found)
    plain = np.mean([exact_bits(stats.contingency.crosstab(*draw).count) for draw in draws])
    assert np.mean([each.bits for each in found]) == pytest.approx(exact, abs=(plain - exact) / 4)
    assert max(each.high - each.low for each in found) < 0.12
    assert {each.dependent for each in found} == {slope > 0}


def test_too_many_distinct_pairs_give_a_lower_bound(rng):
    values = rng.integers(0, 1 << 20, 2000)
    same, unrelated = (
        mutual_information(values * 3, values),
        mutual_information(values, rng.permutation(values)),
    )
    assert (same.dependent, same.binned_values, same.bits > 6) == (True, True, True)
    assert (unrelated.dependent, unrelated.bits < 0.1) == (False, True)
    assert mutual_information(np.zeros(2000), values).high == 0


def test_a_dependence_that_no_order_shows_is_found(rng):
    values = rng.integers(0, 200, 8000)
    assert mutual_information(values % 2, values).dependent


def test_the_test_of_dependence_holds_alpha(rng):
    draws = (mutual_information(*rng.geometric(0.3, (2, 400)), alpha=0.05) for _ in range(200))
    assert sum(each.dependent for each in draws) <= 10


def test_weights():
    assert weight(np.array([0, -1, 5], np.int16)).tolist() == [0, 16, 2]
    assert weight(np.array([2**64 - 1, 2**40], np.uint64)).tolist() == [64, 1]


def test_the_sbox_is_that_of_aes():
    """Encrypt a block with it."""

    def times_x(a):
        return (a << 1 ^ 0x1B * (a >> 7)) & 0xFF

    box, key, state, constant = (
        _sbox().astype(int),
        np.arange(16).reshape(4, 4),
        np.arange(16).reshape(4, 4) * 7,
        1,
    )
    expected = AES.new(bytes(range(16)), AES.MODE_ECB).encrypt(bytes(state.ravel().tolist()))
    for number in range(10):
        state = box[state ^ key]
        state = np.stack([np.roll(state[:, row], -row) for row in range(4)], axis=1)
        if number < 9:
            state = (
                state
                ^ np.bitwise_xor.reduce(state, axis=1, keepdims=True)
                ^ times_x(state ^ np.roll(state, -1, 1))
            )
        key = np.bitwise_xor.accumulate(key) ^ box[np.roll(key[3], -1)] ^ [constant, 0, 0, 0]
        constant = times_x(constant)
    assert bytes((state ^ key).ravel().tolist()) == expected


@pytest.mark.parametrize("masked", [False, True])
def test_correlation_is_pearsons_and_recovers_a_key_unless_it_is_masked(rng, masked):
    key, inputs = rng.integers(0, 256, 4), {"input": rng.integers(0, 256, (300, 4), np.uint8)}
    traces = rng.normal(size=(300, 30))
    traces[:, 5:25:5] -= weight(
        _sbox()[inputs["input"] ^ key] ^ rng.integers(0, 256, (300, 4)) * masked
    )
    attack = correlation_attack(traces, inputs, aes_sbox, range(256), 4, secret=key)
    for part, found in enumerate(attack.parts):
        r = np.corrcoef(aes_sbox(inputs, part, np.arange(256)[:, None]), traces.T)[:256, 256:]
        assert (found.r, found.significant) == (
            pytest.approx(r[found.guess, found.sample]),
            not masked,
        )
        assert found.ranks[-1] == stats.rankdata(-np.abs(r).max(axis=1))[key[part]]
    assert (attack.secret == key.tolist(), attack.traces_to_recovery is not None) == (
        not masked,
    ) * 2


@pytest.mark.parametrize("c2_varies", [True, False])
def test_a_product_is_attacked_at_its_own_samples_and_zero_is_found(rng, c2_varies):
    key, c1 = np.array([0, 1, 4000]), rng.integers(0, 7681, (200, 3))
    c2 = rng.integers(0, 7681, (200, 3)) * c2_varies
    traces = np.hstack(
        [3 * weight(c1), 3 * weight(c2), weight((key * c1 + c2) % 7681)]
    ) + rng.normal(size=(200, 9))
    given = traces, {"c1": c1, "c2": c2}, rlwe_product, range(7681), 3
    assert correlation_attack(*given, samples=[[6], [7], [8]]).secret == key.tolist()
    assert correlation_attack(*given).secret == [0 if c2_varies else 1] * 3


def profile(rng, count, signal):
    values = rng.choice([-3, 0, 8], count, p=[0.2, 0.5, 0.3])
    traces = rng.normal(size=(count, 40)) + 4 * rng.normal(size=(count, 1))
    traces[:, 7] += signal * (values == 8)
    traces[:, 30] += signal * (values == 0)
    return traces, values


def test_templates_are_gaussians_with_one_covariance(rng):
    (traces, values), (others, _) = profile(rng, 1500, 3), profile(rng, 50, 3)
    templates = Templates(traces, values)
    own = [traces[values == value][:, templates.points] for value in templates.classes]
    covariance = sum(len(each) * np.cov(each.T, bias=True) for each in own) / 1500
    densities = [
        len(each)
        * stats.multivariate_normal(each.mean(axis=0), covariance).pdf(others[:, templates.points])
        for each in own
    ]
    assert templates.posterior(others) == pytest.approx(
        (densities / np.sum(densities, axis=0)).T, abs=1e-3
    )
    # The noise that all samples share is taken out by some that have no signal.
    assert {7, 30} < {*templates.points}


@pytest.mark.parametrize(("signal", "success"), [(8, 1), (0, 0.5)])
def test_templates_are_scored_on_other_traces(rng, signal, success):
    score = Templates(*profile(rng, 1500, signal)).score(*profile(rng, 1500, signal))
    assert (score.success, score.dependent) == (pytest.approx(success, abs=0.04), signal > 0)
    assert score.low <= score.success <= score.high
    assert score.baseline == pytest.approx(0.5, abs=0.04)


TRACES = np.arange(40.0).reshape(20, 2) ** 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SNR([1]), "2 to 4,096"),
        (lambda: SNR([1, 2]).update([[1]], [3]), "3 is not among"),
        (lambda: mutual_information([1, 2], [1, np.nan]), "finite"),
        (lambda: Templates(TRACES, range(20)), "twice as many"),
        (lambda: Templates(TRACES, [0, 1] * 10).predict([[1]]), "earlier ones 2"),
        (lambda: correlation_attack(TRACES, {"x": [1]}, aes_sbox, [0, 1], 1), "a row of each"),
        (lambda: correlation_attack(TRACES, {}, aes_sbox, [0, 1], 1), "KeyError"),
        (lambda: correlation_attack(TRACES, {}, lambda *_: np.ones(7), [0, 1], 1), "shape"),
        (lambda: correlation_attack(TRACES, {}, lambda *_: np.nan, [0, 1], 1), "NaN"),
        (
            lambda: correlation_attack(TRACES, {}, aes_sbox, [0, 1], 1, samples=[[2]]),
            "some of the 2",
        ),
        (lambda: weight([0.5]), "only integers"),
    ],
)
def test_bad_arrays_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
