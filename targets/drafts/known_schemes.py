"""Says what is public in the schemes that `init` knows: ML-KEM, ML-DSA and their predecessors.

The layouts of the keys are those of FIPS 203, algorithm 16, and FIPS 204, algorithm 24. The names
of functions are those of the reference code, which most implementations keep.
"""

import re
from dataclasses import dataclass, field

from leakbench.targets.drafts.scheme_api import Api
from leakbench.targets.manifests.declassify import Declassify

_SEED = 32
# By the sizes of the public and the secret key: the bytes of the secret vector.
_ML_KEM = {(800, 1632): 768, (1184, 2400): 1152, (1568, 3168): 1536}
# Likewise the bytes of the public key's hash and of the challenge's seed. Dilithium's are last.
_ML_DSA = {
    (1312, 2560): (64, 32),
    (1952, 4032): (64, 48),
    (2592, 4896): (64, 64),
    **dict.fromkeys([(1312, 2528), (1952, 4000), (2592, 4864)], (32, 32)),
}
_MATRIX = "The seed of the matrix is part of the public key."
_REJECTION = "Whether an attempt at a signature is rejected says nothing of the key."


@dataclass(frozen=True)
class Knowledge:
    """Holds what is known of a scheme beyond its API. All but `secret_bytes` is by operation."""

    secret_bytes: list[list[int]] | None = None
    key_note: str = "All of it counts as secret: if a part is public, add `secret_bytes`."
    # The entries that are written if the build has such a function.
    declassify: dict[str, list[Declassify]] = field(default_factory=dict)
    # Why the time varies by design, which dudect cannot tell from a leak.
    varying_time: dict[str, str] = field(default_factory=dict)


def _bytes(function: str, arg: int | str, size: int, reason: str, at: str = "call") -> Declassify:
    keys = {"function": function, "arg": arg, "bytes": size, "at": at, "reason": reason}
    return Declassify.model_validate(keys)


def knowledge_of(api: Api) -> Knowledge:
    """Return what is known of a scheme that has the name and the sizes of a standard one."""
    name, sizes = f"{api.algorithm} {api.header} {api.functions}", (api.public_key, api.secret_key)
    if api.ciphertext and sizes in _ML_KEM and re.search("(?i)kyber|ml.?kem", name):
        return Knowledge(
            [[0, _ML_KEM[sizes]], [api.secret_key - _SEED, api.secret_key]],
            "The public key and its hash lie between the secret vector and z.",
            # Key generation hashes its seed with SHA3-512 once, and the first half is the matrix's.
            {"keygen": [_bytes("*sha3_512", 0, _SEED, _MATRIX, at="return")]},
            {"keygen": "The matrix is sampled by rejection, from a seed that is published."},
        )
    if not api.ciphertext and sizes in _ML_DSA and re.search("(?i)dilithium|ml.?dsa", name):
        hashed, challenge = _ML_DSA[sizes]
        hints = (api.public_key - _SEED) // 320 * 1024  # 256 integers for each polynomial of t1
        checks = "*polyvecl_chknorm", "*polyveck_chknorm", "*polyveck_make_hint"
        return Knowledge(
            [[_SEED, 2 * _SEED], [2 * _SEED + hashed, api.secret_key]],
            "The seed of the matrix and the hash of the public key are public.",
            {
                "keygen": [_bytes("*poly_uniform", 1, _SEED, _MATRIX)],
                "sign": [
                    _bytes(
                        "*poly_challenge",
                        1,
                        challenge,
                        "The challenge is a hash of the commitment.",
                    ),
                    _bytes("*pack_sig", "h", hints, "The hints are part of the signature."),
                    *(
                        Declassify(function=each, returns=True, reason=_REJECTION)
                        for each in checks
                    ),
                ],
            },
            {
                "keygen": "The matrix and the secret vectors are sampled by rejection.",
                "sign": "Signing repeats until an attempt is accepted.",
            },
        )
    return Knowledge()
