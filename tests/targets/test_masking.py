"""The masked kernels are right for any masks, and keep their shares apart on a Cortex-M."""

import catalogue
import numpy as np
import pytest
from support import ARM_GCC, CLEAN, runner

from leakbench.targets import load_target

GADGETS = [f"gadget-{name}" for name in ("refresh", "and", "add", "a2b", "b2a")]
KERNELS = [
    *("mlkem-cbd-masked", "mlkem-decode-masked", "mlkem-ntt-masked"),
    *("cdt-masked", "rlwe-decrypt-masked"),
]


def test_every_coefficient_is_decoded_rightly_with_masks():
    program = runner("mlkem-decode-masked", "host")
    frames = program.inputs.sample(14 + 52)
    # Then the coefficients at the two thresholds, with every mask.
    every, edges = np.arange(14 * 256) % 3329, np.repeat([832, 833, 2496, 2497], 13 * 256)
    frames["poly"][14:, :256] = np.tile(np.arange(1, 3329), 4).reshape(52, 256)
    catalogue.share(frames, program.inputs.manifest, "poly", np.r_[every, edges].reshape(-1, 256))
    catalogue.assert_equals_model(program, frames)


def test_the_decoder_of_ring_lwe_at_its_thresholds():
    program = runner("rlwe-decrypt-masked", "host")
    frames = program.inputs.sample(100)
    catalogue.share(frames, program.inputs.manifest, "r2", 0)
    frames["c2"] = catalogue.rings.ntt([1920, 1921, 5760, 5761] * 64)
    shares = program.call(frames)["message"]
    assert (shares[:, :32] ^ shares[:, 32:] == 0b01100110).all()


@pytest.mark.parametrize("name", [*GADGETS, *KERNELS])
def test_each_share_of_the_result_changes_with_the_randomness(name):
    program = runner(name, "cortex-m4")
    manifest, frames = program.inputs.manifest, program.inputs.sample(32)
    catalogue.share(frames, manifest, manifest.secrets[0].name, 0)
    result = next(a for a in manifest.args if a.role == "output" or a.inout)
    made = program.call(frames)[result.name]
    assert (made != made[0]).any(axis=0).all()


def verdicts(shop, *targets, **settings):
    run = shop.run(*targets, checks=["probing"], **settings)
    return {result.verdict for result in run.results}


@pytest.mark.parametrize(
    ("name", "calls"),
    [
        *((name, 2000) for name in GADGETS),
        *(pytest.param(name, 400, marks=pytest.mark.slow) for name in KERNELS),
        *(
            pytest.param(name, 1_000_000, marks=pytest.mark.long)
            for name in (*GADGETS, *KERNELS, "ntt-masked")
        ),
    ],
)
def test_probing_finds_no_leak_unless_the_masks_are_zero(shop, name, calls):
    masked, control = load_target(name), load_target(f"{name}-zero-masks")
    assert (masked.function, masked.sources) == (control.function, control.sources)
    assert verdicts(shop, name, traces=calls) == {CLEAN}
    assert verdicts(shop, control.name, traces=200) == {"leak"}


@pytest.mark.parametrize(
    ("names", "platforms", "opts"),
    [
        pytest.param(GADGETS[3:], ["cortex-m0"], ["Os"], marks=pytest.mark.slow),
        pytest.param(
            [*GADGETS, *KERNELS],
            ["cortex-m0", "cortex-m3", "cortex-m4", "cortex-m33"],
            ["O0", "O1", "O2", "O3", "Os", "Oz"],
            marks=pytest.mark.long,
        ),
    ],
)
def test_nor_does_it_in_other_builds(shop, names, platforms, opts):
    settings = {"platforms": platforms, "compilers": ["zig", ARM_GCC], "opts": opts}
    assert verdicts(shop, *names, traces=400, **settings) == {CLEAN}


def test_the_gadgets_in_c_do_let_the_shares_meet(shop):
    portable = shop.extended("gadget-and", cflags=["-U__ARM_ARCH_PROFILE"])
    result = shop.one("probing", portable, traces=400)
    assert result.verdict == "leak"
    assert {finding.cause for finding in result.findings} == {"transition"}
