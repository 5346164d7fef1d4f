"""What masked code is given: random numbers by function or register, and shares in its layouts."""

import numpy as np
import pytest
from support import ARM_GCC, CLEAN, KEY, OUT, arg, built, runner, sources

from leakbench.campaigns.studies.arguments import unshared
from leakbench.errors import BuildError, InputError
from leakbench.simulator.emulator import Emulator
from leakbench.targets import load_target
from leakbench.targets.inputs import HELD

SHAPES = {
    "uint32_t rng(void); *out = rng();": {"returns": "u32"},
    "uint64_t rng(void *); *out = rng(0) >> 32;": {"args": "unused", "returns": "u64"},
    "void rng(void *, size_t); rng(out, 4);": {"args": ["buffer", "length"]},
    "int rng(void *, int); OK(rng(out, 4) == 1);": {"args": ["buffer", "length32"], "returns": 1},
    "int rng(void *, void *, uint64_t); OK(!rng(0, out, 4));": {
        "args": ["unused", "buffer", "length64"]
    },
    "long rng(void *, size_t, int); OK(rng(out, 4, 0) == 4);": {
        "args": ["buffer", "length", "unused"],
        "returns": "length",
    },
    "int rng(void *, uint32_t *); OK(!rng(0, out));": {"args": ["unused", "word"]},
}


def drawing(shop, body, *rngs, **keys):
    code = (
        "#include <stddef.h>\n#define OK(x) if (!(x)) __builtin_trap()\nvolatile uint32_t "
        "table[256];\n"
        f"void f(uint32_t *key, uint32_t *out)\n{{\n{body}\nout[3] = *key;\n}}"
    )
    return shop.target(code, rng=list(rngs), **keys)


def fixed_class(program, calls=64):
    return program.inputs.frames(np.arange(calls), np.full(calls, HELD))


@pytest.mark.parametrize("body", SHAPES)
def test_each_usual_shape_of_function_gives_the_same_fresh_numbers_everywhere(shop, body):
    target = drawing(shop, body, {"function": "rng", "role": "random"} | SHAPES[body])
    host, core = (
        p.call(fixed_class(p, 8))["out"]
        for p in (runner(target, each) for each in ("host", "cortex-m4"))
    )
    assert np.array_equal(host, core)
    assert len(set(core[:, 0])) == 8
    assert not core[:, 1].any()


@pytest.mark.parametrize(("check", "platform"), [("ctgrind", "host"), ("taint", "cortex-m4")])
def test_each_function_has_its_own_role(shop, check, platform):
    body = (
        "uint32_t mask(void), nonce(void);\nout[0] = table[mask() & 255];\nout[1] = "
        "table[nonce() & 255];"
    )
    rngs = (
        {"function": name, "returns": "u32", "role": role}
        for name, role in (("mask", "random"), ("nonce", "secret"))
    )
    result = shop.one(check, drawing(shop, body, *rngs), platforms=[platform])
    assert [(each.source, each.secrets) for each in result.findings] == [
        ("out[1] = table[nonce() & 255];", ["nonce"])
    ]


@pytest.mark.parametrize("cc", ["zig", ARM_GCC])
def test_the_projects_own_generator_is_replaced_or_the_build_is_refused(shop, cc):
    own = "#include <stdint.h>\nuint32_t rng(void) { static uint32_t n; return n += 7; }\n"
    user = (
        "uint32_t rng(void);\nvoid f(uint32_t *key, uint32_t *out) { *out = rng(); out[1] = *key; }"
    )
    rng = [{"function": "rng", "returns": "u32", "role": "random"}]
    shop.write("hal.c", own)
    program = runner(shop.target(user, sources=["kernel0.c", "hal.c"], rng=rng), "cortex-m4", cc)
    assert len(set(program.call(fixed_class(program, 8))["out"][:, 0])) == 8
    with pytest.raises(BuildError, match="called from the file that defines it"):
        built(shop.target(own + user, rng=rng), "cortex-m4", cc)


REGISTER = """
#define AT(address) (*(volatile uint32_t *)address)
AT(0x40023834) |= 64;
for (int i = 0; i < 2; i++) {
    while (!(AT(0x50060804) & 1)) {}
    out[i] = AT(0x50060808);
}
"""
STM32 = {"address": 0x50060808, "registers": {"0x50060804": 1, "0x40023834": 0}}


def test_a_register_gives_a_new_word_at_each_read_in_every_engine(shop):
    emulator = runner(drawing(shop, REGISTER, STM32 | {"role": "random"}), "cortex-m4")
    in_unicorn, in_lanes, singly = (
        emulator.call(fixed_class(emulator)),
        *(fixed_class(emulator) for _ in "12"),
    )
    assert emulator.lanes.time(in_lanes) is not None
    for i in range(len(singly)):
        emulator.attempt(singly[i : i + 1])
    assert len(np.unique(in_unicorn["out"][:, :2])) == 128
    assert np.array_equal(in_unicorn["out"], in_lanes["out"])
    assert np.array_equal(in_unicorn["out"], singly["out"])
    assert not emulator.changed_static_data


@pytest.mark.parametrize("engine", ["auto", "unicorn"])
def test_a_register_is_secret_if_its_role_is(shop, engine):
    lookup = "out[2] = table[out[1] & 255];"
    for role, expected in (("secret", {lookup}), ("random", set())):
        target = drawing(shop, REGISTER + lookup, STM32 | {"role": role})
        run = shop.run(target, checks=["taint"], engine=engine)
        assert sources(run.results[0]) == expected
        assert run.results[0].verdict == ("leak" if expected else CLEAN)


def test_a_register_is_fresh_or_held_as_its_role_says(shop):
    for role, distinct in (("random", 64), ("public", 1)):
        emulator = runner(drawing(shop, REGISTER, STM32 | {"role": role}), "cortex-m4")
        assert len(set(emulator.call(fixed_class(emulator))["out"][:, 0])) == distinct


def test_a_register_cannot_lie_in_the_programs_memory(shop):
    made = built(drawing(shop, "", {"address": 0x08100000, "role": "random"}), "cortex-m4")
    with pytest.raises(BuildError, match="within 32 MiB"):
        Emulator(made, runner(shop.target("void f(int *a, int *b) {}"), "cortex-m4").inputs)


@pytest.mark.parametrize(
    ("rng", "message"),
    [
        ({}, "either a `function` or"),
        ({"function": "rng"}, "say how it gives its numbers"),
        ({"function": "rng()", "returns": "u32"}, "no name of a function"),
        ({"function": "rng", "args": "buffer"}, "goes with one `length`"),
        ({"function": "rng", "returns": "int"}, "status of success"),
        ({"function": "randombytes", "returns": "u8"}, "supplied twice"),
        ({"address": 0x50060809}, "multiple of 4"),
        ({"address": 0x50060808, "returns": "u32"}, "goes with a `function`"),
        ({"address": 0x50060808, "registers": {"SR": 1}}, "give addresses and values"),
    ],
)
def test_a_malformed_rng_is_refused(shop, rng, message):
    with pytest.raises(InputError, match=message):
        load_target(shop.target("", rng=[{"role": "random"} | rng], randombytes="secret"))


# Each has the argument's keys, its C type, and C that recombines element i of it.
LAYOUTS = {
    "interleaved": (
        {"interleave": 1, "shares": 3},
        "uint16_t",
        "k[3 * i] ^ k[3 * i + 1] ^ k[3 * i + 2]",
    ),
    "in blocks": (
        {"interleave": 2, "modulus": 3329},
        "uint16_t",
        "(k[i / 2 * 4 + i % 2] + k[i / 2 * 4 + i % 2 + 2]) % 3329",
    ),
    "modulo 2^13": ({"modulus": "2^13"}, "uint16_t", "(k[i] + k[i + 4]) % 8192"),
    "signed, modulo 2^16": (
        {"type": "i16", "modulus": 65536},
        "int16_t",
        "(uint16_t)(k[i] + k[i + 4])",
    ),
    "modulo 2^64": ({"type": "u64", "modulus": "2^64"}, "uint64_t", "k[i] + k[i + 4]"),
    "of 12 bits": ({"bits": 12}, "uint16_t", "(k[i] ^ k[i + 4]) + (k[i] >> 12)"),
    "in a struct": (
        {"ctype": "two", "secret_bytes": ["b", "a"], "modulus": 3329},
        "two",
        "(k->a[i] + k->b[i]) % 3329 + k->length",
    ),
    "in structs": (
        {"ctype": "pair", "secret_bytes": ["s"], "interleave": 1},
        "pair",
        "(k[i].s[0] ^ k[i].s[1]) + k[i].tag",
    ),
}
STRUCTS = """#include <stdint.h>
typedef struct { uint16_t a[4]; uint32_t length; uint16_t b[4]; } two;
typedef struct { uint8_t tag; uint16_t s[2]; } pair;
extern volatile uint32_t table[256];
"""


def shared(shop, keys, ctype, body, out="u64"):
    shop.write(
        "f.h",
        f"{STRUCTS}static void f({ctype} *k, uint64_t *out) {{ for (int i = 0; i < 4; i++) "
        f"out[i] = {body}; }}",
    )
    key = arg("key", "secret", "u16", 4, shares=2) | keys
    return shop.target("volatile uint32_t table[256];", [key, OUT | {"type": out}], header="f.h")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_shares_in_each_layout_are_fresh_and_recombine_to_the_value(shop, layout):
    keys, ctype, body = LAYOUTS[layout]
    emulator = runner(shared(shop, keys | {"fixed": [1, 2, 3, 3000]}, ctype, body), "cortex-m4")
    frames, argument = fixed_class(emulator), emulator.build.manifest.args[0]
    assert (emulator.call(frames)["out"] == [1, 2, 3, 3000]).all()
    assert (unshared(argument, frames) == [1, 2, 3, 3000]).all()
    assert all(len(set(frames["key"][:, at])) > 48 for at in argument.share_positions().ravel())
    fresh = emulator.inputs.sample(16)
    assert np.array_equal(emulator.call(fresh)["out"], unshared(argument, fresh))


@pytest.mark.parametrize(("check", "platform"), [("ctgrind", "host"), ("taint", "cortex-m4")])
def test_only_the_shares_of_a_struct_are_secret(shop, check, platform):
    for member, verdict in (("length", CLEAN), ("b[3]", "leak")):
        target = shared(
            shop, LAYOUTS["in a struct"][0], "two", f"table[k->{member} & 255] + k->a[i]"
        )
        assert shop.one(check, target, platforms=[platform]).verdict == verdict


@pytest.mark.slow
def test_a_board_is_sent_shares_that_it_cannot_draw(shop):
    target = shared(shop, *LAYOUTS["in structs"])
    result = shop.one("tvla", target, platforms=["cwlite-arm"], scope="virtual", traces=400)
    assert result.verdict == "leak", result.text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"interleave": 3}, "must divide"),
        ({"interleave": 1, "shares": 1}, "add shares = 2"),
        ({"bits": 33}, "use a wider type"),
        ({"bits": 4, "modulus": 16}, "remove one"),
        ({"bits": 4, "fixed": 16}, "does not fit 4 bits"),
        ({"modulus": "2^65"}, "power of two up to"),
        ({"secret_bytes": [0, 16]}, "add their `ctype`"),
    ],
)
def test_a_malformed_sharing_is_refused(shop, keys, message):
    with pytest.raises(InputError, match=message):
        load_target(shop.target("", [KEY | {"shares": 2} | keys, OUT]))


@pytest.mark.parametrize(
    ("members", "message"), [(["a", "length"], "the shares have 16"), (["a", "a"], "overlap")]
)
def test_members_that_cannot_hold_the_shares_are_refused(shop, members, message):
    with pytest.raises(BuildError, match=message):
        built(shared(shop, {"ctype": "two", "secret_bytes": members}, "two", "0"), "host")


# It leaks only if a number is odd, which one of the project's own generator never is.
DRAWS = """#include <stdint.h>
volatile uint32_t table[256];
void f(uint32_t *key, uint32_t *out) { *out = *key; if (NAME() & 1) { *out = table[*key & 255]; } }
"""


def with_own_generator(shop, function, suffix, before, definition, **keys):
    shop.write(f"use{suffix}", f"{before}\n{DRAWS.replace('NAME', function)}")
    shop.write(f"own{suffix}", definition)
    rng = [{"function": keys.pop("named", function), "returns": "u32", "role": "random"}]
    return shop.target("", sources=f"*{suffix}", rng=rng, **keys)


@pytest.mark.parametrize(
    ("platform", "cc"),
    [
        ("host", "gcc"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [("host", "clang"), ("cortex-m4", "zig"), ("cortex-m4", ARM_GCC)]
        ),
    ],
)
def test_a_generator_is_replaced_under_link_time_optimisation(shop, platform, cc):
    own = "unsigned draw(void) { return 4; }"
    target = with_own_generator(shop, "draw", ".c", "unsigned draw(void);", own, cflags="-flto")
    check = "ctgrind" if platform == "host" else "taint"
    assert shop.one(check, target, platforms=[platform], compilers=[cc]).verdict == "leak"
    shop.write("use.c", (shop.path / "use.c").read_text().replace("*key & 255", "7"))
    assert shop.one(check, target, platforms=[platform], compilers=[cc]).verdict == CLEAN


def test_a_generator_in_cxx_is_replaced(shop):
    texts = (f"namespace rng {{ unsigned draw(){body} }}" for body in (";", "{ return 4; }"))
    target = with_own_generator(shop, "rng::draw", ".cpp", *texts)
    assert shop.one("taint", target, platforms=["cortex-m4"]).verdict == "leak"
    shop.write("use.cpp", (shop.path / "use.cpp").read_text().replace("*key & 255", "7"))
    assert shop.one("taint", target, platforms=["cortex-m4"]).verdict == CLEAN


def test_a_generator_that_is_inline_is_refused_and_one_that_is_misspelt_is_reported(shop):
    inline = "volatile unsigned state; static inline unsigned draw(void) { return 2 * state; }"
    with pytest.raises(BuildError, match="draw cannot be supplied"):
        built(with_own_generator(shop, "draw", ".c", inline, ""), "cortex-m4")
    for platform, check in (("host", "ctgrind"), ("cortex-m4", "taint")):
        target = with_own_generator(shop, "draw", ".c", inline, "", named="drwa")
        (warning,) = shop.run(target, checks=[check], platforms=[platform], opts=["O2"]).warnings
        assert "[[rng]] table of drwa matched nothing" in warning.text
