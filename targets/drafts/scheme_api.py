"""Recognises the API of NIST and PQClean for a KEM or a signature scheme."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from leakbench.errors import BuildError, InputError
from leakbench.targets.drafts.declarations import Declarations, parameter_types

# The reference code of Kyber and Dilithium declares this API in the last two.
HEADERS = "api.h", "kem.h", "sign.h"
_SECRET_KEY = "CRYPTO_SECRETKEYBYTES"
_KEM = {
    "keygen": "crypto_kem_keypair",
    "encapsulate": "crypto_kem_enc",
    "decapsulate": "crypto_kem_dec",
}


@dataclass(frozen=True)
class Api:
    """Holds the functions of one scheme, and its sizes in bytes."""

    header: Path
    algorithm: str
    functions: dict[str, str]  # by operation: keygen, and sign or else encapsulate and decapsulate
    secret_key: int
    public_key: int
    result: int  # a shared secret, or the longest signature
    ciphertext: int = 0
    length_type: str = "usize"  # of the lengths that signing takes
    takes_context: bool = False  # whether signing also takes a context string


def api_in(header: Path, flags: list[str]) -> Api | None:
    """Return the API that a header declares, or None if it has no size of a secret key."""
    code = Declarations(header, flags)
    macros = code.macros()
    prefixes = [name.removesuffix(_SECRET_KEY) for name in macros if name.endswith(_SECRET_KEY)]
    if not prefixes:
        return None
    prefix = min(prefixes, key=len)
    is_kem = f"{prefix}CRYPTO_CIPHERTEXTBYTES" in macros
    names = ["SECRETKEYBYTES", "PUBLICKEYBYTES", "BYTES", *(["CIPHERTEXTBYTES"] if is_kem else [])]
    secret_key, public_key, result, *ciphertext = code.constants(
        [f"{prefix}CRYPTO_{n}" for n in names]
    )
    named = re.fullmatch(r'"(.+)"', macros.get(f"{prefix}CRYPTO_ALGNAME", ""))
    folders = header.parent.parent.name, header.parent.name
    algorithm = named[1] if named else "-".join(folders)
    if is_kem:
        functions = {operation: prefix + name for operation, name in _KEM.items()}
        return Api(header, algorithm, functions, secret_key, public_key, result, ciphertext[0])
    # The plain name may be a macro, which has no prototype.
    for name in (f"{prefix}crypto_sign", f"{prefix}crypto_sign_ctx"):
        with suppress(BuildError):
            types = parameter_types(code.prototype(name))
            if len(types) in (5, 7) and types[3] and (length := types[3].element):
                functions = {"keygen": f"{prefix}crypto_sign_keypair", "sign": name}
                sizes = secret_key, public_key, result
                return Api(header, algorithm, functions, *sizes, 0, length, len(types) == 7)
    raise InputError(
        f"{header} has no size of a ciphertext, nor a {prefix}crypto_sign with NIST's parameters: "
        "draft each manifest with `leakbench init FILE FUNCTION`"
    )
