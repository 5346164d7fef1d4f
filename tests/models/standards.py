"""ML-DSA's parts and Falcon's SamplerZ, as their specifications state them."""

import functools
from decimal import Decimal
from fractions import Fraction

import numpy as np

from models.samplers import decimals, rho

Q = 8380417
SIGMA_MIN = {512: Decimal("1.277833697"), 1024: Decimal("1.298280334")}
SIGMA_MAX = Decimal("1.8205")
ROUND = 18  # bytes


@functools.cache
def _powers(sign):
    """Row i has the powers of the root 1753^(2 BitRev8(i) + 1), or of its inverse."""
    powers = np.array([pow(1753, sign * i, Q) for i in range(512)])
    exponents = [2 * int(f"{i:08b}"[::-1], 2) + 1 for i in range(256)]
    return powers[np.outer(exponents, np.arange(256)) % 512]


def mldsa_ntt(poly):
    return _powers(1) @ np.array(poly, np.int64) % Q


def mldsa_ntt_inverse(values):
    return _powers(-1).T @ np.array(values, np.int64) % Q * pow(256, -1, Q) % Q


def decompose(poly, gamma2):
    r = np.array(poly, np.int64)
    low = r % (2 * gamma2)
    low -= np.where(low > gamma2, 2 * gamma2, 0)
    wraps = r - low == Q - 1
    return {"high": np.where(wraps, 0, (r - low) // (2 * gamma2)), "low": low - wraps}


def sample_eta(tape, eta):
    halves = (half for byte in tape for half in (byte % 16, byte // 16))
    kept = [2 - b % 5 for b in halves if b < 15] if eta == 2 else [4 - b for b in halves if b < 9]
    return kept[:256]


@decimals
def _base_table():
    weights = [rho(i, SIGMA_MAX) for i in range(19)]
    chances = [int(2**72 * weight / sum(weights)) for weight in weights]
    return [sum(chances[i + 1 :]) for i in range(18)]


@decimals
def falcon_round(base_bytes, side, centre, sigma, least):
    """Return the candidate, and its exact chance of acceptance. `least` is sigma_min, or None."""
    centre, sigma = (Decimal(x.numerator) / x.denominator for x in map(Fraction, (centre, sigma)))
    base = sum(int.from_bytes(base_bytes, "big") < entry for entry in _base_table())
    z = (base + 1 if side % 2 else -base) + int(centre.to_integral_value("ROUND_FLOOR"))
    x = (z - centre) ** 2 / (2 * sigma**2) - base**2 / (2 * SIGMA_MAX**2)
    return z, Fraction((-x).exp() * (least or sigma) / sigma)


def samplerz(tape, centres, inverse_sigmas, least):
    rounds = (bytes(tape[at : at + ROUND]) for at in range(0, len(tape), ROUND))
    for centre, inverse in zip(centres, inverse_sigmas, strict=True):
        for data in rounds:
            parameters = Fraction(centre, 2**48), Fraction(2**63, inverse)
            z, chance = falcon_round(data[:9], data[9], *parameters, least)
            if int.from_bytes(data[10:], "big") < int(2**64 * chance):
                yield z
                break
