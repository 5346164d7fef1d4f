"""The generated tables, the Gaussian function's accuracy, and the sorting network."""

import mpmath
import numpy as np
import pytest
from models import samplers
from support import arg, runner

from leakbench.targets.sources import SOURCE_ROOT
from leakbench.targets.tables import generated_files
from leakbench.targets.tables.cdt import Cdt
from leakbench.targets.tables.knuth_yao import KnuthYao
from leakbench.targets.tables.ziggurat import Ziggurat


def test_the_tables_beside_the_kernels_are_what_the_generators_give():
    files = generated_files()
    assert set(files) == {*SOURCE_ROOT.glob("*/*_table.h"), *SOURCE_ROOT.parent.glob("rtl/*.vh")}
    for path, text in files.items():
        assert path.read_text() == text, f"{path.name} is stale: run `make gen`"


@pytest.mark.parametrize(
    ("sigma", "precision", "tail_cut", "depth"),
    [(8.5, 64, 9.06, 78), (8.5, 128, 12.94, 110), (3.33, 64, 9.42, 32)],
)
def test_the_cdt_presets(sigma, precision, tail_cut, depth):
    family = Cdt(**Cdt.presets[f"{sigma}-{precision}"])
    assert (family.tail_cut, family.depth) == (tail_cut, depth)
    assert family.table() == samplers.cdt_table(sigma, precision, tail_cut)


def test_known_entries():
    assert Cdt().table()[:2] == [0, 0x0C03E454A0198F51]
    rows = KnuthYao().rows()
    assert (len(rows), 2**109 - sum(rows)) == (55, 29)
    weights = [sum(row >> (108 - column) & 1 for row in rows) for column in range(10)]
    assert weights == [0, 0, 3, 4, 6, 6, 6, 5, 6, 7]


@pytest.mark.parametrize(
    ("sigma", "count", "size", "excess", "ends"),
    [
        (3.33, 8, 0.74622445958, 0, (2, 9)),
        (215, 64, 4.36622013492, 1.836e-4, (74, 772)),
        (19600, 64, 397.351269374, 1.114e-6, (6800, 70469)),
    ],
)
def test_the_ziggurats_rectangles(sigma, count, size, excess, ends):
    table = Ziggurat(sigma=sigma, tail_cut=13, rectangles=count).table()
    assert float(table.size) == pytest.approx(size, rel=1e-11)
    assert float(table.y[0] - 1) == pytest.approx(excess, rel=1e-3, abs=1e-30)
    assert (table.x[1], table.x[-2]) == ends


EVALUATE = """
#include "gauss.h"
void f(const uint32_t *x, uint32_t *out) {{
    for (int i = 0; i < 4096; i++) {function}(out + i * LB_GAUSS_LIMBS, x[i]);
}}"""


@pytest.mark.parametrize("precision", [64, 128])
@pytest.mark.parametrize("sigma", [3.33, 215, 19600])
@pytest.mark.parametrize(
    ("form", "function"),
    [
        ("ct", "lb_gauss_exp"),
        ("early_exit", "lb_gauss_exp_vartime"),
        ("squaring", "lb_gauss_exp_squaring"),
    ],
)
def test_the_gaussian_function_is_within_2_ulp(shop, form, function, sigma, precision):
    target = shop.target(
        EVALUATE.format(function=function),
        [
            arg("x", "secret", count=4096, range=[0, int(14 * sigma)]),
            arg("out", "output", count=128 * precision),
        ],
        sources=["kernel0.c", str(SOURCE_ROOT / f"gauss/gauss_exp_{form}.c")],
        include_dirs=[str(SOURCE_ROOT / folder) for folder in ("common", "gauss")],
        tables="gauss",
    )
    program = runner(target, "host", sigma=sigma, precision=precision)
    frames = program.inputs.sample(2)
    frames["x"][0] = range(4096)  # every input, for the two smaller sigmas
    frames["x"][1, 0] = int(2**14 * sigma) - 1
    values = program.call(frames)["out"].reshape(8192, -1)
    got = {
        x: int.from_bytes(value.tobytes(), "little")
        for x, value in zip(frames["x"].ravel().tolist(), values, strict=True)
    }
    with mpmath.workprec(400):
        spread = 2 * mpmath.mpf(str(sigma)) ** 2
        assert (
            max(
                abs(mpmath.ldexp(mpmath.exp(-x * x / spread), precision) - g)
                for x, g in got.items()
            )
            <= 2
        )
    if (sigma, precision, form) == (215, 128, "ct"):
        assert got[215] == 0x9B4597E37CB04FF3D675A35530CDD767


NETWORK = """
#include "merge_exchange.h"
static void note(void *pairs, size_t i, size_t j) {
    uint32_t *list = pairs;
    list[++list[0]] = i << 16 | j;
}
void f(uint32_t count, uint32_t *pairs) { lb_merge_exchange(pairs, count, note); }"""


@pytest.fixture
def network(shop):
    args = [arg("count", "secret"), arg("pairs", "output", count=20_000)]
    program = runner(shop.target(NETWORK, args, include_dirs=[str(SOURCE_ROOT / "cdt")]), "host")

    def pairs(count):
        frames = program.inputs.sample(1)
        frames["count"] = count
        length, *listed = program.call(frames)["pairs"][0].tolist()
        return [divmod(pair, 1 << 16) for pair in listed[:length]]

    return pairs


def sorts(pairs, wires):
    """Each row of `wires` is one place of many inputs of zeros and ones."""
    for i, j in pairs:
        wires[i], wires[j] = wires[i] & wires[j], wires[i] | wires[j]
    return not (wires[:-1] & ~wires[1:]).any()


def test_the_network_sorts_all_zeros_and_ones(network):
    for count in range(1, 19):
        inputs = (np.arange(2**count) >> np.arange(count)[:, None] & 1).astype(bool)
        pairs = network(count)
        assert sorts(pairs, inputs.copy())
        assert count < 2 or not sorts(pairs[:-1], inputs)


@pytest.mark.parametrize(
    ("count", "comparisons"), [(79, 775), (238, 3541), (512, 9727), (590, 12067)]
)
def test_larger_networks(network, count, comparisons):
    pairs, rng = network(count), np.random.default_rng(0)
    assert len(pairs) == comparisons
    assert sorts(pairs, rng.random((count, 4000)) < rng.random(4000))
