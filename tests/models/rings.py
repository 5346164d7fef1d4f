"""Transforms as evaluations at roots of unity, and products by the schoolbook."""

import itertools
import math
from fractions import Fraction

import numpy as np

from models import samplers

Q, PSI = 7681, 62
_POWERS = np.array([pow(PSI, i, Q) for i in range(512)])
_EXPONENTS = np.outer(2 * np.arange(256) + 1, np.arange(256))


def ntt(poly):
    """Evaluate the polynomial at each odd power of psi."""
    return _POWERS[_EXPONENTS % 512] @ np.array(poly, np.int64) % Q


def inverse_ntt(values):
    return _POWERS[-_EXPONENTS.T % 512] @ np.array(values, np.int64) * pow(256, -1, Q) % Q


def product(a, b):
    """Multiply modulo x^256 + 1."""
    full = np.append(np.convolve(np.array(a, np.int64), np.array(b, np.int64)), 0)
    return full[:256] - full[256:]


def saber(a, s):
    return sum(map(product, np.reshape(a, (-1, 256)), np.reshape(s, (-1, 256)))) % 8192


def mlkem_ntt(poly):
    """The remainders modulo x^2 - 17^(2 BitRev7(i) + 1)."""
    roots = [pow(17, 2 * int(f"{i:07b}"[::-1], 2) + 1, 3329) for i in range(128)]
    powers = np.array([[pow(root, j, 3329) for j in range(128)] for root in roots])
    return (powers @ np.reshape(poly, (128, 2)) % 3329).ravel()


def compress(poly, bits):
    return [math.floor(Fraction(x * 2**bits, 3329) + Fraction(1, 2)) % 2**bits for x in poly]


def _noise(tape, ct, precision, **more):
    """Each 32 coefficients have a share of the tape."""
    size = 32 * (precision // 8 + 1)
    blocks = (bytes(tape[at : at + size]) for at in range(0, len(tape), size))
    walks = (samplers.knuth_yao(b, precision if ct else 8, precision, **more) for b in blocks)
    return np.reshape([list(itertools.islice(walk, 32)) for walk in walks], (-1, 256))


def keygen(a, tape, ct, **parameters):
    r2, r1 = _noise(tape, ct, **parameters)
    return {"p": ntt(r1 - product(inverse_ntt(a), r2)), "r2": ntt(r2)}


def encrypt(a, p, message, tape, ct, **parameters):
    e1, e2, e3 = _noise(tape, ct, **parameters)
    bits = np.unpackbits(np.array(message, np.uint8), bitorder="little").astype(int)
    c1, c2 = product(inverse_ntt(a), e1) + e2, product(inverse_ntt(p), e1) + e3 + 3840 * bits
    return {"c1": ntt(c1), "c2": ntt(c2)}


def decrypt(c1, c2, r2):
    noisy = (product(inverse_ntt(c1), inverse_ntt(r2)) + inverse_ntt(c2)) % Q
    return np.packbits((noisy >= 1921) & (noisy <= 5760), bitorder="little")
