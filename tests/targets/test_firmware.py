"""The firmware image, booted on the virtual boards and spoken to by the real SimpleSerial2."""

import hashlib
import random
from itertools import takewhile

import numpy as np
import pytest
from bench import LATE, MASKED, SHARES, ZERO_KEY, driving, on_board
from intelhex import IntelHex
from support import ARM_GCC, KEY, OUT, arg

from leakbench.capture.boards.bench import BoardError
from leakbench.capture.boards.calibration import BRIEF, MARGIN
from leakbench.capture.boards.driver import Mode, Window
from leakbench.capture.boards.firmware.link import Area
from leakbench.capture.boards.models import Shot
from leakbench.capture.boards.virtual.chips import Chip
from leakbench.targets.platforms.boards import TRIGGER_LEAD_CYCLES

MIXED = """
#include <stdlib.h>
int randombytes(unsigned char *, size_t);
static uint32_t calls = 5, zeroed;
int64_t f(int16_t *poly, const uint8_t *part, uint64_t wide, const int32_t *shared, uint8_t small,
          uint16_t *out, uint32_t fresh) {
    uint16_t *heap = malloc(6);
    randombytes((void *)heap, 6);
    for (int i = 0; i < 3; i++) out[i] = heap[i] + poly[i] + part[3 * i] + shared[3 * i];
    poly[149] = calls++ + zeroed++;
    return wide + small + fresh;
}"""
MIXED_ARGS = [
    arg("poly", "secret", "i16", 150, range=[-3000, 3000], inout=True),
    arg("part", "secret", "u8", 9, secret_bytes=[[1, 4], [6, 7]]),
    arg("wide", "secret", "u64", range=[5, 2**40]),
    arg("shared", "secret", "i32", 3, shares=3, modulus=7681, range=[-5, 5], fixed=-2),
    arg("small", "public", "u8"),
    arg("out", "output", "u16", 3),
    arg("fresh", "random"),
]


def mixed(shop):
    return shop.target(MIXED, MIXED_ARGS, returns="i64", randombytes="random")


@pytest.mark.parametrize(
    ("board", "cc", "opt"),
    [
        ("cwlite-arm", "zig", "O2"),
        ("cw308-stm32f4", ARM_GCC, "O0"),
        ("cwhusky-sam4s", "zig", "Os"),
        ("cwnano", "zig", "O2"),
        ("cwnano", ARM_GCC, "Os"),
    ],
)
def test_a_board_makes_the_emulators_inputs_and_results(shop, board, cc, opt):
    with driving(shop, mixed(shop), board, cc, opt) as (driver, target):
        for driver.expands in (True, False):
            for mode, first in ((Mode.FIXED_VS_RANDOM, 2**40), (Mode.FIXED, 0)):
                taken = driver.take(mode, first, 6, BRIEF)
                frame = driver._link.download(Area.FRAME, driver.calls.inputs.dtype.itemsize)
                assert frame == taken.expected.after.view(np.uint8)[-len(frame) :].tobytes()
                assert taken.cycles.tolist() == taken.expected.cycles.tolist()
        assert not driver.failures
        assert target.chip.on_external_clock
        assert board != "cwhusky-sam4s" or target.chip.is_steady


@pytest.mark.parametrize(
    ("board", "cc"), [("cwlite-arm", "zig"), ("cwnano", "zig"), ("cwnano", ARM_GCC)]
)
def test_both_classes_run_the_same_instructions_before_the_trigger(shop, board, cc):
    with driving(shop, mixed(shop), board, cc) as (driver, target):
        driver.take(Mode.FIXED_VS_RANDOM, 0, 1, BRIEF)
        paths = []
        target.on_trigger = lambda high: high and paths.append(target._machine.fetched())
        fresh = np.flatnonzero(driver.calls.inputs.labels(np.arange(12))).tolist()
        for trace in fresh:
            for mode in (Mode.FIXED_VS_RANDOM, Mode.FIXED):
                target.probe(target.cycles, 200_000)
                driver._link.start(7, trace, 64, 1, 1, 1, mode)
                driver._link.finish(1)
        # The two requests differ, and so does the work of reading them.
        begins = driver.calls.build.program.symbols["lb_reset_statics"] & ~1
        paths = [np.trim_zeros(path[(path == begins).argmax() :]).tobytes() for path in paths]
    assert len(set(paths)) == len(fresh) > 2
    assert paths[::2] == paths[1::2]


@pytest.mark.parametrize("settle", [0, 1000, 5000])
def test_no_data_is_handled_while_the_supply_settles(shop, settle):
    with driving(shop, mixed(shop), settle=settle) as (driver, target):
        driver.take(Mode.FIXED_VS_RANDOM, 0, 1, BRIEF)
        before, seen = target.cycles, []
        target.probe(before, 300_000)
        target.on_trigger = lambda high: seen.append((target.cycles, target._machine.fetched()))
        with pytest.raises(BoardError, match="no trigger"):  # since the probe is off the board
            driver.take(Mode.FIXED_VS_RANDOM, 0, 1, BRIEF)
    (rose, fetched), *_ = seen
    # The idle loop has two instructions, and a dozen others lie between it and the trigger.
    leading = [address for address in fetched[: rose - before].tolist() if address][::-1]
    loop = set(leading[12:14])
    turns = len([*takewhile(loop.__contains__, leading[12:])]) // 2
    assert settle - 20 <= 3 * turns <= settle + 20


def test_a_nano_holds_32_kib(shop):
    code = """static const volatile char t[20000] = {1};
    void f(const uint32_t *key, uint32_t *out) { out[0] = t[key[0] % 20000]; }"""
    with driving(shop, shop.target(code), "cwnano") as (driver, _):
        driver.take(Mode.FIXED_VS_RANDOM, 0, 2, BRIEF)
        assert (len(driver.calls.image.flash) > 16 << 10, driver.failures) == (True, {})


def test_the_trigger_brackets_the_function_alone(shop):
    with driving(shop, shop.target(SHARES, MASKED)) as (driver, target):
        edges, tell = [], target.on_trigger
        target.on_trigger = lambda high: (edges.append(target.cycles), tell(high))
        driver.take(Mode.FIXED, 0, 1, Window([Shot(0, 2000)], 2000))
        fetched, timeline = target._machine.fetched(), driver.calls.fixed_timeline()
    during = fetched[TRIGGER_LEAD_CYCLES : TRIGGER_LEAD_CYCLES + len(timeline)]
    assert np.array_equal(during[during != 0], timeline[during != 0])
    assert 0 < edges[1] - edges[0] - len(timeline) < MARGIN


@pytest.mark.parametrize(
    ("request_", "reply"),
    [
        ("02 76 01 02 79 00", "05 72 01 03 4e 00 03 65 01 02 eb 00"),
        ("00", "05 65 01 05 df 00"),
        ("04 01 01 03 02 aa 02 d3 00", 1),  # an unknown command
        ("02 76 01 02 78 00", 2),  # a bad CRC
        ("02 76 03 05 79 00", 4),  # too short for its length
        ("09 76 01 00", 5),
        ("ff" + " 01" * 300 + " 00", 4),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_wire_format(shop, request_, reply):
    with driving(shop, shop.target(SHARES, MASKED)) as (driver, target):
        driver.scope.reset_target()
        sent = target.exchange(bytes.fromhex(request_), 230_400)
        assert target.exchange(bytes.fromhex("02 76 01 02 79 00"), 230_400)[:4].hex() == "05720103"
    if isinstance(reply, str):
        assert sent == bytes.fromhex(reply)
    else:
        assert list(sent[1:4]) == [ord("e"), 1, reply]


def test_arguments_move_in_chunks(shop):
    target = shop.target("void f(uint8_t *a) { a[0]++; }", [arg("a", "secret", "u8", 3000)])
    with driving(shop, target) as (driver, _):
        driver.take(Mode.FIXED, 0, 1, BRIEF)
        for data in (random.Random(0).randbytes(3000), bytes(3000), b"\xff" * 3000):
            driver._link.upload(Area.FRAME, 0, data)
            assert driver._link.download(Area.FRAME, 3000) == data


def test_the_files_and_their_hash(shop):
    result = on_board(
        shop, shop.target(LATE, ZERO_KEY, defines=["PAD=1"]), traces=10, control_every=0
    )
    stem = shop.path / "out/firmware/kernel0-cwlite-arm-zig-O2"
    assert stem.with_suffix(".elf").read_bytes()[:4] == b"\x7fELF"
    image = IntelHex(str(stem.with_suffix(".hex")))
    flash, reported = image.tobinstr(), bytes.fromhex(result.metrics["firmware"])
    assert (image.minaddr(), flash.count(reported)) == (0x08000000, 1)
    assert hashlib.sha256(flash.replace(reported, bytes(32))).digest() == reported


@pytest.mark.parametrize(
    ("board", "address"),
    [
        ("cwlite-arm", 0x40021018),  # the UART's clock
        ("cwlite-arm", 0x40021004),  # the choice of the core's
        ("cwnano", 0x48000024),  # the pins' functions
        ("cw308-stm32f4", 0x40023830),  # the port's clock
        ("cwhusky-sam4s", 0x400E0410),
        ("cwhusky-sam4s", 0x400E0E04),
    ],
)
def test_a_chip_that_misses_a_step_stays_silent(shop, monkeypatch, board, address):
    write = Chip.write
    monkeypatch.setattr(
        Chip, "write", lambda chip, at, value: at == address or write(chip, at, value)
    )
    with driving(shop, shop.target(SHARES, MASKED), board) as (driver, target):
        driver.scope.reset_target()
        assert target.exchange(b"\0", target.clock / 32) == b""


FLOATS = "float f(float a, float b) { return a * b; }"
FLOAT_ARGS = [arg("a", "secret", "f32", range=[1, 2]), arg("b", "public", "f32", fixed=3.0)]


def test_the_fpu_works_once_it_is_enabled(shop, monkeypatch):
    target = shop.target(FLOATS, FLOAT_ARGS, returns="f32", fpu=True)
    with driving(shop, target) as (driver, _):
        assert not driver.expands
        after = driver.take(Mode.FIXED_VS_RANDOM, 0, 4, BRIEF).expected.after
        assert after["return"].tolist() == (3 * after["a"][:, 0]).tolist()
    monkeypatch.setattr(Chip, "fpu_enabled", False)
    with driving(shop, target) as (driver, _), pytest.raises(BoardError, match="does not reply"):
        driver.take(Mode.FIXED_VS_RANDOM, 0, 1, BRIEF)


@pytest.mark.parametrize(
    ("body", "keys", "words"),
    [
        (
            ("static const volatile char t[40000] = {1}; out[0] = t[key[0] % 40000];"),
            {},
            "bytes of flash",
        ),
        ("static volatile char t[5000]; out[0] = t[key[0] % 5000];", {}, "bytes of RAM"),
        (
            ("volatile uint8_t t[3500]; t[0] = t[key[0] % 3500] = 1; out[0] = t[0];"),
            {},
            "of stack), and cwnano has 4,096",
        ),
        ("out[0] = key[0];", {"fpu": True}, "cwnano has no FPU"),
        ("out[4] = key[0];", {}, "wrote outside its buffer `out`"),
    ],
)
def test_what_does_not_fit_is_refused(shop, body, keys, words):
    target = shop.target(
        (f"void f(const uint32_t *key, uint32_t *out) {{ {body} }}"), [KEY, OUT], **keys
    )
    result = on_board(shop, target, "cwnano")
    assert (result.verdict, words in result.reason) == ("error", True), result.reason


def test_inputs_are_sent_where_the_fixed_values_do_not_fit(shop):
    target = shop.target("void f(uint8_t *a) { a[0]++; }", [arg("a", "secret", "u8", 2000)])
    for board, expands in (("cwnano", False), ("cwlite-arm", True)):
        with driving(shop, target, board) as (driver, _):
            driver.take(Mode.FIXED_VS_RANDOM, 0, 2, BRIEF)
            assert (driver.expands, driver.failures) == (expands, {})


def test_prepare_and_a_struct_with_an_address(shop):
    shop.write(
        "box.h",
        (
            "#include <stdint.h>\ntypedef struct { const uint32_t *at; } box;\nint f(const box *b, "
            "const uint32_t *key);"
        ),
    )
    code = """#include "box.h"
    void make(int fresh, uint64_t seed, box *b, uint32_t *key) { b->at = key + 1; key[1] += seed; }
    int f(const box *b, const uint32_t *key) { return *b->at >> 1; }"""
    args = [{"name": "b", "role": "public", "ctype": "box"}, KEY]
    target = shop.target(code, args, header="box.h", prepare="make", returns="i32")
    with driving(shop, target) as (driver, _):
        taken = driver.take(Mode.FIXED_VS_RANDOM, 0, 8, BRIEF)
        assert not driver.failures
    assert len(set(taken.expected.after["return"].tolist())) == 1 + taken.expected.labels.sum()
