import numpy as np
import pytest
import scipy.stats
from models import stream
from support import arg

from leakbench.targets import load_target
from leakbench.targets.inputs import Inputs, cases_of

TRACES = np.arange(4000)


def draw(shop, *args, seed=0, case=0):
    manifest = load_target(shop.target("", args))
    inputs = Inputs(manifest, 4, seed, cases_of(manifest)[case])
    return inputs.frames(TRACES, inputs.reference_calls(TRACES)), inputs.labels(TRACES)


def distinct(values):
    return len(np.unique(values, axis=0))


def test_the_stream_is_the_specified_one(shop):
    assert stream.mix(0) == 0xE220A8397B1DCDAF  # SplitMix64's first output
    seed = 2**64 - 5
    frames, labels = draw(
        shop,
        arg("a", "secret", "i16", 5, range=[-3840, 3840]),
        arg("b", "secret", "u64", 2, shares=2),
        seed=seed,
    )
    for trace in range(20):
        assert labels[trace] == next(stream.words(seed, trace, 0)) >> 31
        reference_call = trace if labels[trace] else 2**64 - 1
        a, b, masks = (
            stream.words(seed, *key)
            for key in ((reference_call, 2), (reference_call, 4), (trace, 5))
        )
        assert frames["a"][trace].tolist() == [stream.upto(a, 7680) - 3840 for _ in range(5)]
        first = [stream.upto(masks, 2**64 - 1) for _ in range(2)]
        assert frames["b"][trace].tolist() == first + [m ^ stream.upto(b, 2**64 - 1) for m in first]


def test_roles(shop):
    roles = ("secret", "public", "random", "output")
    frames, labels = draw(shop, *(arg(role, role, count=4) for role in roles))
    fixed, fresh = frames[labels == 0], frames[labels == 1]
    assert 1900 < len(fixed) < 2100
    assert (distinct(fixed["secret"]), distinct(fresh["secret"])) == (1, len(fresh))
    assert (distinct(frames["public"]), distinct(frames["random"])) == (1, len(frames))
    assert frames["public"].any()
    assert not frames["output"].any()


@pytest.mark.parametrize(
    ("type", "bounds"), [("i8", [-3, 9]), ("u64", [2**64 - 6, 2**64 - 1]), ("i64", [-2, 2])]
)
def test_a_range_is_inclusive_and_uniform(shop, type, bounds):
    frames, labels = draw(shop, arg("x", "secret", type, 8, range=bounds))
    values, counts = np.unique(frames["x"][labels == 1], return_counts=True)
    assert values.tolist() == list(range(bounds[0], bounds[1] + 1))
    assert scipy.stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("type", ["f32", "f64"])
def test_floats(shop, type):
    frames, labels = draw(
        shop, arg("x", "secret", type, 4, range=[-1.5, 2], fixed=0.25), arg("y", "random", type, 4)
    )
    assert (frames["x"][labels == 0] == 0.25).all()
    assert (
        scipy.stats.kstest(frames["x"][labels == 1].ravel(), "uniform", (-1.5, 3.5)).pvalue > 1e-3
    )
    assert np.isfinite(frames["y"]).all()
    assert np.abs(frames["y"]).max() > 1e30


def test_additive_shares_are_fresh_uniform_and_sum_to_the_value(shop):
    poly = arg("x", "secret", "i16", 2, range=[-5, 5], fixed=[-4, 3], shares=3, modulus=11)
    frames, labels = draw(shop, poly)
    shares = frames["x"][labels == 0].reshape(-1, 3, 2)
    assert (shares.sum(axis=1) % 11 == [7, 3]).all()
    for share in range(3):
        assert (
            scipy.stats.chisquare(np.bincount(shares[:, share].ravel(), minlength=11)).pvalue > 1e-3
        )


def test_zero_masks(shop):
    frames, _ = draw(shop, arg("x", "secret", count=1, shares=2, zero_masks=True))
    assert not frames["x"][:, 0].any()
    assert frames["x"][:, 1].all()


def test_cases(shop):
    def cases(*args):
        return cases_of(load_target(shop.target("", args)))

    assert cases(arg("x", "secret")) == [{}]
    assert cases(arg("x", "secret", count=1, shares=2)) == [{}, {"x": 0}]
    assert cases(arg("x", "secret", count=1, shares=2, fixed=5)) == [{"x": 5}]
    both = cases(arg("x", "secret", fixed_values=[1, 2]), arg("y", "public", fixed_values=[3, 4]))
    assert [tuple(case.values()) for case in both] == [(1, 3), (1, 4), (2, 3), (2, 4)]
