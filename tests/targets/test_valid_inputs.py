"""Inputs that must be valid: held in a file, or made by a `prepare` on the host or only once."""

import numpy as np
import pytest
from support import CLEAN, KEY, OUT, arg, built, runner

from leakbench.errors import BuildError, InputError, KernelError
from leakbench.targets import load_target
from leakbench.targets.inputs import HELD

COPY = "void f(uint32_t *key, uint32_t *out) { for (int i = 0; i < 4; i++) out[i] = key[i]; }"


def test_a_file_is_the_held_value_and_results_name_it(shop):
    (shop.path / "key.bin").write_bytes(bytes(range(16)))
    target = shop.target(COPY, [KEY | {"file": "key.bin"}, OUT])
    program = runner(target, "cortex-m4")
    fixed, fresh = program.call(program.inputs.sample(2))["out"]
    assert fixed.tobytes() == bytes(range(16)) != fresh.tobytes()
    result = shop.one("dudect", target, platforms=["cortex-m4"], traces=200)
    assert result.metrics["fixed"] == "key = key.bin"


def test_a_file_can_hold_a_struct_whose_size_the_build_finds(shop):
    shop.write("s.h", "#include <stdint.h>\ntypedef struct { uint32_t w[4]; } key_t_;\n" + COPY)
    key = {"name": "key", "role": "secret", "ctype": "key_t_", "file": "key.bin"}
    target = shop.target("", [key, OUT], header="s.h")
    (shop.path / "key.bin").write_bytes(bytes(range(16)))
    program = runner(target, "host")
    assert program.call(program.inputs.sample(1))["out"].tobytes() == bytes(range(16))
    (shop.path / "key.bin").write_bytes(bytes(12))
    with pytest.raises(BuildError, match="has 12 bytes, and the argument has 16"):
        built(target, "host")


@pytest.mark.parametrize(
    ("contents", "more", "message"),
    [
        (b"00" * 16, {}, "has 32 bytes, and the argument has 16: give raw bytes"),
        (bytes(17), {}, "whole elements"),
        (b"", {}, "from 1 byte"),
        (None, {}, "is no file"),
        (bytes(16), {"fixed": 0}, "not two of them"),
        (bytes(16), {"role": "random"}, "not held"),
        (b"\xff" * 16, {"shares": 2, "modulus": 3329}, "does not fit the modulus"),
    ],
)
def test_a_file_that_is_not_the_value_is_refused(shop, contents, more, message):
    if contents is not None:
        (shop.path / "key.bin").write_bytes(contents)
    with pytest.raises(InputError, match=message):
        load_target(shop.target(COPY, [KEY | {"file": "key.bin"} | more, OUT]))


# A key is valid if its words add up to 0.
PREPARED = """
#include <stddef.h>
volatile uint32_t table[256];
int randombytes(uint8_t *, size_t);
void make(int is_random, uint64_t seed, uint32_t *key, size_t n, uint32_t *out)
{
    EXTRA
    randombytes((uint8_t *)key, 12);
    key[3] = -key[0] - key[1] - key[2];
}
int f(uint32_t *key, size_t n, uint32_t *out)
{
    out[0] = table[key[0] & MASK] ^ key[1];
    return key[0] + key[1] + key[2] + key[3] + n != 7;
}
"""
ONLY_THE_HOST = "\n#ifndef LEAKBENCH_HOST\n__builtin_trap();\n#endif\n"


def prepared(shop, extra="", mask=0, **keys):
    args = [KEY, arg("n", "public", "usize", fixed=7), OUT]
    keys = {"prepare": "make", "randombytes": "secret", "returns": "i32", "expect_return": 0} | keys
    return shop.target(PREPARED.replace("EXTRA", extra), args, defines={"MASK": mask}, **keys)


def test_the_host_prepares_what_the_core_would_have(shop):
    here = runner(prepared(shop), "cortex-m4")
    there = runner(prepared(shop, ONLY_THE_HOST, prepare_on="host"), "cortex-m4")
    ours, theirs = here.inputs.sample(40), there.inputs.sample(40)
    assert np.array_equal(here.time(ours), there.time(theirs))
    assert np.array_equal(ours["key"], theirs["key"])
    assert len(np.unique(theirs["key"][:, 0])) == 40
    assert np.array_equal(there.call(theirs)["key"], ours["key"])  # no frame is prepared twice


@pytest.mark.parametrize(
    ("check", "platform", "settings"),
    [
        ("ctgrind", "host", {}),
        ("taint", "cortex-m4", {}),
        ("tvla", "cortex-m4", {"channels": ["address"], "traces": 300}),
    ],
)
def test_every_check_gets_inputs_that_the_host_has_prepared(shop, check, platform, settings):
    for mask, verdict in ((255, "leak"), (0, CLEAN)):
        target = prepared(shop, ONLY_THE_HOST, mask, prepare_on="host")
        result = shop.one(check, target, platforms=[platform], **settings)
        assert result.verdict == verdict, result.text


@pytest.mark.slow
def test_a_board_is_sent_inputs_that_the_host_has_prepared(shop):
    target = prepared(shop, ONLY_THE_HOST, prepare_on="host")
    result = shop.one("tvla", target, platforms=["cwlite-arm"], scope="virtual", traces=400)
    assert result.verdict == "leak", result.text


def test_the_host_prepares_the_fixed_class_once(shop):
    log = shop.path / "log"
    extra = (
        f'void *fopen(), *file = fopen("{log}", "a"); int fputc(), fclose(); fputc(48 + '
        "is_random, file); fclose(file);"
    )
    target = prepared(
        shop,
        f"\n#ifdef LEAKBENCH_HOST\n{extra}\n#endif\n",
        prepare_on="host",
        cflags=["-w", "-std=gnu11"],
    )
    emulator = runner(target, "cortex-m4")
    for first in (0, 100):
        traces = np.arange(first, first + 100)
        emulator.time(emulator.inputs.frames(traces, np.where(traces % 2, traces, HELD)))
    assert log.read_text().count("1") in (100, 101)
    assert log.read_text().count("0") in (1, 2)  # the very first frame is prepared twice, as a test
    log.unlink()
    shop.one("dudect", target, platforms=["host"], measurements=2000)
    assert log.read_text().count("1") > 10 * log.read_text().count("0")


def test_a_core_that_reuses_the_fixed_class_gives_what_unicorn_does(shop):
    emulator = runner(prepared(shop, "table[0] += seed;"), "cortex-m4")
    traces = np.arange(6)
    frames = emulator.inputs.frames(traces, np.array([HELD, HELD, 2, HELD, 4, HELD]))
    expected = emulator.call(frames)
    for i in traces:
        emulator.time(frames[i : i + 1])
    assert np.array_equal(frames["out"], expected["out"])


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("table[0] = 1;", "changes static data"),
        ("out[3] = (uintptr_t)key >> 12;", "as pointers are"),
    ],
)
def test_a_prepare_whose_work_would_not_reach_the_core_is_refused(shop, extra, message):
    emulator = runner(prepared(shop, extra, prepare_on="host"), "cortex-m4")
    with pytest.raises(KernelError, match=message):
        emulator.time(emulator.inputs.sample(2))


def test_preparing_on_the_host_needs_the_host(shop):
    with pytest.raises(InputError, match="must allow the host"):
        load_target(prepared(shop, prepare_on="host", platforms=["cortex-m4"]))
    with pytest.raises(BuildError, match="needs the host's build, which fails"):
        runner(
            prepared(shop, "\n#ifdef LEAKBENCH_HOST\n#error\n#endif\n", prepare_on="host"),
            "cortex-m4",
        )
