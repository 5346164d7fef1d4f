"""The kernels of Falcon and ML-DSA give their standards' vectors, and are exact at their edges."""

import hashlib
import itertools
from fractions import Fraction

import catalogue
import numpy as np
import pytest
from models import standards
from models.standards import ROUND, Q
from support import runner

from leakbench.targets.tables.falcon import reverse_cumulative_table

# Table 3.2 of Falcon's specification, version 1.2: the centre, sigma, the sample, and the bytes.
SAMPLERZ = [
    (-91.90471153063714, 1.7037990414754918, -92, "0fc5442ff043d66e91d1eacac64ea5450a22941edc6c"),
    (-8.322564895434937, 1.7037990414754918, -8, "f4da0f8d8444d1a77265c2ef6f98bbbb4bee7db8d9b3"),
    (-19.096516109216804, 1.7035823083824078, -20, "db47f6d7fb9b19f25c36d6b9334d477a8bc0be68145d"),
    (
        -11.335543982423326,
        1.7035823083824078,
        -12,
        "ae41b4f5209665c74d00dcc1a8168a7bb516b3190cb42c1ded26cd52aed770eca7dd334e0547bcc3c163ce0b",
    ),
    (
        7.9386734193997555,
        1.6984647769450156,
        8,
        "31054166c1012780c603ae9b833cec73f2f41ca5807cc89c92158834632f9b1555",
    ),
    (-28.990850086867255, 1.6984647769450156, -30, "737e9d68a50a06dbbc6477"),
    (-9.071257914091655, 1.6980782114808988, -10, "a98ddd14bf0bf22061d632"),
    (-43.88754568839566, 1.6980782114808988, -41, "3cbf6818a68f7ab9991514"),
    (-58.17435547946095, 1.7010983419195522, -61, "6f8633f5bfa5d26848668e3d5ddd46958e97630410587c"),
    (-43.58664906684732, 1.7010983419195522, -46, "272bc6c25f5c5ee53f83c43a361fbc7cc91dc783e20a"),
    (-34.70565203313315, 1.7009387219711465, -34, "45443c59574c2c3b07e2e1d9071e6d133dbe32754b0a"),
    (
        -44.36009577368896,
        1.7009387219711465,
        -44,
        "6ac116ed60c258e2cbaeab728c4823e6da36e18d08da5d0cc104e21cc7fd1f5ca8d9dbb675266c928448059e",
    ),
    (-21.783037079346236, 1.6958406126012802, -23, "68163bc1e2cbf3e18e7426"),
    (-39.68827784633828, 1.6958406126012802, -40, "d6a1b51d76222a705a0259"),
    (-18.488607061056847, 1.6955259305261838, -22, "f0523bfaa8a394bf4ea5c10f842366fde286d6a30803"),
    (-48.39610939101591, 1.6955259305261838, -50, "87bd87e63374cee62127fc6931104aab64f136a0485b"),
]


def whole_rounds(centre, sigma, data):
    """Pad each round's bytes to 18, since the specification's BerExp stops at one that decides."""
    tape = b""
    while data:
        _, chance = standards.falcon_round(
            data[:9], data[9], centre, sigma, standards.SIGMA_MIN[512]
        )
        used = 12 if data[10] == int(256 * chance) else 11
        tape, data = tape + data[:used].ljust(ROUND, b"\x80"), data[used:]
    return tape


@pytest.mark.parametrize("platform", ["host", "cortex-m0"])
def test_falcons_vectors(platform):
    program = runner("falcon-samplerz", platform, batch=16)
    frames = program.inputs.sample(1)
    centres, sigmas, samples, texts = zip(*SAMPLERZ, strict=True)
    tape = b"".join(map(whole_rounds, centres, sigmas, map(bytes.fromhex, texts)))
    frames["centres"] = [int(Fraction(centre) * 2**48) for centre in centres]
    frames["inverse_sigmas"] = [int(2**63 / Fraction(sigma)) for sigma in sigmas]
    frames["tape"][0, : len(tape)], frames["tape_size"] = list(tape), len(tape)
    assert tuple(program.call(frames)["out"][0]) == samples


def test_falcons_table_is_that_of_its_specification():
    table = reverse_cumulative_table()
    assert table[:3] == [3024686241123004913666, 1564742784480091954050, 636254429462080897535]
    assert table[-5:] == [247426747, 3104126, 28824, 198, 1]


@pytest.mark.parametrize("degree", [512, 1024])
def test_falcon_accepts_each_candidate_with_its_exact_chance(degree):
    """A number just under the chance accepts, and one just over it leaves the next round to."""
    program = runner("falcon-samplerz", "host", batch=1, degree=degree)
    least, most = program.inputs.manifest.args[3].bounds
    bases = [0, *(entry + step for entry in reverse_cumulative_table() for step in (-1, 0))]
    cases = [
        *itertools.product(bases, (0, 1), (0, 2**47 + 12345, 2**48 - 1), (least, most), (-1, 1))
    ]
    frames, wanted = program.inputs.sample(len(cases)), []
    for frame, (base, side, centre, inverse, step) in zip(frames, cases, strict=True):
        start = base.to_bytes(9) + bytes([side])
        parameters = Fraction(centre, 2**48), Fraction(2**63, inverse), standards.SIGMA_MIN[degree]
        z, chance = standards.falcon_round(start[:9], side, *parameters)
        limit = int(2**64 * chance * (1 + Fraction(step, 2**46))) + 2 * step
        other = b"\xff" * 9 + bytes([1 - side]) + bytes(8)  # gives 1 - side, and is accepted
        frame["tape"][: 2 * ROUND] = list(start + min(max(limit, 0), 2**64 - 1).to_bytes(8) + other)
        frame["centres"], frame["inverse_sigmas"] = centre, inverse
        wanted.append({z} if step < 0 <= limit else {1 - side} if step > 0 else {z, 1 - side})
    made = program.call(frames)["out"][:, 0]
    assert [case for case, z, own in zip(cases, made, wanted, strict=True) if z not in own] == []


def test_the_ntt_of_x_has_the_roots_of_fips_204():
    program = runner("mldsa-ntt", "cortex-m4")
    frames = program.inputs.sample(1)
    frames["poly"] = np.arange(256) == 1
    values = program.call(frames)["poly"][0].astype(int)
    assert values[0] == 1753
    # Appendix B begins 0, 4808194, 3765607, 3761513: the 128th and 64th powers of these values.
    assert pow(int(values[0]), 128, Q) == 4808194
    assert [pow(int(values[i]), 64, Q) for i in (0, 128)] == [3765607, 3761513]


def test_the_kernels_make_the_key_of_a_nist_vector_for_ml_dsa_44():
    """The seed, and the hash `tr` in the secret key, are from ML-DSA-keyGen of NIST's ACVP."""
    seed = bytes.fromhex("D71361C000F9A7BC99DFB425BCB6BB27C32C36AB444FF3708B2D93B4E66D5B5B")
    expanded = hashlib.shake_256(seed + bytes([4, 4])).digest(96)
    rho, secret_seed = expanded[:32], expanded[32:]

    def through(name, field, rows, result):
        program = runner(name, "cortex-m4")
        frames = program.inputs.sample(len(rows))
        frames[field] = np.array(rows)[:, : frames[field].shape[1]]
        return program.call(frames)[result].astype(np.int64)

    def uniform(row, column):
        data = hashlib.shake_128(rho + bytes([column, row])).digest(900)
        numbers = (int.from_bytes(data[at : at + 3], "little") % 2**23 for at in range(0, 900, 3))
        return [number for number in numbers if number < Q][:256]

    tapes = [[*hashlib.shake_256(secret_seed + bytes([i, 0])).digest(400)] for i in range(8)]
    s1, s2 = np.split(through("mldsa-sample-eta", "tape", tapes, "out"), 2)
    matrix = np.array([[uniform(row, column) for column in range(4)] for row in range(4)])
    products = (matrix * through("mldsa-ntt", "poly", s1 % Q, "poly")).sum(axis=1) % Q
    t = (through("mldsa-ntt-inverse", "poly", products, "poly") + s2) % Q
    bits = (t.ravel() + 4095 >> 13)[:, None] >> np.arange(10) & 1
    public_key = rho + np.packbits(bits, bitorder="little").tobytes()
    assert hashlib.shake_256(public_key).hexdigest(16).upper() == "D7A0AE404B93B0498945ABD07638920F"


@pytest.mark.parametrize("gamma2", [95232, 261888])
@pytest.mark.parametrize("name", ["mldsa-decompose", "mldsa-decompose-div"])
def test_decompose_on_both_sides_of_every_multiple_of_256(name, gamma2):
    """The quotient changes only there, since gamma2 is one."""
    program = runner(name, "host", gamma2=gamma2)
    values = np.resize((np.arange(0, Q, 256)[:, None] + [-1, 0, 1]) % Q, (384, 256))
    frames = program.inputs.sample(len(values))
    frames["poly"] = values
    made, wanted = program.call(frames), standards.decompose(values, gamma2)
    assert all(np.array_equal(made[key], wanted[key]) for key in wanted)


@pytest.mark.parametrize("eta", [2, 4])
def test_every_byte_gives_its_coefficients(eta):
    program = runner("mldsa-sample-eta", "host", eta=eta)
    frames = program.inputs.sample(4)
    frames["tape"][:, :64] = np.arange(256).reshape(4, 64)
    catalogue.assert_equals_model(program, frames)
