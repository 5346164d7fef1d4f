"""init and doctor."""

import os
import tomllib

import pytest
from support import CLEAN, command

from leakbench.errors import InputError
from leakbench.targets import draft_manifest

SOURCE = """
#include <stddef.h>
#include <stdint.h>
#include <sizes.h>
#define mix prefixed_mix
typedef int16_t poly[2 * WORDS];
typedef struct { uint32_t state[3]; } context;
int mix(uint8_t out[static WORDS], const poly a, const void *restrict data,
        size_t length, double scale);
static void absorb(context *c, uint64_t word) { c->state[0] ^= word; }
int mix(uint8_t *out, const poly a, const void *restrict data, size_t length, double scale) {
    out[0] = a[2 * WORDS - 1] + ((const char *)data)[length - 1] + (scale > 1);
    return mix == 0;
}
void twice(unsigned grid[2][WORDS]) { grid[1][WORDS - 1] *= 2; }
void calls(void (*back)(int, int), int x) { back(x, x); }
int nothing(void) { return 0; }
"""


@pytest.fixture
def draft(shop):
    shop.write("include/sizes.h", "#define WORDS (BASE + 1)")
    source = shop.write("src/code.c", SOURCE)
    return lambda name: draft_manifest(source, name, [shop.path / "include"], ["BASE=4"], shop.path)


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (
            "mix",
            [
                "out output u8 5",
                "a secret i16 10",
                "data secret u8 32",
                "length public usize 32",
                "scale secret f64",
            ],
        ),
        ("absorb", ["c secret context", "word secret u64"]),
        ("twice", ["grid secret u32 10 True"]),
    ],
)
def test_a_draft_follows_the_prototype_and_runs(shop, draft, function, args):
    text = draft(function)
    assert [" ".join(map(str, each.values())) for each in tomllib.loads(text)["args"]] == args
    assert shop.one("taint", shop.write("draft.toml", text), platforms=["rv64"]).decided


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("absent", "neither defines nor declares"),
        ("calls", "argument 1 of calls"),
        ("nothing", "takes no argument"),
        ("a b", "no C name"),
    ],
)
def test_what_cannot_be_drafted_says_why(draft, function, message):
    with pytest.raises(InputError, match=message):
        draft(function)


def test_the_init_command_overwrites_nothing(shop):
    shop.write("ntt.c", "void ntt(short poly[256]) { poly[255] *= 3; }")
    printed = command("init", "ntt.c", "ntt", cwd=shop.path).stdout
    statuses = [
        command("init", "ntt.c", "ntt", "--out", "ntt.toml", cwd=shop.path).returncode
        for _ in range(2)
    ]
    assert (statuses, (shop.path / "ntt.toml").read_text()) == ([0, 2], printed)
    assert shop.one("ctgrind", shop.path / "ntt.toml").verdict == CLEAN
    shop.write("bad.c", "#include <absent.h>")
    assert "with -I and -D" in command("init", "bad.c", "f", cwd=shop.path).stderr


def test_doctor_says_what_is_missing_and_how_to_get_it(tmp_path):
    well = command("doctor", cwd=tmp_path)
    assert (well.returncode, "missing" in well.stdout) == (0, False)
    ill = command("doctor", cwd=tmp_path, env=os.environ | {"PATH": ""})
    assert ill.returncode == 3
    assert "missing  valgrind, for ctgrind: install it" in ill.stdout
    assert "install gcc-arm-none-eabi" in ill.stdout
