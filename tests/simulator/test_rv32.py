"""The platform rv32: its optional extensions, and the routines that stand in for M."""

import random

import pytest
from support import CLEAN, RISCV_GCC, arg, built, runner, sources

from leakbench.campaigns.cluster.serialised_build import SerialisedBuild
from leakbench.errors import BuildError, KernelError
from leakbench.simulator.emulator import Emulator
from leakbench.targets.inputs import Inputs

ALL = ["-march=rv32imac_zicond_zba_zbb_zbkb"]
ONES = 2**32 - 1


def signed(x, bits=32):
    return (x % 2**bits ^ 2 ** (bits - 1)) - 2 ** (bits - 1)


def moved(a, source_of):
    return sum((a >> source_of(i) & 1) << i for i in range(32))


# Unicorn lacks these, so their oracle is the wording of the specifications.
MEANINGS = {
    "sh1add a0, a0, a1": lambda a, b: 2 * a + b,
    "sh2add a0, a0, a1": lambda a, b: 4 * a + b,
    "sh3add a0, a0, a1": lambda a, b: 8 * a + b,
    "andn a0, a0, a1": lambda a, b: a & ~b,
    "orn a0, a0, a1": lambda a, b: a | ~b,
    "xnor a0, a0, a1": lambda a, b: ~a ^ b,
    "min a0, a0, a1": lambda a, b: min(a, b, key=signed),
    "max a0, a0, a1": lambda a, b: max(a, b, key=signed),
    "minu a0, a0, a1": min,
    "maxu a0, a0, a1": max,
    "rol a0, a0, a1": lambda a, b: moved(a, lambda i: (i - b) % 32),
    "ror a0, a0, a1": lambda a, b: moved(a, lambda i: (i + b) % 32),
    "rori a0, a0, 19": lambda a, b: moved(a, lambda i: (i + 19) % 32),
    "clz a0, a0": lambda a, b: 32 - a.bit_length(),
    "ctz a0, a0": lambda a, b: (a & -a).bit_length() - 1 if a else 32,
    "cpop a0, a0": lambda a, b: a.bit_count(),
    "sext.b a0, a0": lambda a, b: signed(a, 8),
    "sext.h a0, a0": lambda a, b: signed(a, 16),
    "zext.h a0, a0": lambda a, b: a % 2**16,
    "orc.b a0, a0": lambda a, b: int.from_bytes(bytes(255 * bool(x) for x in a.to_bytes(4))),
    "rev8 a0, a0": lambda a, b: moved(a, lambda i: i ^ 24),
    "brev8 a0, a0": lambda a, b: moved(a, lambda i: i ^ 7),
    "pack a0, a0, a1": lambda a, b: a % 2**16 + b * 2**16,
    "packh a0, a0, a1": lambda a, b: a % 256 + b % 256 * 256,
    "zip a0, a0": lambda a, b: moved(a, lambda i: i // 2 + i % 2 * 16),
    "unzip a0, a0": lambda a, b: moved(a, lambda i: 2 * (i % 16) + i // 16),
    "czero.eqz a0, a0, a1": lambda a, b: a if b else 0,
    "czero.nez a0, a0, a1": lambda a, b: 0 if b else a,
}


@pytest.mark.parametrize("engine", ["auto", "unicorn"])
def test_the_extensions_compute_what_is_specified(shop, engine):
    each = (
        f"lw a0, 0(t0); lw a1, 4(t0); {line}; sw a0, {4 * i}(t1)" for i, line in enumerate(MEANINGS)
    )
    body = "; ".join(["mv t0, a0; mv t1, a1", *each, "ret"])
    args = [arg("key", "secret", count=2), arg("out", "output", count=len(MEANINGS))]
    build = shop.assembled("rv32", body, args, cflags=ALL).build
    emulator, rng = (
        Emulator(build, Inputs(build.manifest, 4, 0, {}), engine=engine),
        random.Random(0),
    )
    frames = emulator.inputs.sample(200)
    edges = [0, 0, 1, 31, 32, 0xFF00, 2**31, 2**31 - 1, ONES]
    frames["key"] = [
        [rng.choice([*edges, *rng.choices(range(ONES), k=9)]) for _ in "ab"] for _ in frames
    ]
    emulator.time(frames)
    for (a, b), out in zip(frames["key"].tolist(), frames["out"].tolist(), strict=True):
        assert dict(zip(MEANINGS, out, strict=True)) == {
            k: f(a, b) & ONES for k, f in MEANINGS.items()
        }


SELECT = """void f(const volatile uint32_t *key, uint32_t *out) {
    uint32_t a = key[2], b = key[3];
    out[0] = key[0] < key[1] ? a : b;
}"""


@pytest.mark.parametrize("check", ["taint", "dudect"])
def test_a_select_is_a_branch_unless_the_core_has_zicond(shop, check):
    plain = shop.one(check, shop.target(SELECT), platforms=["rv32"])
    extended = shop.one(check, shop.target(SELECT, cflags=ALL), platforms=["rv32"])
    assert (plain.verdict, extended.verdict) == ("leak", CLEAN)


@pytest.mark.parametrize(
    "cc", [RISCV_GCC, *(pytest.param(cc, marks=pytest.mark.slow) for cc in ("zig", "clang"))]
)
@pytest.mark.parametrize(
    ("march", "line", "kind"),
    [
        ("rv32ic", "out[0] = key[0] * key[1];", "latency"),
        ("rv32i", "out[0] = (uint64_t)key[0] * key[1] >> 32;", "latency"),
        ("rv32iac_zbb", "out[0] = key[0] / 3329;", "latency"),
        ("rv32imac", "out[0] = *(const uint64_t *)key / (key[2] | 1);", "latency"),
        ("rv32imac", "out[0] = key[0] * key[1];", None),
    ],
)
def test_run_time_routines_are_pinned_on_the_users_line(shop, cc, march, line, kind):
    code = f"void f(const uint32_t *key, uint32_t *out) {{\n    {line}\n}}"
    target = shop.target(code, cflags=[f"-march={march}"])
    result = shop.one("taint", target, platforms=["rv32"], compilers=[cc])
    assert result.verdict == ("leak" if kind else CLEAN), result.text
    assert sources(result, kind) == sources(result) == ({line} if kind else set())


def test_a_shift_of_64_bits_by_a_secret_is_a_routine_at_oz(shop):
    line = "*(uint64_t *)out = *(const uint64_t *)key << (key[2] & 63);"
    target = shop.target(f"void f(const uint32_t *key, uint32_t *out) {{\n    {line}\n}}")
    result = shop.one("taint", target, platforms=["rv32"], opts=["Oz"])
    assert (result.verdict, sources(result)) == ("leak", {line})


def test_an_instruction_of_an_extension_that_is_not_named_is_an_error(shop):
    for march, word, name in ("rv32ic", "0x02b50533", "M"), ("rv32imac", "0x60051513", "Zbb"):
        args = [arg("key", "secret")]
        emulator = shop.assembled("rv32", f".word {word}; ret", args, cflags=[f"-march={march}"])
        with pytest.raises(KernelError, match=f"needs the extension {name},"):
            emulator.time(emulator.inputs.sample(8))


@pytest.mark.parametrize("march", ["rv32gc", "rv32imafc", "rv64imac", "rv32imac_zbc", "rv32e"])
def test_an_architecture_without_a_model_is_refused(shop, march):
    with pytest.raises(BuildError, match="rv32 has no model of"):
        runner(shop.target(SELECT, cflags=[f"-march={march}"]), "rv32")


def test_a_worker_and_the_report_know_the_extensions(shop):
    code = "void f(const uint32_t *key, uint32_t *out) { out[__builtin_clz(key[0] | 1) & 3] = 1; }"
    target = shop.target(code, cflags=ALL)
    restored = SerialisedBuild.of(built(target, "rv32")).restore()
    assert "zbb" in restored.platform.extensions
    (excerpt,) = shop.run(target, checks=["taint"], platforms=["rv32"]).excerpts
    assert "clz" in {text.split()[0] for _, text, _ in excerpt.code}
