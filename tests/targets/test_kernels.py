"""Every built-in kernel equals an independent model, on the host and on every emulated core."""

import hashlib

import catalogue
import numpy as np
import pytest
from support import CORES, PROCESSORS, gcc_for, runner, runs_on

from leakbench.errors import KernelError

TARGETS = catalogue.KERNELS
LEVELS = ["O0", "O1", "O2", "O3", "Os"]
SAMPLERS = [
    t.name for t in TARGETS if t.family in ("cdt", "knuth-yao", "ziggurat", "falcon-samplerz")
]


def _builds():
    """`make test` takes the M4, `make slow` another platform, and `make long` the rest."""
    for number, target in enumerate(TARGETS):
        platforms = [platform for platform in PROCESSORS if runs_on(target, platform)]
        others = [platform for platform in platforms if platform != "cortex-m4"]
        for platform in platforms:
            # On one worker, which then asks the model once.
            marks = [pytest.mark.xdist_group(target.name.replace("-neon", ""))]
            if platform in others and "cortex-m4" in platforms:
                in_turn = platform == others[number % len(others)]
                marks.append(pytest.mark.slow if in_turn else pytest.mark.long)
            yield pytest.param(target.name, platform, marks=marks)


@pytest.mark.parametrize(("name", "platform"), [*_builds()])
def test_a_kernel_equals_its_model(name, platform):
    catalogue.check(name, platform)


def _another_build(number, target):
    """Levels and platforms in turn. test_levels.py does so for the protected kernels."""
    platforms = [platform for platform in PROCESSORS if runs_on(target, platform)]
    platform = platforms[number % len(platforms)]
    return target.name, platform, gcc_for(platform), LEVELS[number % len(LEVELS)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "build", [_another_build(*pair) for pair in enumerate(catalogue.UNPROTECTED)], ids="-".join
)
def test_a_kernel_equals_its_model_under_gcc(build):
    catalogue.check(*build)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "parameters"),
    [
        (
            "cdt-binary-search cdt-full-scan cdt-merge-exchange cdt-masked",
            {"preset": "8.5-128", "batch": 37},
        ),
        (
            "cdt-binary-search cdt-merge-exchange cdt-masked",
            {"preset": "3.33-64", "sign": "key", "batch": 1},
        ),
        # The last entries of this table are equal.
        ("cdt-full-scan cdt-merge-exchange cdt-masked", {"sigma": 2, "tail_cut": 12, "batch": 100}),
        ("knuth-yao knuth-yao-lut knuth-yao-ct", {"sigma": 20, "precision": 64}),
        ("ziggurat-original ziggurat-hardened ziggurat-isochronous", {"preset": "19600-128"}),
        ("ziggurat-hardened", {"sigma": 3.33, "rectangles": 8, "tail_cut": 13}),
        ("ziggurat-isochronous", {"sigma": 3.33, "rectangles": 4, "tail_cut": 20}),
        ("gauss-exp-early-exit gauss-exp-ct gauss-exp-squaring", {"preset": "215-128"}),
        ("rlwe-keygen", {"sigma": 3, "precision": 80}),
        ("mlkem-cbd mlkem-cbd-masked", {"eta": 3}),
        ("cshake256", {"size": 137, "seed_size": 135, "custom_size": 129}),
        ("lea-ctr lea-ctr-neon", {"size": 131}),
    ],
)
def test_other_parameters(names, parameters):
    for name in names.split():
        catalogue.check(name, "host", **parameters)
        catalogue.check(name, "cortex-a9" if "neon" in name else "cortex-m3", **parameters)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["saber-toom-cook", "saber-ntt", "saber-ntt-m3"])
@pytest.mark.parametrize("preset", ["lightsaber", "saber", "firesaber"])
def test_sabers_largest_sums(name, preset):
    for platform in ["host", *CORES] if preset == "saber" else ["host"]:
        program = runner(name, platform, preset=preset)
        eta, frames = program.inputs.manifest.parameters["eta"], program.inputs.sample(8)
        frames["a"][:6] = np.array([4096, 4096, 4095, 4095, 8191, 8191])[:, None]
        frames["s"][:6] = np.array([eta, -eta] * 3)[:, None]
        catalogue.assert_equals_model(program, frames)


@pytest.mark.parametrize("bits", [1, 4, 5, 10, 11])
@pytest.mark.parametrize("name", ["mlkem-compress", "mlkem-compress-div"])
def test_every_coefficient_is_compressed_rightly(name, bits):
    program = runner(name, "host", bits=bits)
    frames = program.inputs.sample(14)
    frames["poly"] = np.arange(14 * 256).reshape(14, 256) % 3329
    catalogue.assert_equals_model(program, frames)


@pytest.mark.parametrize("name", ["rlwe-decrypt", "rlwe-decrypt-ct"])
def test_every_coefficient_is_decoded_rightly(name):
    program = runner(name, "host")
    frames = program.inputs.sample(31)
    frames["r2"] = 0
    frames["c2"] = [catalogue.rings.ntt(row) for row in np.arange(31 * 256).reshape(31, 256) % 7681]
    catalogue.assert_equals_model(program, frames)


@pytest.mark.parametrize(
    ("name", "platform"), [("lea-ctr", "cortex-m0"), ("lea-ctr-neon", "cortex-a9")]
)
def test_leas_standard_vector(name, platform):
    program = runner(name, platform)
    frames = program.inputs.sample(1)
    frames["key"] = list(bytes.fromhex("0f1e2d3c4b5a69788796a5b4c3d2e1f0"))
    frames["counter"] = range(0x10, 0x20)
    assert program.call(frames)["out"][0, :16].tobytes().hex() == "9fc84e3528c6c6185532c7a704648bfd"


def test_cshakes_standard_vector():
    """NIST SP 800-185's third example."""
    program = runner("cshake256", "cortex-m4", size=64, seed_size=4, custom_size=15)
    frames = program.inputs.sample(2)
    frames["seed"], frames["custom"] = range(4), list(b"Email Signature")
    frames["custom_size"][1] = 0
    customised, plain = (out.tobytes() for out in program.call(frames)["out"])
    assert customised.hex() == (
        "d008828e2b80ac9d2218ffee1d070c48b8e4c87bff32c9699d5b6896eee0edd1"
        "64020e2be0560858d9c00c037e34a96937c561a74c412bb4c746469527281c8c"
    )
    assert plain == hashlib.shake_256(bytes(range(4))).digest(64)


@pytest.mark.parametrize("name", SAMPLERS)
def test_running_out_of_tape_is_counted(name):
    program = runner(name, "cortex-m4")
    frames = program.inputs.sample(4)
    frames["tape_size"][:3] = 17
    with pytest.raises(KernelError, match=r"returned \d in 3 of 4 calls.*expects (8|16)"):
        program.call(frames)


def test_a_ziggurat_stops_at_the_end_of_a_tape_of_zeros():
    program = runner("ziggurat-isochronous", "cortex-m4")
    frames = program.inputs.sample(1)
    frames["tape"] = 0
    with pytest.raises(KernelError, match="returned 0"):
        program.call(frames)
