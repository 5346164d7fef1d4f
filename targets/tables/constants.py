"""Generates the tables that have no parameters: roots of unity, and Keccak's constants."""

from leakbench.targets.tables.family import array, header, macros


def _bit_reversed(number: int, bits: int) -> int:
    return int(f"{number:0{bits}b}"[::-1], 2)


def _centred(number: int, modulus: int) -> int:
    return (number + modulus // 2) % modulus - modulus // 2


def _ntt() -> dict[str, str]:
    q, psi = 7681, 62

    def by_layer(root: int) -> list[int]:
        halves = (1 << layer for layer in range(8))
        return [0, *(pow(root, 256 // half * j, q) for half in halves for j in range(half))]

    tables = {
        "twist": (
            "psi^i, where psi = 62 is a primitive 512th root of unity mod 7681.",
            [pow(psi, i, q) for i in range(256)],
        ),
        "untwist": ("psi^-i / 256.", [pow(psi**i * 256, -1, q) for i in range(256)]),
        "roots": (
            "Entry half + j is psi^(256 j / half), for half = 1, 2, ..., 128.",
            by_layer(psi),
        ),
        "inverse_roots": ("Their inverses.", by_layer(pow(psi, -1, q))),
    }
    return header(
        "ntt/ntt_table.h",
        *(
            array(comment, f"uint16_t lb_ntt_{name}[256]", items)
            for name, (comment, items) in tables.items()
        ),
        array(
            "i with its 8 bits reversed.",
            "uint8_t lb_ntt_reversed[256]",
            (_bit_reversed(i, 8) for i in range(256)),
        ),
    )


def _saber() -> dict[str, str]:
    q, zeta = 25_166_081, 3_773_600
    roots = [_centred(pow(zeta, _bit_reversed(i, 6), q) << 32, q) for i in range(64)]
    return header(
        "saber/saber_table.h",
        "/* The prime, its inverse mod 2^32, and 2^64 / 64 mod the prime. */\n"
        + macros(
            "LB_SABER",
            {
                "PRIME": q,
                "PRIME_INVERSE": f"{pow(q, -1, 2**32)}u",
                "SCALE": f"({_centred(2**58, q)})",
            },
        ),
        array(
            f"2^32 zeta^(i with its 6 bits reversed), where zeta = {zeta} has order 128.",
            "int32_t lb_saber_roots[64]",
            roots,
        ),
    )


def _mlkem() -> dict[str, str]:
    roots = [_centred(pow(17, _bit_reversed(i, 7), 3329) << 16, 3329) for i in range(128)]
    return header(
        "mlkem/mlkem_table.h",
        array("2^16 17^BitRev7(i) mod 3329.", "int16_t lb_mlkem_roots[128]", roots),
    )


def _mldsa() -> dict[str, str]:
    q = 8_380_417
    roots = [(pow(1753, _bit_reversed(i, 8), q) << 32) % q for i in range(256)]
    return header(
        "mldsa/mldsa_table.h",
        "/* -1/q mod 2^32, and 2^32 / 256 mod q. */\n"
        + macros(
            "LB_MLDSA", {"Q_INVERSE": f"{-pow(q, -1, 2**32) % 2**32}u", "SCALE": f"{2**24 % q}u"}
        ),
        array("2^32 1753^BitRev8(i) mod q.", "uint32_t lb_mldsa_roots[256]", roots),
    )


def _keccak() -> dict[str, str]:
    state, constants = 1, []
    for _ in range(24):
        constants.append(0)
        for j in range(7):
            constants[-1] |= (state & 1) << (2**j - 1)
            state = state << 1 ^ (0x171 if state & 0x80 else 0)
    offsets, (x, y) = [0] * 25, (1, 0)
    for t in range(24):
        offsets[x + 5 * y] = (t + 1) * (t + 2) // 2 % 64
        x, y = y, (2 * x + 3 * y) % 5
    places = [y + 5 * ((2 * x + 3 * y) % 5) for y in range(5) for x in range(5)]
    return header(
        "generators/keccak_table.h",
        array(
            "The round constants of iota: FIPS 202, 3.2.5.",
            "uint64_t lb_keccak_constants[24]",
            (f"{c:#018x}u" for c in constants),
        ),
        array("How far rho turns lane x + 5y.", "uint8_t lb_keccak_offsets[25]", offsets),
        array("Where pi moves it.", "uint8_t lb_keccak_places[25]", places),
    )


def fixed_headers() -> dict[str, str]:
    return _ntt() | _saber() | _mlkem() | _mldsa() | _keccak()
